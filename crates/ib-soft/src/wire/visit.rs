//! A requester's stay in a member, its own included.

use std::cell::Cell;
use std::ops::Range;
use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};
use std::time::Duration;

use ib_verbs::abi::{Access, Sge};

use super::rq::LockedRq;
use super::{BRIEFLY, BUSY, Obstacle, Progress, Stop};
use crate::member::Node;
use crate::shared::futex;
use crate::shared::records::{MemberId, MrRecord, SEATS, Seat, Slot, Tables};

/// Seats are set apart for the member's own threads, so that guests cannot keep those from the
/// very work that would release the guests' seats elsewhere. The last is the responder thread's.
const GUEST_SEATS: Range<usize> = 0..40;
const OWN_SEATS: Range<usize> = 40..SEATS - 1;
const NO_QP: u32 = u32::MAX;

/// A member as one process sees it.
#[derive(Clone, Copy)]
pub(crate) struct Host<'a> {
    pub(super) node: &'a Node,
    pub(super) slot: Slot,
    pub(super) tables: &'a Tables,
}

impl<'a> Host<'a> {
    #[inline(always)]
    pub(crate) fn own(node: &'a Node) -> Self {
        Self { node, slot: node.slot(), tables: node.tables() }
    }

    #[inline]
    pub(super) fn seats(&self) -> &'a [Seat; SEATS] {
        &self.node.space.member(self.slot).seats
    }

    /// Waits until no living visitor's seat satisfies `uses`, and says whether that came about.
    fn wait_out(&self, patience: Duration, uses: impl Fn(&Seat) -> bool) -> bool {
        let left = |seat: &Seat| {
            let visitor = (seat.visitor.load(SeqCst) >> 32) as u32;
            visitor == 0 || !uses(seat) || self.node.is_gone(MemberId(visitor))
        };
        // One sight of each seat is enough: whoever comes later finds the object gone.
        let mut seats = self.seats().iter().peekable();
        futex::poll_until(patience, || {
            while seats.next_if(|seat| left(seat)).is_some() {}
            seats.peek().is_none()
        })
    }

    /// Ends a key, and says whether every transfer under it has ended too.
    pub(crate) fn revoke(&self, key: u32, patience: Duration) -> bool {
        // A visitor pins and then checks the key, so it sees this store or we see its pin.
        self.tables.mr(key).key.store(0, SeqCst);
        self.wait_out(patience, |seat| seat.pinned.load(SeqCst) == key)
    }

    /// Waits for the requests that found a queue pair open before its state changed.
    pub(crate) fn wait_for_visitors(&self, qp: u32, patience: Duration) -> bool {
        self.wait_out(patience, |seat| seat.visitor.load(SeqCst) as u32 == qp)
    }
}

/// Where pinned bytes are.
#[derive(Clone, Copy)]
pub(super) enum Spot {
    /// At this address in this process.
    Mapped(NonNull<u8>),
    /// At this address in the host's process only.
    Foreign(u64),
}

/// A taken seat. While it is held, the host's memory is not discarded even if the host dies.
pub(super) struct Visit<'a> {
    pub(super) host: Host<'a>,
    pub(super) index: usize,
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
        let tables = node.space.tables(self.slot).expect("they were mapped for the visit");
        let host = Host { node, slot: self.slot, tables };
        Visit { host, index: self.index, seat: &host.seats()[self.index], rq: Cell::new(self.rq) }
    }
}

impl<'a> Visit<'a> {
    /// Visits this process itself, to pin its own memory. `hint` spreads threads over the seats.
    #[inline(always)]
    pub(super) fn home(own: Host<'a>, hint: u32) -> Result<Self, Stop> {
        let (index, seat) = take_seat(own.node, own.slot, OWN_SEATS, NO_QP, hint).ok_or(BUSY)?;
        Ok(Self { host: own, index, seat, rq: Cell::new(None) })
    }

    /// Visits a queue pair of the member in `slot`.
    #[inline(always)]
    pub(super) fn to(node: &'a Node, (slot, qp): (Slot, u32)) -> Result<Self, Stop> {
        let hint = node.id.0.wrapping_add(qp);
        let taken = if slot == node.slot() {
            take_seat(node, slot, OWN_SEATS, qp, hint)
        } else {
            take_seat(node, slot, GUEST_SEATS, qp, hint)
        };
        let (index, seat) = taken.ok_or(BUSY)?;
        // The seat comes first: `clear_up` ends a member's life and then looks at its seats.
        let stop = if !node.is_alive(slot) {
            Stop::Dead
        } else if let Some(tables) = node.space.tables(slot) {
            return Ok(Self {
                host: Host { node, slot, tables },
                index,
                seat,
                rq: Cell::new(None),
            });
        } else {
            BUSY
        };
        seat.visitor.store(0, Release);
        Err(stop)
    }

    /// The responder thread's visit, which never has to wait.
    pub(super) fn of_responder(node: &'a Node) -> Self {
        let (host, index) = (Host::own(node), SEATS - 1);
        let seat = &host.seats()[index];
        seat.visitor.store(u64::from(node.id.0) << 32 | u64::from(NO_QP), SeqCst);
        Self { host, index, seat, rq: Cell::new(None) }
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
            None => Visit::to(node, (slot, qp)),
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

    fn park(self) -> Parked {
        self.unpin();
        let parked = Parked { slot: self.host.slot, index: self.index, rq: self.rq.get() };
        std::mem::forget(self);
        parked
    }

    /// Takes over the lock of the receive queue that the visit holds.
    #[inline(always)]
    pub(super) fn take_rq(&self) -> Option<LockedRq<'a>> {
        self.rq.take().map(|index| LockedRq::resume(self.host, index))
    }

    /// Whether every entry lies in a region of `pd` that allows `need`. Empty entries always do.
    #[inline]
    pub(super) fn allows(&self, sges: &[Sge], pd: u32, need: Access) -> bool {
        sges.iter().all(|sge| {
            let region = self.host.tables.mr(sge.lkey);
            sge.length == 0 || (region.offset_of(sge).is_some() && region.allows(pd, need))
        })
    }

    /// Finds the bytes of `sge`, and holds off their revoking until the next pin or unpin.
    #[inline(always)]
    pub(super) fn pin(&self, sge: &Sge) -> Option<Spot> {
        let Host { node, slot, .. } = self.host;
        if slot == node.slot() {
            return self.pin_own(sge).map(Spot::Mapped);
        }
        let (region, offset) = self.pin_region(sge)?;
        let place = region.place.load(Relaxed);
        if place != 0
            && let Some(start) = node.space.bytes(slot, place + offset, sge.length as usize)
        {
            return Some(Spot::Mapped(start));
        }
        Some(Spot::Foreign(region.address.load(Relaxed) + offset))
    }

    /// Pins bytes of this process's own, on a visit to itself.
    #[inline(always)]
    pub(super) fn pin_own(&self, sge: &Sge) -> Option<NonNull<u8>> {
        debug_assert_eq!(self.host.slot, self.host.node.slot());
        let (region, offset) = self.pin_region(sge)?;
        let address = region.address.load(Relaxed) + offset;
        NonNull::new(ptr::with_exposed_provenance_mut(address as usize))
    }

    #[inline(always)]
    fn pin_region(&self, sge: &Sge) -> Option<(&'a MrRecord, u64)> {
        // A pin that stands is as good as a new one, which would wait for the last copy's stores.
        if self.seat.pinned.load(Relaxed) != sge.lkey {
            // Pairs with `Host::revoke`.
            self.seat.pinned.store(sge.lkey, SeqCst);
        }
        let region = self.host.tables.mr(sge.lkey);
        Some((region, region.offset_of(sge)?))
    }

    /// Whether the region of `key`, which is pinned, is in `pd` and allows `need`.
    #[inline(always)]
    pub(super) fn grants(&self, key: u32, pd: u32, need: Access) -> bool {
        self.host.tables.mr(key).allows(pd, need)
    }

    #[inline(always)]
    pub(super) fn unpin(&self) {
        // Pairs with the load in `Host::revoke`, after which the owner may read what was written.
        self.seat.pinned.store(0, Release);
    }
}

/// Takes one of a range of a member's seats, for a visit to `qp`.
#[inline(always)]
fn take_seat(
    node: &Node,
    slot: Slot,
    range: Range<usize>,
    qp: u32,
    hint: u32,
) -> Option<(usize, &Seat)> {
    let (seats, me) = (&node.space.member(slot).seats, u64::from(node.id.0) << 32 | u64::from(qp));
    let mut index = range.start + hint as usize % (1 << range.len().ilog2());
    if seats[index].visitor.compare_exchange(0, me, SeqCst, Relaxed).is_err() {
        index = find_seat(node, seats, range, me)? % SEATS;
    }
    Some((index, &seats[index]))
}

#[cold]
fn find_seat(node: &Node, seats: &[Seat], range: Range<usize>, me: u64) -> Option<usize> {
    let mut found = None;
    futex::poll_until(BRIEFLY, || {
        found = range.clone().find(|&index| {
            let visitor = seats[index].visitor.load(Relaxed);
            (visitor == 0 || node.is_gone(MemberId((visitor >> 32) as u32)))
                && seats[index].visitor.compare_exchange(visitor, me, SeqCst, Relaxed).is_ok()
        });
        found.is_some()
    });
    found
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
