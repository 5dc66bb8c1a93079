//! The same work through stock libmlx5 and through the mlx5 provider must look the same, to the
//! kernel, to the adapter and to the program. docs/connectx.md lists the differences that are meant.

use std::collections::HashSet;
use std::process::Command;

use connectx_stand_in::{Adapter, Side};
use ib_provider::{ErrorKind, Result};
use ibkit_testing::{conda, needs, require};
use mlx5::abi::{AllocUcontextReqV2, LibCaps};

use crate::world::{MEMORY, Seen, World};

pub(crate) fn stock() -> std::result::Result<(), needs::Missing> {
    needs::file("/etc/libibverbs.d/mlx5.driver").map(drop)
}

/// What both sides have seen in so many `steps`.
fn agreed(seed: u64, qps: usize, steps: usize, may_reset: bool) -> Result<Vec<Seen>> {
    let mut memory = Box::new([0; MEMORY]);
    let mut play = |side| {
        let mut world = World::new(side, seed, qps, &mut memory)?;
        (0..steps).try_for_each(|_| world.step(may_reset))?;
        world.end()
    };
    let (stock, native) = (play(Side::Stock)?, play(Side::Native)?);
    if let Some(at) = (0..stock.len().max(native.len())).find(|&it| stock.get(it) != native.get(it))
    {
        let (before, stock, native) =
            (&stock[at.saturating_sub(3)..at], stock.get(at), native.get(at));
        panic!("seed {seed}, after {before:x?}\n\nlibmlx5: {stock:x?}\n\n   ours: {native:x?}");
    }
    Ok(native)
}

#[test]
fn random_work_looks_the_same() -> Result<()> {
    require!(stock(), Ok(()));
    let (mut wqes, mut statuses, mut completions) =
        (HashSet::new(), HashSet::new(), HashSet::new());
    let (mut refusals, mut scattered, mut doorbells) = (0, 0, HashSet::new());
    // With 18 queue pairs, the last four share a register.
    for (seed, qps) in (0..24).zip([4, 8, 18].into_iter().cycle()) {
        for seen in agreed(seed, qps, 1500, true)? {
            match seen {
                Seen::Send(send) => _ = wqes.insert(send.ctrl.opcode()),
                Seen::Completion(wc) => {
                    _ = (statuses.insert(wc.status), completions.insert(wc.opcode))
                }
                Seen::Refused(_, kind) => refusals += usize::from(kind == ErrorKind::Full),
                Seen::Memory(_) => scattered += 1,
                Seen::Doorbells(words) => _ = doorbells.insert(words.len().div_ceil(8)),
                _ => {}
            }
        }
    }
    // Nine opcodes of WQEs and nine of completions. Success, 13 syndromes and the unknown ones.
    assert_eq!((wqes.len(), completions.len(), statuses.len()), (9, 9, 15));
    assert_eq!(doorbells, HashSet::from([1, 2, 3, 4]), "basic blocks in a doorbell");
    assert!(refusals > 100 && scattered > 100, "{refusals} full queues, {scattered} scattered");
    Ok(())
}

#[test]
fn it_looks_the_same_as_the_counters_wrap() -> Result<()> {
    require!(stock().and(needs::slow()), Ok(()));
    let seen = agreed(3, 1, 170_000, false)?;
    let blocks =
        seen.iter().map(|it| if let Seen::Send(it) = it { it.bytes.len() / 64 } else { 0 });
    let receives = seen.iter().filter(|it| matches!(it, Seen::Receive(_))).count();
    let counts = [blocks.sum(), receives];
    assert!(counts.iter().all(|&it| it > 1 << 16), "{counts:?} basic blocks and receives");
    Ok(())
}

#[test]
fn the_request_for_a_context_differs_only_in_its_registers() -> Result<()> {
    require!(stock(), Ok(()));
    let request = |side, num_low_latency_bfregs, lib_caps| {
        let adapter = Adapter::new(false)?;
        drop(adapter.open(side, &[])?);
        let expected = AllocUcontextReqV2 {
            total_num_bfregs: 16,
            num_low_latency_bfregs,
            max_cqe_version: 1,
            lib_caps,
            ..AllocUcontextReqV2::default()
        };
        let commands = Vec::from_iter(adapter.take_commands().into_iter().map(|it| it.fields));
        assert_eq!(commands, [format!("{expected:?}")]);
        Ok(())
    };
    request(Side::Stock, 4, LibCaps::all()).and(request(Side::Native, 14, LibCaps::UAR_4K))
}

#[test]
fn the_newest_rdma_core_agrees_too() {
    require!(stock().and(needs::slow()).and(conda::rdma_core_available()));
    let output = Command::new(std::env::current_exe().unwrap())
        .args(["--exact", "differential::random_work_looks_the_same"])
        .env("LD_LIBRARY_PATH", conda::rdma_core().unwrap().join("lib"))
        .output()
        .unwrap();
    let text = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && text.contains("1 passed"), "{text}");
}
