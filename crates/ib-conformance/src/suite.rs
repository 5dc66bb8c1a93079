//! Choosing cases, and running them.

use std::collections::BTreeSet;
use std::fmt;
use std::io::{self, Write};
use std::sync::Arc;
use std::time::{Duration, Instant};

use ib_soft::{Fabric, Faults, Model};
use ib_verbs::Device;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::cases::{self, Case};
use crate::departures::Departure;
use crate::fixture::{Memory, Test, rc};
use crate::isolate::{self, Alone};
use crate::preflight;
use crate::report::Report;
use crate::subject::{Driver, Source, Subject};
use crate::verdict::{Outcome, Stop};

/// The names of the cases that have one of `filters` in them, or of all if there is no filter.
///
/// # Errors
///
/// [`InvalidInput`](io::ErrorKind::InvalidInput) if a filter matches nothing.
pub fn case_names(filters: &[String]) -> io::Result<Vec<&'static str>> {
    let names = || cases::all().map(|(name, _)| name);
    if let Some(filter) = filters.iter().find(|it| !names().any(|name| name.contains(*it))) {
        let text = format!("no case has {filter:?} in its name");
        return Err(io::Error::new(io::ErrorKind::InvalidInput, text));
    }
    Ok(names().filter(|name| filters.is_empty() || has_any(name, filters)).collect())
}

fn has_any(name: &str, parts: &[String]) -> bool {
    parts.iter().any(|part| name.contains(part))
}

/// The suite, set up for one device.
///
/// ```
/// # let my_device = ib_conformance::Fabric::private()?.device();
/// // In a `#[test]`, add `rerun_test()` for a process to each case.
/// let report = ib_conformance::Suite::new(my_device).filter("bad-rkey/").skip("read").run()?;
/// report.assert_passed();
/// assert!(report.passed > 0 && report.skipped > 0);
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct Suite {
    subject: Subject,
    filters: Vec<String>,
    skips: Vec<String>,
    limit: Option<Duration>,
    reruns: bool,
}

impl Suite {
    /// For `device`, which each case opens afresh. It may make the departures of its [`Driver`].
    ///
    /// The `cm/` and `memlock/` cases are skipped unless it is [the kernel's](Device::kernel).
    pub fn new(device: Device) -> Self {
        Self::of(Subject::new(Source::Given(device), true))
    }

    /// The same, as if the suite had never met the device's driver.
    pub fn of_unknown_driver(device: Device) -> Self {
        Self::of(Subject::new(Source::Given(device), false))
    }

    /// For a provider that drives the embedded device, which may make only the departures of its
    /// [model](Self::model). Each case gets a private fabric, and opens what `device` makes of that.
    ///
    /// A forked child opens the device too, so it must join the fabric, as [`Fabric::device`] does.
    pub fn on_fabric(device: impl Fn(&Fabric) -> Device + Send + Sync + 'static) -> Self {
        Self::of(Subject::new(Source::OnFabric(Arc::new(device)), true))
    }

    fn of(subject: Subject) -> Self {
        Self { subject, filters: Vec::new(), skips: Vec::new(), limit: None, reruns: false }
    }

    /// Chooses the embedded device's model and link, in place of those that the environment names.
    /// The first model makes no departure, and `connectx` those of a ConnectX. Others ignore this.
    pub fn model(mut self, model: Model) -> Self {
        self.subject.set_model(model);
        self
    }

    /// Runs only the cases that have `part` in their names, and those of other filters.
    pub fn filter(mut self, part: impl Into<String>) -> Self {
        self.filters.push(part.into());
        self
    }

    /// Reports the cases that have `part` in their names as skipped.
    pub fn skip(mut self, part: impl Into<String>) -> Self {
        self.skips.push(part.into());
        self
    }

    /// Lets the device make these departures too. The report names each that a case has seen.
    pub fn allow(mut self, departures: impl IntoIterator<Item = Departure>) -> Self {
        self.subject.allowed.extend(departures);
        self
    }

    /// Lets it make these alone, whatever its driver is.
    pub fn allow_only(mut self, departures: impl IntoIterator<Item = Departure>) -> Self {
        self.subject.allowed = departures.into_iter().collect();
        self
    }

    /// Has the embedded device complete each request late, as hardware does. Others ignore this.
    pub fn delayed(mut self, delayed: bool) -> Self {
        self.subject.delayed = delayed && self.subject.driver == Driver::Embedded;
        self
    }

    /// Also runs the case that waits out the connection manager's retries, for up to 2 minutes.
    pub fn slow(mut self, slow: bool) -> Self {
        self.subject.slow = slow;
        self
    }

    /// Sets how long a case may run: by default 120 s, or 300 s if [`slow`](Self::slow). Each of a
    /// case's waits ends after 10 s, so this catches calls that hang.
    pub fn time_limit(self, limit: Duration) -> Self {
        Self { limit: Some(limit), ..self }
    }

    /// Gives each case a process, by executing the calling `#[test]` again for it.
    ///
    /// There the test runs up to [`run`](Self::run), which carries out the case and exits without
    /// running destructors. So the test must be cheap to repeat so far, start no thread but the
    /// provider's, and call `run` on its own thread, for just one such suite.
    pub fn rerun_test(self) -> Self {
        Self { reruns: true, ..self }
    }

    /// Runs the cases in turn. One that panics or passes its time limit fails alone.
    ///
    /// | Caller | Each case gets | A crash ends |
    /// |---|---|---|
    /// | after [`rerun_test`](Self::rerun_test) | a new process | the case |
    /// | a process with one thread | a forked child | the case |
    /// | any other | a thread, which is left behind if it hangs | the caller |
    ///
    /// On a thread, the cases that fork, count descriptors or change limits or credentials are
    /// skipped.
    ///
    /// # Errors
    ///
    /// `InvalidInput` if a filter or a skip matches no case. `Other` if something would fail every
    /// case, such as a port that is down. A case that fails is no error: it is in the report.
    pub fn run(&self) -> io::Result<Report> {
        self.run_to(&mut io::sink())
    }

    /// Likewise, and writes the report's text to `out`, each case as it ends.
    ///
    /// # Errors
    ///
    /// As [`run`](Self::run), and those of `out`.
    pub fn run_to(&self, out: &mut dyn Write) -> io::Result<Report> {
        if self.reruns {
            isolate::serve_rerun(|job, alone| match cases::all().find(|(name, _)| *name == job) {
                Some(case) => serde_json::to_value(run_case(&self.subject, Some(alone), case)),
                None => serde_json::to_value(try_out(&self.subject)),
            })?;
        }
        let chosen = case_names(&self.skips).and(case_names(&self.filters))?;
        let found = self.isolated("preflight", |subject, _| try_out(subject));
        let found = found.unwrap_or_else(|stop| Err(stop.into_reason()));
        let refusal =
            |why| io::Error::other(format!("cannot check {}: {why}", self.subject.name()));
        let mut report = Report::new(&self.subject, found.map_err(refusal)?)?;
        writeln!(out, "{}", report.heading())?;
        for case @ (name, _) in cases::all().filter(|(name, _)| chosen.contains(name)) {
            let start = Instant::now();
            let ran = match has_any(name, &self.skips) {
                true => Err(Stop::Skipped("the caller has left it out".into())),
                false => self.isolated(name, move |subject, alone| run_case(subject, alone, case)),
            };
            let (outcome, departures) = ran.unwrap_or_else(|stop| (Err(stop), BTreeSet::new()));
            writeln!(out, "{}", report.add(name, outcome, departures, start.elapsed()))?;
        }
        writeln!(out, "{}", report.summary())?;
        Ok(report)
    }

    fn isolated<T: Serialize + DeserializeOwned + Send + 'static>(
        &self,
        job: &str,
        work: impl FnOnce(&Subject, Option<Alone>) -> T + Send + 'static,
    ) -> Outcome<T> {
        let subject = self.subject.clone();
        let limit = self.limit.unwrap_or(Duration::from_secs(if subject.slow { 300 } else { 120 }));
        match Alone::check() {
            _ if self.reruns => isolate::rerun(job)?.join(limit),
            Some(alone) => alone.fork(|| work(&subject, Some(alone)))?.join(limit),
            None => isolate::on_thread(job, limit, move || work(&subject, None)),
        }
    }
}

impl fmt::Debug for Suite {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Suite({})", self.subject.name())
    }
}

/// The device's name, its provider's, and the port to test; or what would fail every case.
fn try_out(subject: &Subject) -> Result<(String, String, u8), String> {
    let attempt = || {
        let context = subject.open(Faults::new())?;
        let (port, pd) = (preflight::active_port(&context)?, context.create_pd()?);
        let _pair = [pd.create_connection(&rc())?, pd.create_connection(&rc())?];
        pd.buffer(Memory::LEN as usize)?;
        Ok((context.device().name().into(), context.device().provider().into(), port))
    };
    attempt().map_err(|error: ib_verbs::Error| error.to_string())
}

/// How the case has ended on a fresh context, and the departures that it has seen.
fn run_case(subject: &Subject, alone: Option<Alone>, case: Case) -> (Outcome, BTreeSet<Departure>) {
    match Test::new(subject, alone) {
        Ok(test) => (case.1(&test).and_then(|()| test.nothing_else_happened()), test.departures()),
        Err(stop) => (Err(stop), BTreeSet::new()),
    }
}
