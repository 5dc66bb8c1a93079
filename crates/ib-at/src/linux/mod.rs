//! The source for the kernel's devices.

pub(crate) mod machine;
#[cfg(test)]
mod netlink_tests;
mod paths;
mod routes;
pub(crate) mod rtnetlink;
#[cfg(test)]
mod tests;

use std::net::IpAddr;

use ib_provider::GidKind;
use ib_sa::PathRecord;
use ib_types::Gid;

use crate::error::error;
use crate::{Job, PathQuery, Result, Route, RouteQuery, Source, ats};
use machine::{Kernel, Machine, Port};

/// The [`Source`] for the kernel's devices.
///
/// Routes come from the IP stack and the GID tables, or from [ATS](crate::ats). On InfiniBand,
/// paths and ATS come from the subnet administrator, which takes access to the umad device.
///
/// ```
/// use ib_at::{ErrorKind, Linux, Options, Resolver};
///
/// let resolver = Resolver::new(Linux::new().only("mlx5_99:1"), Options::new())?;
/// assert_eq!(resolver.local_ips().unwrap_err().kind(), ErrorKind::Unreachable);
/// # Ok::<(), ib_at::Error>(())
/// ```
#[derive(derive_more::Debug)]
pub struct Linux {
    #[debug(skip)]
    machine: Box<dyn Machine>,
    device: Option<String>,
}

impl Linux {
    /// Uses all devices. They are looked for anew with each question, so they may come and go.
    pub fn new() -> Self {
        Self { machine: Box::new(Kernel::default()), device: None }
    }

    /// Uses only the device with this name, or with a name such as `mlx5_0:1` only that port.
    #[must_use]
    pub fn only(mut self, device: &str) -> Self {
        self.device = Some(device.into());
        self
    }

    fn ports(&self) -> Result<Vec<Port>> {
        let mut ports = self.machine.ports()?;
        ports.retain(|port| is_chosen(self.device.as_deref(), &port.device, port.number));
        match &self.device {
            Some(name) if ports.is_empty() => {
                Err(error!(Unreachable, "there is no device {name:?}"))
            }
            _ => Ok(ports),
        }
    }

    /// The local addresses, each after the GID that it belongs to.
    fn addresses(&self, ports: &[Port]) -> Result<Vec<(Gid, IpAddr)>> {
        let links = rtnetlink::links(&*self.machine)?;
        let with_gid = |(interface, ip)| {
            let link = links.iter().find(|link| link.index == interface)?;
            routes::port_of(ports, link, ip).map(|(_, entry)| (entry.gid, ip))
        };
        let addresses = rtnetlink::addresses(&*self.machine)?;
        Ok(addresses.into_iter().filter_map(with_gid).collect())
    }
}

/// Whether a port is among those of `choice`: all, a device's as in `mlx5_0`, or `mlx5_0:1` alone.
pub(crate) fn is_chosen(choice: Option<&str>, device: &str, port: u8) -> bool {
    choice.is_none_or(|name| name == device || name == format!("{device}:{port}"))
}

impl Default for Linux {
    fn default() -> Self {
        Self::new()
    }
}

impl Source for Linux {
    fn route(&self, query: &RouteQuery, job: &Job) -> Result<Route> {
        let (machine, ports) = (&*self.machine, &self.ports()?);
        routes::Search { machine, ports, query, job }.run()
    }

    fn paths(&self, query: &PathQuery, job: &Job) -> Result<Vec<PathRecord>> {
        let (ports, sgid) = (self.ports()?, query.sgid);
        let mut owners = ports.iter().filter_map(|port| Some((port, port.entry(sgid)?)));
        let (own, entry) =
            owners.next().ok_or_else(|| error!(Unreachable, "no local port has the GID {sgid}"))?;
        if own.is_iwarp {
            return Err(error!(NotFound, "{} speaks iWARP, which has no paths", own.device));
        }
        if entry.kind != GidKind::InfiniBand {
            return Ok(vec![paths::roce(&*self.machine, entry, query)?]);
        }
        // When the route's own port is down, the alternatives are what the caller is after.
        let on_subnet = |port: &&Port| {
            port.infiniband().is_some_and(|it| it.gid.subnet_prefix() == sgid.subnet_prefix())
        };
        let asker = [own].into_iter().chain(&ports).find(on_subnet).unwrap_or(own);
        let client = &*self.machine.administrator(asker)?;
        paths::Search { client, query, job }.run(&ports, own)
    }

    fn ips(&self, gid: Gid, job: &Job) -> Result<Vec<IpAddr>> {
        let ports = self.ports()?;
        let own = self.addresses(&ports)?.into_iter();
        let own: Vec<_> = own.filter(|it| it.0 == gid).map(|it| it.1).collect();
        if !own.is_empty() {
            return Ok(own);
        }
        let mut outcome = Ok(Vec::new());
        let has_infiniband = ports.iter().any(|port| port.infiniband().is_some());
        let mut gids = ports.iter().filter(|it| !it.is_iwarp).flat_map(|it| &it.gids);
        let has_roce = gids.any(|it| it.kind != GidKind::InfiniBand);
        if has_roce && (gid.to_ip().is_ipv4() || !has_infiniband) {
            // A RoCE GID is an IP address.
            return Ok(vec![gid.to_ip()]);
        }
        for port in ports.iter().filter(|port| port.infiniband().is_some()) {
            let client = self.machine.administrator(port);
            outcome = client.and_then(|client| ats::addresses(&client, gid, job));
            if outcome.as_ref().is_ok_and(|ips| !ips.is_empty()) {
                break;
            }
        }
        outcome
    }

    fn local_ips(&self) -> Result<Vec<IpAddr>> {
        let addresses = self.addresses(&self.ports()?)?;
        Ok(addresses.into_iter().map(|(_, ip)| ip).collect())
    }
}
