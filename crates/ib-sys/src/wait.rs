//! Waiting, with a limit.

use std::os::fd::BorrowedFd;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, ppoll};

use crate::error::Error;

/// The end of a wait. A timeout too long to add to the clock never ends.
///
/// ```
/// use ib_sys::Deadline;
/// use std::time::Duration;
///
/// assert!(Deadline::after(Duration::ZERO).has_passed());
/// assert_eq!(Deadline::after(Duration::MAX).left(), Duration::MAX);
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Deadline(Option<Instant>);

impl Deadline {
    /// The moment `timeout` from now.
    pub fn after(timeout: Duration) -> Self {
        Self(Instant::now().checked_add(timeout))
    }

    /// The time that remains.
    pub fn left(self) -> Duration {
        self.0.map_or(Duration::MAX, |end| end.saturating_duration_since(Instant::now()))
    }

    /// Whether no time remains.
    pub fn has_passed(self) -> bool {
        self.left().is_zero()
    }
}

/// Calls `read` whenever `fd` is readable, until it gives a value or the deadline passes.
///
/// # Errors
///
/// That of `read`, and as [`sleep_on`]. A deadline that passes gives `None`.
pub fn readable<T, E: From<Error>>(
    fd: BorrowedFd<'_>,
    deadline: Deadline,
    mut read: impl FnMut() -> Result<Option<T>, E>,
) -> Result<Option<T>, E> {
    loop {
        if let Some(value) = read()? {
            return Ok(Some(value));
        }
        if deadline.has_passed() {
            return Ok(None);
        }
        sleep_on(&mut [PollFd::new(fd, PollFlags::POLLIN)], deadline.left())?;
    }
}

/// Sleeps until one of `fds` is ready, for at most `timeout`. It may return early.
///
/// # Errors
///
/// The errno of `ppoll`: `ENOMEM`, or `EINVAL` for more `fds` than the process may open. A signal
/// only ends the sleep.
#[doc(alias = "ppoll")]
pub fn sleep_on(fds: &mut [PollFd<'_>], timeout: Duration) -> Result<(), Error> {
    /// Fits a 32-bit `time_t`.
    const LONGEST_SLEEP: Duration = Duration::from_secs(1 << 30);

    match ppoll(fds, Some(timeout.min(LONGEST_SLEEP).into()), None) {
        Ok(_) | Err(Errno::EINTR) => Ok(()),
        Err(errno) => Err(errno.into()),
    }
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

/// Polls on this thread whenever woken, until there is a value or `timeout` has passed.
pub fn block<T>(timeout: Duration, mut poll: impl FnMut(&mut Context<'_>) -> Poll<T>) -> Option<T> {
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

/// Runs a future that needs no runtime on this thread.
#[allow(clippy::missing_panics_doc, reason = "a wait of `Duration::MAX` does not end")]
pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    let mut future = pin!(future);
    block(Duration::MAX, |cx| future.as_mut().poll(cx)).expect("the time never runs out")
}
