//! Holding a hazard slot in a member, the requester's own included.

use std::cell::Cell;
use std::ops::Range;
use std::ptr;
use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};

use super::outcome::{BUSY, Obstacle, Stop};
use super::view::View;
use crate::member::local::{Held, Member};
use crate::shared::futex::{self, BRIEFLY};
use crate::shared::records::{HAZARDS, HazardSlot, MemberId, PEER_HAZARDS, Slot};

/// Slots are set apart for the member's own threads, so that peers cannot keep those from the
/// very work that would release the peers' slots elsewhere. The last is the responder thread's.
const OWN_HAZARDS: Range<usize> = PEER_HAZARDS..HAZARDS - 1;
const NO_QP: u32 = u32::MAX;

/// The hazard slot that a requester tries first, and what it writes there. It holds nothing.
#[derive(Clone, Copy)]
pub(super) struct SlotChoice<'a> {
    pub(super) view: View<'a>,
    hazard: &'a HazardSlot,
    holder: u64,
}

impl<'a> SlotChoice<'a> {
    /// For queue pair `qp`'s guards on its own process, which pin its local memory.
    #[inline]
    pub(super) fn home(member: &'a Member, qp: u32) -> Self {
        Self::new(View::own(member), NO_QP, qp)
    }

    /// For guards on a queue pair of the member in `slot`.
    #[inline]
    pub(super) fn to(member: &'a Member, (slot, qp): (Slot, u32)) -> Result<Self, Stop> {
        if !member.is_alive(slot) {
            return Err(Stop::Dead);
        }
        Ok(Self::new(View::in_slot(member, slot).ok_or(BUSY)?, qp, member.id.0.wrapping_add(qp)))
    }

    /// `hint` spreads threads over the slots.
    #[inline]
    fn new(view: View<'a>, qp: u32, hint: u32) -> Self {
        let hazards = slots_in(view);
        let hazard = &hazards[hint as usize % hazards.len()];
        Self { view, hazard, holder: u64::from(view.member.id.0) << 32 | u64::from(qp) }
    }

    /// Takes the slot, or else another. Look for the peer's life afterwards: `clear_up` ends that
    /// and then looks at the slots.
    #[inline(always)]
    pub(super) fn enter(&self) -> Option<PeerGuard<'a>> {
        let hazard = match self.hazard.holder.compare_exchange(0, self.holder, SeqCst, Relaxed) {
            Ok(_) => self.hazard,
            Err(_) => self.find_slot()?,
        };
        Some(PeerGuard { view: self.view, hazard, rq: Cell::new(None) })
    }

    #[cold]
    fn find_slot(&self) -> Option<&'a HazardSlot> {
        let mut found = None;
        futex::poll_until(BRIEFLY, || {
            found = slots_in(self.view).iter().find(|hazard| {
                let last = hazard.holder.load(Relaxed);
                (last == 0 || self.view.member.is_gone(MemberId((last >> 32) as u32)))
                    && hazard.holder.compare_exchange(last, self.holder, SeqCst, Relaxed).is_ok()
            });
            found.is_some()
        });
        found
    }
}

/// The hazard slots that this process may take.
#[inline]
fn slots_in(view: View<'_>) -> &[HazardSlot] {
    &view.hazards()[if view.is_own() { OWN_HAZARDS } else { 0..PEER_HAZARDS }]
}

/// A hazard slot that is held. Meanwhile its member's memory is not discarded, even if that dies.
pub(super) struct PeerGuard<'a> {
    pub(super) view: View<'a>,
    pub(super) hazard: &'a HazardSlot,
    /// The locked receive queue whose front it is filling. It is unlocked before the slot is freed.
    pub(super) rq: Cell<Option<u32>>,
}

/// A guard that outlasts one attempt.
pub(super) struct Parked {
    slot: Slot,
    index: usize,
    rq: Option<u32>,
}

impl Parked {
    fn resume(self, member: &Member) -> PeerGuard<'_> {
        let view = View::in_slot(member, self.slot).expect("it was mapped for the guard");
        PeerGuard { view, hazard: &view.hazards()[self.index], rq: Cell::new(self.rq) }
    }
}

/// How far the request at the front of a send queue has got.
#[derive(Default)]
pub(super) struct Progress {
    /// Bytes moved.
    pub(super) done: u32,
    /// The length of the proxied operation that is out, if one is.
    pub(super) proxied: Option<u32>,
    /// The guard that is kept meanwhile.
    pub(super) parked: Option<Parked>,
    /// For a multicast, how many of the fabric's attachments are dealt with.
    pub(super) attachments: u32,
}

impl Progress {
    /// Gives up the attempt in hand. A proxied operation that is out still runs.
    pub(super) fn abandon(&mut self, member: &Member) {
        drop(self.parked.take().map(|parked| parked.resume(member)));
        (self.done, self.proxied) = (0, None);
    }
}

impl<'a> PeerGuard<'a> {
    /// The responder thread's guard, which never has to wait.
    pub(super) fn of_responder(member: &'a Member) -> Self {
        let SlotChoice { view, holder, .. } = SlotChoice::home(member, 0);
        let hazard = &view.hazards()[HAZARDS - 1];
        hazard.holder.store(holder, SeqCst);
        Self { view, hazard, rq: Cell::new(None) }
    }

    /// Makes one attempt on a queue pair of the member in `slot`. If that leaves a proxied
    /// operation out, the guard is kept for the next; otherwise that starts from the beginning.
    #[inline]
    pub(super) fn attempt(
        member: &Member,
        (slot, qp): (Slot, u32),
        progress: &mut Progress,
        attempt: impl FnOnce(&PeerGuard<'_>, &mut Progress) -> Result<(), Stop>,
    ) -> Result<(), Stop> {
        let guard = match progress.parked.take() {
            Some(parked) => Ok(parked.resume(member)),
            None => SlotChoice::to(member, (slot, qp)).and_then(|choice| {
                let guard = choice.enter().ok_or(BUSY)?;
                if member.is_alive(slot) { Ok(guard) } else { Err(Stop::Dead) }
            }),
        };
        let outcome = guard.and_then(|guard| {
            let outcome = attempt(&guard, progress);
            if outcome == Err(Stop::Wait(Obstacle::Proxy)) {
                progress.parked = Some(guard.park());
            }
            outcome
        });
        if progress.parked.is_none() {
            (progress.done, progress.proxied) = (0, None);
        }
        if outcome == Err(Stop::Dead) {
            member.clear_up(slot);
        }
        outcome
    }

    /// Which of the member's hazard slots it has.
    pub(super) fn index(&self) -> usize {
        (ptr::from_ref(self.hazard).addr() - self.view.hazards().as_ptr().addr())
            / size_of::<HazardSlot>()
    }

    fn park(self) -> Parked {
        self.unpin();
        let parked = Parked { slot: self.view.slot(), index: self.index(), rq: self.rq.get() };
        std::mem::forget(self);
        parked
    }

    #[inline(always)]
    pub(super) fn unpin(&self) {
        // Pairs with the load in `View::revoke`, after which the owner may read what was written.
        self.hazard.pinned.store(0, Release);
    }
}

impl Drop for PeerGuard<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some(rq) = self.rq.get() {
            drop(Held(&self.view.tables().rq(rq).ring.lock));
        }
        self.unpin();
        self.hazard.holder.store(0, Release);
    }
}
