//! The resolver.

mod cache;
mod engine;
mod events;
mod options;
mod pending;
mod request;

use std::net::IpAddr;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::Duration;

use ib_sys::{Deadline, readable};
use ib_types::Gid;

use self::engine::Engine;
pub use self::options::Options;
use self::pending::Sink;
pub use self::pending::{RequestId, Submitted};
pub use self::request::Request;
use crate::question::erased::{Key, Value};
use crate::{Error, Linux, Question, Result, Route, Source, Status};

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
///
/// ```
/// use ib_at::{Embedded, Options, Resolver, RouteQuery, Submitted};
/// use std::{sync::mpsc, time::Duration};
///
/// let source = Embedded::new(ib_soft::Fabric::private()?.device().open()?);
/// let resolver = Resolver::new(source, Options::new())?;
/// let (query, (sender, routes)) = (RouteQuery::to([127, 0, 0, 1].into()), mpsc::channel());
/// let submitted = resolver.submit(query, move |_, route| sender.send(route).unwrap())?;
/// assert!(matches!(submitted, Submitted::Pending(_)));
/// assert!(resolver.dispatch(Duration::from_secs(60))?);
/// assert_eq!(resolver.cached(query), Some(routes.recv()??));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(derive_more::Debug)]
#[doc(alias = "ib_at_get_fd")]
pub struct Resolver {
    #[debug(skip)]
    engine: Arc<Engine>,
}

impl Resolver {
    /// A resolver for the kernel's devices.
    ///
    /// # Errors
    ///
    /// As [`new`](Self::new). A missing device is an error only of each question.
    pub fn system() -> Result<Self> {
        Self::new(Linux::new(), Options::default())
    }

    /// A resolver that asks `source`.
    ///
    /// # Errors
    ///
    /// `Other`, with the errno, if the process can have no more descriptors.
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
    ///
    /// # Errors
    ///
    /// | Kind | Means |
    /// |---|---|
    /// | `InvalidInput` | the question contradicts itself, or its source address is not this machine's |
    /// | `Unreachable` | no active RDMA port leads there, or the address is not one host's |
    /// | `NotFound` | the neighbour is silent, or the subnet administrator has no such record |
    /// | `TimedOut` | the [deadline](Options::timeout) passed; the text says who was waited for |
    /// | `Forked` | the resolver is a parent's |
    /// | `Other` | a system call or the administrator failed, as without access to the umad device |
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
    ///
    /// # Errors
    ///
    /// Those of [`resolve`](Self::resolve) that need no source: a question that is wrong in itself,
    /// `Forked`, or `Other` if no thread can start. The callback gets the rest, and `Cancelled`.
    pub fn submit<Q: Question>(
        &self,
        question: Q,
        callback: impl FnOnce(RequestId, Result<Q::Answer>) + Send + 'static,
    ) -> Result<Submitted<Q::Answer>> {
        let typed =
            move |id, outcome: Result<Value>| callback(id, outcome.map(|it| Q::answer(&it)));
        let sink = Sink::Callback(Box::new(typed));
        Ok(match self.engine.begin(question.key(), sink, true)? {
            Submitted::Ready(value) => Submitted::Ready(Q::answer(&value)),
            Submitted::Pending(id) => Submitted::Pending(id),
        })
    }

    /// Answers from the cache, or else starts to fill it for the next time.
    ///
    /// # Errors
    ///
    /// As [`submit`](Self::submit). The source's error is dropped.
    pub fn prefetch<Q: Question>(&self, question: Q) -> Result<Option<Q::Answer>> {
        Ok(self.prefetch_key(question.key())?.as_ref().map(Q::answer))
    }

    pub(crate) fn prefetch_key(&self, key: Key) -> Result<Option<Value>> {
        let state = self.engine.state()?;
        if state.pending.is_asking(&key) {
            return Ok(state.cache.get(&key).cloned());
        }
        drop(state);
        Ok(match self.engine.begin(key, Sink::Nowhere, true)? {
            Submitted::Ready(value) => Some(value),
            Submitted::Pending(_) => None,
        })
    }

    /// Runs one callback on this thread, waiting up to `timeout` for one to be due. Returns whether
    /// it did.
    ///
    /// # Errors
    ///
    /// `Forked` in a child, and `Other` if waiting fails.
    #[doc(alias = "ib_at_callback_get", alias = "ib_at_callback_get_timed")]
    pub fn dispatch(&self, timeout: Duration) -> Result<bool> {
        let run_one = || self.engine.dispatch().map(|has_run| has_run.then_some(()));
        Ok(readable(self.as_fd(), Deadline::after(timeout), run_one)?.is_some())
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
        state.map_or(Status::INVALID, |state| state.pending.status(id))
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
    ///
    /// # Errors
    ///
    /// `Forked` in a child, `Unreachable` if the source was given a device that is missing, and
    /// `Other` if sysfs or rtnetlink cannot be read.
    pub fn local_ips(&self) -> Result<Vec<IpAddr>> {
        self.engine.check_process()?;
        self.engine.source.local_ips()
    }

    /// Those of the [`local_ips`](Self::local_ips) that equal `network` under `netmask`.
    ///
    /// # Errors
    ///
    /// `InvalidInput` if the two are of different families, or as [`local_ips`](Self::local_ips).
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
        self.engine.due_count.as_fd()
    }
}

impl Drop for Resolver {
    fn drop(&mut self) {
        self.engine.close();
        while self.engine.dispatch() == Ok(true) {}
    }
}
