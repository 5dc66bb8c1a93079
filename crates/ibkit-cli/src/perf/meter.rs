//! When a run ends, and what its times come to.

use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::plan::Size;

/// How long a run lasts if no count is given.
const BUDGET: Duration = Duration::from_millis(300);

/// A run's results. The two times are for one message; in a stream, averaged over a window.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Figures {
    pub(super) iters: u64,
    pub(super) median_ns: f64,
    pub(super) p99_ns: f64,
    pub(super) gb_per_s: f64,
    pub(super) msg_per_s: f64,
}

#[derive(Default)]
pub(super) struct Meter {
    iters: Option<u64>,
    /// Set by the first sample.
    deadline: Option<Instant>,
    out_of_time: bool,
    /// Nanoseconds a message.
    samples: Vec<f32>,
    messages: u64,
    total_ns: f64,
}

impl Meter {
    /// A meter for `iters` messages, or for as many as fit the budget.
    pub(super) fn new(iters: Option<u64>) -> Self {
        Self { iters, ..Self::default() }
    }

    /// How many more messages to begin at most, after `begun` of them.
    pub(super) fn wanted(&self, begun: u64) -> u64 {
        match self.iters {
            Some(iters) => iters.saturating_sub(begun),
            None if self.out_of_time => 0,
            None => u64::MAX,
        }
    }

    pub(super) fn wants_more(&self, begun: u64) -> bool {
        self.wanted(begun) > 0
    }

    /// Notes that `messages` took from `start` to `end`, each making `trips` one-way trips.
    pub(super) fn record(&mut self, start: Instant, end: Instant, messages: u64, trips: u8) {
        let ns = ((end - start).as_nanos() as u64).max(1) as f64 / f64::from(trips);
        self.samples.push((ns / messages as f64) as f32);
        self.messages += messages;
        self.total_ns += ns;
        self.out_of_time = end >= *self.deadline.get_or_insert_with(|| start + BUDGET);
    }

    /// There must be a sample.
    pub(super) fn figures(mut self, size: Size) -> Figures {
        self.samples.sort_unstable_by(f32::total_cmp);
        let percentile =
            |p: usize| f64::from(self.samples[(self.samples.len() * p).div_ceil(100) - 1]);
        let per_ns = self.messages as f64 / self.total_ns;
        Figures {
            iters: self.messages,
            median_ns: percentile(50),
            p99_ns: percentile(99),
            gb_per_s: per_ns * size.bytes() as f64,
            msg_per_s: per_ns * 1e9,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn round_trips_are_halved_and_ranked() {
        let (mut meter, start) = (Meter::new(None), Instant::now());
        for micros in (1..=100).rev() {
            meter.record(start, start + Duration::from_micros(2 * micros), 1, 2);
        }
        assert!(meter.wants_more(100));
        let figures = meter.figures("505".parse().unwrap());
        assert_eq!((figures.median_ns, figures.p99_ns), (50_000.0, 99_000.0));
        // The mean is 50.5 microseconds.
        assert!((figures.gb_per_s - 0.01).abs() < 1e-12);
        assert_eq!(figures.msg_per_s.round(), 19_802.0);
    }
}
