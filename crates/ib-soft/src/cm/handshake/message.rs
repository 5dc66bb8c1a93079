//! The messages that two ids exchange, and the form in which their parameters arrive.

use ib_cm::abi::{
    ConnParam, Ece, EventKind, EventResp, RejectReason, SockaddrIn6, UDP_QKEY, UdParam,
};
use ib_types::Psn;
use ib_verbs::{Path, QpType, Result};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::cm::ids::Id;
use crate::cm::refuse;
use crate::{LID, PORT};

// The private data of each message. Its receiver always sees this much.
pub(super) const REQUEST_DATA: u8 = 56;
pub(super) const REPLY_DATA: u8 = 196;
pub(super) const REJECT_DATA: u8 = 148;
pub(super) const LOOKUP_DATA: u8 = 180;
pub(super) const LOOKUP_REPLY_DATA: u8 = 136;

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
    pub(super) const NO_ROOM: Self = Self(7);
}

#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(in crate::cm) struct Message {
    pub(super) kind: Kind,
    pub(super) reason: RejectReason,
    /// The receiver's id: for a request the listener's, and 0 if the sender has yet to learn it.
    pub(super) to: u32,
    pub(super) from: u32,
    pub(super) qp_type: u32,
    pub(super) psn: Psn,
    pub(super) ece: Ece,
    pub(super) param: ConnParam,
    pub(super) source: SockaddrIn6,
    pub(super) destination: SockaddrIn6,
}

impl Message {
    pub(in crate::cm) fn no_room() -> Self {
        Self { kind: Kind::NO_ROOM, ..Self::default() }
    }
}

/// `param` as its receiver sees it, unless its data is longer than `room`.
pub(super) fn padded(mut param: ConnParam, room: u8) -> Result<ConnParam> {
    if param.private_data_len > room {
        return refuse(libc::EINVAL);
    }
    param.private_data[param.private_data_len.into()..].fill(0);
    param.private_data_len = room;
    (param.retry_count, param.rnr_retry_count) =
        (param.retry_count.min(7), param.rnr_retry_count.min(7));
    Ok(param)
}

/// What one end may ask for, the other must serve.
pub(super) fn mirrored(param: ConnParam) -> ConnParam {
    let (responder_resources, initiator_depth) = (param.initiator_depth, param.responder_resources);
    ConnParam { responder_resources, initiator_depth, valid: 0, ..param }
}

impl Id {
    pub(super) fn is_datagram(&self) -> bool {
        self.qp_type == QpType::UD
    }

    /// An event with the peer's parameters, in the form for this id's type.
    pub(super) fn event(&self, event: EventKind, status: i32, param: ConnParam) -> EventResp {
        let mut record = EventResp { event, status: status as u32, ..EventResp::default() };
        let ConnParam { qp_num, private_data, private_data_len, .. } = param;
        let data = UdParam { private_data, private_data_len, ..UdParam::default() };
        match (self.is_datagram(), event) {
            (false, _) => record.set_conn(param),
            (true, EventKind::ESTABLISHED) => {
                record.param = UdParam {
                    qp_num,
                    qkey: UDP_QKEY,
                    ah_attr: Path::new(PORT, LID).into(),
                    ..data
                };
            }
            (true, _) => record.param = data,
        }
        record
    }
}
