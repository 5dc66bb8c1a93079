//! Who waits for what. A request ends only by leaving `requests`, and so it ends once.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::{Arc, Condvar, Mutex};
use std::task::Waker;

use hashlink::LinkedHashMap;
use ib_sys::lock;

use crate::question::erased::{Key, Value};
use crate::{ErrorKind, Job, Result, Status};

/// How many ended requests still have a status.
const REMEMBERED: usize = 1 << 16;

/// Names a request. A resolver counts them from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RequestId(pub u64);

/// What became of a [submitted](crate::Resolver::submit) question.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Submitted<A> {
    /// The cache had the answer. The callback will not run.
    Ready(A),
    /// The callback will run, once.
    Pending(RequestId),
}

pub(super) type Callback = Box<dyn FnOnce(RequestId, Result<Value>) + Send>;

/// Where a request's outcome goes.
pub(super) enum Sink {
    Slot(Arc<Slot>),
    Callback(Callback),
    /// The resolver, until it is asked for.
    Kept,
    /// Only the cache.
    Nowhere,
}

/// Where a [`Request`](super::Request) finds its outcome.
#[derive(Default)]
pub(super) struct Slot {
    pub(super) content: Mutex<Content>,
    pub(super) filled: Condvar,
}

#[derive(Default)]
pub(super) struct Content {
    pub(super) outcome: Option<Result<Value>>,
    pub(super) waker: Option<Waker>,
}

impl Slot {
    pub(super) fn fill(&self, outcome: Result<Value>) -> Option<Waker> {
        let mut content = lock(&self.content);
        content.outcome = Some(outcome);
        self.filled.notify_all();
        content.waker.take()
    }
}

/// A request that has just ended.
pub(super) type Ended = (RequestId, Sink, Result<Value>);

/// One question on its way to the source, for all who have asked it.
struct Query {
    key: Key,
    job: Arc<Job>,
    waiters: Vec<RequestId>,
}

#[derive(Default)]
pub(super) struct PendingRequests {
    issued: u64,
    /// By the request that began each, which is also the order of their deadlines.
    queries: BTreeMap<RequestId, Query>,
    /// The queries that a new request may join, and whose answers may be cached.
    current: HashMap<Key, RequestId>,
    /// The queries that no thread has taken yet. Some may have ended.
    unstarted: VecDeque<RequestId>,
    requests: HashMap<RequestId, (RequestId, Sink)>,
    /// Of the requests that have ended, oldest first.
    statuses: LinkedHashMap<RequestId, Status>,
}

impl PendingRequests {
    /// Adds a request, and begins a query with `job` unless there is one to join.
    pub(super) fn add(&mut self, key: Key, sink: Sink, job: impl FnOnce() -> Job) -> RequestId {
        self.issued += 1;
        let id = RequestId(self.issued);
        let first = *self.current.entry(key).or_insert(id);
        let query = self.queries.entry(first).or_insert_with(|| {
            self.unstarted.push_back(id);
            let (job, waiters) = (Arc::new(job()), Vec::new());
            Query { key, job, waiters }
        });
        query.waiters.push(id);
        self.requests.insert(id, (first, sink));
        id
    }

    /// Adds a request that ends as it begins.
    pub(super) fn add_answered(&mut self, sink: Sink, value: Value) -> Ended {
        self.issued += 1;
        self.record(RequestId(self.issued), sink, Ok(value))
    }

    pub(super) fn is_asking(&self, key: &Key) -> bool {
        self.current.contains_key(key)
    }

    /// Lets the queries that `is_stale` picks finish for those who wait, and for nobody else.
    pub(super) fn outdate(&mut self, is_stale: impl Fn(&Key) -> bool) {
        self.current.retain(|key, _| !is_stale(key));
    }

    pub(super) fn unstarted(&self) -> usize {
        self.unstarted.len()
    }

    pub(super) fn take_unstarted(&mut self) -> Option<(RequestId, Key, Arc<Job>)> {
        std::iter::from_fn(|| self.unstarted.pop_front())
            .find_map(|id| self.queries.get(&id).map(|it| (id, it.key, it.job.clone())))
    }

    pub(super) fn is_current(&self, query: RequestId, key: &Key) -> bool {
        self.current.get(key) == Some(&query)
    }

    pub(super) fn oldest(&self) -> Option<(RequestId, &Job)> {
        let (id, query) = self.queries.first_key_value()?;
        Some((*id, &query.job))
    }

    /// Ends a query, and every request that waits for it.
    pub(super) fn finish(&mut self, query: RequestId, outcome: &Result<Value>) -> Vec<Ended> {
        let waiters = self.end_query(query).unwrap_or_default().into_iter();
        waiters.filter_map(|id| self.end(id, outcome.clone())).collect()
    }

    /// Ends one request, and its query if nobody else waits for that.
    pub(super) fn cancel(&mut self, id: RequestId) -> Option<Ended> {
        let first = self.requests.get(&id)?.0;
        let query = self.queries.get_mut(&first)?;
        query.waiters.retain(|waiter| *waiter != id);
        if query.waiters.is_empty() {
            self.end_query(first);
        }
        self.end(id, Err(crate::Error::cancelled()))
    }

    pub(super) fn status(&self, id: RequestId) -> Status {
        if self.requests.contains_key(&id) {
            return Status::PENDING;
        }
        self.statuses.get(&id).copied().unwrap_or(Status::INVALID)
    }

    fn end_query(&mut self, id: RequestId) -> Option<Vec<RequestId>> {
        let query = self.queries.remove(&id)?;
        if self.is_current(id, &query.key) {
            self.current.remove(&query.key);
        }
        query.job.abandon();
        Some(query.waiters)
    }

    fn end(&mut self, id: RequestId, outcome: Result<Value>) -> Option<Ended> {
        let (_, sink) = self.requests.remove(&id)?;
        Some(self.record(id, sink, outcome))
    }

    fn record(&mut self, id: RequestId, sink: Sink, outcome: Result<Value>) -> Ended {
        if self.statuses.len() == REMEMBERED {
            self.statuses.pop_front();
        }
        self.statuses.insert(id, status_of(&outcome));
        (id, sink, outcome)
    }
}

pub(super) fn status_of(outcome: &Result<Value>) -> Status {
    match outcome.as_ref().map_err(|error| error.kind()) {
        Ok(_) | Err(ErrorKind::NotFound) => Status::COMPLETED,
        Err(ErrorKind::Cancelled) => Status::CANCELED,
        Err(_) => Status::ERROR,
    }
}
