//! One comparison in place of a hot path's several checks for rare events.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

/// Starts above the default [`Epoch`], which therefore is never current.
static NOW: AtomicU64 = AtomicU64::new(1);

/// A time in the process without a fork, or any other event that has been [announced](Self::end).
///
/// A hot path keeps the epoch in which its full checks last passed, and makes them again only once
/// that has ended.
///
/// ```
/// use ib_sys::Epoch;
///
/// let checked = Epoch::checked(|| true);
/// Epoch::end();
/// assert!(!checked.is_current());
/// assert!(!Epoch::checked(|| false).is_current());
/// ```
#[derive(Clone, Copy, Debug, Default)]
pub struct Epoch(u64);

impl Epoch {
    /// The current epoch if `check` passes, and otherwise one that has ended.
    pub fn checked(check: impl FnOnce() -> bool) -> Self {
        let now = NOW.load(Acquire);
        if check() { Self(now) } else { Self::default() }
    }

    /// Whether it still lasts. An event that happened before the call is seen.
    #[inline(always)]
    pub fn is_current(self) -> bool {
        self.0 == NOW.load(Relaxed)
    }

    /// Ends the current epoch. Call it after making the change. It is async-signal-safe.
    pub fn end() {
        // Pairs with the acquire in `checked`: a check that is dated after this sees the change.
        NOW.fetch_add(1, Release);
    }
}
