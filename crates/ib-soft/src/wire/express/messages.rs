//! Requests that take a receive, by the express route.

use std::ptr::NonNull;
use std::sync::atomic::Ordering::Relaxed;

use ib_verbs::abi::{Access, Sge, WrOpcode};

use super::{A_MOMENT, Express, require, sole_entry};
use crate::wire::copy::{Span, write_in_order};
use crate::wire::cq::LockedCq;
use crate::wire::pin::{Spot, Whole};
use crate::wire::posts::is_solicited;
use crate::wire::rings::Draft;
use crate::wire::rq::LockedRq;
use crate::wire::visit::Visit;
use crate::wire::{Post, Posts};

/// The longest message that is copied with its CQ locked, which other senders may be waiting for.
const SHORT: u32 = 1024;

/// The local memory of a send that may be part of a run.
#[inline(always)]
fn short_send(Post { wr, sges }: Post<'_>) -> Option<&Sge> {
    match (wr.opcode, sges) {
        (WrOpcode::SEND | WrOpcode::SEND_WITH_IMM, [sge]) if (1..=SHORT).contains(&sge.length) => {
            Some(sge)
        }
        _ => None,
    }
}

impl<'a> Express<'_, 'a> {
    /// Delivers the first of `posts`, or a run of short sends, and takes those off.
    #[inline(always)]
    pub(super) fn deliver(&mut self, posts: &mut Posts<'_>) -> Option<()> {
        let index = self.responder.record.rq.load(Relaxed);
        let rq = LockedRq::new(self.responder.visit.host, index, A_MOMENT)?;
        require(self.responder.is_open())?;
        let (first, rest) = posts.split_first()?;
        if rest.len() > 0
            && short_send(first).is_some()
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
    fn deliver_one(&mut self, rq: &LockedRq<'a>, post: Post<'_>) -> Option<()> {
        let (wr, local) = (post.wr, sole_entry(post)?);
        let (receive, rest) = rq.receives()?.split_first()?;
        let mut span = match receive.sges {
            _ if wr.opcode == WrOpcode::RDMA_WRITE_WITH_IMM => {
                self.span_of(wr, local, Access::REMOTE_WRITE)?
            }
            _ if local.length == 0 => None,
            &[room] if local.length <= room.length => {
                Some(self.pin(local, room, rq.record.pd.load(Relaxed), Access::LOCAL_WRITE)?)
            }
            _ => return None,
        };
        // A lock waits for the stores before it. A short message is copied after the last, so
        // that it crosses to the receiver's core together with its completion and both indices.
        if local.length > SHORT || matches!(span, Some(Span { there: Spot::Foreign(_), .. })) {
            self.copy(span.take(), false)?;
        }
        let (cq, mut draft) = self.lock_cq()?;
        self.copy(span, false)?;
        let arrival = self.qp.arrival(wr.opcode, local.length);
        draft.add(&self.responder.completion(receive.id, wr, arrival), is_solicited(wr))?;
        rq.commit(cq, &draft, rest);
        self.count_packets(self.qp.packets(wr.opcode, local.length));
        Some(())
    }

    /// Delivers short sends into mapped memory for as long as they come, with one commit. Returns
    /// the requests after them, unless there were none.
    #[inline(never)]
    fn deliver_run<'p>(&mut self, rq: &LockedRq<'a>, all: Posts<'p>) -> Option<Posts<'p>> {
        let (mut posts, mut receives, mut packets) = (all, rq.receives()?, 0);
        let (cq, mut draft) = self.lock_cq()?;
        let pd = rq.record.pd.load(Relaxed);
        let mut sources = Regions::new(self.home, self.qp.pd, Access::empty());
        let mut sinks = Regions::new(self.responder.visit, pd, Access::LOCAL_WRITE);
        while let Some((post, later_posts)) = posts.split_first()
            && let Some(local) = short_send(post)
            && let Some((receive, later_receives)) = receives.split_first()
            && let &[room] = receive.sges
            && local.length <= room.length
            && let (Some(from), Some(to)) = (sources.pin(local), sinks.pin(&room))
        {
            receives.look_ahead();
            draft.look_ahead();
            // SAFETY: both ranges hold the message, are registered for this, and are pinned.
            unsafe { write_in_order(from, to, local.length as usize) };
            let arrival = self.qp.arrival(WrOpcode::SEND, local.length);
            let wc = self.responder.completion(receive.id, post.wr, arrival);
            if draft.add(&wc, is_solicited(post.wr)).is_none() {
                break;
            }
            packets += self.qp.packets(WrOpcode::SEND, local.length);
            (posts, receives) = (later_posts, later_receives);
        }
        require(posts.len() < all.len())?;
        rq.commit(cq, &draft, receives);
        self.count_packets(packets);
        Some(posts)
    }

    #[inline(always)]
    fn lock_cq(&self) -> Option<(LockedCq<'a>, Draft<'a>)> {
        let index = self.responder.record.recv_cq.load(Relaxed);
        let cq = LockedCq::new(self.responder.visit.host, index, A_MOMENT)?;
        require(self.responder.is_open())?;
        let draft = cq.draft()?;
        Some((cq, draft))
    }
}

/// One side's memory in a run, which mostly stays in one region. Nothing else may use the visit's pin.
struct Regions<'v, 'a> {
    visit: &'v Visit<'a>,
    pd: u32,
    need: Access,
    pinned: Option<Whole<'a>>,
}

impl<'v, 'a> Regions<'v, 'a> {
    #[inline(always)]
    fn new(visit: &'v Visit<'a>, pd: u32, need: Access) -> Self {
        Self { visit, pd, need, pinned: None }
    }

    /// Checks and pins the bytes of `sge`, if they are mapped here.
    #[inline(always)]
    fn pin(&mut self, sge: &Sge) -> Option<NonNull<u8>> {
        if self.pinned.is_none_or(|region| region.key != sge.lkey) {
            self.move_to(*sge);
        }
        self.pinned.as_ref()?.find(sge)
    }

    #[inline(never)]
    fn move_to(&mut self, sge: Sge) {
        self.pinned = self.visit.pin(&sge).and_then(|it| it.allowing(self.pd, self.need)?.whole());
    }
}
