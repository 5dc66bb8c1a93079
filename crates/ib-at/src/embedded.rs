//! The source for a fabric that ends at this machine.

use std::net::IpAddr;

use ib_sa::{PathRecord, Selector};
use ib_types::{Gid, PKey};
use ib_verbs::abi::PortState;
use ib_verbs::{Context, GidEntry, GidKind, GlobalRoute, PortAttributes};

use crate::error::error;
use crate::linux::{machine::Kernel, rtnetlink};
use crate::{Job, PathQuery, Result, Route, RouteQuery, Source};

const PORT: u8 = 1;

/// The [`Source`] for the embedded device, whose fabric is one port. Loopback and the machine's own
/// addresses lead to that port, and no others do.
///
/// ```
/// use ib_at::{Embedded, Options, Resolver, RouteQuery};
///
/// let context = ib_soft::Fabric::private()?.device().open()?;
/// let resolver = Resolver::new(Embedded::new(context.clone()), Options::new())?;
/// let route = resolver.resolve(RouteQuery::to([127, 0, 0, 1].into()))?;
/// assert_eq!(route.dgid, context.gid(route.port, route.gid_index)?.gid);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct Embedded {
    context: Context,
}

impl Embedded {
    /// The source for this open device.
    pub fn new(context: Context) -> Self {
        Self { context }
    }

    fn active_port(&self) -> Result<(GidEntry, PortAttributes)> {
        let (name, port) = (self.context.device().name(), self.context.port(PORT)?);
        if port.state != PortState::ACTIVE {
            return Err(error!(Unreachable, "{name} port {PORT} is down"));
        }
        Ok((self.context.gid(PORT, 0)?, port))
    }

    /// The local addresses that have this GID.
    fn addresses(&self, gid: Gid, first: &GidEntry) -> Result<Vec<IpAddr>> {
        let mut ips = self.local_ips()?;
        ips.extend(Some(gid.to_ip()).filter(|ip| ip.is_loopback() && !ips.contains(ip)));
        ips.retain(|ip| gid_of(*ip, first) == gid);
        Ok(ips)
    }

    fn is_local(&self, ip: IpAddr) -> Result<bool> {
        Ok(ip.is_loopback() || self.local_ips()?.contains(&ip))
    }
}

/// The GID of a local address, given the port's `first`, which on RoCE stands for link-local ones.
fn gid_of(ip: IpAddr, first: &GidEntry) -> Gid {
    let is_own = |gid: &Gid| first.kind != GidKind::InfiniBand && !gid.is_link_local();
    Some(ip.into()).filter(is_own).unwrap_or(first.gid)
}

impl Source for Embedded {
    fn route(&self, query: &RouteQuery, _: &Job) -> Result<Route> {
        let (name, to) = (self.context.device().name(), query.destination);
        let from = query.source.unwrap_or(to);
        if !self.is_local(to)? {
            return Err(error!(
                Unreachable,
                "{name} reaches only this machine, and {to} is not it"
            ));
        }
        if !self.is_local(from)? {
            return Err(error!(InvalidInput, "{from} is not an address of this machine"));
        }
        let (first, _) = self.active_port()?;
        let [sgid, dgid] = [from, to].map(|ip| gid_of(ip, &first));
        // Of the loopback addresses, only the interface's own has an entry.
        let is_near = |it: &GidEntry| [it.gid.to_ip(), from].iter().all(|ip| ip.is_loopback());
        let entries = self.context.gids(PORT)?.into_iter();
        let entry =
            entries.filter(|it| it.gid == sgid || is_near(it)).min_by_key(|it| it.gid != sgid);
        Ok(Route {
            gid_index: entry.map_or(0, |it| it.index),
            qos_tag: query.tos.into(),
            source: Some(from),
            ..Route::new(name, PORT, sgid, dgid)
        })
    }

    fn paths(&self, query: &PathQuery, _: &Job) -> Result<Vec<PathRecord>> {
        let (first, port) = self.active_port()?;
        let is_ours = |gid| -> Result<bool> {
            Ok(gid == first.gid || !self.addresses(gid, &first)?.is_empty())
        };
        let exists =
            is_ours(query.sgid)? && is_ours(query.dgid)? && query.pkey.matches(PKey::DEFAULT);
        let global = GlobalRoute::new(query.dgid, 0);
        let path = PathRecord {
            dgid: query.dgid,
            sgid: query.sgid,
            hop_limit: if first.kind == GidKind::InfiniBand { 0 } else { global.hop_limit },
            dlid: port.lid,
            slid: port.lid,
            reversible: true,
            pkey: PKey::DEFAULT,
            mtu_selector: Selector::EXACTLY,
            mtu: port.mtu,
            rate_selector: Selector::EXACTLY,
            rate: port.rate().unwrap_or_default(),
            packet_life_time_selector: Selector::EXACTLY,
            ..PathRecord::default()
        };
        Ok(exists.then_some(path).into_iter().collect())
    }

    fn ips(&self, gid: Gid, _: &Job) -> Result<Vec<IpAddr>> {
        self.addresses(gid, &self.context.gid(PORT, 0)?)
    }

    fn local_ips(&self) -> Result<Vec<IpAddr>> {
        let addresses = rtnetlink::addresses(&Kernel::default())?;
        Ok(addresses.into_iter().map(|(_, ip)| ip).collect())
    }
}
