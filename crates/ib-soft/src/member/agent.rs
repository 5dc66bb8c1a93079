//! The thread that carries on with queue pairs when the program makes no call: it retries sends,
//! ends delays and flushes queues in error. With nothing due, it sleeps without a timeout.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::Instant;

use super::{Node, lock};

/// When to look at which queue pair. An entry that has become needless does no harm.
#[derive(Default)]
pub(crate) struct Agenda {
    entries: Mutex<BinaryHeap<Reverse<(Instant, u32)>>>,
    changed: Condvar,
}

impl Agenda {
    pub(crate) fn add(&self, qp: u32, at: Instant) {
        let mut entries = lock(&self.entries);
        let earliest = entries.peek().is_none_or(|Reverse((first, _))| at < *first);
        entries.push(Reverse((at, qp)));
        drop(entries);
        if earliest {
            self.changed.notify_one();
        }
    }

    pub(super) fn wake(&self) {
        drop(lock(&self.entries));
        self.changed.notify_one();
    }

    /// Waits for the next entry to fall due, or for the node to stop.
    fn next(&self, node: &Node) -> Option<u32> {
        let mut entries = lock(&self.entries);
        while !node.is_stopping() {
            let left =
                entries.peek().map(|Reverse((at, _))| at.saturating_duration_since(Instant::now()));
            entries = match left {
                Some(left) if left.is_zero() => return entries.pop().map(|Reverse((_, qp))| qp),
                Some(left) => {
                    self.changed
                        .wait_timeout(entries, left)
                        .unwrap_or_else(PoisonError::into_inner)
                        .0
                }
                None => self.changed.wait(entries).unwrap_or_else(PoisonError::into_inner),
            };
        }
        None
    }
}

pub(super) fn run(node: &Node) {
    while let Some(index) = node.agenda.next(node) {
        if let Some(qp) = node.qp(index).map(lock).as_mut().and_then(|cell| cell.as_mut()) {
            qp.wake(node);
        }
    }
}
