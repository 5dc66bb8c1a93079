//! Connecting and disconnecting: the InfiniBand CM's messages, and the events that they cause.

use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, Instant};

use ib_cm::abi::{
    ConnParam, Ece, EventKind, EventResp, RejectReason, SidrStatus, SockaddrIn6, UDP_QKEY, UdParam,
};
use ib_types::Psn;
use ib_verbs::{Path, QpType, Result};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::ids::{Event, Id, Peer, Stage};
use super::links::LinkId;
use super::ports::Ports;
use super::{Exchange, refuse};
use crate::faults::Refusal;
use crate::{LID, PORT};

/// How long a message may go unanswered. The kernel's retries take a little over a minute too.
const ANSWER_TIME: Duration = Duration::from_secs(70);
const TIME_WAIT: Duration = Duration::from_millis(100);
/// How long an [`Unsent`] request looks for its listener, and how often.
const GRACE: Duration = Duration::from_secs(5);
const LOOK_AGAIN: Duration = Duration::from_millis(2);

// The private data of each message. Its receiver always sees this much.
const REQUEST_DATA: u8 = 56;
const REPLY_DATA: u8 = 196;
const REJECT_DATA: u8 = 148;
const LOOKUP_DATA: u8 = 180;
const LOOKUP_REPLY_DATA: u8 = 136;

#[derive(Clone, Copy, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(transparent)]
struct Kind(u16);

impl Kind {
    const REQUEST: Self = Self(1);
    const REPLY: Self = Self(2);
    const READY: Self = Self(3);
    const REJECT: Self = Self(4);
    const DISCONNECT: Self = Self(5);
    const DISCONNECTED: Self = Self(6);
}

#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Message {
    kind: Kind,
    reason: RejectReason,
    /// The receiver's id: for a request the listener's, and 0 if the sender has yet to learn it.
    to: u32,
    from: u32,
    qp_type: u32,
    psn: Psn,
    ece: Ece,
    param: ConnParam,
    source: SockaddrIn6,
    destination: SockaddrIn6,
}

/// A request that has found no listener yet.
pub(super) struct Unsent {
    request: Message,
    until: Instant,
}

/// `param` as its receiver sees it, unless its data is longer than `room`.
fn padded(mut param: ConnParam, room: u8) -> Result<ConnParam> {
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
fn mirrored(param: ConnParam) -> ConnParam {
    let (responder_resources, initiator_depth) = (param.initiator_depth, param.responder_resources);
    ConnParam { responder_resources, initiator_depth, valid: 0, ..param }
}

impl Id {
    fn is_datagram(&self) -> bool {
        self.qp_type == QpType::UD
    }

    /// An event with the peer's parameters, in the form for this id's type.
    fn event(&self, event: EventKind, status: i32, param: ConnParam) -> EventResp {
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

impl Exchange<'_> {
    /// Sends a message to an id's peer, and moves the id to `stage`.
    fn tell(&mut self, number: u32, message: Message, stage: Stage) {
        let id = self.ids.at(number);
        self.links
            .send(id.peer.link, Message { to: id.peer.id, from: number, psn: id.psn, ..message });
        self.enter(number, stage);
    }

    fn enter(&mut self, number: u32, stage: Stage) {
        let lasts = match stage {
            Stage::RequestSent | Stage::ReplySent | Stage::DisconnectSent => Some(ANSWER_TIME),
            Stage::TimeWait => Some(TIME_WAIT),
            _ => None,
        };
        self.ids.advance(number, stage, lasts.map(|lasts| Instant::now() + lasts));
        if lasts.is_some() && self.ids.next_deadline().is_some_and(|(_, first)| first == number) {
            self.links.wake();
        }
    }

    pub(super) fn new_id(&mut self, id: Id) -> u32 {
        let number = self.ids.next_number();
        let psn = Psn::default().wrapping_add(RandomState::new().hash_one(number) as u32);
        self.ids.all.insert(number, Id { psn, ..id });
        number
    }

    pub(super) fn connect(&mut self, number: u32, param: ConnParam, ece: Ece) -> Result<()> {
        let (node, id) = (self.node, self.ids.at(number));
        let (Stage::RouteResolved, Some(source), Some(destination)) =
            (id.stage, id.source, id.destination)
        else {
            return refuse(libc::EINVAL);
        };
        let param = padded(param, if id.is_datagram() { LOOKUP_DATA } else { REQUEST_DATA })?;
        let request = Message {
            kind: Kind::REQUEST,
            from: number,
            qp_type: id.qp_type.0.into(),
            psn: id.psn,
            ece,
            param,
            source: source.into(),
            destination: destination.into(),
            ..Message::default()
        };
        let listener = self.find_listener(number)?;
        let fault =
            node.faults.next_connection().or((!node.port_is_active()).then_some(Refusal::Timeout));
        // Until the reply, its own numbers stand for what is agreed.
        self.ids.at(number).peer = Peer { param, ..Peer::default() };
        self.enter(number, Stage::RequestSent);
        match fault {
            Some(Refusal::Timeout) => self.time_out(number),
            Some(Refusal::Rejection) => self.rejected(number, RejectReason::CONSUMER_DEFINED, None),
            None => {
                let is_connected =
                    || self.ids.all.values().any(|id| id.stage == Stage::Established);
                let waits = listener.is_none() && node.is_patient() && is_connected();
                let until = Instant::now() + if waits { GRACE } else { Duration::ZERO };
                self.deliver(number, Unsent { request, until }, listener);
            }
        }
        Ok(())
    }

    /// The link to whoever listens at an id's destination, and the listener's number there.
    fn find_listener(&mut self, number: u32) -> Result<Option<(LinkId, u32)>> {
        let (node, id) = (self.node, self.ids.at(number));
        let ports = Ports::lock(node)?;
        let listener = id.destination.and_then(|destination| ports.listener(id.space, destination));
        drop(ports);
        let Some((member, to)) = listener else { return Ok(None) };
        Ok(self.links.reach(node.id, member)?.map(|link| (link, to)))
    }

    fn deliver(&mut self, number: u32, unsent: Unsent, listener: Option<(LinkId, u32)>) {
        match listener {
            Some((link, to)) => {
                self.ids.at(number).peer.link = link;
                self.links.send(link, Message { to, ..unsent.request });
            }
            None if Instant::now() < unsent.until => {
                self.ids.at(number).unsent = Some(Box::new(unsent));
                self.ids.advance(number, Stage::RequestSent, Some(Instant::now() + LOOK_AGAIN));
                self.links.wake();
            }
            None => self.rejected(number, RejectReason::INVALID_SERVICE_ID, None),
        }
    }

    /// Accepts a request, or without valid parameters confirms a reply. A failure rejects it.
    pub(super) fn accept(
        &mut self,
        number: u32,
        uid: u64,
        param: ConnParam,
        ece: Ece,
    ) -> Result<()> {
        let id = self.ids.at(number);
        let (datagram, valid) = (id.is_datagram(), param.valid != 0);
        let reply = match id.stage {
            Stage::ReplyReceived if !valid => {
                self.tell(
                    number,
                    Message { kind: Kind::READY, ..Message::default() },
                    Stage::Established,
                );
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
        self.tell(number, Message { kind: Kind::REPLY, param, ece, ..Message::default() }, stage);
        Ok(())
    }

    pub(super) fn reject(&mut self, number: u32, reason: RejectReason, data: &[u8]) -> Result<()> {
        let id = self.ids.at(number);
        let param = ConnParam::default().with_data(data);
        let (
            Stage::RequestSent | Stage::RequestReceived | Stage::ReplySent | Stage::ReplyReceived,
            Some(param),
        ) = (id.stage, param)
        else {
            return refuse(libc::EINVAL);
        };
        let param = padded(param, if id.is_datagram() { LOOKUP_REPLY_DATA } else { REJECT_DATA })?;
        self.tell(
            number,
            Message { kind: Kind::REJECT, reason, param, ..Message::default() },
            Stage::Over,
        );
        Ok(())
    }

    /// Asks to disconnect, or answers the peer that has. At any other time it does nothing.
    pub(super) fn disconnect(&mut self, number: u32) -> Result<()> {
        let (kind, stage) = match self.ids.at(number).stage {
            Stage::Established => (Kind::DISCONNECT, Stage::DisconnectSent),
            Stage::DisconnectReceived => (Kind::DISCONNECTED, Stage::TimeWait),
            Stage::Idle | Stage::Bound | Stage::AddressResolved | Stage::RouteResolved => {
                return refuse(libc::EINVAL);
            }
            _ => return Ok(()),
        };
        self.tell(number, Message { kind, ..Message::default() }, stage);
        Ok(())
    }

    /// Takes a packet on the queue pair in place of the peer's confirmation.
    pub(super) fn establish(&mut self, number: u32) -> Result<()> {
        match self.ids.at(number).stage {
            Stage::ReplySent => {
                self.conclude(number, Stage::Established, EventKind::ESTABLISHED, 0)
            }
            Stage::Established => return refuse(libc::EISCONN),
            _ => return refuse(libc::EINVAL),
        }
        Ok(())
    }

    /// Tells an id's peer, if it has one, that the id is going away.
    pub(super) fn hang_up(&mut self, number: u32) {
        let reason = match self.ids.at(number).stage {
            Stage::RequestSent => RejectReason::TIMEOUT,
            _ => RejectReason::CONSUMER_DEFINED,
        };
        let _ = self.reject(number, reason, &[]).or_else(|_| self.disconnect(number));
        self.enter(number, Stage::Over);
    }

    fn conclude(&mut self, number: u32, stage: Stage, event: EventKind, status: i32) {
        self.enter(number, stage);
        self.ids.raise(number, event, status);
    }

    fn rejected(&mut self, number: u32, reason: RejectReason, param: Option<ConnParam>) {
        let id = self.ids.at(number);
        let lookup = if reason == RejectReason::INVALID_SERVICE_ID {
            SidrStatus::UNSUPPORTED
        } else {
            SidrStatus::REJECT
        };
        let (event, status, private_data_len) = match id.is_datagram() {
            true => (EventKind::UNREACHABLE, lookup.0.into(), LOOKUP_REPLY_DATA),
            false => (EventKind::REJECTED, reason.0.into(), REJECT_DATA),
        };
        let record =
            id.event(event, status, ConnParam { private_data_len, ..param.unwrap_or_default() });
        self.enter(number, Stage::Over);
        self.ids.raise_with(number, record);
    }

    pub(super) fn receive(&mut self, link: LinkId, message: &Message) {
        if message.kind == Kind::REQUEST {
            return self.receive_request(link, message);
        }
        let is_peer = |id: &Id| {
            id.peer.link == link && (id.peer.id == message.from || id.stage == Stage::RequestSent)
        };
        let number = match message.to {
            0 => self.ids.select(|id| id.peer.link == link && id.peer.id == message.from).pop(),
            to => self.ids.all.get(&to).is_some_and(is_peer).then_some(to),
        };
        let Some(number) = number else { return };
        let id = self.ids.at(number);
        match (message.kind, id.stage) {
            (Kind::REPLY, Stage::RequestSent) => {
                let param = mirrored(message.param);
                let retry_count = id.peer.param.retry_count;
                id.peer = Peer {
                    link,
                    id: message.from,
                    param: ConnParam { retry_count, ..param },
                    psn: message.psn,
                };
                let (stage, event) = match id.is_datagram() {
                    true => (Stage::Over, EventKind::ESTABLISHED),
                    false => (Stage::ReplyReceived, EventKind::CONNECT_RESPONSE),
                };
                let record = EventResp {
                    ece: message.ece,
                    ..id.event(event, 0, ConnParam { retry_count: 0, ..param })
                };
                self.enter(number, stage);
                self.ids.raise_with(number, record);
            }
            (Kind::READY, Stage::ReplySent) => _ = self.establish(number),
            (Kind::REJECT, stage) if (Stage::RequestSent..=Stage::Established).contains(&stage) => {
                self.rejected(number, message.reason, Some(message.param));
            }
            (Kind::DISCONNECT, Stage::ReplySent | Stage::Established) => {
                self.conclude(number, Stage::DisconnectReceived, EventKind::DISCONNECTED, 0);
            }
            // Two requests that cross answer each other.
            (Kind::DISCONNECT | Kind::DISCONNECTED, Stage::DisconnectSent) => {
                self.conclude(number, Stage::TimeWait, EventKind::DISCONNECTED, 0);
            }
            _ => {}
        }
    }

    fn receive_request(&mut self, link: LinkId, request: &Message) {
        let listening = |id: &&mut Id| {
            id.stage == Stage::Listening && u32::from(id.qp_type.0) == request.qp_type
        };
        let listener = match self.ids.all.get_mut(&request.to).filter(listening) {
            Some(listener) if listener.backlog > 0 => listener,
            refusing => {
                let reason = refusing
                    .map_or(RejectReason::INVALID_SERVICE_ID, |_| RejectReason::CONSUMER_DEFINED);
                return self.links.send(
                    link,
                    Message { kind: Kind::REJECT, reason, to: request.from, ..Message::default() },
                );
            }
        };
        listener.backlog -= 1;
        let (uid, param) = (listener.uid, mirrored(request.param));
        let id = Id {
            channel: listener.channel,
            space: listener.space,
            qp_type: listener.qp_type,
            tos: listener.tos,
            stage: Stage::RequestReceived,
            has_device: true,
            source: request.destination.get(),
            destination: request.source.get(),
            peer: Peer { link, id: request.from, param, psn: request.psn },
            ..Id::default()
        };
        let record = id.event(EventKind::CONNECT_REQUEST, 0, param);
        let record = EventResp { uid, id: self.new_id(id), ece: request.ece, ..record };
        self.ids.queue(Event { id: request.to, group: None, record });
    }

    /// Does for a peer that has died what its kernel would have done: it destroys the peer's ids.
    pub(super) fn lose(&mut self, link: LinkId) {
        for number in self.ids.select(|id| id.peer.link == link) {
            let id = self.ids.at(number);
            let (kind, reason) = match id.stage {
                Stage::Established | Stage::DisconnectSent => {
                    (Kind::DISCONNECT, RejectReason::default())
                }
                Stage::RequestReceived => (Kind::REJECT, RejectReason::TIMEOUT),
                _ => (Kind::REJECT, RejectReason::CONSUMER_DEFINED),
            };
            let message =
                Message { kind, reason, to: number, from: id.peer.id, ..Message::default() };
            self.receive(link, &message);
        }
    }

    /// Ends the stages whose time is up.
    pub(super) fn expire(&mut self) {
        while let Some((_, number)) =
            self.ids.next_deadline().filter(|(at, _)| *at <= Instant::now())
        {
            if let Some(unsent) = self.ids.at(number).unsent.take() {
                self.enter(number, Stage::RequestSent);
                let listener = self.find_listener(number).ok().flatten();
                self.deliver(number, *unsent, listener);
            } else {
                self.time_out(number);
            }
        }
    }

    fn time_out(&mut self, number: u32) {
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

    pub(super) fn remove_device(&mut self) {
        for number in self.ids.select(|id| id.has_device && id.stage != Stage::Removed) {
            self.conclude(number, Stage::Removed, EventKind::DEVICE_REMOVAL, 0);
        }
    }
}
