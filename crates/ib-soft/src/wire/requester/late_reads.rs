//! [`Faults::late_reads`](crate::Faults::late_reads): letting a request overtake the reads before it.
//!
//! Only the front of the queue is ever attempted, so a request overtakes by moving there. One that
//! then has to wait moves back, since on hardware a read never waits for a later request.

use std::time::Instant;

use ib_verbs::abi::SendFlags;

use super::{Requester, Work};
use crate::faults::READ_LATENESS;
use crate::wire::fetches;

impl Work {
    /// Whether it is a read that a later request may overtake. The first always may.
    fn gives_way(&self, now: Instant) -> bool {
        self.fate.lands.is_some_and(|lands| !self.overtaken || now < lands)
    }
}

impl Requester {
    /// If the queue starts with reads that give way, moves the request after them to the front.
    #[cold]
    pub(super) fn overtake(&mut self) {
        let now = Instant::now();
        let reads = self.queue.iter().take_while(|work| work.gives_way(now)).count();
        let passes = |Work { wr, .. }: &Work| {
            !fetches(wr.opcode) && !wr.send_flags.contains(SendFlags::FENCE)
        };
        if reads == 0 || self.waiting.is_some() || !self.queue.get(reads).is_some_and(passes) {
            return;
        }
        for read in self.queue.range_mut(..reads).filter(|read| !read.overtaken) {
            (read.overtaken, read.fate.lands) = (true, Some(now + READ_LATENESS));
        }
        let own = self.queue[reads].wr.num_sge as usize;
        self.sges_through(reads).rotate_right(own);
        self.queue.make_contiguous()[..=reads].rotate_right(1);
        self.queue[0].ahead_by = reads;
    }

    /// Undoes that for a request that is to be tried again `at` some time, unless a part of it is
    /// under way. Returns when the queue next has something to do.
    #[cold]
    pub(super) fn fall_back(&mut self, at: Instant) -> Instant {
        if self.progress.parked.is_some() {
            return at;
        }
        let reads = std::mem::take(&mut self.queue[0].ahead_by);
        let own = self.queue[0].wr.num_sge as usize;
        self.sges_through(reads).rotate_left(own);
        self.queue.make_contiguous()[..=reads].rotate_left(1);
        self.waiting = None;
        self.queue[0].fate.lands.map_or(at, |lands| lands.min(at))
    }

    /// The scatter entries of the requests up to and including the one at `last`.
    fn sges_through(&mut self, last: usize) -> &mut [ib_verbs::abi::Sge] {
        let count: usize = self.queue.range(..=last).map(|work| work.wr.num_sge as usize).sum();
        &mut self.sges[self.first_sge..][..count]
    }
}
