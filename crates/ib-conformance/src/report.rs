//! The results of a run, as text and as JSON.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::time::Duration;

use serde::Serialize;

use super::departures::{Departure, Driver, Platform};
use super::fixture::Subject;
use super::verdict::{Outcome, Stop};

#[derive(Serialize)]
pub(super) struct Report {
    device: String,
    port: u8,
    provider: &'static str,
    #[serde(flatten)]
    platform: Platform,
    delayed: bool,
    passed: usize,
    failed: usize,
    skipped: usize,
    cases: Vec<CaseResult>,
    /// The departures that the cases name, each with its description.
    departures: BTreeMap<Departure, &'static str>,
}

#[derive(Serialize)]
pub(super) struct CaseResult {
    name: &'static str,
    status: Status,
    /// Why it failed or was skipped.
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<String>,
    departures: BTreeSet<Departure>,
    elapsed_ms: u64,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Status {
    Passed,
    Failed,
    Skipped,
}

impl Report {
    pub(super) fn new(subject: &Subject, port: u8) -> Self {
        Self {
            device: subject.device.name().into(),
            port,
            provider: subject.device.provider(),
            platform: subject.platform,
            delayed: subject.delayed,
            passed: 0,
            failed: 0,
            skipped: 0,
            cases: Vec::new(),
            departures: BTreeMap::new(),
        }
    }

    pub(super) fn add(&mut self, case: CaseResult) {
        *match case.status {
            Status::Passed => &mut self.passed,
            Status::Failed => &mut self.failed,
            Status::Skipped => &mut self.skipped,
        } += 1;
        let described = case.departures.iter().map(|&it| (it, it.description()));
        self.departures.extend(described);
        self.cases.push(case);
    }

    pub(super) fn has_failures(&self) -> bool {
        self.failed > 0
    }

    pub(super) fn heading(&self) -> String {
        let Platform { driver, kernel, .. } = self.platform;
        let about = match driver {
            Driver::Embedded if self.delayed => "the embedded device, delayed".into(),
            Driver::Embedded => "the embedded device".into(),
            Driver::Rxe => format!("rxe on Linux {kernel}"),
            Driver::Rdmavt => format!("rdmavt on Linux {kernel}"),
            Driver::Siw => format!("siw on Linux {kernel}"),
            Driver::Other => format!("an unknown driver on Linux {kernel}"),
        };
        format!("{} port {} through {} ({about})\n", self.device, self.port, self.provider)
    }

    pub(super) fn summary(&self) -> String {
        let mut lines = vec![String::new()];
        if !self.departures.is_empty() {
            lines.push("Departures from the rule that were seen:".into());
            let departures = self.departures.iter();
            lines.extend(departures.map(|(name, text)| format!("  {name}: {text}")));
            lines.push(String::new());
        }
        let failures = self.cases.iter().filter(|it| it.status == Status::Failed);
        lines.extend(failures.map(|case| format!("failed: {}", case.name)));
        let (passed, failed, skipped) = (self.passed, self.failed, self.skipped);
        lines.push(format!("{passed} passed, {failed} failed, {skipped} skipped"));
        lines.join("\n")
    }
}

impl CaseResult {
    pub(super) fn new(
        name: &'static str,
        outcome: Outcome,
        departures: BTreeSet<Departure>,
        took: Duration,
    ) -> Self {
        let (status, reason) = match outcome {
            Ok(()) => (Status::Passed, None),
            Err(Stop::Failed(reason)) => (Status::Failed, Some(reason)),
            Err(Stop::Skipped(reason)) => (Status::Skipped, Some(reason)),
        };
        Self { name, status, reason, departures, elapsed_ms: took.as_millis() as u64 }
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
