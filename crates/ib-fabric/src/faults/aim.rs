//! Which requests a fault is meant for.

use std::collections::BTreeSet;

use ib_provider::{Error, ErrorKind, Result};
use ib_types::Qpn;
use ib_uverbs::abi::{QpType, WrOpcode};

use crate::member::Member;
use crate::shared::Slot;

/// A sort of request to [aim a fault at](crate::Fault::opcode), with or without immediate data.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Opcode {
    /// A send or a datagram.
    Send,
    /// An RDMA write.
    Write,
    /// An RDMA read.
    Read,
    /// An atomic compare-and-swap.
    CompareSwap,
    /// An atomic fetch-and-add.
    FetchAdd,
}

impl Opcode {
    /// `None` for a request that sends no packet.
    fn of(opcode: WrOpcode) -> Option<Self> {
        Some(match opcode {
            WrOpcode::SEND | WrOpcode::SEND_WITH_IMM | WrOpcode::SEND_WITH_INV => Self::Send,
            WrOpcode::RDMA_WRITE | WrOpcode::RDMA_WRITE_WITH_IMM => Self::Write,
            WrOpcode::RDMA_READ => Self::Read,
            WrOpcode::ATOMIC_CMP_AND_SWP => Self::CompareSwap,
            WrOpcode::ATOMIC_FETCH_AND_ADD => Self::FetchAdd,
            _ => return None,
        })
    }
}

/// What faults know of a request that is being posted.
pub(crate) struct Posted {
    pub(crate) opcode: WrOpcode,
    pub(crate) transport: QpType,
    /// Its queue pair's place in the order of their creation, from 1.
    pub(crate) qp: u32,
    pub(crate) qpn: Qpn,
    pub(crate) peer: Slot,
    pub(crate) len: u32,
    /// The remote address of a read or a write.
    pub(crate) address: u64,
    /// The path's, in bytes.
    pub(crate) mtu: u32,
}

impl Posted {
    pub(super) fn opcode(&self) -> Option<Opcode> {
        Opcode::of(self.opcode)
    }

    pub(super) fn packets(&self) -> u32 {
        self.len.div_ceil(self.mtu)
    }

    /// The offsets at which its remote memory passes from one cache line to the next.
    pub(super) fn line_breaks(&self) -> impl ExactSizeIterator<Item = u32> {
        const LINE: u32 = 64;
        (LINE - self.address as u32 % LINE..self.len).step_by(LINE as usize)
    }
}

/// A request must meet each condition that is set.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Aim {
    pub(super) process: Option<String>,
    pub(super) peer: Option<String>,
    pub(super) qp: Option<u32>,
    pub(super) qpn: Option<u32>,
    pub(super) opcodes: BTreeSet<Opcode>,
}

impl Aim {
    pub(super) fn is_at_all(&self) -> bool {
        *self == Self::default()
    }

    /// Whether it tells one request to a peer from another.
    pub(super) fn picks_requests(&self) -> bool {
        self.qp.is_some() || self.qpn.is_some() || !self.opcodes.is_empty()
    }

    pub(super) fn is_at_process(&self, member: &Member) -> bool {
        self.process.as_ref().is_none_or(|name| member.is_called(member.slot(), name))
    }

    pub(super) fn is_at(&self, member: &Member, request: &Posted) -> bool {
        let has_opcode = |opcode| self.opcodes.contains(&opcode);
        self.is_at_process(member)
            && self.peer.as_ref().is_none_or(|name| member.is_called(request.peer, name))
            && self.qp.is_none_or(|qp| qp == request.qp)
            && self.qpn.is_none_or(|qpn| qpn == request.qpn.get())
            && (self.opcodes.is_empty() || request.opcode().is_some_and(has_opcode))
    }

    pub(super) fn check(&self) -> Result<()> {
        if self.qp == Some(0) {
            return Err(Error::invalid("queue pairs count from 1, in the order of their creation"));
        }
        self.process.iter().chain(&self.peer).try_for_each(|name| check_process(name))
    }
}

/// Fails unless `name` can be a process's name or its number.
pub(crate) fn check_process(name: &str) -> Result<()> {
    match name.parse::<u32>() {
        Ok(0) => Err(Error::invalid("processes count from 1, in the order in which they join")),
        Ok(_) => Ok(()),
        Err(_) => check_process_name(name),
    }
}

/// Fails unless faults can be [aimed](crate::Fault::process) at a process of this name.
pub(crate) fn check_process_name(name: &str) -> Result<()> {
    let is_plain = |it: char| it.is_alphanumeric() || "-_.+".contains(it);
    if !name.is_empty() && name.chars().all(is_plain) && name.parse::<u32>().is_err() {
        return Ok(());
    }
    let text = format!(
        "a process's name has letters, digits and any of -_.+ and is no number, unlike {name:?}"
    );
    Err(Error::new(ErrorKind::InvalidInput, text))
}
