//! Which RoCE GIDs belong to this network namespace.
//!
//! A port's table holds the addresses of every interface above it, in whatever namespace. It names
//! the interface only by an index or a name, either of which may mean another one here.

use nix::ifaddrs::{InterfaceAddress, getifaddrs};

use ib_types::Gid;

use crate::{GidEntry, GidKind, GidOwner};

/// Sets the `owner` of each RoCE entry. If a sandbox hides the interfaces, all stay local.
pub(super) fn find_owners(gids: &mut [GidEntry]) {
    let is_in_doubt = |it: &GidEntry| it.kind != GidKind::InfiniBand && it.owner == GidOwner::Local;
    let Some(Ok(addresses)) = gids.iter().any(is_in_doubt).then(getifaddrs) else {
        return;
    };
    let known: Vec<_> = addresses.filter_map(Known::of).collect();
    for entry in gids.iter_mut().filter(|it| is_in_doubt(it)) {
        let is_named = |it: &&Known| entry.interface.as_ref().is_none_or(|name| *name == it.name);
        let owners = known.iter().filter(is_named).filter(|it| it.gid == entry.gid);
        entry.owner = match owners.map(|it| it.is_assigned).max() {
            Some(true) => GidOwner::Local,
            Some(false) => GidOwner::Nobody,
            None => GidOwner::Foreign,
        };
        entry.interface.take_if(|_| entry.owner == GidOwner::Foreign);
    }
}

/// A GID that the kernel would make for an interface of this namespace.
struct Known {
    name: String,
    gid: Gid,
    /// Whether it is one of the interface's IP addresses, rather than made from its MAC address.
    is_assigned: bool,
}

impl Known {
    fn of(interface: InterfaceAddress) -> Option<Self> {
        let address = interface.address?;
        let v4 = address.as_sockaddr_in().map(|it| Gid::from(it.ip()));
        let assigned = v4.or(address.as_sockaddr_in6().map(|it| Gid::from(it.ip())));
        let gid = assigned.or_else(|| address.as_link_addr()?.addr().map(default_gid))?;
        // An IPv4 address may come under a label such as `eth0:1`.
        let name = interface.interface_name.split(':').next()?.into();
        Some(Self { name, gid, is_assigned: assigned.is_some() })
    }
}

/// The link-local address with a MAC address's modified EUI-64 (RFC 4291, appendix A).
fn default_gid([a, b, c, d, e, f]: [u8; 6]) -> Gid {
    std::net::Ipv6Addr::from([0xfe, 0x80, 0, 0, 0, 0, 0, 0, a ^ 2, b, c, 0xff, 0xfe, d, e, f])
        .into()
}
