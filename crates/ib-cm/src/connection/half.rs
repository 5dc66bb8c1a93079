//! The two halves of a connection.

use std::hint;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use ib_verbs::{Completion, CompletionQueue, ErrorKind, Failure, Notify, QpControl, Receive};
use ib_verbs::{Request, Result};

use super::{Bell, Link};
use crate::wait::{block, lock, timed_out};

/// How long a wait polls before it sleeps: about what a wake-up by way of the watcher costs.
const SPIN: Duration = Duration::from_micros(50);

macro_rules! halves {
    ($($(#[$doc:meta])* $half:ident posts $request:ty;)*) => {$(
        $(#[$doc])*
        #[derive(Debug)]
        pub struct $half {
            /// Declared before `link`, so that the queue pair goes before the peer is told.
            queue: ib_verbs::$half,
            bell: Arc<Bell>,
            link: Arc<Link>,
        }

        impl $half {
            pub(super) fn new(queue: ib_verbs::$half, bell: Arc<Bell>, link: Arc<Link>) -> Self {
                Self { queue, bell, link }
            }

            /// The connection that this is half of. A clone keeps that alive, and lets another
            /// thread [`disconnect`](Link::disconnect).
            pub fn link(&self) -> &Arc<Link> {
                &self.link
            }

            /// Posts a request, whose buffer comes back in its completion. A refusal hands it back.
            #[inline]
            #[allow(clippy::extra_unused_lifetimes, reason = "only a send can borrow")]
            pub fn post<'a>(&mut self, request: impl Into<$request>) -> Result<(), Failure<$request>> {
                match self.link.ended() {
                    None => self.queue.post(request),
                    Some(reason) => Err(reason.clone().returning(request.into())),
                }
            }

            /// Posts as many as it can from the front of `requests`. Those are removed and counted,
            /// and the rest stay. It fails only if it can post none.
            #[inline]
            #[allow(clippy::extra_unused_lifetimes, reason = "only a send can borrow")]
            pub fn post_batch<'a>(&mut self, requests: &mut Vec<$request>) -> Result<usize> {
                match self.link.ended() {
                    None => self.queue.post_batch(requests),
                    Some(reason) => Err(reason.clone()),
                }
            }

            /// Waits for the next completion, or fails with [`TimedOut`](ErrorKind::TimedOut).
            /// `Duration::MAX` waits for ever. It polls for a moment and then sleeps.
            ///
            /// Once the connection has ended and every request is back, it fails with the reason.
            pub fn wait(&mut self, timeout: Duration) -> Result<Completion> {
                if let Some(completion) = self.queue.poll()? {
                    return Ok(completion);
                }
                let start = Instant::now();
                while start.elapsed() < SPIN.min(timeout) {
                    if let Some(completion) = self.queue.poll()? {
                        return Ok(completion);
                    }
                    hint::spin_loop();
                }
                block(timeout, |cx| self.poll_wait(cx))
                    .unwrap_or_else(|| Err(timed_out("no request completed within {} ms", timeout)))
            }

            /// [`wait`](Self::wait) for any asynchronous runtime. Only the latest waker is woken.
            pub fn poll_wait(&mut self, cx: &mut Context<'_>) -> Poll<Result<Completion>> {
                if let Some(completion) = self.queue.poll()? {
                    return Poll::Ready(Ok(completion));
                }
                let nap = prepare_nap(&self.link, &self.bell, self.queue.cq(), self.control(), cx);
                match self.queue.poll()? {
                    Some(completion) => Poll::Ready(Ok(completion)),
                    None => nap.map_or_else(|reason| Poll::Ready(Err(reason)), |()| Poll::Pending),
                }
            }
        }

        impl Deref for $half {
            type Target = ib_verbs::$half;

            fn deref(&self) -> &Self::Target {
                &self.queue
            }
        }

        impl DerefMut for $half {
            fn deref_mut(&mut self) -> &mut Self::Target {
                &mut self.queue
            }
        }
    )*};
}

halves! {
    /// The sending half of a [`Connection`](super::Connection). Polls are those of the
    /// [`ib_verbs::Sender`] that it dereferences to.
    Sender posts Request<'a>;
    /// The receiving half of a [`Connection`](super::Connection). Polls are those of the
    /// [`ib_verbs::Receiver`] that it dereferences to.
    Receiver posts Receive;
}

/// Sees to it that whatever happens from now on wakes `cx`, or says why nothing more will.
fn prepare_nap(
    link: &Link,
    bell: &Bell,
    cq: &CompletionQueue,
    qp: &QpControl,
    cx: &Context<'_>,
) -> Result<()> {
    let earlier = lock(&bell.waker).replace(cx.waker().clone());
    drop(earlier);
    if let Some(reason) = link.ended() {
        // A receive that was posted as the queue pair failed is flushed only if it fails again.
        let flushing = reason.kind() != ErrorKind::DeviceRemoved
            && cq.outstanding() > 0
            && link.watched.id.shut_down(qp).is_ok();
        if !flushing {
            return Err(reason.clone());
        }
    }
    if !bell.armed.swap(true, SeqCst) {
        cq.arm(Notify::Next).inspect_err(|_| bell.armed.store(false, SeqCst))?;
    }
    Ok(())
}
