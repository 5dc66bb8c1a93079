//! Holding a hazard slot in a member, the requester's own included.

use std::cell::Cell;
use std::ops::Range;
use std::ptr;
use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};

use super::outcome::{BUSY, DEAD, Stop, UNREACHABLE};
use super::view::View;
use crate::member::{Held, Member};
use crate::shared::{BRIEFLY, HAZARDS, HazardSlot, MemberId, PEER_HAZARDS, Slot, futex};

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
            return Err(DEAD);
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

/// How far the request at the front of a send queue has got.
#[derive(Default)]
pub(super) struct Progress {
    /// Bytes moved.
    pub(super) done: u32,
    /// The length of the proxied operation that is out, if one is.
    pub(super) proxied: Option<u32>,
    /// The guard that is kept meanwhile: its member, its hazard slot and its receive queue.
    pub(super) parked: Option<(Slot, usize, Option<u32>)>,
    /// For a multicast, how many of the fabric's attachments are dealt with.
    pub(super) attachments: u32,
}

impl Progress {
    /// The guard that was kept, or else a new one on a queue pair of a living member, if there is
    /// a link to that from `adapter`.
    pub(super) fn guard<'a>(
        &mut self,
        member: &'a Member,
        adapter: u8,
        to: (Slot, u32),
    ) -> Result<PeerGuard<'a>, Stop> {
        if let Some(guard) = self.resume(member) {
            return Ok(guard);
        }
        // What was kept has already crossed the link.
        let (header, peer) = (member.space.header(), member.space.member(to.0));
        if !member.port_is_active(adapter) || peer.is_cut_off() || !member.reaches(to.0) {
            return Err(UNREACHABLE);
        }
        let guard = SlotChoice::to(member, to)?.enter().ok_or(BUSY)?;
        if !member.is_alive(to.0) {
            return Err(DEAD);
        }
        let is_up = header.is_up(peer, guard.view.tables().qp(to.1).adapter());
        if is_up { Ok(guard) } else { Err(UNREACHABLE) }
    }

    pub(super) fn park(&mut self, guard: PeerGuard<'_>) {
        guard.unpin();
        self.parked = Some((guard.view.slot(), guard.index(), guard.rq.get()));
        std::mem::forget(guard);
    }

    #[inline]
    fn resume<'a>(&mut self, member: &'a Member) -> Option<PeerGuard<'a>> {
        let (slot, index, rq) = self.parked.take()?;
        let view = View::in_slot(member, slot).expect("it was mapped for the guard");
        Some(PeerGuard { view, hazard: &view.hazards()[index], rq: Cell::new(rq) })
    }

    /// Gives up the attempt in hand. A proxied operation that is out still runs.
    #[inline]
    pub(super) fn abandon(&mut self, member: &Member) {
        drop(self.resume(member));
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

    /// Which of the member's hazard slots it has.
    pub(super) fn index(&self) -> usize {
        let offset = ptr::from_ref(self.hazard).addr() - self.view.hazards().as_ptr().addr();
        offset / size_of::<HazardSlot>()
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
