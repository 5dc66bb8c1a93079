//! `ibkit perf`: latency and bandwidth between two processes, through the safe API alone.
//!
//! The *leader* chooses the runs and times them, and the *follower* is its other end. They agree
//! on each run over a [`Control`] stream, and make a fresh connection for it.

#![forbid(unsafe_code)]

mod bandwidth;
mod control;
mod latency;
mod link;
mod meter;
mod payload;
mod plan;
mod pool;
mod report;
mod session;
mod stream;

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::error::ErrorKind::ArgumentConflict;
use ibkit::abi::AtomicCap;
use ibkit::{Devices, ProtectionDomain, cm};

use self::control::Control;
pub(crate) use self::plan::Size;
use self::plan::{Run, Test};
use self::report::Report;
use crate::address;

/// The arguments of `ibkit perf`.
#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// The test to run [default: all]
    test: Option<Test>,
    /// The size of a message, such as 100, 64K or 1MiB [default: 8 and 1MiB]
    #[arg(long, value_name = "N")]
    size: Option<Size>,
    /// How many messages to time [default: as many as take 0.3 s]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..=100_000_000))]
    iters: Option<u64>,
    /// In a stream, post each request by itself instead of a quarter of the window at once
    #[arg(long)]
    one_by_one: bool,
    /// Wait at HOST:PORT for one `ibkit perf --connect`, and be its peer
    #[arg(long, value_name = "ADDR", value_parser = address, conflicts_with_all = LEADING)]
    listen: Option<String>,
    /// Use the `ibkit perf --listen` at HOST:PORT as the peer, instead of starting one
    #[arg(long, value_name = "ADDR", value_parser = address)]
    connect: Option<String>,
    /// Be the peer of the process at the other end of standard input and output
    #[arg(long, hide = true, conflicts_with = "listen", conflicts_with_all = LEADING)]
    peer: bool,
}

/// The arguments that only a leader has a use for.
const LEADING: [&str; 5] = ["test", "size", "iters", "one_by_one", "connect"];

pub(crate) fn run(args: &Args, devices: &Devices, json: bool) -> Result<ExitCode> {
    if args.test == Some(Test::AtomicLat) && args.size.is_some_and(|size| size != Size::WORD) {
        clap::Error::raw(ArgumentConflict, "an atomic is always 8 bytes; drop --size\n").exit();
    }
    let open = || anyhow::Ok(devices.open()?.create_pd()?);
    if args.peer {
        // The leader prints the results and the errors.
        let served =
            Control::stdio()?.conduct(|control| session::follow(control, &open()?, |_| Ok(())));
        return Ok(ExitCode::from(u8::from(served.is_err())));
    }

    // Across hosts, the address chooses the device.
    let (pd, control) = match (&args.listen, &args.connect) {
        (Some(address), _) => across(listen(address, devices)?)?,
        (_, Some(address)) => {
            let connected = devices.manager()?.connect(address, &stream::options());
            across(connected.context("cannot reach an `ibkit perf --listen`")?)?
        }
        _ => {
            let pd = open()?;
            let control = Control::spawn(pd.context().device())?;
            (pd, control)
        }
    };
    let mut report = Report::begin(pd.context().device(), json)?;
    match args.listen {
        Some(_) => control.conduct(|it| session::follow(it, &pd, |row| report.add(row)))?,
        None => lead(args, control, &pd, &mut report)?,
    }
    report.end()
}

fn listen(address: &str, devices: &Devices) -> Result<cm::Connection> {
    let mut listener = devices.manager()?.listen(address, &stream::options())?;
    writeln!(io::stderr(), "listening at {}", listener.local_addr())?;
    Ok(listener.accept()?)
}

fn across(connection: cm::Connection) -> Result<(ProtectionDomain, Control)> {
    Ok((connection.pd().clone(), Control::over(connection)?))
}

fn lead(args: &Args, control: Control, pd: &ProtectionDomain, report: &mut Report) -> Result<()> {
    let mut runs = Run::list(args.test, args.size, args.one_by_one);
    if args.test.is_none() && pd.context().attributes()?.atomics == AtomicCap::NONE {
        writeln!(io::stderr(), "skipping atomic-lat: the device has no atomics")?;
        runs.retain(|run| run.test != Test::AtomicLat);
    }
    control.conduct(|control| {
        for (index, &run) in runs.iter().enumerate() {
            let progress = report::Progress::show(index, runs.len(), run);
            let row = session::lead(control, pd, run, args.iters);
            drop(progress);
            report.add(row?)?;
        }
        control.send(&control::Message::End)
    })
}
