//! Putting requests in their slots.
//!
//! A post reserves a slot for each request, which gives its `wr_id`, and fills those that the
//! device has then accepted.

use std::mem;

use ib_provider::rarely;

use super::attachment::Attachment;
use super::slot::{Slot, SlotId, SlotsMut, WrId};
use super::table::{Credits, QueueId, SlotInfo, Tracker};
use crate::abi::{SendFlags, WcOpcode};
use crate::memory::PostedBuffer;
use crate::{Buffer, Error, ErrorKind, Result};

/// One post to one queue. It must take no more slots than the queue's depth, or it would come
/// round to its own.
pub(crate) struct Posting<'a> {
    slots: SlotsMut<'a>,
    info: &'a [SlotInfo],
    credits: &'a mut Credits,
    cursor: &'a mut SlotId,
    /// The CQ's count of posts before this one, which is in each of its ids.
    posted: u64,
    /// Its first slot, and the next to take.
    first: SlotId,
    next: SlotId,
}

/// The place of a send.
pub(crate) struct NextSend {
    pub(crate) id: u64,
    /// The vacant slot after its own.
    spare: SlotId,
}

/// Slots of a queue that lie one after another, so that a loop needs no link to find the next.
pub(crate) struct Row<'a> {
    slots: &'a mut [Slot],
    first_id: u64,
}

impl Row<'_> {
    #[inline(always)]
    pub(crate) fn len(&self) -> usize {
        self.slots.len()
    }

    /// Calls `accept`, if slot number `index` is vacant or known to be. What that gives fills the slot,
    /// whose id is then returned.
    ///
    /// # Safety
    ///
    /// `index` must be below the length.
    #[inline(always)]
    pub(crate) unsafe fn fill(
        &mut self,
        index: usize,
        is_known_vacant: bool,
        accept: impl FnOnce() -> Accepted,
    ) -> Option<u64> {
        // SAFETY: the contract is the same.
        let slot = unsafe { self.slots.get_unchecked_mut(index) };
        debug_assert!(!is_known_vacant || slot.id.is_vacant());
        let id = self.first_id + (index * size_of::<Slot>()) as u64;
        (is_known_vacant || slot.id.is_vacant()).then(|| accept().fill(slot, WrId(id))).map(|()| id)
    }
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
        let unsignalled = u64::from(!flags.contains(SendFlags::SIGNALED)) * WrId::UNSIGNALLED;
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

    /// Ends a post that has pushed `count` requests.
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

    /// How many slots lie in a row from the next.
    #[inline(always)]
    fn row_len(&self) -> usize {
        self.info.get(self.next.index()).map_or(0, |it| it.row as usize)
    }

    /// The slot so many `places` after the next. Within its row, that waits for no further load.
    #[inline(always)]
    fn ahead(&self, places: usize) -> SlotId {
        let row = self.row_len();
        if places < row {
            return self.slots.ahead(self.next, places);
        }
        rarely();
        let after =
            |slot: SlotId| self.info.get(slot.index()).map_or(SlotId::default(), |it| it.next);
        (row..=places)
            .fold(self.slots.ahead(self.next, row.saturating_sub(1)), |slot, _| after(slot))
    }

    /// Up to `max` of the next slots for receives, which may be occupied.
    #[inline(always)]
    pub(crate) fn receive_row(&mut self, max: usize) -> Row<'_> {
        let (len, first_id) = (self.row_len().min(max), WrId::new(self.next, 0, self.posted).0);
        Row { slots: self.slots.row(self.next, len), first_id }
    }

    /// Up to `max` of the next slots for sends. They are vacant, and none takes the queue's last room.
    /// Nothing may be [staged](Tracker::has_staged), so that the vacant slots follow one another.
    #[inline(always)]
    pub(crate) fn send_row(&mut self, max: usize, opcode: WcOpcode) -> Row<'_> {
        let mut len = self.row_len().min(max);
        if len > 0 {
            let is_free = |slot| slot != self.next && self.slots[slot].id.is_vacant();
            len = if is_free(self.ahead(len)) {
                len - usize::from(!is_free(self.ahead(len + 1)))
            } else {
                0
            };
        }
        let first_id = WrId::new(self.next, WrId::send(opcode), self.posted).0;
        Row { slots: self.slots.row(self.next, len), first_id }
    }

    /// Goes past the first `count` slots of a row, which have been filled.
    #[inline(always)]
    pub(crate) fn pass(&mut self, count: usize) {
        if count > 0 {
            self.next = self.ahead(count);
        }
    }

    /// How many sends the CQ has entries for.
    #[inline(always)]
    pub(crate) fn send_credits(&self) -> usize {
        (self.credits.limit - self.posted) as usize
    }

    #[inline(always)]
    fn after(&self, slot: SlotId) -> SlotId {
        // SAFETY: every slot of a ring has its entry, and so has the default one.
        unsafe { self.info.get_unchecked(slot.index()) }.next
    }

    /// The next send, if its queue has room. One that takes the last room there, or the `last_credit`,
    /// gets `SIGNALED` among its `flags`, since no later request could end it.
    #[inline(always)]
    pub(crate) fn next_send(
        &self,
        opcode: WcOpcode,
        flags: &mut SendFlags,
        last_credit: bool,
    ) -> Option<NextSend> {
        let spare = self.after(self.next);
        if !self.slots[spare].id.is_vacant() {
            return None;
        }
        if !flags.contains(SendFlags::SIGNALED) {
            let beyond = self.after(spare);
            if last_credit || beyond == self.first || !self.slots[beyond].id.is_vacant() {
                rarely();
                flags.insert(SendFlags::SIGNALED);
            }
        }
        Some(NextSend { id: WrId::new(self.next, WrId::send(opcode), self.posted).0, spare })
    }

    /// Fills the slot of the [next send](Self::next_send), and goes on to the one after.
    #[inline(always)]
    pub(crate) fn push_send(&mut self, NextSend { id, spare }: NextSend, accepted: Accepted) {
        accepted.fill(&mut self.slots[mem::replace(&mut self.next, spare)], WrId(id));
    }

    /// Goes past the next send without filling its slot, and gives its id. So many have been
    /// reserved `before`.
    #[inline(always)]
    pub(crate) fn reserve_send(
        &mut self,
        opcode: WcOpcode,
        flags: &mut SendFlags,
        before: usize,
    ) -> Option<u64> {
        let left = self.send_credits().checked_sub(before + 1)?;
        let NextSend { id, spare } = self.next_send(opcode, flags, left == 0)?;
        self.next = spare;
        Some(id)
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
        Some(Posting { slots, info, credits, cursor, posted, first, next: first })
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

    /// Undoes the posting of the newest request of `queue`, which the device has refused. Its buffer
    /// gets its memory back.
    #[cold]
    pub(crate) fn take_back(&mut self, queue: QueueId, buffer: &mut Buffer) {
        let Some(queue) = self.find(queue) else { return };
        let slot = self.info[self.cursors[queue].index()].previous;
        (self.cursors[queue], self.slots[slot].id) = (slot, WrId::default());
        self.credits.posted -= 1;
        buffer.restore(mem::take(&mut self.slots[slot].buffer));
    }

    /// As [`note_last_send`](Self::note_last_send), from what has been kept of that.
    #[inline]
    pub(crate) fn note_newest_send(&mut self, queue: QueueId) {
        let Some(index) = self.find(queue) else { return };
        let is_unsignalled =
            self.slots[self.slots[self.cursors[index]].link].id.has(WrId::UNSIGNALLED);
        self.credits.set_open_ended(&mut self.queues[index], is_unsignalled);
    }

    /// Gives a send what it must keep until it has ended. No later one may have an attachment.
    pub(crate) fn attach(&mut self, wr_id: u64, attachment: Attachment) {
        let slot = self.slots.find(wr_id);
        self.slots[slot].id = self.slots[slot].id.with(WrId::WATCHED);
        if attachment.hidden {
            (self.hidden, self.tallies.hidden) = (self.hidden + 1, self.tallies.hidden + 1);
        }
        self.queues[self.info[slot.index()].queue as usize].attached.push_back((slot, attachment));
    }

    /// The `wr_id` of the newest request of `queue`.
    pub(crate) fn newest(&self, queue: QueueId) -> Option<u64> {
        let slot = self.newest_first(self.find(queue)?).next()?;
        Some(self.slots[slot].id.0)
    }

    /// Counts a request of `queue` that found no slot, and says why it did not.
    #[cold]
    pub(crate) fn refusal(&mut self, queue: QueueId) -> Error {
        self.index(queue).map_or_else(|error| error, |queue| self.full(queue, 1))
    }

    /// Says whether it is the queue or the CQ that has no room for `count` requests.
    fn full(&mut self, queue: usize, count: u32) -> Error {
        self.tallies.count_refusal(queue);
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
    pub(crate) fn check_room_for_two(&mut self, queue: QueueId) -> Result<()> {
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
