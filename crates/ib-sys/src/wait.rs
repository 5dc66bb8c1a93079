//! Waiting, with a limit.

use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, ppoll};

use crate::error::Error;

/// The end of a wait. A timeout too long to add to the clock never ends.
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
pub fn sleep_on(fds: &mut [PollFd<'_>], timeout: Duration) -> Result<(), Error> {
    /// Fits a 32-bit `time_t`.
    const LONGEST_SLEEP: Duration = Duration::from_secs(1 << 30);

    match ppoll(fds, Some(timeout.min(LONGEST_SLEEP).into()), None) {
        Ok(_) | Err(Errno::EINTR) => Ok(()),
        Err(errno) => Err(errno.into()),
    }
}
