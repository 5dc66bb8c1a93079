//! Confidence intervals of repeated runs, and the verdict on two sets of them.

use serde::{Deserialize, Serialize};

/// The fewest repeats that give a 95% interval.
pub(super) const FEWEST: usize = 6;
/// Two times between cores are alike if they are within this factor. Cores that share a cache vary
/// by two, and those that do not are three times as far apart or more.
const ALIKE: f64 = 2.5;

/// One repeat of a run.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Sample {
    pub(super) ns: f64,
    /// How far apart the two sides' cores were, where that matters: the time in which a store on one
    /// is seen on the other.
    pub(super) line_ns: Option<f64>,
}

pub(super) fn are_alike(a: Option<f64>, b: Option<f64>) -> bool {
    a.zip(b).is_none_or(|(a, b)| a.max(b) <= a.min(b) * ALIKE)
}

/// A median, and its 95% confidence interval.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub(super) struct Estimate {
    pub(super) repeats: usize,
    pub(super) ns: f64,
    pub(super) low_ns: f64,
    pub(super) high_ns: f64,
    pub(super) line_ns: Option<f64>,
}

impl Estimate {
    /// For the largest group of like samples. There is none if that has fewer than [`FEWEST`].
    pub(super) fn of(samples: &[Sample]) -> Option<Self> {
        Self::near(samples, commonest([samples, samples])?)
    }

    /// The interval is between two of the samples, so it assumes nothing of their distribution.
    fn near(samples: &[Sample], line_ns: Option<f64>) -> Option<Self> {
        let mut times = Vec::from_iter(like(samples, line_ns).map(|it| it.ns));
        times.sort_unstable_by(f64::total_cmp);
        let (repeats, outside) = (times.len(), ranks_outside(times.len())?);
        let ns = times[repeats / 2].midpoint(times[(repeats - 1) / 2]);
        let (low_ns, high_ns) = (times[outside], times[repeats - 1 - outside]);
        Some(Self { repeats, ns, low_ns, high_ns, line_ns })
    }
}

fn like(samples: &[Sample], line_ns: Option<f64>) -> impl Iterator<Item = &Sample> {
    samples.iter().filter(move |it| are_alike(it.line_ns, line_ns))
}

/// The time between cores that leaves the most samples in the smaller of the two sets.
fn commonest(sets: [&[Sample]; 2]) -> Option<Option<f64>> {
    let count =
        |line_ns: &Option<f64>| sets.map(|set| like(set, *line_ns).count()).into_iter().min();
    sets[1].iter().map(|it| it.line_ns).max_by_key(count)
}

/// How many of `count` sorted samples lie beyond each end of the interval. The number of samples
/// below the true median is binomial, and each tail may have 2.5%.
fn ranks_outside(count: usize) -> Option<usize> {
    let (mut log_chance, mut tail) = (count as f64 * 0.5f64.ln(), 0.0);
    let is_within = |&below: &usize| {
        tail += log_chance.exp();
        log_chance += ((count - below) as f64 / (below + 1) as f64).ln();
        tail <= 0.025
    };
    (0..count).take_while(is_within).last()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Verdict {
    Faster,
    Unchanged,
    /// Slower by more than the tolerance, but the intervals overlap.
    Noisy,
    Slower,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub(super) struct Comparison {
    pub(super) baseline: Estimate,
    pub(super) current: Estimate,
    /// The current time over the baseline's.
    pub(super) ratio: f64,
    pub(super) verdict: Verdict,
}

impl Comparison {
    /// Compares like with like, if there is enough of that. `tolerance` is a fraction.
    pub(super) fn of(baseline: &[Sample], current: &[Sample], tolerance: f64) -> Option<Self> {
        let line_ns = commonest([baseline, current])?;
        let (baseline, current) =
            (Estimate::near(baseline, line_ns)?, Estimate::near(current, line_ns)?);
        let ratio = current.ns / baseline.ns;
        let verdict = match ratio > 1.0 + tolerance {
            true if current.low_ns > baseline.high_ns => Verdict::Slower,
            true => Verdict::Noisy,
            _ if ratio * (1.0 + tolerance) < 1.0 && current.high_ns < baseline.low_ns => {
                Verdict::Faster
            }
            _ => Verdict::Unchanged,
        };
        Some(Self { baseline, current, ratio, verdict })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The ranks are those of any table of the sign test.
    #[test]
    fn the_interval_of_a_median_has_the_textbook_ranks() {
        let lowest_rank = |count| ranks_outside(count).map(|outside| outside + 1);
        let ranks = [5, FEWEST, 9, 20, 30, 100].map(lowest_rank);
        assert_eq!(ranks, [None, Some(1), Some(2), Some(6), Some(10), Some(40)]);
    }

    /// So many, spread evenly from `ns` over so many percent.
    fn samples(count: u8, ns: f64, spread: f64, line_ns: f64) -> Vec<Sample> {
        let time = |index: u8| ns * (1.0 + spread / 100.0 * f64::from(index) / f64::from(count));
        (0..count).map(|index| Sample { ns: time(index), line_ns: Some(line_ns) }).collect()
    }

    #[test]
    fn only_a_slowdown_beyond_both_tolerance_and_noise_is_one() {
        let verdict = |ns, spread| {
            let sets = [100.0, ns].map(|ns| samples(20, ns, spread, 50.0));
            Comparison::of(&sets[0], &sets[1], 0.15).unwrap().verdict
        };
        assert_eq!(verdict(110.0, 1.0), Verdict::Unchanged);
        assert_eq!(verdict(130.0, 10.0), Verdict::Slower);
        assert_eq!(verdict(130.0, 300.0), Verdict::Noisy);
        assert_eq!(verdict(70.0, 10.0), Verdict::Faster);
    }

    #[test]
    fn near_cores_are_never_compared_with_far_ones() {
        let (near, far) = (|n, ns| samples(n, ns, 5.0, 40.0), |n, ns| samples(n, ns, 5.0, 200.0));
        let compare = |baseline: &[Vec<Sample>], current: &[Vec<Sample>]| {
            Comparison::of(&baseline.concat(), &current.concat(), 0.15).map(|it| it.verdict)
        };
        let baseline = [near(20, 100.0), far(8, 300.0)];
        assert_eq!(compare(&baseline, &[near(2, 100.0), far(20, 300.0)]), Some(Verdict::Unchanged));
        assert_eq!(
            compare(&[far(20, 300.0), near(8, 100.0)], &[near(20, 130.0)]),
            Some(Verdict::Slower)
        );
        assert_eq!(compare(&baseline[..1], &[far(20, 300.0)]), None);
    }
}
