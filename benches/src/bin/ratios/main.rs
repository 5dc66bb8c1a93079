//! `cargo xtask ratios`: the hot paths against stock C, interleaved in one run.

mod chart;
#[cfg(test)]
mod manual;

use std::fs;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use benches::{Case, Peer, Placement, Ratio};
use clap::Parser;
use serde_json::{Value, json};

connectx_stand_in::interpose!();

/// Times polling and posting beside rdma-core's mlx5 and ipath providers. A ratio is C's time over ours.
#[derive(Parser)]
#[command(bin_name = "cargo xtask ratios")]
struct Args {
    /// The cases to run, such as poll-1 or post-16x1 [default: all]
    #[arg(value_name = "CASE", value_parser = case)]
    cases: Vec<Case>,
    /// Only beside this provider: mlx5 or ipath
    #[arg(long, value_parser = peer)]
    peer: Option<Peer>,
    /// How long to take samples for
    #[arg(long, default_value_t = 20)]
    seconds: u16,
    /// Print one JSON value instead of a table
    #[arg(long)]
    json: bool,
    /// Measure nothing, and print the SVG chart of a file that --json has written
    #[arg(long, value_name = "FILE", exclusive = true)]
    draw: Option<PathBuf>,
}

fn named<T: Copy + ToString>(all: &[T], what: &str, name: &str) -> Result<T, String> {
    let names = || Vec::from_iter(all.iter().map(T::to_string)).join(", ");
    let found = all.iter().copied().find(|it| it.to_string() == name);
    found.ok_or_else(|| format!("the {what} are {}", names()))
}

fn case(name: &str) -> Result<Case, String> {
    named(&Case::ALL, "cases", name)
}

fn peer(name: &str) -> Result<Peer, String> {
    named(&Peer::ALL, "peers", name)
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
    let peers = Peer::ALL.into_iter().filter(|&it| args.peer.is_none_or(|peer| peer == it));
    let mut cases =
        Vec::from_iter(peers.flat_map(|peer| peer.cases().map(move |case| (peer, case))));
    cases.retain(|(_, case)| args.cases.is_empty() || args.cases.contains(case));
    ensure!(!cases.is_empty(), "that peer has none of those cases");
    let ratios = benches::compare(&cases, Duration::from_secs(args.seconds.into()))?;
    let mut out = io::stdout().lock();
    if args.json {
        return Ok(writeln!(out, "{:#}", Value::from_iter(ratios.iter().map(to_json)))?);
    }
    let heading = "peer  case                 layer        C ns  Rust ns   ratio  spread";
    writeln!(out, "{heading}          single-threaded C ns and ratio")?;
    for row in ratios {
        let Ratio { peer, case, layer, cores, c_ns, rust_ns, spread: [least, most], .. } = row;
        let case = cores.map_or(case.to_string(), |cores| format!("{case}, {}", cores.name()));
        let (ratio, spread) = (row.ratio(), format!("{least:.2} to {most:.2}"));
        write!(out, "{peer:<6}{case:<21}{layer:<8}{c_ns:>9.1}{rust_ns:>9.1}{ratio:>8.2}  ")?;
        match row.single_threaded_ns {
            Some(ns) => writeln!(out, "{spread:<15}{ns:>7.1}{:>8.2}", ns / rust_ns),
            None => writeln!(out, "{spread}"),
        }?;
    }
    Ok(())
}

fn to_json(row: &Ratio) -> Value {
    json!({
        "peer": row.peer.to_string(),
        "case": row.case.to_string(),
        "layer": row.layer.to_string(),
        "cores": row.cores.map(Placement::name),
        "c_ns": row.c_ns,
        "rust_ns": row.rust_ns,
        "ratio": row.ratio(),
        "spread": row.spread,
        "single_threaded_c_ns": row.single_threaded_ns,
        "single_threaded_ratio": row.single_threaded_ns.map(|ns| ns / row.rust_ns),
    })
}
