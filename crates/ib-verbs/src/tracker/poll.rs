//! Taking requests out of their slots, given their CQEs.

use std::hint::select_unpredictable;
use std::mem;

use ib_provider::{Completions, Cqes, rarely};

use super::slot::{Key, Slot};
use super::table::Tracker;
use crate::Completion;
use crate::abi::{Wc, WcFlags, WcOpcode, WcStatus};

/// Some CQEs that lie one after another, and the slots that they name. A loop keeps it in
/// registers, and the drop frees the CQ's entries.
pub(crate) struct Polling<'a> {
    cqes: Cqes<'a>,
    slots: &'a mut [Slot],
    freed: Freed<'a>,
}

/// Adds a count to the limit on posts when it is dropped.
struct Freed<'a>(usize, &'a mut u64);

impl Drop for Freed<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        *self.1 += self.0 as u64;
    }
}

impl Tracker {
    /// Starts on up to `max` CQEs, if any are at hand or the device is known to have none.
    #[inline(always)]
    pub(crate) fn polling<'a>(
        &'a mut self,
        device: &'a mut Completions,
        max: usize,
    ) -> Option<Polling<'a>> {
        let cqes = if self.staged.is_empty() {
            device.peek(max)
        } else {
            rarely();
            self.staged.peek(max)
        }?;
        Some(Polling { cqes, slots: &mut self.slots, freed: Freed(0, &mut self.credits.limit) })
    }
}

impl Polling<'_> {
    /// The completion of the next CQE, if that names an outstanding request whose turn it is, and
    /// reports success or has been staged. Any other is left for [`Tracker::stage`].
    ///
    /// Nothing here branches on the queue, or on whether it is a send or a receive.
    #[inline(always)]
    pub(crate) fn next(&mut self) -> Option<Completion> {
        let wc = self.cqes.front()?;
        let (index, key) = Key::split(wc.wr_id);
        let is_due =
            |slot: &Slot| self.slots.get(slot.after as usize).is_some_and(|it| it.key.is_vacant());
        if !self.slots.get(index).is_some_and(|slot| slot.key == key && is_due(slot)) {
            rarely();
            return None;
        }
        if wc.status != WcStatus::SUCCESS {
            rarely();
            if !key.has(Key::STAGED) {
                return None;
            }
        }
        let slot = &mut self.slots[index];
        let (posted, tag) = (mem::take(&mut slot.buffer), slot.tag);
        slot.key = Key::default();
        self.cqes.advance();
        self.freed.0 += 1;

        // A device need not report a send's length, opcode or flags (IBA 11.4.2.1).
        let is_receive = key.has(Key::RECEIVE);
        let has_length = key.has(Key::RECEIVE | Key::STAGED);
        let wc = Wc {
            wr_id: tag,
            opcode: select_unpredictable(is_receive, wc.opcode, key.opcode()),
            byte_len: select_unpredictable(has_length, wc.byte_len, posted.len()),
            wc_flags: select_unpredictable(is_receive, wc.wc_flags, WcFlags::empty()),
            ..wc
        };
        // A peer's write with immediate data takes a receive, and leaves its memory alone.
        let received = if wc.opcode == WcOpcode::RECV { wc.byte_len } else { 0 };
        Some(Completion { wc, buffer: posted.complete(is_receive, received) })
    }

    /// Counts the completions that it has given, and says whether they were all that the CQ had.
    #[inline(always)]
    pub(crate) fn finish(self) -> (usize, bool) {
        (self.freed.0, self.cqes.finish())
    }
}
