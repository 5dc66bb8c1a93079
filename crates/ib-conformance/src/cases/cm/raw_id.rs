//! Commands that the library would refuse, written to the connection manager as they are.

use ib_cm::Channel;
use ib_cm::abi::{self, ConnParam, CreateId, EventResp, GetEvent};
use ib_cm::codec::{Command, MAX_COMMAND_LEN};
use zerocopy::FromBytes;

use crate::cases::prelude::*;

/// An id that takes commands unchecked, to see what the device makes of those that the library
/// would refuse.
pub(super) struct RawId {
    channel: Box<dyn Channel>,
    pub(super) id: u32,
}

impl RawId {
    pub(super) fn new(rig: &Rig, ps: PortSpace) -> Outcome<Self> {
        let raw = Self { channel: rig.manager.open_raw()?, id: 0 };
        let create = CreateId { uid: 1, ps, ..CreateId::default() };
        Ok(Self {
            id: raw.ask(|response| Command::CreateId(CreateId { response, ..create }))?,
            ..raw
        })
    }

    /// One that is ready to connect to `address`.
    pub(super) fn client(rig: &Rig, ps: PortSpace, address: SocketAddr) -> Outcome<Self> {
        let raw = Self::new(rig, ps)?;
        let (id, timeout_ms, dst_addr) = (raw.id, 10_000, address.into());
        let resolve = abi::ResolveIp { id, timeout_ms, dst_addr, ..Default::default() };
        raw.tell(Command::ResolveIp(resolve))?;
        raw.event(Cm::ADDR_RESOLVED)?;
        raw.tell(Command::ResolveRoute(abi::ResolveRoute { id, timeout_ms }))?;
        raw.event(Cm::ROUTE_RESOLVED)?;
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
        Ok((Self { id: raw.event(Cm::CONNECT_REQUEST)?.id, ..raw }, client))
    }

    pub(super) fn connect(&self, len: usize) -> Result<()> {
        let (id, conn_param) = (self.id, Self::param(len));
        self.tell(Command::Connect(abi::Connect { id, conn_param, ..Default::default() }))
    }

    pub(super) fn accept(&self, len: usize) -> Result<()> {
        let (id, conn_param) = (self.id, Self::param(len));
        self.tell(Command::Accept(abi::Accept { uid: 2, id, conn_param, ..Default::default() }))
    }

    pub(super) fn reject(&self, len: usize) -> Result<()> {
        let reject = abi::Reject { id: self.id, ..Default::default() };
        self.tell(Command::Reject(reject.with_data(&data(len)).unwrap_or(reject)))
    }

    fn param(len: usize) -> ConnParam {
        let param = ConnParam { qp_num: Qpn::new(0x1234), valid: 1, ..ConnParam::default() };
        param.with_data(&data(len)).unwrap_or(param)
    }

    /// Writes the command that `make` makes of an address for its response, and returns that.
    fn ask<R: FromBytes>(&self, make: impl FnOnce(u64) -> Command) -> Result<R> {
        let mut response = R::new_zeroed();
        let address = (&raw mut response).expose_provenance() as u64;
        let command = make(address);
        assert!(command.responds_within(address, size_of::<R>()));
        assert!(!matches!(command, Command::SetOption(_)));
        // SAFETY: as just checked, the command names no memory but an `R`, which any bytes are.
        unsafe { self.channel.command(command.encode(&mut [0; MAX_COMMAND_LEN])) }?;
        Ok(response)
    }

    fn tell(&self, command: Command) -> Result<()> {
        self.ask(|_| command)
    }

    pub(super) fn try_event(&self) -> Result<EventResp> {
        self.ask(|response| Command::GetEvent(GetEvent { response }))
    }

    fn event(&self, kind: Cm) -> Outcome<EventResp> {
        let event = wait_for(|| Ok(self.try_event().map_or((false, None), |it| (true, Some(it)))))?;
        same("the event", event.map(|it| it.event), Some(kind))?;
        Ok(event.unwrap_or_default())
    }
}
