//! The work requests of a post, read where the client wrote them.

use ib_uverbs::abi::{Access, SendFlags, SendWr, Sge, WcOpcode, WcStatus, WrOpcode};
use zerocopy::transmute;

/// A request for a send queue, with its scatter list.
#[derive(Clone, Copy)]
pub(crate) struct Post<'a> {
    pub(crate) wr: &'a SendWr,
    pub(crate) sges: &'a [Sge],
}

impl Post<'_> {
    /// Whether its entries hold plain addresses and no keys, or, for a fetch, only a length.
    #[inline(always)]
    pub(super) fn is_inline(self) -> bool {
        self.wr.send_flags.contains(SendFlags::INLINE)
    }

    /// The total length of the local memory.
    #[inline(always)]
    pub(super) fn len(self) -> u64 {
        match self.sges {
            [sge] => sge.length.into(),
            sges => sges.iter().map(|sge| u64::from(sge.length)).sum(),
        }
    }
}

/// The opcode of a request that moves nothing and ends with the status in its `ex`.
pub(super) const DECIDED: WrOpcode = WrOpcode(u32::MAX);

/// A request that does nothing but end with `status` in its turn: a NOP, or a malformed WQE.
pub fn decided(status: WcStatus) -> SendWr {
    SendWr { opcode: DECIDED, ex: transmute!(status), ..SendWr::default() }
}

/// What a `BIND_MW` request does, which the kernel's record has no room for. The request's one
/// scatter entry is the range of a region to open; with none, it closes the window.
#[derive(Clone, Copy, Debug)]
pub struct Bind {
    /// The window's key from now on. Only its lowest byte may differ from the one until now.
    pub key: u32,
    /// The address by which peers name the first byte.
    pub iova: u64,
    /// What they may do.
    pub access: Access,
}

impl Bind {
    /// The request.
    pub fn request(self) -> SendWr {
        let mut wr = SendWr { opcode: WrOpcode::BIND_MW, ..SendWr::default() };
        wr.set_atomic(self.iova, self.key, self.access.bits().into(), 0);
        wr
    }

    pub(super) fn of(wr: &SendWr) -> Self {
        let (fields, access) = (wr.atomic(), wr.atomic().compare_add as u32);
        Self {
            key: fields.rkey,
            iova: fields.remote_addr,
            access: Access::from_bits_retain(access),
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

/// Whether it is a send, a write, a read or an atomic, with or without immediate data.
#[inline(always)]
pub(crate) fn is_basic(opcode: WrOpcode) -> bool {
    opcode.0 <= WrOpcode::ATOMIC_FETCH_AND_ADD.0
}

/// Whether the request sends no packet.
pub(crate) fn is_local(opcode: WrOpcode) -> bool {
    matches!(opcode, WrOpcode::BIND_MW | WrOpcode::LOCAL_INV | DECIDED)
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
