//! Putting requests in their slots.
//!
//! A post reserves a slot for each request, which gives its `wr_id`, and fills those that the
//! device has then accepted.

use std::mem;

use super::attachment::Attachment;
use super::slot::{Slot, SlotId, SlotsMut, WrId};
use super::table::{Credits, QueueId, SlotInfo, Tracker};
use crate::abi::{SendFlags, WcOpcode};
use crate::memory::PostedBuffer;
use crate::{Error, ErrorKind, Result};

/// One post to one queue. It must take no more slots than the queue's depth, or it would come
/// round to its own.
pub(crate) struct Posting<'a> {
    slots: SlotsMut<'a>,
    info: &'a Vec<SlotInfo>,
    credits: &'a mut Credits,
    cursor: &'a mut SlotId,
    /// The CQ's count of posts before this one, which is in each of its ids.
    posted: u64,
    /// Its first slot, the next to take, and how many have been reserved for sends.
    first: SlotId,
    next: SlotId,
    sends: u64,
}

/// What to keep of a request that the device has accepted.
pub(crate) struct Accepted {
    tag: u64,
    buffer: PostedBuffer,
    bits: u64,
}

impl Accepted {
    #[inline(always)]
    pub(crate) fn receive(tag: u64, buffer: PostedBuffer) -> Self {
        Self { tag, buffer, bits: 0 }
    }

    /// A send that went to the device with `flags`.
    #[inline(always)]
    pub(crate) fn send(tag: u64, buffer: PostedBuffer, flags: SendFlags) -> Self {
        let unsignalled = if flags.contains(SendFlags::SIGNALED) { 0 } else { WrId::UNSIGNALLED };
        Self { tag, buffer, bits: unsignalled }
    }

    /// Says whether it has several buffers.
    #[inline(always)]
    pub(crate) fn chained(mut self, is_chain: bool) -> Self {
        self.bits |= if is_chain { WrId::CHAINED } else { 0 };
        self
    }

    #[inline(always)]
    fn fill(self, slot: &mut Slot, id: WrId) {
        // A vacant slot has nothing to drop, and this spares the test.
        mem::forget(mem::replace(&mut slot.buffer, self.buffer));
        (slot.id, slot.tag) = (id.with(self.bits), self.tag);
    }
}

impl Posting<'_> {
    /// How many receives the CQ has entries for.
    #[inline(always)]
    pub(crate) fn receive_credits(&self) -> usize {
        let taken = self.posted + u64::from(self.credits.open_ended > 0);
        self.credits.limit.saturating_sub(taken) as usize
    }

    /// The id of the next receive, if its slot is vacant.
    #[inline(always)]
    pub(crate) fn next_receive(&self) -> Option<u64> {
        self.slots[self.next].id.is_vacant().then_some(WrId::new(self.next, 0, self.posted).0)
    }

    /// Likewise, and goes on to the one after.
    #[inline(always)]
    pub(crate) fn reserve_receive(&mut self) -> Option<u64> {
        self.next_receive().inspect(|_| self.next = self.slots.next_receive(self.next))
    }

    /// Fills the slot of the [next receive](Self::next_receive), and goes on to the one after.
    #[inline(always)]
    pub(crate) fn push_receive(&mut self, accepted: Accepted) {
        let slot = self.next;
        self.next = self.slots.next_receive(slot);
        accepted.fill(&mut self.slots[slot], WrId::new(slot, 0, self.posted));
    }

    /// Ends a post that has pushed `count` receives.
    #[inline(always)]
    pub(crate) fn finish(self, count: usize) {
        (*self.cursor, self.credits.posted) = (self.next, self.posted + count as u64);
    }

    /// Fills the first of the reserved slots with receives, and gives up the rest.
    #[inline(always)]
    pub(crate) fn fill_receives(mut self, accepted: impl ExactSizeIterator<Item = Accepted>) {
        let count = accepted.len();
        self.next = self.first;
        accepted.for_each(|accepted| self.push_receive(accepted));
        self.finish(count);
    }

    /// Reserves a slot for a send, if there is room. One that takes the last room in its queue or
    /// the CQ gets `SIGNALED` among its `flags`, since no later request could end it.
    #[inline(always)]
    pub(crate) fn reserve_send(&mut self, opcode: WcOpcode, flags: &mut SendFlags) -> Option<u64> {
        let (spare, posted) = (self.info.get(self.next.index())?.next, self.posted + self.sends);
        if posted >= self.credits.limit || !self.slots[spare].id.is_vacant() {
            return None;
        }
        if !flags.contains(SendFlags::SIGNALED) {
            let beyond = self.info.get(spare.index())?.next;
            let is_last = beyond == self.first || !self.slots[beyond].id.is_vacant();
            flags.set(SendFlags::SIGNALED, is_last || posted + 1 == self.credits.limit);
        }
        self.sends += 1;
        Some(WrId::new(mem::replace(&mut self.next, spare), WrId::send(opcode), self.posted).0)
    }

    /// Fills the slot of the send that was reserved as `wr_id`. Those before it must be filled.
    #[inline(always)]
    pub(crate) fn fill_send(&mut self, wr_id: u64, accepted: Accepted) {
        let slot = self.slots.find(wr_id);
        accepted.fill(&mut self.slots[slot], WrId(wr_id));
    }

    /// Ends a post of `count` sends. `refused` is the id of the first reserved one after those.
    #[inline(always)]
    pub(crate) fn finish_sends(mut self, count: usize, refused: Option<u64>) {
        self.next = refused.map_or(self.next, |wr_id| self.slots.find(wr_id));
        self.finish(count);
    }
}

impl Tracker {
    /// Starts a post to `queue`, if that is of this CQ.
    #[inline(always)]
    pub(crate) fn posting(&mut self, queue: QueueId) -> Option<Posting<'_>> {
        let index = self.find(queue)?;
        let Self { slots, info, credits, cursors, .. } = self;
        let (cursor, posted) = (cursors.get_mut(index)?, credits.posted);
        let (slots, first) = (slots.as_mut(), *cursor);
        Some(Posting { slots, info, credits, cursor, posted, first, next: first, sends: 0 })
    }

    /// Notes the flags of the last send that has been posted to `queue`.
    #[inline(always)]
    pub(crate) fn note_last_send(&mut self, queue: QueueId, flags: SendFlags) {
        let is_open_ended = !flags.contains(SendFlags::SIGNALED);
        if (is_open_ended || self.credits.open_ended > 0)
            && let Some(queue) = self.find(queue)
        {
            self.credits.set_open_ended(&mut self.queues[queue], is_open_ended);
        }
    }

    /// Moves an SRQ on to a vacant slot, and says whether it had to and could. Its oldest receive
    /// may outlast later ones, which other queue pairs have taken.
    #[cold]
    pub(crate) fn skip_occupied(&mut self, queue: QueueId) -> bool {
        let Some(queue) = self.find(queue).filter(|&it| self.queues[it].owner.is_none()) else {
            return false;
        };
        let vacant = self.next_first(queue).find(|&it| self.slots[it].id.is_vacant());
        vacant.is_some_and(|slot| mem::replace(&mut self.cursors[queue], slot) != slot)
    }

    /// Gives a send what it must keep until it has ended. No later one may have an attachment.
    pub(crate) fn attach(&mut self, wr_id: u64, attachment: Attachment) {
        let slot = self.slots.find(wr_id);
        self.slots[slot].id = self.slots[slot].id.with(WrId::WATCHED);
        self.hidden += u32::from(attachment.hidden);
        self.queues[self.info[slot.index()].queue as usize].attached.push_back((slot, attachment));
    }

    /// The `wr_id` of the newest request of `queue`.
    pub(crate) fn newest(&self, queue: QueueId) -> Option<u64> {
        let slot = self.newest_first(self.find(queue)?).next()?;
        Some(self.slots[slot].id.0)
    }

    /// Says why a request of `queue` found no slot.
    #[cold]
    pub(crate) fn refusal(&self, queue: QueueId) -> Error {
        self.index(queue).map_or_else(|error| error, |queue| self.full(queue, 1))
    }

    /// Says whether it is the queue or the CQ that has no room for `count` requests.
    fn full(&self, queue: usize, count: u32) -> Error {
        let reserved = !self.queues[queue].for_sends && self.credits.open_ended > 0;
        let is_cq_full = self.occupied() + count + u32::from(reserved) > self.capacity();
        let depth = self.queues[queue].depth;
        // A connection's queue and its CQ fill together.
        let (text, limit) = if is_cq_full && self.occupied_on(queue) + count <= depth {
            ("the CQ is full at {} requests; poll for completions first", self.capacity())
        } else {
            ("the queue is full at {} requests; poll for completions first", depth)
        };
        Error::with_numbers(ErrorKind::Full, text, [limit.into(), 0])
    }

    /// Fails unless a send queue has room for two requests. One will do behind unsignalled sends,
    /// as only another request can release their room.
    pub(crate) fn check_room_for_two(&self, queue: QueueId) -> Result<()> {
        let queue = self.index(queue)?;
        // One vacant slot is the spare.
        let ahead = self.next_first(queue).take(3).take_while(|&it| self.slots[it].id.is_vacant());
        match (ahead.count().saturating_sub(1) as u32).min(self.capacity() - self.occupied()) {
            1 if self.queues[queue].open_ended => Ok(()),
            room @ ..2 => Err(self.full(queue, room + 1)),
            _ => Ok(()),
        }
    }
}
