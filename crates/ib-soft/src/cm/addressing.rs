//! Binding, listening and resolving. The device has every address of the machine.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ib_cm::abi::{Address, EventKind};
use ib_fabric::ports::{Claim, Ports, is_any};
use ib_verbs::Result;
use nix::unistd::geteuid;

use super::exchange::Exchange;
use super::ids::{Id, Stage};
use super::message::refuse;
use crate::gids;

/// The kernel's default limit on unread requests.
const MAX_BACKLOG: u32 = 1024;

fn is_local(ip: IpAddr) -> bool {
    is_any(ip) || gids::is_local(ip)
}

fn loopback(like: IpAddr) -> IpAddr {
    if like.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() }
}

impl Id {
    fn claim(&self, number: u32, address: Address, listening: bool) -> Claim {
        let by_gid = address.to_ib().is_some();
        let space = address.to_ib().map_or(self.space.0, |it| it.sib_sid.port_space());
        let (address, adapter) = (address.socket_addr(), self.port.adapter);
        let one_family = self.one_family.unwrap_or(address.is_ipv4());
        let reusable = self.reuses_address && !listening;
        Claim { space, address, by_gid, id: number, adapter, listening, reusable, one_family }
    }
}

impl Exchange<'_> {
    pub(super) fn bind(&mut self, number: u32, address: Address) -> Result<()> {
        let (id, ip) = (self.ids.at(number), address.socket_addr().ip());
        let address = match address {
            _ if id.stage != Stage::Idle => return refuse(libc::EINVAL),
            Address::Ip(_) if !is_local(ip) => return refuse(libc::EADDRNOTAVAIL),
            Address::Ip(_) => address,
            Address::Ib(address) => id.bindable(address)?.into(),
        };
        if (1..1024).contains(&address.port()) && !geteuid().is_root() {
            return refuse(libc::EACCES);
        }
        let mut claim = id.claim(number, address, false);
        id.binding = Some(Ports::lock(self.member)?.bind(&mut claim, None)?);
        let source = address.with_port(claim.address.port());
        (id.stage, id.source, id.has_device) = (Stage::Bound, Some(source), !is_any(ip));
        Ok(())
    }

    pub(super) fn listen(&mut self, number: u32, backlog: u32) -> Result<()> {
        if self.ids.at(number).stage != Stage::Bound {
            self.bind(number, Address::Ip((Ipv4Addr::UNSPECIFIED, 0).into()))?;
        }
        let id = self.ids.at(number);
        let Some(source) = id.source else { return refuse(libc::EINVAL) };
        Ports::lock(self.member)?.bind(&mut id.claim(number, source, true), id.binding)?;
        id.stage = Stage::Listening;
        id.backlog = if (1..MAX_BACKLOG).contains(&backlog) { backlog } else { MAX_BACKLOG };
        Ok(())
    }

    pub(super) fn resolve_address(
        &mut self,
        number: u32,
        source: Option<Address>,
        destination: Address,
    ) -> Result<()> {
        let mut destination = match destination {
            Address::Ip(address) => address,
            Address::Ib(address) => return self.resolve_gid(number, source, address),
        };
        if destination.ip().is_unspecified() {
            destination.set_ip(loopback(destination.ip()));
        }
        let ip = destination.ip();
        if self.ids.at(number).stage == Stage::Idle {
            let (v4, v6) = (Ipv4Addr::UNSPECIFIED.into(), Ipv6Addr::UNSPECIFIED.into());
            let any: IpAddr = if ip.is_ipv4() { v4 } else { v6 };
            self.bind(number, source.unwrap_or(Address::Ip((any, 0).into())))?;
        }
        let id = self.ids.at(number);
        let Some(Address::Ip(source)) = &mut id.source else { return refuse(libc::EINVAL) };
        if id.stage != Stage::Bound || source.is_ipv4() != ip.is_ipv4() {
            return refuse(libc::EINVAL);
        }
        if self.member.is_removed() || !(ip.is_multicast() || is_local(ip)) {
            let errno = if self.member.is_removed() { libc::ENODEV } else { libc::EHOSTUNREACH };
            self.ids.raise(number, EventKind::ADDR_ERROR, -errno);
            return Ok(());
        }
        if source.ip().is_unspecified() {
            let port = source.port();
            *source = if ip.is_multicast() { (loopback(ip), 0).into() } else { destination };
            source.set_port(port);
        }
        (id.stage, id.destination, id.has_device) =
            (Stage::AddressResolved, Some(destination.into()), true);
        self.ids.raise(number, EventKind::ADDR_RESOLVED, 0);
        Ok(())
    }

    /// `is_given` says that the program has a path, so the subnet administrator is not asked.
    pub(super) fn resolve_route(&mut self, number: u32, is_given: bool) -> Result<()> {
        let id = self.ids.at(number);
        if id.stage != Stage::AddressResolved && (is_given || id.stage != Stage::ServiceResolved) {
            return refuse(libc::EINVAL);
        } else if id.is_by_gid() && id.port.is_roce() {
            // RoCE takes its path from a network interface, and a GID names none.
            return refuse(libc::ENODEV);
        }
        if !self.member.port_is_active(id.port.adapter) {
            self.ids.raise(number, EventKind::ROUTE_ERROR, -libc::ETIMEDOUT);
        } else if !is_given && !id.is_on_the_fabric() {
            self.ids.raise(number, EventKind::ROUTE_ERROR, -libc::EINVAL);
        } else {
            id.stage = Stage::RouteResolved;
            self.ids.raise(number, EventKind::ROUTE_RESOLVED, 0);
        }
        Ok(())
    }
}
