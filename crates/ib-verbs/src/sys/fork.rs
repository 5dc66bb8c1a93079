//! Telling a forked child from its parent without a system call.

use std::sync::Once;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use crate::{Error, ErrorKind, Result};

/// How many forks lie between the first process and this one. It changes only in a new child,
/// while that has one thread, so relaxed access is enough.
static FORKS: AtomicU32 = AtomicU32::new(0);

extern "C" fn count_fork() {
    FORKS.fetch_add(1, Relaxed);
    super::disturb();
}

/// Remembers which process made an object, so that a forked child leaves it alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[doc(hidden)]
pub struct Process(u32);

impl Process {
    /// The calling process.
    pub fn current() -> Self {
        static WATCH: Once = Once::new();
        WATCH.call_once(|| {
            // SAFETY: the handler only increments atomics, which is async-signal-safe.
            unsafe { libc::pthread_atfork(None, None, Some(count_fork)) };
        });
        Self(FORKS.load(Relaxed))
    }

    /// Whether the caller is still that process.
    #[inline]
    pub fn is_current(self) -> bool {
        self.0 == FORKS.load(Relaxed)
    }

    /// Fails with [`ErrorKind::Forked`] in a child of that process.
    #[inline]
    pub fn check(self) -> Result<()> {
        if self.is_current() { Ok(()) } else { Err(forked()) }
    }
}

#[cold]
fn forked() -> Error {
    Error::new(
        ErrorKind::Forked,
        "this object belongs to the parent process; open the device afresh after fork",
    )
}
