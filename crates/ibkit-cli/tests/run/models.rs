//! `--model`, `--link` and `--devices`, and what holds on both models.

use anyhow::{Result, ensure};
use serde_json::Value;

use crate::calls::passes;
use crate::matrix::{self, BOTH, Setting};
use crate::rig::{ADDRESS, Rig, over_tcp};

#[test]
fn the_options_shape_the_device_of_each_command() -> Result<()> {
    let rig = Rig::new()?;
    let options = "--model connectx --link roce --devices 3";
    for words in [
        format!("devices --json {options}"),
        format!("run {options} env -u LD_PRELOAD ./ibkit devices --json"),
    ] {
        let listed: Vec<Value> = serde_json::from_str(&rig.ibkit(&words)?.prints("")?)?;
        let listed = &listed[listed.len().saturating_sub(3)..];
        assert_eq!(
            Vec::from_iter(listed.iter().map(|it| &it["name"])),
            ["soft0", "soft1", "soft2"]
        );
        for device in listed {
            assert_eq!(device["provider"], "mlx5");
            assert_eq!(device["ports"][0]["link_layer"], "Ethernet");
            assert_eq!(device["ports"][0]["lid"], 0);
        }
    }
    rig.ibkit(&format!("run {options} ls -m /dev/infiniband"))?
        .prints("uverbs0, uverbs1, uverbs2\n")?;
    // The peer that perf starts must have that device too.
    rig.ibkit(&format!("perf send-lat --iters 10 {options} --device soft2"))?.prints("soft2")?;
    rig.ibkit(&format!("check srq/ {options} --device soft1"))?.prints("soft1")?;
    rig.ibkit("devices --devices 2 --device soft2")?
        .exits(1, "are soft0 (ipath), soft1 (ipath)")?;
    Ok(())
}

#[test]
fn wrong_values_are_named() -> Result<()> {
    let rig = Rig::new()?;
    let range = format!("not in 1..={}", ibkit::soft::limits::DEVICES);
    for (option, cause) in [
        ("--model mlx4", "possible values: ipath, connectx"),
        ("--link iwarp", "possible values: ib, roce"),
        ("--devices 0", &range),
        ("--devices 200", &range),
    ] {
        for command in ["devices #", "check #", "perf #", "run # true"] {
            rig.ibkit(&command.replace('#', option))?.exits(2, cause)?;
        }
    }
    rig.script("IBKIT_LINK=iwarp ./ibkit run true")?.exits(2, "IBKIT_LINK")?;
    rig.script("IBKIT_MODEL=mlx4 cat /sys/class/infiniband/soft0/node_guid")?
        .exits(1, "ibkit run: IBKIT_MODEL")?;
    // An option takes the place of its variable.
    rig.script("IBKIT_LINK=iwarp ./ibkit run --link ib true")?.prints("").map(drop)
}

#[test]
fn the_c_cases_pass() -> Result<()> {
    let sample = [BOTH.as_slice(), &["ipath ib debian"]].concat();
    matrix::each(&sample, &[], |Setting { rig, model, .. }| {
        passes(&rig.with("IBKIT_DEVICES", 2), "models", model)
    })
}

#[test]
fn a_path_without_a_grh_is_refused_on_roce() -> Result<()> {
    matrix::each(&BOTH, &["ibv_rc_pingpong"], |Setting { rig, .. }| {
        if !rig.has("IBKIT_LINK", "roce") {
            return Ok(());
        }
        for (kind, refusal) in [("rc", "Failed to modify QP to RTR"), ("ud", "Failed to create AH")]
        {
            let [server, _client] = over_tcp(&rig, ["", ""], &format!("ibv_{kind}_pingpong"))?;
            server.exits(1, refusal)?;
        }
        Ok(())
    })
}

#[test]
fn programs_on_two_devices_reach_each_other() -> Result<()> {
    matrix::each(&BOTH, &["ibv_rc_pingpong"], |Setting { rig, .. }| {
        let port = 7001;
        let pingpong = format!("run --devices 2 ibv_rc_pingpong -c -e -n 40 -g 0 -p {port} -d");
        let server = rig.ibkit(&format!("{pingpong} soft0"))?.listening(port)?;
        let output = rig.ibkit(&format!("{pingpong} soft1 {ADDRESS}"))?.prints("40 iters in")?;
        let gids =
            Vec::from_iter(output.lines().filter_map(|line| Some(line.split_once("GID ")?.1)));
        ensure!(gids.len() == 2 && gids[0] != gids[1], "{output}");
        server.prints("40 iters in").map(drop)
    })
}

/// Each of them polls without a pause, and none can finish unless its peer and the device run.
#[test]
fn eight_busy_processes_on_two_cores_all_finish() -> Result<()> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let allowed = status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:\t"));
    let cores = Vec::from_iter(allowed.unwrap_or("0").split([',', '-']).take(2)).join(",");
    matrix::each(
        &["connectx ib debian"],
        &["ibv_rc_pingpong", "taskset"],
        |Setting { rig, .. }| {
            let pingpong = format!("run taskset -c {cores} ibv_rc_pingpong -c -n 100 -g 0 -p");
            let ports = [7001, 7002, 7003, 7004];
            let mut jobs = Vec::new();
            for port in ports {
                jobs.push(rig.ibkit(&format!("{pingpong} {port}"))?.listening(port)?);
            }
            for port in ports {
                jobs.push(rig.ibkit(&format!("{pingpong} {port} {ADDRESS}"))?);
            }
            jobs.into_iter().try_for_each(|job| job.prints("100 iters in").map(drop))
        },
    )
}
