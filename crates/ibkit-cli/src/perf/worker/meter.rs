//! When a thread's timing ends, and the samples that it takes.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::Result;
use hdrhistogram::Histogram;

use crate::perf::figures::{STEPS_IN_NS, Tally};
use crate::perf::run::{Length, Run};

const LONGEST_SAMPLE_NS: f64 = 3600e9;

pub(in crate::perf) struct Meter<'a> {
    pub(in crate::perf) tally: Tally,
    /// The messages for each queue pair, if time does not run out first.
    pub(in crate::perf) count: u64,
    /// The nanoseconds between the messages of a queue pair, under an offered load.
    pub(super) interval_ns: Option<f64>,
    pub(in crate::perf) is_out_of_time: bool,
    time: Option<Duration>,
    deadline: Option<Instant>,
    /// Shows the progress bar how many messages there have been.
    progress: &'a AtomicU64,
}

impl<'a> Meter<'a> {
    pub(in crate::perf) fn new(run: &Run, progress: &'a AtomicU64) -> Result<Self> {
        let qps = f64::from(run.options.qps());
        let interval_ns = run.options.rate.map(|rate| 1e9 * qps / f64::from(rate));
        let offered = |time: Duration| interval_ns.map(|it| (time.as_nanos() as f64 / it).ceil());
        let (count, time) = match run.length {
            Length::Iters(count) => (count, None),
            Length::Time(time) => (offered(time).map_or(1 << 47, |it| it as u64), Some(time)),
        };
        Ok(Self { interval_ns, time, ..Self::counting(count.max(1), progress)? })
    }

    /// For so many messages on each queue pair, as fast as they go.
    pub(in crate::perf) fn counting(count: u64, progress: &'a AtomicU64) -> Result<Self> {
        let samples = Histogram::new_with_max((LONGEST_SAMPLE_NS * STEPS_IN_NS) as u64, 3)?;
        let span = [Instant::now(); 2];
        let tally = Tally { samples, messages: 0, span, total_ns: 0.0, peak: 0.0 };
        let (interval_ns, time, deadline) = Default::default();
        Ok(Self { tally, count, interval_ns, is_out_of_time: false, time, deadline, progress })
    }

    pub(in crate::perf) fn start(&mut self) -> Instant {
        let now = Instant::now();
        (self.tally.span, self.deadline) = ([now; 2], self.time.map(|time| now + time));
        now
    }

    /// Has the timed part last at least until `end`.
    pub(super) fn last_until(&mut self, end: Instant) {
        self.tally.span[1] = self.tally.span[1].max(end);
    }

    /// Notes that `messages` took from `start` to `end`, each making `trips` one-way trips.
    #[inline]
    pub(in crate::perf) fn record(
        &mut self,
        start: Instant,
        end: Instant,
        messages: u64,
        trips: u8,
    ) {
        let (tally, time) = (&mut self.tally, end.saturating_duration_since(start));
        let ns = (time.as_nanos() as u64).max(1) as f64 / f64::from(trips);
        tally.samples.saturating_record((ns * STEPS_IN_NS / messages as f64).ceil() as u64);
        tally.messages += messages;
        tally.total_ns += ns;
        tally.span[1] = end;
        self.progress.store(tally.messages, Relaxed);
        self.is_out_of_time = self.deadline.is_some_and(|deadline| end >= deadline);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::perf::figures::Figures;

    #[test]
    fn round_trips_are_halved_and_ranked() {
        let (run, progress) = (crate::perf::testing::run("send-lat -s 505"), AtomicU64::new(0));
        let mut meter = Meter::new(&run, &progress).unwrap();
        let start = meter.start();
        for micros in (1..=100).rev() {
            meter.record(start, start + Duration::from_micros(2 * micros), 1, 2);
        }
        let figures = Figures::of(&run, &[meter.tally]).unwrap();
        let Figures { min_ns, median_ns, mean_ns, stdev_ns, p99_ns, max_ns, .. } = figures;
        let found = [min_ns, median_ns, mean_ns, stdev_ns, p99_ns, max_ns];
        for (ns, micros) in found.into_iter().zip([1.0, 50.0, 50.5, 28.866, 99.0, 100.0]) {
            assert!((ns / 1e3 / micros - 1.0).abs() < 1e-3, "{ns} for {micros}");
        }
        assert!((figures.gb_per_s - 0.01).abs() < 1e-12);
        assert_eq!(figures.msg_per_s.round(), 19_802.0);
        assert_eq!(figures.histogram.iter().map(|it| it.count).sum::<u64>(), 100);
    }
}
