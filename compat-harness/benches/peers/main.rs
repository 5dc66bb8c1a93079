//! The harness beside ctest and libabigail: what each finds, and how long it takes.
//!
//! `cargo bench -p compat-harness --bench peers` prints the tables of docs/harness.md. It needs an
//! x86-64 machine, and installs Debian's `abigail-tools`.

mod abigail;
mod ctest;

use std::process::Command;
use std::time::Instant;

use anyhow::Result;

fn main() -> Result<()> {
    ctest::compare()?;
    abigail::compare()
}

fn harness(task: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_compat-harness"));
    command.arg(task);
    command
}

/// The seconds that `command` takes, its exit status, and all that it prints.
fn timed(command: &mut Command) -> Result<(f64, i32, String)> {
    let start = Instant::now();
    let output = command.output()?;
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into();
    Ok((start.elapsed().as_secs_f64(), output.status.code().unwrap_or(-1), text))
}

fn median(mut times: Vec<f64>) -> f64 {
    times.sort_by(f64::total_cmp);
    times[times.len() / 2]
}
