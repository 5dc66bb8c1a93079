//! A store that its clients use by RDMA reads, writes and compare-and-swap alone, and a test that
//! runs it under chaos, seed after seed.
//!
//!     cargo run --example store
//!     cargo run --example store -- --bug blind-retry
//!     cargo run --example store -- --bug blind-retry --seed 3
//!
//! `client.rs` has the protocol, and the three bugs that `--bug` plants in it. Each of those passes
//! on a fabric that never fails: try `--faults seed=0`.

mod client;

use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::Parser;
use client::{Bug, Client, RECORD_LEN};
use ibkit::soft::{Fabric, Faults, Script};

const ROUNDS: u64 = 40;

/// Tests a store under faults.
#[derive(Parser)]
struct Args {
    /// Plant a bug in the clients
    #[arg(long)]
    bug: Option<Bug>,
    /// Try the seeds from 1 to N
    #[arg(long, value_name = "N", default_value_t = 100)]
    seeds: u64,
    /// Try only this seed
    #[arg(long, value_name = "N", conflicts_with = "seeds")]
    seed: Option<u64>,
    /// Run once under these faults, such as those that a failure has printed
    #[arg(long, conflicts_with_all = ["seed", "seeds"])]
    faults: Option<Script>,
}

fn main() -> Result<ExitCode> {
    let args = Args::parse();
    let seeds = args.seed.map_or(1..=args.seeds, |seed| seed..=seed);
    let runs = match args.faults {
        Some(script) => {
            ensure!(!script.has_outages(), "faults at set times go in {}", Script::VARIABLE);
            vec![script.faults().clone()]
        }
        None => seeds.map(|seed| Faults::new().chaos().seed(seed)).collect(),
    };
    let mut reconnections = 0;
    for faults in &runs {
        let fabric = Fabric::private()?;
        fabric.set_faults(faults)?;
        match workload(&fabric, args.bug) {
            Ok(count) => reconnections += count,
            Err(error) => {
                println!("failed under {faults}: {error}\n{}", fabric.fault_report()?);
                return Ok(ExitCode::FAILURE);
            }
        }
    }
    println!("{} runs passed, with {reconnections} reconnections", runs.len());
    Ok(ExitCode::SUCCESS)
}

/// Two writers take turns to store the number of the round, while a reader races with them. One
/// thread posts for all three, so that each run of a seed posts the same requests.
fn workload(fabric: &Fabric, bug: Option<Bug>) -> Result<u32> {
    let pd = fabric.device().open()?.create_pd()?;
    let record = pd.buffer(RECORD_LEN)?.expose_writable()?;
    let client = |id| Client::new(&pd, record.remote(), id, bug);
    let (mut writers, mut reader) = ([client(1)?, client(2)?], client(3)?);

    for round in 1..=ROUNDS {
        let writer = &mut writers[round as usize % 2];
        reader.start_get()?;
        writer.lock()?;
        writer.start_swap(round)?;
        let early = reader.finish_get()?;
        reader.start_get()?;
        let late = reader.finish_get()?;
        let replaced = writer.finish_swap()?;
        writer.unlock()?;
        reader.start_get()?;
        let after = reader.finish_get()?;

        ensure!(is_all(&replaced, round - 1), "a swap did not return the value that it replaced");
        for value in early.iter().chain(&late) {
            ensure!(is_all(value, round - 1) || is_all(value, round), "a reader saw a torn value");
        }
        ensure!(after.is_some_and(|value| is_all(&value, round)), "a stored value was lost");
    }
    Ok(writers.iter().chain([&reader]).map(|client| client.reconnections).sum())
}

fn is_all(value: &[u8], number: u64) -> bool {
    value.chunks(8).all(|word| word == number.to_ne_bytes())
}
