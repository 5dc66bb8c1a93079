//! What a run asks of each thread, whatever the test.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread;

use anyhow::Result;

use super::figures::Tally;

pub(super) trait Work: Send {
    /// Uses each buffer once, untimed, and takes what the peer sends in doing so.
    fn warm_up(&mut self, stop: &AtomicBool) -> Result<()>;

    /// Does the timed part, and returns once that has landed. It counts messages in `progress`.
    fn time(&mut self, stop: &AtomicBool, progress: &AtomicU64) -> Result<Tally>;

    /// Whether the peer's requests need this side's processor.
    fn serves(&self) -> bool {
        false
    }

    /// Does what the peer's requests need of this side, until `stop` is set.
    fn serve(&mut self, stop: &AtomicBool) -> Result<()> {
        idle(stop);
        Ok(())
    }

    /// How many requests each queue pair has made, or the pages of all transfers.
    fn requests(&self) -> Vec<u64>;

    /// Checks what this side should have, given the [`requests`](Self::requests) of its counterpart
    /// if that has timed any. Returns how many sends were lost.
    fn check_end(&mut self, peers: Option<&[u64]>) -> Result<u64>;

    /// Whether all that has arrived was right.
    fn is_verified(&self) -> bool;
}

/// Does nothing until `stop` is set.
pub(super) fn idle(stop: &AtomicBool) {
    while !stop.load(Relaxed) {
        thread::yield_now();
    }
}
