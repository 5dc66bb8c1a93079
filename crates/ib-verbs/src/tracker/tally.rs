//! The counts that are kept on cold paths.

use crate::abi::WcStatus;

/// Of one work queue, or of the CQ. A request is counted as its CQE is staged.
#[derive(Clone, Copy, Default)]
pub(super) struct Tally {
    pub(super) failed: u64,
    pub(super) flushed: u64,
    pub(super) refused: u64,
}

impl Tally {
    pub(super) fn of_failure(&mut self, status: WcStatus) -> &mut u64 {
        if status == WcStatus::WR_FLUSH_ERR { &mut self.flushed } else { &mut self.failed }
    }
}

/// They lie apart from the queues, whose size decides what it takes a post to find one.
#[derive(Default)]
pub(super) struct Tallies {
    pub(super) cq: Tally,
    pub(super) queues: Vec<Tally>,
    /// How many requests of the library's own have been posted.
    pub(super) hidden: u64,
}

impl Tallies {
    /// Starts a new queue's at 0.
    pub(super) fn open(&mut self, queue: usize) {
        self.queues.resize(self.queues.len().max(queue + 1), Tally::default());
        self.queues[queue] = Tally::default();
    }

    #[cold]
    #[inline(never)]
    pub(super) fn count_failure(&mut self, queue: usize, status: WcStatus) {
        *self.cq.of_failure(status) += 1;
        *self.queues[queue].of_failure(status) += 1;
    }

    pub(super) fn count_refusal(&mut self, queue: usize) {
        self.cq.refused += 1;
        self.queues[queue].refused += 1;
    }
}
