//! The port that a command works on.

use std::net::{SocketAddr, SocketAddrV4, SocketAddrV6};

use anyhow::{Result, ensure};
use ibkit::Context;
use ibkit::abi::{LinkLayer, PortState};
use ibkit::cm::{Manager, PortSpace};
use nix::ifaddrs::getifaddrs;
use nix::sys::socket::SockaddrStorage;

/// The port that was named with the device, or else its first that is up. It must be active.
pub(crate) fn active(context: &Context) -> Result<u8> {
    let number = context.default_port();
    let port = context.port(number)?;
    let advice = match (port.state, port.link_layer) {
        (PortState::INIT | PortState::ARMED, _) => "start a subnet manager, such as opensm",
        (_, LinkLayer::ETHERNET) => "check its cable, and that its network interface is up",
        _ => "check its link",
    };
    ensure!(
        port.state == PortState::ACTIVE,
        "port {number} of {} is {:?}, not ACTIVE; {advice}, or choose another with \
         --device NAME:PORT",
        context.device().name(),
        port.state,
    );
    Ok(number)
}

/// An address of this machine that leads to that port, IPv4 if there is one.
pub(crate) fn address(manager: &Manager, context: &Context) -> ibkit::Result<Option<SocketAddr>> {
    let port = Some((context.attributes()?.node_guid, context.default_port()));
    let leads_here = |&address: &SocketAddr| {
        let route = manager.create_id(PortSpace::TCP).and_then(|id| {
            id.bind(address)?;
            id.route()
        });
        // Two devices may have one GUID.
        let indices = |index| Option::zip(index, context.device().index());
        route.is_ok_and(|it| {
            it.device == port && indices(it.device_index).is_none_or(|(a, b)| a == b)
        })
    };
    let interfaces = getifaddrs().map_err(|errno| ibkit::Error::from_errno(errno as i32))?;
    let mut addresses: Vec<_> = interfaces.filter_map(|it| ip(&it.address?)).collect();
    addresses.sort_by_key(SocketAddr::is_ipv6);
    Ok(addresses.into_iter().find(leads_here))
}

fn ip(address: &SockaddrStorage) -> Option<SocketAddr> {
    let v4 = address.as_sockaddr_in().map(|&it| SocketAddrV4::from(it).into());
    v4.or_else(|| address.as_sockaddr_in6().map(|&it| SocketAddrV6::from(it).into()))
}
