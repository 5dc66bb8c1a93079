//! Futures and timers on the watcher's thread.

use std::collections::{BTreeMap, VecDeque};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, Weak};
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use ib_sys::{Process, lock};
use ib_verbs::Result;
use nix::sys::eventfd::{EfdFlags, EventFd};

use crate::wait::os_error;

/// Its descriptor becomes readable when the thread must cut a sleep short.
#[derive(Debug)]
pub(crate) struct Tasks {
    state: Mutex<State>,
    pub(super) interrupt: EventFd,
    process: Process,
}

#[derive(Debug, Default)]
struct State {
    ready: VecDeque<Arc<Task>>,
    timers: BTreeMap<(Instant, u64), Waker>,
    serial: u64,
    thread: Thread,
}

#[derive(Debug, Default, PartialEq)]
enum Thread {
    #[default]
    Awake,
    Asleep {
        until: Option<Instant>,
    },
    Stopped,
}

/// Its wakers own it, so one that nothing can wake any more is dropped.
#[derive(derive_more::Debug)]
struct Task {
    #[debug(skip)]
    future: Mutex<Option<Pin<Box<dyn Future<Output = ()> + Send>>>>,
    queued: AtomicBool,
    tasks: Weak<Tasks>,
}

impl Wake for Task {
    fn wake(self: Arc<Self>) {
        let Some(tasks) = self.tasks.upgrade().filter(|it| it.process.is_current()) else { return };
        let mut state = lock(&tasks.state);
        if state.thread != Thread::Stopped && !self.queued.swap(true, SeqCst) {
            state.ready.push_back(self);
            tasks.interrupt_sleep(&mut state);
        }
    }
}

impl Task {
    fn run(self: Arc<Self>) {
        self.queued.store(false, SeqCst);
        let (waker, mut slot) = (Waker::from(self.clone()), lock(&self.future));
        let Some(future) = &mut *slot else { return };
        // A panic ends the task, and not the thread on which every connection relies.
        let poll = AssertUnwindSafe(|| future.as_mut().poll(&mut Context::from_waker(&waker)));
        if !matches!(catch_unwind(poll), Ok(Poll::Pending)) {
            *slot = None;
        }
    }
}

impl Tasks {
    pub(super) fn new() -> Result<Arc<Self>> {
        let flags = EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK;
        let interrupt = EventFd::from_flags(flags).map_err(os_error)?;
        Ok(Arc::new(Self { state: Mutex::default(), interrupt, process: Process::current() }))
    }

    pub(crate) fn spawn(self: &Arc<Self>, future: impl Future<Output = ()> + Send + 'static) {
        let future = Mutex::new(Some(Box::pin(future) as _));
        Arc::new(Task { future, queued: false.into(), tasks: Arc::downgrade(self) }).wake();
    }

    /// A future that any thread may wait on, and that is ready after `duration`.
    pub(crate) fn sleep(self: &Arc<Self>, duration: Duration) -> Timer {
        Timer { deadline: Instant::now().checked_add(duration), serial: None, tasks: self.clone() }
    }

    /// Runs what is due. Gives the time for which the thread may then sleep, unless it must stop.
    pub(super) fn turn(&self) -> Option<Duration> {
        let mut state = lock(&self.state);
        if state.thread == Thread::Stopped {
            return None;
        }
        state.thread = Thread::Awake;
        let now = Instant::now();
        let mut due = Vec::new();
        while let Some(timer) = state.timers.first_entry().filter(|it| it.key().0 <= now) {
            due.push(timer.remove());
        }
        // Only those that are ready now, so that they cannot starve the descriptors.
        let ready = std::mem::take(&mut state.ready);
        drop(state);
        due.into_iter().for_each(Waker::wake);
        ready.into_iter().for_each(Task::run);

        let mut state = lock(&self.state);
        if state.thread == Thread::Stopped || !state.ready.is_empty() {
            return Some(Duration::ZERO);
        }
        let until = state.timers.first_key_value().map(|((deadline, _), _)| *deadline);
        state.thread = Thread::Asleep { until };
        Some(until.map_or(Duration::MAX, |it| it.saturating_duration_since(Instant::now())))
    }

    /// Says that the thread's sleep is over, so that the tasks which it wakes need not interrupt it.
    pub(super) fn note_awake(&self) {
        let mut state = lock(&self.state);
        if state.thread != Thread::Stopped {
            state.thread = Thread::Awake;
        }
    }

    /// Makes the thread stop, and drops the tasks that wait for it.
    pub(super) fn stop(&self) {
        let mut state = lock(&self.state);
        self.interrupt_sleep(&mut state);
        state.thread = Thread::Stopped;
        let left = (std::mem::take(&mut state.ready), std::mem::take(&mut state.timers));
        // Dropping a task drops its timers, which take the lock.
        drop(state);
        drop(left);
    }

    fn interrupt_sleep(&self, state: &mut State) {
        if matches!(state.thread, Thread::Asleep { .. }) {
            state.thread = Thread::Awake;
            let _ = self.interrupt.write(1);
        }
    }
}

/// A future from [`Executor::sleep`](crate::link::Executor::sleep).
#[derive(Debug)]
#[must_use]
pub struct Timer {
    deadline: Option<Instant>,
    serial: Option<u64>,
    tasks: Arc<Tasks>,
}

impl Future for Timer {
    type Output = ();

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let Self { deadline: Some(deadline), serial, tasks } = self.get_mut() else {
            return Poll::Pending;
        };
        if *deadline <= Instant::now() || !tasks.process.is_current() {
            return Poll::Ready(());
        }
        let mut state = lock(&tasks.state);
        match state.thread {
            Thread::Stopped => return Poll::Pending,
            Thread::Asleep { until } if until.is_none_or(|it| *deadline < it) => {
                tasks.interrupt_sleep(&mut state);
            }
            _ => {}
        }
        state.serial += 1;
        let key = (*deadline, *serial.get_or_insert(state.serial));
        let earlier = state.timers.insert(key, cx.waker().clone());
        drop(state);
        drop(earlier);
        Poll::Pending
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        if let Some(key) = self.deadline.zip(self.serial)
            && self.tasks.process.is_current()
        {
            let waker = lock(&self.tasks.state).timers.remove(&key);
            drop(waker);
        }
    }
}
