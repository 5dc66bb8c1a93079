//! Waiting for futures, and the errors of waiting.

use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::sync::{Arc, mpsc};
use std::task::Poll;

use atomic_waker::AtomicWaker;
use ib_verbs::{Error, ErrorKind, Result};
use nix::errno::Errno;

pub(crate) fn os_error(errno: Errno) -> Error {
    Error::from_errno(errno as i32)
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

/// Runs `work`, which may block, on a thread of its own. That goes on if the future is dropped.
pub(crate) async fn off_thread<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let ((sender, outcome), waker) = (mpsc::channel(), Arc::new(AtomicWaker::new()));
    let to_wake = waker.clone();
    ib_sys::spawn_service("ib-cm-route", move || {
        let panicked = |_| Err(Error::new(ErrorKind::Other, "the router panicked"));
        _ = sender.send(catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(panicked));
        to_wake.wake();
    })?;
    poll_fn(move |cx| {
        waker.register(cx.waker());
        outcome.try_recv().map_or(Poll::Pending, Poll::Ready)
    })
    .await
}
