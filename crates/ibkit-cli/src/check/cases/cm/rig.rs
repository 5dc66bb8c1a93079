//! Ids on the device under test, driven one step at a time.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::Duration;

use ibkit::cm::abi::{self, ConnParam, CreateId, EventResp, GetEvent};
use ibkit::cm::codec::{Command, MAX_COMMAND_LEN};
use ibkit::cm::{Channel, Event, EventKind, Id, Manager, Params, PortSpace};
use ibkit::soft::Fabric;
use ibkit::verbs::Connection;
use ibkit::{Device, Qpn};
use nix::ifaddrs::getifaddrs;

use super::super::prelude::*;
use crate::check::departures::Driver;

/// The connection manager, and an address of this machine that leads to the device.
pub(super) struct Rig {
    pub(super) manager: Manager,
    pub(super) ip: IpAddr,
    fabric: Option<Fabric>,
}

/// An id with its queue pair.
pub(super) struct Side {
    pub(super) id: Id,
    pub(super) qp: Connection,
}

impl Rig {
    /// Skips the case if the device has no connection manager.
    pub(super) fn new(t: &Test) -> Outcome<Self> {
        let embedded = t.subject.platform.driver == Driver::Embedded;
        let fabric = embedded.then(Fabric::private).transpose()?;
        let manager = manager(fabric.as_ref(), &t.subject.device)
            .map_err(|error| Stop::Skipped(error.to_string()))?;
        let leads_here = |ip: &IpAddr| {
            let route = manager.create_id(PortSpace::TCP).and_then(|id| {
                id.bind(SocketAddr::new(*ip, 0))?;
                id.route()
            });
            route.is_ok_and(|it| it.device.is_some_and(|(guid, _)| guid == t.device.node_guid))
        };
        let mut ips =
            getifaddrs()?.filter_map(|it| Some(it.address?.as_sockaddr_in()?.ip().into()));
        let ip = ips.find(leads_here).or(embedded.then_some(Ipv4Addr::LOCALHOST.into()));
        let reason = "the connection manager has no IPv4 address on the device";
        Ok(Self { ip: ip.ok_or_else(|| Stop::Skipped(reason.into()))?, manager, fabric })
    }

    /// The same for a forked child.
    pub(super) fn afresh(&self, t: &Test) -> Outcome<Self> {
        let manager = manager(self.fabric.as_ref(), &t.subject.device)?;
        Ok(Self { manager, ip: self.ip, fabric: None })
    }

    pub(super) fn id(&self, space: PortSpace) -> Outcome<Id> {
        Ok(self.manager.create_id(space)?)
    }

    /// An id on a free port, which does not listen.
    pub(super) fn bound(&self, space: PortSpace) -> Outcome<(Id, SocketAddr)> {
        let id = self.id(space)?;
        id.bind(SocketAddr::new(self.ip, 0))?;
        let port = port_of(&id)?;
        Ok((id, SocketAddr::new(self.ip, port)))
    }

    pub(super) fn listener(&self, space: PortSpace) -> Outcome<(Id, SocketAddr)> {
        let (id, address) = self.bound(space)?;
        id.listen(0)?;
        Ok((id, address))
    }

    /// An id that is ready to connect to `address`.
    pub(super) fn client(&self, space: PortSpace, address: SocketAddr) -> Outcome<Side> {
        let id = self.id(space)?;
        id.resolve_address(None, address, PATIENCE)?;
        next(&id, EventKind::ADDR_RESOLVED, 0)?;
        id.resolve_route(PATIENCE)?;
        next(&id, EventKind::ROUTE_RESOLVED, 0)?;
        Side::new(id)
    }

    /// The listener's next request, with its id on a channel of its own.
    pub(super) fn request(&self, listener: &Id) -> Outcome<(Id, Event)> {
        let mut event = next(listener, EventKind::CONNECT_REQUEST, 0)?;
        same("whose request it is", event.id(), listener.key())?;
        let mut id = event.take_request().ok_or(Stop::Failed("the request has no id".into()))?;
        id.migrate(&self.manager.create_channel()?)?;
        Ok((id, event))
    }

    /// A client that has asked with this private data, and the id and event of its request.
    pub(super) fn asked(&self, space: PortSpace, data: &[u8]) -> Outcome<(Side, Id, Event)> {
        let (listener, address) = self.listener(space)?;
        let client = self.client(space, address)?;
        client.id.connect(&client.params().with_data(data))?;
        let (server, request) = self.request(&listener)?;
        Ok((client, server, request))
    }

    /// A client and a server that are connected.
    pub(super) fn connected(&self) -> Outcome<(Side, Side)> {
        let (client, server, _) = self.asked(PortSpace::TCP, &[])?;
        let server = Side::accept(server, &[])?;
        client.confirm()?;
        next(&server.id, EventKind::ESTABLISHED, 0)?;
        Ok((client, server))
    }
}

fn manager(fabric: Option<&Fabric>, device: &Device) -> ibkit::Result<Manager> {
    fabric.map_or_else(|| Manager::kernel(vec![device.clone()]), |it| Ok(it.manager()))
}

impl Side {
    pub(super) fn new(id: Id) -> Outcome<Self> {
        let qp = id.pd()?.create_connection(&id.qp_options()?.send_depth(4).recv_depth(4))?;
        Ok(Self { id, qp })
    }

    pub(super) fn accept(id: Id, data: &[u8]) -> Outcome<Self> {
        let side = Self::new(id)?;
        side.id.ready(&side.qp)?;
        side.id.accept(&side.params().with_data(data))?;
        Ok(side)
    }

    /// Waits for the server's response, and completes the connection.
    pub(super) fn confirm(&self) -> Outcome<Event> {
        let response = next(&self.id, EventKind::CONNECT_RESPONSE, 0)?;
        self.id.ready(&self.qp)?;
        self.id.establish()?;
        Ok(response)
    }

    pub(super) fn params(&self) -> Params<'static> {
        Params::new(self.qp.number())
    }

    pub(super) fn state(&self) -> Outcome<QpState> {
        Ok(self.qp.query()?.state)
    }
}

pub(super) fn port_of(id: &Id) -> Outcome<u16> {
    Ok(id.route()?.source.map_or(0, |it| it.port()))
}

/// The next event on the id's channel, which must be of this kind and status.
#[track_caller]
pub(super) fn next(id: &Id, kind: EventKind, status: i32) -> Outcome<Event> {
    let event = id.channel().next_event(PATIENCE)?;
    same("the event", event.as_ref().map(|it| (it.kind(), it.status())), Some((kind, status)))?;
    event.ok_or(Stop::Failed("no event".into()))
}

/// Fails if the id's channel has an event, or gets one soon.
#[track_caller]
pub(super) fn quiet(t: &Test, id: &Id) -> Outcome {
    t.pause();
    same("the event", id.channel().next_event(Duration::ZERO)?.map(|it| it.kind()), None)
}

/// `len` bytes, none of which is zero.
pub(super) fn data(len: usize) -> Vec<u8> {
    (1..=255).take(len).collect()
}

/// Fails unless the event has the [`data`] of `len`, and zeroes up to `padded`.
#[track_caller]
pub(super) fn carries(event: &Event, len: usize, padded: usize) -> Outcome {
    let mut expected = data(len);
    expected.resize(padded, 0);
    same_bytes("the private data", event.private_data(), &expected)
}

/// An id that takes commands unchecked, to see what the device makes of those that the library
/// would refuse.
pub(super) struct RawId {
    channel: Box<dyn Channel>,
    pub(super) id: u32,
}

impl RawId {
    pub(super) fn new(rig: &Rig, ps: PortSpace) -> Outcome<Self> {
        let (channel, mut id) = (rig.manager.open_raw()?, 0_u32);
        let response = (&raw mut id).expose_provenance() as u64;
        let create = Command::CreateId(CreateId { uid: 1, response, ps, ..CreateId::default() });
        // SAFETY: the response is one `u32`.
        unsafe { channel.command(create.encode(&mut [0; MAX_COMMAND_LEN])) }?;
        Ok(Self { channel, id })
    }

    /// One that is ready to connect to `address`.
    pub(super) fn client(rig: &Rig, ps: PortSpace, address: SocketAddr) -> Outcome<Self> {
        let raw = Self::new(rig, ps)?;
        let (id, timeout_ms, dst_addr) = (raw.id, 10_000, address.into());
        raw.tell(Command::ResolveIp(abi::ResolveIp {
            id,
            timeout_ms,
            dst_addr,
            ..Default::default()
        }))?;
        raw.event(EventKind::ADDR_RESOLVED)?;
        raw.tell(Command::ResolveRoute(abi::ResolveRoute { id, timeout_ms }))?;
        raw.event(EventKind::ROUTE_RESOLVED)?;
        Ok(raw)
    }

    /// One that a client has sent a request to, and that client.
    pub(super) fn server(rig: &Rig, ps: PortSpace) -> Outcome<(Self, Side)> {
        let (raw, (_, address)) = (Self::new(rig, ps)?, rig.bound(ps)?);
        let (id, addr) = (raw.id, address.into());
        raw.tell(Command::BindIp(abi::BindIp { response: 0, addr, id }))?;
        raw.tell(Command::Listen(abi::Listen { id, backlog: 1 }))?;
        let client = rig.client(ps, address)?;
        client.id.connect(&client.params())?;
        Ok((Self { id: raw.event(EventKind::CONNECT_REQUEST)?.id, ..raw }, client))
    }

    pub(super) fn connect(&self, len: usize) -> ibkit::Result<()> {
        let (id, conn_param) = (self.id, Self::param(len));
        self.tell(Command::Connect(abi::Connect { id, conn_param, ..Default::default() }))
    }

    pub(super) fn accept(&self, len: usize) -> ibkit::Result<()> {
        let (id, conn_param) = (self.id, Self::param(len));
        self.tell(Command::Accept(abi::Accept { uid: 2, id, conn_param, ..Default::default() }))
    }

    pub(super) fn reject(&self, len: usize) -> ibkit::Result<()> {
        let reject = abi::Reject { id: self.id, ..Default::default() };
        self.tell(Command::Reject(reject.with_data(&data(len)).unwrap_or(reject)))
    }

    fn param(len: usize) -> ConnParam {
        let param = ConnParam { qp_num: Qpn::new(0x1234), valid: 1, ..ConnParam::default() };
        param.with_data(&data(len)).unwrap_or(param)
    }

    fn tell(&self, command: Command) -> ibkit::Result<()> {
        assert!(command.response_len() == 0 && !matches!(command, Command::SetOption(_)));
        // SAFETY: as just checked, the command names no memory.
        unsafe { self.channel.command(command.encode(&mut [0; MAX_COMMAND_LEN])) }
    }

    pub(super) fn try_event(&self) -> ibkit::Result<EventResp> {
        let mut event = EventResp::default();
        let get = GetEvent { response: (&raw mut event).expose_provenance() as u64 };
        // SAFETY: the response is one `EventResp`, which any bytes are.
        unsafe { self.channel.command(Command::GetEvent(get).encode(&mut [0; MAX_COMMAND_LEN])) }?;
        Ok(event)
    }

    fn event(&self, kind: EventKind) -> Outcome<EventResp> {
        let event = wait_for(|| Ok(self.try_event().map_or((false, None), |it| (true, Some(it)))))?;
        same("the event", event.map(|it| it.event), Some(kind))?;
        Ok(event.unwrap_or_default())
    }
}
