//! `cargo xtask ratios`: the hot paths against stock C, interleaved in one run.

mod chart;
#[cfg(test)]
mod manual;

use std::fs;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use benches::{Case, Placement, Ratio};
use clap::Parser;
use serde_json::{Value, json};

/// Times polling and posting beside rdma-core's ipath provider. A ratio is C's time over ours.
#[derive(Parser)]
#[command(bin_name = "cargo xtask ratios")]
struct Args {
    /// The cases to run, such as poll-1 or post-16x1 [default: all]
    #[arg(value_name = "CASE", value_parser = case)]
    cases: Vec<Case>,
    /// How long to take samples for
    #[arg(long, default_value_t = 5)]
    seconds: u16,
    /// Print one JSON value instead of a table
    #[arg(long)]
    json: bool,
    /// Measure nothing, and print the SVG chart of a file that --json has written
    #[arg(long, value_name = "FILE", exclusive = true)]
    draw: Option<PathBuf>,
}

fn case(name: &str) -> Result<Case, String> {
    let names = Case::ALL.map(|case| case.to_string());
    match names.iter().position(|known| known == name) {
        Some(index) => Ok(Case::ALL[index]),
        None => Err(format!("the cases are {}", names.join(", "))),
    }
}

fn main() -> ExitCode {
    let Err(error) = run(&Args::parse()) else {
        return ExitCode::SUCCESS;
    };
    eprintln!("error: {error:#}");
    ExitCode::FAILURE
}

fn run(args: &Args) -> Result<()> {
    if let Some(path) = &args.draw {
        let chart = fs::read_to_string(path).map_err(Into::into).and_then(|it| chart::draw(&it));
        let chart = chart.with_context(|| format!("cannot draw {}", path.display()))?;
        return Ok(io::stdout().write_all(chart.as_bytes())?);
    }
    let cases = if args.cases.is_empty() { &Case::ALL } else { &args.cases[..] };
    let ratios = benches::compare(cases, Duration::from_secs(args.seconds.into()))?;
    let mut out = io::stdout().lock();
    if args.json {
        return Ok(writeln!(out, "{:#}", Value::from_iter(ratios.iter().map(to_json)))?);
    }
    writeln!(out, "case                 layer     C ns  Rust ns   ratio  spread")?;
    for row in ratios {
        let Ratio { case, layer, cores, c_ns, rust_ns, spread: [least, most] } = row;
        let case = cores.map_or(case.to_string(), |cores| format!("{case}, {}", cores.name()));
        let ratio = row.ratio();
        writeln!(
            out,
            "{case:<21}{layer:<5}{c_ns:>9.1}{rust_ns:>9.1}{ratio:>8.2}  {least:.2} to {most:.2}"
        )?;
    }
    Ok(())
}

fn to_json(row: &Ratio) -> Value {
    json!({
        "case": row.case.to_string(),
        "layer": row.layer.to_string(),
        "cores": row.cores.map(Placement::name),
        "c_ns": row.c_ns,
        "rust_ns": row.rust_ns,
        "ratio": row.ratio(),
        "spread": row.spread,
    })
}
