//! Outages of one process's port or device, at set times.
//!
//! They are kept in the member's own record. So they end with the process, and to the rest of the
//! fabric they look like a host whose cable has been pulled.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use ib_sys::lock;

use super::plan::{Faults, Plan};
use crate::member::Member;
use crate::shared::{PORT_DOWN, REMOVED};

/// A change to one process's port or device.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outage {
    /// The ports of all its adapters go down.
    PortDown,
    /// Ends one earlier [`PortDown`](Self::PortDown).
    PortUp,
    /// It loses the device.
    Removal,
}

/// Faults and outages, and how far a process has got through them. Clones share their counts and
/// their clock, which starts with the first [context](crate::Node::add_context).
#[derive(Clone, Debug, Default)]
pub struct Playback {
    pub(crate) plan: Arc<Mutex<Plan>>,
    changes: Vec<(Duration, Outage)>,
    start: Arc<OnceLock<Instant>>,
}

impl Playback {
    /// These faults, and each change at its time.
    pub fn new(faults: &Faults, mut changes: Vec<(Duration, Outage)>) -> Self {
        changes.sort_by_key(|(time, _)| *time);
        Self { plan: Plan::new(faults), changes, start: Arc::default() }
    }
}

/// A playback, and how many of its changes a member has undergone.
pub(crate) struct Outages {
    pub(crate) schedule: Playback,
    pub(crate) done: Mutex<usize>,
}

impl Outages {
    /// Starts the clock, unless it runs, and has the responder thread keep to it.
    pub(crate) fn start(&self, member: &Member) {
        self.schedule.start.get_or_init(Instant::now);
        if self.catch_up(member).is_some() {
            member.wake(member.slot());
        }
    }

    /// Brings about each change that is due, and returns how long it is until the next.
    pub(crate) fn catch_up(&self, member: &Member) -> Option<Duration> {
        let (start, mut done) = (self.schedule.start.get()?, lock(&self.done));
        loop {
            let &(time, change) = self.schedule.changes.get(*done)?;
            let left = time.saturating_sub(start.elapsed());
            if !left.is_zero() {
                return Some(left);
            }
            let outage = &member.record().outage;
            match change {
                Outage::PortDown => outage.fetch_add(PORT_DOWN, SeqCst),
                Outage::PortUp => outage.fetch_sub(PORT_DOWN, SeqCst),
                Outage::Removal => outage.fetch_or(REMOVED, SeqCst),
            };
            member.collect_port_events();
            *done += 1;
        }
    }
}
