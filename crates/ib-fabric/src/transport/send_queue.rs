//! The requests that wait in a send queue, and their order.

use std::cell::Cell;
use std::collections::VecDeque;
use std::ptr;
use std::time::Instant;

use ib_uverbs::abi::{SendFlags, SendWr, Sge, WcStatus};

use super::flight::Flight;
use super::request::{Post, fetches, is_basic};
use crate::faults::READ_LATENESS;
use crate::port::AddressVector;

pub(super) struct Wqe {
    pub(super) wr: SendWr,
    pub(super) av: AddressVector,
    pub(super) len: u64,
    /// The bytes of an inline request, or those that it has fetched.
    pub(super) inline: Option<Box<[Cell<u8>]>>,
    /// For a read or an atomic, how many were in the queue with it and could be issued at once.
    pub(super) fetches_waiting: u8,
    /// It has one if a fault was drawn for it, or if a partition has met it.
    pub(super) flight: Option<Box<Flight>>,
    /// How it ended, while its completion has yet to be written.
    pub(super) status: Option<WcStatus>,
    /// Whether it is a [late read](crate::Faults::late_reads) that a later request has passed.
    pub(super) overtaken: bool,
    /// How many such reads it has passed, while it is at the front.
    pub(super) ahead_by: usize,
}

impl Wqe {
    /// For a late read, the time until which it is held back.
    #[inline]
    pub(super) fn lands(&self) -> Option<Instant> {
        self.flight.as_ref()?.faults.lands
    }

    /// Whether a fault has left it under way.
    pub(super) fn has_started(&self) -> bool {
        self.flight.as_ref().is_some_and(|flight| flight.has_started())
    }
}

pub(super) struct SendQueue {
    pub(super) wqes: VecDeque<Wqe>,
    /// Their scatter entries, from `first_sge` on.
    sges: Vec<Sge>,
    first_sge: usize,
}

impl SendQueue {
    pub(super) fn new(depth: usize, max_sge: usize) -> Self {
        let (wqes, sges) = (VecDeque::with_capacity(depth), Vec::with_capacity(depth * max_sge));
        Self { wqes, sges, first_sge: 0 }
    }

    /// # Safety
    ///
    /// The entries of an inline send or write must be readable.
    #[inline]
    pub(super) unsafe fn push(
        &mut self,
        post: Post<'_>,
        av: AddressVector,
        flight: Option<Box<Flight>>,
        status: Option<WcStatus>,
    ) {
        if self.sges.len() + post.sges.len() > self.sges.capacity() {
            self.sges.drain(..std::mem::take(&mut self.first_sge));
        }
        self.sges.extend_from_slice(post.sges);
        let (wr, len) = (*post.wr, post.len());
        let inline = post.is_inline().then(|| {
            let mut bytes = vec![Cell::new(0); len as usize].into_boxed_slice();
            let mut to = bytes.as_mut_ptr().cast::<u8>();
            for sge in post.sges.iter().filter(|_| !fetches(wr.opcode)) {
                let from = ptr::with_exposed_provenance::<u8>(sge.addr as usize);
                // SAFETY: the caller says so, and the entries' lengths add up to that of `bytes`.
                unsafe {
                    from.copy_to(to, sge.length as usize);
                    to = to.add(sge.length as usize);
                }
            }
            bytes
        });
        let fetches_waiting = if fetches(wr.opcode) { self.fetches_with(&wr) } else { 0 };
        let (overtaken, ahead_by) = (false, 0);
        self.wqes.push_back(Wqe {
            wr,
            av,
            len,
            inline,
            fetches_waiting,
            flight,
            status,
            overtaken,
            ahead_by,
        });
    }

    /// Counts a new fetch and those before it, back to a fence. No adapter looks further ahead than
    /// this does.
    fn fetches_with(&self, wr: &SendWr) -> u8 {
        let earlier = self.wqes.iter().rev().take_while(|wqe| wqe.status.is_none()).take(128);
        let mut count = 0;
        for wr in [wr].into_iter().chain(earlier.map(|wqe| &wqe.wr)) {
            count += u8::from(fetches(wr.opcode));
            if wr.send_flags.contains(SendFlags::FENCE) {
                break;
            }
        }
        count
    }

    #[inline]
    pub(super) fn pop(&mut self) {
        self.first_sge += self.wqes.pop_front().map_or(0, |wqe| wqe.wr.num_sge as usize);
        if self.wqes.is_empty() {
            // Starting over keeps to the first few cache lines of both.
            self.wqes.clear();
            self.sges.clear();
            self.first_sge = 0;
        }
    }

    /// The scatter entries of the request at `index`.
    #[inline]
    pub(super) fn sges_of(&self, index: usize) -> &[Sge] {
        let before: usize = (0..index).map(|at| self.wqes[at].wr.num_sge as usize).sum();
        &self.sges[self.first_sge + before..][..self.wqes[index].wr.num_sge as usize]
    }

    /// The flight of the request at `index`, which gets one if it has none.
    pub(super) fn flight(&mut self, index: usize) -> &mut Flight {
        self.wqes[index].flight.get_or_insert_default()
    }

    /// If the queue starts with late reads that give way, moves the request after them to the
    /// front, which alone can complete. A read always gives way to the first such request.
    #[cold]
    pub(super) fn overtake(&mut self) {
        let now = Instant::now();
        let gives_way = |wqe: &&Wqe| wqe.lands().is_some_and(|at| !wqe.overtaken || now < at);
        let reads = self.wqes.iter().take_while(gives_way).count();
        let passes = |Wqe { wr, .. }: &Wqe| {
            is_basic(wr.opcode) && !fetches(wr.opcode) && !wr.send_flags.contains(SendFlags::FENCE)
        };
        if reads == 0 || !self.wqes.get(reads).is_some_and(passes) {
            return;
        }
        for read in self.wqes.range_mut(..reads).filter(|read| !read.overtaken) {
            read.overtaken = true;
            read.flight.get_or_insert_default().faults.lands = Some(now + READ_LATENESS);
        }
        let own = self.wqes[reads].wr.num_sge as usize;
        self.sges_through(reads).rotate_right(own);
        self.wqes.make_contiguous()[..=reads].rotate_right(1);
        self.wqes[0].ahead_by = reads;
    }

    /// Undoes that for a request that is to be tried again `at` some time, since on hardware a read
    /// never waits for a later request. Returns when the queue next has something to do.
    #[cold]
    pub(super) fn fall_back(&mut self, at: Instant) -> Instant {
        let reads = std::mem::take(&mut self.wqes[0].ahead_by);
        let own = self.wqes[0].wr.num_sge as usize;
        self.sges_through(reads).rotate_left(own);
        self.wqes.make_contiguous()[..=reads].rotate_left(1);
        self.wqes[0].lands().map_or(at, |lands| lands.min(at))
    }

    /// The scatter entries of the requests up to and including the one at `last`.
    fn sges_through(&mut self, last: usize) -> &mut [Sge] {
        let count: usize = self.wqes.range(..=last).map(|wqe| wqe.wr.num_sge as usize).sum();
        &mut self.sges[self.first_sge..][..count]
    }
}
