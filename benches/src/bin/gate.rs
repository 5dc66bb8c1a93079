//! Tries the gate of `ibkit perf` on unchanged code, and against a slowdown.
//!
//! ```text
//! cargo build --release -p ibkit-cli
//! cargo run --release -p benches --bin gate -- [--slower PROGRAM] [-- ARGUMENTS OF PERF...]
//! ```

use std::path::{Path, PathBuf};
use std::process::{self, Command};
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use serde_json::Value;

const SLOWDOWN: f64 = 1.3;

/// Each trial saves a baseline, and runs the gate against it twice.
#[derive(Parser)]
struct Args {
    #[arg(long, default_value_t = 20)]
    trials: u32,
    /// An ibkit with a slowdown planted in it [default: the baseline's times are divided by 1.3]
    #[arg(long, value_name = "PROGRAM")]
    slower: Option<PathBuf>,
    #[arg(last = true, default_values = ["send-lat", "-s8"])]
    perf: Vec<String>,
}

fn main() -> Result<()> {
    let (args, ibkit) = (Args::parse(), env::current_exe()?.with_file_name("ibkit"));
    let file = env::temp_dir().join(format!("ibkit-gate-{}.json", process::id()));
    let perf = |program: &Path, option: &str| -> Result<(bool, String)> {
        let mut perf = Command::new(program);
        perf.args(["perf", "--json", "--device", ib_soft::NAME]).args(&args.perf);
        let output = perf.arg(option).arg(&file).output()?;
        let errors = String::from_utf8_lossy(&output.stderr);
        let report: Value = serde_json::from_slice(&output.stdout).context(errors.to_string())?;
        let rows = report["results"].as_array().context("no results")?;
        let ratios = rows.iter().map(|row| row["comparison"]["ratio"].as_f64().unwrap_or(f64::NAN));
        Ok((output.status.success(), format!("{:.2?} {}", Vec::from_iter(ratios), errors.trim())))
    };
    let (mut alarms, mut caught) = (0, 0);
    for trial in 1..=args.trials {
        ensure!(perf(&ibkit, "--save-baseline")?.0, "the baseline was not saved");
        let (passed, unchanged) = perf(&ibkit, "--baseline")?;
        if args.slower.is_none() {
            speed_up(&file)?;
        }
        let (_, slowed) = perf(args.slower.as_ref().unwrap_or(&ibkit), "--baseline")?;
        alarms += u32::from(!passed);
        caught += u32::from(slowed.contains("slower than the baseline"));
        println!("{trial:>3}: unchanged {unchanged} slowed {slowed}");
    }
    println!("{alarms} false alarms and {caught} slowdowns caught, in {} trials", args.trials);
    Ok(fs::remove_file(file)?)
}

fn speed_up(file: &Path) -> Result<()> {
    let mut baseline: Value = serde_json::from_slice(&fs::read(file)?)?;
    for run in baseline["runs"].as_array_mut().context("no runs")? {
        for sample in run["samples"].as_array_mut().context("no samples")? {
            sample["ns"] = (sample["ns"].as_f64().context("no time")? / SLOWDOWN).into();
        }
    }
    Ok(fs::write(file, baseline.to_string())?)
}
