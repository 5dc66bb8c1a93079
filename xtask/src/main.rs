//! `cargo xtask`: set-up and test automation.

mod probe;
mod run_in_guest;
mod steps;
mod suite;

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Parser;
use xtask::apt;
use xtask::process::cargo;

/// Set-up and test automation for ibkit
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Install what the tests need, then run every check
    Test(suite::Args),
    /// Run a command in a throw-away virtual machine that has RDMA devices
    Guest(run_in_guest::Args),
    /// Build the Rust side of compat-harness for a foreign target, and print its path
    Probe(probe::Args),
    /// Time the hot paths against stock C
    #[command(disable_help_flag = true)]
    Ratios {
        /// Arguments for the `ratios` program
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        args: Vec<OsString>,
    },
}

fn main() -> ExitCode {
    let outcome = match Task::parse() {
        Task::Test(args) => suite::run(&args),
        Task::Guest(args) => Ok(run_in_guest::run(&args)),
        Task::Probe(args) => probe::run(&args).map(|()| ExitCode::SUCCESS),
        Task::Ratios { args } => ratios(&args),
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}

fn ratios(args: &[OsString]) -> Result<ExitCode> {
    // Another distribution may have the same libraries, which the build will then find.
    if let Err(error) = apt::install(steps::C_VERBS) {
        eprintln!("warning: {error:#}");
    }
    let mut ratios = cargo(["run", "--release", "-p", "benches", "--bin", "ratios", "--"]);
    Err(ratios.args(args).exec()).context("cannot start cargo")
}
