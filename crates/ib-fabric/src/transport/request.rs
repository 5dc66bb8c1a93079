//! The work requests of a post, read where the client wrote them.

use ib_uverbs::abi::{SendFlags, SendWr, Sge, WcOpcode, WrOpcode};

/// A request for a send queue, with its scatter list.
#[derive(Clone, Copy)]
pub(crate) struct Post<'a> {
    pub(crate) wr: &'a SendWr,
    pub(crate) sges: &'a [Sge],
}

impl Post<'_> {
    /// The total length of the local memory.
    #[inline(always)]
    pub(super) fn len(self) -> u64 {
        match self.sges {
            [sge] => sge.length.into(),
            sges => sges.iter().map(|sge| u64::from(sge.length)).sum(),
        }
    }
}

/// The work requests of one post.
#[derive(Clone, Copy, Debug)]
pub struct Posts<'a> {
    /// The requests. They end early at one for which too few entries are left.
    pub requests: &'a [SendWr],
    /// Their scatter entries, of which each takes its `num_sge` in turn.
    pub sges: &'a [Sge],
}

impl<'a> Posts<'a> {
    /// The next request, and those after it.
    #[inline(always)]
    pub(super) fn split_first(self) -> Option<(Post<'a>, Self)> {
        let (wr, requests) = self.requests.split_first()?;
        let (own, sges) = self.sges.split_at_checked(wr.num_sge as usize)?;
        Some((Post { wr, sges: own }, Self { requests, sges }))
    }

    #[inline(always)]
    pub(crate) fn iter(mut self) -> impl Iterator<Item = Post<'a>> {
        std::iter::from_fn(move || {
            let post;
            (post, self) = self.split_first()?;
            Some(post)
        })
    }
}

#[inline(always)]
pub(super) fn is_atomic(opcode: WrOpcode) -> bool {
    matches!(opcode, WrOpcode::ATOMIC_CMP_AND_SWP | WrOpcode::ATOMIC_FETCH_AND_ADD)
}

/// Whether the request fills local memory.
#[inline(always)]
pub(super) fn fetches(opcode: WrOpcode) -> bool {
    opcode == WrOpcode::RDMA_READ || is_atomic(opcode)
}

#[inline(always)]
pub(super) fn takes_receive(opcode: WrOpcode) -> bool {
    matches!(opcode, WrOpcode::SEND | WrOpcode::SEND_WITH_IMM | WrOpcode::RDMA_WRITE_WITH_IMM)
}

#[inline(always)]
pub(super) fn is_solicited(wr: &SendWr) -> bool {
    wr.send_flags.contains(SendFlags::SOLICITED)
}

/// The opcode in the request's own completion.
#[inline(always)]
pub(super) fn completes_as(opcode: WrOpcode) -> WcOpcode {
    match opcode {
        WrOpcode::RDMA_WRITE | WrOpcode::RDMA_WRITE_WITH_IMM => WcOpcode::RDMA_WRITE,
        WrOpcode::RDMA_READ => WcOpcode::RDMA_READ,
        WrOpcode::ATOMIC_CMP_AND_SWP => WcOpcode::COMP_SWAP,
        WrOpcode::ATOMIC_FETCH_AND_ADD => WcOpcode::FETCH_ADD,
        _ => WcOpcode::SEND,
    }
}
