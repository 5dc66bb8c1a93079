//! The resolver.

mod cache;
mod engine;
mod ledger;
mod request;

use std::fmt;
use std::net::IpAddr;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use ib_types::Gid;
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, ppoll};

pub use request::Request;

use crate::question::erased::Value;
use crate::{Error, Linux, Question, Result, Route, Source, Status};
use engine::{Begun, Engine};
use ledger::Sink;

/// Longer times are cut to this, so that they can be added to the clock.
const A_YEAR: Duration = Duration::from_secs(365 * 24 * 3600);

/// No code panics with a change half made, so a poisoned lock still guards sound data.
#[inline]
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Names a request. A resolver counts them from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RequestId(pub u64);

/// What became of a [submitted](Resolver::submit) question.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Submitted<A> {
    /// The cache had the answer. The callback will not run.
    Ready(A),
    /// The callback will run, once.
    Pending(RequestId),
}

/// How a [`Resolver`] works.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Options {
    timeout: Duration,
    lifetime: Duration,
    threads: usize,
}

impl Default for Options {
    fn default() -> Self {
        Self { timeout: Duration::from_secs(10), lifetime: Duration::from_secs(60), threads: 64 }
    }
}

impl Options {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// The time from asking to giving up: 10 s by default. A request that joins an identical one
    /// shares its deadline.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout.min(A_YEAR);
        self
    }

    /// How long an answer is cached: 60 s by default. Errors never are.
    pub fn lifetime(mut self, lifetime: Duration) -> Self {
        self.lifetime = lifetime.min(A_YEAR);
        self
    }

    /// How many different questions the source is asked at once, while the others wait: 64 by
    /// default, and at least 1. Threads start on demand, and end when idle.
    pub fn threads(mut self, threads: usize) -> Self {
        self.threads = threads.max(1);
        self
    }
}

/// Answers [`Question`]s: at once from its cache, or else later and exactly once.
///
/// | Form | Method |
/// |---|---|
/// | never waits | [`cached`](Self::cached) |
/// | blocking | [`resolve`](Self::resolve) |
/// | future, or timed wait | [`request`](Self::request) |
/// | callback | [`submit`](Self::submit), then [`dispatch`](Self::dispatch) |
///
/// Threads may share it. Its descriptor is readable while a callback is due. Dropping it cancels
/// what is pending, and runs the callbacks that are left.
pub struct Resolver {
    engine: Arc<Engine>,
}

impl Resolver {
    /// A resolver for the kernel's devices.
    pub fn system() -> Result<Self> {
        Self::new(Linux::new(), Options::default())
    }

    /// A resolver that asks `source`.
    pub fn new(source: impl Source, options: Options) -> Result<Self> {
        Engine::new(Box::new(source), options).map(|engine| Self { engine })
    }

    /// The answer, if the cache has it. This makes no system call and allocates nothing.
    #[inline]
    pub fn cached<Q: Question>(&self, question: Q) -> Option<Q::Answer> {
        let state = self.engine.state().ok()?;
        state.cache.get(&question.key()).map(Q::answer)
    }

    /// The answer, waiting for it if need be.
    #[inline]
    pub fn resolve<Q: Question>(&self, question: Q) -> Result<Q::Answer> {
        match self.cached(question) {
            Some(answer) => Ok(answer),
            None => self.request(question).wait(),
        }
    }

    /// Starts to find the answer.
    pub fn request<Q: Question>(&self, question: Q) -> Request<Q> {
        Request::new(&self.engine, question)
    }

    /// Answers from the cache, or leaves `callback` for [`dispatch`](Self::dispatch) to run once
    /// the request has ended in any way. After an error here, it will not run.
    pub fn submit<Q: Question>(
        &self,
        question: Q,
        callback: impl FnOnce(RequestId, Result<Q::Answer>) + Send + 'static,
    ) -> Result<Submitted<Q::Answer>> {
        self.submit_with(question, true, callback)
    }

    /// Without `cache`, the request is always left pending.
    pub(crate) fn submit_with<Q: Question>(
        &self,
        question: Q,
        cache: bool,
        callback: impl FnOnce(RequestId, Result<Q::Answer>) + Send + 'static,
    ) -> Result<Submitted<Q::Answer>> {
        let typed =
            move |id, outcome: Result<Value>| callback(id, outcome.map(|it| Q::answer(&it)));
        let sink = Sink::Callback(Box::new(typed));
        Ok(match self.engine.begin_with(question.key(), sink, cache)? {
            Begun::Cached(value) => Submitted::Ready(Q::answer(&value)),
            Begun::Pending(id) => Submitted::Pending(id),
        })
    }

    /// Answers from the cache, or else starts to fill it for the next time.
    pub fn prefetch<Q: Question>(&self, question: Q) -> Result<Option<Q::Answer>> {
        if self.engine.state()?.ledger.is_asking(&question.key()) {
            return Ok(None);
        }
        Ok(match self.engine.begin(question.key(), Sink::Nowhere)? {
            Begun::Cached(value) => Some(Q::answer(&value)),
            Begun::Pending(_) => None,
        })
    }

    /// Runs one callback on this thread, waiting up to `timeout` for one to be due. Returns whether
    /// it did.
    #[doc(alias = "ib_at_callback_get", alias = "ib_at_callback_get_timed")]
    pub fn dispatch(&self, timeout: Duration) -> Result<bool> {
        let until = Instant::now() + timeout.min(A_YEAR);
        while !self.engine.dispatch()? {
            let left = until.saturating_duration_since(Instant::now());
            if left.is_zero() {
                return Ok(false);
            }
            let mut bell = [PollFd::new(self.as_fd(), PollFlags::POLLIN)];
            match ppoll(&mut bell, Some(left.into()), None) {
                Ok(_) | Err(Errno::EINTR) => {}
                Err(errno) => return Err(Error::io("wait for a callback", errno)),
            }
        }
        Ok(true)
    }

    /// Ends a request with [`Cancelled`](crate::ErrorKind::Cancelled), and returns whether it was
    /// still pending. Others that share its query are not affected.
    #[doc(alias = "ib_at_cancel")]
    pub fn cancel(&self, id: RequestId) -> bool {
        self.engine.cancel(id)
    }

    /// How far a request has come. The last 65,536 that ended are remembered. One that found
    /// nothing counts as completed.
    #[doc(alias = "ib_at_status")]
    pub fn status(&self, id: RequestId) -> Status {
        let state = self.engine.state();
        state.map_or(Status::INVALID, |state| state.ledger.status(id))
    }

    /// Forgets the routes and paths between the GIDs of `route`, and counts the paths. No answer
    /// that was already on its way is cached, or given to a later request.
    #[doc(alias = "ib_at_invalidate_paths")]
    pub fn invalidate(&self, route: &Route) -> usize {
        self.engine.invalidate(Some(route))
    }

    /// As [`invalidate`](Self::invalidate), for the whole cache.
    pub fn invalidate_all(&self) -> usize {
        self.engine.invalidate(None)
    }

    /// The IP addresses of the local RDMA ports.
    pub fn local_ips(&self) -> Result<Vec<IpAddr>> {
        self.engine.check_process()?;
        self.engine.source.local_ips()
    }

    /// Those of the [`local_ips`](Self::local_ips) that equal `network` under `netmask`.
    #[doc(alias = "ib_at_ips_by_subnet")]
    pub fn ips_by_subnet(&self, network: IpAddr, netmask: IpAddr) -> Result<Vec<IpAddr>> {
        if network.is_ipv4() != netmask.is_ipv4() {
            let text = format_args!("{network} and {netmask} are of different families");
            return Err(Error::new(crate::ErrorKind::InvalidInput, text));
        }
        let bits = |ip| u128::from_be_bytes(Gid::from(ip).get());
        let mut ips = self.local_ips()?;
        ips.retain(|ip| {
            ip.is_ipv4() == network.is_ipv4() && (bits(*ip) ^ bits(network)) & bits(netmask) == 0
        });
        Ok(ips)
    }
}

impl AsFd for Resolver {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.engine.bell.as_fd()
    }
}

impl Drop for Resolver {
    fn drop(&mut self) {
        self.engine.close();
        while self.engine.dispatch() == Ok(true) {}
    }
}

impl fmt::Debug for Resolver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Resolver").finish_non_exhaustive()
    }
}
