//! The table of slots, and the ring of them that each work queue has.

use std::collections::VecDeque;
use std::iter;
use std::sync::Weak;

use ib_provider::CqeBuffer;
use ib_types::Qpn;

use super::attachment::Attachment;
use super::slot::{SlotId, Slots, WrId};
use super::tally::Tallies;
use crate::abi::WcStatus;
use crate::control::KnownState;
use crate::{Completion, Error, ObjectId, QpControl, Result};

/// Names a work queue on its CQ.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct QueueId {
    cq: ObjectId,
    index: u32,
}

impl QueueId {
    /// One that no CQ knows.
    pub(crate) const NONE: Self = Self { cq: ObjectId(0), index: u32::MAX };
}

/// The queue pair of a work queue.
#[derive(Clone)]
pub(crate) struct Owner {
    pub(crate) number: Qpn,
    pub(crate) state: KnownState,
    pub(crate) reliable: bool,
    pub(crate) control: Weak<QpControl>,
}

/// Which sort of work queue it is.
pub(crate) enum Role {
    Sends(Owner),
    Receives(Owner),
    SharedReceives,
}

#[derive(Default)]
pub(super) struct WorkQueue {
    pub(super) depth: u32,
    pub(super) for_sends: bool,
    /// Whether the newest send is unsignalled and under way, so that it takes another to end it.
    pub(super) open_ended: bool,
    /// An SRQ has none.
    pub(super) owner: Option<Owner>,
    /// By slot, oldest first.
    pub(super) attached: VecDeque<(SlotId, Attachment)>,
    /// Its activity at the last sweep that took it in, and at the last of any.
    pub(super) swept: (WrId, bool),
    pub(super) seen: (WrId, bool),
}

impl WorkQueue {
    /// A send queue has a slot to spare, so that the one before its oldest request is vacant.
    pub(super) fn slot_count(&self) -> usize {
        self.depth as usize + usize::from(self.for_sends && self.depth > 0)
    }
}

/// What a poll does not need of a slot.
#[derive(Clone, Copy, Default)]
pub(super) struct SlotInfo {
    pub(super) queue: u32,
    pub(super) previous: SlotId,
    pub(super) next: SlotId,
    /// How many slots of its ring lie in a row in the table, from this one on. The default one has none.
    pub(super) row: u32,
    /// How a [held](WrId::HELD) send has ended, with the vendor's code.
    pub(super) end: (WcStatus, u32),
}

/// The CQ's entries. Every request takes one, because even an unsignalled one completes if it fails.
#[derive(Default)]
pub(super) struct Credits {
    /// How many requests have been posted, which must not pass `limit`.
    pub(super) posted: u64,
    /// The capacity, plus how many requests have been handed out.
    pub(super) limit: u64,
    /// How many queues are open-ended. While any is, receives leave it the last entry.
    pub(super) open_ended: u32,
}

impl Credits {
    #[inline(always)]
    pub(super) fn set_open_ended(&mut self, queue: &mut WorkQueue, open_ended: bool) {
        if queue.open_ended != open_ended {
            self.open_ended = if open_ended { self.open_ended + 1 } else { self.open_ended - 1 };
            queue.open_ended = open_ended;
        }
    }
}

/// The outstanding requests of one CQ.
#[derive(Default)]
pub(crate) struct Tracker {
    cq: u64,
    pub(super) slots: Slots,
    pub(super) credits: Credits,
    /// The slot of each queue's next request.
    pub(super) cursors: Vec<SlotId>,
    /// Declared after `slots`, since an attachment keeps a buffer's memory for itself.
    pub(super) queues: Vec<WorkQueue>,
    /// CQEs of the tracker's own, which go before the device's next.
    pub(super) staged: CqeBuffer,
    /// The completion that goes before those.
    pub(super) unusual: Option<Completion>,
    /// By the index of each slot that has been used.
    pub(super) info: Vec<SlotInfo>,
    capacity: u32,
    /// How many requests are the library's own.
    pub(super) hidden: u32,
    /// Destroyed queues, whose slots are used again once they are vacant.
    pub(super) closed: Vec<u32>,
    pub(super) tallies: Tallies,
    free_queues: Vec<u32>,
    free_slots: Vec<SlotId>,
}

impl Tracker {
    pub(crate) fn new(cq: ObjectId, capacity: u32) -> Self {
        let mut tracker = Self { cq: cq.0, info: vec![SlotInfo::default()], ..Self::default() };
        tracker.set_capacity(capacity);
        tracker
    }

    pub(crate) fn capacity(&self) -> u32 {
        self.capacity
    }

    /// `capacity` must not be below what is outstanding.
    pub(crate) fn set_capacity(&mut self, capacity: u32) {
        self.credits.limit = self.credits.limit + u64::from(capacity) - u64::from(self.capacity);
        self.capacity = capacity;
        self.staged.reserve(capacity as usize);
    }

    /// How many requests are outstanding, the library's own included.
    #[inline]
    pub(crate) fn occupied(&self) -> u32 {
        self.capacity - (self.credits.limit - self.credits.posted) as u32
    }

    /// How many of those the program has posted.
    #[inline]
    pub(crate) fn outstanding(&self) -> u32 {
        self.occupied() - self.hidden
    }

    /// The least capacity that holds what is outstanding, and the send that must end the rest.
    pub(crate) fn needed(&self) -> u32 {
        self.capacity.min(self.occupied() + u32::from(self.credits.open_ended > 0))
    }

    /// The index of a queue of this CQ.
    #[inline(always)]
    pub(super) fn find(&self, queue: QueueId) -> Option<usize> {
        (queue.cq.0 == self.cq).then_some(queue.index as usize)
    }

    /// Whether `queue` completes here.
    #[inline(always)]
    pub(crate) fn is_of(&self, queue: QueueId) -> bool {
        self.find(queue).is_some()
    }

    /// As [`find`](Self::find), with an error for a queue of another CQ.
    pub(crate) fn index(&self, queue: QueueId) -> Result<usize> {
        self.find(queue)
            .ok_or_else(|| Error::invalid("this is not the CQ that the queue completes on"))
    }

    /// The slots of a queue, from that of its next request onwards.
    pub(super) fn next_first(&self, queue: usize) -> impl Iterator<Item = SlotId> {
        let slots =
            iter::successors(Some(self.cursors[queue]), |it| Some(self.info[it.index()].next));
        slots.take(self.queues[queue].slot_count())
    }

    /// The slots of a queue, from that of its newest request backwards.
    pub(super) fn newest_first(&self, queue: usize) -> impl Iterator<Item = SlotId> {
        let slots =
            iter::successors(Some(self.cursors[queue]), |it| Some(self.info[it.index()].previous));
        slots.skip(1).take(self.queues[queue].slot_count())
    }

    /// How many slots of a queue are occupied. They follow one another, unless it is an SRQ or a
    /// request of the library's own has left from among staged ones.
    pub(super) fn occupied_on(&self, queue: usize) -> u32 {
        let has_gaps = self.queues[queue].owner.is_none() || !self.staged.is_empty();
        let occupied = self.newest_first(queue).map(|slot| !self.slots[slot].id.is_vacant());
        occupied.take_while(|&it| it || has_gaps).filter(|&it| it).count() as u32
    }

    /// How many requests of the program's are outstanding on `queue`: none, if it is another CQ's.
    pub(crate) fn outstanding_on(&self, queue: QueueId) -> u32 {
        self.find(queue).map_or(0, |queue| {
            let hidden = self.queues[queue].attached.iter().filter(|(_, it)| it.hidden).count();
            self.occupied_on(queue) - hidden as u32
        })
    }

    /// Fails unless the table can grow by a ring for `depth` requests.
    fn check_growth(&self, depth: u32) -> Result<()> {
        let used = self.info.len() - self.free_slots.len();
        if depth as usize >= Slots::MAX - used {
            let text = "the queues of this CQ would hold {} requests, but the limit is {}";
            return Err(Error::out_of_bounds(
                text,
                used.saturating_add(depth as usize),
                Slots::MAX - 1,
            ));
        }
        Ok(())
    }

    /// Gives a new work queue its ring.
    pub(crate) fn open(&mut self, depth: u32, role: Role) -> Result<QueueId> {
        for queue in std::mem::take(&mut self.closed) {
            if self.newest_first(queue as usize).all(|slot| self.slots[slot].id.is_vacant()) {
                self.set_ring(queue as usize, 0);
                self.queues[queue as usize] = WorkQueue::default();
                self.free_queues.push(queue);
            } else {
                self.closed.push(queue);
            }
        }
        self.check_growth(depth)?;
        let index = self.free_queues.pop().unwrap_or_else(|| {
            self.queues.push(WorkQueue::default());
            self.cursors.push(SlotId::default());
            self.queues.len() as u32 - 1
        });
        self.tallies.open(index as usize);
        // So that no poll allocates.
        self.closed.reserve(self.queues.len());
        let queue = &mut self.queues[index as usize];
        (queue.for_sends, queue.owner) = match role {
            Role::Sends(owner) => (true, Some(owner)),
            Role::Receives(owner) => (false, Some(owner)),
            Role::SharedReceives => (false, None),
        };
        self.set_ring(index as usize, depth);
        Ok(QueueId { cq: ObjectId(self.cq), index })
    }

    /// Gives an SRQ another depth, which must not be below what is outstanding.
    pub(crate) fn resize(&mut self, queue: usize, depth: u32) -> Result<()> {
        self.check_growth(depth).map(|()| self.set_ring(queue, depth))
    }

    /// Links a ring for `depth` requests. Outstanding ones keep their slots, since the device knows
    /// them by index.
    fn set_ring(&mut self, queue: usize, depth: u32) {
        let (vacant, occupied): (Vec<_>, _) =
            self.newest_first(queue).partition(|&slot| self.slots[slot].id.is_vacant());
        self.free_slots.extend(vacant);
        self.queues[queue].depth = depth;
        let wanted = self.queues[queue].slot_count() - occupied.len();
        let mut ring = self.free_slots.split_off(self.free_slots.len().saturating_sub(wanted));
        ring.sort_unstable();
        let len = self.info.len() + wanted - ring.len();
        ring.extend(self.slots.grow(self.info.len()..len));
        ring.extend(occupied.iter().rev());
        self.info.resize(len, SlotInfo::default());

        let for_sends = self.queues[queue].for_sends;
        let mut row = 0;
        for (place, &slot) in ring.iter().enumerate().rev() {
            let [previous, next] =
                [ring.len() - 1, 1].map(|step| ring[(place + step) % ring.len()]);
            row = if next.index() == slot.index() + 1 { row + 1 } else { 1 };
            self.slots[slot].link = match for_sends {
                true => previous,
                false if next.index() == slot.index() + 1 => SlotId::default(),
                false => next,
            };
            self.info[slot.index()] =
                SlotInfo { queue: queue as u32, previous, next, row, ..SlotInfo::default() };
        }
        self.cursors[queue] = ring.first().copied().unwrap_or_default();
    }
}
