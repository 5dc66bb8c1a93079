//! The IP stack's routes, interfaces, addresses and neighbours.

use std::io;
use std::net::IpAddr;

use ib_sys::netlink::{append, attribute};
use ib_types::{Gid, PKey};
use zerocopy::{FromBytes, IntoBytes};

use crate::abi::rtnetlink::*;
use crate::error::error;
use crate::{Error, Result, RouteQuery};

/// `RTA_VIA`: a gateway of the other family, after two bytes that name that.
const RTA_VIA: u16 = 18;

/// Whoever answers routing requests.
pub trait IpStack {
    /// Sends a request, and returns the bodies of the replies.
    fn rtnetlink(&self, kind: u16, flags: i32, body: &[u8]) -> io::Result<Vec<Vec<u8>>>;
}

/// Where the IP stack sends packets for an address.
#[derive(Debug)]
pub struct IpRoute {
    pub interface: u32,
    pub source: IpAddr,
    /// The gateway or the destination, unless that is this machine.
    pub next_hop: Option<IpAddr>,
}

#[derive(Clone, Debug)]
pub struct Link {
    pub index: u32,
    pub name: String,
    pub mtu: u32,
    pub has_neighbours: bool,
    /// Its hardware address.
    pub address: Vec<u8>,
    /// The port and the partition, if it is an IPoIB interface.
    pub ipoib: Option<(Gid, PKey)>,
}

#[derive(Debug)]
pub struct Neighbour {
    /// `NUD_*`.
    pub state: u16,
    pub address: Vec<u8>,
}

pub fn route(stack: &dyn IpStack, query: &RouteQuery) -> Result<IpRoute> {
    let to = query.destination;
    let bits = 8 * octets(to).len() as u8;
    let head = RouteMessage {
        rtm_family: family(to),
        rtm_dst_len: bits,
        rtm_src_len: query.source.map_or(0, |_| bits),
        // The two low bits are ECN, which routing does not look at.
        rtm_tos: if to.is_ipv4() { query.tos & !3 } else { 0 },
        ..RouteMessage::default()
    };
    let mut request = head.as_bytes().to_vec();
    append(&mut request, libc::RTA_DST, &octets(to));
    if let Some(from) = query.source {
        append(&mut request, libc::RTA_SRC, &octets(from));
    }
    if query.scope != 0 {
        append(&mut request, libc::RTA_OIF, query.scope.as_bytes());
    }
    let replies = stack.rtnetlink(libc::RTM_GETROUTE, 0, &request);
    let replies = replies.map_err(|cause| error!(Unreachable, "no IP route to {to}: {cause}"))?;
    let (head, attributes) = split::<RouteMessage>(&replies).next().ok_or_else(malformed)?;
    let address = |kind| attribute(attributes, kind).and_then(ip);
    let via = || attribute(attributes, RTA_VIA).and_then(|it| ip(it.get(2..)?));
    let next_hop = match head.rtm_type {
        libc::RTN_LOCAL => None,
        libc::RTN_UNICAST => address(libc::RTA_GATEWAY).or_else(via).or(Some(to)),
        _ => return Err(error!(Unreachable, "{to} is not the address of one host")),
    };
    let source = query.source.or(address(libc::RTA_PREFSRC));
    Ok(IpRoute {
        interface: number(attributes, libc::RTA_OIF).ok_or_else(malformed)?,
        source: source.ok_or_else(|| error!(Unreachable, "no local address can reach {to}"))?,
        next_hop,
    })
}

pub fn links(stack: &dyn IpStack) -> Result<Vec<Link>> {
    let link = |(head, attributes): (LinkMessage, &[u8])| {
        let name = attribute(attributes, libc::IFLA_IFNAME)?.split(|&b| b == 0).next()?;
        let ipoib = || {
            // The broadcast group's GID holds the P_Key.
            let group = ipoib_gid(attribute(attributes, libc::IFLA_BROADCAST)?)?.get();
            let pkey = PKey::new(u16::from_be_bytes([group[4], group[5]]));
            Some((ipoib_gid(attribute(attributes, libc::IFLA_ADDRESS)?)?, pkey))
        };
        Some(Link {
            index: head.ifi_index as u32,
            name: String::from_utf8_lossy(name).into_owned(),
            mtu: number(attributes, libc::IFLA_MTU)?,
            has_neighbours: head.ifi_flags & (libc::IFF_NOARP | libc::IFF_LOOPBACK) as u32 == 0,
            address: attribute(attributes, libc::IFLA_ADDRESS).unwrap_or_default().into(),
            ipoib: ipoib().filter(|_| head.ifi_type == libc::ARPHRD_INFINIBAND),
        })
    };
    let replies = dump(stack, libc::RTM_GETLINK, LinkMessage::default().as_bytes())?;
    Ok(split(&replies).filter_map(link).collect())
}

/// Every local address, after the index of its interface.
pub fn addresses(stack: &dyn IpStack) -> Result<Vec<(u32, IpAddr)>> {
    let address = |(head, attributes): (AddressMessage, &[u8])| {
        // Where there are both, the second is the far end of a point-to-point link.
        let own = attribute(attributes, libc::IFA_LOCAL);
        Some((head.ifa_index, ip(own.or(attribute(attributes, libc::IFA_ADDRESS))?)?))
    };
    let replies = dump(stack, libc::RTM_GETADDR, AddressMessage::default().as_bytes())?;
    Ok(split(&replies).filter_map(address).collect())
}

pub fn neighbour(stack: &dyn IpStack, link: &Link, of: IpAddr) -> Result<Option<Neighbour>> {
    let head = NeighbourMessage { ndm_family: family(of), ..NeighbourMessage::default() };
    let mut request = head.as_bytes().to_vec();
    append(&mut request, libc::NDA_IFINDEX, link.index.as_bytes());
    let replies = dump(stack, libc::RTM_GETNEIGH, &request)?;
    let found = split::<NeighbourMessage>(&replies).find(|(head, attributes)| {
        head.ndm_ifindex as u32 == link.index
            && attribute(attributes, libc::NDA_DST).and_then(ip) == Some(of)
    });
    Ok(found.map(|(head, attributes)| Neighbour {
        state: head.ndm_state,
        address: attribute(attributes, libc::NDA_LLADDR).unwrap_or_default().into(),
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

fn dump(stack: &dyn IpStack, kind: u16, request: &[u8]) -> Result<Vec<Vec<u8>>> {
    let replies = stack.rtnetlink(kind, libc::NLM_F_DUMP, request);
    replies.map_err(|cause| Error::io("read the IP stack's tables through netlink", cause))
}

fn malformed() -> Error {
    Error::io("read the kernel's route", io::ErrorKind::InvalidData)
}

fn split<H: FromBytes>(replies: &[Vec<u8>]) -> impl Iterator<Item = (H, &[u8])> {
    replies.iter().filter_map(|it| H::read_from_prefix(it).ok())
}

fn number(attributes: &[u8], kind: u16) -> Option<u32> {
    u32::read_from_bytes(attribute(attributes, kind)?).ok()
}

fn family(ip: IpAddr) -> u8 {
    (if ip.is_ipv4() { libc::AF_INET } else { libc::AF_INET6 }) as u8
}

pub(super) fn octets(ip: IpAddr) -> Vec<u8> {
    match ip {
        IpAddr::V4(ip) => ip.octets().into(),
        IpAddr::V6(ip) => ip.octets().into(),
    }
}

fn ip(bytes: &[u8]) -> Option<IpAddr> {
    let v4 = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
    v4.or(<[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok()
}
