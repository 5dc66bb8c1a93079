//! What the two halves of a connection have in common: waiting, and its end.

use std::hint;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use ib_sys::block;
use ib_verbs::{Completion, CompletionQueue, Error, ErrorKind, Failure, Notify, Result, WcStatus};

use crate::Link;
use crate::watcher::CqWaker;

/// How long a wait polls before it sleeps: about what a wake-up by way of the watcher costs.
pub(crate) const SPIN: Duration = Duration::from_micros(50);
/// How often a wait looks for flushes once the connection has ended. Some devices announce none
/// for a request that was posted as the queue pair failed, and only polling brings it back.
const FLUSH_PAUSE: Duration = Duration::from_millis(5);

pub(super) trait Half {
    fn poll(&mut self) -> Result<Option<Completion>>;

    fn parts(&self) -> (&Arc<Link>, &CqWaker);

    /// Calls `look` with the CQ, and the number of the user's requests that are still to come back.
    fn with_cq<T>(&self, look: impl FnOnce(&CompletionQueue, u32) -> T) -> T;

    /// Called when a wait has slept, which uses up the arming of the CQ.
    fn after_sleep(&self) {}

    fn wait(&mut self, timeout: Duration) -> Result<Completion> {
        if let Some(completion) = self.poll()? {
            return Ok(completion);
        }
        let start = Instant::now();
        while start.elapsed() < SPIN.min(timeout) {
            if let Some(completion) = self.poll()? {
                return Ok(completion);
            }
            hint::spin_loop();
        }
        let outcome = block(timeout, |cx| self.poll_wait(cx));
        self.after_sleep();
        outcome
            .unwrap_or_else(|| Err(Error::timed_out("no request completed within {} ms", timeout)))
    }

    fn poll_wait(&mut self, cx: &mut Context<'_>) -> Poll<Result<Completion>> {
        if let Some(completion) = self.poll()? {
            return Poll::Ready(Ok(completion));
        }
        let asleep = self.prepare_sleep(cx);
        match self.poll()? {
            Some(completion) => Poll::Ready(Ok(completion)),
            None => asleep.map_or_else(|reason| Poll::Ready(Err(reason)), |()| Poll::Pending),
        }
    }

    /// Sees to it that whatever happens from now on wakes `cx`, or says why nothing more will.
    fn prepare_sleep(&self, cx: &Context<'_>) -> Result<()> {
        let (link, waker) = self.parts();
        waker.register(cx.waker());
        if let Some(reason) = link.ended() {
            let outstanding = self.with_cq(|_, outstanding| outstanding);
            if outstanding == 0 || reason.kind() == ErrorKind::DeviceRemoved {
                return Err(reason.clone());
            }
            let (tasks, waker) = (&link.watched.events.reactor.tasks, cx.waker().clone());
            let pause = tasks.sleep(FLUSH_PAUSE);
            tasks.spawn(async move {
                pause.await;
                waker.wake();
            });
            return Ok(());
        }
        self.with_cq(|cq, _| waker.arm(cq, Notify::Next))
    }
}

/// A connection's queue pair refuses a post for its state only once it has failed, or as the
/// connection is being ended. Either way the reason for the end is the error.
#[cold]
pub(super) fn explain_refusal(link: &Link, error: Error) -> Error {
    if error.kind() == ErrorKind::InvalidState {
        link.fail(WcStatus::WR_FLUSH_ERR);
    }
    match link.ended() {
        Some(reason) if error.kind() != ErrorKind::Forked => reason.clone(),
        _ => error,
    }
}

/// As [`explain_refusal`], for a refusal that hands its request back.
#[inline(always)]
pub(super) fn explain_failure<T>(link: &Link, failure: Failure<T>) -> Failure<T> {
    let (error, request) = failure.into_parts();
    explain_refusal(link, error).returning(request)
}

/// How many requests a send queue and its CQ hold at once.
pub(super) fn depth_of(queue: &ib_verbs::Sender) -> u32 {
    queue.control().capacity().send_depth.min(queue.cq().capacity())
}
