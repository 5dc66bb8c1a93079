//! The resolver's paths, for the connection manager.

use std::net::IpAddr;
use std::sync::OnceLock;
use std::time::Duration;

use ib_at::{Options, PathQuery, Resolver, RouteQuery};
use ib_sa::PathRecord;

use crate::Devices;

/// How long a lookup waits for the route, and then for the path.
const PATIENCE: Duration = Duration::from_secs(4);

/// Finds paths for address lookups, which have no source address.
///
/// A connection, which has one, gets only a path that a lookup has left in the cache. So it never
/// waits here, and a program that looks nothing up has no resolver.
pub(crate) struct Router {
    devices: Devices,
    resolver: OnceLock<Resolver>,
}

impl Router {
    pub(crate) fn new(devices: Devices) -> Self {
        let resolver = OnceLock::new();
        Self { devices, resolver }
    }

    pub(crate) fn path(&self, source: Option<IpAddr>, destination: IpAddr) -> Option<PathRecord> {
        let query = RouteQuery::to(destination);
        let paths = if source.is_some() {
            let resolver = self.resolver.get()?;
            let route = resolver.cached(query).filter(|it| it.source == source)?;
            resolver.cached(PathQuery::along(&route))?
        } else {
            let resolver = self.resolver()?;
            let route = resolver.resolve(query).ok()?;
            resolver.resolve(PathQuery::along(&route)).ok()?
        };
        paths.first().copied()
    }

    fn resolver(&self) -> Option<&Resolver> {
        self.resolver.get().or_else(|| {
            let options = Options::default().timeout(PATIENCE);
            let resolver = self.devices.resolver_with(options).ok()?;
            Some(self.resolver.get_or_init(|| resolver))
        })
    }
}
