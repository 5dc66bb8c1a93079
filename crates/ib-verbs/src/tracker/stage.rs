//! The CQEs that do more than hand out their own request.
//!
//! Those are the CQEs of failures, of sends that follow unsignalled ones or overtake signalled
//! ones, and of sends that are [watched](Key::WATCHED). Each becomes one staged CQE for every
//! request that may now be handed out.

use std::mem;

use super::slot::Key;
use super::table::{QueueId, Tracker};
use crate::abi::{QpState, Wc, WcFlags, WcOpcode, WcStatus};
use crate::{Error, ErrorKind, Result};

impl Tracker {
    /// Deals with any CQE of the device's.
    pub(crate) fn stage(&mut self, wc: &Wc) -> Result<()> {
        let (index, key) = Key::split(wc.wr_id);
        let found = self.slots.get(index).map(|slot| slot.key);
        if found
            .is_some_and(|it| it.is_pending() && it.with(Key::WATCHED) == key.with(Key::WATCHED))
        {
            self.end(index as u32, wc);
        } else if wc.status == WcStatus::SUCCESS {
            // A failure is let pass, since a driver may flush what has been flushed for it.
            let text = "the device completed a request that is not outstanding";
            return Err(Error::new(ErrorKind::Protocol, text));
        }
        Ok(())
    }

    /// Ends the pending request in `slot` as `wc` says.
    fn end(&mut self, slot: u32, wc: &Wc) {
        let queue = &self.queues[self.info[slot as usize].queue as usize];
        let mut wc = *wc;
        if wc.status != WcStatus::SUCCESS {
            // Few fields of a failure's CQE are defined (IBA 11.4.2.1).
            (wc.opcode, wc.byte_len, wc.wc_flags) = (WcOpcode::RECV, 0, WcFlags::empty());
            if let Some(owner) = &queue.owner {
                wc.qp_num = owner.number;
                // A failed send leaves an unreliable queue pair in SQE, where it still receives.
                if owner.reliable || (!queue.for_sends && wc.status == WcStatus::WR_FLUSH_ERR) {
                    owner.state.set(QpState::ERR);
                }
            }
        }
        if queue.for_sends {
            self.end_send(slot, (wc.status, wc.vendor_err))
        } else {
            self.push(slot, wc)
        }
    }

    /// Ends a send, and the unsignalled ones before it, which would have reported a failure. A read
    /// or an atomic is never unsignalled: on iWARP a later request can complete before its data has
    /// come (RFC 5040, 5.5).
    fn end_send(&mut self, slot: u32, end: (WcStatus, u32)) {
        self.hold(slot, end);
        let mut oldest = slot;
        loop {
            let before = self.slots[oldest as usize].after;
            match self.key(before) {
                key if key.is_vacant() || key.has(Key::STAGED) => break,
                // That one has dealt with those before it, and is still waiting.
                key if key.has(Key::HELD) => return,
                key if key.has(Key::UNSIGNALLED) => self.hold(before, (WcStatus::SUCCESS, 0)),
                key => self.slots[before as usize].key = key.with(Key::WATCHED),
            }
            oldest = before;
        }
        while self.key(oldest).has(Key::HELD) && !self.key(oldest).has(Key::STAGED) {
            self.release(oldest);
            oldest = self.slots[oldest as usize].next;
        }
    }

    fn hold(&mut self, slot: u32, end: (WcStatus, u32)) {
        self.slots[slot as usize].key = self.key(slot).with(Key::HELD);
        self.info[slot as usize].end = end;
    }

    /// Stages the CQE of a held send whose turn has come.
    fn release(&mut self, index: u32) {
        let (slot, info) = (&mut self.slots[index as usize], self.info[index as usize]);
        let (queue, (mut status, vendor_err)) = (&mut self.queues[info.queue as usize], info.end);
        if slot.next == queue.next {
            self.credits.set_open_ended(queue, false);
        }
        if queue.attached.front().is_some_and(|(slot, _)| *slot == index)
            && let Some((_, attachment)) = queue.attached.pop_front()
        {
            if attachment.hidden {
                (slot.key, self.hidden) = (Key::default(), self.hidden - 1);
                self.credits.limit += 1;
                return;
            } else if attachment.release().is_err() {
                // Peers may still reach the bytes, which the attachment has leaked.
                drop(mem::take(&mut slot.buffer));
                status = if status == WcStatus::SUCCESS { WcStatus::GENERAL_ERR } else { status };
            }
        }
        let byte_len = match status {
            WcStatus::SUCCESS if slot.key.has(Key::CHAINED) => slot.buffer.total_len(),
            WcStatus::SUCCESS => slot.buffer.len(),
            _ => 0,
        };
        let qp_num = queue.owner.as_ref().map(|owner| owner.number).unwrap_or_default();
        self.push(index, Wc { status, vendor_err, byte_len, qp_num, ..Wc::default() });
    }

    #[inline]
    fn push(&mut self, slot: u32, wc: Wc) {
        let key = self.key(slot).with(Key::STAGED);
        self.slots[slot as usize].key = key;
        self.staged.push(Wc { wr_id: key.wr_id(slot), ..wc });
    }

    /// Whether the device has yet to end a request of `queue`.
    pub(crate) fn has_pending(&self, queue: usize) -> bool {
        self.newest_first(queue).any(|slot| self.key(slot).is_pending())
    }

    /// Ends the pending requests of `queue` as flushed, for a device that never will. Their real
    /// CQEs must have been staged.
    pub(crate) fn flush(&mut self, queue: usize) {
        let mut slot = self.queues[queue].next;
        for _ in 0..self.newest_first(queue).count() {
            if self.key(slot).is_pending() {
                self.end(slot, &Wc { status: WcStatus::WR_FLUSH_ERR, ..Wc::default() });
            }
            slot = self.slots[slot as usize].next;
        }
    }

    /// Lets the slots of a destroyed queue be used again, once its requests have been handed out.
    pub(crate) fn close(&mut self, queue: QueueId) {
        self.closed.extend(self.find(queue).map(|index| index as u32));
    }
}
