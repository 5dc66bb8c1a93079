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
mod report;
mod session;

use std::io::{self, Write};
use std::net::TcpListener;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::error::ErrorKind::ArgumentConflict;
use ibkit::abi::AtomicCap;
use ibkit::{Devices, ProtectionDomain};

use self::control::Control;
use self::plan::{Run, Size, Test};
use self::report::Report;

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
const LEADING: [&str; 4] = ["test", "size", "iters", "connect"];

fn address(text: &str) -> Result<String, &'static str> {
    match text.rsplit_once(':') {
        Some((host, port)) if !host.is_empty() && port.parse::<u16>().is_ok() => Ok(text.into()),
        _ => Err("expected HOST:PORT, such as 192.0.2.1:18515"),
    }
}

pub(crate) fn run(args: &Args, devices: &Devices, json: bool) -> Result<ExitCode> {
    if args.test == Some(Test::AtomicLat) && args.size.is_some_and(|size| size != Size::WORD) {
        clap::Error::raw(
            ArgumentConflict,
            "an atomic is always 8 bytes; drop --size\n",
        )
        .exit();
    }
    let open = || anyhow::Ok(devices.open()?.create_pd()?);
    if args.peer {
        // The leader prints the results and the errors.
        let served =
            Control::stdio().conduct(|control| session::follow(control, &open()?, |_| Ok(())));
        return Ok(ExitCode::from(u8::from(served.is_err())));
    }

    let pd = open()?;
    let mut report = Report::begin(pd.context().device(), json)?;
    match &args.listen {
        Some(address) => listen(address, &pd, &mut report)?,
        None => lead(args, &pd, &mut report)?,
    }
    report.end()
}

fn listen(address: &str, pd: &ProtectionDomain, report: &mut Report) -> Result<()> {
    let listener =
        TcpListener::bind(address).with_context(|| format!("cannot listen at {address}"))?;
    writeln!(io::stderr(), "listening at {}", listener.local_addr()?)?;
    let (stream, _) = listener.accept()?;
    drop(listener);
    Control::tcp(stream)?.conduct(|control| session::follow(control, pd, |row| report.add(row)))
}

fn lead(args: &Args, pd: &ProtectionDomain, report: &mut Report) -> Result<()> {
    let mut runs = Run::list(args.test, args.size);
    if args.test.is_none() && pd.context().attributes()?.atomics == AtomicCap::NONE {
        writeln!(
            io::stderr(),
            "skipping atomic-lat: the device has no atomics"
        )?;
        runs.retain(|run| run.test != Test::AtomicLat);
    }
    let control = match &args.connect {
        Some(address) => Control::connect(address)?,
        None => Control::spawn(pd.context().device())?,
    };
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
