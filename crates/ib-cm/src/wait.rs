//! Waiting for futures, and the errors of waiting.

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;

use ib_verbs::Error;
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
