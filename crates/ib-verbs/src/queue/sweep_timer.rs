//! When a poll that finds nothing should look for requests that the device has overlooked.

use std::time::{Duration, Instant};

/// From one sweep to the next. A request is looked at in the second sweep after its post.
const PERIOD: Duration = Duration::from_millis(50);
/// The most empty polls that share one reading of the clock. Fewer do if they take half a period.
const LONGEST_STRIDE: i32 = 256;

pub(super) struct SweepTimer {
    /// How many empty polls are left before the clock is read, out of `stride`.
    left: i32,
    stride: i32,
    last_reading: Instant,
    last_sweep: Instant,
}

impl Default for SweepTimer {
    fn default() -> Self {
        let now = Instant::now();
        Self { left: 1, stride: 1, last_reading: now, last_sweep: now }
    }
}

impl SweepTimer {
    /// Counts an empty poll, and says whether that may return at once.
    #[inline(always)]
    pub(super) fn lets_pass(&mut self) -> bool {
        self.left -= 1;
        self.left >= 0
    }

    /// Lets as many empty polls pass as it can, for a CQ that has nothing to look for.
    pub(super) fn stand_down(&mut self) {
        self.left = i32::MAX;
    }

    /// Reads the clock, and says whether a sweep is due.
    pub(super) fn is_due(&mut self) -> bool {
        let now = Instant::now();
        let taken = now - std::mem::replace(&mut self.last_reading, now);
        self.stride = if taken < PERIOD / 2 {
            LONGEST_STRIDE.min(2 * self.stride)
        } else {
            1.max((self.stride as f32 * (PERIOD / 2).div_duration_f32(taken)) as i32)
        };
        self.left = self.stride - 1;
        let due = now - self.last_sweep >= PERIOD;
        if due {
            self.last_sweep = now;
        }
        due
    }
}
