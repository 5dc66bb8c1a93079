//! What a program says after the request: it accepts, rejects or disconnects.

use ib_cm::abi::{Accept, ConnParam, EventKind, RejectReason};
use ib_verbs::Result;

use crate::cm::exchange::Exchange;
use crate::cm::ids::Stage;
use crate::cm::message::refuse;
use crate::cm::message::{Kind, LOOKUP_REPLY_DATA, Message, REJECT_DATA, REPLY_DATA, padded};

impl Exchange<'_> {
    /// Accepts a request, or without valid parameters confirms a reply. A failure rejects it.
    pub(in crate::cm) fn accept(&mut self, number: u32, accept: Accept) -> Result<()> {
        let Accept { uid, conn_param: mut param, ece, .. } = accept;
        let id = self.ids.at(number);
        if !id.is_by_gid() {
            param.qkey = Default::default();
        }
        let (datagram, valid) = (id.is_datagram(), param.valid != 0);
        let reply = match id.stage {
            Stage::ReplyReceived if !valid => {
                self.tell(number, Message::of(Kind::READY), Stage::Established);
                return Ok(());
            }
            Stage::RequestReceived if datagram => padded(param, LOOKUP_REPLY_DATA),
            Stage::RequestReceived if valid => padded(param, REPLY_DATA),
            _ => refuse(libc::EINVAL),
        };
        let param =
            reply.inspect_err(|_| _ = self.reject(number, RejectReason::CONSUMER_DEFINED, &[]))?;
        let id = self.ids.at(number);
        let ConnParam { responder_resources, initiator_depth, .. } = param;
        id.peer.param = ConnParam { responder_resources, initiator_depth, ..id.peer.param };
        id.uid = if valid { uid } else { id.uid };
        let stage = if datagram { Stage::Over } else { Stage::ReplySent };
        self.tell(number, Message { param, ece, ..Message::of(Kind::REPLY) }, stage);
        Ok(())
    }

    pub(in crate::cm) fn reject(
        &mut self,
        number: u32,
        reason: RejectReason,
        data: &[u8],
    ) -> Result<()> {
        let id = self.ids.at(number);
        let is_open = (Stage::RequestSent..=Stage::ReplyReceived).contains(&id.stage);
        let Some(param) = ConnParam::default().with_data(data).filter(|_| is_open) else {
            return refuse(libc::EINVAL);
        };
        let param = padded(param, if id.is_datagram() { LOOKUP_REPLY_DATA } else { REJECT_DATA })?;
        self.tell(number, Message { reason, param, ..Message::of(Kind::REJECT) }, Stage::Over);
        Ok(())
    }

    /// Asks to disconnect, or answers the peer that has. At any other time it does nothing.
    pub(in crate::cm) fn disconnect(&mut self, number: u32) -> Result<()> {
        let (kind, stage) = match self.ids.at(number).stage {
            Stage::Established => (Kind::DISCONNECT, Stage::DisconnectSent),
            Stage::DisconnectReceived => (Kind::DISCONNECTED, Stage::TimeWait),
            Stage::Idle
            | Stage::Bound
            | Stage::ServiceResolved
            | Stage::AddressResolved
            | Stage::RouteResolved => {
                return refuse(libc::EINVAL);
            }
            _ => return Ok(()),
        };
        self.tell(number, Message::of(kind), stage);
        Ok(())
    }

    /// Takes a packet on the queue pair in place of the peer's confirmation.
    pub(in crate::cm) fn establish(&mut self, number: u32) -> Result<()> {
        match self.ids.at(number).stage {
            Stage::ReplySent => {
                self.conclude(number, Stage::Established, EventKind::ESTABLISHED, 0)
            }
            Stage::Established => return refuse(libc::EISCONN),
            _ => return refuse(libc::EINVAL),
        }
        Ok(())
    }

    pub(super) fn time_out(&mut self, number: u32) {
        match self.ids.at(number).stage {
            Stage::TimeWait => self.conclude(number, Stage::Over, EventKind::TIMEWAIT_EXIT, 0),
            Stage::DisconnectSent => {
                self.conclude(number, Stage::TimeWait, EventKind::DISCONNECTED, -libc::ETIMEDOUT)
            }
            _ => {
                let _ = self.reject(number, RejectReason::TIMEOUT, &[]);
                self.conclude(number, Stage::Over, EventKind::UNREACHABLE, -libc::ETIMEDOUT);
            }
        }
    }

    /// Tells an id's peer, if it has one, that the id is going away.
    pub(in crate::cm) fn hang_up(&mut self, number: u32) {
        let reason = match self.ids.at(number).stage {
            Stage::RequestSent => RejectReason::TIMEOUT,
            _ => RejectReason::CONSUMER_DEFINED,
        };
        let _ = self.reject(number, reason, &[]).or_else(|_| self.disconnect(number));
        self.enter(number, Stage::Over);
    }
}
