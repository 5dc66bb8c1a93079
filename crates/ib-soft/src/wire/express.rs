//! The short way through a post, for requests that succeed at once.
//!
//! It takes its seats once for the whole post, and its locks once for each run of messages, whose
//! completions it then publishes together. It makes the checks of [the long way](super::connected),
//! but never fails a request or waits for a process. At the first that it cannot finish it
//! *declines*, with `None`, and that request and the rest go the long way from their start. What
//! it may have done by then can be done twice: a copy, but no atomic and no completion.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use ib_verbs::abi::{Access, QpState, QpType, SendWr, Sge, WcStatus, WrOpcode};

use super::copy::{self, CHUNK, Span};
use super::cq::LockedCq;
use super::errand::Task;
use super::posts::{is_atomic, is_solicited, takes_receive};
use super::responder::Responder;
use super::rings::Receives;
use super::rq::LockedRq;
use super::visit::{Host, Spot, Visit};
use super::{Post, Posts, Settings};
use crate::member::Node;

/// How long it waits for a lock: enough for a holder that is running.
const A_MOMENT: Duration = Duration::from_micros(20);
/// The longest message that is copied with its CQ locked, which other senders may be waiting for.
const SHORT: usize = 1024;

/// Carries out and completes `posts`, which have been checked and are the queue pair's only
/// requests. If it cannot, it completes none, and says how many it has carried out.
#[inline(always)]
pub(super) fn post(
    node: &Node,
    qp: &mut Settings,
    unreaped: &mut usize,
    posts: Posts<'_>,
) -> Result<(), usize> {
    let (own, mut rest) = (Host::own(node), posts);
    let _ = carry_out(own, qp, &mut rest);
    if rest.len() > 0 {
        return Err(posts.len() - rest.len());
    }
    *unreaped = complete(own, qp, posts, *unreaped).ok_or(posts.len())?;
    Ok(())
}

/// Writes the completions of requests that have succeeded, either all or none. Returns how many
/// unsignalled ones are then `unreaped`.
#[inline(always)]
fn complete(own: Host<'_>, qp: &Settings, posts: Posts<'_>, mut unreaped: usize) -> Option<usize> {
    if !posts.requests().iter().any(|wr| qp.signals(wr)) {
        return Some(unreaped + posts.len());
    }
    let mut cq = LockedCq::new(own, qp.send_cq, A_MOMENT)?;
    let mut draft = cq.draft()?;
    for post in posts {
        unreaped += 1;
        if qp.signals(post.wr) {
            draft.add(&qp.completion(post.wr, post.len(), WcStatus::SUCCESS), false)?;
            unreaped = 0;
        }
    }
    cq.commit(&draft);
    Some(unreaped)
}

/// Takes each request off `posts` as it is done.
#[inline(always)]
fn carry_out(own: Host<'_>, qp: &mut Settings, posts: &mut Posts<'_>) -> Option<()> {
    let (mut next, (slot, index)) = (posts.split_first()?.0, qp.peer());
    let state = own.tables.qp(qp.index).status().state();
    if state != QpState::RTS || qp.kind == QpType::UD || !qp.has_link(own.node) {
        return None;
    }
    let Ok(home) = Visit::home(own, qp.index) else { return None };
    let Ok(visit) = Visit::to(own.node, (slot, index)) else { return None };
    let Ok(responder) = Responder::find(&visit, index, qp.kind) else { return None };
    let same_mtu = responder.record.mtu.load(Relaxed) == qp.attributes.path_mtu.0.into();
    if !same_mtu || !responder.expects(qp) {
        return None;
    }
    responder.establish();
    let mut express = Express { qp, home: &home, responder };
    loop {
        if takes_receive(next.wr.opcode) {
            express.deliver(posts)?;
        } else {
            express.reach(next)?;
            posts.next();
        }
        next = posts.split_first()?.0;
        express.responder.is_open().then_some(())?;
    }
}

struct Express<'v, 'a> {
    qp: &'v mut Settings,
    home: &'v Visit<'a>,
    responder: Responder<'v, 'a>,
}

/// A request's local memory, unless that is in pieces or too long for one pin.
#[inline(always)]
fn sole_entry(post: Post<'_>) -> Option<Sge> {
    match *post.sges {
        [sge] => (sge.length <= CHUNK).then_some(sge),
        [] => Some(Sge::default()),
        _ => None,
    }
}

/// What a read or a write names at the responder.
#[inline(always)]
fn target(wr: &SendWr, length: u32) -> Sge {
    Sge { addr: wr.rdma().remote_addr, length, lkey: wr.rdma().rkey }
}

impl Express<'_, '_> {
    /// Carries out a write, a read or an atomic.
    #[inline(always)]
    fn reach(&mut self, post: Post<'_>) -> Option<()> {
        let (wr, local) = (post.wr, sole_entry(post)?);
        if wr.opcode == WrOpcode::RDMA_WRITE {
            self.copy(self.expose(local, target(wr, local.length), Access::REMOTE_WRITE)?, false)?;
        } else if self.qp.kind != QpType::RC {
            return None;
        } else if is_atomic(wr.opcode) {
            self.update(wr, local)?;
        } else {
            self.copy(self.expose(local, target(wr, local.length), Access::REMOTE_READ)?, true)?;
        }
        self.count_packets(wr, local.length);
        Some(())
    }

    #[inline(always)]
    fn update(&self, wr: &SendWr, local: Sge) -> Option<()> {
        let atomic = wr.atomic();
        let word = Sge { addr: atomic.remote_addr, length: 8, lkey: atomic.rkey };
        let span = self.expose(local, word, Access::REMOTE_ATOMIC)??;
        let (Spot::Mapped(there), 8.., 0) = (span.there, span.len, word.addr % 8) else {
            return None;
        };
        let swaps = wr.opcode == WrOpcode::ATOMIC_CMP_AND_SWP;
        let task = if swaps { Task::CompareSwap } else { Task::FetchAdd };
        // SAFETY: both ranges have 8 bytes, are registered for this access, and are pinned.
        unsafe {
            let old = copy::update(there, task, [atomic.compare_add, atomic.swap])?;
            span.here.cast::<u64>().write_unaligned(old);
        }
        Some(())
    }

    /// Puts a run of messages into receives: one of any length, and the short ones that follow.
    #[inline(always)]
    fn deliver(&mut self, posts: &mut Posts<'_>) -> Option<()> {
        let (host, record) = (self.responder.visit.host, self.responder.record);
        let rq = LockedRq::new(host, record.rq.load(Relaxed), A_MOMENT)?;
        let pd = rq.record.pd.load(Relaxed);
        self.responder.is_open().then_some(())?;

        let mut next = self.pair(*posts, rq.receives()?, pd)?;
        if !next.is_short() {
            self.copy(next.span.take(), false)?;
        }
        // A lock waits for the stores before it. Taken here, it lets a short message, its
        // completion and both indices cross to the receiver's core together.
        let cq = LockedCq::new(host, record.recv_cq.load(Relaxed), A_MOMENT)?;
        let mut draft = cq.draft()?;
        self.responder.is_open().then_some(())?;
        let mut left = None;
        loop {
            let Delivery { wr, len, span, id, later_posts, later_receives } = next;
            let wc = self.responder.completion(id, wr, self.qp.arrival(wr.opcode, len));
            if self.copy(span, false).is_none() || draft.add(&wc, is_solicited(wr)).is_none() {
                break;
            }
            self.count_packets(wr, len);
            (*posts, left) = (later_posts, Some(later_receives));
            match self.pair(later_posts, later_receives, pd) {
                Some(delivery) if delivery.is_short() => next = delivery,
                _ => break,
            }
        }
        rq.commit(cq, &draft, left?);
        Some(())
    }

    /// Readies the first of `posts` to go into the first of `receives`, whose queue is in `pd`.
    #[inline(always)]
    fn pair<'p, 'r>(
        &self,
        posts: Posts<'p>,
        receives: Receives<'r>,
        pd: u32,
    ) -> Option<Delivery<'p, 'r>> {
        let (post, later_posts) = posts.split_first()?;
        let (receive, later_receives) = receives.split_first()?;
        let (wr, local) = (post.wr, sole_entry(post)?);
        let span = match (wr.opcode, receive.sges) {
            (WrOpcode::SEND | WrOpcode::SEND_WITH_IMM, _) if local.length == 0 => None,
            (WrOpcode::SEND | WrOpcode::SEND_WITH_IMM, &[room]) if local.length <= room.length => {
                Some(self.pin(local, room, pd, Access::LOCAL_WRITE)?)
            }
            (WrOpcode::RDMA_WRITE_WITH_IMM, _) => {
                self.expose(local, target(wr, local.length), Access::REMOTE_WRITE)?
            }
            _ => return None,
        };
        Some(Delivery { wr, len: local.length, span, id: receive.id, later_posts, later_receives })
    }

    /// Checks and pins both sides of a one-sided request. An empty one has no span and needs no key.
    #[inline(always)]
    fn expose(&self, local: Sge, remote: Sge, need: Access) -> Option<Option<Span>> {
        match local.length {
            _ if !self.responder.permits(need) => None,
            0 => Some(None),
            _ => self.pin(local, remote, self.responder.pd(), need).map(Some),
        }
    }

    /// Pins `local`, which is not empty, and `remote`, which must be in `pd` and allow `need`.
    #[inline(always)]
    fn pin(&self, local: Sge, remote: Sge, pd: u32, need: Access) -> Option<Span> {
        let (home, visit) = (self.home, self.responder.visit);
        let fetches = need.intersects(Access::REMOTE_READ | Access::REMOTE_ATOMIC);
        let own_need = if fetches { Access::LOCAL_WRITE } else { Access::empty() };
        let (here, there) = (home.pin_own(&local)?, visit.pin(&remote)?);
        if !home.grants(local.lkey, self.qp.pd, own_need) || !visit.grants(remote.lkey, pd, need) {
            return None;
        }
        Some(Span { here, there, len: local.length as usize })
    }

    /// The span must be the last that was pinned, for a read or a write as `reads` says.
    #[inline(always)]
    fn copy(&self, span: Option<Span>, reads: bool) -> Option<()> {
        let Some(span) = span else { return Some(()) };
        // SAFETY: `pin` has checked both ranges for this access, and they are still pinned.
        (unsafe { span.copy(self.responder.visit.host, reads) } == Ok(true)).then_some(())
    }

    #[inline(always)]
    fn count_packets(&mut self, wr: &SendWr, len: u32) {
        let psn = self.qp.psn_after(wr.opcode, len);
        self.qp.attributes.sq_psn = psn;
        self.responder.expect_next(psn);
    }
}

/// A request, and the receive that it will take.
struct Delivery<'p, 'r> {
    wr: &'p SendWr,
    len: u32,
    /// What has yet to be copied.
    span: Option<Span>,
    /// The receive's.
    id: u64,
    later_posts: Posts<'p>,
    later_receives: Receives<'r>,
}

impl Delivery<'_, '_> {
    #[inline(always)]
    fn is_short(&self) -> bool {
        self.span.is_none_or(|span| matches!(span.there, Spot::Mapped(_)) && span.len <= SHORT)
    }
}
