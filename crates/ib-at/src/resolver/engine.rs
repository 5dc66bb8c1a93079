//! The resolver's shared state, and its threads: one that keeps time, and some that ask the source.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use ib_sys::Process;
use ib_sys::spawn_service;
use nix::sys::eventfd::{EfdFlags, EventFd};

use super::cache::Cache;
use super::ledger::{Callback, Ended, Ledger, Sink};
use super::{Options, RequestId, lock};
use crate::error::error;
use crate::question::erased::{Key, Value};
use crate::{Error, Job, Result, Route, Source};

/// How long a thread without work stays.
const LINGER: Duration = Duration::from_secs(5);

pub(super) struct Engine {
    pub(super) source: Box<dyn Source>,
    options: Options,
    process: Process,
    state: Mutex<State>,
    work: Condvar,
    timer: Condvar,
    /// Counts the entries of [`State::due`].
    pub(super) bell: EventFd,
}

#[derive(Default)]
pub(super) struct State {
    pub(super) cache: Cache,
    pub(super) ledger: Ledger,
    due: VecDeque<(RequestId, Callback, Result<Value>)>,
    workers: usize,
    idle_workers: usize,
    has_timer: bool,
    /// When the timer will wake of itself.
    alarm: Option<Instant>,
    is_closed: bool,
}

pub(super) enum Begun {
    Cached(Value),
    Pending(RequestId),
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
            bell: EventFd::from_flags(flags).map_err(|e| Error::io("make an eventfd", e))?,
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

    /// Answers from the cache, or adds a request. If that fails, `sink` is not used.
    pub(super) fn begin(self: &Arc<Self>, key: Key, sink: Sink) -> Result<Begun> {
        self.begin_with(key, sink, true)
    }

    pub(super) fn begin_with(self: &Arc<Self>, key: Key, sink: Sink, cache: bool) -> Result<Begun> {
        key.check()?;
        let mut state = self.state()?;
        if let Some(value) = state.cache.get(&key).filter(|_| cache) {
            return Ok(Begun::Cached(value.clone()));
        }
        if !state.ledger.is_asking(&key) {
            self.staff(&mut state)?;
            let cached = key.cached_as();
            if cached != key {
                state.cache.remove(&cached);
                state.ledger.outdate(|other| *other == cached);
            }
        }
        let id = state.ledger.add(key, sink, || Job::new(self.options.timeout));
        self.set_alarm(&state);
        Ok(Begun::Pending(id))
    }

    /// Sees that there are threads for one more flight.
    fn staff(self: &Arc<Self>, state: &mut State) -> Result<()> {
        if !state.has_timer {
            self.spawn(Self::keep_time)?;
            state.has_timer = true;
        }
        if state.ledger.unstarted() >= state.idle_workers && state.workers < self.options.threads {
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
        let failed =
            |e: ib_verbs::Error| Error::io("start a thread", e.clone()).with_errno(e.errno());
        spawned.map(drop).map_err(|e| failed(e.into()))
    }

    pub(super) fn cancel(&self, id: RequestId) -> bool {
        let Ok(mut state) = self.state() else {
            return false;
        };
        let ended = state.ledger.cancel(id);
        let was_pending = ended.is_some();
        self.deliver(state, ended);
        was_pending
    }

    pub(super) fn invalidate(&self, route: Option<&Route>) -> usize {
        self.state().map_or(0, |mut state| {
            // Until a flight ends, nobody can tell which GIDs its answer will hold.
            state.ledger.outdate(|_| true);
            state.cache.invalidate(route)
        })
    }

    /// Runs the next callback that is due, if there is one.
    pub(super) fn dispatch(&self) -> Result<bool> {
        let mut state = self.state()?;
        let Some((id, callback, outcome)) = state.due.pop_front() else {
            return Ok(false);
        };
        let _ = self.bell.read();
        drop(state);
        callback(id, outcome);
        Ok(true)
    }

    /// Cancels every request, and lets the threads go.
    pub(super) fn close(&self) {
        let Ok(mut state) = self.state() else { return };
        state.is_closed = true;
        let mut ended = Vec::new();
        while let Some((flight, _)) = state.ledger.oldest() {
            ended.extend(state.ledger.finish(flight, &Err(Error::cancelled())));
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
                    state.due.push_back((id, callback, outcome));
                    // It could fail only at a count of 2⁶⁴.
                    let _ = self.bell.write(1);
                }
                Sink::Nowhere => {}
            }
        }
        drop(state);
        wakers.into_iter().for_each(|waker| waker.wake());
    }

    fn set_alarm(&self, state: &State) {
        if state.next_event().is_some_and(|next| state.alarm.is_none_or(|alarm| next < alarm)) {
            self.timer.notify_one();
        }
    }

    fn keep_time(&self) {
        loop {
            let (mut state, now) = (lock(&self.state), Instant::now());
            state.cache.expire(now);
            if state.is_closed {
                return;
            }
            if let Some((flight, job)) = state.ledger.oldest()
                && job.deadline() <= now
            {
                let outcome = Err(job.timed_out());
                let ended = state.ledger.finish(flight, &outcome);
                self.deliver(state, ended);
                continue;
            }
            state.alarm = state.next_event();
            match state.alarm {
                Some(alarm) => drop(self.timer.wait_timeout(state, alarm - now)),
                None => drop(self.timer.wait(state)),
            }
        }
    }

    fn serve(&self) {
        while let Some((flight, key, job)) = self.next_flight() {
            let outcome = catch_unwind(AssertUnwindSafe(|| self.ask(&key, &job)))
                .unwrap_or_else(|_| Err(error!(Other, "the resolver's source panicked")));
            let mut state = lock(&self.state);
            if let Ok(value) = &outcome
                && state.ledger.is_current(flight, &key)
                && !self.options.lifetime.is_zero()
            {
                let expiry = Instant::now() + self.options.lifetime;
                state.cache.insert(key.cached_as(), value.clone(), expiry);
                self.set_alarm(&state);
            }
            let ended = state.ledger.finish(flight, &outcome);
            self.deliver(state, ended);
        }
    }

    fn next_flight(&self) -> Option<(RequestId, Key, Arc<Job>)> {
        let (mut state, mut has_lingered) = (lock(&self.state), false);
        loop {
            if let Some(flight) = state.ledger.take_unstarted() {
                return Some(flight);
            }
            if has_lingered || state.is_closed {
                state.workers -= 1;
                return None;
            }
            state.idle_workers += 1;
            let woken = self.work.wait_timeout(state, LINGER);
            let woken = woken.unwrap_or_else(PoisonError::into_inner);
            (state, has_lingered) = (woken.0, woken.1.timed_out());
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
    fn next_event(&self) -> Option<Instant> {
        let events = [self.ledger.next_deadline(), self.cache.next_expiry()];
        events.into_iter().flatten().min()
    }
}
