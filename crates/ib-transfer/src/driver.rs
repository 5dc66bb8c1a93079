//! A domain's thread, which makes its connections progress while no caller does.

use std::mem;
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use foldhash::HashMap;
use ib_sys::{Deadline, Process, ServiceThread, lock, sleep_on, spawn_service};
use ib_verbs::{CompletionChannel, Error, ObjectId, Result};
use nix::poll::{PollFd, PollFlags};
use nix::sys::eventfd::{EfdFlags, EventFd};

/// What the thread drives.
pub(crate) trait Driven: Send + Sync {
    /// Does a bounded amount of work, after these CQs have `announced` completions. It says whether
    /// to call it again at once; if not, one of its CQs will announce what is to come.
    fn advance(&self, announced: &[ObjectId]) -> bool;

    /// Lets one tick pass, of which `patience` make the timeout.
    fn tick(&self, patience: u32);
}

pub(crate) struct Driver {
    shared: Arc<Shared>,
    thread: Option<ServiceThread>,
    process: Process,
}

struct Shared {
    state: Mutex<State>,
    wake: EventFd,
}

#[derive(Default)]
struct State {
    all: Vec<Weak<dyn Driven>>,
    by_cq: HashMap<ObjectId, Weak<dyn Driven>>,
    /// Those to advance, by their addresses, with their CQs that have announced.
    ready: HashMap<usize, (Weak<dyn Driven>, Vec<ObjectId>)>,
    is_stopping: bool,
}

impl State {
    fn schedule(&mut self, driven: Weak<dyn Driven>, announced: Option<ObjectId>) {
        self.ready
            .entry(driven.as_ptr().addr())
            .or_insert((driven, Vec::new()))
            .1
            .extend(announced);
    }
}

impl Driver {
    /// Starts a thread that sleeps on `channels`.
    pub(crate) fn start(channels: Vec<CompletionChannel>, timeout: Duration) -> Result<Self> {
        let wake = EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK);
        let wake = wake.map_err(|errno| Error::from_errno(errno as i32))?;
        let shared = Arc::new(Shared { state: Mutex::default(), wake });
        let own = shared.clone();
        let thread = spawn_service("ib-transfer", move || own.run(channels, timeout))?;
        Ok(Self { shared, thread: Some(thread), process: Process::current() })
    }

    /// Drives it, and reads its CQs' events, for as long as it lives.
    pub(crate) fn add(&self, driven: Weak<dyn Driven>, cqs: Vec<ObjectId>) {
        let mut state = lock(&self.shared.state);
        state.by_cq.extend(cqs.into_iter().map(|cq| (cq, driven.clone())));
        state.all.push(driven.clone());
        drop(state);
        self.schedule(driven);
    }

    /// Has the thread advance it.
    pub(crate) fn schedule(&self, driven: Weak<dyn Driven>) {
        lock(&self.shared.state).schedule(driven, None);
        let _ = self.shared.wake.write(1);
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        if self.process.is_current() {
            lock(&self.shared.state).is_stopping = true;
            let _ = self.shared.wake.write(1);
            self.thread.take().into_iter().for_each(ServiceThread::join);
        }
    }
}

impl Shared {
    fn run(&self, mut channels: Vec<CompletionChannel>, timeout: Duration) {
        let tick = (timeout / 4).clamp(Duration::from_millis(1), Duration::from_secs(1));
        let patience = timeout.div_duration_f64(tick).ceil().min(1e9) as u32;
        let mut next_tick = Deadline::after(tick);
        loop {
            let mut state = lock(&self.state);
            if state.is_stopping {
                return;
            }
            let ready = mem::take(&mut state.ready);
            let limit = if state.all.is_empty() { Duration::MAX } else { next_tick.left() };
            drop(state);
            if ready.is_empty() {
                self.read_events(&mut channels, limit);
            } else {
                for (driven, announced) in ready.into_values() {
                    if driven.upgrade().is_some_and(|it| it.advance(&announced)) {
                        lock(&self.state).schedule(driven, None);
                    }
                }
                self.read_events(&mut channels, Duration::ZERO);
            }
            if next_tick.has_passed() {
                self.tick(patience);
                next_tick = Deadline::after(tick);
            }
        }
    }

    fn read_events(&self, channels: &mut Vec<CompletionChannel>, limit: Duration) {
        let files = channels.iter().map(AsFd::as_fd).chain([self.wake.as_fd()]);
        let mut files = Vec::from_iter(files.map(|file| PollFd::new(file, PollFlags::POLLIN)));
        let _ = sleep_on(&mut files, limit);
        let mut is_ready = Vec::from_iter(files.iter().map(|file| file.any().unwrap_or(true)));
        if is_ready.pop() == Some(true) {
            let _ = self.wake.read();
        }
        let mut is_ready = is_ready.into_iter();
        // A channel that fails is a removed adapter's, whose lanes then fail to take a probe.
        channels.retain(|channel| is_ready.next() == Some(false) || self.drain(channel).is_ok());
    }

    fn drain(&self, channel: &CompletionChannel) -> Result<()> {
        while let Some(cq) = channel.next_event(Duration::ZERO)? {
            let mut state = lock(&self.state);
            if let Some(driven) = state.by_cq.get(&cq).cloned() {
                state.schedule(driven, Some(cq));
            }
        }
        Ok(())
    }

    fn tick(&self, patience: u32) {
        let mut state = lock(&self.state);
        state.all.retain(|it| it.strong_count() > 0);
        state.by_cq.retain(|_, it| it.strong_count() > 0);
        let all = state.all.clone();
        drop(state);
        for driven in all {
            driven.upgrade().inspect(|it| it.tick(patience));
            lock(&self.state).schedule(driven, None);
        }
    }
}
