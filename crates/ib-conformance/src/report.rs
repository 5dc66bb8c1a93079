//! The results of a run, as values and as text.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;
use std::{fmt, io};

use serde::Serialize;

use crate::departures::Departure;
use crate::subject::{Driver, Subject};
use crate::verdict::{Outcome, Stop};

/// What a run has found. It prints as `ibkit check` does, and serialises to that command's JSON.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
#[must_use = "it may hold failures"]
pub struct Report {
    /// The device's name.
    pub device: String,
    /// The port that both ends were on.
    pub port: u8,
    /// The provider's name.
    pub provider: String,
    /// The driver that the suite took the device for.
    pub driver: Driver,
    /// The kernel's series, such as `6.12`.
    pub kernel: String,
    /// Whether the embedded device completed its requests late.
    pub delayed: bool,
    /// How many cases passed.
    pub passed: usize,
    /// How many failed.
    pub failed: usize,
    /// How many were skipped.
    pub skipped: usize,
    /// The cases, in the order in which they ran.
    pub cases: Vec<CaseResult>,
    /// The departures that they saw, each with its description.
    pub departures: BTreeMap<Departure, &'static str>,
}

/// What one case has found.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct CaseResult {
    /// Its name, such as `bad-rkey/write`.
    pub name: &'static str,
    /// How it ended.
    pub status: Status,
    /// Why it failed or was skipped.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// The departures that it saw, all of which the device may make.
    pub departures: BTreeSet<Departure>,
    /// How long it took.
    pub elapsed_ms: u64,
}

/// How a case has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    /// The device followed the rule, or made a departure that it may.
    Passed,
    /// It did something else, or the case panicked, crashed or hung.
    Failed,
    /// The device or the process lacks what the case needs.
    Skipped,
}

impl Report {
    /// The cases that failed.
    pub fn failures(&self) -> impl Iterator<Item = &CaseResult> {
        self.cases.iter().filter(|case| case.status == Status::Failed)
    }

    /// Asserts that no case has failed.
    ///
    /// # Panics
    ///
    /// If one has, with the reason of each.
    #[track_caller]
    pub fn assert_passed(&self) {
        assert!(self.failed == 0, "{}", self.text(self.failures()));
    }

    pub(crate) fn new(subject: &Subject, found: (String, String, u8)) -> io::Result<Self> {
        let ((device, provider, port), system) = (found, nix::sys::utsname::uname()?);
        Ok(Self {
            device,
            port,
            provider,
            driver: subject.driver,
            kernel: series(&system.release().to_string_lossy()),
            delayed: subject.delayed,
            passed: 0,
            failed: 0,
            skipped: 0,
            cases: Vec::new(),
            departures: BTreeMap::new(),
        })
    }

    pub(crate) fn add(
        &mut self,
        name: &'static str,
        outcome: Outcome,
        departures: BTreeSet<Departure>,
        took: Duration,
    ) -> &CaseResult {
        let (status, count) = match outcome {
            Ok(()) => (Status::Passed, &mut self.passed),
            Err(Stop::Failed(_)) => (Status::Failed, &mut self.failed),
            Err(Stop::Skipped(_)) => (Status::Skipped, &mut self.skipped),
        };
        *count += 1;
        self.departures.extend(departures.iter().map(|&it| (it, it.description())));
        let (reason, elapsed_ms) = (outcome.err().map(Stop::into_reason), took.as_millis() as u64);
        self.cases.push(CaseResult { name, status, reason, departures, elapsed_ms });
        &self.cases[self.cases.len() - 1]
    }

    pub(crate) fn heading(&self) -> String {
        let kernel = &self.kernel;
        let about = match self.driver {
            Driver::Embedded if self.delayed => "the embedded device, delayed".into(),
            Driver::Embedded => "the embedded device".into(),
            Driver::Other => format!("an unknown driver on Linux {kernel}"),
            known => format!("{} on Linux {kernel}", format!("{known:?}").to_lowercase()),
        };
        format!("{} port {} through {} ({about})\n", self.device, self.port, self.provider)
    }

    pub(crate) fn summary(&self) -> String {
        let mut lines = vec![String::new()];
        if !self.departures.is_empty() {
            lines.push("Departures from the rule that were seen:".into());
            lines.extend(self.departures.iter().map(|(name, text)| format!("  {name}: {text}")));
            lines.push(String::new());
        }
        lines.extend(self.failures().map(|case| format!("failed: {}", case.name)));
        let Self { passed, failed, skipped, .. } = self;
        lines.push(format!("{passed} passed, {failed} failed, {skipped} skipped"));
        lines.join("\n")
    }

    fn text<'a>(&self, cases: impl Iterator<Item = &'a CaseResult>) -> String {
        let cases: String = cases.map(|case| format!("{case}\n")).collect();
        format!("{}\n{cases}{}", self.heading(), self.summary())
    }
}

/// The major and the minor number of a kernel's release.
fn series(release: &str) -> String {
    release.split(|c: char| !c.is_ascii_digit()).take(2).collect::<Vec<_>>().join(".")
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text(self.cases.iter()))
    }
}

impl fmt::Display for CaseResult {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let label = match self.status {
            Status::Passed => "ok  ",
            Status::Failed => "FAIL",
            Status::Skipped => "skip",
        };
        write!(f, "{label}  {}", self.name)?;
        for departure in &self.departures {
            write!(f, "  [{departure}]")?;
        }
        let mut reason = self.reason.iter().flat_map(|reason| reason.lines());
        reason.try_for_each(|line| write!(f, "\n        {line}"))
    }
}

#[test]
fn a_release_gives_its_series() {
    assert_eq!(["6.1.0-41-amd64", "6.12-rc3"].map(series), ["6.1", "6.12"]);
}
