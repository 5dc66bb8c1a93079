//! Posting receives.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use ib_provider::{Error, ErrorKind, PostRecv, RecvRequest, Refusal, Result, rarely};
use ib_uverbs::abi::Sge;

use super::cq::Membership;
use super::tags::Tags;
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
    tags: Arc<Tags>,
    depth: u16,
    order: Order,
}

/// The order in which the adapter takes the WQEs.
#[derive(Debug)]
enum Order {
    Ring(Arc<Membership>),
    /// It follows their links, which end at `last`. The `others` are in the order of their linking,
    /// which is nearly the order in which they complete.
    List {
        last: u16,
        others: VecDeque<u16>,
    },
}

impl Receiver {
    /// The end of a queue pair's ring, which holds `depth` receives. The `tags` keep the ring.
    pub(super) fn of_qp(ring: RecvRing, depth: u32, tags: Arc<Tags>, cq: Arc<Membership>) -> Self {
        Self::new(ring, depth, tags, Order::Ring(cq))
    }

    /// Likewise for an SRQ, which has one WQE more.
    pub(super) fn of_srq(ring: RecvRing, depth: u32, tags: Arc<Tags>) -> Self {
        let others: VecDeque<_> = (1..=depth as u16).collect();
        others.iter().for_each(|&it| tags.mark(it).store(1, Relaxed));
        Self::new(ring, depth, tags, Order::List { last: 0, others })
    }

    fn new(ring: RecvRing, depth: u32, tags: Arc<Tags>, order: Order) -> Self {
        Self { ring, count: 0, limit: 0, skew: 0, tags, depth: depth as u16, order }
    }

    /// Finds WQEs that have completed once those that were known are used up, and says whether
    /// there are any.
    ///
    /// It cannot unwind, so a loop that may call it can keep its state in registers.
    #[inline(never)]
    extern "C" fn find_room(&mut self) -> bool {
        let Order::List { last, others } = &mut self.order else {
            self.limit = (self.tags.progress() as u16).wrapping_add(self.depth);
            return self.limit != self.count;
        };
        self.skew = last.wrapping_sub(self.count);
        let is_free = |wqe: &u16| self.tags.mark(*wqe).load(Acquire) != 0;
        // A WQE can be posted once it is known which the adapter will take after it.
        let mut found = others.iter().position(is_free).and_then(|it| others.remove(it));
        while let Some(next) = found {
            self.tags.mark(next).store(0, Relaxed);
            // SAFETY: the ring is an SRQ's, and its last WQE has not been posted.
            unsafe { self.ring.link((*last).into(), next) };
            let follows = next == last.wrapping_add(1) & self.depth;
            others.push_back(std::mem::replace(last, next));
            self.limit = self.limit.wrapping_add(1);
            found = (follows && others.front().is_some_and(is_free))
                .then(|| others.pop_front())
                .flatten();
        }
        self.limit != self.count
    }

    /// Writes the WQE of a receive, which the adapter sees after [`publish`](Self::publish). It says
    /// whether the queue had room for it and its entries, and none of those is `None`.
    #[inline(always)]
    pub fn push(&mut self, id: u64, sges: impl Iterator<Item = Option<Sge>>) -> bool {
        if self.count == self.limit {
            rarely();
            if !self.find_room() {
                return false;
            }
        }
        let (count, wqe) = (self.count, self.count.wrapping_add(self.skew));
        let tag = self.tags.id(wqe);
        // SAFETY: the WQE is new, or its last receive has been polled.
        let is_written = unsafe { self.ring.write(wqe.into(), sges) };
        if is_written {
            tag.store(id, Relaxed);
            self.count = count.wrapping_add(1);
        }
        is_written
    }

    /// Pushes a receive of one entry for each of the leading `items`, and counts them. It stops when
    /// the queue is full or `describe` gives nothing. Whatever that gives is taken.
    #[inline(always)]
    pub fn push_each<T>(
        &mut self,
        items: &mut [T],
        mut describe: impl FnMut(&mut T) -> Option<(u64, Sge)>,
    ) -> usize {
        let mut done = 0;
        while done < items.len() && (self.count != self.limit || self.find_room()) {
            let room = usize::from(self.limit.wrapping_sub(self.count)).min(items.len() - done);
            let (ring, ids, first) =
                (self.ring, self.tags.ids(), self.count.wrapping_add(self.skew));
            let mut count = 0;
            for item in &mut items[done..][..room] {
                let Some((id, sge)) = describe(item) else { break };
                let wqe = first.wrapping_add(count as u16);
                // SAFETY: as in `push`. One entry always fits.
                unsafe { ring.write(wqe.into(), [Some(sge)].into_iter()) };
                ids(wqe).store(id, Relaxed);
                count += 1;
            }
            (self.count, done) = (self.count.wrapping_add(count as u16), done + count);
            if count < room {
                break;
            }
        }
        done
    }

    /// Hands the receives that have been [pushed](Self::push) to the adapter.
    ///
    /// # Safety
    ///
    /// As for [`PostRecv::post`].
    #[inline(always)]
    pub unsafe fn publish(&mut self) {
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
            membership.retire(Some(self.tags.clone()));
            // SAFETY: it announces no receive.
            unsafe { self.publish() };
        }
        Ok(())
    }
}

/// The error for a post to a queue that holds its `depth` of requests.
#[cold]
pub(super) fn full(depth: u32) -> Error {
    let text = "the queue is full at {} requests; poll for completions first";
    Error::with_numbers(ErrorKind::Full, text, [depth.into(), 0])
}
