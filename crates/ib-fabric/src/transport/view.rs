//! A member as one process sees it, its own included.

use std::ptr::NonNull;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::fence;
use std::time::Duration;

use ib_provider::ring::Cursor;
use ib_sys::valgrind;
use ib_uverbs::abi::EventType;

use crate::format::DeviceEnd;
use crate::member::Member;
use crate::shared::{
    BOUNCE_LEN, HAZARDS, HazardSlot, Kind, MemberId, RingRecord, Slot, Tables, Window, futex,
};

/// Whichever member is in a slot, living or dead.
#[derive(Clone, Copy)]
pub(crate) struct View<'a> {
    pub(crate) member: &'a Member,
    window: Window<'a>,
}

impl<'a> View<'a> {
    #[inline]
    pub(crate) fn own(member: &'a Member) -> Self {
        Self { member, window: member.window() }
    }

    /// `None` if the process has run out of address space.
    #[inline]
    pub(super) fn in_slot(member: &'a Member, slot: Slot) -> Option<Self> {
        member.space.window(slot).map(|window| Self { member, window })
    }

    #[inline(always)]
    pub(super) fn slot(self) -> Slot {
        self.window.slot()
    }

    #[inline(always)]
    pub(super) fn is_own(self) -> bool {
        self.slot() == self.member.slot()
    }

    #[inline(always)]
    pub(super) fn tables(self) -> &'a Tables {
        self.window.tables()
    }

    #[inline]
    pub(super) fn hazards(self) -> &'a [HazardSlot; HAZARDS] {
        &self.member.space.member(self.slot()).hazards
    }

    /// Where `len` bytes at `place` in its heap are in this process.
    #[inline(always)]
    pub(crate) fn bytes(self, place: u64, len: usize) -> Option<NonNull<u8>> {
        self.member.space.bytes(self.window, place, len)
    }

    /// The bounce buffer of one of its hazard slots.
    pub(super) fn bounce(self, hazard: usize) -> Option<NonNull<u8>> {
        let bounce = self.member.space.bounce(self.window, hazard)?;
        // Memcheck does not see the other process overwrite what this one has left there.
        valgrind::mark_defined(bounce.as_ptr(), BOUNCE_LEN);
        Some(bounce)
    }

    /// The device's end of one of its rings; `None` once the queue is destroyed. While it uses the
    /// end, the caller must hold the ring's lock, or that of a CQ whose journal holds the cursor.
    #[inline(always)]
    pub(super) fn open<E: DeviceEnd>(self, ring: &RingRecord, at: Cursor) -> Option<E> {
        let (place, shape) = (ring.place.load(Relaxed), ring.shape());
        let start = self.bytes(place & !7, E::size(shape)?)?;
        // SAFETY: the bytes are aligned, and stay mapped while the member lives. Each caller holds
        // such a lock, which keeps out every other device end, and passes the latest cursor.
        Some(unsafe { E::resume(start, shape, at) })
    }

    /// Raises an asynchronous event on one of its objects.
    #[cold]
    pub(super) fn raise(self, kind: Kind, index: u32, event: EventType) {
        self.tables().events(kind, index).insert(event);
        self.flag(kind, index);
    }

    /// Has it look at one of its objects.
    #[cold]
    pub(super) fn flag(self, kind: Kind, index: u32) {
        if self.is_own() {
            self.member.collect(kind, index);
        } else {
            self.tables().flagged[kind as usize].insert(index);
            // Pairs with the fence in `Member::poll_after`.
            fence(SeqCst);
            let is_polling = &self.member.space.member(self.slot()).is_polling.0;
            if kind != Kind::Cq || is_polling.load(Relaxed) == 0 {
                self.member.wake(self.slot());
            }
        }
    }

    /// Waits until no living holder's slot satisfies `uses`, and says whether that came about.
    fn wait_out(self, patience: Duration, uses: impl Fn(&HazardSlot) -> bool) -> bool {
        let left = |hazard: &HazardSlot| {
            let holder = (hazard.holder.load(SeqCst) >> 32) as u32;
            holder == 0 || !uses(hazard) || self.member.is_gone(MemberId(holder))
        };
        // One sight of each slot is enough: whoever comes later finds the object gone.
        let mut hazards = self.hazards().iter().peekable();
        futex::poll_until(patience, || {
            while hazards.next_if(|hazard| left(hazard)).is_some() {}
            hazards.peek().is_none()
        })
    }

    /// Ends a key, and says whether every transfer under it has ended too.
    pub(crate) fn revoke(self, key: u32, patience: Duration) -> bool {
        // A requester pins and then checks the key, so it sees this store or we see its pin.
        self.tables().mr(key).key.store(0, SeqCst);
        self.wait_out(patience, |hazard| hazard.pinned.load(SeqCst) == key)
    }

    /// Waits for the requests that found a queue pair open before its state changed.
    pub(crate) fn wait_for_requesters(self, qp: u32, patience: Duration) -> bool {
        self.wait_out(patience, |hazard| hazard.holder.load(SeqCst) as u32 == qp)
    }
}
