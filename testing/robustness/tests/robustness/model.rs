//! The model's sequences, here on the embedded device and in a guest on rdmavt.

use std::env;
use std::ops::Range;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use ib_soft::{Fabric, Faults};
use ib_verbs::WcStatus;
use ibkit_testing::guest::{self, Guest, Loopback};
use ibkit_testing::kernel::Kernel;
use proptest::test_runner::{Config, RngSeed, TestCaseError, TestError, TestRunner};
use robustness::model::{STOPPED, Step, difference, sequences, transcript};

/// Set in the guest, to the steps as JSON.
const STEPS: &str = "IBKIT_MODEL_STEPS";
/// Other seeds than the usual ones, as `FIRST..END`.
const SEEDS: &str = "IBKIT_MODEL_SEEDS";
const USUAL_SEEDS: Range<u64> = 0..16;
/// What starts a line of the guest's that is a step.
const MARK: &str = "step: ";

/// A sequence that fails, as short as proptest could make it.
struct Counterexample {
    seed: u64,
    steps: Vec<Step>,
    reason: String,
}

fn seeds() -> Result<Range<u64>> {
    let Ok(text) = env::var(SEEDS) else { return Ok(USUAL_SEEDS) };
    let (first, end) = text.split_once("..").context("the seeds must be FIRST..END")?;
    Ok(first.parse()?..end.parse()?)
}

/// Tries `property` on one sequence for each seed, up to the first that fails.
fn search(
    mut seeds: Range<u64>,
    property: impl Fn(&[Step]) -> Result<()>,
) -> Option<Counterexample> {
    let test =
        |steps: Vec<Step>| property(&steps).map_err(|e| TestCaseError::fail(format!("{e:#}")));
    seeds.find_map(|seed| {
        let config = Config {
            cases: 1,
            rng_seed: RngSeed::Fixed(seed),
            // The seed is all that it takes to fail again.
            failure_persistence: None,
            max_shrink_iters: 2000,
            max_shrink_time: 300_000,
            ..Config::default()
        };
        match TestRunner::new(config).run(&sequences(), test).err()? {
            TestError::Fail(reason, steps) => {
                Some(Counterexample { seed, steps, reason: reason.to_string() })
            }
            TestError::Abort(reason) => panic!("no sequence is rejected, yet {reason}"),
        }
    })
}

fn holds(property: impl Fn(&[Step]) -> Result<()>) -> Result<()> {
    match search(seeds()?, property) {
        Some(Counterexample { seed, steps, reason }) => {
            bail!("seed {seed} fails, shrunk to {} steps:\n{reason}", steps.len())
        }
        None => Ok(()),
    }
}

fn agree(embedded: &[String], rdmavt: &[String]) -> Result<()> {
    if let Some(difference) = difference(embedded, rdmavt) {
        bail!(difference);
    }
    ensure!(!embedded.iter().any(|line| line.starts_with(STOPPED)), embedded.join("\n"));
    Ok(())
}

fn embedded(steps: &[Step], faults: &Faults) -> Result<Vec<String>> {
    let fabric = Fabric::private()?;
    fabric.set_faults(faults)?;
    transcript(&fabric.device().open()?, steps)
}

fn rdmavt(guest: &Guest, steps: &[Step]) -> Result<Vec<String>> {
    let output = (guest.command(env::current_exe()?))
        .args(["--exact", "model::the_embedded_device_agrees_with_rdmavt", "--nocapture"])
        .env(STEPS, serde_json::to_string(steps)?)
        .timeout(Duration::from_secs(300))
        .read()?;
    Ok(output.lines().filter_map(|line| line.strip_prefix(MARK)).map(String::from).collect())
}

/// The device fails its second request for no reason.
fn planted_fault() -> Faults {
    Faults::new().fail_request(2, WcStatus::REM_OP_ERR)
}

/// Steps that tell a device with the planted fault from one without.
fn shows_the_planted_fault() -> Result<Counterexample> {
    let property = |steps: &[Step]| {
        agree(&embedded(steps, &planted_fault())?, &embedded(steps, &Faults::new())?)
    };
    search(USUAL_SEEDS, property).context("a planted fault went unnoticed")
}

#[test]
fn the_embedded_device_agrees_with_rdmavt() -> Result<()> {
    if let Ok(steps) = env::var(STEPS) {
        let context = ibkit::Devices::system().named("rvt_qib").through("ipath").open()?;
        let lines = transcript(&context, &serde_json::from_str::<Vec<_>>(&steps)?)?;
        println!("\n{}", String::from_iter(lines.iter().map(|line| format!("{MARK}{line}\n"))));
        return Ok(());
    }
    ibkit_testing::require!(guest::available(Kernel::V6_12), Ok(()));
    let guest = Guest::builder(Kernel::V6_12).loopback([Loopback::Qib]).boot()?;
    holds(|steps| agree(&embedded(steps, &Faults::new())?, &rdmavt(&guest, steps)?))?;

    let steps = shows_the_planted_fault()?.steps;
    let found = difference(&embedded(&steps, &planted_fault())?, &rdmavt(&guest, &steps)?);
    let found = found.context("rdmavt agrees with a planted fault")?;
    ensure!(found.lines().any(|line| line.starts_with("embedded:") && line.contains("REM_OP_ERR")));
    Ok(())
}

#[test]
fn a_failure_shrinks_to_a_few_steps_and_repeats() -> Result<()> {
    ibkit_testing::require!(ibkit_testing::needs::slow(), Ok(()));
    let Counterexample { steps, reason, .. } = shows_the_planted_fault()?;
    println!("{reason}");
    ensure!(steps.len() <= 8 && reason.contains("REM_OP_ERR"), "{steps:?}\n{reason}");
    assert_eq!(shows_the_planted_fault()?.reason, reason);
    Ok(())
}

#[test]
fn a_sequence_gives_the_same_transcript_each_time() -> Result<()> {
    holds(|steps| {
        let first = embedded(steps, &Faults::new())?;
        println!("{} of {} steps applied", first.len(), steps.len());
        agree(&first, &embedded(steps, &Faults::new())?)
    })
}
