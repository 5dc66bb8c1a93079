//! The thread that watches a process's doorbells.

use std::collections::HashMap;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use ib_fabric::{Member, Port, Service};
use ib_sys::{lock, lock_within};
use ib_verbs::{GidEntry, Result};

use super::context::Context;
use super::observer::Observer;
use super::pace::Pace;
use crate::rings::Node;

/// The most steps that a command waits for. They see a send queue of any depth through, and end
/// although another thread keeps posting.
const CATCH_UP: usize = 512;

/// A process's contexts on one fabric, by their files' numbers.
pub(crate) type Contexts = HashMap<u64, Context>;

#[derive(Default)]
pub(crate) struct Watcher {
    contexts: Mutex<Contexts>,
    /// How many commands wait for that lock, which is not fair.
    waiters: AtomicU32,
    pace: Arc<Pace>,
}

impl Watcher {
    /// Starts to watch a new context, until it is [removed](Self::pause). The first starts the thread.
    pub(crate) fn watch(
        (node, owner): (&Arc<Node>, u64),
        port: (Port, Vec<GidEntry>),
        observer: Observer,
    ) -> Result<Arc<Self>> {
        let watcher = node.service("ibkit-doorbells", |_| Ok(Self::default()))?;
        let context = Context::new((node, owner), port, watcher.pace.clone(), observer)?;
        watcher.pause().insert(owner, context);
        Ok(watcher)
    }

    /// Holds the thread off.
    pub(crate) fn pause(&self) -> MutexGuard<'_, Contexts> {
        self.paused_by(lock)
    }

    fn paused_by<'a, G>(&'a self, lock: impl FnOnce(&'a Mutex<Contexts>) -> G) -> G {
        self.waiters.fetch_add(1, Relaxed);
        let contexts = lock(&self.contexts);
        self.waiters.fetch_sub(1, Relaxed);
        self.pace.expect_work();
        contexts
    }
}

/// Says whether any context had work.
fn step(contexts: &mut Contexts) -> bool {
    contexts.values_mut().map(Context::step).filter(|has_worked| *has_worked).count() > 0
}

impl Service for Watcher {
    fn run(&self, member: &Member) {
        self.pace.adopt_thread();
        let mut idle_since = Instant::now();
        while !member.is_stopping() {
            let mut contexts = lock(&self.contexts);
            let (has_worked, has_doorbells) = (step(&mut contexts), !contexts.is_empty());
            drop(contexts);
            if has_worked {
                idle_since = Instant::now();
            }
            if !has_worked || self.waiters.load(Relaxed) > 0 {
                self.pace.sleep(member, &mut idle_since, has_doorbells);
            }
        }
    }

    fn wake(&self) {
        self.pace.expect_work();
    }

    fn catch_up(&self, patience: Duration) {
        let Some(mut contexts) = self.paused_by(|it| lock_within(it, patience)) else { return };
        let _ = (0..CATCH_UP).find(|_| !step(&mut contexts));
    }
}
