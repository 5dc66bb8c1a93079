//! `cargo xtask peers`: the embedded device beside shared-memory transports, interleaved in one run.

mod cases;
mod crowd;
mod features;
mod floors;
mod pages;
mod programs;
mod report;

use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::Result;
use benches::{Cores, Placement};
use clap::Parser;

use self::cases::{CASES, Case, Entrant};
use self::report::Report;

/// Times the embedded device between two pinned processes, beside UCX, libfabric, perftest, memcpy
/// and C.
/// A ratio is the peer's time over ours.
#[derive(Parser)]
#[command(bin_name = "cargo xtask peers", disable_help_subcommand = true)]
struct Args {
    /// The cases to run, such as write-lat-8 or send-bw-1M [default: all]
    #[arg(value_name = "CASE", value_parser = case)]
    cases: Vec<&'static Case>,
    /// How long to take samples for; every case gets at least one
    #[arg(long, default_value_t = 120)]
    seconds: u16,
    /// Print one JSON value instead of a table
    #[arg(long)]
    json: bool,
    #[command(subcommand)]
    inner: Option<Inner>,
}

#[derive(clap::Subcommand)]
enum Inner {
    #[command(hide = true)]
    Play(features::Side),
    /// Holds a region for another process to write, until the input ends
    #[command(hide = true)]
    Hold,
}

fn case(name: &str) -> Result<&'static Case, String> {
    let names = || CASES.iter().map(|case| case.name).collect::<Vec<_>>().join(", ");
    CASES.iter().find(|case| case.name == name).ok_or_else(|| format!("the cases are {}", names()))
}

/// One run of one entrant, during which the cores seem to have stayed put.
struct Sample {
    entrant: Entrant,
    placement: Placement,
    /// For one message.
    ns: f64,
}

fn main() -> ExitCode {
    let Err(error) = run(Args::parse()) else {
        return ExitCode::SUCCESS;
    };
    eprintln!("error: {error:#}");
    ExitCode::FAILURE
}

fn run(Args { mut cases, seconds, json, inner }: Args) -> Result<()> {
    match inner {
        Some(Inner::Play(side)) => return side.play(),
        Some(Inner::Hold) => return pages::hold(),
        None => {}
    }
    let all = cases.is_empty();
    if all {
        cases.extend(CASES);
    }
    let mut entrants = vec![Entrant::Line];
    for entrant in cases.iter().flat_map(|case| case.entrants()) {
        if !entrants.contains(&entrant) {
            entrants.push(entrant);
        }
    }
    let cores = Cores::choose()?;
    let samples = take_samples(cores, &entrants, Duration::from_secs(seconds.into()))?;
    let crowd = all.then(|| cores.on_first(crowd::measure)).transpose()?;
    Report::new(&cases, &samples, crowd).print(json)
}

/// Gives the entrants turns, with a probe of the cores between each two.
fn take_samples(cores: Cores, entrants: &[Entrant], budget: Duration) -> Result<Vec<Sample>> {
    let (start, mut samples) = (Instant::now(), Vec::new());
    let probe = || floors::line(cores).map(Placement::of);
    let mut before = probe()?;
    loop {
        for &entrant in entrants {
            let (ns, placement) = (entrant.time(cores)?, probe()?);
            if std::mem::replace(&mut before, placement) == placement {
                samples.push(Sample { entrant, placement, ns });
            }
        }
        if start.elapsed() >= budget {
            return Ok(samples);
        }
    }
}
