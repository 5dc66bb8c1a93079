//! Requests that take a receive, on the fast path.

use std::sync::atomic::Ordering::Relaxed;

use ib_provider::RecvRequest;
use ib_uverbs::abi::{Sge, WrOpcode};

use super::batch::{A_MOMENT, Batch, require};
use crate::format::{Cqe, DeviceEnd, RingFormat, RqReader};
use crate::transport::cq::{LockedCq, Staged};
use crate::transport::operation::{Operation, Span, write_in_order};
use crate::transport::pin::{Location, RegionCache, own_address};
use crate::transport::request::{Post, Posts, is_solicited};
use crate::transport::rq::LockedRq;
use crate::transport::{prefetch, protection};

/// The longest message that is copied with its CQ locked, which other senders may be waiting for.
const SHORT: u32 = 1024;
/// How many entries a run passes in about the time that a cache line travels.
const AHEAD: usize = 8;

/// The local memory of a send that may be part of a run, if it has up to `most` bytes.
#[inline(always)]
fn short_send(Post { wr, sges }: Post<'_>, most: u32) -> Option<&Sge> {
    let (WrOpcode::SEND | WrOpcode::SEND_WITH_IMM, [sge]) = (wr.opcode, sges) else { return None };
    (1..=most).contains(&sge.length).then_some(sge)
}

impl<'a> Batch<'_, 'a> {
    /// Delivers the first of `posts`, or a run of short sends, and takes those off.
    #[inline(always)]
    pub(super) fn deliver<F: RingFormat>(&mut self, posts: &mut Posts<'_>) -> Option<()> {
        require(self.responder.record.scatter.load(Relaxed) == 0)?;
        let index = self.responder.record.rq.load(Relaxed);
        let rq = LockedRq::<F>::new(self.responder.guard.view, index, A_MOMENT)?;
        require(self.responder.is_open())?;
        // Only the queued path has a mirror catch up before it judges a limit.
        require(rq.record.limit.load(Relaxed) == 0 || rq.record.ring.mirrored.load(Relaxed) == 0)?;
        let (first, rest) = posts.split_first()?;
        if !rest.requests.is_empty()
            && short_send(first, SHORT).is_some()
            && let Some(rest) = self.deliver_run(&rq, *posts)
        {
            *posts = rest;
        } else {
            self.deliver_one(&rq, first)?;
            *posts = rest;
        }
        Some(())
    }

    #[inline(always)]
    fn deliver_one<F: RingFormat>(&mut self, rq: &LockedRq<'a, F>, post: Post<'_>) -> Option<()> {
        let (wr, local, mut receives) = (post.wr, self.local(post)?, rq.reader()?);
        let (len, RecvRequest { id, sges }) = (local.0.length, receives.front()?);
        let mut span = match *sges {
            _ if wr.opcode == WrOpcode::RDMA_WRITE_WITH_IMM => self.pin_target(wr, local)?,
            _ if len == 0 => None,
            [sge] if protection::holds(&[sge], len) => {
                self.pin(local, (sge, protection::receive_rights(rq.record)), len)?
            }
            _ => return None,
        };
        // A lock waits for the stores before it. A short message is copied after the last, so
        // that it crosses to the receiver's core together with its completion and both indices.
        if len > SHORT || matches!(span, Some(Span { there: Location::Foreign(_), .. })) {
            self.apply(span.take(), Operation::WRITE)?;
        }
        let (cq, mut staged) = self.lock_cq()?;
        self.apply(span, Operation::WRITE)?;
        let wc = self.responder.completion(id, wr, self.qp.arrival(wr.opcode, len));
        staged.add(Cqe::new(&wc, is_solicited(wr)))?;
        receives.advance();
        rq.commit(cq, &staged, &receives);
        self.count_packets(self.qp.packets(wr.opcode, len));
        Some(())
    }

    /// Delivers short sends into mapped memory for as long as they come, with one commit. Returns
    /// the requests after them, unless there were none.
    #[inline(never)]
    fn deliver_run<'p, F: RingFormat>(
        &mut self,
        rq: &LockedRq<'a, F>,
        all: Posts<'p>,
    ) -> Option<Posts<'p>> {
        let most = SHORT.min(self.most);
        let (mut posts, mut receives, mut packets) = (all, rq.reader()?, 0);
        let (cq, mut staged) = self.lock_cq::<F>()?;
        let local = protection::local_rights(self.qp, WrOpcode::SEND).ok()?;
        let mut sources = RegionCache::new(self.home, local);
        let mut sinks =
            RegionCache::new(self.responder.guard, protection::receive_rights(rq.record));
        while let Some((post, later_posts)) = posts.split_first()
            && let Some(local) = short_send(post, most)
            && let Some(RecvRequest { id, sges: &[sge] }) = receives.front()
            && protection::holds(&[sge], local.length)
            && let Some(from) =
                if post.is_inline() { own_address(local.addr) } else { sources.pin(local) }
            && let Some(to) = sinks.pin(&sge)
        {
            prefetch::to_read(receives.address_ahead(AHEAD));
            prefetch::to_write(staged.writer.address_ahead(AHEAD));
            // SAFETY: both ranges hold the message, and each is inline data, or else is registered
            // for this and pinned.
            unsafe { write_in_order(from, to, local.length as usize) };
            let arrival = self.qp.arrival(WrOpcode::SEND, local.length);
            let wc = self.responder.completion(id, post.wr, arrival);
            if staged.add(Cqe::new(&wc, is_solicited(post.wr))).is_none() {
                break;
            }
            receives.advance();
            packets += self.qp.packets(WrOpcode::SEND, local.length);
            posts = later_posts;
        }
        require(posts.requests.len() < all.requests.len())?;
        rq.commit(cq, &staged, &receives);
        self.count_packets(packets);
        Some(posts)
    }

    #[inline(always)]
    fn lock_cq<F: RingFormat>(&self) -> Option<(LockedCq<'a, F>, Staged<F>)> {
        let index = self.responder.record.recv_cq.load(Relaxed);
        let cq = LockedCq::new(self.responder.guard.view, index, A_MOMENT)?;
        require(self.responder.is_open())?;
        let staged = cq.stage()?;
        Some((cq, staged))
    }
}
