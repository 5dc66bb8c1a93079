//! `ibkit perf`: latency and bandwidth between two processes, through the safe API alone.
//!
//! The *leader* chooses the runs and times them, and the *follower* is its other end. They agree
//! on each run over a [`Control`] stream, and make a fresh connection for it.

#![forbid(unsafe_code)]

mod bandwidth;
mod connector;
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

use anyhow::{Context, Result, ensure};
use clap::error::ErrorKind::ArgumentConflict;
use ibkit::Devices;
use ibkit::abi::AtomicCap;
use ibkit::cm::{Connection, Manager};

use self::connector::Connector;
use self::control::Control;
use self::link::Side;
pub(crate) use self::plan::Size;
use self::plan::{Run, Test};
use self::report::Report;
use crate::arguments::{address, wrong_usage};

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
    #[command(flatten)]
    pub(crate) setup: crate::setup::Args,
}

/// The arguments that only a leader has a use for.
const LEADING: [&str; 5] = ["test", "size", "iters", "one_by_one", "connect"];

pub(crate) fn run(args: &Args, devices: &Devices, json: bool) -> Result<ExitCode> {
    if args.test == Some(Test::AtomicLat) && args.size.is_some_and(|size| size != Size::WORD) {
        wrong_usage(ArgumentConflict, "an atomic is always 8 bytes; drop --size");
    }
    if args.peer {
        // The leader prints the results and the errors.
        let follow = |control: &mut _| session::follow(control, &local(devices)?, |_| Ok(()));
        return Ok(ExitCode::from(u8::from(Control::stdio()?.conduct(follow).is_err())));
    }

    let (side, control) = match (&args.listen, &args.connect) {
        (Some(address), _) => across(devices, |manager| listen(manager, address))?,
        (_, Some(address)) => across(devices, |manager| {
            let connected = manager.connect(address, &stream::options());
            connected.context("cannot reach an `ibkit perf --listen`")
        })?,
        _ => {
            let side = local(devices)?;
            let control = Control::spawn(side.pd.context())?;
            (side, control)
        }
    };
    let mut report = Report::begin(side.pd.context().device(), json)?;
    match args.listen {
        Some(_) => control.conduct(|it| session::follow(it, &side, |row| report.add(row)))?,
        None => control.conduct(|it| lead(args, it, &side, &mut report))?,
    }
    report.end()
}

/// One of two sides on the same port.
fn local(devices: &Devices) -> Result<Side> {
    let context = devices.open()?;
    Ok(Side { connector: Connector::local(devices, &context)?, pd: context.create_pd()? })
}

/// One of two sides that meet at an address, which chooses the device and the port.
fn across(
    devices: &Devices,
    meet: impl FnOnce(&Manager) -> Result<Connection>,
) -> Result<(Side, Control)> {
    let manager = devices.manager()?;
    let connection = meet(&manager)?;
    let side =
        Side { pd: connection.pd().clone(), connector: Connector::beside(&connection, manager)? };
    Ok((side, Control::over(connection)?))
}

fn listen(manager: &Manager, address: &str) -> Result<Connection> {
    let mut listener = manager.listen(address, &stream::options())?;
    writeln!(io::stderr(), "listening at {}", listener.local_addr())?;
    Ok(listener.accept()?)
}

fn lead(args: &Args, control: &mut Control, side: &Side, report: &mut Report) -> Result<()> {
    let (mut runs, context) = (Run::list(args.test, args.size, args.one_by_one), side.pd.context());
    if context.attributes()?.atomics == AtomicCap::NONE {
        let lack = format!("{} has no atomics", context.device().name());
        ensure!(args.test != Some(Test::AtomicLat), "{lack}, so it cannot run atomic-lat");
        if args.test.is_none() {
            writeln!(io::stderr(), "skipping atomic-lat: {lack}")?;
        }
        runs.retain(|run| run.test != Test::AtomicLat);
    }
    for (index, &run) in runs.iter().enumerate() {
        let progress = report::Progress::show(index, runs.len(), run);
        let row = session::lead(control, side, run, args.iters);
        drop(progress);
        report.add(row?)?;
    }
    control.send(&control::Message::End)
}
