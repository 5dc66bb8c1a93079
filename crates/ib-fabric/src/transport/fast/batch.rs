//! A post that has found its responder, and its writes, reads and atomics.

use std::time::Duration;

use ib_provider::rarely;
use ib_uverbs::abi::{SendWr, Sge, WrOpcode};

use crate::transport::guard::PeerGuard;
use crate::transport::operation::{Operation, Span};
use crate::transport::pin::{Location, own_address};
use crate::transport::prefetch;
use crate::transport::protection::{self, Rights};
use crate::transport::request::{Post, fetches};
use crate::transport::responder::Responder;
use crate::transport::settings::Settings;

/// How long the fast path waits for a lock: enough for a holder that is running.
pub(super) const A_MOMENT: Duration = Duration::from_micros(20);

/// Declines unless the `condition` holds.
#[inline(always)]
pub(super) fn require(condition: bool) -> Option<()> {
    if !condition {
        rarely();
        return None;
    }
    Some(())
}

/// A scatter entry, and what is asked of it.
type Entry = (Sge, Rights);
/// Likewise for local memory. Nothing is asked of inline data, which its poster vouches for.
type Local = (Sge, Option<Rights>);

pub(super) struct Batch<'g, 'a> {
    pub(super) qp: &'g mut Settings,
    pub(super) home: &'g PeerGuard<'a>,
    pub(super) responder: Responder<'g, 'a>,
    /// The longest message that it takes, which the two MTUs allow.
    pub(super) most: u32,
}

impl Batch<'_, '_> {
    /// A request's local memory and what it asks of that, unless it is in pieces or too long.
    #[inline(always)]
    pub(super) fn local(&self, post: Post<'_>) -> Option<Local> {
        let sge = match *post.sges {
            [sge] if sge.length <= self.most => sge,
            [] => Sge::default(),
            _ => return None,
        };
        if fetches(post.wr.opcode) {
            require(!post.is_inline())?;
            protection::check_depth(self.responder.record, self.qp, u8::MAX).ok()?;
        }
        let rights = protection::local_rights(self.qp, post.wr.opcode).ok()?;
        Some((sge, (!post.is_inline()).then_some(rights)))
    }

    /// Carries out a request that takes no receive. If others follow, and its target is not mapped
    /// here, it returns false and leaves it for [`copy_run`](Self::copy_run).
    #[inline(always)]
    pub(super) fn one_sided(&mut self, post: Post<'_>, is_last: bool) -> Option<bool> {
        if post.wr.opcode != WrOpcode::RDMA_WRITE {
            return self.carry_out(post, is_last);
        }
        // With its opcode a constant, a write gets code of its own.
        let wr = &SendWr { opcode: WrOpcode::RDMA_WRITE, ..*post.wr };
        self.carry_out(Post { wr, ..post }, is_last)
    }

    #[inline(always)]
    fn carry_out(&mut self, post: Post<'_>, is_last: bool) -> Option<bool> {
        let (wr, local) = (post.wr, self.local(post)?);
        let span = self.pin_target(wr, local)?;
        if !is_last && matches!(span, Some(Span { there: Location::Foreign(_), .. })) {
            rarely();
            return Some(false);
        }
        self.apply(span, Operation::of(wr))?;
        if let Some(Span { there: Location::Mapped(at), .. }) = span
            && wr.opcode == WrOpcode::RDMA_WRITE
        {
            prefetch::note_write(wr.rdma().remote_addr, at);
        }
        self.count_packets(self.qp.packets(wr.opcode, local.0.length));
        Some(true)
    }

    /// Checks and pins both sides of a one-sided request.
    #[inline(always)]
    pub(super) fn pin_target(&self, wr: &SendWr, local: Local) -> Option<Option<Span>> {
        let target = protection::target(self.responder.identity(), wr, local.0.length).ok()?;
        self.pin(local, target, target.0.length)
    }

    /// Checks and pins two entries, which both have `len` bytes or more. If that is 0, there is no
    /// span and no key is needed.
    #[inline(always)]
    pub(super) fn pin(&self, local: Local, remote: Entry, len: u32) -> Option<Option<Span>> {
        if len == 0 {
            return Some(None);
        }
        require(len <= local.0.length)?;
        let here = match local {
            (sge, Some(rights)) => self.home.pin_own(&sge, rights)?,
            (sge, None) => own_address(sge.addr)?,
        };
        let there = self.responder.guard.pin(&remote.0, remote.1)?;
        Some(Some(Span { here, there, len: len as usize }))
    }

    /// The span must be the last that was pinned, and for this operation.
    #[inline(always)]
    pub(super) fn apply(&self, span: Option<Span>, operation: Operation) -> Option<()> {
        let Some(span) = span else { return Some(()) };
        // SAFETY: `pin` has checked both ranges for this access, and they are still pinned. Inline
        // data is only read, and is readable during the post.
        require(unsafe { span.apply(operation, self.responder.guard) } == Ok(true))
    }

    #[inline(always)]
    pub(super) fn count_packets(&mut self, packets: u32) {
        let psn = self.qp.attributes.sq_psn.wrapping_add(packets);
        self.qp.attributes.sq_psn = psn;
        self.responder.expect_next(psn);
    }
}
