//! The model's sequences, here on the embedded device and in a guest on rdmavt.

use std::env;
use std::ops::Range;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use ib_soft::{Fabric, Faults};
use ib_verbs::WcStatus;
use ibkit_testing::guest::{self, Guest, Loopback};
use ibkit_testing::kernel::Kernel;
use robustness::model::{STEPS, difference, transcript};

/// Set in the guest.
const INSIDE: &str = "IBKIT_TEST_IN_GUEST";
/// Other seeds than the usual ones, as `FIRST..END`.
const SEEDS: &str = "IBKIT_MODEL_SEEDS";
/// What starts a line of the guest's that is a step.
const MARK: &str = "step: ";

fn seeds() -> Result<Range<u64>> {
    let Ok(text) = env::var(SEEDS) else { return Ok(0..16) };
    let (first, end) = text.split_once("..").context("the seeds must be FIRST..END")?;
    Ok(first.parse()?..end.parse()?)
}

fn embedded(seed: u64, faults: &Faults) -> Result<Vec<String>> {
    let fabric = Fabric::private()?;
    fabric.set_faults(faults)?;
    transcript(&fabric.device().open()?, seed)
}

#[test]
fn the_embedded_device_agrees_with_rdmavt() -> Result<()> {
    let seeds = seeds()?;
    if env::var_os(INSIDE).is_some() {
        for seed in seeds {
            let context = ibkit::Devices::system().named("rvt_qib").through("ipath").open()?;
            let lines = transcript(&context, seed)?;
            println!(
                "\n{}",
                String::from_iter(lines.iter().map(|it| format!("{seed} {MARK}{it}\n")))
            );
            // One that has stopped has probably used up its patience, and so would the next.
            if lines.len() != STEPS {
                break;
            }
        }
        return Ok(());
    }
    ibkit_testing::require!(guest::available(Kernel::V6_12), Ok(()));
    let guest = Guest::builder(Kernel::V6_12).loopback([Loopback::Qib]).boot()?;
    let output = (guest.command(env::current_exe()?))
        .args(["--exact", "model::the_embedded_device_agrees_with_rdmavt", "--nocapture"])
        .env(INSIDE, "1")
        .env(SEEDS, format!("{seeds:?}"))
        .timeout(Duration::from_secs(300 + 5 * seeds.end.saturating_sub(seeds.start)))
        .read()?;
    let rdmavt = |seed: u64| -> Vec<String> {
        let mark = format!("{seed} {MARK}");
        output.lines().filter_map(|line| line.strip_prefix(&mark)).map(String::from).collect()
    };

    let mut differences = Vec::new();
    for seed in seeds.clone() {
        let ours = embedded(seed, &Faults::new())?;
        match difference(seed, &ours, &rdmavt(seed)) {
            Some(found) => differences.push(found),
            None => ensure!(ours.len() == STEPS, "seed {seed}: both {:?}", ours.last()),
        }
    }
    ensure!(differences.is_empty(), "{}", differences.join("\n\n"));

    // A device that fails one request for no reason must not pass.
    let (seed, fault) = (seeds.start, Faults::new().fail_request(2, WcStatus::REM_OP_ERR));
    let found = difference(seed, &embedded(seed, &fault)?, &rdmavt(seed));
    let found = found.context("a planted difference went unnoticed")?;
    println!("planted: {found}");
    ensure!(found.lines().any(|line| line.starts_with("embedded:") && line.contains("REM_OP_ERR")));
    Ok(())
}

#[test]
fn a_seed_gives_the_same_steps_each_time() -> Result<()> {
    for seed in seeds()? {
        let first = embedded(seed, &Faults::new())?;
        first.iter().for_each(|line| println!("{seed} {MARK}{line}"));
        assert_eq!(difference(seed, &first, &embedded(seed, &Faults::new())?), None);
        assert_eq!(first.len(), STEPS, "seed {seed}: {:?}", first.last());
    }
    Ok(())
}
