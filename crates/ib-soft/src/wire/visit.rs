//! A requester's stay in a member, its own included.

use std::cell::Cell;
use std::ops::Range;
use std::ptr;
use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};

use ib_verbs::abi::{Access, Sge};

use super::rq::LockedRq;
use super::{BRIEFLY, BUSY, Host, Obstacle, Progress, Stop};
use crate::member::Node;
use crate::shared::futex;
use crate::shared::records::{GUEST_SEATS, MemberId, SEATS, Seat, Slot};

/// Seats are set apart for the member's own threads, so that guests cannot keep those from the
/// very work that would release the guests' seats elsewhere. The last is the responder thread's.
const OWN_SEATS: Range<usize> = GUEST_SEATS..SEATS - 1;
const NO_QP: u32 = u32::MAX;

/// The seat that a visitor tries first, and what it writes there. It holds nothing.
#[derive(Clone, Copy)]
pub(super) struct Ticket<'a> {
    pub(super) host: Host<'a>,
    seat: &'a Seat,
    visitor: u64,
}

impl<'a> Ticket<'a> {
    /// For queue pair `qp`'s visits to its own process, which pin its local memory.
    #[inline]
    pub(super) fn home(node: &'a Node, qp: u32) -> Self {
        Self::new(Host::own(node), NO_QP, qp)
    }

    /// For visits to a queue pair of the member in `slot`.
    #[inline]
    pub(super) fn to(node: &'a Node, (slot, qp): (Slot, u32)) -> Result<Self, Stop> {
        if !node.is_alive(slot) {
            return Err(Stop::Dead);
        }
        Ok(Self::new(Host::in_slot(node, slot).ok_or(BUSY)?, qp, node.id.0.wrapping_add(qp)))
    }

    /// `hint` spreads threads over the seats.
    #[inline]
    fn new(host: Host<'a>, qp: u32, hint: u32) -> Self {
        let seats = seats_in(host);
        let seat = &seats[hint as usize % seats.len()];
        Self { host, seat, visitor: u64::from(host.node.id.0) << 32 | u64::from(qp) }
    }

    /// Takes the seat, or else another. Look for the host's life afterwards: `clear_up` ends that
    /// and then looks at the seats.
    #[inline(always)]
    pub(super) fn enter(&self) -> Option<Visit<'a>> {
        let seat = match self.seat.visitor.compare_exchange(0, self.visitor, SeqCst, Relaxed) {
            Ok(_) => self.seat,
            Err(_) => self.find_seat()?,
        };
        Some(Visit { host: self.host, seat, rq: Cell::new(None) })
    }

    #[cold]
    fn find_seat(&self) -> Option<&'a Seat> {
        let mut found = None;
        futex::poll_until(BRIEFLY, || {
            found = seats_in(self.host).iter().find(|seat| {
                let last = seat.visitor.load(Relaxed);
                (last == 0 || self.host.node.is_gone(MemberId((last >> 32) as u32)))
                    && seat.visitor.compare_exchange(last, self.visitor, SeqCst, Relaxed).is_ok()
            });
            found.is_some()
        });
        found
    }
}

/// The seats that this process may take.
#[inline]
fn seats_in(host: Host<'_>) -> &[Seat] {
    &host.seats()[if host.is_own() { OWN_SEATS } else { 0..GUEST_SEATS }]
}

/// A taken seat. While it is held, the host's memory is not discarded even if the host dies.
pub(super) struct Visit<'a> {
    pub(super) host: Host<'a>,
    pub(super) seat: &'a Seat,
    /// The locked receive queue whose front it is filling. It is unlocked before the seat is left.
    pub(super) rq: Cell<Option<u32>>,
}

/// A visit that outlasts one attempt.
pub(super) struct Parked {
    slot: Slot,
    index: usize,
    rq: Option<u32>,
}

impl Parked {
    pub(super) fn resume(self, node: &Node) -> Visit<'_> {
        let host = Host::in_slot(node, self.slot).expect("it was mapped for the visit");
        Visit { host, seat: &host.seats()[self.index], rq: Cell::new(self.rq) }
    }
}

impl<'a> Visit<'a> {
    /// The responder thread's visit, which never has to wait.
    pub(super) fn of_responder(node: &'a Node) -> Self {
        let Ticket { host, visitor, .. } = Ticket::home(node, 0);
        let seat = &host.seats()[SEATS - 1];
        seat.visitor.store(visitor, SeqCst);
        Self { host, seat, rq: Cell::new(None) }
    }

    /// Makes one attempt on a queue pair of the member in `slot`. If that leaves an errand out,
    /// the visit is kept for the next; otherwise the next starts from the beginning.
    #[inline]
    pub(super) fn attempt(
        node: &Node,
        (slot, qp): (Slot, u32),
        progress: &mut Progress,
        attempt: impl FnOnce(&Visit<'_>, &mut Progress) -> Result<(), Stop>,
    ) -> Result<(), Stop> {
        let visit = match progress.parked.take() {
            Some(parked) => Ok(parked.resume(node)),
            None => Ticket::to(node, (slot, qp)).and_then(|ticket| {
                let visit = ticket.enter().ok_or(BUSY)?;
                if node.is_alive(slot) { Ok(visit) } else { Err(Stop::Dead) }
            }),
        };
        let outcome = visit.and_then(|visit| {
            let outcome = attempt(&visit, progress);
            if outcome == Err(Stop::Wait(Obstacle::Errand)) {
                progress.parked = Some(visit.park());
            }
            outcome
        });
        if progress.parked.is_none() {
            (progress.done, progress.errand) = (0, None);
        }
        if outcome == Err(Stop::Dead) {
            node.clear_up(slot);
        }
        outcome
    }

    /// Which of the host's seats it has.
    pub(super) fn index(&self) -> usize {
        (ptr::from_ref(self.seat).addr() - self.host.seats().as_ptr().addr()) / size_of::<Seat>()
    }

    fn park(self) -> Parked {
        self.unpin();
        let parked = Parked { slot: self.host.slot(), index: self.index(), rq: self.rq.get() };
        std::mem::forget(self);
        parked
    }

    /// Takes over the lock of the receive queue that the visit holds.
    #[inline]
    pub(super) fn take_rq(&self) -> Option<LockedRq<'a>> {
        self.rq.take().map(|index| LockedRq::resume(self.host, index))
    }

    /// Whether every entry lies in a region of `pd` that allows `need`. Empty entries always do.
    #[inline]
    pub(super) fn allows(&self, sges: &[Sge], pd: u32, need: Access) -> bool {
        sges.iter().all(|sge| {
            let region = self.host.tables().mr(sge.lkey);
            sge.length == 0 || (region.offset_of(sge).is_some() && region.allows(pd, need))
        })
    }

    #[inline(always)]
    pub(super) fn unpin(&self) {
        // Pairs with the load in `Host::revoke`, after which the owner may read what was written.
        self.seat.pinned.store(0, Release);
    }
}

impl Drop for Visit<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some(rq) = self.rq.get() {
            drop(LockedRq::resume(self.host, rq));
        }
        self.unpin();
        self.seat.visitor.store(0, Release);
    }
}
