//! Timing on a machine that is doing other things too.

use std::collections::BTreeMap;
use std::mem::take;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use crate::{Case, Layer, Outcome, Placement, Workload};

/// The rounds in one sample: enough to even out the clock's steps, and few enough that many
/// samples see no interrupt.
const ROUNDS: u32 = 16;

/// A run has this many periods. Each gives a ratio, and their range is the spread.
const PERIODS: u32 = 5;

/// One layer's time beside C's, in nanoseconds a call, in the period with the median ratio.
#[derive(Clone, Copy, Debug)]
pub struct Ratio {
    /// What was timed.
    pub case: Case,
    /// Our layer.
    pub layer: Layer,
    /// Where the threads were, if there were two.
    pub cores: Option<Placement>,
    /// C's time.
    pub c_ns: f64,
    /// Our time.
    pub rust_ns: f64,
    /// The least and the greatest ratio among the run's periods.
    pub spread: [f64; 2],
}

impl Ratio {
    /// C's time over ours.
    pub fn ratio(&self) -> f64 {
        self.c_ns / self.rust_ns
    }
}

/// Plays one round, and returns the time of its calls with one reading of the clock.
pub fn time(workload: &mut dyn Workload) -> (Duration, Outcome) {
    workload.prepare();
    let start = Instant::now();
    workload.run();
    (start.elapsed(), workload.finish())
}

/// Makes no calls, and so shows what the clock costs.
struct Idle;

impl Workload for Idle {
    fn prepare(&mut self) {}

    fn run(&mut self) {}

    fn finish(&mut self) -> Outcome {
        Outcome::default()
    }
}

/// A workload and its best sample so far, for each placement of its threads.
struct Entrant {
    workload: Box<dyn Workload>,
    best: BTreeMap<Option<Placement>, Duration>,
}

impl Entrant {
    fn new(workload: Box<dyn Workload>) -> Self {
        Self { workload, best: BTreeMap::new() }
    }

    /// Takes a sample, and returns its last round's outcome.
    fn sample(&mut self) -> Outcome {
        // The first round only warms the caches.
        let (_, mut outcome) = time(&mut *self.workload);
        let (mut total, cores, mut steady) = (Duration::ZERO, self.workload.placement(), true);
        for _ in 0..ROUNDS {
            let elapsed;
            (elapsed, outcome) = time(&mut *self.workload);
            total += elapsed;
            steady &= self.workload.placement() == cores;
        }
        if steady {
            self.best.entry(cores).and_modify(|best| *best = total.min(*best)).or_insert(total);
        }
        outcome
    }
}

/// Samples every case on every layer in turn for about `budget`, and compares the best samples of
/// each period. It fails if a layer's outcome differs from C's.
pub fn compare(cases: &[Case], budget: Duration) -> Result<Vec<Ratio>> {
    let mut heats = Vec::new();
    for &case in cases {
        let enter = |layer: Layer| layer.workload(case).map(Entrant::new);
        let ours = Layer::RUST.into_iter().map(enter).collect::<Result<_>>()?;
        heats.push(Heat { case, c: enter(Layer::C)?, ours, times: BTreeMap::new() });
    }
    // The other core's activity would slow the cases that follow a stream, so that goes apart.
    let mut groups: Vec<_> =
        heats.chunk_by_mut(|a, b| a.case != Case::Stream && b.case != Case::Stream).collect();
    let budget = budget / groups.len().max(1) as u32;
    for heats in &mut groups {
        for _ in 0..PERIODS {
            let (mut clock, start) = (Entrant::new(Box::new(Idle)), Instant::now());
            while clock.best.is_empty() || start.elapsed() < budget / PERIODS {
                clock.sample();
                heats.iter_mut().try_for_each(Heat::sample)?;
            }
            heats.iter_mut().for_each(|heat| heat.end_period(clock.best[&None]));
        }
    }
    Ok(heats.into_iter().flat_map(Heat::ratios).collect())
}

/// C's time and ours in each period.
type Periods = Vec<(f64, f64)>;

/// One case on every layer.
struct Heat {
    case: Case,
    c: Entrant,
    /// In the order of [`Layer::RUST`].
    ours: Vec<Entrant>,
    /// By placement and by the layer's index.
    times: BTreeMap<(Option<Placement>, usize), Periods>,
}

impl Heat {
    fn sample(&mut self) -> Result<()> {
        let (case, expected) = (self.case, self.c.sample());
        for (layer, entrant) in Layer::RUST.iter().zip(&mut self.ours) {
            ensure!(
                entrant.sample() == expected,
                "in {case}, the {layer} layer's result is not C's"
            );
        }
        Ok(())
    }

    /// `clock` is the best sample of no calls.
    fn end_period(&mut self, clock: Duration) {
        let calls = f64::from(ROUNDS) * self.case.calls() as f64;
        let per_call = |best: Duration| best.saturating_sub(clock).as_nanos() as f64 / calls;
        let c = take(&mut self.c.best);
        for (layer, entrant) in self.ours.iter_mut().enumerate() {
            for (cores, best) in take(&mut entrant.best) {
                let times = c.get(&cores).map(|&c| (per_call(c), per_call(best)));
                self.times.entry((cores, layer)).or_default().extend(times);
            }
        }
    }

    fn ratios(self) -> impl Iterator<Item = Ratio> {
        let ratio = |&(c_ns, rust_ns): &(f64, f64)| c_ns / rust_ns;
        self.times.into_iter().filter_map(move |((cores, layer), mut times)| {
            times.sort_by(|a, b| ratio(a).total_cmp(&ratio(b)));
            let spread = [ratio(times.first()?), ratio(times.last()?)];
            let (c_ns, rust_ns) = times[(times.len() - 1) / 2];
            Some(Ratio { case: self.case, layer: Layer::RUST[layer], cores, c_ns, rust_ns, spread })
        })
    }
}

/// The middle value, or the lower of two.
pub fn median(mut values: Vec<f64>) -> Option<f64> {
    values.sort_unstable_by(f64::total_cmp);
    values.get(values.len().checked_sub(1)? / 2).copied()
}
