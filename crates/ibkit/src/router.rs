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
/// No path is kept, since nothing would tell when the fabric has changed. A connection gets none,
/// and so the kernel asks for it afresh. A program that looks nothing up has no resolver.
pub(crate) struct Router {
    devices: Devices,
    resolver: OnceLock<Resolver>,
}

impl Router {
    pub(crate) fn new(mut devices: Devices) -> Self {
        // The manager has asked the daemon already.
        devices.acm = None;
        Self { devices, resolver: OnceLock::new() }
    }

    pub(crate) fn path(&self, destination: IpAddr) -> Option<PathRecord> {
        let resolver = self.resolver()?;
        let route = resolver.resolve(RouteQuery::to(destination)).ok()?;
        resolver.resolve(PathQuery::along(&route)).ok()?.first().copied()
    }

    fn resolver(&self) -> Option<&Resolver> {
        self.resolver.get().or_else(|| {
            let resolver = self.devices.resolver_with(options()).ok()?;
            Some(self.resolver.get_or_init(|| resolver))
        })
    }
}

fn options() -> Options {
    Options::default().timeout(PATIENCE).lifetime(Duration::ZERO)
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU16, Ordering::Relaxed};

    use ib_at::{Job, Result, Route, Source};
    use ib_types::{Gid, Lid};

    use super::*;

    /// A subnet in which the destination has a new LID each time that it is asked for.
    struct Changing(AtomicU16);

    impl Source for Changing {
        fn route(&self, query: &RouteQuery, _: &Job) -> Result<Route> {
            let mut route = Route::new("mlx5_0", 1, Gid::ZERO, Gid::ZERO);
            route.source = Some(query.destination);
            Ok(route)
        }

        fn paths(&self, _: &PathQuery, _: &Job) -> Result<Vec<PathRecord>> {
            let dlid = Lid::new(self.0.fetch_add(1, Relaxed));
            Ok(vec![PathRecord { dlid, ..PathRecord::default() }])
        }

        fn ips(&self, _: Gid, _: &Job) -> Result<Vec<IpAddr>> {
            unreachable!()
        }

        fn local_ips(&self) -> Result<Vec<IpAddr>> {
            unreachable!()
        }
    }

    #[test]
    fn no_path_is_given_out_twice() {
        let resolver = Resolver::new(Changing(AtomicU16::new(1)), options()).unwrap();
        let router = Router { resolver: resolver.into(), ..Router::new(Devices::system()) };
        let ip = IpAddr::from([192, 0, 2, 1]);
        let lids = [ip; 2].map(|ip| router.path(ip).map(|it| it.dlid.get()));
        assert_eq!(lids, [Some(1), Some(2)]);
    }
}
