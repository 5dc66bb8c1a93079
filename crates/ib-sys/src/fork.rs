//! Telling a forked child from its parent without a system call.

use std::hash::{BuildHasher, RandomState};
use std::sync::Once;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Instant;

/// How many forks lie between the first process and this one. It changes only in a new child,
/// while that has one thread, so relaxed access is enough.
static FORKS: AtomicU32 = AtomicU32::new(0);

extern "C" fn count_fork() {
    FORKS.fetch_add(1, Relaxed);
    crate::epoch::Epoch::end();
}

/// Remembers which process made an object, so that a forked child leaves it alone.
///
/// ```
/// let maker = ib_sys::Process::current();
/// // Only a fork makes it another process.
/// assert!(std::thread::spawn(move || maker.is_current()).join().unwrap());
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[doc(alias = "pthread_atfork")]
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

    /// As [`is_current`](Self::is_current), for use with `?`.
    ///
    /// # Errors
    ///
    /// [`Forked`] in a child of that process.
    #[inline]
    pub fn check(self) -> Result<(), Forked> {
        if self.is_current() { Ok(()) } else { Err(Forked) }
    }
}

/// The caller is a forked child of the [`Process`] that made the object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}", Self::TEXT)]
pub struct Forked;

impl Forked {
    /// The cause and the fix.
    pub const TEXT: &str =
        "this object belongs to the parent process; open the device afresh after fork";
}

/// A random number for a name or an id, which a forked child does not repeat. It is no secret.
pub fn nonce() -> u64 {
    // The child has its parent's hash keys, but not its PID or the time.
    RandomState::new().hash_one((std::process::id(), Instant::now()))
}
