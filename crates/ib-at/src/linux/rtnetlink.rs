//! The IP stack's routes, interfaces, addresses and neighbours.
//!
//! Replies are read by their header and by single attributes. Parsing a whole message would fail
//! on any attribute whose size differs in the running kernel.

use std::io;
use std::net::IpAddr;

use ib_sys::abi::RTA_VIA;
use ib_sys::netlink::{attribute, number, text};
use ib_types::{Gid, PKey};
use netlink_packet_core::{Emitable, parse_ip};
use netlink_packet_route::AddressFamily;
use netlink_packet_route::address::AddressHeader;
use netlink_packet_route::link::{LinkFlags, LinkHeader, LinkLayerType};
use netlink_packet_route::neighbour::{NeighbourAttribute, NeighbourHeader, NeighbourMessage};
use netlink_packet_route::route::{RouteAttribute, RouteHeader, RouteMessage, RouteType};
use zerocopy::FromBytes;

use crate::error::error;
use crate::{Error, Result, RouteQuery};

/// Whoever answers routing requests.
pub(crate) trait IpStack {
    /// Sends a request, and returns the bodies of the replies.
    fn rtnetlink(&self, kind: u16, is_dump: bool, body: &dyn Emitable) -> io::Result<Vec<Vec<u8>>>;
}

/// Where the IP stack sends packets for an address.
#[derive(Debug)]
pub(super) struct IpRoute {
    pub(super) interface: u32,
    pub(super) source: IpAddr,
    /// The gateway or the destination, unless that is this machine.
    pub(super) next_hop: Option<IpAddr>,
}

#[derive(Clone, Debug)]
pub(super) struct Link {
    pub(super) index: u32,
    pub(super) name: String,
    pub(super) mtu: u32,
    pub(super) has_neighbours: bool,
    /// Its hardware address.
    pub(super) address: Vec<u8>,
    /// The port and the partition, if it is an IPoIB interface.
    pub(super) ipoib: Option<(Gid, PKey)>,
}

#[derive(Debug)]
pub(super) struct Neighbour {
    /// `NUD_*`.
    pub(super) state: u16,
    pub(super) address: Vec<u8>,
}

pub(super) fn route(stack: &dyn IpStack, query: &RouteQuery) -> Result<IpRoute> {
    let (to, mut request) = (query.destination, RouteMessage::default());
    let bits = if to.is_ipv4() { 32 } else { 128 };
    request.header = RouteHeader {
        address_family: family(to),
        destination_prefix_length: bits,
        source_prefix_length: query.source.map_or(0, |_| bits),
        // The two low bits are ECN, which routing does not look at.
        tos: if to.is_ipv4() { query.tos & !3 } else { 0 },
        ..RouteHeader::default()
    };
    request.attributes.push(RouteAttribute::Destination(to.into()));
    request.attributes.extend(query.source.map(|from| RouteAttribute::Source(from.into())));
    request.attributes.extend((query.scope != 0).then_some(RouteAttribute::Oif(query.scope)));

    let replies = stack.rtnetlink(libc::RTM_GETROUTE, false, &request);
    let replies = replies.map_err(|cause| error!(Unreachable, "no IP route to {to}: {cause}"))?;
    let malformed = || Error::io("read the kernel's route", io::ErrorKind::InvalidData);
    let (head, attributes) = split(&replies, RouteHeader::parse).next().ok_or_else(malformed)?;
    let via = || parse_ip(attribute(attributes, RTA_VIA)?.get(2..)?).ok();
    let next_hop = match head.kind {
        RouteType::Local => None,
        RouteType::Unicast => ip(attributes, libc::RTA_GATEWAY).or_else(via).or(Some(to)),
        _ => return Err(error!(Unreachable, "{to} is not the address of one host")),
    };
    let source = query.source.or(ip(attributes, libc::RTA_PREFSRC));
    Ok(IpRoute {
        interface: number(attributes, libc::RTA_OIF).ok_or_else(malformed)?,
        source: source.ok_or_else(|| error!(Unreachable, "no local address can reach {to}"))?,
        next_hop,
    })
}

pub(super) fn links(stack: &dyn IpStack) -> Result<Vec<Link>> {
    let link = |(head, attributes): (LinkHeader, &[u8])| {
        let address = attribute(attributes, libc::IFLA_ADDRESS).unwrap_or_default();
        let ipoib = || {
            // The broadcast group's GID holds the P_Key.
            let group = ipoib_gid(&attribute(attributes, libc::IFLA_BROADCAST)?)?.get();
            Some((ipoib_gid(&address)?, PKey::new(u16::from_be_bytes([group[4], group[5]]))))
        };
        Some(Link {
            index: head.index,
            name: text(attributes, libc::IFLA_IFNAME)?,
            mtu: number(attributes, libc::IFLA_MTU)?,
            has_neighbours: !head.flags.intersects(LinkFlags::Noarp | LinkFlags::Loopback),
            ipoib: ipoib().filter(|_| head.link_layer_type == LinkLayerType::Infiniband),
            address,
        })
    };
    let replies = dump(stack, libc::RTM_GETLINK, &LinkHeader::default())?;
    Ok(split(&replies, LinkHeader::parse).filter_map(link).collect())
}

/// Every local address, after the index of its interface.
pub(crate) fn addresses(stack: &dyn IpStack) -> Result<Vec<(u32, IpAddr)>> {
    let address = |(head, attributes): (AddressHeader, &[u8])| {
        // Where there are both, the second is the far end of a point-to-point link.
        Some((head.index, ip(attributes, libc::IFA_LOCAL).or(ip(attributes, libc::IFA_ADDRESS))?))
    };
    let replies = dump(stack, libc::RTM_GETADDR, &AddressHeader::default())?;
    Ok(split(&replies, AddressHeader::parse).filter_map(address).collect())
}

pub(super) fn neighbour(stack: &dyn IpStack, link: &Link, of: IpAddr) -> Result<Option<Neighbour>> {
    let mut request = NeighbourMessage::default();
    request.header.family = family(of);
    request.attributes.push(NeighbourAttribute::IfIndex(link.index));
    let replies = dump(stack, libc::RTM_GETNEIGH, &request)?;
    let found = split(&replies, NeighbourHeader::parse).find(|(head, attributes)| {
        head.ifindex == link.index && ip(attributes, libc::NDA_DST) == Some(of)
    });
    Ok(found.map(|(head, attributes)| Neighbour {
        state: head.state.into(),
        address: attribute(attributes, libc::NDA_LLADDR).unwrap_or_default(),
    }))
}

/// An IPoIB hardware address is a byte of flags, a 24-bit QP number and a GID.
pub(super) fn ipoib_gid(address: &[u8]) -> Option<Gid> {
    Gid::read_from_bytes(address.get(4..)?).ok()
}

/// An iWARP GID is an Ethernet address and zeroes.
pub(super) fn iwarp_gid(address: &[u8]) -> Option<Gid> {
    Gid::read_from_bytes(&[address, &[0; 10]].concat()).ok()
}

fn dump(stack: &dyn IpStack, kind: u16, request: &dyn Emitable) -> Result<Vec<Vec<u8>>> {
    let replies = stack.rtnetlink(kind, true, request);
    replies.map_err(|cause| Error::io("read the IP stack's tables through netlink", cause))
}

/// Each reply's header, and its attributes.
fn split<H: Emitable, E>(
    replies: &[Vec<u8>],
    parse: fn(&[u8]) -> Result<H, E>,
) -> impl Iterator<Item = (H, &[u8])> {
    replies.iter().filter_map(move |reply| {
        let head = parse(reply).ok()?;
        reply.get(head.buffer_len()..).map(|attributes| (head, attributes))
    })
}

fn family(ip: IpAddr) -> AddressFamily {
    if ip.is_ipv4() { AddressFamily::Inet } else { AddressFamily::Inet6 }
}

fn ip(attributes: &[u8], kind: u16) -> Option<IpAddr> {
    parse_ip(&attribute(attributes, kind)?).ok()
}
