//! The resolver's shared state, and its threads: one that keeps time, and some that ask the source.

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use hashlink::LinkedHashMap;
use ib_sys::{Process, lock, spawn_service};
use nix::sys::eventfd::{EfdFlags, EventFd};

use super::cache::Cache;
use super::options::Options;
use super::pending::{Callback, Ended, PendingRequests, RequestId, Sink, Submitted};
use crate::error::error;
use crate::question::erased::{Key, Value};
use crate::{Error, ErrorKind, Job, Result, Route, Source};

/// How long a thread without work stays.
const IDLE_LIMIT: Duration = Duration::from_secs(5);

type Due = (Callback, Result<Value>);

pub(super) struct Engine {
    pub(super) source: Box<dyn Source>,
    options: Options,
    process: Process,
    state: Mutex<State>,
    work: Condvar,
    timer: Condvar,
    /// Counts the entries of [`State::due`].
    pub(super) due_count: EventFd,
}

#[derive(Default)]
pub(super) struct State {
    pub(super) cache: Cache,
    pub(super) pending: PendingRequests,
    /// The requests whose callbacks are due, in the order in which they ended.
    pub(super) due: LinkedHashMap<RequestId, Due>,
    /// The outcomes of requests that are polled.
    pub(super) kept: HashMap<RequestId, Result<Value>>,
    /// Counts the times that cached answers were declared stale.
    invalidations: u64,
    workers: usize,
    idle_workers: usize,
    has_timer: bool,
    /// When the timer will wake of itself.
    wake_at: Option<Instant>,
    is_closed: bool,
}

impl Engine {
    pub(super) fn new(source: Box<dyn Source>, options: Options) -> Result<Arc<Self>> {
        let flags = EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK | EfdFlags::EFD_SEMAPHORE;
        Ok(Arc::new(Self {
            source,
            options,
            process: Process::current(),
            state: Mutex::default(),
            work: Condvar::new(),
            timer: Condvar::new(),
            due_count: EventFd::from_flags(flags).map_err(|e| Error::io("make an eventfd", e))?,
        }))
    }

    /// A forked child has none of the threads, and one of them may have held any lock.
    #[inline]
    pub(super) fn check_process(&self) -> Result<()> {
        if self.process.is_current() {
            return Ok(());
        }
        Err(error!(Forked, "this resolver is the parent's; make a new one after fork"))
    }

    #[inline]
    pub(super) fn state(&self) -> Result<MutexGuard<'_, State>> {
        self.check_process().map(|()| lock(&self.state))
    }

    /// Answers from the cache, or adds a request. Without `directly`, a cached answer goes to `sink`
    /// too. On failure `sink` is not used.
    pub(super) fn begin(
        self: &Arc<Self>,
        key: Key,
        sink: Sink,
        directly: bool,
    ) -> Result<Submitted<Value>> {
        key.check()?;
        let mut state = self.state()?;
        if let Some(value) = state.cache.get(&key).cloned() {
            if directly {
                return Ok(Submitted::Ready(value));
            }
            let ended = state.pending.add_answered(sink, value);
            let id = ended.0;
            self.deliver(state, [ended]);
            return Ok(Submitted::Pending(id));
        }
        if !state.pending.is_asking(&key) {
            self.ensure_threads(&mut state)?;
            state.distrust_for(key);
        }
        let id = state.pending.add(key, sink, || Job::new(self.options.timeout));
        self.reschedule_timer(&state);
        Ok(Submitted::Pending(id))
    }

    /// Answers from the cache, or from what the source knows without waiting, on this thread.
    pub(super) fn at_once(self: &Arc<Self>, key: Key) -> Result<Option<Value>> {
        key.check()?;
        let mut state = self.state()?;
        if let Some(value) = state.cache.get(&key) {
            return Ok(Some(value.clone()));
        }
        self.ensure_timer(&mut state)?;
        state.distrust_for(key);
        let invalidations = state.invalidations;
        drop(state);
        let value = match self.ask(&key, &Job::new(Duration::ZERO)) {
            Err(error) if error.kind() == ErrorKind::TimedOut => return Ok(None),
            outcome => outcome?,
        };
        let mut state = lock(&self.state);
        if state.invalidations == invalidations {
            self.remember(&mut state, key, &value);
        }
        Ok(Some(value))
    }

    fn remember(&self, state: &mut State, key: Key, value: &Value) {
        if !self.options.lifetime.is_zero() {
            let expiry = Instant::now() + self.options.lifetime;
            state.cache.insert(key.cached_as(), value.clone(), expiry);
            self.reschedule_timer(state);
        }
    }

    fn ensure_timer(self: &Arc<Self>, state: &mut State) -> Result<()> {
        if !state.has_timer {
            self.spawn(Self::run_timer)?;
            state.has_timer = true;
        }
        Ok(())
    }

    /// Sees that there are threads for one more query.
    fn ensure_threads(self: &Arc<Self>, state: &mut State) -> Result<()> {
        self.ensure_timer(state)?;
        if state.pending.unstarted() >= state.idle_workers && state.workers < self.options.threads {
            match self.spawn(Self::serve) {
                Ok(()) => state.workers += 1,
                Err(error) if state.workers == 0 => return Err(error),
                Err(_) => {}
            }
        }
        self.work.notify_one();
        Ok(())
    }

    fn spawn(self: &Arc<Self>, body: fn(&Self)) -> Result<()> {
        let engine = self.clone();
        let spawned = spawn_service("ib-at", move || body(&engine));
        spawned.map(drop).map_err(|it| ib_provider::Error::from(it).during("start a thread").into())
    }

    pub(super) fn cancel(&self, id: RequestId) -> bool {
        let Ok(mut state) = self.state() else {
            return false;
        };
        let ended = state.pending.cancel(id);
        let was_pending = ended.is_some();
        self.deliver(state, ended);
        was_pending
    }

    pub(super) fn invalidate(&self, route: Option<&Route>) -> usize {
        self.state().map_or(0, |mut state| {
            // Until a query ends, nobody can tell which GIDs its answer will hold.
            state.pending.outdate(|_| true);
            state.invalidations += 1;
            state.cache.invalidate(route)
        })
    }

    /// Runs the next callback that is due, if there is one.
    pub(super) fn dispatch(&self) -> Result<bool> {
        let due = self.take_due()?;
        Ok(due.map(|(id, (callback, outcome))| callback(id, outcome)).is_some())
    }

    /// Removes the first request that is due.
    pub(super) fn take_due(&self) -> Result<Option<(RequestId, Due)>> {
        let mut state = self.state()?;
        let due = state.due.pop_front();
        Ok(due.inspect(|_| _ = self.due_count.read()))
    }

    /// Cancels every request, and lets the threads go.
    pub(super) fn close(&self) {
        let Ok(mut state) = self.state() else { return };
        state.is_closed = true;
        let mut ended = Vec::new();
        while let Some((query, _)) = state.pending.oldest() {
            ended.extend(state.pending.finish(query, &Err(Error::cancelled())));
        }
        self.work.notify_all();
        self.timer.notify_one();
        self.deliver(state, ended);
    }

    /// Outcomes are in place before the lock is released, so they never lag behind a status.
    /// Wakers run after that, since they may call back.
    fn deliver(&self, mut state: MutexGuard<'_, State>, ended: impl IntoIterator<Item = Ended>) {
        let mut wakers = Vec::new();
        for (id, sink, outcome) in ended {
            match sink {
                Sink::Slot(slot) => wakers.extend(slot.fill(outcome)),
                Sink::Callback(callback) => {
                    state.due.insert(id, (callback, outcome));
                    // It could fail only at a count of 2⁶⁴.
                    let _ = self.due_count.write(1);
                }
                Sink::Kept => drop(state.kept.insert(id, outcome)),
                Sink::Nowhere => {}
            }
        }
        drop(state);
        wakers.into_iter().for_each(|waker| waker.wake());
    }

    fn reschedule_timer(&self, state: &State) {
        if state.next_event().is_some_and(|next| state.wake_at.is_none_or(|wake_at| next < wake_at))
        {
            self.timer.notify_one();
        }
    }

    fn run_timer(&self) {
        loop {
            let (mut state, now) = (lock(&self.state), Instant::now());
            state.cache.expire(now);
            if state.is_closed {
                return;
            }
            if let Some((query, job)) = state.pending.oldest()
                && job.deadline() <= now
            {
                let outcome = Err(job.timed_out());
                let ended = state.pending.finish(query, &outcome);
                self.deliver(state, ended);
                continue;
            }
            state.wake_at = state.next_event();
            match state.wake_at {
                Some(wake_at) => drop(self.timer.wait_timeout(state, wake_at - now)),
                None => drop(self.timer.wait(state)),
            }
        }
    }

    fn serve(&self) {
        while let Some((query, key, job)) = self.next_query() {
            let outcome = catch_unwind(AssertUnwindSafe(|| self.ask(&key, &job)))
                .unwrap_or_else(|_| Err(error!(Other, "the resolver's source panicked")));
            let mut state = lock(&self.state);
            if let Ok(value) = &outcome
                && state.pending.is_current(query, &key)
            {
                self.remember(&mut state, key, value);
            }
            let ended = state.pending.finish(query, &outcome);
            self.deliver(state, ended);
        }
    }

    fn next_query(&self) -> Option<(RequestId, Key, Arc<Job>)> {
        let (mut state, mut is_idle) = (lock(&self.state), false);
        loop {
            if let Some(query) = state.pending.take_unstarted() {
                return Some(query);
            }
            if is_idle || state.is_closed {
                state.workers -= 1;
                return None;
            }
            state.idle_workers += 1;
            let woken = self.work.wait_timeout(state, IDLE_LIMIT);
            let woken = woken.unwrap_or_else(PoisonError::into_inner);
            (state, is_idle) = (woken.0, woken.1.timed_out());
            state.idle_workers -= 1;
        }
    }

    fn ask(&self, key: &Key, job: &Job) -> Result<Value> {
        match key {
            Key::Route(query) => self.source.route(query, job).map(Value::Route),
            Key::Paths(query) => {
                let mut paths = self.source.paths(query, job)?;
                paths.truncate(query.count);
                if paths.is_empty() {
                    let (from, to, pkey) = (query.sgid, query.dgid, query.pkey);
                    return Err(error!(NotFound, "no path from {from} to {to} with P_Key {pkey}"));
                }
                Ok(Value::Paths(paths.into()))
            }
            Key::Ips(gid) => match self.source.ips(*gid, job)? {
                ips if ips.is_empty() => Err(error!(NotFound, "no IP address is known for {gid}")),
                ips => Ok(Value::Ips(ips.into())),
            },
        }
    }
}

impl State {
    /// If `key` asks afresh, forgets its answer, and any that is on its way.
    fn distrust_for(&mut self, key: Key) {
        let cached = key.cached_as();
        if cached != key {
            self.cache.remove(&cached);
            self.pending.outdate(|other| *other == cached);
            self.invalidations += 1;
        }
    }

    fn next_event(&self) -> Option<Instant> {
        let events =
            [self.pending.oldest().map(|(_, job)| job.deadline()), self.cache.next_expiry()];
        events.into_iter().flatten().min()
    }
}
