//! A set of queues with its connections, and who polls its CQ.
//!
//! Whoever uses a connection polls the CQ for all of the set's. The manager's thread does so when
//! nobody else does, since credits and the end of a connection must flow whatever the program is at:
//!
//! - The CQ is armed, or else that thread comes back to it after a tick.
//! - While someone sleeps it is armed, or else a `Poller` is at work, which arms it when it stops.
//!
//! So a busy connection raises no events, also among thousands that sleep.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::{Arc, Mutex, Weak};
use std::task::{Poll, Waker};
use std::time::Duration;

use foldhash::HashMap;
use ib_cm::link::{CqWaker, End, Executor};
use ib_sys::{Process, lock};
use ib_types::Qpn;
use ib_verbs::{Completion, Error, Notify, ProtectionDomain, Result};

use super::connection::Connection;
use super::queues::Queues;
use super::sleepers::Sleepers;
use crate::settings::Settings;

const TICK: Duration = Duration::from_millis(1);
/// For a set with one connection the tick doubles up to this, since hundreds may be in use at once.
const LONGEST_TICK: Duration = Duration::from_millis(16);
/// A poller that has missed this many looks is on a runtime that stands still, not on a busy one.
const POLLERS_LOOKS: u32 = 3;

#[derive(Debug)]
pub(super) struct Set {
    state: Mutex<State>,
    pub(super) pd: ProtectionDomain,
    pub(super) is_shared: bool,
    pub(super) executor: Executor,
    /// A forked child must not touch the lock.
    pub(super) process: Process,
    cq_waker: CqWaker,
}

#[derive(Debug)]
pub(super) struct State {
    pub(super) connections: HashMap<Qpn, Box<Connection>>,
    pub(super) queues: Queues,
    pub(super) sleepers: Sleepers,
    pub(super) pollers: usize,
    pub(super) completions: u64,
    /// How often the manager's thread has looked since the program last polled.
    looks: u32,
    /// Whether the CQ has failed, and every connection with it.
    pub(super) is_broken: bool,
}

impl Set {
    /// As [`Queues::new`].
    pub(super) fn new(
        end: &End,
        pd: ProtectionDomain,
        settings: &Settings,
        connections: Option<u32>,
    ) -> Result<Arc<Self>> {
        let (queues, cq_waker) = Queues::new(end, pd.clone(), settings, connections)?;
        let is_shared = connections.is_some();
        let (connections, sleepers, pollers, completions, looks, is_broken) = Default::default();
        let state = State { connections, queues, sleepers, pollers, completions, looks, is_broken };
        let (state, executor, process) = (Mutex::new(state), end.executor(), Process::current());
        let set = Arc::new(Self { state, pd, is_shared, executor, process, cq_waker });
        set.executor.spawn(attend(Arc::downgrade(&set)));
        Ok(set)
    }

    /// Calls `work` under the lock. Then it arms the CQ if that is due, and wakes those who are.
    #[inline]
    pub(super) fn with<T>(&self, work: impl FnOnce(&mut State) -> T) -> T {
        let mut state = lock(&self.state);
        let outcome = work(&mut state);
        // One that is armed has no tick coming, so it must be armed for all that is awaited now.
        let is_due = state.sleepers.count > 0 && state.pollers == 0;
        if is_due || self.cq_waker.is_armed(Notify::Solicited) {
            self.arm(&mut state);
        }
        if !state.sleepers.due.is_empty() {
            let due = std::mem::take(&mut state.sleepers.due);
            drop(state);
            due.into_iter().filter(|(_, is_due)| *is_due).for_each(|(waker, _)| waker.wake());
        }
        outcome
    }

    fn arm(&self, state: &mut State) {
        // What is drained after the first may have to wait for a send.
        for notify in [state.queues.notify(), Notify::Next] {
            if notify == state.queues.notify()
                && !self.cq_waker.is_armed(notify)
                && !state.is_broken
            {
                match self.cq_waker.arm(&state.queues.cq, notify) {
                    Ok(()) => state.drain(),
                    Err(error) => state.break_all(&error),
                }
            }
        }
    }

    /// The manager's turn at the CQ. Says whether it must come back unprompted.
    fn look(&self, waker: &Waker) -> bool {
        self.cq_waker.register(waker);
        self.with(|state| {
            state.looks = state.looks.saturating_add(1);
            // A poller wakes its runtime's tasks far more cheaply than this thread can.
            if state.pollers == 0 || state.looks > POLLERS_LOOKS {
                state.drain();
                if state.looks > 1 {
                    self.arm(state);
                    return false;
                }
            }
            !self.cq_waker.is_armed(Notify::Solicited)
        })
    }
}

/// The set's task on the manager's thread.
fn attend(set: Weak<Set>) -> impl Future<Output = ()> {
    let (mut tick, mut pause) = (None, TICK);
    poll_fn(move |cx| {
        let Some(set) = set.upgrade() else { return Poll::Ready(()) };
        drop(tick.take());
        if set.look(cx.waker()) {
            tick = Some(set.executor.sleep(pause));
        }
        pause = if tick.is_none() || set.is_shared { TICK } else { LONGEST_TICK.min(2 * pause) };
        if tick.as_mut().is_some_and(|tick| Pin::new(tick).poll(cx).is_ready()) {
            cx.waker().wake_by_ref();
        }
        Poll::Pending
    })
}

impl State {
    /// The program's turn at the CQ.
    #[inline]
    pub(super) fn poll(&mut self) {
        self.looks = 0;
        self.drain();
    }

    /// Deals with every completion that is there now. It ends however fast more follow.
    pub(super) fn drain(&mut self) {
        for _ in 0..self.queues.cq.outstanding() {
            match self.queues.poll() {
                Ok(Some(completion)) => self.dispatch(completion),
                Ok(None) => break,
                Err(error) => return self.break_all(&error),
            }
        }
    }

    fn dispatch(&mut self, completion: Completion) {
        let Self { connections, queues, sleepers, .. } = self;
        self.completions += 1;
        match connections.get_mut(&completion.qp_number()) {
            Some(connection) => connection.complete(queues, sleepers, completion),
            None => queues.recycle(completion),
        }
    }

    /// Tells a connection that its link has ended, after the frames that came before.
    pub(super) fn end(&mut self, qpn: Qpn, reason: Error) {
        self.drain();
        if let Some(connection) = self.connections.get_mut(&qpn) {
            connection.fail(reason);
            connection.wake(&mut self.sleepers);
        }
    }

    /// Takes a connection out, to be dropped once the lock is released.
    pub(super) fn remove(&mut self, qpn: Qpn) -> Option<Box<Connection>> {
        self.drain();
        self.connections.remove(&qpn).map(|mut connection| {
            connection.wake(&mut self.sleepers);
            connection
        })
    }

    fn break_all(&mut self, error: &Error) {
        self.is_broken = true;
        for connection in self.connections.values_mut() {
            connection.fail(error.clone());
            connection.wake(&mut self.sleepers);
        }
    }
}
