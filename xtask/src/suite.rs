//! `cargo xtask test`: runs the steps, times them and counts the results.

use std::collections::HashMap;
use std::process::ExitCode;
use std::time::Instant;

use anyhow::Result;
use clap::builder::{PossibleValue, PossibleValuesParser};
use ibkit_testing::apt;

use crate::background::{self, Background};
use crate::steps::{STEPS, Step};
use crate::tally::Tally;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Run only these steps
    #[arg(value_name = "STEP", value_parser = step_names())]
    steps: Vec<String>,
    /// What to run before a commit: no root, no download and no guest
    #[arg(long)]
    quick: bool,
    /// Try every model, link, kernel, provider, rdma-core and target, and not a sample of them
    #[arg(long, conflicts_with = "quick")]
    long: bool,
    /// Do not look for Debian packages, as on another distribution
    #[arg(long)]
    no_install: bool,
    /// Print only the steps' own output
    #[arg(long, hide = true)]
    no_summary: bool,
}

fn step_names() -> PossibleValuesParser {
    let name = |step: &Step| PossibleValue::new(step.name).help(step.about);
    PossibleValuesParser::new(STEPS.iter().map(name))
}

/// Runs every chosen step, also after one has failed.
pub(crate) fn run(args: &Args) -> Result<ExitCode> {
    let is_chosen = |step: &&Step| args.steps.is_empty() || args.steps.contains(&step.name.into());
    let steps: Vec<_> = STEPS.iter().filter(is_chosen).collect();
    let mut summary = Vec::new();
    let mut record = |name: &str, verdict: &str, start: Instant| {
        let seconds = start.elapsed().as_secs_f64();
        summary.push(format!("{name:<12} {verdict:<8} {seconds:7.1} s"));
    };

    if !args.no_install && !args.quick {
        let start = Instant::now();
        let mut packages: Vec<_> = steps.iter().flat_map(|s| s.packages.concat()).collect();
        packages.sort_unstable();
        packages.dedup();
        apt::install(&packages)?;
        record("(packages)", "ok", start);
    }

    let mut begun = HashMap::new();
    if args.steps.is_empty() && !args.quick {
        begun.extend(background::STEPS.map(|name| (name, Background::start(name))));
    }
    let mut total = Tally::default();
    for step in steps {
        let start = Instant::now();
        let full = step.long.filter(|_| args.long).unwrap_or(step.run);
        let Some(run) = (if args.quick { step.quick } else { Some(full) }) else {
            record(step.name, "left out", start);
            total.skip("are whole steps");
            continue;
        };
        if !args.no_summary {
            println!("==> {}: {}", step.name, step.about);
        }
        let tally = match begun.remove(step.name) {
            Some(begun) => Tally::of(|_| begun?.finish()),
            None => Tally::of(run),
        };
        record(step.name, if tally.has_failed() { "FAILED" } else { "ok" }, start);
        total.add(tally);
    }
    if !args.no_summary {
        println!("\n{}\n{}\n\n{}{total}", total.failures(), summary.join("\n"), total.reasons());
    }
    Ok(ExitCode::from(u8::from(total.has_failed())))
}
