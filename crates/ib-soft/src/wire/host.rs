//! A member as one process sees it, its own included.

use std::ptr::NonNull;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use ib_verbs::abi::EventType;

use crate::member::Node;
use crate::shared::futex;
use crate::shared::records::{Kind, MemberId, SEATS, Seat, Slot, Tables};
use crate::shared::space::Window;

/// Whichever member is in a slot, living or dead.
#[derive(Clone, Copy)]
pub(crate) struct Host<'a> {
    pub(super) node: &'a Node,
    window: Window<'a>,
}

impl<'a> Host<'a> {
    #[inline]
    pub(crate) fn own(node: &'a Node) -> Self {
        Self { node, window: node.window() }
    }

    /// `None` if the process has run out of address space.
    #[inline]
    pub(super) fn in_slot(node: &'a Node, slot: Slot) -> Option<Self> {
        node.space.window(slot).map(|window| Self { node, window })
    }

    #[inline(always)]
    pub(super) fn slot(self) -> Slot {
        self.window.slot()
    }

    #[inline(always)]
    pub(super) fn is_own(self) -> bool {
        self.slot() == self.node.slot()
    }

    #[inline(always)]
    pub(super) fn tables(self) -> &'a Tables {
        self.window.tables()
    }

    #[inline]
    pub(super) fn seats(self) -> &'a [Seat; SEATS] {
        &self.node.space.member(self.slot()).seats
    }

    /// Where `len` bytes at `place` in its heap are in this process.
    #[inline(always)]
    pub(super) fn bytes(self, place: u64, len: usize) -> Option<NonNull<u8>> {
        match self.window.mapped_bytes(place, len) {
            None => self.node.space.bytes(self.slot(), place, len),
            mapped => mapped,
        }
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
            self.node.collect(kind, index);
        } else {
            self.tables().flagged[kind as usize].insert(index);
            self.node.ring(self.slot());
        }
    }

    /// Waits until no living visitor's seat satisfies `uses`, and says whether that came about.
    fn wait_out(self, patience: Duration, uses: impl Fn(&Seat) -> bool) -> bool {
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
    pub(crate) fn revoke(self, key: u32, patience: Duration) -> bool {
        // A visitor pins and then checks the key, so it sees this store or we see its pin.
        self.tables().mr(key).key.store(0, SeqCst);
        self.wait_out(patience, |seat| seat.pinned.load(SeqCst) == key)
    }

    /// Waits for the requests that found a queue pair open before its state changed.
    pub(crate) fn wait_for_visitors(self, qp: u32, patience: Duration) -> bool {
        self.wait_out(patience, |seat| seat.visitor.load(SeqCst) as u32 == qp)
    }
}
