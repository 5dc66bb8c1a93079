//! The device's ends of the rings, which are the same code under every layer of a peer.

use crate::Outcome;
use crate::case::SEGMENT;
use crate::schedule::Pick;

/// Completes requests without touching their memory.
pub(crate) trait Device: Send + 'static {
    /// Takes the requests that have been posted of these `picks`, and completes them in that order.
    /// The result has what they held.
    fn complete(&mut self, picks: &[Pick]) -> Outcome;

    /// Completes `total` receives as they are posted, up to `max` at a time.
    fn serve(&mut self, _total: usize, _max: usize) {
        unreachable!("this peer has no stream")
    }
}

/// The length of the `n`th message of a round.
pub(crate) fn message_len(n: usize) -> u32 {
    (n % SEGMENT) as u32 + 1
}
