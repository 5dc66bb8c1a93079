//! Send work requests, by address, key and handle.

use std::fmt;

use ib_types::{QKey, Qpn};

use crate::{Error, Handle, RemoteBuffer};
use ib_uverbs::abi::{Access, MwType, SendFlags, Sge, WcOpcode, WrOpcode};

/// What a send request does. A provider ignores the length of a [`RemoteBuffer`].
#[derive(Clone, Copy, Debug)]
pub enum Operation<'a> {
    /// Sends a message to the peer's next receive.
    Send,
    /// Writes to the peer's memory.
    Write(RemoteBuffer),
    /// Reads the peer's memory.
    Read(RemoteBuffer),
    /// Adds to a word of the peer's, and fetches what it held.
    FetchAdd {
        /// The word.
        target: RemoteBuffer,
        /// What to add.
        add: u64,
    },
    /// Replaces a word of the peer's if it is as expected, and fetches what it held.
    CompareSwap {
        /// The word.
        target: RemoteBuffer,
        /// What it must hold.
        expected: u64,
        /// What to store.
        new: u64,
    },
    /// Sends a datagram.
    Datagram {
        /// The address handle that leads to the destination.
        ah: Handle,
        /// Its queue pair.
        qpn: Qpn,
        /// Its key.
        qkey: QKey,
    },
    /// Points a memory window at a range. It takes no local memory.
    #[doc(alias = "ibv_bind_mw")]
    Bind(&'a Binding),
    /// Closes a local type 2 window. It takes no local memory.
    ///
    /// The window must be bound: Linux's rxe driver follows a null pointer if it is not. The safe
    /// `Window` of `ib-verbs` needs no such care.
    Invalidate {
        /// The window's key.
        rkey: u32,
    },
    /// Sends a message that closes a bound type 2 window of the peer's as it arrives.
    SendAndInvalidate {
        /// The window's key.
        rkey: u32,
    },
}

impl Operation<'_> {
    /// Whether it is a read or an atomic, which fills its local memory.
    #[inline]
    pub fn fetches(&self) -> bool {
        matches!(self, Self::Read(_) | Self::FetchAdd { .. } | Self::CompareSwap { .. })
    }

    /// The opcode that a completion reports for it.
    #[inline]
    pub fn completes_as(&self) -> WcOpcode {
        match self {
            Self::Send | Self::Datagram { .. } | Self::SendAndInvalidate { .. } => WcOpcode::SEND,
            Self::Bind(_) => WcOpcode::BIND_MW,
            Self::Invalidate { .. } => WcOpcode::LOCAL_INV,
            Self::Write(_) => WcOpcode::RDMA_WRITE,
            Self::Read(_) => WcOpcode::RDMA_READ,
            Self::FetchAdd { .. } => WcOpcode::FETCH_ADD,
            Self::CompareSwap { .. } => WcOpcode::COMP_SWAP,
        }
    }
}

/// What an [`Operation::Bind`] does.
#[derive(Clone, Copy, Debug)]
#[doc(alias = "ibv_mw_bind_info")]
pub struct Binding {
    /// The window.
    pub window: Handle,
    /// The window's type.
    pub kind: MwType,
    /// The window's key until now.
    pub old_rkey: u32,
    /// The region that it will look into.
    pub region: Handle,
    /// That region's local key.
    pub lkey: u32,
    /// The range, with the key that will open it.
    pub remote: RemoteBuffer,
    /// What peers may do.
    pub access: Access,
}

/// A request for a send queue.
#[derive(Clone, Copy, Debug)]
#[doc(alias = "ibv_send_wr")]
pub struct SendRequest<'a> {
    /// What its completion carries.
    pub id: u64,
    /// What it does.
    pub operation: Operation<'a>,
    /// The local memory. With [`SendFlags::INLINE`] the keys are ignored.
    pub sges: &'a [Sge],
    /// Immediate data for a send, a write or a datagram, in host order.
    pub immediate: Option<u32>,
    /// Its flags.
    pub flags: SendFlags,
}

impl<'a> SendRequest<'a> {
    /// A signalled request.
    #[inline]
    pub fn new(id: u64, operation: Operation<'a>, sges: &'a [Sge]) -> Self {
        Self { id, operation, sges, immediate: None, flags: SendFlags::SIGNALED }
    }

    /// Adds immediate data.
    #[inline]
    #[must_use]
    pub fn with_immediate(self, data: u32) -> Self {
        Self { immediate: Some(data), ..self }
    }

    /// Replaces the flags.
    #[inline]
    #[must_use]
    pub fn with_flags(self, flags: SendFlags) -> Self {
        Self { flags, ..self }
    }

    /// The opcode for the device.
    #[inline]
    pub fn opcode(&self) -> WrOpcode {
        match (self.operation, self.immediate) {
            (Operation::Send | Operation::Datagram { .. }, None) => WrOpcode::SEND,
            (Operation::Send | Operation::Datagram { .. }, Some(_)) => WrOpcode::SEND_WITH_IMM,
            (Operation::Write(_), None) => WrOpcode::RDMA_WRITE,
            (Operation::Write(_), Some(_)) => WrOpcode::RDMA_WRITE_WITH_IMM,
            (Operation::Read(_), _) => WrOpcode::RDMA_READ,
            (Operation::FetchAdd { .. }, _) => WrOpcode::ATOMIC_FETCH_AND_ADD,
            (Operation::CompareSwap { .. }, _) => WrOpcode::ATOMIC_CMP_AND_SWP,
            (Operation::Bind(_), _) => WrOpcode::BIND_MW,
            (Operation::Invalidate { .. }, _) => WrOpcode::LOCAL_INV,
            (Operation::SendAndInvalidate { .. }, _) => WrOpcode::SEND_WITH_INV,
        }
    }

    /// The total length of the local memory.
    #[inline]
    pub fn length(&self) -> u64 {
        self.sges.iter().map(|sge| u64::from(sge.length)).sum()
    }
}

/// A post that stopped part of the way through.
#[derive(Clone, Debug)]
pub struct Refusal {
    /// How many requests were accepted. The device will never see the others.
    pub accepted: usize,
    /// Why the next one was not.
    pub error: Error,
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        refusal.error
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} (after {} accepted)", self.error, self.accepted)
    }
}

impl std::error::Error for Refusal {}
