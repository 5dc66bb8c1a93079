//! The messages that two ids exchange, and the form in which their parameters arrive.

use std::time::Instant;

use ib_cm::abi::{ConnParam, Ece, RejectReason, SockaddrIn6};
use ib_cm::wire::{IpHeader, limits};
use ib_fabric::Turns;
use ib_types::{Psn, ServiceId};
use ib_verbs::{Error, Result};
use zerocopy::{FromBytes, Immutable, IntoBytes};

pub(super) const IP_HEADER: usize = size_of::<IpHeader>();

// The private data of each message, which in a request starts with the IP header.
pub(super) const REQUEST_DATA: u8 = (IP_HEADER + limits::CONNECT) as u8;
pub(super) const REPLY_DATA: u8 = limits::ACCEPT as u8;
pub(super) const REJECT_DATA: u8 = limits::REJECT as u8;
pub(super) const LOOKUP_DATA: u8 = (IP_HEADER + limits::LOOKUP) as u8;
pub(super) const LOOKUP_REPLY_DATA: u8 = limits::LOOKUP_REPLY as u8;

#[derive(Clone, Copy, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(transparent)]
pub(super) struct Kind(u16);

impl Kind {
    pub(super) const REQUEST: Self = Self(1);
    pub(super) const REPLY: Self = Self(2);
    pub(super) const READY: Self = Self(3);
    pub(super) const REJECT: Self = Self(4);
    pub(super) const DISCONNECT: Self = Self(5);
    pub(super) const DISCONNECTED: Self = Self(6);
    /// Rejects every request that has been sent on the link, unread.
    pub(super) const NO_RESOURCES: Self = Self(7);
}

#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Message {
    pub(super) kind: Kind,
    pub(super) reason: RejectReason,
    /// The receiver's id: for a request the listener's, and 0 if the sender has yet to learn it.
    pub(super) to: u32,
    pub(super) from: u32,
    /// For a request, the sender's member.
    pub(super) member: u32,
    pub(super) qp_type: u32,
    pub(super) psn: Psn,
    pub(super) ece: Ece,
    pub(super) param: ConnParam,
    /// For a request, the addresses of its IP header, with their scopes. They are zero without one.
    pub(super) source: SockaddrIn6,
    pub(super) destination: SockaddrIn6,
    pub(super) service: ServiceId,
}

impl Message {
    pub(super) fn of(kind: Kind) -> Self {
        Self { kind, ..Self::default() }
    }
}

/// A request that has found no listener yet, or no port to carry it there.
pub(super) struct Unsent {
    pub(super) request: Message,
    /// It looks for a listener until the fabric's processes have had these. A lookup does not.
    pub(super) turns: Option<Turns>,
    /// When it stops waiting for a port, as the kernel stops retransmitting.
    pub(super) expires: Instant,
}

pub(super) fn refuse<T>(errno: i32) -> Result<T> {
    Err(Error::from_errno(errno))
}

/// `param` as its receiver sees it, unless its data is longer than `most`.
pub(super) fn padded(mut param: ConnParam, most: u8) -> Result<ConnParam> {
    if param.private_data_len > most {
        return refuse(libc::EINVAL);
    }
    param.private_data[param.private_data_len.into()..].fill(0);
    param.private_data_len = most;
    (param.retry_count, param.rnr_retry_count) =
        (param.retry_count.min(7), param.rnr_retry_count.min(7));
    Ok(param)
}

/// What one end may ask for, the other must serve.
pub(super) fn mirrored(param: ConnParam) -> ConnParam {
    let (responder_resources, initiator_depth) = (param.initiator_depth, param.responder_resources);
    ConnParam { responder_resources, initiator_depth, valid: 0, ..param }
}
