//! This machine's addresses, and the devices that they lead to.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use ib_types::Gid;
use ib_verbs::abi::LinkLayer;
use ib_verbs::{Device, ErrorKind, QpOptions, Result};
use nix::ifaddrs::{InterfaceAddress, getifaddrs};
use nix::net::if_::InterfaceFlags;
use nix::sys::socket::SockaddrStorage;

use crate::wait::os_error;
use crate::{Manager, PortSpace};

/// A local address resolves at once, so this only bounds the wait.
const LOOPBACK_LIMIT: Duration = Duration::from_secs(5);

/// An address of this machine that leads to a device.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LocalAddress {
    /// The network interface, such as `ib0`.
    pub interface: String,
    /// With port 0, and the scope of a link-local address.
    pub address: SocketAddr,
    /// The device.
    pub device: Device,
    /// The device's port.
    pub port: u8,
    /// The options for a connection's queue pair there: the port and the partition.
    pub qp_options: QpOptions,
}

impl Manager {
    /// The addresses that lead to its devices, those likeliest to reach a peer first: IPv4 before
    /// IPv6, and loopback and link-local ones last. Nothing is sent to find out.
    ///
    /// # Errors
    ///
    /// As [`create_id`](Self::create_id), or the interfaces cannot be listed, or a device does not
    /// open.
    pub fn local_addresses(&self) -> Result<Vec<LocalAddress>> {
        use ErrorKind::*;

        let all = getifaddrs().map_err(|it| os_error(it).during("list the network interfaces"))?;
        let mut all = Vec::from_iter(all.filter_map(|it| Some((ip(it.address?)?, it))));
        all.sort_by_key(|(address, _)| {
            let is_link_local =
                matches!(address.ip(), IpAddr::V6(ip) if ip.is_unicast_link_local());
            (is_link_local, address.ip().is_loopback(), address.is_ipv6())
        });
        let found = all.into_iter().map(|(address, it)| self.locate(it.interface_name, address));
        // An address may have no device or one that the manager was not given, or be tentative.
        let leads_nowhere =
            |kind| matches!(kind, NotFound | Unreachable | TimedOut | InvalidState | AddressInUse);
        let found = found.filter(|it| !it.as_ref().is_err_and(|it| leads_nowhere(it.kind())));
        found.filter_map(Result::transpose).collect()
    }

    fn locate(&self, interface: String, address: SocketAddr) -> Result<Option<LocalAddress>> {
        let (id, is_loopback) = (self.create_id(PortSpace::TCP)?, address.ip().is_loopback());
        id.bind(address)?;
        // Loopback gets a device only as a destination (`cma_bind_loopback`), and none of the
        // kernel's has an interface there.
        if is_loopback {
            id.resolve_address(None, address, LOOPBACK_LIMIT)?;
            id.complete(2 * LOOPBACK_LIMIT)?;
        }
        let Some((_, port)) = id.route()?.device else { return Ok(None) };
        let context = id.context()?;
        let device = context.device().clone();
        if is_loopback
            && (device.index().is_some() || context.port(port)?.link_layer != LinkLayer::INFINIBAND)
        {
            return Ok(None);
        }
        Ok(Some(LocalAddress { interface, address, device, port, qp_options: id.qp_options()? }))
    }
}

/// An interface that is down has no routes, so an id gets no device to ask.
pub(crate) fn interface_outage(peer: IpAddr) -> Option<String> {
    let bits = |ip: IpAddr| u128::from_be_bytes(Gid::from(ip).get());
    let is_on_subnet = |it: &InterfaceAddress| {
        it.address.and_then(ip).zip(it.netmask.and_then(ip)).is_some_and(|(own, mask)| {
            own.is_ipv4() == peer.is_ipv4() && (bits(own.ip()) ^ bits(peer)) & bits(mask.ip()) == 0
        })
    };
    let interfaces = Vec::from_iter(getifaddrs().ok()?.filter(is_on_subnet));
    let are_down = interfaces.iter().all(|it| !it.flags.contains(InterfaceFlags::IFF_RUNNING));
    let first = interfaces.first().filter(|_| are_down)?;
    Some(format!("the interface {} is down", first.interface_name))
}

fn ip(address: SockaddrStorage) -> Option<SocketAddr> {
    let v4 = address.as_sockaddr_in().map(|&it| SocketAddr::from(it));
    v4.or(address.as_sockaddr_in6().map(|&it| it.into()))
}
