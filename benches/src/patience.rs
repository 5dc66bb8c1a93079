//! When a polling loop yields.

use std::thread;

/// Counts polls that found nothing, and yields after many, in case both sides share a core.
#[derive(Default)]
pub(crate) struct Patience(u32);

impl Patience {
    #[inline]
    pub(crate) fn note(&mut self, found: usize) {
        self.0 = if found > 0 { 0 } else { self.0 + 1 };
        if self.0 >= 4096 {
            thread::yield_now();
        }
    }
}
