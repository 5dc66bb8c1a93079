//! `ibkit check`. The command has one thread, so the suite forks a process for each case.

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;
use clap::error::ErrorKind::{ArgumentConflict, InvalidValue};
use ib_conformance::Suite;
use ibkit::{Device, Devices};

use crate::arguments::wrong_usage;
use crate::output::print_json;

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
    #[command(flatten)]
    pub(crate) setup: crate::setup::Args,
}

pub(crate) fn run(args: &Args, devices: &Devices, json: bool) -> Result<ExitCode> {
    let names = ib_conformance::case_names(&args.filters).unwrap_or_else(|error| {
        wrong_usage(InvalidValue, &format!("{error}; `ibkit check --list` names them"))
    });
    if args.list {
        if json {
            print_json(&names)?
        } else {
            writeln!(io::stdout(), "{}", names.join("\n"))?
        }
        return Ok(ExitCode::SUCCESS);
    }
    let device = devices.first()?;
    let (name, port) = (device.name(), device.port());
    let suite = if let Some(index) = ibkit::soft::devices().iter().position(|it| it.name() == name)
    {
        Suite::on_fabric(move |fabric| {
            port.into_iter().fold(fabric.devices().swap_remove(index), Device::with_port)
        })
    } else if args.delayed {
        let text = format!("--delayed needs the embedded device, not {name}; add --device soft0");
        wrong_usage(ArgumentConflict, &text)
    } else if args.as_unknown {
        Suite::of_unknown_driver(device)
    } else {
        Suite::new(device)
    };
    let suite =
        args.filters.iter().fold(suite, Suite::filter).delayed(args.delayed).slow(args.slow);
    let report = if json { suite.run()? } else { suite.run_to(&mut io::stdout())? };
    if json {
        print_json(&report)?;
    }
    Ok(ExitCode::from(u8::from(report.failed > 0)))
}
