//! A port's GID table, and the GIDs that it reaches.

use std::net::IpAddr;

use ib_fabric::Port;
use ib_types::Gid;
use ib_verbs::{GidEntry, GidKind};
use nix::ifaddrs::{InterfaceAddress, getifaddrs};
use nix::net::if_::InterfaceFlags;

pub(crate) const ROCE_ENTRIES: u8 = 32;

fn address(interface: &InterfaceAddress) -> Option<IpAddr> {
    let address = interface.address?;
    let v4 = address.as_sockaddr_in().map(|it| IpAddr::from(it.ip()));
    v4.or(address.as_sockaddr_in6().map(|it| it.ip().into()))
}

/// Whether the address is one of the machine's own.
pub(crate) fn is_local(ip: IpAddr) -> bool {
    ip.is_loopback() || getifaddrs().is_ok_and(|mut all| all.any(|it| address(&it) == Some(ip)))
}

/// The entries in use, as of now. On RoCE the port's own link-local GID stands for those of the
/// interfaces. The machine's other addresses follow it: IPv4 before IPv6, and loopback last.
pub(crate) fn table(port: &Port) -> Vec<GidEntry> {
    if !port.is_roce() {
        return vec![GidEntry::new(0, port.gid, GidKind::InfiniBand)];
    }
    let up =
        getifaddrs().into_iter().flatten().filter(|it| it.flags.contains(InterfaceFlags::IFF_UP));
    // An IPv4 address may have a label, as in `eth0:1`.
    let name = |it: &InterfaceAddress| it.interface_name.split(':').next().map(String::from);
    let mut all: Vec<_> = up.filter_map(|it| Some((address(&it)?, name(&it)))).collect();
    all.sort_by_key(|(ip, _)| (ip.is_loopback(), ip.is_ipv6()));
    let first = (port.gid, all.first().map_or(Some("lo".into()), |(_, name)| name.clone()));
    all.retain(|(ip, _)| !Gid::from(*ip).is_link_local());
    // Where there are too many, loopback still gets in.
    let (others, most) =
        (all.partition_point(|(ip, _)| !ip.is_loopback()), ROCE_ENTRIES as usize - 3);
    all.drain(others.min(most)..others);
    let gids = [first].into_iter().chain(all.into_iter().map(|(ip, name)| (ip.into(), name)));
    let entry = |(index, (gid, interface))| {
        let mut entry = GidEntry::new(index, gid, GidKind::RoceV2);
        entry.interface = interface;
        entry
    };
    (0..ROCE_ENTRIES).zip(gids).map(entry).collect()
}

/// The GID by which an IP address of the machine is reached through `port`.
pub(crate) fn of_address(port: &Port, ip: IpAddr) -> Gid {
    Some(ip.into()).filter(|gid: &Gid| port.is_roce() && !gid.is_link_local()).unwrap_or(port.gid)
}

/// The index of the entry for `source`, or else of one that can send to `destination`.
pub(crate) fn source_index(port: &Port, source: Gid, destination: Gid) -> u8 {
    let is_v4 = |gid: Gid| gid.to_ip().is_ipv4();
    let fitting = table(port).into_iter().filter(|it| is_v4(it.gid) == is_v4(destination));
    let is_of_other_scope = |gid: Gid| gid.to_ip().is_loopback() != source.to_ip().is_loopback();
    let best =
        fitting.min_by_key(|it| (it.gid != source, is_of_other_scope(it.gid), it.index == 0));
    best.map_or(0, |it| it.index)
}
