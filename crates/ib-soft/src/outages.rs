//! Outages of one process's port or device, at set times.
//!
//! They are kept in the member's own record. So they end with the process, and to the rest of the
//! fabric they look like a host whose cable has been pulled.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use crate::member::{Node, lock};
use crate::shared::records::{PORT_DOWN, REMOVED};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Change {
    PortDown,
    /// Ends one earlier [`PortDown`](Self::PortDown).
    PortUp,
    Removal,
}

pub(crate) struct Schedule {
    /// In the order of their times.
    changes: Vec<(Duration, Change)>,
    start: OnceLock<Instant>,
}

impl Schedule {
    pub(crate) fn new(changes: Vec<(Duration, Change)>) -> Self {
        Self { changes, start: OnceLock::new() }
    }
}

/// A schedule, and how many of its changes a node has undergone.
pub(crate) struct Outages {
    schedule: Arc<Schedule>,
    done: Mutex<usize>,
}

impl Outages {
    pub(crate) fn new(schedule: Arc<Schedule>) -> Self {
        Self { schedule, done: Mutex::new(0) }
    }

    /// Starts the clock, unless it runs, and has the responder thread keep to it.
    pub(crate) fn start(&self, node: &Node) {
        self.schedule.start.get_or_init(Instant::now);
        if self.catch_up(node).is_some() {
            node.ring(node.slot());
        }
    }

    /// Brings about each change that is due, and returns how long it is until the next.
    pub(crate) fn catch_up(&self, node: &Node) -> Option<Duration> {
        let (start, mut done) = (self.schedule.start.get()?, lock(&self.done));
        loop {
            let &(time, change) = self.schedule.changes.get(*done)?;
            let left = time.saturating_sub(start.elapsed());
            if !left.is_zero() {
                return Some(left);
            }
            let outage = &node.record().outage;
            match change {
                Change::PortDown => outage.fetch_add(PORT_DOWN, SeqCst),
                Change::PortUp => outage.fetch_sub(PORT_DOWN, SeqCst),
                Change::Removal => outage.fetch_or(REMOVED, SeqCst),
            };
            node.collect_port_events();
            *done += 1;
        }
    }
}
