//! Commands that the library would refuse, written to the connection manager as they are.

use std::net::SocketAddr;

use ibkit::Qpn;
use ibkit::cm::abi::{self, ConnParam, CreateId, EventResp, GetEvent};
use ibkit::cm::codec::{Command, MAX_COMMAND_LEN};
use ibkit::cm::{Channel, EventKind, PortSpace};

use super::super::prelude::*;
use super::data;
use crate::check::fixture::rig::{Rig, Side};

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
        client.connect(&[])?;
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
