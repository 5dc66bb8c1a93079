//! Putting requests in their slots.
//!
//! A request enters before the device sees it, and is withdrawn if the device refuses it.

use std::mem;

use ib_provider::rarely;

use super::attachment::Attachment;
use super::slot::{Key, Slot};
use super::table::{Credits, QueueId, Tracker, WorkQueue};
use crate::abi::{SendFlags, WcOpcode};
use crate::memory::PostedBuffer;
use crate::{Buffer, Error, ErrorKind, Result};

/// The end at which one queue's requests enter. A loop keeps it in registers, and the drop writes
/// it back.
pub(crate) struct Posting<'a> {
    slots: &'a mut [Slot],
    queue: &'a mut WorkQueue,
    credits: &'a mut Credits,
    next: u32,
    posted: u64,
}

impl Posting<'_> {
    /// Enters the receive whose memory `buffer` gives, and returns its `wr_id`, if there is room.
    #[inline(always)]
    pub(crate) fn receive(
        &mut self,
        tag: u64,
        buffer: impl FnOnce() -> PostedBuffer,
    ) -> Option<u64> {
        if self.posted + u64::from(self.credits.open_ended > 0) >= self.credits.limit {
            return None;
        }
        if !self.slots.get(self.next as usize)?.key.is_vacant() {
            rarely();
            // An SRQ's oldest receive may outlast later ones, which other queue pairs have taken.
            let tries = if self.queue.owner.is_none() { self.queue.depth } else { 0 };
            let mut slot = self.next;
            self.next = (0..tries).find_map(|_| {
                slot = self.slots[slot as usize].next;
                self.slots[slot as usize].key.is_vacant().then_some(slot)
            })?;
        }
        Some(self.fill(Key::RECEIVE, 0, tag, buffer()))
    }

    /// Likewise for a send. One that takes the last room in its queue or the CQ gets `SIGNALED`
    /// among its `flags`, since no later request could end it.
    #[inline(always)]
    pub(crate) fn send(
        &mut self,
        (opcode, is_chain): (WcOpcode, bool),
        flags: &mut SendFlags,
        tag: u64,
        buffer: impl FnOnce() -> PostedBuffer,
    ) -> Option<u64> {
        let spare = self.slots.get(self.slots.get(self.next as usize)?.next as usize)?;
        if self.posted >= self.credits.limit || !spare.key.is_vacant() {
            return None;
        }
        let unsignalled = !flags.contains(SendFlags::SIGNALED)
            && self.posted + 1 < self.credits.limit
            && spare.next != self.next
            && self.slots[spare.next as usize].key.is_vacant();
        flags.set(SendFlags::SIGNALED, !unsignalled);
        self.credits.set_open_ended(self.queue, unsignalled);
        let bit = |is_set: bool, bit: u32| if is_set { bit } else { 0 };
        let unusual = bit(unsignalled, Key::UNSIGNALLED) | bit(is_chain, Key::CHAINED);
        Some(self.fill(Key::send(opcode) | unusual, bit(unusual != 0, Key::WATCHED), tag, buffer()))
    }

    #[inline(always)]
    fn fill(&mut self, bits: u32, watched: u32, tag: u64, buffer: PostedBuffer) -> u64 {
        let (index, key) = (self.next, Key::new(self.posted, bits));
        let slot = &mut self.slots[index as usize];
        // A vacant slot has nothing to drop, and this spares the test.
        mem::forget(mem::replace(&mut slot.buffer, buffer));
        (slot.key, slot.tag) = (key.with(watched), tag);
        (self.next, self.posted) = (slot.next, self.posted + 1);
        key.wr_id(index)
    }

    /// Gives the send that has just entered as `wr_id` what it must keep until it has ended.
    pub(crate) fn attach(&mut self, wr_id: u64, attachment: Attachment) {
        let (index, _) = Key::split(wr_id);
        self.slots[index].key = self.slots[index].key.with(Key::WATCHED);
        self.queue.attached.push_back((index as u32, attachment));
    }
}

impl Drop for Posting<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        (self.queue.next, self.credits.posted) = (self.next, self.posted);
    }
}

impl Tracker {
    /// Starts to enter requests of `queue`, if that is of this CQ.
    #[inline(always)]
    pub(crate) fn posting(&mut self, queue: QueueId) -> Option<Posting<'_>> {
        let index = self.find(queue)?;
        let (queue, credits) = (self.queues.get_mut(index)?, &mut self.credits);
        let (next, posted) = (queue.next, credits.posted);
        Some(Posting { slots: &mut self.slots, queue, credits, next, posted })
    }

    /// As [`Posting::attach`], for the newest send of `queue`.
    pub(crate) fn attach(&mut self, queue: QueueId, attachment: Attachment) {
        let newest = self.find(queue).and_then(|queue| self.newest_first(queue).next());
        self.hidden += u32::from(attachment.hidden);
        let mut posting = self.posting(queue).expect("a send has just been posted");
        posting.attach(newest.expect("a send has just been posted").into(), attachment);
    }

    /// Moves the memory of a request that the device has refused back to `buffer`. Any that entered
    /// after it must have been withdrawn.
    #[cold]
    pub(crate) fn withdraw(&mut self, wr_id: u64, buffer: &mut Buffer) {
        let (index, _) = Key::split(wr_id);
        let (slot, info) = (&mut self.slots[index], self.info[index]);
        slot.key = Key::default();
        buffer.restore(mem::take(&mut slot.buffer));
        let (newest, queue) = (self.key(info.previous), &mut self.queues[info.queue as usize]);
        (queue.next, self.credits.posted) = (index as u32, self.credits.posted - 1);
        self.credits.set_open_ended(queue, newest.is_pending() && newest.has(Key::UNSIGNALLED));
        if queue.attached.back().is_some_and(|(slot, _)| *slot as usize == index)
            && queue.attached.pop_back().is_some_and(|(_, it)| it.release().is_err())
        {
            // Peers may still reach the bytes, which the attachment has leaked.
            *buffer = Buffer::default();
        }
    }

    /// Says why a request of `queue` could not enter.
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
        let (text, limit) = if is_cq_full && depth != self.occupied() + count - 1 {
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
        let WorkQueue { depth, open_ended, .. } = self.queues[queue];
        match (depth - self.occupied_on(queue)).min(self.capacity() - self.occupied()) {
            1 if open_ended => Ok(()),
            room @ ..2 => Err(self.full(queue, room + 1)),
            _ => Ok(()),
        }
    }
}
