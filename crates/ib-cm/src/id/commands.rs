//! The steps of binding, resolving, connecting and joining.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use ib_sa::{PathRecord, Record};
use ib_types::PKey;
use ib_verbs::abi::LinkLayer;
use ib_verbs::{Error, ErrorKind, EventType, QpType, Result};
use zerocopy::IntoBytes;

use super::event::NO_LISTENER;
use super::handle::{Id, out_of_order};
use super::params::{Depths, Params, check_data};
use super::route::Route;
use crate::abi::*;
use crate::codec::Command;
use crate::wire::{IpHeader, limits};

impl Id {
    /// Binds it to a local address, and with that to the address's device. Port 0 picks a free one.
    ///
    /// # Errors
    ///
    /// `AddressInUse` if the port is taken, `NotFound` if no RDMA port has the address,
    /// `PermissionDenied` for a port below 1024, `InvalidInput` for a service ID outside the id's
    /// port space, and `InvalidState` if it is bound already.
    #[doc(alias = "rdma_bind_addr")]
    pub fn bind(&self, address: impl Into<Address>) -> Result<()> {
        let address = address.into();
        let order = "the id is bound already";
        self.try_bind(address).map_err(|error| self.unbindable(error, address, "bind", order))
    }

    fn try_bind(&self, address: Address) -> Result<()> {
        let id = self.handle;
        self.channel.command(match address {
            Address::Ip(ip) => Command::BindIp(BindIp { response: 0, addr: ip.into(), id }),
            Address::Ib(_) => {
                let (addr_size, addr) = sized(Some(address));
                Command::Bind(Bind { id, addr_size, reserved: 0, addr })
            }
        })
    }

    /// Starts to take requests, of which `backlog` may wait unread; 0 means as many as the kernel
    /// allows. An id that is not bound gets a free port.
    ///
    /// # Errors
    ///
    /// `AddressInUse` if it shares its port, and `InvalidState` if it listens already or has
    /// resolved an address.
    #[doc(alias = "rdma_listen")]
    pub fn listen(&self, backlog: u32) -> Result<()> {
        let listening = self.channel.command(Command::Listen(Listen { id: self.handle, backlog }));
        let order = "the id listens already, or is for connecting";
        listening.map_err(|error| match self.route() {
            Ok(Route { source: Some(address), .. }) => {
                self.unbindable(error, address, "listen", order)
            }
            _ => out_of_order(error, "listen", order),
        })
    }

    /// Starts to find the device that reaches `destination`, and binds to that or to `source`.
    ///
    /// # Errors
    ///
    /// `Unreachable` if it is known at once that no device leads there, `InvalidInput` for
    /// addresses of two families, `InvalidState` if it listens or has resolved one, and as
    /// [`bind`](Self::bind) for `source`. Other failures come as `ADDR_ERROR`.
    #[doc(alias = "rdma_resolve_addr")]
    pub fn resolve_address(
        &self,
        source: Option<Address>,
        destination: impl Into<Address>,
        timeout: Duration,
    ) -> Result<()> {
        const OPERATION: &str = "resolve the address";
        let (id, timeout_ms, destination) = (self.handle, millis(timeout), destination.into());
        if let Some(source) = source.filter(|it| it.family() != destination.family()) {
            let text = format!("{source} and {destination} are of different families");
            return Err(Error::new(ErrorKind::InvalidInput, text).during(OPERATION));
        }
        let started = self.channel.command(match destination {
            Address::Ip(ip) => {
                let src_addr = source.and_then(Address::to_ip).map(Into::into).unwrap_or_default();
                Command::ResolveIp(ResolveIp { src_addr, dst_addr: ip.into(), id, timeout_ms })
            }
            Address::Ib(_) => {
                let ((src_size, src_addr), (dst_size, dst_addr)) =
                    (sized(source), sized(Some(destination)));
                let it =
                    ResolveAddr { src_size, dst_size, src_addr, dst_addr, ..Default::default() };
                Command::ResolveAddr(ResolveAddr { id, timeout_ms, ..it })
            }
        });
        let order = "the id listens, has resolved one already, or is bound in another family";
        started.map_err(|error| match (error.errno(), source) {
            (Some(libc::EADDRINUSE | libc::EADDRNOTAVAIL), Some(source)) => {
                self.unbindable(error, source, OPERATION, order)
            }
            (Some(errno @ (libc::ENETUNREACH | libc::EHOSTUNREACH | libc::ENODEV)), _)
            | (Some(errno @ libc::EADDRNOTAVAIL), None) => {
                let text = format!("no RDMA device leads to {destination}: {error}");
                Error::new(ErrorKind::Unreachable, text).with_errno(errno).during(OPERATION)
            }
            _ => out_of_order(error, OPERATION, order),
        })
    }

    /// Starts to find the path to the resolved address. On InfiniBand the manager's
    /// [router](crate::Manager::set_router) is asked first.
    ///
    /// # Errors
    ///
    /// `InvalidState` unless the address has just been resolved, and `Unreachable` (`ENODEV`) on
    /// RoCE for loopback or a GID. Other failures come as `ROUTE_ERROR`.
    #[doc(alias = "rdma_resolve_route")]
    pub fn resolve_route(&self, timeout: Duration) -> Result<()> {
        if self.known_path().is_some_and(|path| self.set_path(&path).is_ok()) {
            return Ok(());
        }
        let it = ResolveRoute { id: self.handle, timeout_ms: millis(timeout) };
        let order = "that comes once, after the address has been resolved";
        self.step(Command::ResolveRoute(it), "resolve the route", order).map_err(|error| {
            // Loopback resolves to some device, and only now is it found to have no interface.
            let text = "the address is on no interface with an RDMA device; on RoCE, use the \
                        interface's own address in place of loopback";
            match error.errno() {
                Some(libc::ENODEV) if self.route().is_ok_and(|it| it.is_by_gid()) => {
                    let text = "the GID leads to a RoCE port, and only InfiniBand connects by GID";
                    Error::new(ErrorKind::Unreachable, text).with_errno(libc::ENODEV)
                }
                Some(libc::ENODEV) => {
                    Error::new(ErrorKind::Unreachable, text).with_errno(libc::ENODEV)
                }
                _ => error,
            }
        })
    }

    /// A router is not told the type of service, so it could not find a path of that class.
    pub(crate) fn asks_router(&self) -> bool {
        self.channel.host().has_router() && !self.has_tos.load(Relaxed)
    }

    fn known_path(&self) -> Option<PathRecord> {
        let host = self.channel.host();
        if !self.asks_router() {
            return None;
        }
        let route = self.route().ok()?;
        let port = self.adapter(&route).ok()?.context.port(route.device?.1).ok()?;
        if port.link_layer == LinkLayer::ETHERNET {
            return None;
        }
        let (own, peer) = self.gids().ok()??;
        let path = match (route.source?, route.destination?) {
            (Address::Ip(from), Address::Ip(to)) => host.route(Some(from.ip()), to.ip()),
            _ => host.route_by_gid(own.sib_addr, peer),
        };
        // The kernel would send the request wherever a stale path leads.
        path.filter(|it| {
            (it.sgid, it.dgid) == (own.sib_addr, peer.sib_addr)
                && it.pkey.partition() == PKey::new(peer.sib_pkey.get()).partition()
        })
    }

    /// Gives it a path in place of [`resolve_route`](Self::resolve_route), with the same event.
    ///
    /// # Errors
    ///
    /// `InvalidInput` if a field is too large, and `InvalidState` unless the address has just been
    /// resolved.
    #[doc(alias = "RDMA_OPTION_IB_PATH")]
    pub fn set_path(&self, path: &PathRecord) -> Result<()> {
        let wire = path.to_wire().map_err(|it| Error::new(ErrorKind::InvalidInput, it.to_string()));
        let data =
            PathRecData::new(PathUse::GMP | PathUse::PRIMARY | PathUse::BIDIRECTIONAL, wire?);
        let set = self.channel.set_option(
            self.handle,
            OptionLevel::IB,
            IbOption::PATH.0,
            data.as_bytes(),
        );
        let order = "that comes once, after the address has been resolved";
        set.map_err(|error| out_of_order(error, "set the path", order))
    }

    /// Asks the resolved address for a connection, or on a datagram id for its
    /// [`Destination`](crate::Destination).
    ///
    /// # Errors
    ///
    /// `PrivateDataTooLong`, and `InvalidState` unless the route has just been resolved.
    /// Soft-iWARP gives `NoListener` and `Unreachable` here, and other devices in an event.
    #[doc(alias = "rdma_connect")]
    pub fn connect(&self, params: &Params<'_>) -> Result<()> {
        self.send_request(self.request(params)?)
    }

    /// The command for [`connect`](Self::connect), with its arguments checked.
    pub(crate) fn request(&self, params: &Params<'_>) -> Result<Connect> {
        let mut limit = self.limit(limits::CONNECT, limits::LOOKUP);
        // With addresses by GID, the room for the IP header is the caller's.
        if params.private_data.len() > limit && self.route()?.is_by_gid() {
            limit += size_of::<IpHeader>();
        }
        let conn_param = self.conn_param(params, limit).map_err(|error| error.during("connect"))?;
        Ok(Connect { conn_param, id: self.handle, ..Connect::default() })
    }

    pub(crate) fn send_request(&self, request: Connect) -> Result<()> {
        let order = "that comes once, after the route has been resolved";
        // siw makes its TCP connection within the command.
        self.step(Command::Connect(request), "connect", order).map_err(|error| {
            let (kind, text) = match error.errno() {
                Some(libc::ECONNREFUSED) => (ErrorKind::NoListener, NO_LISTENER),
                Some(libc::EHOSTUNREACH | libc::ENETUNREACH) => {
                    (ErrorKind::Unreachable, "the peer's host cannot be reached")
                }
                _ => return error,
            };
            Error::new(kind, text).with_errno(error.errno().unwrap_or(0))
        })
    }

    /// Lowers the reads to what the device and the request allow. `limit` is InfiniBand's for the
    /// private data, and on iWARP only the command's own counts.
    fn conn_param(&self, params: &Params<'_>, limit: usize) -> Result<ConnParam> {
        let adapter = (self.key.kind() == QpType::RC).then(|| self.adapter(&self.route()?));
        // The kernel says what is wrong with an id that has no device.
        let Some(Ok(adapter)) = adapter else { return params.to_abi(limit, Depths::ANY) };
        let is_iwarp = adapter.context.device().is_iwarp();
        let allowed = self.request.map_or(Depths::ANY, |depths| depths.in_event(is_iwarp));
        let limit = if is_iwarp { u8::MAX.into() } else { limit };
        params.to_abi(limit, allowed.within(&adapter.attributes))
    }

    /// Accepts the request that this id came in.
    ///
    /// # Errors
    ///
    /// `PrivateDataTooLong`, and `InvalidState` if no request waits, as when the peer has given
    /// up.
    #[doc(alias = "rdma_accept")]
    pub fn accept(&self, params: &Params<'_>) -> Result<()> {
        let limit = self.limit(limits::ACCEPT, limits::LOOKUP_REPLY);
        let conn_param = self.conn_param(params, limit).map_err(|error| error.during("accept"))?;
        let it = Accept { uid: self.key.0, conn_param, id: self.handle, ..Accept::default() };
        self.step(Command::Accept(it), "accept", NO_REQUEST)
    }

    /// Confirms the listener's acceptance, which completes the connection.
    ///
    /// # Errors
    ///
    /// `InvalidState` unless a `CONNECT_RESPONSE` waits for it.
    #[doc(alias = "rdma_establish")]
    pub fn establish(&self) -> Result<()> {
        let it = Accept { id: self.handle, ..Accept::default() };
        self.step(Command::Accept(it), "complete the connection", "no response is waiting")
    }

    /// Refuses the request that this id came in, or the listener's response.
    ///
    /// # Errors
    ///
    /// As [`accept`](Self::accept).
    #[doc(alias = "rdma_reject")]
    pub fn reject(&self, private_data: &[u8]) -> Result<()> {
        let limit = self.limit(limits::REJECT, limits::LOOKUP_REPLY);
        check_data(private_data, limit).map_err(|error| error.during("reject"))?;
        let it = Reject { id: self.handle, ..Reject::default() };
        self.step(Command::Reject(it.with_data(private_data).unwrap_or(it)), "reject", NO_REQUEST)
    }

    /// Ends the connection, or answers the peer that has. A peer that gets no answer waits for
    /// more than a minute.
    ///
    /// # Errors
    ///
    /// `InvalidState` if it has never had a peer.
    #[doc(alias = "rdma_disconnect")]
    pub fn disconnect(&self) -> Result<()> {
        let it = Disconnect { id: self.handle };
        self.step(Command::Disconnect(it), "disconnect", "the id has no connection")
    }

    /// Reports that a message has arrived before the peer's confirmation, which the queue pair
    /// announces as `COMM_EST`. The connection then counts as established.
    ///
    /// # Errors
    ///
    /// `EISCONN` if the confirmation has come meanwhile, and `InvalidState` if it has not
    /// accepted.
    #[doc(alias = "rdma_notify")]
    pub fn notify_established(&self) -> Result<()> {
        let it = Notify { id: self.handle, event: EventType::COMM_EST.0 };
        self.step(Command::Notify(it), "establish the connection", "the id has not accepted")
    }

    /// Starts to join a multicast group. The id must be for datagrams and have a device.
    ///
    /// To receive, attach a queue pair to the GID and LID of the event's
    /// [`Destination`](crate::Destination).
    ///
    /// # Errors
    ///
    /// `InvalidState` unless it is for datagrams and bound or resolved to a device. Other failures
    /// come as `MULTICAST_ERROR`.
    #[doc(alias = "rdma_join_multicast")]
    pub fn join(&mut self, group: impl Into<Address>, join_flags: JoinFlag) -> Result<()> {
        let (id, uid, group) = (self.handle, self.key.0, group.into());
        let (addr_size, addr) = sized(Some(group));
        let joined: Result<CreateIdResp> = self.channel.ask(|response| {
            Command::JoinMcast(JoinMcast { response, uid, id, addr_size, join_flags, addr })
        });
        let order = "the id must be for datagrams, and bound or resolved to a device";
        let joined = joined.map_err(|error| out_of_order(error, "join the group", order))?;
        self.groups.push((group, joined.id));
        Ok(())
    }

    /// Leaves a multicast group. Dropping the id leaves them all.
    ///
    /// # Errors
    ///
    /// `NotFound` (`EADDRNOTAVAIL`) if it has not joined the group.
    #[doc(alias = "rdma_leave_multicast")]
    pub fn leave(&mut self, group: impl Into<Address>) -> Result<()> {
        let group = group.into();
        let Some(index) = self.groups.iter().position(|(joined, _)| *joined == group) else {
            let error = Error::new(ErrorKind::NotFound, format!("the id has not joined {group}"));
            return Err(error.with_errno(libc::EADDRNOTAVAIL));
        };
        let (_, id) = self.groups.swap_remove(index);
        let leave = |response| Command::LeaveMcast(DestroyId { response, id, reserved: 0 });
        let left: Result<DestroyIdResp> = self.channel.ask(leave);
        left.map(drop).map_err(|error| error.during("leave the group"))
    }

    fn step(&self, command: Command, operation: &'static str, order: &'static str) -> Result<()> {
        self.channel.command(command).map_err(|error| out_of_order(error, operation, order))
    }

    fn unbindable(
        &self,
        error: Error,
        address: Address,
        operation: &'static str,
        order: &'static str,
    ) -> Error {
        // A clash with a wildcard or loopback address has the errno of an address that is not
        // ours, so the same address is tried with any port.
        let is_ours = || {
            let probe = self.channel.create_id(PortSpace::IB);
            probe.and_then(|id| id.try_bind(address.with_port(0))).is_ok()
        };
        let (errno, port) = (error.errno().unwrap_or(0), address.port());
        let (kind, text) = match errno {
            libc::EADDRINUSE => (ErrorKind::AddressInUse, format!("{address} is in use")),
            libc::EADDRNOTAVAIL if is_ours() => {
                (ErrorKind::AddressInUse, format!("the port of {address} is in use"))
            }
            libc::ENODEV if address.to_ib().is_some() => {
                (ErrorKind::NotFound, format!("no InfiniBand port has the GID of {address}"))
            }
            libc::EPROTONOSUPPORT => {
                let text = format!(
                    "the service ID of {address} is not in the id's port space; the kernel binds \
                     only 0x0106, 0x0111 and 0x013f, each followed by a port"
                );
                (ErrorKind::InvalidInput, text)
            }
            libc::EADDRNOTAVAIL | libc::ENODEV => {
                (ErrorKind::NotFound, format!("{address} is on no interface with an RDMA device"))
            }
            libc::EACCES if (1..1024).contains(&port) && error.kind() != ErrorKind::Forked => {
                (ErrorKind::PermissionDenied, format!("port {port} needs CAP_NET_BIND_SERVICE"))
            }
            _ => return out_of_order(error, operation, order),
        };
        Error::new(kind, text).with_errno(errno).during(operation)
    }

    fn limit(&self, connected: usize, datagram: usize) -> usize {
        if self.key.kind() == QpType::UD { datagram } else { connected }
    }
}
const NO_REQUEST: &str = "no request is waiting; the peer may have given up";

fn millis(timeout: Duration) -> u32 {
    // The kernel refuses 0.
    timeout.as_millis().clamp(1, i32::MAX as u128) as u32
}

fn sized(address: Option<Address>) -> (u16, SockaddrStorage) {
    address.map(|it| (it.family().address_len() as u16, it.into())).unwrap_or_default()
}
