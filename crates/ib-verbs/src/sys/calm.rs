//! One comparison in place of a hot path's several checks for rare events.
//!
//! A fork, a queue pair's failure and a queue's destruction each [`disturb`] the whole process.
//! Every queue then makes its full checks once, and goes back to the short one if they pass.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

/// Starts above the default [`Calm`], which therefore never holds.
static DISTURBANCES: AtomicU64 = AtomicU64::new(1);

/// Ends every [`Calm`]. Call it after making the change. It is async-signal-safe.
pub(crate) fn disturb() {
    // Pairs with the acquire in `renew`: a check that is dated after this sees the change.
    DISTURBANCES.fetch_add(1, Release);
}

/// The moment at which some checks last passed.
#[derive(Debug, Default)]
pub(crate) struct Calm(u64);

impl Calm {
    /// Whether nothing has happened since. A disturbance that happened before the call is seen.
    #[inline]
    pub(crate) fn holds(&self) -> bool {
        self.0 == DISTURBANCES.load(Relaxed)
    }

    /// A calm that holds from now on, if `check` passes.
    pub(crate) fn renew(check: impl FnOnce() -> bool) -> Self {
        let now = DISTURBANCES.load(Acquire);
        if check() { Self(now) } else { Self::default() }
    }
}
