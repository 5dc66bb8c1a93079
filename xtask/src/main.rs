//! `cargo xtask`: set-up and test automation.

mod background;
mod memcheck;
mod package;
mod probe;
mod run_in_guest;
mod run_on_subnet;
mod steps;
mod suite;
mod tally;

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Parser;
use ibkit_testing::apt;
use ibkit_testing::process::{Run, cargo};

/// Set-up and test automation for ibkit
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Install what the tests need, then run every check
    Test(suite::Args),
    /// Build the packages, then install the command from them and from git, and try it
    Package,
    /// Run the tests of the embedded device under valgrind's memcheck
    Memcheck(memcheck::Args),
    /// Run a command in a throw-away virtual machine that has RDMA devices
    Guest(run_in_guest::Args),
    /// Run a command on a host of a simulated InfiniBand subnet, under OpenSM
    Subnet(run_on_subnet::Args),
    /// Build the Rust side of compat-harness for a foreign target, and print its path
    Probe(probe::Args),
    /// Kill peers in mid-transfer, then exchange checked messages, on the embedded device
    Soak {
        /// How many peers to kill
        #[arg(long, default_value_t = 1000)]
        kills: u64,
        /// How many messages to exchange
        #[arg(long, default_value_t = 100_000_000)]
        messages: u64,
    },
    /// Time the hot paths against stock C
    #[command(disable_help_flag = true)]
    Ratios {
        /// Arguments for the `ratios` program
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        args: Vec<OsString>,
    },
    /// Time the issuing of a transfer's pages against libmlx5, and lists of up to a million ranges
    Transfers,
    /// Time streams and messages on the embedded device against TCP on loopback and rstream
    Streams,
    /// Time the embedded device against UCX, libfabric, perftest, memcpy and C
    #[command(disable_help_flag = true)]
    Peers {
        /// Arguments for the `peers` program
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        args: Vec<OsString>,
    },
}

fn main() -> ExitCode {
    let outcome = match Task::parse() {
        Task::Test(args) => suite::run(&args),
        Task::Package => package::run().map(|()| ExitCode::SUCCESS),
        Task::Memcheck(args) => memcheck::run(&args).map(|()| ExitCode::SUCCESS),
        Task::Guest(args) => Ok(run_in_guest::run(&args)),
        Task::Subnet(args) => run_on_subnet::run(&args),
        Task::Probe(args) => probe::run(&args).map(|()| ExitCode::SUCCESS),
        Task::Soak { kills, messages } => {
            cargo(["test", "--release", "-p", "ib-soft", "--test", "soak", "--", "--nocapture"])
                .env("IBKIT_SOAK_KILLS", kills.to_string())
                .env("IBKIT_SOAK_MESSAGES", messages.to_string())
                .run()
                .map(|()| ExitCode::SUCCESS)
        }
        Task::Ratios { args } => {
            bench("ratios", &[steps::C_VERBS, &["ibverbs-providers"]].concat(), &args)
        }
        Task::Transfers => {
            bench("transfers", &[steps::C_VERBS, &["ibverbs-providers"]].concat(), &[])
        }
        Task::Streams => cargo(["build", "--release", "-p", "ibkit-cli"])
            .run()
            .and_then(|()| bench("streams", &["ibverbs-providers", "rdmacm-utils"], &[])),
        Task::Peers { args } => {
            cargo(["build", "--release", "-p", "ibkit-cli"]).run().and_then(|()| {
                bench(
                    "peers",
                    &[
                        "ibverbs-providers",
                        "libfabric-bin",
                        "librdmacm-dev",
                        "libucx-dev",
                        "perftest",
                        "ucx-utils",
                    ],
                    &args,
                )
            })
        }
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}

/// Becomes one of the programs in `benches`, which compares us with Debian's `packages`.
fn bench(program: &str, packages: &[&str], args: &[OsString]) -> Result<ExitCode> {
    // Another distribution may have the same software, which will then be found.
    if let Err(error) = apt::install(packages) {
        eprintln!("warning: {error:#}");
    }
    let mut bench = cargo(["run", "--release", "-p", "benches", "--bin", program, "--"]);
    Err(bench.args(args).exec()).context("cannot start cargo")
}
