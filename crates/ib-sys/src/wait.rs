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
    /// Fits a 32-bit `time_t`.
    const LONGEST_SLEEP: Duration = Duration::from_secs(1 << 30);

    loop {
        if let Some(value) = read()? {
            return Ok(Some(value));
        }
        let left = deadline.left().min(LONGEST_SLEEP);
        if left.is_zero() {
            return Ok(None);
        }
        match ppoll(&mut [PollFd::new(fd, PollFlags::POLLIN)], Some(left.into()), None) {
            Ok(_) | Err(Errno::EINTR) => {}
            Err(errno) => return Err(Error::from(errno).into()),
        }
    }
}
