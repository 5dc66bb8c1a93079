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
use mlx5::provider::Poller;

use crate::abi::Wc;
use crate::{Error, Result};

/// Declares an end that is one of the listed types, or any other behind a pointer. The macro `$with`
/// is a `match` on it, with one arm for all the listed types and one for the box.
macro_rules! posting_end {
    ($d:tt $name:ident: $trait:ident, $with:ident { $($feature:literal $variant:ident($type:ty),)* }) => {
        #[derive(Debug)]
        // A tag of its own is quicker to read than one that hides in a field.
        #[repr(u8)]
        pub(crate) enum $name {
            $(#[cfg(feature = $feature)] $variant($type),)*
            Any(Box<dyn $trait>),
        }

        macro_rules! $with {
            ($d end:expr, $d known:ident => $d inlined:expr, $d any:pat => $d called:expr) => {
                match $d end {
                    $(#[cfg(feature = $feature)] crate::raw::$name::$variant($d known) => $d inlined,)*
                    crate::raw::$name::Any($d any) => $d called,
                }
            };
        }
        pub(crate) use $with;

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
                $with!(self, end => end, end => &mut **end)
            }
        }
    };
}

posting_end!($ RecvEnd: PostRecv, with_recv_end {
    "mlx5" Mlx5(mlx5::provider::Receiver),
    "ipath" Ipath(ipath::rq::Writer),
    "rdmacore" RdmaCore(ib_rdmacore::Receiver),
});
posting_end!($ SendEnd: PostSend, with_send_end {
    "mlx5" Mlx5(mlx5::provider::Sender),
    "ipath" Commands(ib_provider::uverbs::SendCommands),
    "rdmacore" RdmaCore(ib_rdmacore::Sender),
});

impl RecvEnd {
    pub(super) fn into_box(self) -> Box<dyn PostRecv> {
        with_recv_end!(self, end => Box::new(end), end => end)
    }
}

impl SendEnd {
    /// As [`PostSend::check`].
    pub(crate) fn check(&self, request: &SendRequest<'_>) -> Result<()> {
        with_send_end!(self, end => end.check(request), end => end.check(request))
    }

    /// Posts one request, or declines it with `false`.
    ///
    /// # Safety
    ///
    /// As for [`PostSend::post_one`].
    #[inline(always)]
    pub(crate) unsafe fn try_post(&mut self, request: &SendRequest<'_>) -> Result<bool> {
        // SAFETY: the contract is the same.
        unsafe {
            with_send_end!(self,
                end => {
                    use ib_provider::{SendBatch, WriteSends};
                    let mut batch = end.batch(1);
                    if batch.push(request) { Ok(batch.submit().map(|()| true)?) } else if request.sges.len() > 1 { end.post_one(request).map(|()| true) } else { Ok(false) }
                },
                // Copies keep the request out of memory on the way to a ring.
                end => match *request.sges {
                    [sge] => end.post_one(&SendRequest { sges: &[sge], ..*request }),
                    _ => end.post_one(&{ *request }),
                }
                .map(|()| true)
            )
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

    /// As [`Completions::unread`].
    pub(crate) fn unread(&self) -> Option<usize> {
        match self {
            Self::Any(end) => end.unread(),
            #[cfg(feature = "mlx5")]
            Self::Mlx5(poller) => poller.unread(),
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
