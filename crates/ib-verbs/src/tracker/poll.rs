//! Taking requests out of their slots, given their CQEs.

use std::mem::{self, ManuallyDrop};

use ib_provider::{Cqes, rarely};

use super::slot::{Slot, SlotsMut, WrId};
use super::table::Tracker;
use crate::Completion;
use crate::abi::{Wc, WcFlags, WcOpcode, WcStatus};

/// Some CQEs that are read where they lie. The methods are those of [`Cqes`].
pub(crate) trait Source {
    fn front(&mut self) -> Option<Wc>;
    fn advance(&mut self);
    fn consume(&mut self) -> (usize, bool);
}

macro_rules! source {
    ($type:ty, |$it:ident| $consume:expr) => {
        impl Source for $type {
            #[inline(always)]
            fn front(&mut self) -> Option<Wc> {
                <$type>::front(self)
            }

            #[inline(always)]
            fn advance(&mut self) {
                <$type>::advance(self);
            }

            #[inline(always)]
            fn consume(&mut self) -> (usize, bool) {
                let $it = self;
                $consume
            }
        }
    };
}

source!(Cqes<'_>, |cqes| mem::take(cqes).consume());
#[cfg(feature = "mlx5")]
source!(mlx5::provider::Cursor<'_>, |cursor| mlx5::provider::Cursor::consume(cursor));

/// Some CQEs that lie one after another, and the slots that they name. A loop keeps it in
/// registers, and the drop frees the CQ's entries.
pub(crate) struct Polling<'a, S: Source = Cqes<'a>> {
    cqes: S,
    slots: SlotsMut<'a>,
    limit: &'a mut u64,
    /// In place of CQEs, a completion that has been [taken](Tracker::take_unusual) beforehand.
    unusual: &'a mut Option<Completion>,
    has_unusual: bool,
}

impl Tracker {
    /// Starts on CQEs of the device's. Nothing may be [staged](Self::has_staged).
    #[inline(always)]
    pub(crate) fn polling<S: Source>(&mut self, cqes: S) -> Polling<'_, S> {
        let Self { slots, credits, unusual, .. } = self;
        Polling {
            cqes,
            slots: slots.as_mut(),
            limit: &mut credits.limit,
            unusual,
            has_unusual: false,
        }
    }

    /// Starts on up to `max` of the staged ones.
    #[inline(always)]
    pub(crate) fn polling_staged(&mut self, max: usize) -> Polling<'_> {
        let Self { slots, credits, unusual, staged, .. } = self;
        let cqes = staged.peek(if unusual.is_some() { 0 } else { max });
        let has_unusual = unusual.is_some() && max > 0;
        Polling { cqes, slots: slots.as_mut(), limit: &mut credits.limit, unusual, has_unusual }
    }

    pub(crate) fn has_staged(&self) -> bool {
        !self.staged.is_empty() || self.unusual.is_some()
    }

    /// Takes the request of the next staged CQE, if it has failed or has a chain of buffers. So a
    /// poll's loop needs no code for those.
    pub(crate) fn take_unusual(&mut self) {
        let mut cqes = self.staged.peek(self.unusual.is_none().into());
        let Some(wc) = cqes.front() else { return };
        let slot = self.slots.find(wc.wr_id);
        let slot = &mut self.slots[slot];
        if slot.id.0 != wc.wr_id {
            cqes.advance();
            cqes.consume();
            // SAFETY: that is the posted length itself.
            self.unusual = Some(unsafe { take(slot, wc, slot.buffer.len() as usize) });
        }
    }
}

impl<S: Source> Polling<'_, S> {
    /// The completion of the next CQE, if that reports the success of an outstanding request whose
    /// turn it is. Any other is left for [`Tracker::stage`]. It costs the same for every queue.
    #[inline(always)]
    pub(crate) fn next(&mut self) -> Option<Completion> {
        let Some(mut wc) = self.cqes.front() else {
            if !self.has_unusual {
                return None;
            }
            rarely();
            return self.unusual.take();
        };
        let (id, index) = (WrId(wc.wr_id), self.slots.find(wc.wr_id));
        let (slot, posted) = (&self.slots[index], self.slots[index].buffer.len());
        usually(slot.id == id)?;
        let mut len = wc.byte_len as usize;
        if is_message(&wc) {
            usually(len <= posted as usize)?;
            (wc.status, wc.opcode) = (WcStatus::SUCCESS, WcOpcode::RECV);
        } else {
            rarely();
            usually(wc.status == WcStatus::SUCCESS)?;
            if !id.has(WrId::SEND) {
                // A peer's write with immediate data takes a receive, and leaves its memory alone.
                rarely();
                len = 0;
            } else {
                usually(self.slots[slot.link].id.is_vacant())?;
                // A device need not report a send's length or its flags.
                (wc.opcode, wc.wc_flags) = (id.opcode(), WcFlags::empty());
                (wc.byte_len, len) = (posted, posted as usize);
            }
        }
        self.cqes.advance();
        // SAFETY: each length above is at most the posted one.
        Some(unsafe { take(&mut self.slots[index], wc, len) })
    }

    /// Gives `each` every completion that it can, and [finishes](Self::finish).
    #[inline(always)]
    pub(crate) fn drain(mut self, each: &mut impl FnMut(Completion)) -> (usize, bool) {
        while let Some(completion) = self.next() {
            each(completion);
        }
        self.finish()
    }

    /// Counts the completions that it has given, and says whether they were all that the CQ had.
    #[inline(always)]
    pub(crate) fn finish(self) -> (usize, bool) {
        ManuallyDrop::new(self).free_entries()
    }

    #[inline(always)]
    fn free_entries(&mut self) -> (usize, bool) {
        let (count, is_drained) = self.cqes.consume();
        let count = count + usize::from(self.has_unusual);
        *self.limit += count as u64;
        (count, is_drained)
    }
}

impl<S: Source> Drop for Polling<'_, S> {
    #[inline(always)]
    fn drop(&mut self) {
        self.free_entries();
    }
}

/// Whether a receive has succeeded and holds a message, in one comparison.
#[inline(always)]
fn is_message(wc: &Wc) -> bool {
    let pair = |status: WcStatus, opcode: WcOpcode| u64::from(status.0) | u64::from(opcode.0) << 32;
    pair(wc.status, wc.opcode) == pair(WcStatus::SUCCESS, WcOpcode::RECV)
}

#[inline(always)]
fn usually(holds: bool) -> Option<()> {
    if !holds {
        rarely();
    }
    holds.then_some(())
}

/// Vacates a slot, and gives its buffer the length `len`.
///
/// # Safety
///
/// `len` must be at most the posted length.
#[inline(always)]
unsafe fn take(slot: &mut Slot, wc: Wc, len: usize) -> Completion {
    let wc = Wc { wr_id: slot.tag, ..wc };
    slot.id = WrId::default();
    // SAFETY: the contract is the same.
    Completion { wc, buffer: unsafe { slot.buffer.complete(len) } }
}
