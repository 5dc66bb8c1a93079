//! What carries the requests, and how they are paced.

use std::time::Duration;

use super::error::Result;
use crate::abi::SaPacket;

/// Longer times are cut to this, so that they can be added to the clock.
pub(super) const A_YEAR: Duration = Duration::from_secs(365 * 24 * 3600);

/// What carries MADs to an administrator and back: the umad device, or a stand-in for it.
pub trait Transport: Send + Sync {
    /// Sends a request without waiting. Its reply is wanted for as long as `timeout`.
    ///
    /// A retry has the same transaction ID, and comes once that time is up.
    ///
    /// # Errors
    ///
    /// An error ends the request. The exception is [`Error::io`](crate::Error::io) with `EINVAL` for
    /// a retry whose first attempt is still held, as in the kernel: that is offered again shortly.
    fn send(&self, request: &SaPacket, timeout: Duration) -> Result<()>;

    /// Waits up to `timeout` for the next reply, in the form that [`Reply`](crate::Reply) takes.
    ///
    /// # Errors
    ///
    /// An error ends every request that has been sent. That no reply came is `Ok(None)`.
    fn receive(&self, timeout: Duration) -> Result<Option<Vec<u8>>>;

    /// How many requests it keeps on the wire at once. It would queue any more, and their
    /// `timeout` would not run meanwhile.
    fn capacity(&self) -> usize {
        usize::MAX
    }
}

/// How a [`Client`](crate::Client) asks.
///
/// ```no_run
/// use ib_sa::{Client, Options, Port};
///
/// let options = Options::new().timeout(std::time::Duration::from_secs(2)).sm_key(1);
/// let client = Client::open(&Port::find(None, None)?)?.with(options);
/// # Ok::<(), ib_sa::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Options {
    pub(super) timeout: Duration,
    pub(super) first_retry: Duration,
    pub(super) window: usize,
    pub(super) sm_key: u64,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            timeout: Duration::from_secs(10),
            first_retry: Duration::from_secs(1),
            window: 16,
            sm_key: 0,
        }
    }
}

impl Options {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// The time from submitting a request to giving it up: 10 s by default.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout.min(A_YEAR);
        self
    }

    /// The time until a request is first sent again, which then doubles: 1 s by default, and at
    /// least 1 ms.
    pub fn first_retry(mut self, pause: Duration) -> Self {
        self.first_retry = pause.max(Duration::from_millis(1));
        self
    }

    /// How many requests may be on the wire while the others wait: 16 by default, and at least 1.
    /// The kernel's limit applies too, which is a 32nd of `ib_core`'s `recv_queue_size`.
    pub fn window(mut self, requests: usize) -> Self {
        self.window = requests.max(1);
        self
    }

    /// The key in each request's `SM_Key` field, which OpenSM compares with its `sa_key` setting,
    /// not with its `sm_key`. It makes requests trusted, so that they see a group's members and a
    /// service's key. An administrator ignores requests with a wrong one.
    pub fn sm_key(mut self, key: u64) -> Self {
        self.sm_key = key;
        self
    }
}
