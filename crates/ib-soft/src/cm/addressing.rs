//! Binding, listening and resolving. The device has every address of the machine.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use ib_cm::abi::EventKind;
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
    fn claim(&self, number: u32, address: SocketAddr, listening: bool) -> Claim {
        let one_family = self.one_family.unwrap_or(address.is_ipv4());
        let reusable = self.reuses_address && !listening;
        let (space, adapter) = (self.space.0, self.port.adapter);
        Claim { space, address, id: number, adapter, listening, reusable, one_family }
    }
}

impl Exchange<'_> {
    pub(super) fn bind(&mut self, number: u32, address: SocketAddr) -> Result<()> {
        let (id, ip) = (self.ids.at(number), address.ip());
        if id.stage != Stage::Idle {
            return refuse(libc::EINVAL);
        } else if !is_local(ip) {
            return refuse(libc::EADDRNOTAVAIL);
        } else if (1..1024).contains(&address.port()) && !geteuid().is_root() {
            return refuse(libc::EACCES);
        }
        let mut claim = id.claim(number, address, false);
        id.binding = Some(Ports::lock(self.member)?.bind(&mut claim, None)?);
        let mut source = address;
        source.set_port(claim.address.port());
        (id.stage, id.source, id.has_device) = (Stage::Bound, Some(source), !is_any(ip));
        Ok(())
    }

    pub(super) fn listen(&mut self, number: u32, backlog: u32) -> Result<()> {
        if self.ids.at(number).stage != Stage::Bound {
            self.bind(number, (Ipv4Addr::UNSPECIFIED, 0).into())?;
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
        source: Option<SocketAddr>,
        mut destination: SocketAddr,
    ) -> Result<()> {
        if destination.ip().is_unspecified() {
            destination.set_ip(loopback(destination.ip()));
        }
        let ip = destination.ip();
        if self.ids.at(number).stage == Stage::Idle {
            let (v4, v6) = (Ipv4Addr::UNSPECIFIED.into(), Ipv6Addr::UNSPECIFIED.into());
            let any: IpAddr = if ip.is_ipv4() { v4 } else { v6 };
            self.bind(number, source.unwrap_or((any, 0).into()))?;
        }
        let id = self.ids.at(number);
        let fits = |it: &&mut SocketAddr| id.stage == Stage::Bound && it.is_ipv4() == ip.is_ipv4();
        let Some(source) = id.source.as_mut().filter(fits) else { return refuse(libc::EINVAL) };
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
            (Stage::AddressResolved, Some(destination), true);
        self.ids.raise(number, EventKind::ADDR_RESOLVED, 0);
        Ok(())
    }

    pub(super) fn resolve_route(&mut self, number: u32) -> Result<()> {
        let id = self.ids.at(number);
        if id.stage != Stage::AddressResolved {
            return refuse(libc::EINVAL);
        }
        if self.member.port_is_active(id.port.adapter) {
            id.stage = Stage::RouteResolved;
            self.ids.raise(number, EventKind::ROUTE_RESOLVED, 0);
        } else {
            self.ids.raise(number, EventKind::ROUTE_ERROR, -libc::ETIMEDOUT);
        }
        Ok(())
    }
}
