//! A resolver's limits.

use std::time::Duration;

/// Longer times are cut to this, so that they can be added to the clock.
pub(super) const A_YEAR: Duration = Duration::from_secs(365 * 24 * 3600);

/// How a [`Resolver`](crate::Resolver) works.
///
/// ```
/// use ib_at::{Linux, Options, Resolver};
/// use std::time::Duration;
///
/// let uncached = Options::new().timeout(Duration::from_secs(2)).lifetime(Duration::ZERO);
/// let resolver = Resolver::new(Linux::new(), uncached)?;
/// # Ok::<(), ib_at::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Options {
    pub(super) timeout: Duration,
    pub(super) lifetime: Duration,
    pub(super) threads: usize,
}

impl Default for Options {
    fn default() -> Self {
        Self { timeout: Duration::from_secs(10), lifetime: Duration::from_secs(60), threads: 64 }
    }
}

impl Options {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// The time from asking to giving up: 10 s by default. A request that joins an identical one
    /// shares its deadline.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout.min(A_YEAR);
        self
    }

    /// How long an answer is cached: 60 s by default. Errors never are.
    pub fn lifetime(mut self, lifetime: Duration) -> Self {
        self.lifetime = lifetime.min(A_YEAR);
        self
    }

    /// How many different questions the source is asked at once, while the others wait: 64 by
    /// default, and at least 1. Threads start on demand, and end when idle.
    pub fn threads(mut self, threads: usize) -> Self {
        self.threads = threads.max(1);
        self
    }
}
