//! Where answers come from.

use std::fmt::Display;
use std::net::IpAddr;
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use ib_sa::{PathRecord, Pending, Record, Status};
use ib_sys::lock;
use ib_types::Gid;

use crate::error::error;
use crate::{Error, PathQuery, Result, Route, RouteQuery};

/// What a [`Resolver`](crate::Resolver) asks when its cache has no answer.
///
/// The methods that take a [`Job`] run on the resolver's threads, several at once, and may block.
/// An empty list means that nothing was found.
///
/// ```
/// use ib_at::{Error, ErrorKind, Gid, Job, Linux, PathQuery, PathRecord, Result};
/// use ib_at::{Options, Resolver, Route, RouteQuery, Source};
/// use std::{collections::HashMap, net::IpAddr};
///
/// /// Routes from a cluster's own table, and the rest from Linux.
/// struct Table(HashMap<IpAddr, Route>, Linux);
///
/// impl Source for Table {
///     fn route(&self, query: &RouteQuery, _: &Job) -> Result<Route> {
///         let route = self.0.get(&query.destination).cloned();
///         route.ok_or_else(|| Error::new(ErrorKind::NotFound, "not in the table"))
///     }
///     fn paths(&self, query: &PathQuery, job: &Job) -> Result<Vec<PathRecord>> {
///         self.1.paths(query, job)
///     }
///     fn ips(&self, gid: Gid, job: &Job) -> Result<Vec<IpAddr>> {
///         self.1.ips(gid, job)
///     }
///     fn local_ips(&self) -> Result<Vec<IpAddr>> {
///         self.1.local_ips()
///     }
/// }
///
/// let ip = "192.0.2.7".parse()?;
/// let route = Route::new("mlx5_0", 1, "fe80::1".parse()?, "fe80::7".parse()?);
/// let table = Table([(ip, route.clone())].into(), Linux::new());
/// assert_eq!(Resolver::new(table, Options::new())?.resolve(RouteQuery::to(ip))?, route);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub trait Source: Send + Sync + 'static {
    /// The route to an address.
    ///
    /// # Errors
    ///
    /// `Unreachable` if no port leads there, `NotFound` if nobody answers, or the job's error.
    fn route(&self, query: &RouteQuery, job: &Job) -> Result<Route>;

    /// The paths of a route, best first.
    ///
    /// # Errors
    ///
    /// `Unreachable` if the source GID has no active port, or the job's error.
    fn paths(&self, query: &PathQuery, job: &Job) -> Result<Vec<PathRecord>>;

    /// The IP addresses of a port.
    ///
    /// # Errors
    ///
    /// The job's error, or why the directory cannot be asked.
    fn ips(&self, gid: Gid, job: &Job) -> Result<Vec<IpAddr>>;

    /// The IP addresses of the local RDMA ports.
    ///
    /// # Errors
    ///
    /// Why the ports or the interfaces cannot be read.
    fn local_ips(&self) -> Result<Vec<IpAddr>>;
}

/// A source's work on one question. The resolver keeps the deadline whatever the source does, but a
/// source that waits through these methods frees its thread as soon as nobody wants the answer.
#[derive(Debug)]
pub struct Job {
    deadline: Instant,
    timeout: Duration,
    progress: Mutex<Progress>,
    abandoned: Condvar,
}

#[derive(Debug, Default)]
struct Progress {
    is_abandoned: bool,
    awaited: Option<String>,
}

impl Job {
    pub(crate) fn new(timeout: Duration) -> Self {
        Self {
            deadline: Instant::now() + timeout,
            timeout,
            progress: Mutex::default(),
            abandoned: Condvar::new(),
        }
    }

    /// When the answer is no longer wanted.
    pub fn deadline(&self) -> Instant {
        self.deadline
    }

    /// Names who is being waited for, so that a timeout can say "no answer from ...".
    pub fn awaiting(&self, whom: impl Display) {
        lock(&self.progress).awaited = Some(whom.to_string());
    }

    /// Sleeps, and fails as soon as the answer is no longer wanted.
    ///
    /// # Errors
    ///
    /// `TimedOut` at the deadline, and `Cancelled` once every request has been.
    pub fn sleep(&self, time: Duration) -> Result<()> {
        let time = time.min(self.deadline.saturating_duration_since(Instant::now()));
        let is_wanted = |progress: &mut Progress| !progress.is_abandoned;
        let woken = self.abandoned.wait_timeout_while(lock(&self.progress), time, is_wanted);
        let is_abandoned = woken.unwrap_or_else(PoisonError::into_inner).0.is_abandoned;
        if Instant::now() >= self.deadline {
            Err(self.timed_out())
        } else if is_abandoned {
            Err(Error::cancelled())
        } else {
            Ok(())
        }
    }

    /// Waits for the subnet administrator's records. An unknown GID simply has none.
    ///
    /// # Errors
    ///
    /// As [`sleep`](Self::sleep), or the administrator's refusal.
    pub fn wait<R: Record>(&self, mut pending: Pending<'_, R>) -> Result<Vec<R>> {
        const SLICE: Duration = Duration::from_millis(50);
        self.awaiting("the subnet administrator");
        loop {
            match pending.wait_timeout(SLICE) {
                Ok(Err(error))
                    if matches!(error.status(), Some(Status::NO_RECORDS | Status::INVALID_GID)) =>
                {
                    return Ok(Vec::new());
                }
                Ok(outcome) => return Ok(outcome?),
                Err(open) => pending = open,
            }
            self.sleep(Duration::ZERO)?;
        }
    }

    pub(crate) fn abandon(&self) {
        lock(&self.progress).is_abandoned = true;
        self.abandoned.notify_all();
    }

    pub(crate) fn timed_out(&self) -> Error {
        match &lock(&self.progress).awaited {
            Some(whom) => error!(TimedOut, "no answer from {whom} within {:?}", self.timeout),
            None => error!(TimedOut, "no answer within {:?}", self.timeout),
        }
    }
}
