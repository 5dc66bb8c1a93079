//! The provider's ends of the queues.
//!
//! A call through a pointer costs about as much as a post to a ring, so the types of ring that a
//! feature names are called directly.

use std::any::Any;
use std::mem;
use std::time::Duration;

#[cfg(feature = "mlx5")]
use ib_provider::PollCq;
use ib_provider::{Completions, PostRecv, PostSend, SendRequest};
#[cfg(feature = "mlx5")]
use mlx5::provider::{Poller, Receiver, Sender};

use crate::abi::Wc;
use crate::{Error, Result};

/// Declares an end that is one of the listed types, or any other behind a pointer.
macro_rules! posting_end {
    ($name:ident: $trait:ident { $($feature:literal $variant:ident($type:ty)),* }) => {
        #[derive(Debug)]
        pub(crate) enum $name {
            $(#[cfg(feature = $feature)] $variant($type),)*
            Any(Box<dyn $trait>),
        }

        impl $name {
            pub(super) fn new(end: Box<dyn $trait>) -> Self {
                let _known: &dyn Any = &*end;
                $(#[cfg(feature = $feature)]
                if _known.is::<$type>() {
                    let end: Box<dyn Any> = end;
                    return Self::$variant(*end.downcast().expect("the type has just been checked"));
                })*
                Self::Any(end)
            }

            #[inline]
            pub(crate) fn as_dyn(&mut self) -> &mut dyn $trait {
                match self {
                    $(#[cfg(feature = $feature)] Self::$variant(ring) => ring,)*
                    Self::Any(end) => &mut **end,
                }
            }
        }
    };
}

posting_end!(RecvEnd: PostRecv { "ipath" Ipath(ipath::rq::Writer), "mlx5" Mlx5(Receiver) });
posting_end!(SendEnd: PostSend { "mlx5" Mlx5(Sender) });

impl RecvEnd {
    pub(super) fn into_box(self) -> Box<dyn PostRecv> {
        match self {
            #[cfg(feature = "ipath")]
            Self::Ipath(ring) => Box::new(ring),
            #[cfg(feature = "mlx5")]
            Self::Mlx5(ring) => Box::new(ring),
            Self::Any(end) => end,
        }
    }
}

impl SendEnd {
    /// As [`PostSend::check`].
    pub(crate) fn check(&self, request: &SendRequest<'_>) -> Result<()> {
        match self {
            #[cfg(feature = "mlx5")]
            Self::Mlx5(sender) => sender.check(request),
            Self::Any(end) => end.check(request),
        }
    }

    /// Posts one request. A ring that refuses it gives no error, which a call of
    /// [`post`](PostSend::post) then finds.
    ///
    /// # Safety
    ///
    /// As for [`PostSend::post_one`].
    #[inline(always)]
    pub(crate) unsafe fn try_post(&mut self, request: SendRequest<'_>) -> Result<bool> {
        // SAFETY: the contract is the same.
        unsafe {
            match self {
                #[cfg(feature = "mlx5")]
                Self::Mlx5(sender) => {
                    let mut batch = sender.batch();
                    let is_posted = batch.push(&request);
                    batch.ring();
                    Ok(is_posted)
                }
                // Copies keep the request out of memory on the way to a ring.
                Self::Any(end) => match *request.sges {
                    [sge] => end.post_one(&SendRequest { sges: &[sge], ..request }),
                    _ => end.post_one(&{ request }),
                }
                .map(|()| true),
            }
        }
    }
}

#[derive(Debug)]
pub(crate) enum CqEnd {
    Any(Completions),
    #[cfg(feature = "mlx5")]
    Mlx5(Poller),
}

impl CqEnd {
    pub(super) fn new(end: Completions) -> Self {
        #[cfg(feature = "mlx5")]
        return end.downcast().map_or_else(Self::Any, Self::Mlx5);
        #[cfg(not(feature = "mlx5"))]
        Self::Any(end)
    }

    /// Calls `then` with the end as the provider gave it.
    pub(super) fn with_any<T>(&mut self, then: impl FnOnce(&mut Completions) -> T) -> T {
        let broken = Self::Any(Error::invalid("the CQ's resize has not finished").into());
        #[allow(clippy::infallible_destructuring_match, reason = "a feature adds a variant")]
        let mut end = match mem::replace(self, broken) {
            Self::Any(end) => end,
            #[cfg(feature = "mlx5")]
            Self::Mlx5(poller) => Completions::calls(poller),
        };
        let outcome = then(&mut end);
        *self = Self::new(end);
        outcome
    }

    /// As [`Completions::poll`].
    #[inline]
    pub(super) fn poll(&mut self, out: &mut [Wc]) -> Result<usize> {
        match self {
            Self::Any(end) => end.poll(out),
            #[cfg(feature = "mlx5")]
            Self::Mlx5(poller) => poller.poll(out),
        }
    }

    /// As [`Completions::fetch`].
    pub(crate) fn fetch(&mut self, max: usize) -> Result<bool> {
        match self {
            Self::Any(end) => end.fetch(max),
            #[cfg(feature = "mlx5")]
            Self::Mlx5(poller) => Ok(!poller.is_empty()),
        }
    }

    /// Takes the next CQE that is at hand.
    #[inline]
    pub(crate) fn take(&mut self) -> Result<Option<Wc>> {
        match self {
            Self::Any(end) => {
                let mut cqes = end.peek(1);
                let Some(wc) = cqes.front() else { return Ok(None) };
                cqes.advance();
                cqes.consume();
                Ok(Some(wc))
            }
            #[cfg(feature = "mlx5")]
            Self::Mlx5(poller) => {
                let mut wc = [Wc::default()];
                Ok((poller.poll(&mut wc)? > 0).then_some(wc[0]))
            }
        }
    }

    /// As [`Completions::timestamp`].
    pub(super) fn timestamp(&self) -> Option<Duration> {
        match self {
            Self::Any(end) => end.timestamp(),
            #[cfg(feature = "mlx5")]
            Self::Mlx5(poller) => poller.timestamp(),
        }
    }
}
