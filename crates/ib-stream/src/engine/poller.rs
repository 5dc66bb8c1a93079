//! Polling a CQ for a while, in place of arming it.

use std::sync::Arc;
use std::time::Duration;

use super::set::{Set, State};

/// How long a wait polls before it sleeps: about what a wake-up by way of the manager's thread costs.
pub(crate) const SPIN: Duration = Duration::from_micros(50);

/// A promise to poll the set's CQ. When the last is dropped, the CQ is armed for those who sleep.
#[derive(Debug)]
pub(crate) struct Poller(Arc<Set>);

impl Poller {
    pub(super) fn new(set: &Arc<Set>, state: &mut State) -> Self {
        state.pollers += 1;
        Self(set.clone())
    }

    /// Polls once, and gives the number of the set's completions so far.
    pub(crate) fn poll(&self) -> Option<u64> {
        self.0.process.is_current().then(|| {
            self.0.with(|state| {
                state.poll();
                state.completions
            })
        })
    }
}

impl Drop for Poller {
    fn drop(&mut self) {
        if self.0.process.is_current() {
            self.0.with(|state| state.pollers -= 1);
        }
    }
}
