//! Telling a CQ that one of its work queues has been destroyed, perhaps by another thread.

use std::sync::{Arc, Mutex};

use ib_sys::{Epoch, lock};

use crate::tracker::QueueId;

/// The destroyed queues that a CQ has yet to deal with.
pub(super) type Destroyed = Arc<Mutex<Vec<QueueId>>>;

/// Reports a queue when it is dropped, which the queue's object does only after a destroy.
pub(super) struct Notice(pub(super) Destroyed, pub(super) QueueId);

impl Drop for Notice {
    fn drop(&mut self) {
        lock(&self.0).push(self.1);
        Epoch::end();
    }
}
