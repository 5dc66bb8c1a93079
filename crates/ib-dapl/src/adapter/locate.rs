//! Finding an adapter by its name.

use std::fmt;
use std::net::{IpAddr, ToSocketAddrs};

use ib_cm::{LocalAddress, Manager};

use crate::{Error, Result, ReturnSubtype, ReturnType};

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

impl AdapterInfo {
    pub(super) fn of(it: &LocalAddress) -> Self {
        let (interface, device) = (it.interface.clone(), it.device.name().into());
        Self { interface, address: it.address.ip(), device, port: it.port }
    }
}

impl fmt::Display for AdapterInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { interface, address, device, port } = self;
        write!(f, "{interface} at {address} on {device} port {port}")
    }
}

pub(super) fn named(manager: &Manager, parameters: &str) -> Result<LocalAddress> {
    let (name, port) = split(parameters)?;
    let mut all = manager.local_addresses()?;
    let is_named = |it: &LocalAddress| {
        let device = it.device.name();
        [&it.interface, device, &format!("{device}:{}", it.port)].contains(&name)
    };
    let is_known = all.iter().any(is_named)
        || manager.devices().iter().any(|device| device.name() == name)
        || nix::net::if_::if_nametoindex(name).is_ok();
    let ips = if is_known { Vec::new() } else { look_up(name) };

    let found = all.iter().position(|it| {
        (is_named(it) || ips.contains(&it.address.ip())) && [0, it.port].contains(&port)
    });
    if let Some(index) = found {
        return Ok(all.swap_remove(index));
    }
    let others: Vec<_> = all.iter().map(|it| AdapterInfo::of(it).to_string()).collect();
    let advice = match others.is_empty() {
        true => "no interface with an RDMA device has an IP address".into(),
        false => format!("the adapters are {}", others.join(", ")),
    };
    let text = format!("there is no adapter {parameters:?}; {advice}");
    Err(Error::new(ReturnType::PROVIDER_NOT_FOUND, text)
        .detailed(ReturnSubtype::NAME_NOT_REGISTERED))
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
