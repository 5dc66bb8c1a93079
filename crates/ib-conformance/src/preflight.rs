//! What the suite looks into before it runs, as any program would that has both ends on one port.

use std::io;
use std::net::{SocketAddr, SocketAddrV4, SocketAddrV6};

use ib_cm::{Manager, PortSpace};
use ib_verbs::{Context, Error, ErrorKind, LinkLayer, PortState, Result};
use nix::errno::Errno;
use nix::ifaddrs::getifaddrs;
use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit};
use nix::sys::socket::SockaddrStorage;

/// The context's default port, or an error with advice if that is not active.
pub fn active_port(context: &Context) -> Result<u8> {
    let number = context.default_port();
    let port = context.port(number)?;
    let advice = match (port.state, port.link_layer) {
        (PortState::ACTIVE, _) => return Ok(number),
        (PortState::INIT | PortState::ARMED, _) => "start a subnet manager, such as opensm",
        (_, LinkLayer::ETHERNET) => "check its cable, and that its network interface is up",
        _ => "check its link",
    };
    let (name, state) = (context.device().name(), port.state);
    let other = "choose another with --device NAME:PORT or `Device::with_port`";
    let text = format!("port {number} of {name} is {state:?}, not ACTIVE; {advice}, or {other}");
    Err(Error::new(ErrorKind::InvalidState, text))
}

/// An address of this machine that leads to that port, IPv4 if there is one.
pub fn local_address(manager: &Manager, context: &Context) -> Result<Option<SocketAddr>> {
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
    let interfaces = getifaddrs().map_err(|errno| Error::from_errno(errno as i32))?;
    let mut addresses: Vec<_> = interfaces.filter_map(|it| ip(&it.address?)).collect();
    addresses.sort_by_key(SocketAddr::is_ipv6);
    Ok(addresses.into_iter().find(leads_here))
}

fn ip(address: &SockaddrStorage) -> Option<SocketAddr> {
    let v4 = address.as_sockaddr_in().map(|&it| SocketAddrV4::from(it).into());
    v4.or_else(|| address.as_sockaddr_in6().map(|&it| SocketAddrV6::from(it).into()))
}

/// The error of starting a process or a thread, with the limit behind it and the way to raise that.
pub fn explain_limit(error: io::Error) -> io::Error {
    let (resource, what, flag) = match error.raw_os_error().map(Errno::from_raw) {
        Some(Errno::EAGAIN) => (Resource::RLIMIT_NPROC, "processes and threads", 'u'),
        Some(Errno::EMFILE) => (Resource::RLIMIT_NOFILE, "open descriptors", 'n'),
        _ => return error,
    };
    io::Error::other(match getrlimit(resource) {
        Ok((limit, _)) if limit != RLIM_INFINITY => {
            format!("the limit on {what} is {limit}; raise it with `ulimit -{flag}`: {error}")
        }
        _ => format!("the system or the control group allows no more {what}: {error}"),
    })
}
