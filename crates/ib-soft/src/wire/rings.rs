//! The device's ends of the rings, which pass from process to process with their queues' locks.
//!
//! The ABI puts a ring's two indices in one cache line, which the program polls or writes all the
//! time. So a requester works from a [`Bookmark`] beside the lock, and goes to that line only to
//! store its own index, or when the ring looks full or empty.

use std::marker::PhantomData;
use std::ptr::NonNull;
use std::slice;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use ib_provider::ring::{Geometry, Ring};
use ib_verbs::abi::{Sge, Wc, WcStatus};
use ib_verbs::raw::RecvRequest;
use ipath::abi::Rwqe;

use super::{Host, prefetch};
use crate::shared::records::{Bookmark, CqRecord, RqRecord};

/// A ring of `ipath`'s, aligned and mapped for `'a`.
#[derive(Clone, Copy)]
pub(crate) struct FoundRing<'a> {
    start: NonNull<u8>,
    geometry: Geometry,
    mapped: PhantomData<&'a AtomicU32>,
}

/// Both give `None` once the queue has been destroyed. The caller must keep it from being resized
/// or destroyed for as long as it uses the ring, as its lock does.
impl<'a> Host<'a> {
    #[inline(always)]
    pub(crate) fn cq_ring(self, cq: &CqRecord) -> Option<FoundRing<'a>> {
        self.ring_at(cq.ring.load(Relaxed), ipath::cq::geometry(cq.entries.load(Relaxed)))
    }

    #[inline(always)]
    pub(crate) fn rq_ring(self, rq: &RqRecord) -> Option<FoundRing<'a>> {
        let geometry = ipath::rq::geometry(rq.depth.load(Relaxed), rq.max_sge.load(Relaxed) as u8);
        self.ring_at(rq.ring.load(Relaxed), geometry)
    }

    #[inline(always)]
    fn ring_at(self, place: u64, geometry: Geometry) -> Option<FoundRing<'a>> {
        if !place.is_multiple_of(8) || geometry.slots == 0 {
            return None;
        }
        let start = self.bytes(place, geometry.size()?)?;
        Some(FoundRing { start, geometry, mapped: PhantomData })
    }
}

impl<'a> FoundRing<'a> {
    /// The result must not outlast the node.
    pub(crate) fn ring(self) -> Ring {
        // SAFETY: the bytes are aligned and stay mapped while the node lives, which every caller
        // borrows for longer than it keeps the ring. The geometry is one of `ipath`'s.
        unsafe { Ring::at(self.start, self.geometry) }
    }

    #[inline(always)]
    pub(super) fn head(self) -> &'a AtomicU32 {
        // SAFETY: it is an aligned word of the ring, and only ever accessed as an atomic.
        unsafe { self.start.add(self.geometry.head).cast().as_ref() }
    }

    #[inline(always)]
    pub(super) fn tail(self) -> &'a AtomicU32 {
        // SAFETY: as for the head.
        unsafe { self.start.add(self.geometry.tail).cast().as_ref() }
    }

    /// The device's index and the program's, from the bookmark or else from where they are shared.
    #[inline(always)]
    fn open_at(self, bookmark: &Bookmark, shared: [&AtomicU32; 2]) -> Option<(u32, u32)> {
        let (own, seen) = bookmark.get();
        if own < self.geometry.slots && seen < self.geometry.slots {
            return Some((own, seen));
        }
        Some((self.load(shared[0])?, self.load(shared[1])?))
    }

    /// `None` if the index is wild.
    #[inline(always)]
    fn load(self, index: &AtomicU32) -> Option<u32> {
        // Pairs with the program's release of its index: it has finished with the slots before it.
        let index = index.load(Acquire);
        (index < self.geometry.slots).then_some(index)
    }

    /// The address that a run reaches from `index` in about the time that a cache line travels.
    #[inline(always)]
    fn some_way_after(self, index: u32) -> usize {
        self.start.addr().get() + (index as usize + 8) * self.geometry.stride
    }

    /// A slot, and the index after it.
    ///
    /// # Safety
    ///
    /// The index must be below the number of slots, as the one returned is.
    #[inline(always)]
    unsafe fn slot<T>(self, index: u32) -> (NonNull<T>, u32) {
        let Geometry { first_slot, stride, slots, .. } = self.geometry;
        // SAFETY: that many slots lie within the ring.
        let slot = unsafe { self.start.add(first_slot + index as usize * stride) };
        (slot.cast(), if index + 1 == slots { 0 } else { index + 1 })
    }
}

/// Completions that are in their slots, and that the program cannot see yet.
pub(super) struct Draft<'a> {
    ring: FoundRing<'a>,
    head: u32,
    tail: u32,
    /// Whether one of them would fire a CQ that is armed for solicited completions only.
    pub(super) solicited: bool,
}

impl<'a> Draft<'a> {
    /// `None` if the CQ has been destroyed or has a wild index.
    ///
    /// # Safety
    ///
    /// The CQ must be `host`'s, and stay locked for as long as this is used.
    #[inline(always)]
    pub(super) unsafe fn new(host: Host<'a>, cq: &CqRecord) -> Option<Self> {
        let ring = host.cq_ring(cq)?;
        let (head, tail) = ring.open_at(&cq.bookmark, [ring.head(), ring.tail()])?;
        Some(Self { ring, head, tail, solicited: false })
    }

    /// `None` if the ring is full.
    #[inline(always)]
    pub(super) fn add(&mut self, wc: &Wc, solicited: bool) -> Option<()> {
        // SAFETY: the head has come from `open_at` or from here.
        let (slot, next) = unsafe { self.ring.slot::<Wc>(self.head) };
        if next == self.tail {
            self.tail = self.ring.load(self.ring.tail())?;
            if next == self.tail {
                return None;
            }
        }
        // SAFETY: the slot holds a `Wc`, the program is done with it, and the lock keeps others out.
        unsafe { slot.write(*wc) };
        self.head = next;
        self.solicited |= solicited || wc.status != WcStatus::SUCCESS;
        Some(())
    }

    /// Asks for a slot that a long run will come to, unless the ring wraps first.
    #[inline(always)]
    pub(super) fn look_ahead(&self) {
        prefetch::to_write(self.ring.some_way_after(self.head));
    }

    /// The ring's head with them.
    #[inline(always)]
    pub(super) fn head(&self) -> u32 {
        self.head
    }

    #[inline(always)]
    pub(super) fn publish(&self, cq: &CqRecord) {
        // Pairs with the program's acquire of the head.
        self.ring.head().store(self.head, Release);
        cq.bookmark.set(self.head, self.tail);
    }
}

/// The posted receives from some point on. Passing them leaves them in their ring.
#[derive(Clone, Copy)]
pub(super) struct Receives<'a> {
    ring: FoundRing<'a>,
    tail: u32,
    head: u32,
}

impl<'a> Receives<'a> {
    /// All of them. `None` if the queue has been destroyed or has a wild index.
    ///
    /// # Safety
    ///
    /// The queue must be `host`'s, and stay locked for as long as this or a receive from it is used.
    #[inline(always)]
    pub(super) unsafe fn new(host: Host<'a>, rq: &RqRecord) -> Option<Self> {
        let ring = host.rq_ring(rq)?;
        let (tail, head) = ring.open_at(&rq.bookmark, [ring.tail(), ring.head()])?;
        Some(Self { ring, tail, head })
    }

    /// The first, and those after it. One with more scatter entries than fit its slot ends them.
    #[inline(always)]
    pub(super) fn split_first(self) -> Option<(RecvRequest<'a>, Self)> {
        let Self { ring, tail, mut head } = self;
        if tail == head {
            head = ring.load(ring.head())?;
            if tail == head {
                return None;
            }
        }
        // SAFETY: the tail has come from `open_at` or from here. The slot begins with this record,
        // and the program leaves it alone until it is released. The count is read once, and the
        // check shows that so many entries lie within the slot.
        unsafe {
            let (slot, tail) = ring.slot::<Rwqe>(tail);
            let count = usize::from((&raw const (*slot.as_ptr()).num_sge).read_volatile());
            if size_of::<Rwqe>() + count * size_of::<Sge>() > ring.geometry.stride {
                return None;
            }
            let sges = slice::from_raw_parts(slot.add(1).cast().as_ptr(), count);
            Some((RecvRequest { id: (*slot.as_ptr()).wr_id, sges }, Self { ring, tail, head }))
        }
    }

    /// As [`Draft::look_ahead`].
    #[inline(always)]
    pub(super) fn look_ahead(self) {
        prefetch::to_read(self.ring.some_way_after(self.tail));
    }

    /// The ring's tail without those passed.
    #[inline(always)]
    pub(super) fn tail(self) -> u32 {
        self.tail
    }

    /// Takes those passed off the ring.
    #[inline(always)]
    pub(super) fn release(self, rq: &RqRecord) {
        // Pairs with the program's acquire of the tail.
        self.ring.tail().store(self.tail, Release);
        rq.bookmark.set(self.tail, self.head);
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use ib_verbs::{QpOptions, Receive};

    use super::*;
    use crate::Fabric;
    use crate::member::Member;
    use crate::shared::records::Slot;
    use crate::wire::cq::LockedCq;
    use crate::wire::rq::LockedRq;

    #[test]
    fn a_wild_index_or_count_from_the_program_is_never_followed() -> ib_verbs::Result<()> {
        let fabric = Fabric::private()?;
        let (member, pd) = (Member::of(fabric.name())?, fabric.device().open()?.create_pd()?);
        let mut qp = pd.create_connection(&QpOptions::rc().recv_depth(1))?;
        qp.recv.post(Receive::new(pd.buffer(8)?))?;
        let (host, (_, index)) = (Host::own(&member.node), Slot::of_qpn(qp.number()));

        let rq = LockedRq::new(host, index, Duration::ZERO).unwrap();
        let ring = host.rq_ring(rq.record).unwrap();
        let (first, rest) = rq.receives().unwrap().split_first().unwrap();
        assert_eq!(first.sges.len(), 1);
        ring.head().store(2, Relaxed);
        assert!(rest.split_first().is_none() && rq.receives().is_none());
        ring.head().store(1, Relaxed);
        // SAFETY: the ring has a slot 0, and nothing else is using it.
        unsafe { ring.slot::<Rwqe>(0).0.as_mut().num_sge = 2 };
        assert!(rq.receives().unwrap().split_first().is_none());

        let cq = host.tables().qp(index).recv_cq.load(Relaxed);
        let cq = LockedCq::new(host, cq, Duration::ZERO).unwrap();
        let mut draft = cq.draft().unwrap();
        assert!(draft.add(&Wc::default(), false).is_some());
        draft.ring.tail().store(2, Relaxed);
        assert!(draft.add(&Wc::default(), false).is_none() && cq.draft().is_none());
        draft.ring.tail().store(0, Relaxed);
        Ok(())
    }
}
