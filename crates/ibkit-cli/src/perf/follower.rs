//! The side that follows: a server, or the peer that a leader has started.

use std::io::{self, Write};

use anyhow::{Result, ensure};
use ibkit::Devices;
use ibkit::cm::{Connection, Manager};

use super::arguments::Args;
use super::connector::Connector;
use super::control::Control;
use super::report::Report;
use super::session::Side;
use super::size::Bytes;
use super::transfer::Rails;
use super::{Choice, stream};

/// What a server lets a client have by default.
const SERVERS_MEMORY: Bytes = Bytes(2 << 30);
/// A server keeps a session's results until its end.
const MOST_RUNS: usize = 100_000;

/// Follows the process at the other end of standard input and output, which prints the results and
/// the errors.
pub(super) fn follow_parent(args: &Args, (devices, named): Choice<'_>) -> Result<()> {
    Control::stdio()?.conduct(|control| {
        // The leader has the limit on memory, and it holds for both.
        let (connector, unlimited) = (Connector::local(devices)?, Some(Bytes(u64::MAX)));
        let rails = Rails::find(&connector, named)?;
        let (side, _) = Side::welcome(control, (connector, rails), &args.local, unlimited)?;
        while side.follow(control)?.is_some() {}
        Ok(())
    })
}

pub(super) fn listen(
    args: &Args,
    (devices, named): Choice<'_>,
    address: &str,
    json: bool,
) -> Result<()> {
    let manager = devices.manager()?;
    let mut listener = manager.listen(address, &stream::options())?;
    writeln!(io::stderr(), "listening at {}", listener.local_addr())?;
    if !args.keep_listening {
        let connection = listener.accept()?;
        drop(listener);
        return serve(args, named, connection, manager, json);
    }
    loop {
        let connection = listener.accept()?;
        let client = connection.recv.link().peer_addr();
        match serve(args, named, connection, manager.clone(), json) {
            Ok(()) => writeln!(io::stderr(), "served {client}")?,
            Err(error) => writeln!(io::stderr(), "dropped {client}: {error:#}")?,
        }
    }
}

fn serve(
    args: &Args,
    named: &[Devices],
    connection: Connection,
    manager: Manager,
    json: bool,
) -> Result<()> {
    let connector = Connector::beside(&connection, manager);
    Control::over(connection)?.conduct(|control| {
        let memory = args.max_memory.or(Some(SERVERS_MEMORY));
        let connector = connector?;
        let rails = Rails::find(&connector, named)?;
        let (side, client) = Side::welcome(control, (connector, rails), &args.local, memory)?;
        let hosts = [&side.host, &client];
        let mut report = Report::begin((&args.report, json), hosts, side.options, None)?;
        while let Some(mut row) = side.follow(control)? {
            ensure!(report.results.len() < MOST_RUNS, "a session has {MOST_RUNS} runs at most");
            row.figures.histogram = Vec::new();
            row.threads[1].truncate(side.options.threads as usize);
            row.threads[1].shrink_to_fit();
            report.add(row)?;
        }
        Ok(report.end())
    })?
}
