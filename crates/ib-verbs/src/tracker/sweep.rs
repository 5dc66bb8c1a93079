//! Finding the queues whose requests a device may have overlooked.
//!
//! rdmavt, rxe and siw flush a queue pair's requests as it enters ERR, and may not look at those
//! that are posted to their rings afterwards.

use std::mem;
use std::sync::Arc;

use super::slot::WrId;
use super::table::Tracker;
use crate::QpControl;
use crate::abi::QpState;

impl Tracker {
    pub(crate) fn queue_count(&self) -> usize {
        self.queues.len()
    }

    /// Changes with a post, and when the queue pair becomes known to have failed. There is none
    /// unless a receive is pending, or a send if `sends_too`.
    fn activity(&self, index: usize, sends_too: bool) -> Option<(WrId, bool)> {
        let queue = &self.queues[index];
        let owner = queue.owner.as_ref().filter(|_| sends_too || !queue.for_sends)?;
        let newest = self.slots[self.newest_first(index).next()?].id;
        let is_pending = !newest.is_vacant() && !newest.has(WrId::STAGED);
        is_pending.then(|| (newest, owner.state.get() == QpState::ERR))
    }

    /// Whether something has happened that no sweep has taken in.
    pub(crate) fn is_unswept(&self, sends_too: bool) -> bool {
        let is_new = |index| {
            self.activity(index, sends_too).is_some_and(|it| it != self.queues[index].swept)
        };
        self.occupied() > 0 && (0..self.queues.len()).any(is_new)
    }

    /// Takes in what has happened to a queue, and returns its queue pair if that was anything. A
    /// `patient` sweep leaves a queue that has been posted to since the last.
    pub(crate) fn sweep(
        &mut self,
        index: usize,
        patient: bool,
        sends_too: bool,
    ) -> Option<Arc<QpControl>> {
        let (activity, queue) = (self.activity(index, sends_too)?, &mut self.queues[index]);
        let is_still = mem::replace(&mut queue.seen, activity) == activity;
        if queue.swept == activity || (patient && !is_still) {
            return None;
        }
        queue.swept = activity;
        queue.owner.as_ref()?.control.upgrade()
    }
}
