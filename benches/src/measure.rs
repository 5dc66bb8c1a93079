//! Timing on a machine that is doing other things too.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use crate::{Case, Layer, Outcome, Placement, Workload};

/// The rounds in one sample: enough to even out the clock's steps, and few enough that many
/// samples see no interrupt.
const ROUNDS: u32 = 16;

/// One layer's time beside C's, in nanoseconds a call.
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

/// Samples every case on every layer in turn for about `budget`, and compares the best samples.
/// It fails if a layer's outcome differs from C's.
pub fn compare(cases: &[Case], budget: Duration) -> Result<Vec<Ratio>> {
    let mut clock = Entrant::new(Box::new(Idle));
    let mut heats = Vec::new();
    for &case in cases {
        let enter = |layer: Layer| layer.workload(case).map(Entrant::new);
        let ours = Layer::RUST.into_iter().map(|layer| Ok((layer, enter(layer)?)));
        heats.push((case, enter(Layer::C)?, ours.collect::<Result<Vec<_>>>()?));
    }

    let start = Instant::now();
    loop {
        clock.sample();
        for (case, c, ours) in &mut heats {
            let expected = c.sample();
            for (layer, entrant) in ours {
                let agrees = entrant.sample() == expected;
                ensure!(agrees, "in {case}, the {layer} layer's result is not C's");
            }
        }
        if start.elapsed() >= budget {
            break;
        }
    }

    let mut ratios = Vec::new();
    for (case, c, ours) in &heats {
        let calls = f64::from(ROUNDS) * case.calls() as f64;
        let per_call =
            |best: &Duration| best.saturating_sub(clock.best[&None]).as_nanos() as f64 / calls;
        for (&cores, c_best) in &c.best {
            ratios.extend(ours.iter().filter_map(|(layer, entrant)| {
                let (c_ns, rust_ns) = (per_call(c_best), per_call(entrant.best.get(&cores)?));
                Some(Ratio { case: *case, layer: *layer, cores, c_ns, rust_ns })
            }));
        }
    }
    Ok(ratios)
}

/// The middle value, or the lower of two.
pub fn median(mut values: Vec<f64>) -> Option<f64> {
    values.sort_unstable_by(f64::total_cmp);
    values.get(values.len().checked_sub(1)? / 2).copied()
}
