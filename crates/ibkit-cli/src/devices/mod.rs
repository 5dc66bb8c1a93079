//! `ibkit devices`.

mod listing;
mod watch;

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use ibkit::Devices;

use crate::arguments::seconds;
use crate::setup;
pub(crate) use listing::firmware;

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// Print the rates of each port's counters, every second or so many, in place of the list
    #[arg(short, long, value_name = "SECONDS", value_parser = seconds)]
    #[arg(num_args = 0..=1, default_missing_value = "1", allow_negative_numbers = true)]
    watch: Option<Duration>,
    /// Stop after so many reports [default: never, or 1 with --json]
    #[arg(long, value_name = "N", requires = "watch")]
    #[arg(value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,
    #[command(flatten)]
    pub(crate) setup: setup::Args,
}

pub(crate) fn run(args: &Args, devices: &Devices, json: bool) -> Result<ExitCode> {
    if devices.list()?.is_empty() {
        // Its error says what there is instead.
        devices.first()?;
    }
    match args.watch {
        Some(interval) => watch::run(devices, interval, args.count, json)?,
        None => listing::run(devices, json)?,
    }
    Ok(ExitCode::SUCCESS)
}
