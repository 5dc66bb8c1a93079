//! The wakers of those who wait on a set of queues.

use std::task::Waker;

/// Waking or dropping a waker may drop a task that holds a connection of the same set. So neither
/// happens under the set's lock: wakers are left here, for whoever releases it.
#[derive(Debug, Default)]
pub(super) struct Sleepers {
    /// How many wakers the connections hold.
    pub(super) count: usize,
    /// Each says whether it is to be woken, or has been replaced and is only to be dropped.
    pub(super) due: Vec<(Waker, bool)>,
}

impl Sleepers {
    /// Leaves `waker` in `place`.
    pub(super) fn register(&mut self, place: &mut Option<Waker>, waker: &Waker) {
        if !place.as_ref().is_some_and(|earlier| earlier.will_wake(waker)) {
            match place.replace(waker.clone()) {
                Some(earlier) => self.due.push((earlier, false)),
                None => self.count += 1,
            }
        }
    }

    pub(super) fn wake(&mut self, place: &mut Option<Waker>) {
        if let Some(waker) = place.take() {
            self.count -= 1;
            self.due.push((waker, true));
        }
    }
}
