//! Waiting, on this thread for a waker.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::Duration;

use ib_sys::Deadline;
use ib_verbs::{Error, ErrorKind};
use nix::errno::Errno;

pub(crate) fn os_error(errno: Errno) -> Error {
    Error::from_errno(errno as i32)
}

/// `text` has a `{}` for the milliseconds.
pub(crate) fn timed_out(text: &'static str, timeout: Duration) -> Error {
    let millis = timeout.as_millis().try_into().unwrap_or(u64::MAX);
    Error::with_numbers(ErrorKind::TimedOut, text, [millis, 0])
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

/// Polls whenever woken, until there is a value or `timeout` has passed.
pub(crate) fn block<T>(
    timeout: Duration,
    mut poll: impl FnMut(&mut Context<'_>) -> Poll<T>,
) -> Option<T> {
    fn fresh() -> Waker {
        Arc::new(Unpark(thread::current())).into()
    }
    thread_local!(static WAKER: Waker = fresh());

    let deadline = Deadline::after(timeout);
    let waker = WAKER.try_with(Waker::clone).unwrap_or_else(|_| fresh());
    loop {
        // Read before the poll, so that a thread that was held up still looks once more.
        let left = deadline.left();
        match poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(value) => return Some(value),
            Poll::Pending if left.is_zero() => return None,
            Poll::Pending => thread::park_timeout(left),
        }
    }
}

/// Runs a future on this thread.
pub(crate) fn block_on<T>(future: impl Future<Output = T>) -> T {
    let mut future = pin!(future);
    block(Duration::MAX, |cx| future.as_mut().poll(cx)).expect("the time never runs out")
}

/// What `future` gives, unless `limit` is ready first.
pub(crate) async fn before<T>(limit: impl Future, future: impl Future<Output = T>) -> Option<T> {
    let (mut limit, mut future) = (pin!(limit), pin!(future));
    poll_fn(|cx| match future.as_mut().poll(cx) {
        Poll::Ready(value) => Poll::Ready(Some(value)),
        Poll::Pending => limit.as_mut().poll(cx).map(|_| None),
    })
    .await
}
