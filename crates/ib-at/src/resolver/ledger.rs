//! Who waits for what. A request ends only by leaving `requests`, and so it ends once.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;
use std::time::Instant;

use super::RequestId;
use super::request::Slot;
use crate::question::erased::{Key, Value};
use crate::{ErrorKind, Job, Result, Status};

/// How many ended requests still have a status.
const REMEMBERED: usize = 1 << 16;

pub(super) type Callback = Box<dyn FnOnce(RequestId, Result<Value>) + Send>;

/// Where a request's outcome goes.
pub(super) enum Sink {
    Slot(Arc<Slot>),
    Callback(Callback),
    /// Only the cache.
    Nowhere,
}

/// A request that has just ended.
pub(super) type Ended = (RequestId, Sink, Result<Value>);

/// One question on its way to the source, for all who have asked it.
struct Flight {
    key: Key,
    job: Arc<Job>,
    waiters: Vec<RequestId>,
}

#[derive(Default)]
pub(super) struct Ledger {
    issued: u64,
    /// By the request that began each, which is also the order of their deadlines.
    flights: BTreeMap<RequestId, Flight>,
    /// The flights that a new request may join, and whose answers may be cached.
    current: HashMap<Key, RequestId>,
    /// The flights that no thread has taken yet. Some may have ended.
    unstarted: VecDeque<RequestId>,
    requests: HashMap<RequestId, (RequestId, Sink)>,
    statuses: HashMap<RequestId, Status>,
    ended: VecDeque<RequestId>,
}

impl Ledger {
    /// Adds a request, and begins a flight with `job` unless there is one to join.
    pub(super) fn add(&mut self, key: Key, sink: Sink, job: impl FnOnce() -> Job) -> RequestId {
        self.issued += 1;
        let id = RequestId(self.issued);
        let first = *self.current.entry(key).or_insert(id);
        let flight = self.flights.entry(first).or_insert_with(|| {
            self.unstarted.push_back(id);
            let (job, waiters) = (Arc::new(job()), Vec::new());
            Flight { key, job, waiters }
        });
        flight.waiters.push(id);
        self.requests.insert(id, (first, sink));
        id
    }

    pub(super) fn is_asking(&self, key: &Key) -> bool {
        self.current.contains_key(key)
    }

    /// Lets the flights that `is_stale` picks finish for those who wait, and for nobody else.
    pub(super) fn outdate(&mut self, is_stale: impl Fn(&Key) -> bool) {
        self.current.retain(|key, _| !is_stale(key));
    }

    pub(super) fn unstarted(&self) -> usize {
        self.unstarted.len()
    }

    pub(super) fn take_unstarted(&mut self) -> Option<(RequestId, Key, Arc<Job>)> {
        std::iter::from_fn(|| self.unstarted.pop_front())
            .find_map(|id| self.flights.get(&id).map(|it| (id, it.key, it.job.clone())))
    }

    pub(super) fn is_current(&self, flight: RequestId, key: &Key) -> bool {
        self.current.get(key) == Some(&flight)
    }

    pub(super) fn next_deadline(&self) -> Option<Instant> {
        self.oldest().map(|(_, job)| job.deadline())
    }

    pub(super) fn oldest(&self) -> Option<(RequestId, &Job)> {
        let (id, flight) = self.flights.first_key_value()?;
        Some((*id, &flight.job))
    }

    /// Ends a flight, and every request that waits for it.
    pub(super) fn finish(&mut self, flight: RequestId, outcome: &Result<Value>) -> Vec<Ended> {
        let waiters = self.ground(flight).unwrap_or_default().into_iter();
        waiters.filter_map(|id| self.end(id, outcome.clone())).collect()
    }

    /// Ends one request, and its flight if nobody else waits for that.
    pub(super) fn cancel(&mut self, id: RequestId) -> Option<Ended> {
        let first = self.requests.get(&id)?.0;
        let flight = self.flights.get_mut(&first)?;
        flight.waiters.retain(|waiter| *waiter != id);
        if flight.waiters.is_empty() {
            self.ground(first);
        }
        self.end(id, Err(crate::Error::cancelled()))
    }

    pub(super) fn status(&self, id: RequestId) -> Status {
        if self.requests.contains_key(&id) {
            return Status::PENDING;
        }
        self.statuses.get(&id).copied().unwrap_or(Status::INVALID)
    }

    fn ground(&mut self, id: RequestId) -> Option<Vec<RequestId>> {
        let flight = self.flights.remove(&id)?;
        if self.is_current(id, &flight.key) {
            self.current.remove(&flight.key);
        }
        flight.job.abandon();
        Some(flight.waiters)
    }

    fn end(&mut self, id: RequestId, outcome: Result<Value>) -> Option<Ended> {
        let (_, sink) = self.requests.remove(&id)?;
        let status = match outcome.as_ref().map_err(|error| error.kind()) {
            Ok(_) | Err(ErrorKind::NotFound) => Status::COMPLETED,
            Err(ErrorKind::Cancelled) => Status::CANCELED,
            Err(_) => Status::ERROR,
        };
        if self.ended.len() == REMEMBERED
            && let Some(oldest) = self.ended.pop_front()
        {
            self.statuses.remove(&oldest);
        }
        self.ended.push_back(id);
        self.statuses.insert(id, status);
        Some((id, sink, outcome))
    }
}
