//! What a peer's message, or its death, does to an id.

use ib_cm::abi::{Address, ConnParam, EventKind, EventResp, Family, RejectReason, SockaddrIb};

use crate::cm::exchange::Exchange;
use crate::cm::ids::{Event, Id, Peer, Stage};
use crate::cm::links::LinkId;
use crate::cm::message::{IP_HEADER, Kind, Message, mirrored};

impl Exchange<'_> {
    pub(in crate::cm) fn receive(&mut self, link: LinkId, message: &Message) {
        if message.kind == Kind::REQUEST {
            return self.receive_request(link, message);
        } else if message.kind == Kind::NO_RESOURCES {
            let sent = self.ids.select(|id| id.peer.link == link && id.stage == Stage::RequestSent);
            let reason = RejectReason::NO_RESOURCES;
            return sent.into_iter().for_each(|number| self.rejected(number, reason, None));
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
                let agreed = ConnParam { retry_count: id.peer.param.retry_count, ..param };
                id.peer = Peer { link, id: message.from, param: agreed, psn: message.psn };
                let (stage, event) = match id.is_datagram() {
                    true => (Stage::Over, EventKind::ESTABLISHED),
                    false => (Stage::ReplyReceived, EventKind::CONNECT_RESPONSE),
                };
                let record = id.event(event, 0, ConnParam { retry_count: 0, ..param });
                self.enter(number, stage);
                self.ids.raise_with(number, EventResp { ece: message.ece, ..record });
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
            Some(it) if it.backlog > 0 && it.has_port_for(request) => it,
            refusing => {
                let reason = refusing
                    .map_or(RejectReason::INVALID_SERVICE_ID, |_| RejectReason::CONSUMER_DEFINED);
                let rejection = Message { reason, to: request.from, ..Message::of(Kind::REJECT) };
                return self.links.send(link, rejection);
            }
        };
        listener.backlog -= 1;
        let (uid, mut param) = (listener.uid, mirrored(request.param));
        let [source, destination] = if listener.is_by_gid() {
            // As in `cma_save_ib_info`, which takes them from the path. A lookup has none.
            let nobody = SockaddrIb { sib_family: Family::IB, ..SockaddrIb::default() };
            let own = SockaddrIb::service(listener.port.gid, request.service);
            let peer = SockaddrIb { sib_addr: own.sib_addr, sib_pkey: own.sib_pkey, ..nobody };
            match listener.is_datagram() {
                true => [listener.source, Some(nobody.into())],
                false => [Some(own.into()), Some(peer.into())],
            }
        } else {
            let data = param.data().get(IP_HEADER..).unwrap_or_default();
            param = param.with_data(data).unwrap_or(param);
            [request.destination, request.source].map(|it| it.get().map(Address::Ip))
        };
        let id = Id {
            channel: listener.channel,
            space: listener.space,
            qp_type: listener.qp_type,
            tos: listener.tos,
            port: listener.port,
            stage: Stage::RequestReceived,
            has_device: true,
            source,
            destination,
            peer: Peer { link, id: request.from, param, psn: request.psn },
            ..Id::default()
        };
        let record = id.event(EventKind::CONNECT_REQUEST, 0, param);
        let record = EventResp { uid, id: self.new_id(id), ece: request.ece, ..record };
        self.ids.queue(Event { id: request.to, group: None, record });
    }

    /// Does for a peer that has died what its kernel would have done: it destroys the peer's ids.
    pub(in crate::cm) fn lose(&mut self, link: LinkId) {
        for number in self.ids.select(|id| id.peer.link == link) {
            let id = self.ids.at(number);
            let (kind, reason) = match id.stage {
                Stage::Established | Stage::DisconnectSent => {
                    (Kind::DISCONNECT, RejectReason::default())
                }
                Stage::RequestReceived => (Kind::REJECT, RejectReason::TIMEOUT),
                _ => (Kind::REJECT, RejectReason::CONSUMER_DEFINED),
            };
            let message = Message { reason, to: number, from: id.peer.id, ..Message::of(kind) };
            self.receive(link, &message);
        }
    }
}
