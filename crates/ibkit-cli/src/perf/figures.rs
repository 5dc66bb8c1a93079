//! What a run's times come to.

use std::time::Instant;

use anyhow::{Context, Result};
use hdrhistogram::Histogram;
use serde::{Deserialize, Serialize};

use super::run::Run;

/// The histogram's unit. A message of a stream can take less than a nanosecond.
pub(super) const STEPS_IN_NS: f64 = 20.0;

/// One thread's timing.
#[derive(Clone)]
pub(super) struct Tally {
    /// The time of one message, in each sample.
    pub(super) samples: Histogram<u64>,
    pub(super) messages: u64,
    pub(super) span: [Instant; 2],
    /// The sum of the samples' whole times.
    pub(super) total_ns: f64,
    /// Messages a nanosecond in a stream's best stretch.
    pub(super) peak: f64,
}

/// The times are those of one message. In a stream each is averaged over a window.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Figures {
    pub(super) iters: u64,
    pub(super) seconds: f64,
    pub(super) min_ns: f64,
    pub(super) median_ns: f64,
    pub(super) mean_ns: f64,
    pub(super) stdev_ns: f64,
    pub(super) p99_ns: f64,
    pub(super) p999_ns: f64,
    pub(super) max_ns: f64,
    pub(super) gb_per_s: f64,
    pub(super) gbit_per_s: f64,
    pub(super) peak_gb_per_s: f64,
    pub(super) msg_per_s: f64,
    /// Every sample of a latency test, in buckets that narrow towards the tail.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) histogram: Vec<Bucket>,
}

/// The `count` samples that are longer than the previous bucket's, and at most `ns`.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Bucket {
    pub(super) ns: f64,
    pub(super) count: u64,
    /// The share of all the samples that are at most `ns`.
    pub(super) percentile: f64,
}

impl Figures {
    /// For all of one side's threads.
    pub(super) fn of(run: &Run, tallies: &[Tally]) -> Result<Self> {
        let first = tallies.first().context("nothing was timed")?;
        let (mut samples, [mut start, mut end]) = (Histogram::new_from(&first.samples), first.span);
        for tally in tallies {
            samples.add(&tally.samples)?;
            (start, end) = (start.min(tally.span[0]), end.max(tally.span[1]));
        }
        let iters = tallies.iter().map(|it| it.messages).sum();
        let span_ns = (end - start).as_nanos().max(1) as f64;
        let per_ns = if run.test.is_stream() || run.options.rate.is_some() {
            iters as f64 / span_ns
        } else {
            tallies.iter().map(|it| it.messages as f64 / it.total_ns).sum()
        };
        let peak = per_ns.max(tallies.iter().map(|it| it.peak).sum());
        let (bytes, ns) = (run.size.bytes() as f64, |steps: u64| steps as f64 / STEPS_IN_NS);
        let bucket = |it: hdrhistogram::iterators::IterationValue<u64>| Bucket {
            ns: ns(it.value_iterated_to()),
            count: it.count_since_last_iteration(),
            percentile: it.percentile(),
        };
        let buckets = samples.iter_quantiles(5).map(bucket).filter(|it| it.count > 0);
        Ok(Self {
            iters,
            seconds: span_ns / 1e9,
            min_ns: ns(samples.min()),
            median_ns: ns(samples.value_at_quantile(0.5)),
            mean_ns: samples.mean() / STEPS_IN_NS,
            stdev_ns: samples.stdev() / STEPS_IN_NS,
            p99_ns: ns(samples.value_at_quantile(0.99)),
            p999_ns: ns(samples.value_at_quantile(0.999)),
            max_ns: ns(samples.max()),
            gb_per_s: per_ns * bytes,
            gbit_per_s: per_ns * bytes * 8.0,
            peak_gb_per_s: peak * bytes,
            msg_per_s: per_ns * 1e9,
            histogram: if run.test.is_stream() { Vec::new() } else { buckets.collect() },
        })
    }

    /// Adds the rates of the other direction, as perftest does.
    pub(super) fn add_rates(&mut self, other: &Self) {
        self.gb_per_s += other.gb_per_s;
        self.gbit_per_s += other.gbit_per_s;
        self.peak_gb_per_s += other.peak_gb_per_s;
        self.msg_per_s += other.msg_per_s;
    }
}
