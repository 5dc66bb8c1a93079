//! The source for a fabric that ends at this machine.

use std::net::IpAddr;

use ib_sa::{PathRecord, Selector};
use ib_types::{Gid, PKey};
use ib_verbs::abi::PortState;
use ib_verbs::{Context, PortAttributes};

use crate::error::error;
use crate::linux::{machine::Kernel, rtnetlink};
use crate::{Job, PathQuery, Result, Route, RouteQuery, Source};

const PORT: u8 = 1;

/// The [`Source`] for the embedded device, whose fabric is one port. Loopback and the machine's own
/// addresses lead to that port, and no others do.
#[derive(Debug)]
pub struct Embedded {
    context: Context,
}

impl Embedded {
    /// The source for this open device.
    pub fn new(context: Context) -> Self {
        Self { context }
    }

    fn active_port(&self) -> Result<(Gid, PortAttributes)> {
        let (name, port) = (self.context.device().name(), self.context.port(PORT)?);
        if port.state != PortState::ACTIVE {
            return Err(error!(Unreachable, "{name} port {PORT} is down"));
        }
        Ok((self.context.gid(PORT, 0)?.gid, port))
    }

    fn is_local(&self, ip: IpAddr) -> Result<bool> {
        Ok(ip.is_loopback() || self.local_ips()?.contains(&ip))
    }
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
        let (gid, _) = self.active_port()?;
        Ok(Route {
            qos_tag: query.tos.into(),
            source: Some(from),
            ..Route::new(name, PORT, gid, gid)
        })
    }

    fn paths(&self, query: &PathQuery, _: &Job) -> Result<Vec<PathRecord>> {
        let (gid, port) = self.active_port()?;
        let exists = (query.sgid, query.dgid) == (gid, gid) && query.pkey.matches(PKey::DEFAULT);
        let path = PathRecord {
            dgid: gid,
            sgid: gid,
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
        if gid == self.context.gid(PORT, 0)?.gid { self.local_ips() } else { Ok(Vec::new()) }
    }

    fn local_ips(&self) -> Result<Vec<IpAddr>> {
        let addresses = rtnetlink::addresses(&Kernel::default())?;
        Ok(addresses.into_iter().map(|(_, ip)| ip).collect())
    }
}
