//! The counters that users see, worked out from the table and the tallies.

use super::table::{QueueId, Tracker};
use super::tally::Tally;
use crate::abi::WcStatus;
use crate::{Counters, QueueCounters};

impl Tracker {
    /// `unread` is the number of CQEs that the device's end holds, if that is known.
    pub(crate) fn counters(&self, unread: Option<usize>) -> Counters {
        let Tally { failed, flushed, refused } = self.handed_back(None);
        let (posted, outstanding) = (self.credits.posted - self.tallies.hidden, self.outstanding());
        // A CQE may be of a request that is the library's own, or has been flushed for the device.
        let unpolled = unread.map(|it| (it + self.staged.unread().len()).min(outstanding as usize));
        Counters {
            posted,
            completed: posted - u64::from(outstanding),
            failed,
            flushed,
            refused,
            outstanding,
            unpolled: unpolled.map(|it| it as u32),
            held: 0,
            capacity: self.capacity(),
        }
    }

    /// All 0 for a queue of another CQ.
    pub(crate) fn counters_of(&self, id: QueueId) -> QueueCounters {
        let Some(queue) = self.find(id) else { return QueueCounters::default() };
        let Tally { failed, flushed, refused } = self.handed_back(Some(queue));
        let (outstanding, capacity) = (self.outstanding_on(id), self.queues[queue].depth);
        QueueCounters { failed, flushed, refused, outstanding, capacity }
    }

    /// The tally of a queue or of the CQ, without the failures that are still staged.
    fn handed_back(&self, queue: Option<usize>) -> Tally {
        let mut tally = queue.map_or(self.tallies.cq, |it| self.tallies.queues[it]);
        for wc in self.staged.unread().iter().filter(|it| it.status != WcStatus::SUCCESS) {
            let owner = self.info[self.slots.find(wc.wr_id).index()].queue as usize;
            *tally.of_failure(wc.status) -= u64::from(queue.is_none_or(|it| it == owner));
        }
        tally
    }
}
