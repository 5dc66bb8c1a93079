//! `ibkit check`: the conformance suite, which holds every device to one set of rules.

mod cases;
mod departures;
mod fixture;
mod isolate;
mod report;
mod verdict;

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use clap::error::ErrorKind::{ArgumentConflict, InvalidValue};
use ibkit::Devices;
use ibkit::soft::Faults;

use self::cases::Case;
use self::departures::{Driver, Platform};
use self::fixture::{Memory, Subject, Test};
use self::report::{CaseResult, Report};
use self::verdict::Stop;

/// How long one case may run. Each of its waits has a shorter limit, so this catches hung calls.
const CASE_LIMIT: Duration = Duration::from_secs(120);
/// The same with `--slow`.
const SLOW_LIMIT: Duration = Duration::from_secs(300);

/// The arguments of `ibkit check`.
#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// Run only the cases whose names contain one of these
    #[arg(value_name = "FILTER")]
    filters: Vec<String>,
    /// Print the names of the cases, and run none
    #[arg(long)]
    list: bool,
    /// Make the embedded device complete each request late, as hardware does
    #[arg(long)]
    delayed: bool,
    /// Also run the case that waits out the connection manager's retries, for up to 2 minutes
    #[arg(long)]
    slow: bool,
    /// Allow the device only the departures that an unknown driver may make
    #[arg(long, conflicts_with = "delayed")]
    as_unknown: bool,
}

pub(crate) fn run(args: &Args, devices: &Devices, json: bool) -> Result<ExitCode> {
    let (cases, out) = (select(&args.filters), &mut io::stdout());
    if args.list {
        let names: Vec<_> = cases.iter().map(|(name, _)| *name).collect();
        match json {
            true => crate::print_json(&names)?,
            false => writeln!(out, "{}", names.join("\n"))?,
        }
        return Ok(ExitCode::SUCCESS);
    }

    let device = devices.first()?;
    let Args { delayed, slow, .. } = *args;
    let mut platform = Platform::of(&device)?;
    let (name, embedded) = (device.name(), platform.driver == Driver::Embedded);
    if args.delayed && !embedded {
        let text = format!("--delayed needs the embedded device, not {name}; add --device soft0\n");
        clap::Error::raw(ArgumentConflict, text).exit();
    }
    if args.as_unknown && !embedded {
        platform.driver = Driver::Other;
    }
    let subject = Subject { platform, device, delayed, slow };

    let mut report = Report::new(&subject, usable_port(&subject)?);
    if !json {
        writeln!(out, "{}", report.heading())?;
    }
    for case in cases {
        let result = run_case(&subject, case);
        if !json {
            writeln!(out, "{result}")?;
        }
        report.add(result);
    }
    match json {
        true => crate::print_json(&report)?,
        false => writeln!(out, "{}", report.summary())?,
    }
    Ok(ExitCode::from(u8::from(report.has_failures())))
}

/// The cases that `filters` choose. A filter that matches nothing is wrong usage.
fn select(filters: &[String]) -> Vec<Case> {
    let matches_none = |filter: &&String| cases::all().all(|(name, _)| !name.contains(*filter));
    if let Some(filter) = filters.iter().find(matches_none) {
        let text = format!("no case has {filter:?} in its name; `ibkit check --list` names them\n");
        clap::Error::raw(InvalidValue, text).exit();
    }
    let chosen = |name: &str| filters.is_empty() || filters.iter().any(|it| name.contains(it));
    cases::all().filter(|(name, _)| chosen(name)).collect()
}

/// The port to test. What would fail every case is reported here, once.
fn usable_port(subject: &Subject) -> Result<u8> {
    let try_out = || {
        let context = subject.open(Faults::new())?;
        let port = crate::port::active(&context)?;
        let pd = context.create_pd()?;
        let _pair = [pd.create_connection(&fixture::rc())?, pd.create_connection(&fixture::rc())?];
        pd.buffer(Memory::LEN as usize)?;
        anyhow::Ok(port)
    };
    let why = match isolate::in_child(CASE_LIMIT, || try_out().map_err(|it| format!("{it:#}"))) {
        Ok(Ok(port)) => return Ok(port),
        Ok(Err(why)) | Err(Stop::Failed(why) | Stop::Skipped(why)) => why,
    };
    bail!("cannot check {}: {why}", subject.device.name())
}

/// Runs a case in a process of its own, on a fresh context.
fn run_case(subject: &Subject, (name, body): Case) -> CaseResult {
    let start = Instant::now();
    let limit = if subject.slow { SLOW_LIMIT } else { CASE_LIMIT };
    let ran = isolate::in_child(limit, || match Test::new(subject) {
        Ok(test) => {
            let outcome = body(&test).and_then(|()| test.nothing_else_happened());
            (outcome, test.departures())
        }
        Err(stop) => (Err(stop), BTreeSet::new()),
    });
    let (outcome, departures) = ran.unwrap_or_else(|stop| (Err(stop), BTreeSet::new()));
    CaseResult::new(name, outcome, departures, start.elapsed())
}
