//! Posting receives.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use ib_provider::{
    Error, ErrorKind, PostRecv, RecvRequest, Refusal, Result, WriteReceives, rarely,
};
use ib_uverbs::abi::Sge;

use super::cq::Membership;
use super::tags::{Ids, Tags};
use crate::ring::RecvRing;

/// The posting end of a queue pair's receive queue, or of an SRQ.
#[derive(Debug)]
pub struct Receiver {
    ring: RecvRing,
    /// How many receives have been written. They take one WQE after another until it is `limit`.
    count: u16,
    limit: u16,
    /// The next receive's WQE, less `count`.
    skew: u16,
    /// Those of the `tags`, which have one for each WQE.
    ids: Ids,
    tags: Arc<Tags>,
    depth: u16,
    order: Order,
}

/// The order in which the adapter takes the WQEs.
#[derive(Debug)]
enum Order {
    Ring(Arc<Membership>),
    /// It follows their links. This has every WQE in the order of their linking, which is nearly the
    /// order in which they complete. It is a ring too, and the last to be linked is at `limit`.
    List(Box<[u16]>),
}

impl Receiver {
    /// The end of a queue pair's ring, which holds `depth` receives. The `tags` keep the ring.
    pub(super) fn of_qp(ring: RecvRing, depth: u32, tags: Arc<Tags>, cq: Arc<Membership>) -> Self {
        Self::new(ring, depth, tags, Order::Ring(cq))
    }

    /// Likewise for an SRQ, which has one WQE more.
    pub(super) fn of_srq(ring: RecvRing, depth: u32, tags: Arc<Tags>) -> Self {
        (1..=depth as u16).for_each(|it| tags.mark(it).store(1, Relaxed));
        Self::new(ring, depth, tags, Order::List((0..=depth as u16).collect()))
    }

    fn new(ring: RecvRing, depth: u32, tags: Arc<Tags>, order: Order) -> Self {
        Self {
            ring,
            count: 0,
            limit: 0,
            skew: 0,
            ids: tags.ids(),
            tags,
            depth: depth as u16,
            order,
        }
    }

    /// Finds WQEs that have completed once those that were known are used up, and says whether
    /// there are any.
    ///
    /// It cannot unwind, so a loop that may call it can keep its state in registers.
    #[inline(never)]
    extern "C" fn find_room(&mut self) -> bool {
        let Order::List(order) = &mut self.order else {
            self.limit = (self.tags.progress() as u16).wrapping_add(self.depth);
            return self.limit != self.count;
        };
        let (ring, mask, end) =
            (self.ring, usize::from(self.depth), usize::from(self.limit & self.depth));
        let (order, marks) = (&mut order[..=mask], &self.tags.marks()[..=mask]);
        let is_free = |wqe: usize| marks[wqe].load(Acquire) != 0;
        // A WQE can be posted once it is known which the adapter will take after it.
        let mut places = (end + 1..=end + mask).map(|it| it & mask);
        let Some(found) = places.find(|&it| is_free(order[it].into())) else { return false };
        order.swap((end + 1) & mask, found);
        let (first, mut next) = (usize::from(order[end]), usize::from(order[(end + 1) & mask]));
        let mut count = 0;
        loop {
            marks[next & mask].store(0, Relaxed);
            // SAFETY: the ring is an SRQ's, and the last WQE to be linked has not been posted.
            unsafe { ring.link((first + count) as u32, next as u16) };
            count += 1;
            let follows = next == (first + count) & mask;
            next = order[(end + count + 1) & mask].into();
            if !follows || !is_free(next & mask) {
                break;
            }
        }
        self.skew = (first as u16).wrapping_sub(self.limit);
        self.limit = self.limit.wrapping_add(count as u16);
        true
    }

    /// Writes the WQE of a receive, which the adapter sees after [`publish`](Self::publish). It says
    /// whether the queue had room for it and its entries, and none of those is `None`.
    #[inline(always)]
    fn push(&mut self, id: u64, sges: impl Iterator<Item = Option<Sge>>) -> bool {
        if self.count == self.limit {
            rarely();
            if !self.find_room() {
                return false;
            }
        }
        let (count, ids, wqe) =
            (self.count, self.ids, self.ring.wrap(self.count.wrapping_add(self.skew).into()));
        // SAFETY: the WQE is new, or its last receive has been polled. It has an id.
        unsafe {
            if !self.ring.write(wqe, sges) {
                return false;
            }
            ids.set(wqe as usize, id);
        }
        self.count = count.wrapping_add(1);
        true
    }

    /// Hands the receives that have been [pushed](Self::push) to the adapter.
    ///
    /// # Safety
    ///
    /// As for [`PostRecv::post`].
    #[inline(always)]
    unsafe fn publish(&mut self) {
        // SAFETY: the contract is the same.
        unsafe { self.ring.publish(self.count.into()) }
    }
}

// SAFETY: only the requests before a refused one are counted in the doorbell record.
unsafe impl PostRecv for Receiver {
    #[inline]
    unsafe fn post(&mut self, requests: &[RecvRequest<'_>]) -> Result<(), Refusal> {
        let refused =
            requests.iter().position(|it| !self.push(it.id, it.sges.iter().map(|&it| Some(it))));
        // SAFETY: the contract is the same.
        unsafe { self.publish() };
        refused.map_or(Ok(()), |accepted| Err(Refusal { accepted, error: full(self.depth.into()) }))
    }

    fn reset(&mut self) -> Result<()> {
        if let Order::Ring(membership) = &self.order {
            (self.tags, self.count, self.limit) = (self.tags.renewed(), 0, 0);
            self.ids = self.tags.ids();
            membership.retire(Some(self.tags.clone()));
            // SAFETY: it announces no receive.
            unsafe { self.publish() };
        }
        Ok(())
    }
}

// SAFETY: likewise.
unsafe impl WriteReceives for Receiver {
    #[inline(always)]
    unsafe fn post_list(&mut self, id: u64, sges: impl Iterator<Item = Option<Sge>>) -> bool {
        let is_written = self.push(id, sges);
        if is_written {
            // SAFETY: the contract is the same.
            unsafe { self.publish() };
        }
        is_written
    }

    #[inline(always)]
    unsafe fn post_each(
        &mut self,
        len: usize,
        mut describe: impl FnMut(usize) -> Option<(u64, Sge)>,
    ) -> Result<usize, Refusal> {
        let mut done = 0;
        let mut has_ended = false;
        while done < len && !has_ended && (self.count != self.limit || self.find_room()) {
            let room = usize::from(self.limit.wrapping_sub(self.count)).min(len - done);
            let (ring, ids) = (self.ring, self.ids);
            let first = ring.wrap(self.count.wrapping_add(self.skew).into());
            // SAFETY: as in `push`. Those WQEs lie one after another, as their ids do.
            let count = unsafe {
                ring.write_each(
                    first,
                    room,
                    #[inline(always)]
                    |index| {
                        let Some((id, sge)) = describe(done + index) else {
                            has_ended = true;
                            return None;
                        };
                        ids.set(first as usize + index, id);
                        Some(sge)
                    },
                )
            };
            (self.count, done) = (self.count.wrapping_add(count as u16), done + count);
        }
        // SAFETY: the contract is the same.
        unsafe { self.publish() };
        Ok(done)
    }
}

/// The error for a post to a queue that holds its `depth` of requests.
#[cold]
pub(super) fn full(depth: u32) -> Error {
    let text = "the queue is full at {} requests; poll for completions first";
    Error::with_numbers(ErrorKind::Full, text, [depth.into(), 0])
}
