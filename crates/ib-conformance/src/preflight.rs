//! What the suite looks into before it runs, as any program would that has both ends on one port.

use std::io;
use std::net::SocketAddr;

use ib_cm::Manager;
use ib_verbs::{Context, Error, ErrorKind, LinkLayer, PortState, Result};
use nix::errno::Errno;
use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit};

/// The context's default port.
///
/// # Errors
///
/// `InvalidState`, with advice, if it is not active. Otherwise as [`Context::port`].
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

/// An address of this machine that leads to that port, IPv4 if there is one. A connection manager
/// that cannot be used has none.
pub fn local_address(manager: &Manager, context: &Context) -> Option<SocketAddr> {
    let place = (context.device().name(), context.default_port());
    let all = manager.local_addresses().unwrap_or_default().into_iter();
    let mut here = all.filter(|it| (it.device.name(), it.port) == place).map(|it| it.address);
    here.find(|address| !address.ip().is_loopback())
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
