//! `ibkit perf`: latency and bandwidth between two processes, through the safe API alone.
//!
//! The *leader* chooses the runs, and the *follower* is its other end. They agree on each run over a
//! [`Control`](control::Control) stream, and make fresh queue pairs for it.

#![forbid(unsafe_code)]

mod arguments;
mod connector;
mod control;
mod cores;
mod figures;
mod follower;
mod gate;
mod host;
mod leader;
mod limits;
mod message;
mod options;
mod plan;
mod report;
mod row;
mod run;
mod session;
mod size;
mod statistics;
mod stream;
#[cfg(test)]
mod testing;
mod threads;
mod transfer;
mod work;
mod worker;

use std::process::ExitCode;

use anyhow::Result;
use clap::error::ErrorKind::ArgumentConflict;
use ibkit::Devices;

pub(crate) use self::arguments::Args;
pub(crate) use self::size::Size;
use crate::arguments::wrong_usage;

/// The devices that the command line chooses, and the one for each `--device` in turn.
type Choice<'a> = (&'a Devices, &'a [Devices]);

pub(crate) fn run(args: &Args, devices: Choice<'_>, json: bool) -> Result<ExitCode> {
    if let Err(conflict) = args.plan.tests(&args.options) {
        wrong_usage(ArgumentConflict, &conflict);
    }
    if json && args.keep_listening {
        let text = "--json prints one value at the end, and --keep-listening has no end";
        wrong_usage(ArgumentConflict, text);
    }
    match &args.listen {
        _ if args.peer => {
            return Ok(u8::from(follower::follow_parent(args, devices).is_err()).into());
        }
        Some(address) => follower::listen(args, devices, address, json)?,
        None => leader::run(args, devices, json)?,
    }
    Ok(ExitCode::SUCCESS)
}
