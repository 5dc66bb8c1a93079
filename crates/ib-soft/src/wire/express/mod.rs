//! The short way through a post, for requests that succeed at once.
//!
//! It takes its seats once for the whole post. It makes the checks of [the long
//! way](super::connected), but never fails a request or waits for a process. At the first that it
//! cannot finish it *declines*, with `None`, and that request and the rest go the long way from
//! their start. What it may have done by then can be done twice: a copy, but no atomic and no
//! completion.

mod messages;
mod one_sided;

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use ib_provider::rarely;
use ib_verbs::abi::{Access, QpState, QpType, Sge, WcStatus};

use super::copy::{CHUNK, Span};
use super::cq::LockedCq;
use super::posts::takes_receive;
use super::responder::Responder;
use super::visit::{Ticket, Visit};
use super::{Post, Posts, Settings};
use crate::member::Node;
use crate::shared::records::{MemberRecord, QpRecord};

/// How long it waits for a lock: enough for a holder that is running.
const A_MOMENT: Duration = Duration::from_micros(20);

/// Where a connection's requests go. These are only addresses, which stay good whatever becomes
/// of the peer: what is there is checked afresh for each post.
pub(super) struct Route<'a> {
    home: Ticket<'a>,
    away: Ticket<'a>,
    own: &'a QpRecord,
    member: &'a MemberRecord,
    peer: &'a QpRecord,
}

impl<'a> Route<'a> {
    /// `None` unless `qp` is a connection in RTS, whose peer is then settled, with a living member.
    pub(super) fn find(node: &'a Node, qp: &Settings) -> Option<Self> {
        let (own, (slot, index)) = (node.tables().qp(qp.index), qp.peer());
        if own.status().state() != QpState::RTS || qp.kind == QpType::UD {
            return None;
        }
        let (home, away) = (Ticket::home(node, qp.index), Ticket::to(node, (slot, index)).ok()?);
        let (member, peer) = (node.space.member(slot), away.host.tables().qp(index));
        Some(Self { home, away, own, member, peer })
    }

    /// Carries out and completes `posts`, which have been checked and are the queue pair's only
    /// requests. If it cannot, it completes none, and says how many it has carried out.
    #[inline(always)]
    pub(super) fn post(
        &self,
        qp: &mut Settings,
        unreaped: &mut usize,
        posts: Posts<'_>,
    ) -> Result<(), usize> {
        let mut rest = posts;
        let _ = self.carry_out(qp, &mut rest);
        if rest.len() > 0 {
            return Err(posts.len() - rest.len());
        }
        *unreaped = self.complete(qp, posts, *unreaped).ok_or(posts.len())?;
        Ok(())
    }

    /// Takes each request off `posts` as it is done.
    #[inline(always)]
    fn carry_out(&self, qp: &mut Settings, posts: &mut Posts<'_>) -> Option<()> {
        let mut next = posts.split_first()?.0;
        require(self.own.status().state() == QpState::RTS && qp.has_link(self.home.host.node))?;
        let (home, visit) = (self.home.enter()?, self.away.enter()?);
        require(self.member.shows_life())?;
        let Ok(responder) = Responder::at(&visit, self.peer, qp.peer().1, qp.kind) else {
            return None;
        };
        require(self.peer.mtu.load(Relaxed) == qp.attributes.path_mtu.0.into())?;
        require(responder.expects(qp))?;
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
            require(express.responder.is_open())?;
        }
    }

    /// Writes the completions of requests that have succeeded, either all or none. Returns how many
    /// unsignalled ones are then `unreaped`.
    #[inline(always)]
    fn complete(&self, qp: &Settings, posts: Posts<'_>, mut unreaped: usize) -> Option<usize> {
        if !posts.requests().iter().any(|wr| qp.signals(wr)) {
            return Some(unreaped + posts.len());
        }
        let mut cq = LockedCq::new(self.home.host, qp.send_cq, A_MOMENT)?;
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
}

/// Declines unless the `condition` holds.
#[inline(always)]
fn require(condition: bool) -> Option<()> {
    if !condition {
        rarely();
        return None;
    }
    Some(())
}

/// A post that has found its responder.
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

impl Express<'_, '_> {
    /// Pins `local`, which is not empty, and `remote`, which must be in `pd` and allow `need`.
    #[inline(always)]
    fn pin(&self, local: Sge, remote: Sge, pd: u32, need: Access) -> Option<Span> {
        let (home, visit) = (self.home, self.responder.visit);
        let fetches = need.intersects(Access::REMOTE_READ | Access::REMOTE_ATOMIC);
        let own_need = if fetches { Access::LOCAL_WRITE } else { Access::empty() };
        let here = home.pin(&local)?.allowing(self.qp.pd, own_need)?.at_home()?;
        let there = visit.pin(&remote)?.allowing(pd, need)?.spot();
        Some(Span { here, there, len: local.length as usize })
    }

    /// The span must be the last that was pinned, for a read or a write as `reads` says.
    #[inline(always)]
    fn copy(&self, span: Option<Span>, reads: bool) -> Option<()> {
        let Some(span) = span else { return Some(()) };
        // SAFETY: `pin` has checked both ranges for this access, and they are still pinned.
        (unsafe { span.copy(self.responder.visit, reads) } == Ok(true)).then_some(())
    }

    #[inline(always)]
    fn count_packets(&mut self, packets: u32) {
        let psn = self.qp.attributes.sq_psn.wrapping_add(packets);
        self.qp.attributes.sq_psn = psn;
        self.responder.expect_next(psn);
    }
}
