//! What only the connectx model has, and faults and the trace on it.

use anyhow::{Result, ensure};
use ibkit_testing::require;

use crate::calls::passes;
use crate::matrix::{self, CONNECTX, Setting};
use crate::rig::{self, Rig, over_tcp};

fn connectx() -> Result<Rig> {
    Ok(Rig::new()?.with("IBKIT_MODEL", "connectx"))
}

#[test]
fn stock_libmlx5_finds_a_connectx() -> Result<()> {
    matrix::each(&CONNECTX, &[], |Setting { rig, .. }| {
        passes(&rig.with("IBKIT_FAULTS", "memlock"), "connectx", "")
    })
}

#[test]
fn the_devices_behave_as_files() -> Result<()> {
    matrix::each(&CONNECTX, &[], |Setting { rig, .. }| passes(&rig, "devices", rig::ADDRESS))
}

/// To it, the device is the kernel's.
#[test]
fn the_conformance_suite_passes_through_the_hooks() -> Result<()> {
    matrix::each(&["connectx ib debian"], &[], |Setting { rig, .. }| {
        rig.ibkit("run ./ibkit check --provider rdmacore")?.prints(" 0 failed").map(drop)
    })
}

#[test]
fn a_request_fails_on_demand_and_the_trace_shows_each_wqe() -> Result<()> {
    require!(rig::stock(&["ibv_rc_pingpong"]), Ok(()));
    let (rig, fault) = (connectx()?, "--trace --fault request=5:REM_ACCESS_ERR");
    let [_server, client] = over_tcp(&rig, ["", fault], "ibv_rc_pingpong -e -s 3000")?;
    let output = client.exits(1, "Failed status remote access error (10)")?;
    let is_send = |line: &&str| line.contains("SEND") && line.contains("length=3000, lkey=0x");
    ensure!(output.lines().filter(is_send).count() == 5, "{output}");
    ensure!(output.contains("CREATE_QP(") && !output.contains("POST_SEND("), "{output}");
    Ok(())
}

#[test]
fn the_trace_names_the_device() -> Result<()> {
    require!(rig::stock(&["ibv_devinfo"]), Ok(()));
    let output = connectx()?.traced("--devices 2 ibv_devinfo -d soft1")?.prints("QUERY_PORT(")?;
    ensure!(output.contains("] uverbs1(") && !output.contains("] uverbs0("), "{output}");
    Ok(())
}
