//! Locks, and sleeping on descriptors.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use ib_sys::Process;
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::eventfd::{EfdFlags, EventFd};

use crate::{Error, Result};

pub(crate) fn os_error(errno: Errno, operation: &'static str) -> Error {
    ib_verbs::Error::from_errno(errno as i32).during(operation).into()
}

/// A mutex that a forked child cannot take, since a thread that it lacks may be holding it.
#[derive(Debug)]
pub(crate) struct Lock<T> {
    mutex: Mutex<T>,
    process: Process,
}

impl<T> Lock<T> {
    pub(crate) fn new(value: T) -> Self {
        Self { mutex: Mutex::new(value), process: Process::current() }
    }

    /// No code of the user's runs under these locks, so a panic elsewhere spoils nothing.
    pub(crate) fn lock(&self) -> Result<MutexGuard<'_, T>> {
        self.process.check().map_err(ib_verbs::Error::from)?;
        Ok(self.mutex.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

/// A descriptor that is readable from a ring until it is silenced.
#[derive(Debug)]
pub(crate) struct Bell(EventFd);

impl Bell {
    pub(crate) fn new() -> Result<Self> {
        let fd = EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK);
        fd.map(Self).map_err(|errno| os_error(errno, "create an eventfd"))
    }

    pub(crate) fn ring(&self) {
        let _ = self.0.write(1);
    }

    pub(crate) fn silence(&self) {
        let _ = self.0.read();
    }
}

impl AsFd for Bell {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Sleeps until one of `fds` is readable, for at most `timeout`. It may return early.
pub(crate) fn sleep<'a>(
    fds: impl Iterator<Item = BorrowedFd<'a>>,
    timeout: Duration,
) -> Result<()> {
    let mut fds: Vec<_> = fds.map(|fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
    let limit = PollTimeout::try_from(timeout.as_nanos().div_ceil(1_000_000));
    match poll(&mut fds, limit.unwrap_or(PollTimeout::MAX)) {
        Ok(_) | Err(Errno::EINTR) => Ok(()),
        Err(errno) => Err(os_error(errno, "wait for an event")),
    }
}
