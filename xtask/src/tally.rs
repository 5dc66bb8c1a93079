//! Counting the tests that passed, failed and were skipped.

use std::collections::BTreeMap;
use std::fmt;
use std::io::{self, BufRead, BufReader, Write};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use ibkit_testing::needs;

const LINES_OF_A_FAILURE: usize = 30;

/// Counts of tests.
#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Tally {
    passed: u64,
    failed: u64,
    /// By the end of the sentence "these ...".
    skipped: BTreeMap<String, u64>,
    /// How each failed test's output begins.
    failures: String,
}

impl Tally {
    /// Runs a step. It counts as one test, unless it counts tests of its own.
    pub(crate) fn of(step: impl FnOnce(&mut Self) -> Result<()>) -> Self {
        let mut tally = Self::default();
        match step(&mut tally) {
            Ok(()) if tally == Self::default() => tally.passed = 1,
            Ok(()) => {}
            Err(error) => {
                eprintln!("error: {error:#}");
                tally.failed = tally.failed.max(1);
            }
        }
        tally
    }

    pub(crate) fn has_failed(&self) -> bool {
        self.failed > 0
    }

    pub(crate) fn skip(&mut self, reason: &str) {
        self.skip_many(reason.into(), 1);
    }

    fn skip_many(&mut self, reason: String, count: u64) {
        if count > 0 {
            *self.skipped.entry(reason).or_default() += count;
        }
    }

    /// Runs a `cargo test`, shows its output and adds up its results.
    pub(crate) fn run_tests(&mut self, cargo: Command) -> Result<()> {
        self.run_tests_to(cargo, io::stdout())
    }

    fn run_tests_to(&mut self, mut cargo: Command, mut shown: impl Write) -> Result<()> {
        // A skip is reported on standard error, and must be read before its program's result.
        let (output, input) = io::pipe()?;
        let child = cargo.stdout(input.try_clone()?).stderr(input).spawn();
        // It holds ends of the pipe.
        drop(cargo);
        let mut child = child.context("cannot start cargo")?;
        let (before, mut returned_early, mut to_keep) = (self.passed, 0, 0);
        for line in BufReader::new(output).split(b'\n') {
            let line = line?;
            let line = String::from_utf8_lossy(&line);
            writeln!(shown, "{line}")?;
            to_keep = self.note_failure(&line, to_keep);
            if let Some(missing) = needs::Missing::from_report(&line) {
                self.skip(&format!("need {}", missing.what()));
                returned_early += 1;
            } else if let Some([passed, failed, ignored]) = result(&line) {
                // To libtest, a test that skipped itself has passed.
                self.passed += passed.saturating_sub(std::mem::take(&mut returned_early));
                self.failed += failed;
                self.skip_many("are marked `ignore`".into(), ignored);
            }
        }
        let status = child.wait()?;
        ensure!(status.success(), "the tests failed ({status})");
        ensure!(self.passed > before, "no test ran");
        Ok(())
    }

    /// Keeps `line` if it is among the first of a failed test's output, of which so many were still
    /// `to_keep`. It returns how many are now.
    fn note_failure(&mut self, line: &str, to_keep: usize) -> usize {
        let to_keep = match line {
            "stack backtrace:" | "failures:" => 0,
            _ if line.starts_with("---- ") && line.ends_with(" stdout ----") => LINES_OF_A_FAILURE,
            _ => to_keep,
        };
        if to_keep > 0 {
            self.failures.extend([line, "\n"]);
        }
        to_keep.saturating_sub(1)
    }

    pub(crate) fn add(&mut self, other: Self) {
        self.passed += other.passed;
        self.failed += other.failed;
        self.failures += &other.failures;
        other.skipped.into_iter().for_each(|(reason, count)| self.skip_many(reason, count));
    }

    /// What the failed tests said, for a reader who sees only the end of the log.
    pub(crate) fn failures(&self) -> &str {
        &self.failures
    }

    /// A paragraph on what was skipped, if anything was.
    pub(crate) fn reasons(&self) -> String {
        if self.skipped.is_empty() {
            return String::new();
        }
        let lines = self.skipped.iter().map(|(reason, count)| format!("{count:5} {reason}\n"));
        format!("Of those skipped:\n{}\n", String::from_iter(lines))
    }
}

/// The tests that passed, failed and were ignored, from the line with which libtest ends.
fn result(line: &str) -> Option<[u64; 3]> {
    let (_verdict, counts) = line.strip_prefix("test result: ")?.split_once(". ")?;
    let mut counts = counts.split("; ");
    let mut next = |label| counts.next()?.strip_suffix(label)?.parse().ok();
    Some([next(" passed")?, next(" failed")?, next(" ignored")?])
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let skipped: u64 = self.skipped.values().sum();
        write!(f, "{} passed, {} failed, {skipped} skipped", self.passed, self.failed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn libtest_results_are_read() {
        let line = "test result: FAILED. 12 passed; 3 failed; 1 ignored; 0 measured; \
                    4 filtered out; finished in 0.02s";
        assert_eq!(result(line), Some([12, 3, 1]));
        assert_eq!(result("test result::parses ... ok"), None);
    }

    #[test]
    fn a_test_that_is_left_to_a_long_run_counts_as_skipped() {
        let mut tests = Command::new("printf");
        tests.args(["%s\n", "SKIPPED #1: it needs a long run (`cargo xtask test --long` runs it)"]);
        tests.arg("test result: ok. 2 passed; 0 failed; 0 ignored; 0 measured");
        let tally = Tally::of(|tally| tally.run_tests_to(tests, io::sink()));
        assert_eq!(tally.to_string(), "1 passed, 0 failed, 1 skipped");
        assert!(tally.reasons().contains("1 need a long run\n"));
    }

    #[test]
    fn what_a_failed_test_said_is_kept() {
        let lines =
            ["failures:", "---- a stdout ----", "1 is not 2", "stack backtrace:", "0: main"];
        let mut tally = Tally::default();
        lines.iter().fold(0, |to_keep, line| tally.note_failure(line, to_keep));
        assert_eq!(tally.failures(), "---- a stdout ----\n1 is not 2\n");
    }

    #[test]
    fn a_step_without_tests_counts_once() {
        assert_eq!(Tally::of(|_| Ok(())).to_string(), "1 passed, 0 failed, 0 skipped");
    }

    #[test]
    fn a_test_run_that_breaks_or_runs_nothing_fails() {
        for program in ["false", "true"] {
            let tally = Tally::of(|tally| tally.run_tests(Command::new(program)));
            assert_eq!(tally.to_string(), "0 passed, 1 failed, 0 skipped");
        }
    }
}
