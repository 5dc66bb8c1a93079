//! The CQEs that do more than hand out their own request.
//!
//! Those are the CQEs of failures, of sends that follow unsignalled ones or overtake signalled
//! ones, and of [unusual](WrId::UNUSUAL) requests. Each becomes one staged CQE for every
//! request that may now be handed out.

use std::mem;

use ib_sys::trace;

use super::slot::{Slot, SlotId, WrId};
use super::table::{QueueId, Tracker};
use crate::abi::{QpState, Wc, WcFlags, WcOpcode, WcStatus};
use crate::{Error, ErrorKind, Result};

impl Tracker {
    /// Deals with any CQE of the device's.
    pub(crate) fn stage(&mut self, wc: &Wc) -> Result<()> {
        let slot = self.slots.find(wc.wr_id);
        let found = self.slots[slot].id;
        if found.0 == wc.wr_id
            && wc.status == WcStatus::SUCCESS
            && let Some(run) = self.plain_run(slot)
        {
            self.release_run(run);
        } else if found.is_pending() && found.without(WrId::UNUSUAL).0 == wc.wr_id {
            self.end(slot, wc);
        } else if wc.status == WcStatus::SUCCESS {
            // A failure is let pass, since a driver may flush what has been flushed for it.
            let text = "the device completed a request that is not outstanding";
            return Err(Error::new(ErrorKind::Protocol, text));
        }
        Ok(())
    }

    /// The oldest request of its queue and the count up to `slot`, if that has a pending send and all
    /// before it are unsignalled, with nothing else unusual about them. That is how most programs signal.
    #[inline]
    fn plain_run(&self, slot: SlotId) -> Option<(SlotId, u32)> {
        let state = |slot: SlotId| {
            self.slots[slot].id.0 & (WrId::SEND | WrId::UNUSUAL | WrId::HELD | WrId::STAGED)
        };
        let (mut oldest, mut count) = (state(slot) == WrId::SEND).then_some((slot, 1))?;
        while state(self.slots[oldest].link) == WrId::SEND | WrId::UNSIGNALLED {
            (oldest, count) = (self.slots[oldest].link, count + 1);
        }
        self.slots[self.slots[oldest].link].id.is_vacant().then_some((oldest, count))
    }

    /// Stages the successes of a [plain run](Self::plain_run), as [`end_send`](Self::end_send) would.
    #[inline]
    fn release_run(&mut self, (mut next, count): (SlotId, u32)) {
        let Self { slots, info, staged, queues, .. } = self;
        let owner = &queues[info[next.index()].queue as usize].owner;
        let (qp_num, mut slots) =
            (owner.as_ref().map(|it| it.number).unwrap_or_default(), slots.as_mut());
        let info = &info[..];
        // A poll takes a send's opcode and its length from its slot.
        staged.extend((0..count).map(move |_| {
            let slot = &mut slots[next];
            next = info[next.index()].next;
            slot.id = slot.id.with(WrId::STAGED);
            Wc { wr_id: slot.id.0, qp_num, ..Wc::default() }
        }));
    }

    /// Ends the pending request in `slot` as `wc` says.
    fn end(&mut self, slot: SlotId, wc: &Wc) {
        let queue = &self.queues[self.info[slot.index()].queue as usize];
        let mut wc = *wc;
        if wc.status != WcStatus::SUCCESS {
            // Few fields of a failure's CQE are defined (`ibv_poll_cq(3)`).
            (wc.opcode, wc.byte_len, wc.wc_flags) = (WcOpcode::RECV, 0, WcFlags::empty());
            if let Some(owner) = &queue.owner {
                wc.qp_num = owner.number;
                // A failed send leaves an unreliable queue pair in SQE, where it still receives.
                if owner.reliable || (!queue.for_sends && wc.status == WcStatus::WR_FLUSH_ERR) {
                    owner.state.set(QpState::ERR);
                }
            }
            trace_failure(&self.slots[slot], &wc);
            if !queue.for_sends {
                self.tallies.count_failure(self.info[slot.index()].queue as usize, wc.status);
            }
        }
        if queue.for_sends {
            return self.end_send(slot, (wc.status, wc.vendor_err));
        }
        let received = if wc.opcode == WcOpcode::RECV { wc.byte_len } else { 0 };
        self.slots[slot].buffer.set_received(received);
        self.push(slot, wc);
    }

    /// Ends a send, and the unsignalled ones before it, which would have reported a failure. A read
    /// or an atomic is never unsignalled: on iWARP a later request can complete before its data has
    /// come.
    fn end_send(&mut self, slot: SlotId, end: (WcStatus, u32)) {
        self.hold(slot, end);
        let mut oldest = slot;
        loop {
            let before = self.slots[oldest].link;
            match self.slots[before].id {
                id if id.is_vacant() || id.has(WrId::STAGED) => break,
                // That one has dealt with those before it, and is still waiting.
                id if id.has(WrId::HELD) => return,
                id if id.has(WrId::UNSIGNALLED) => self.hold(before, (WcStatus::SUCCESS, 0)),
                id => self.slots[before].id = id.with(WrId::WATCHED),
            }
            oldest = before;
        }
        while self.slots[oldest].id.has(WrId::HELD) {
            self.release(oldest);
            oldest = self.info[oldest.index()].next;
        }
    }

    fn hold(&mut self, slot: SlotId, end: (WcStatus, u32)) {
        self.slots[slot].id = self.slots[slot].id.with(WrId::HELD);
        self.info[slot.index()].end = end;
    }

    /// Stages the CQE of a held send whose turn has come.
    fn release(&mut self, index: SlotId) {
        let (slot, info) = (&mut self.slots[index], self.info[index.index()]);
        let (queue, (mut status, vendor_err)) = (&mut self.queues[info.queue as usize], info.end);
        if info.next == self.cursors[info.queue as usize] {
            self.credits.set_open_ended(queue, false);
        }
        if queue.attached.front().is_some_and(|(slot, _)| *slot == index)
            && let Some((_, attachment)) = queue.attached.pop_front()
        {
            if attachment.hidden {
                (slot.id, self.hidden) = (WrId::default(), self.hidden - 1);
                self.credits.limit += 1;
                return;
            } else if attachment.release().is_err() {
                // Peers may still reach the bytes, which the attachment has leaked.
                drop(mem::take(&mut slot.buffer));
                status = if status == WcStatus::SUCCESS { WcStatus::GENERAL_ERR } else { status };
            }
        }
        let byte_len = match status {
            WcStatus::SUCCESS if slot.id.has(WrId::CHAINED) => slot.buffer.total_len(),
            WcStatus::SUCCESS => slot.buffer.len(),
            _ => {
                self.tallies.count_failure(info.queue as usize, status);
                0
            }
        };
        let opcode = slot.id.opcode();
        let qp_num = queue.owner.as_ref().map(|owner| owner.number).unwrap_or_default();
        self.push(index, Wc { status, vendor_err, opcode, byte_len, qp_num, ..Wc::default() });
    }

    /// Stages the CQE of a request whose buffer has its final length. If a poll's loop cannot take
    /// it, the CQE's id is made to differ from the slot's.
    #[inline]
    fn push(&mut self, slot: SlotId, wc: Wc) {
        let slot = &mut self.slots[slot];
        slot.id = slot.id.without(WrId::HELD).with(WrId::STAGED);
        let is_usual = wc.status == WcStatus::SUCCESS && wc.byte_len == slot.buffer.len();
        self.staged.extend([Wc {
            wr_id: slot.id.without(if is_usual { 0 } else { WrId::STAGED }).0,
            ..wc
        }]);
    }

    /// Whether the device has yet to end a request of `queue`.
    pub(crate) fn has_pending(&self, queue: usize) -> bool {
        self.newest_first(queue).any(|slot| self.slots[slot].id.is_pending())
    }

    /// Ends the pending requests of `queue` as flushed, for a device that never will. Their real
    /// CQEs must have been staged.
    pub(crate) fn flush(&mut self, queue: usize) {
        let mut slot = self.cursors[queue];
        for _ in 0..self.queues[queue].slot_count() {
            if self.slots[slot].id.is_pending() {
                self.end(slot, &Wc { status: WcStatus::WR_FLUSH_ERR, ..Wc::default() });
            }
            slot = self.info[slot.index()].next;
        }
    }

    /// Lets the slots of a destroyed queue be used again, once its requests have been handed out.
    pub(crate) fn close(&mut self, queue: QueueId) {
        self.closed.extend(self.find(queue).map(|index| index as u32));
    }
}

#[cold]
#[inline(never)]
fn trace_failure(slot: &Slot, &Wc { qp_num: qp, status, vendor_err, .. }: &Wc) {
    let opcode = if slot.id.has(WrId::SEND) { slot.id.opcode() } else { WcOpcode::RECV };
    // Every connection ends with flushes, and their cause has an event of its own.
    if status == WcStatus::WR_FLUSH_ERR {
        return trace!(TRACE, qp = %qp, opcode = ?opcode, tag = slot.tag, "a request was flushed");
    }
    trace!(
        WARN,
        qp = %qp,
        opcode = ?opcode,
        tag = slot.tag,
        status = ?status,
        vendor_error = vendor_err,
        "a request failed"
    );
}
