//! Making a request, and finding its listener.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::{Duration, Instant};

use ib_cm::abi::{Address, ConnParam, Connect, RejectReason};
use ib_cm::wire::IpHeader;
use ib_fabric::ports::{Claim, Ports};
use ib_fabric::{ConnectFault, Injector, MemberId, Turns};
use ib_types::QKey;
use ib_verbs::Result;
use zerocopy::IntoBytes;

use super::stages::ANSWER_TIME;
use crate::cm::exchange::Exchange;
use crate::cm::ids::{Peer, Stage};
use crate::cm::links::LinkId;
use crate::cm::message::{Kind, LOOKUP_DATA, Message, REQUEST_DATA, Unsent, padded, refuse};

/// How often an [`Unsent`] request looks for its listener.
const LOOK_AGAIN: Duration = Duration::from_millis(2);

/// Whoever listens at an id's destination.
#[derive(Clone, Copy)]
struct Listener {
    link: LinkId,
    owner: MemberId,
    number: u32,
    adapter: u8,
}

/// `param` as it travels, unless that is too long. By GID the header is the program's affair.
fn with_header(param: ConnParam, source: Address, destination: Address) -> Option<ConnParam> {
    let Address::Ip(source) = source else { return Some(param) };
    // A service that was looked up has no IP address.
    let (v4, v6) = (Ipv4Addr::UNSPECIFIED.into(), Ipv6Addr::UNSPECIFIED.into());
    let ip = destination.to_ip().map_or(if source.is_ipv4() { v4 } else { v6 }, |it| it.ip());
    let data = [IpHeader::new(source, ip)?.as_bytes(), param.data()].concat();
    ConnParam { qkey: QKey::default(), ..param }.with_data(&data)
}

impl Exchange<'_> {
    pub(in crate::cm) fn connect(
        &mut self,
        number: u32,
        connect: Connect,
        faults: &Injector,
    ) -> Result<()> {
        let (member, id) = (self.member, self.ids.at(number));
        let (Stage::RouteResolved, Some(source), Some(destination)) =
            (id.stage, id.source, id.destination)
        else {
            return refuse(libc::EINVAL);
        };
        let is_lookup = id.is_datagram();
        let Some(param) = with_header(connect.conn_param, source, destination) else {
            return refuse(libc::EINVAL);
        };
        let param = padded(param, if is_lookup { LOOKUP_DATA } else { REQUEST_DATA })?;
        let service = destination.to_ib().map(|it| it.sib_sid);
        let service = service.unwrap_or(id.space.service_id(destination.port()));
        let ips = source.to_ip().zip(destination.to_ip()).or_else(|| {
            let (source, ip) = IpHeader::split(param.data())?.0.addresses()?;
            Some((source, SocketAddr::new(ip, service.port())))
        });
        let (source, destination) = ips.map(|it| (it.0.into(), it.1.into())).unwrap_or_default();
        let request = Message {
            kind: Kind::REQUEST,
            from: number,
            member: member.id().0,
            qp_type: id.qp_type.0.into(),
            psn: id.psn,
            ece: connect.ece,
            param,
            source,
            destination,
            service,
            ..Message::default()
        };
        let listener = self.find_listener(&request)?;
        // A lookup that nobody serves is no attempt to connect: hosts are probed with those.
        let is_probe = is_lookup && listener.is_none();
        let fault = (!is_probe).then(|| faults.next_connection(member)).flatten();
        // Until the reply, its own numbers stand for what is agreed.
        self.ids.at(number).peer = Peer { param, ..Peer::default() };
        self.enter(number, Stage::RequestSent);
        match fault {
            Some(ConnectFault::Timeout) => self.time_out(number),
            Some(ConnectFault::Rejection) => {
                self.rejected(number, RejectReason::CONSUMER_DEFINED, None)
            }
            None => {
                // Programs agree to connect, and then one end listens just as the other calls.
                let turns = (!is_lookup).then(|| member.turns());
                let expires = Instant::now() + ANSWER_TIME;
                self.deliver(number, Unsent { request, turns, expires }, listener);
            }
        }
        Ok(())
    }

    /// Ends the stages whose time is up.
    pub(in crate::cm) fn expire(&mut self) {
        while let Some((_, number)) =
            self.ids.next_deadline().filter(|(at, _)| *at <= Instant::now())
        {
            match self.ids.at(number).unsent.take() {
                Some(unsent) => self.resend(number, *unsent),
                None => self.time_out(number),
            }
        }
    }

    /// Looks for an unsent request's listener once more.
    fn resend(&mut self, number: u32, unsent: Unsent) {
        self.enter(number, Stage::RequestSent);
        let listener = self.find_listener(&unsent.request).ok().flatten();
        self.deliver(number, unsent, listener);
    }

    fn find_listener(&mut self, request: &Message) -> Result<Option<Listener>> {
        let (member, service) = (self.member, request.service);
        // No port space has these bits, and a header of an unknown version reaches nobody.
        if service.get() >> 32 != 0 || request.param.private_data[0] != 0 {
            return Ok(None);
        }
        let ip = request.destination.get().map(|it| it.ip());
        let listener = Ports::lock(member)?.listener(service.port_space(), service.port(), ip);
        let Some((owner, Claim { id: number, adapter, .. })) = listener else { return Ok(None) };
        let link = self.links.reach(member.id(), owner).map_err(ib_sys::Error::from)?;
        Ok(link.map(|link| Listener { link, owner, number, adapter }))
    }

    fn deliver(&mut self, number: u32, mut unsent: Unsent, listener: Option<Listener>) {
        let (member, now) = (self.member, Instant::now());
        let adapter = self.ids.at(number).port.adapter;
        let to = listener.map_or((member.id(), adapter), |it| (it.owner, it.adapter));
        let has_way = member.has_link_to(adapter, to) && self.ids.at(number).is_on_the_fabric();
        match listener {
            _ if !has_way && now >= unsent.expires => self.time_out(number),
            Some(Listener { link, number: to, .. }) if has_way => {
                self.ids.at(number).peer.link = link;
                self.links.send(link, Message { to, ..unsent.request });
            }
            None if has_way && unsent.turns.is_none() => {
                // The kernel's CM knows the service, and it is rdma_cm that finds no listener.
                let service = unsent.request.service;
                let is_served = self.ids.at(number).is_by_gid()
                    && Ports::lock(member)
                        .is_ok_and(|it| it.has_listener(service.port_space(), service.port()));
                let (served, unserved) =
                    (RejectReason::CONSUMER_DEFINED, RejectReason::INVALID_SERVICE_ID);
                self.rejected(number, if is_served { served } else { unserved }, None);
            }
            // A process may have listened and gone to sleep since the last look.
            None if has_way && !unsent.turns.as_mut().is_some_and(Turns::are_owed) => {
                self.resend(number, Unsent { turns: None, ..unsent });
            }
            _ => {
                self.ids.at(number).unsent = Some(Box::new(unsent));
                self.ids.advance(number, Stage::RequestSent, Some(now + LOOK_AGAIN));
                self.links.wake();
            }
        }
    }
}
