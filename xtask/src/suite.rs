//! `cargo xtask test`: runs the steps, times them and counts the results.

use std::collections::HashMap;
use std::fmt;
use std::io::{self, BufRead, BufReader, Write};
use std::process::{Command, ExitCode, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use clap::builder::{PossibleValue, PossibleValuesParser};
use ibkit_testing::apt;

use crate::background::{self, Background};
use crate::steps::STEPS;

/// One part of the suite. It counts as one test, unless it counts tests of its own.
pub(crate) struct Step {
    pub(crate) name: &'static str,
    pub(crate) about: &'static str,
    /// Lists of the Debian packages that it needs.
    pub(crate) packages: &'static [&'static [&'static str]],
    pub(crate) run: fn(&mut Tally) -> Result<()>,
}

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Run only these steps
    #[arg(value_name = "STEP", value_parser = step_names())]
    steps: Vec<String>,
    /// Do not look for Debian packages, as on another distribution
    #[arg(long)]
    no_install: bool,
    /// Print only the steps' own output
    #[arg(long, hide = true)]
    no_summary: bool,
}

fn step_names() -> PossibleValuesParser {
    let name = |step: &Step| PossibleValue::new(step.name).help(step.about);
    PossibleValuesParser::new(STEPS.iter().map(name))
}

/// Runs every chosen step, also after one has failed.
pub(crate) fn run(args: &Args) -> Result<ExitCode> {
    let is_chosen = |step: &&Step| args.steps.is_empty() || args.steps.contains(&step.name.into());
    let steps: Vec<_> = STEPS.iter().filter(is_chosen).collect();
    let mut summary = Vec::new();
    let mut record = |name: &str, verdict: &str, start: Instant| {
        let seconds = start.elapsed().as_secs_f64();
        summary.push(format!("{name:<12} {verdict:<6} {seconds:7.1} s"));
    };

    if !args.no_install {
        let start = Instant::now();
        let mut packages: Vec<_> = steps.iter().flat_map(|s| s.packages.concat()).collect();
        packages.sort_unstable();
        packages.dedup();
        apt::install(&packages)?;
        record("(packages)", "ok", start);
    }

    let mut begun = HashMap::new();
    if args.steps.is_empty() {
        begun.extend(background::STEPS.map(|name| (name, Background::start(name))));
    }
    let mut total = Tally::default();
    for step in steps {
        if !args.no_summary {
            println!("==> {}: {}", step.name, step.about);
        }
        let start = Instant::now();
        let tally = match begun.remove(step.name) {
            Some(begun) => count(|_| begun?.finish()),
            None => count(step.run),
        };
        let verdict = if tally.failed == 0 { "ok" } else { "FAILED" };
        record(step.name, verdict, start);
        total.add(tally);
    }
    if !args.no_summary {
        println!("\n{}\n\n{total}", summary.join("\n"));
    }
    Ok(ExitCode::from(u8::from(total.failed > 0)))
}

/// Runs a step.
fn count(run: impl FnOnce(&mut Tally) -> Result<()>) -> Tally {
    let mut tally = Tally::default();
    match run(&mut tally) {
        Ok(()) if tally == Tally::default() => tally.passed = 1,
        Ok(()) => {}
        Err(error) => {
            eprintln!("error: {error:#}");
            tally.failed = tally.failed.max(1);
        }
    }
    tally
}

/// Counts of tests.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Tally {
    passed: u64,
    failed: u64,
    skipped: u64,
}

impl Tally {
    /// Runs a `cargo test` with skips forbidden, shows its output and adds up its results.
    pub(crate) fn run_tests(&mut self, cargo: &mut Command) -> Result<()> {
        cargo.env(ibkit_testing::needs::STRICT, "1").stdout(Stdio::piped());
        let mut child = cargo.spawn().context("cannot start cargo")?;
        let stdout = child.stdout.take().expect("stdout is piped");
        let before = self.passed;
        for line in BufReader::new(stdout).split(b'\n') {
            let line = line?;
            let line = String::from_utf8_lossy(&line);
            writeln!(io::stdout(), "{line}")?;
            self.add(Self::parse(&line).unwrap_or_default());
        }
        let status = child.wait()?;
        ensure!(status.success(), "the tests failed ({status})");
        ensure!(self.passed > before, "no test ran");
        Ok(())
    }

    /// Reads the line with which libtest ends.
    fn parse(line: &str) -> Option<Self> {
        let (_verdict, counts) = line.strip_prefix("test result: ")?.split_once(". ")?;
        let mut counts = counts.split("; ");
        let mut next = |label| counts.next()?.strip_suffix(label)?.parse().ok();
        Some(Self {
            passed: next(" passed")?,
            failed: next(" failed")?,
            skipped: next(" ignored")?,
        })
    }

    fn add(&mut self, other: Self) {
        self.passed += other.passed;
        self.failed += other.failed;
        self.skipped += other.skipped;
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} passed, {} failed, ", self.passed, self.failed)?;
        write!(f, "{} skipped", self.skipped)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn count(run: fn(&mut Tally) -> Result<()>) -> String {
        super::count(run).to_string()
    }

    #[test]
    fn libtest_results_are_read() {
        let line = "test result: FAILED. 12 passed; 3 failed; 1 ignored; 0 measured; \
                    4 filtered out; finished in 0.02s";
        let tally = Tally::parse(line).unwrap();
        assert_eq!(tally.to_string(), "12 passed, 3 failed, 1 skipped");
        assert_eq!(Tally::parse("test result::parses ... ok"), None);
    }

    #[test]
    fn a_step_without_tests_counts_once() {
        assert_eq!(count(|_| Ok(())), "1 passed, 0 failed, 0 skipped");
    }

    #[test]
    fn a_test_run_that_breaks_or_runs_nothing_fails() {
        let failure = "0 passed, 1 failed, 0 skipped";
        assert_eq!(count(|t| t.run_tests(&mut Command::new("false"))), failure);
        assert_eq!(count(|t| t.run_tests(&mut Command::new("true"))), failure);
    }
}
