//! Timing on a machine that is doing other things too.

use std::collections::BTreeMap;
use std::mem::take;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use crate::{Case, Layer, Outcome, Peer, Placement, Workload};

/// The rounds in one sample: enough to even out the clock's steps, and few enough that many
/// samples see no interrupt.
const ROUNDS: u32 = 16;

/// A run has this many periods. Each gives a ratio, and their range is the spread.
const PERIODS: u32 = 5;

/// One layer's time beside C's, in nanoseconds a call, in the period with the median ratio.
#[derive(Clone, Copy, Debug)]
pub struct Ratio {
    /// Whose C it was.
    pub peer: Peer,
    /// What was timed.
    pub case: Case,
    /// Our layer.
    pub layer: Layer,
    /// Where the threads were, if there were two.
    pub cores: Option<Placement>,
    /// C's time.
    pub c_ns: f64,
    /// Its time with `MLX5_SINGLE_THREADED=1`, if it has that.
    pub single_threaded_ns: Option<f64>,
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
pub fn compare(cases: &[(Peer, Case)], budget: Duration) -> Result<Vec<Ratio>> {
    let mut heats =
        cases.iter().map(|&(peer, case)| Heat::new(peer, case)).collect::<Result<Vec<_>>>()?;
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

/// One case on every layer of one peer.
struct Heat {
    peer: Peer,
    case: Case,
    /// Those of C come first.
    entrants: Vec<(Layer, Entrant)>,
    /// Each period's times, by placement and by our layer's index.
    periods: BTreeMap<(Option<Placement>, usize), Vec<Ratio>>,
}

impl Heat {
    fn new(peer: Peer, case: Case) -> Result<Self> {
        let layers = [peer.stock(false), peer.stock(true), peer.ours().into()].concat();
        let enter = |layer| Ok((layer, Entrant::new(peer.workload(case, layer)?)));
        let entrants = layers.into_iter().map(enter).collect::<Result<_>>()?;
        Ok(Self { peer, case, entrants, periods: BTreeMap::new() })
    }

    fn sample(&mut self) -> Result<()> {
        let (Self { peer, case, entrants, .. }, mut expected) = (self, None);
        for (layer, entrant) in entrants {
            let outcome = entrant.sample();
            let is_right = *expected.get_or_insert_with(|| outcome.clone()) == outcome;
            ensure!(is_right, "in {case} on {peer}, the {layer} layer's result is not C's");
        }
        Ok(())
    }

    /// `clock` is the best sample of no calls.
    fn end_period(&mut self, clock: Duration) {
        let Self { peer, case, .. } = *self;
        let calls = f64::from(ROUNDS) * case.calls() as f64;
        let per_call = |best: &Duration| best.saturating_sub(clock).as_nanos() as f64 / calls;
        let bests = Vec::from_iter(
            self.entrants.iter_mut().map(|(layer, it)| (*layer, take(&mut it.best))),
        );
        let fastest = |layers: &[Layer], cores| {
            let theirs = bests.iter().filter(|it| layers.contains(&it.0));
            theirs.filter_map(|it| it.1.get(&cores)).min().map(per_call)
        };
        for &cores in bests[0].1.keys() {
            let single_threaded_ns = fastest(&peer.stock(true), cores);
            for (index, layer) in peer.ours().into_iter().enumerate() {
                let times = fastest(&peer.stock(false), cores).zip(fastest(&[layer], cores));
                self.periods.entry((cores, index)).or_default().extend(times.map(
                    |(c_ns, rust_ns)| Ratio {
                        peer,
                        case,
                        layer,
                        cores,
                        c_ns,
                        single_threaded_ns,
                        rust_ns,
                        spread: [0.; 2],
                    },
                ));
            }
        }
    }

    fn ratios(self) -> impl Iterator<Item = Ratio> {
        self.periods.into_values().filter_map(|mut periods| {
            periods.sort_by(|a, b| a.ratio().total_cmp(&b.ratio()));
            let spread = [periods.first()?.ratio(), periods.last()?.ratio()];
            Some(Ratio { spread, ..periods[(periods.len() - 1) / 2] })
        })
    }
}

/// The middle value, or the lower of two.
pub fn median(mut values: Vec<f64>) -> Option<f64> {
    values.sort_unstable_by(f64::total_cmp);
    values.get(values.len().checked_sub(1)? / 2).copied()
}
