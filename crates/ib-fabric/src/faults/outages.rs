//! Outages of one process's port or device, at set times.
//!
//! They are kept in the member's own record. So they end with the process, and to the rest of the
//! fabric they look like a host whose cable has been pulled.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use ib_sys::lock;

use crate::member::local::Member;
use crate::shared::records::{PORT_DOWN, REMOVED};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Change {
    PortDown,
    /// Ends one earlier [`PortDown`](Self::PortDown).
    PortUp,
    Removal,
}

#[derive(Debug, Default)]
pub(crate) struct Schedule {
    /// In the order of their times.
    pub(super) changes: Vec<(Duration, Change)>,
    pub(super) start: OnceLock<Instant>,
}

/// A schedule, and how many of its changes a member has undergone.
pub(crate) struct Outages {
    schedule: Arc<Schedule>,
    done: Mutex<usize>,
}

impl Outages {
    pub(crate) fn new(schedule: Arc<Schedule>) -> Self {
        Self { schedule, done: Mutex::new(0) }
    }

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
                Change::PortDown => outage.fetch_add(PORT_DOWN, SeqCst),
                Change::PortUp => outage.fetch_sub(PORT_DOWN, SeqCst),
                Change::Removal => outage.fetch_or(REMOVED, SeqCst),
            };
            member.collect_port_events();
            *done += 1;
        }
    }
}
