//! An engine behind a lock, which callers and the domain's thread take turns to drive.

use std::mem;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, Weak};
use std::thread;
use std::time::{Duration, Instant};

use ib_sys::{Deadline, Process, lock};
use ib_verbs::{Error, ErrorKind, ObjectId};

use crate::driver::{Driven, Driver};
use crate::engine::{Deferred, Engine};
use crate::waiting::SPIN;

/// How long the end of a connection waits for the peer to take more of its last messages, and then
/// for the close.
const LINGER: [Duration; 2] = [Duration::from_secs(2), Duration::from_millis(20)];

/// What the program holds. The connection ends when this is dropped.
#[derive(derive_more::Deref)]
pub(crate) struct Handle(Arc<Connection>);

pub(crate) struct Connection {
    /// Whoever waits for the engine holds this, so that a thread that drives in a loop lets it in.
    turnstile: Mutex<()>,
    state: Mutex<State>,
    driver: Arc<Driver>,
    this: Weak<Self>,
    pub(crate) process: Process,
}

struct State {
    engine: Engine,
    /// Whether the thread is due to advance it, or has armed all its CQs.
    is_watched: bool,
}

/// Dropped once a lane's queue pair has been destroyed. Until then it keeps the jobs, and so the
/// memory that the adapter may use.
struct Destruction(Arc<Connection>, usize);

impl Handle {
    pub(crate) fn new(engine: Engine, driver: &Arc<Driver>) -> Self {
        let cqs = engine.cq_ids();
        let connection = Arc::new_cyclic(|this| Connection {
            turnstile: Mutex::default(),
            state: Mutex::new(State { engine, is_watched: true }),
            driver: driver.clone(),
            this: this.clone(),
            process: Process::current(),
        });
        driver.add(connection.this.clone(), cqs);
        Self(connection)
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        if self.process.is_current() {
            self.disconnect();
        } else {
            mem::forget(self.0.clone());
        }
    }
}

impl Connection {
    /// Calls `work` with the engine, and leaves whatever is unfinished to the thread. The process
    /// must be the one that connected.
    pub(crate) fn with<T>(&self, work: impl FnOnce(&mut Engine) -> T) -> T {
        let (outcome, must_schedule) = self.locked(|State { engine, is_watched }| {
            (work(engine), engine.is_busy() && !mem::replace(is_watched, true))
        });
        if must_schedule {
            self.driver.schedule(self.this.clone());
        }
        outcome
    }

    /// As [`with`](Self::with), for a caller that goes on to [`drive`](Self::drive) it.
    pub(crate) fn keeping<T>(&self, work: impl FnOnce(&mut Engine) -> T) -> T {
        self.locked(|state| work(&mut state.engine))
    }

    /// Drives it on this thread until it `is_done`, the `deadline` passes, or nothing has happened
    /// for a moment. The caller must then call [`with`](Self::with).
    pub(crate) fn drive(&self, deadline: Deadline, is_done: impl Fn(&mut Engine) -> bool) {
        let mut idle_since = None;
        loop {
            let (moved, is_done) = self.keeping(|engine| (engine.progress(), is_done(engine)));
            if is_done || deadline.has_passed() {
                return;
            } else if moved {
                idle_since = None;
            } else if idle_since.get_or_insert_with(Instant::now).elapsed() < SPIN {
                thread::yield_now();
            } else {
                return;
            }
        }
    }

    /// Waits until it `is_done`, for what is too rare to be worth a waker.
    pub(crate) fn await_state(
        &self,
        limit: Duration,
        is_done: impl Fn(&mut Engine) -> bool,
    ) -> bool {
        let deadline = Deadline::after(limit);
        loop {
            self.drive(deadline, &is_done);
            match self.with(&is_done) {
                false if !deadline.has_passed() => thread::sleep(4 * SPIN),
                is_done => return is_done,
            }
        }
    }

    pub(crate) fn disconnect(&self) {
        let is_sent = |engine: &mut Engine| !engine.has_packets();
        let mut acknowledged = None;
        while acknowledged.replace(self.keeping(|it| it.acknowledged())) != acknowledged {
            if self.await_state(LINGER[0], is_sent) {
                self.keeping(Engine::close);
                self.await_state(LINGER[1], is_sent);
                break;
            }
        }
        let cause = Error::new(ErrorKind::Disconnected, "this side has disconnected");
        self.with(|engine| engine.end(cause));
    }

    fn locked<T>(&self, work: impl FnOnce(&mut State) -> T) -> T {
        let mut state = {
            let _waiting = lock(&self.turnstile);
            lock(&self.state)
        };
        let outcome = work(&mut state);
        let Deferred { wakers, spent, jobs } = mem::take(&mut state.engine.jobs.deferred);
        let lanes = mem::take(&mut state.engine.to_destroy);
        drop(state);
        for (index, lane) in lanes {
            let this = self.this.upgrade().expect("the caller holds the connection");
            lane.qp.keep(Destruction(this, index));
        }
        // These run the program's code. A panic there has been reported, and is neither to end the
        // domain's thread nor to keep the others from being done.
        jobs.into_iter().for_each(|job| contain(|| drop(job)));
        spent.into_iter().for_each(|waker| contain(|| drop(waker)));
        wakers.into_iter().for_each(|waker| contain(|| waker.wake()));
        outcome
    }
}

fn contain(code: impl FnOnce()) {
    let _ = catch_unwind(AssertUnwindSafe(code));
}

impl Drop for Destruction {
    fn drop(&mut self) {
        self.0.with(|engine| {
            engine.destroyed(self.1);
            engine.progress();
        });
    }
}

impl Driven for Connection {
    fn advance(&self, announced: &[ObjectId]) -> bool {
        self.locked(|State { engine, is_watched }| {
            // A completion that came before its CQ was armed raises no event, so a poll follows.
            engine.arm(announced, false);
            let mut moved = engine.receive() | engine.progress();
            if !moved && engine.is_busy() {
                engine.arm(&[], true);
                moved = engine.progress();
            }
            *is_watched = engine.is_busy();
            moved && *is_watched
        })
    }

    fn tick(&self, patience: u32) {
        self.keeping(|engine| engine.tick(patience));
    }
}
