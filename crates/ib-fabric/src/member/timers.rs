//! When to carry on with queue pairs although the program makes no call: to retry sends, end delays
//! and flush queues in error. With nothing due, the timer thread sleeps without a timeout.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::Instant;

use ib_sys::lock;

/// When to look at which queue pair. An entry that has become needless does no harm.
#[derive(Default)]
pub(crate) struct Timers {
    entries: Mutex<BinaryHeap<Reverse<(Instant, u32)>>>,
    changed: Condvar,
}

impl Timers {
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

    /// Waits for the next entry to fall due, or to be woken with `is_stopping` true.
    pub(crate) fn next(&self, is_stopping: impl Fn() -> bool) -> Option<u32> {
        let mut entries = lock(&self.entries);
        while !is_stopping() {
            let left =
                entries.peek().map(|Reverse((at, _))| at.saturating_duration_since(Instant::now()));
            entries = match left {
                Some(left) if left.is_zero() => return entries.pop().map(|Reverse((_, qp))| qp),
                Some(left) => {
                    let woken = self.changed.wait_timeout(entries, left);
                    woken.unwrap_or_else(PoisonError::into_inner).0
                }
                None => self.changed.wait(entries).unwrap_or_else(PoisonError::into_inner),
            };
        }
        None
    }
}
