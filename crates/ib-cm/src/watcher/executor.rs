//! The manager's thread, for the layers above.

use std::sync::Arc;
use std::time::Duration;

use super::tasks::{Tasks, Timer};
use crate::wait::before;

/// Tasks and timers on a manager's thread, from [`Manager::executor`](crate::Manager::executor).
///
/// It does not keep the manager alive. Once that is gone, no task runs and no timer fires.
#[derive(Clone, derive_more::Debug)]
#[debug("Executor")]
pub struct Executor(pub(crate) Arc<Tasks>);

impl Executor {
    /// As [`Manager::spawn`](crate::Manager::spawn).
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.0.spawn(task);
    }

    /// A future that any thread may wait on, and that is ready after `duration`, to the millisecond.
    pub fn sleep(&self, duration: Duration) -> Timer {
        self.0.sleep(duration)
    }

    /// What `future` gives, unless that takes longer than `limit`.
    ///
    /// # Cancel safety
    ///
    /// It is as cancel safe as `future`, which it also drops when the time is up.
    pub async fn timeout<T>(&self, limit: Duration, future: impl Future<Output = T>) -> Option<T> {
        before(self.sleep(limit), future).await
    }
}
