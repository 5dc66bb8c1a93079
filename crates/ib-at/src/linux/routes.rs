//! From an IP address to two GIDs.

use std::net::IpAddr;
use std::time::{Duration, Instant};

use ib_provider::{GidEntry, GidKind};
use ib_types::{Gid, PKey};

use super::machine::{Machine, Port};
use super::rtnetlink::{self, IpRoute, Link};
use crate::error::error;
use crate::{Error, ErrorKind, Job, Lookup, Result, Route, RouteQuery, ats};

/// The states of a neighbour that has been heard from lately, or needs no asking.
const CONFIRMED: u16 = libc::NUD_REACHABLE | libc::NUD_PERMANENT | libc::NUD_NOARP;
/// The states in which the kernel itself would use a neighbour.
const VALID: u16 = CONFIRMED | libc::NUD_STALE | libc::NUD_DELAY | libc::NUD_PROBE;

/// The search for one route.
pub(super) struct Search<'a> {
    pub(super) machine: &'a dyn Machine,
    pub(super) ports: &'a [Port],
    pub(super) query: &'a RouteQuery,
    pub(super) job: &'a Job,
}

/// The RDMA port by which an IP route leaves.
struct Exit<'a> {
    ip: IpRoute,
    link: Link,
    /// The interface that has the destination, if that is this machine.
    far_link: Option<Link>,
    port: &'a Port,
    entry: &'a GidEntry,
}

impl Exit<'_> {
    fn gateway(&self, to: IpAddr) -> Option<IpAddr> {
        self.ip.next_hop.filter(|hop| *hop != to)
    }
}

impl<'a> Search<'a> {
    pub(super) fn run(&self) -> Result<Route> {
        let (query, to) = (self.query, self.query.destination);
        let addresses = rtnetlink::addresses(self.machine)?;
        if let Some(from) = query.source
            && !from.is_loopback()
            && !addresses.iter().any(|(_, ip)| *ip == from)
        {
            return Err(error!(InvalidInput, "{from} is not an address of this machine"));
        }
        if to.is_loopback() {
            return self.loopback();
        }
        let fabric = || self.ports.iter().filter_map(|it| Some((it, it.infiniband()?)));
        let both = |first: &Error, then: &Error| {
            Error::new(then.kind(), format!("{first}, and {then}")).with_errno(Some(then.errno()))
        };
        match (self.exit(&addresses), query.lookup) {
            (Ok(exit), Lookup::Ats) if exit.link.ipoib.is_some() => self.by_ats_from(&exit),
            // The neighbour's GID is the gateway's, which forwards IP packets and no others.
            (Ok(exit), lookup) if exit.link.ipoib.is_some() && exit.gateway(to).is_some() => {
                let name = &exit.link.name;
                let error = error!(
                    Unreachable,
                    "the route to {to} crosses a gateway on {name}, so ARP cannot give its GID"
                );
                match lookup {
                    Lookup::Arp => Err(error),
                    _ => self.by_ats_from(&exit).map_err(|then| both(&error, &then)),
                }
            }
            (Ok(exit), Lookup::Any | Lookup::Arp) => self.by_neighbour(&exit),
            // A source address asks for its own interface, which has just been found wanting.
            (Ok(exit), _) if query.source.is_some() => {
                Err(error!(Unreachable, "ATS needs InfiniBand, and {} is not", exit.link.name))
            }
            (Err(error), _) if query.source.is_some() => Err(error),
            (_, Lookup::Ats) => self.by_ats(fabric(), None),
            (Err(error), Lookup::Any)
                if error.kind() == ErrorKind::Unreachable && fabric().next().is_some() =>
            {
                self.by_ats(fabric(), None).map_err(|then| both(&error, &then))
            }
            (Err(error), _) => Err(error),
        }
    }

    fn route(&self, port: &Port, entry: &GidEntry, dgid: Gid) -> Route {
        Route {
            gid_index: entry.index,
            qos_tag: self.query.tos.into(),
            is_iwarp: port.is_iwarp,
            ..Route::new(&port.device, port.number, entry.gid, dgid)
        }
    }

    /// As Linux's `cma_bind_loopback` does, this takes the first GID of an active port.
    fn loopback(&self) -> Result<Route> {
        let active = self.ports.iter().filter(|port| port.is_active);
        let mut firsts = active.filter_map(|port| Some((port, port.gids.first()?)));
        let (port, entry) = firsts.next().ok_or(error!(Unreachable, "no RDMA port is active"))?;
        Ok(Route {
            source: self.query.source.or(Some(self.query.destination)),
            ..self.route(port, entry, entry.gid)
        })
    }

    fn exit(&self, addresses: &[(u32, IpAddr)]) -> Result<Exit<'a>> {
        let (to, scope) = (self.query.destination, self.query.scope);
        let owner = |address| {
            let has_it = |it: &&(u32, IpAddr)| it.1 == address && (scope == 0 || scope == it.0);
            addresses.iter().find(has_it).map(|it| it.0)
        };
        // As in the kernel's connection manager, a source address binds the route to its interface.
        // Bound to another, the IP stack would not take a local destination as local.
        let own = self.query.source.and_then(owner);
        let bound = own.filter(|_| owner(to).is_none()).unwrap_or(scope);
        let mut ip = rtnetlink::route(self.machine, &self.query.scope(bound))?;
        let links = rtnetlink::links(self.machine)?;
        let link_at = |index| links.iter().find(|link| link.index == index).cloned();
        let mut far_link = None;
        if ip.next_hop.is_none() {
            // The route to a local address names `lo`, not the interface that has the address.
            let far = owner(to).unwrap_or(ip.interface);
            (ip.interface, far_link) = (own.unwrap_or(far), link_at(far));
            ip.source = self.query.source.unwrap_or(to);
        }
        let link = link_at(ip.interface);
        let link = link.ok_or_else(|| error!(Unreachable, "the interface to {to} has gone"))?;
        let (from, name) = (ip.source, &link.name);
        match port_of(self.ports, &link, from) {
            Some((port, entry)) if port.is_active => Ok(Exit { ip, link, far_link, port, entry }),
            Some((port, _)) => Err(error!(
                Unreachable,
                "the route to {to} leaves by {} port {}, which is down", port.device, port.number
            )),
            None => Err(error!(
                Unreachable,
                "the route to {to} leaves by {name}, where no RDMA port has the address {from}"
            )),
        }
    }

    fn by_neighbour(&self, exit: &Exit<'_>) -> Result<Route> {
        let (to, name) = (self.query.destination, &exit.link.name);
        let is_v1 = exit.entry.kind == GidKind::RoceV1 && !exit.port.is_iwarp;
        if let Some(gateway) = exit.gateway(to).filter(|_| is_v1) {
            return Err(error!(
                Unreachable,
                "{to} lies beyond {gateway}, and {name} has only RoCE v1, which is not routed"
            ));
        }
        let address = match (&exit.far_link, exit.ip.next_hop) {
            (Some(far), _) => far.address.clone(),
            (_, Some(hop)) if exit.link.has_neighbours => self.neighbour(exit, hop)?,
            _ => Vec::new(),
        };
        let (dgid, pkey) = match exit.link.ipoib {
            Some((_, pkey)) => (rtnetlink::ipoib_gid(&address), pkey),
            // Its TCP connections need no GID, so an interface without neighbours will do.
            None if exit.port.is_iwarp => {
                (Some(rtnetlink::iwarp_gid(&address).unwrap_or(Gid::ZERO)), PKey::DEFAULT)
            }
            None => (Some(to.into()), PKey::DEFAULT),
        };
        let dgid = dgid.ok_or_else(|| error!(Unreachable, "{to} has no GID on {name}"))?;
        Ok(Route { pkey, source: Some(exit.ip.source), ..self.route(exit.port, exit.entry, dgid) })
    }

    /// The hardware address of the next hop.
    fn neighbour(&self, exit: &Exit<'_>, hop: IpAddr) -> Result<Vec<u8>> {
        const LONGEST_PAUSE: Duration = Duration::from_millis(50);
        const RESOLICIT: Duration = Duration::from_secs(4);

        let (link, to) = (&exit.link, self.query.destination);
        let wanted = if self.query.afresh { CONFIRMED } else { VALID };
        self.job.awaiting(format_args!("{hop} on {}", link.name));
        let (mut pause, mut solicited) = (Duration::from_micros(200), None::<Instant>);
        loop {
            match rtnetlink::neighbour(self.machine, link, hop)? {
                Some(found) if found.state & wanted != 0 => return Ok(found.address),
                // A failure from before the solicitation says nothing about now.
                Some(found) if found.state == libc::NUD_FAILED && solicited.is_some() => {
                    return Err(error!(NotFound, "{hop} does not answer on {}", link.name));
                }
                _ if solicited.is_some_and(|at| at.elapsed() < RESOLICIT) => {}
                _ => {
                    // The hop itself, since a datagram to the destination may take another route.
                    let target = if hop.is_ipv4() == to.is_ipv4() { hop } else { to };
                    let sent = self.machine.solicit(exit.ip.source, target, link.index);
                    sent.map_err(|cause| Error::io("solicit a neighbour", cause))?;
                    solicited = Some(Instant::now());
                }
            }
            self.job.sleep(pause)?;
            pause = LONGEST_PAUSE.min(2 * pause);
        }
    }

    fn by_ats_from(&self, exit: &Exit<'a>) -> Result<Route> {
        let route = self.by_ats([(exit.port, exit.entry)], exit.link.ipoib.map(|it| it.1))?;
        Ok(Route { source: Some(exit.ip.source), ..route })
    }

    /// Asks from each port in turn, since they may be on different subnets.
    fn by_ats(
        &self,
        ports: impl IntoIterator<Item = (&'a Port, &'a GidEntry)>,
        partition: Option<PKey>,
    ) -> Result<Route> {
        let to = self.query.destination;
        let mut failure = error!(Unreachable, "ATS needs an active InfiniBand port");
        for (port, entry) in ports {
            // Nothing is sent for an answer that nobody will wait for.
            self.job.awaiting("the subnet administrator");
            self.job.sleep(Duration::ZERO)?;
            let client = self.machine.administrator(port);
            let records = client.and_then(|client| ats::owners(&client, to, self.job));
            let is_in = |pkey: PKey| partition.is_none_or(|it| it.partition() == pkey.partition());
            match records.map(|all| all.into_iter().find(|record| is_in(record.pkey))) {
                Ok(Some(record)) => {
                    let pkey = partition.unwrap_or(record.pkey);
                    return Ok(Route { pkey, ..self.route(port, entry, record.gid) });
                }
                Ok(None) => failure = error!(NotFound, "no port has published {to} in ATS"),
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }
}

/// The port and the GID behind an interface's address. RoCE v2 comes before v1, as it is routable.
pub(super) fn port_of<'a>(
    ports: &'a [Port],
    link: &Link,
    address: IpAddr,
) -> Option<(&'a Port, &'a GidEntry)> {
    let entries = ports.iter().flat_map(|port| port.gids.iter().map(move |entry| (port, entry)));
    let fits = |(port, entry): &(&Port, &GidEntry)| match link.ipoib {
        Some((gid, _)) => entry.gid == gid,
        // A VLAN has the address of the interface under it.
        None if port.is_iwarp => Some(entry.gid) == rtnetlink::iwarp_gid(&link.address),
        None => entry.gid == address.into() && entry.interface.as_ref() == Some(&link.name),
    };
    entries.filter(fits).min_by_key(|(port, entry)| {
        let is_other = entry.interface.as_ref() != Some(&link.name);
        (!port.is_active, is_other, entry.kind != GidKind::RoceV2)
    })
}
