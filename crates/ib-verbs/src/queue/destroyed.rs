//! Telling a CQ that one of its work queues has been destroyed, perhaps by another thread.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use ib_sys::lock;

use crate::tracker::QueueId;

/// The destroyed queues that a CQ has yet to deal with.
#[derive(Default)]
pub(super) struct Destroyed {
    /// A hint that `queues` is not empty. The mutex does the ordering.
    any: AtomicBool,
    queues: Mutex<Vec<QueueId>>,
}

impl Destroyed {
    #[inline(always)]
    pub(super) fn is_empty(&self) -> bool {
        !self.any.load(Relaxed)
    }

    pub(super) fn pop(&self) -> Option<QueueId> {
        let mut queues = lock(&self.queues);
        self.any.store(queues.len() > 1, Relaxed);
        queues.pop()
    }
}

/// Reports a queue when it is dropped, which the queue's object does only after a destroy.
pub(super) struct Notice(pub(super) Arc<Destroyed>, pub(super) QueueId);

impl Drop for Notice {
    fn drop(&mut self) {
        let mut queues = lock(&self.0.queues);
        queues.push(self.1);
        self.0.any.store(true, Relaxed);
    }
}
