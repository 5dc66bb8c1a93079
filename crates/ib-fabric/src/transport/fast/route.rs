//! Reaching a connection's responder, and completing what has been done there.

use ib_uverbs::abi::{QpState, QpType, Sge, WcStatus, WrOpcode};

use super::batch::{A_MOMENT, Batch, require};
use crate::format::{Cqe, RingFormat};
use crate::member::Member;
use crate::shared::{Header, MemberRecord, QpRecord};
use crate::transport::cq::LockedCq;
use crate::transport::guard::SlotChoice;
use crate::transport::request::{Posts, takes_receive};
use crate::transport::responder::Responder;
use crate::transport::settings::Settings;
use crate::transport::{prefetch, protection, transfer::CHUNK};

/// A copy of so many bytes lasts long enough to hide the fetching of the next one's first lines.
const LONG: u32 = 2048;

/// If the first request is long and a write follows, asks for the start of that.
#[inline(always)]
fn look_ahead(posts: Posts<'_>) {
    if let ([_, wr, ..], [Sge { length: LONG.., .. }, sge, ..]) = (posts.requests, posts.sges)
        && wr.opcode == WrOpcode::RDMA_WRITE
    {
        prefetch::next_write(sge.addr, wr.rdma().remote_addr);
    }
}

/// Where a connection's requests go. These are only addresses, which stay good whatever becomes
/// of the peer: what is there is checked afresh for each post.
pub(in crate::transport) struct Route<'a> {
    home: SlotChoice<'a>,
    away: SlotChoice<'a>,
    own: &'a QpRecord,
    header: &'a Header,
    /// This process's record, and the peer's.
    ends: [&'a MemberRecord; 2],
    peer: &'a QpRecord,
    /// The longest message that the port allows and one pin covers.
    most: u32,
}

impl<'a> Route<'a> {
    /// `None` unless `qp` is a connection in RTS, whose peer is then settled, with a living member.
    pub(in crate::transport) fn find(member: &'a Member, qp: &Settings) -> Option<Self> {
        let (own, (slot, index)) = (member.tables().qp(qp.index), qp.peer());
        if own.status().state() != QpState::RTS || qp.spec.kind == QpType::UD {
            return None;
        }
        let (home, away) =
            (SlotChoice::home(member, qp.index), SlotChoice::to(member, (slot, index)).ok()?);
        let (header, ends) = (member.space.header(), [member.record(), member.space.member(slot)]);
        let (peer, most) = (away.view.tables().qp(index), CHUNK.min(qp.spec.port.max_message));
        Some(Self { home, away, own, header, ends, peer, most })
    }

    /// Carries out and completes `posts`, which have been checked and are the queue pair's only
    /// requests. If it cannot, it completes none, and says how many it has carried out.
    #[inline(always)]
    pub(in crate::transport) fn post<F: RingFormat>(
        &self,
        qp: &mut Settings,
        unreaped: &mut usize,
        posts: Posts<'_>,
    ) -> Result<(), usize> {
        let mut rest = posts;
        let _ = self.carry_out::<F>(qp, &mut rest);
        if !rest.requests.is_empty() {
            return Err(posts.requests.len() - rest.requests.len());
        }
        *unreaped = self.complete::<F>(qp, posts, *unreaped).ok_or(posts.requests.len())?;
        Ok(())
    }

    /// Takes each request off `posts` as it is done.
    #[inline(always)]
    fn carry_out<F: RingFormat>(&self, qp: &mut Settings, posts: &mut Posts<'_>) -> Option<()> {
        let mut next = posts.split_first()?.0;
        require(self.own.status().state() == QpState::RTS)?;
        let (home, guard) = (self.home.enter()?, self.away.enter()?);
        require(self.ends[1].shows_life())?;
        require(self.header.links(&self.ends, [self.own, self.peer]))?;
        let responder = Responder::admit(&guard, self.peer, qp.peer().1, qp).ok()?;
        require(protection::check_mtu(self.peer, qp, self.most).is_ok())?;
        let mut batch = Batch { qp, home: &home, responder, most: self.most };
        loop {
            look_ahead(*posts);
            if takes_receive(next.wr.opcode) {
                batch.deliver::<F>(posts)?;
            } else if batch.one_sided(next, posts.requests.len() == 1)? {
                *posts = posts.split_first()?.1;
            } else {
                // The slices go apart, or `posts` would have to be in memory for mapped targets too.
                *posts = batch.copy_run(posts.requests, posts.sges)?;
            }
            next = posts.split_first()?.0;
            require(batch.responder.is_open())?;
        }
    }

    /// Writes the completions of requests that have succeeded, either all or none. Returns how many
    /// unsignalled ones are then `unreaped`.
    #[inline(always)]
    fn complete<F: RingFormat>(
        &self,
        qp: &Settings,
        posts: Posts<'_>,
        mut unreaped: usize,
    ) -> Option<usize> {
        if !posts.requests.iter().any(|wr| qp.signals(wr)) {
            return Some(unreaped + posts.requests.len());
        }
        let mut cq = LockedCq::<F>::new(self.home.view, qp.spec.send_cq, A_MOMENT)?;
        let mut staged = cq.stage()?;
        for post in posts.iter() {
            unreaped += 1;
            if qp.signals(post.wr) {
                let wc = qp.completion(post.wr, post.len(), WcStatus::SUCCESS);
                staged.add(Cqe::new(&wc, false))?;
                unreaped = 0;
            }
        }
        cq.commit(&staged);
        Some(unreaped)
    }
}
