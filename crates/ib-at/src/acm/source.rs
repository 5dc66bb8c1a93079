//! The daemon as a resolver's source.

use std::net::IpAddr;
use std::time::Instant;

use ib_sa::{PathRecord, Port};
use ib_types::Gid;

use super::Acm;
use crate::error::error;
use crate::{Error, Job, Lookup, Multipath, PathQuery, Result, Route, RouteQuery, Source, linux};

/// A [`Source`] that asks ibacm first, and another source for whatever the daemon does not answer.
///
/// The daemon gets at most half of a question's time. It is not asked for several paths, nor with a
/// type of service, a scope, one means of [lookup](Lookup), or [`afresh`](RouteQuery::afresh). If
/// both fail, the error is the other source's, and names the daemon's too.
///
/// ```no_run
/// use ib_at::{Linux, Options, Resolver, RouteQuery, acm::Acm};
///
/// let resolver = Resolver::new(Acm::system().or(Linux::new()), Options::default())?;
/// println!("{:?}", resolver.resolve(RouteQuery::to("192.0.2.7".parse()?))?);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct AcmFirst<S> {
    acm: Acm,
    other: S,
    device: Option<String>,
}

impl Acm {
    /// The source that asks this daemon, and then `other`.
    pub fn or<S: Source>(self, other: S) -> AcmFirst<S> {
        AcmFirst { acm: self, other, device: None }
    }
}

impl<S> AcmFirst<S> {
    /// Takes the daemon's routes only from this device or port, as [`Linux::only`](crate::Linux::only).
    #[must_use]
    pub fn only(self, device: &str) -> Self {
        Self { device: Some(device.into()), ..self }
    }

    fn within(&self, job: &Job) -> Acm {
        let half = job.deadline().saturating_duration_since(Instant::now()) / 2;
        self.acm.clone().timeout(self.acm.timeout.min(half))
    }

    fn daemon_s_route(&self, query: &RouteQuery, job: &Job) -> Result<Route> {
        let answer = self.within(job).resolve(query.source, query.destination)?;
        let PathRecord { sgid, dgid, pkey, .. } = answer.path;
        let is_chosen =
            |it: &Port| linux::is_chosen(self.device.as_deref(), it.device(), it.number());
        let port =
            Port::all()?.into_iter().find(|it| it.gid() == sgid && it.is_active() && is_chosen(it));
        let port = port.ok_or_else(|| {
            error!(Unreachable, "ibacm's route is from {sgid}, which is no usable port")
        })?;
        Ok(Route {
            pkey,
            source: answer.source,
            ..Route::new(port.device(), port.number(), sgid, dgid)
        })
    }
}

fn either<T>(first: Option<Result<T>>, second: impl FnOnce() -> Result<T>) -> Result<T> {
    let Some(first) = first else { return second() };
    first.or_else(|earlier| {
        second().map_err(|it| {
            Error::new(it.kind(), format_args!("{it}; {earlier}")).with_errno(Some(it.errno()))
        })
    })
}

impl<S: Source> Source for AcmFirst<S> {
    fn route(&self, query: &RouteQuery, job: &Job) -> Result<Route> {
        let is_plain =
            (query.lookup, query.afresh, query.tos, query.scope) == (Lookup::Any, false, 0, 0);
        either(is_plain.then(|| self.daemon_s_route(query, job)), || self.other.route(query, job))
    }

    fn paths(&self, query: &PathQuery, job: &Job) -> Result<Vec<PathRecord>> {
        let is_plain =
            (query.count, query.multipath, query.qos_tag) == (1, Multipath::SAME_PORT, 0);
        let ask = || Ok(vec![self.within(job).path(query.sgid, query.dgid, query.pkey)?]);
        either(is_plain.then(ask), || self.other.paths(query, job))
    }

    fn ips(&self, gid: Gid, job: &Job) -> Result<Vec<IpAddr>> {
        self.other.ips(gid, job)
    }

    fn local_ips(&self) -> Result<Vec<IpAddr>> {
        self.other.local_ips()
    }
}
