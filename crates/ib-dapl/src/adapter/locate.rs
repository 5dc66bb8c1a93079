//! Finding the addresses that lead to a device.

use std::fmt;
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::time::Duration;

use ib_cm::{Manager, PortSpace};
use ib_verbs::abi::LinkLayer;
use ib_verbs::{Device, ErrorKind, QpOptions};
use nix::ifaddrs::getifaddrs;

use crate::sys::os_error;
use crate::{Error, Result, ReturnSubtype, ReturnType};

/// A local address resolves at once, so this only bounds the wait.
const LOOPBACK_LIMIT: Duration = Duration::from_secs(5);

/// An adapter that can be opened by its interface, its address or its device.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct AdapterInfo {
    /// The network interface, such as `ib0`.
    pub interface: String,
    /// One address of that interface.
    pub address: IpAddr,
    /// The device, such as `mlx5_0`.
    pub device: String,
    /// The device's port.
    pub port: u8,
}

impl fmt::Display for AdapterInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { interface, address, device, port } = self;
        write!(f, "{interface} at {address} on {device} port {port}")
    }
}

/// What it takes to open an adapter.
pub(super) struct Site {
    pub(super) info: AdapterInfo,
    /// With port 0, and the scope of a link-local address.
    pub(super) address: SocketAddr,
    pub(super) device: Device,
    pub(super) qp_options: QpOptions,
}

impl Site {
    pub(super) fn all(manager: &Manager) -> Result<Vec<Self>> {
        let sites = addresses()?.into_iter().filter_map(|(interface, address)| {
            match Self::at(manager, interface, address) {
                Err(error) if leads_nowhere(error.kind()) => None,
                site => site.transpose(),
            }
        });
        Ok(sites.collect::<Result<_, _>>()?)
    }

    /// The connection manager knows which device has an address. Nothing is sent to find out.
    fn at(
        manager: &Manager,
        interface: String,
        address: SocketAddr,
    ) -> ib_verbs::Result<Option<Self>> {
        let (id, is_loopback) = (manager.create_id(PortSpace::TCP)?, address.ip().is_loopback());
        id.bind(address)?;
        // Loopback gets a device only as a destination, and none of the kernel's has an
        // interface there.
        if is_loopback {
            id.resolve_address(None, address, LOOPBACK_LIMIT)?;
            id.complete(2 * LOOPBACK_LIMIT)?;
        }
        let Some((_, port)) = id.route()?.device else { return Ok(None) };
        let context = id.context()?;
        if is_loopback
            && (context.device().index().is_some()
                || context.port(port)?.link_layer != LinkLayer::INFINIBAND)
        {
            return Ok(None);
        }
        let device = context.device().clone();
        let info =
            AdapterInfo { interface, address: address.ip(), device: device.name().into(), port };
        Ok(Some(Self { info, address, device, qp_options: id.qp_options()? }))
    }

    pub(super) fn named(manager: &Manager, parameters: &str) -> Result<Self> {
        let (name, port) = split(parameters)?;
        let mut sites = Self::all(manager)?;
        let is_named = |info: &AdapterInfo| {
            let device_and_port = format!("{}:{}", info.device, info.port);
            [&info.interface, &info.device, &device_and_port].iter().any(|it| *it == name)
        };
        let is_known = sites.iter().any(|site| is_named(&site.info))
            || manager.devices().iter().any(|device| device.name() == name)
            || nix::net::if_::if_nametoindex(name).is_ok();
        let ips = if is_known { Vec::new() } else { look_up(name) };

        let found = sites.iter().position(|Self { info, .. }| {
            (is_named(info) || ips.contains(&info.address)) && [0, info.port].contains(&port)
        });
        if let Some(index) = found {
            return Ok(sites.swap_remove(index));
        }
        let others: Vec<_> = sites.iter().map(|site| site.info.to_string()).collect();
        let advice = match others.is_empty() {
            true => "no interface with an RDMA device has an IP address".into(),
            false => format!("the adapters are {}", others.join(", ")),
        };
        let text = format!("there is no adapter {parameters:?}; {advice}");
        Err(Error::new(ReturnType::PROVIDER_NOT_FOUND, text)
            .detailed(ReturnSubtype::NAME_NOT_REGISTERED))
    }
}

/// Whether an address has no device, one that the manager was not given, or cannot be bound yet.
fn leads_nowhere(kind: ErrorKind) -> bool {
    use ErrorKind::*;
    matches!(kind, NotFound | Unreachable | TimedOut | InvalidState | AddressInUse)
}

/// Each interface's addresses, those likeliest to reach a peer first.
fn addresses() -> Result<Vec<(String, SocketAddr)>> {
    let all = getifaddrs().map_err(|errno| os_error(errno, "list the network interfaces"))?;
    let mut all = Vec::from_iter(all.filter_map(|it| {
        let address = it.address?;
        let v4 = address.as_sockaddr_in().map(|&it| SocketAddr::from(it));
        Some((it.interface_name, v4.or(address.as_sockaddr_in6().map(|&it| it.into()))?))
    }));
    all.sort_by_key(|(_, address)| {
        let is_link_local = matches!(address.ip(), IpAddr::V6(ip) if ip.is_unicast_link_local());
        (is_link_local, address.ip().is_loopback(), address.is_ipv6())
    });
    Ok(all)
}

fn split(parameters: &str) -> Result<(&str, u8)> {
    let words: Vec<_> = parameters.split_whitespace().collect();
    let parts = match words[..] {
        [name] => Some((name, 0)),
        [name, port] => port.parse().ok().map(|port| (name, port)),
        _ => None,
    };
    parts.ok_or_else(|| {
        let text = format!(
            "{parameters:?} names no adapter; give an interface, a device or an address, and \
             perhaps a port number"
        );
        Error::new(ReturnType::INVALID_PARAMETER, text)
    })
}

/// The addresses of a host. A name that no host can have, as `mlx5_0`, is not asked for.
fn look_up(name: &str) -> Vec<IpAddr> {
    let is_host = name.chars().all(|it| it.is_ascii_alphanumeric() || ".-:".contains(it));
    let found = is_host.then(|| (name, 0).to_socket_addrs().ok()).flatten();
    found.into_iter().flatten().map(|it| it.ip()).collect()
}
