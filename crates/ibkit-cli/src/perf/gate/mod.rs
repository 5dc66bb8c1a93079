//! Repeated runs, and the gate that holds them to a baseline.

mod baseline;
mod distance;

use std::path::PathBuf;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::value_parser;

use self::baseline::Baseline;
use super::host::Host;
use super::report::files;
use super::row::Row;
use super::run::Run;
use super::statistics::{Comparison, Estimate, FEWEST, Sample, Verdict, are_alike};

/// Enough to outlast the slow and the fast spells of a shared machine, which last a second or two.
const USUAL_REPEATS: u16 = 100;
/// Cores that share a cache pass a line in less than this.
const NEAR_NS: f64 = 120.0;
/// A seeming regression gets so many times the repeats.
const CONFIRMATION: usize = 3;
/// So many times the repeats are tried for want of like samples.
const MOST_TRIES: usize = 10;
const IDLE: Duration = Duration::from_millis(100);

#[derive(Debug, clap::Args)]
#[group(id = "gate")]
#[command(next_help_heading = "Regressions")]
pub(super) struct Args {
    /// Repeat each run, and give a 95% confidence interval [default: 100 with a baseline]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(FEWEST as i64..=500))]
    repeat: Option<u16>,
    /// Write the repeats' figures to FILE
    #[arg(long, value_name = "FILE")]
    save_baseline: Option<PathBuf>,
    /// Compare with FILE, and exit with 1 if a run is slower beyond the noise and the tolerance
    #[arg(long, value_name = "FILE")]
    baseline: Option<PathBuf>,
    /// The slowdown that passes
    #[arg(long, value_name = "PERCENT", default_value = "10", requires = "baseline")]
    #[arg(value_parser = percent)]
    tolerance: f64,
}

fn percent(text: &str) -> Result<f64, &'static str> {
    let number = text.trim_end_matches('%').trim().parse::<f64>().ok();
    let percent = number.filter(|it| (0.0..=1000.0).contains(it));
    percent.map(|it| it / 100.0).ok_or("expected a percentage from 0 to 1000")
}

pub(super) struct Gate<'a> {
    args: &'a Args,
    pub(super) repeats: usize,
    baseline: Option<Baseline>,
}

/// A gate that has accepted a session's runs.
pub(super) struct Trial<'a> {
    gate: &'a Gate<'a>,
    runs: &'a [Run],
    /// The baseline's samples for each of them.
    earlier: Option<Vec<&'a [Sample]>>,
    current: Baseline,
    /// The two sides' cores, where their distance matters.
    cores: Option<[usize; 2]>,
}

impl Args {
    /// There is none unless runs are to be repeated.
    pub(super) fn gate(&self) -> Result<Option<Gate<'_>>> {
        let baseline = self.baseline.as_deref().map(Baseline::read).transpose()?;
        self.save_baseline.as_deref().map(files::check_writable).transpose()?;
        let has_file = baseline.is_some() || self.save_baseline.is_some();
        let repeats = self.repeat.or(has_file.then_some(USUAL_REPEATS));
        Ok(repeats.map(|repeats| Gate { args: self, repeats: repeats.into(), baseline }))
    }
}

impl Gate<'_> {
    /// Fails unless the baseline has these runs. `hosts` has this side first.
    pub(super) fn trial<'a>(
        &'a self,
        runs: &'a [Run],
        hosts: [&Host; 2],
        is_local: bool,
        cores: Option<[usize; 2]>,
    ) -> Result<Trial<'a>> {
        let current = Baseline::new(runs, hosts, is_local);
        let earlier = self.baseline.as_ref().map(|it| it.samples_for(&current)).transpose()?;
        Ok(Trial { gate: self, runs, earlier, current, cores })
    }
}

impl Trial<'_> {
    pub(super) fn warning(&self) -> Option<String> {
        self.gate.baseline.as_ref()?.warning(&self.current)
    }

    /// Takes the runs in turn, so that a slow spell of the machine touches few repeats of each.
    /// Returns a typical row of each.
    pub(super) fn repeat(&mut self, mut lead: impl FnMut(Run) -> Result<Row>) -> Result<Vec<Row>> {
        let mut rows = vec![Vec::new(); self.runs.len()];
        let mut unsettled = Vec::from_iter(0..self.runs.len());
        let distance = |cores: Option<_>| cores.map(distance::line_ns).transpose();
        for round in 0..MOST_TRIES * self.gate.repeats {
            unsettled.retain(|&index| !self.is_settled(index));
            // A host places the cores afresh once they have been idle.
            let lacks_its_like = |index| self.earlier.is_some() && self.compare(index).is_none();
            if round >= self.gate.repeats && unsettled.iter().copied().any(lacks_its_like) {
                thread::sleep(IDLE);
            }
            for &index in &unsettled {
                let before = distance(self.cores)?;
                let (row, after) = (lead(self.runs[index])?, distance(self.cores)?);
                let was_busy = before == Some(None) || after == Some(None);
                let sample = Sample { ns: row.cost_ns(), line_ns: after.flatten() };
                if !was_busy && are_alike(before.flatten(), sample.line_ns) {
                    self.current.runs[index].samples.push(sample);
                }
                rows[index].push(row);
            }
        }
        rows.into_iter().enumerate().map(|(index, rows)| self.summarise(index, rows)).collect()
    }

    fn compare(&self, index: usize) -> Option<Comparison> {
        let (earlier, current) = (self.earlier.as_ref()?[index], &self.current.runs[index].samples);
        let mut comparison = Comparison::of(earlier, current, self.gate.args.tolerance)?;
        if comparison.verdict == Verdict::Slower && comparison.current.repeats < self.gate.repeats {
            comparison.verdict = Verdict::Noisy;
        }
        Some(comparison)
    }

    fn is_settled(&self, index: usize) -> bool {
        let repeats = self.gate.repeats;
        if self.earlier.is_none() {
            let samples = &self.current.runs[index].samples;
            // A later run is likely to meet near cores, so a baseline waits a while for those.
            let near = samples.iter().filter(|it| it.line_ns.is_none_or(|it| it < NEAR_NS)).count();
            let has_waited =
                self.gate.args.save_baseline.is_none() || samples.len() >= MOST_TRIES / 2 * repeats;
            return (near >= repeats || has_waited)
                && Estimate::of(samples).is_some_and(|it| it.repeats >= repeats);
        }
        self.compare(index).is_some_and(|it| match it.verdict {
            Verdict::Faster | Verdict::Unchanged => it.current.repeats >= repeats,
            Verdict::Slower | Verdict::Noisy => it.current.repeats >= CONFIRMATION * repeats,
        })
    }

    fn summarise(&self, index: usize, rows: Vec<Row>) -> Result<Row> {
        let (run, comparison) = (self.runs[index], self.compare(index));
        let estimate = comparison.map(|it| it.current);
        let estimate = estimate.or(Estimate::of(&self.current.runs[index].samples));
        let unsteady = || format!("the cores were too busy or too unsteady to repeat {run}");
        let (estimate, verified) =
            (estimate.with_context(unsteady)?, rows.iter().all(|it| it.verified));
        let lost = rows.iter().map(|it| it.lost).fold(0, u64::saturating_add);
        let miss = |row: &Row| (row.cost_ns() - estimate.ns).abs();
        let typical = rows.into_iter().min_by(|a, b| miss(a).total_cmp(&miss(b)));
        Ok(Row {
            verified,
            lost,
            repeated: Some(estimate),
            comparison,
            ..typical.with_context(unsteady)?
        })
    }

    /// Fails for a regression, or for a run that could not be compared. Otherwise it saves.
    pub(super) fn conclude(self, rows: &[Row]) -> Result<()> {
        let slower = rows.iter().filter_map(|row| {
            let Comparison { ratio, verdict, .. } = row.comparison?;
            (verdict == Verdict::Slower).then(|| format!("{row} by {:.0}%", (ratio - 1.0) * 100.0))
        });
        let slower = Vec::from_iter(slower).join(", ");
        ensure!(slower.is_empty(), "slower than the baseline: {slower}");
        if let Some(row) = rows.iter().find(|it| self.earlier.is_some() && it.comparison.is_none())
        {
            anyhow::bail!(
                "cannot compare {row}: the two cores were never as far apart as for the baseline; try \
                 again, or save one with more --repeat"
            );
        }
        let json = serde_json::to_string_pretty(&self.current)? + "\n";
        self.gate.args.save_baseline.as_deref().map_or(Ok(()), |path| files::write(path, json))
    }
}
