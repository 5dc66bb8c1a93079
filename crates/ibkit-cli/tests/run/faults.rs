//! Chaos, aims and the report of faults, for programs in C.

use std::os::unix::process::ExitStatusExt;

use anyhow::{Context, Result, ensure};
use ibkit_testing::{needs, require};
use nix::sys::signal::Signal;

use crate::rig::{Rig, headers, on_both_models, over_tcp, stock};

const DAMAGED: &str = "the stored value is intact";
const STORED: &str = "stored every value";

fn with_store(test: impl Fn(&Rig) -> Result<()>) -> Result<()> {
    on_both_models(|rig| rig.compile("store", "-libverbs").and_then(|_| test(&rig)))
}

#[test]
fn chaos_finds_a_buffer_that_is_reused_before_its_completion() -> Result<()> {
    require!(headers(), Ok(()));
    with_store(|rig| {
        let run = |options: &str| rig.ibkit(&format!("run {options} ./store reused_buffer"));
        // The ConnectX model fetches its requests later even without faults.
        if rig.has("IBKIT_MODEL", "ipath") {
            run("")?.prints(STORED)?;
        }
        let fails = |seed: &u32| {
            let job = run(&format!("--fault chaos --seed {seed} --fault-report=replay"));
            job.and_then(|job| job.ended()).is_ok_and(|(_, output)| output.contains(DAMAGED))
        };
        let seed = (1..=100).find(fails).context("no seed found it")?;
        run(&format!("--fault chaos --seed {seed}"))?.exits(1, DAMAGED)?;
        let replay = std::fs::read_to_string(rig.path("replay"))?;
        run(&format!("--fault {replay}"))?.exits(1, DAMAGED).map(drop)
    })
}

#[test]
fn the_correct_store_survives_chaos() -> Result<()> {
    require!(headers().and(needs::slow()), Ok(()));
    with_store(|rig| {
        let mut reports = String::new();
        for seed in 1..=if needs::is_long() { 1000 } else { 10 } {
            let options = format!("--fault chaos --seed {seed} --require-faults");
            reports += &rig.ibkit(&format!("run {options} ./store correct"))?.prints(STORED)?;
        }
        ensure!(reports.contains("lost-ack=") && reports.contains("partial-write="), "{reports}");
        Ok(())
    })
}

#[test]
fn a_sweep_knows_when_it_is_done() -> Result<()> {
    require!(headers(), Ok(()));
    with_store(|rig| {
        let run = |option, nth| {
            rig.ibkit(&format!("run {option} --fault lost-ack={nth}@op=cas ./store correct"))
        };
        // The store makes 80 compare-and-swaps.
        run("--require-faults", 80)?.prints("ibkit: faults that fired: lost-ack=80@op=cas\n")?;
        let missed = "ibkit: no fault fired\nibkit: faults that never fired: lost-ack=81@op=cas\n";
        run("--require-faults", 81)?.exits(125, missed)?;
        run("--fault-report", 81)?.prints(missed)?;
        run("", 81)?.prints("ibkit: the fault lost-ack=81@op=cas never fired in process ")?;
        ensure!(!run("", 80)?.prints(STORED)?.contains("never fired"));
        Ok(())
    })
}

#[test]
fn children_inherit_the_faults_and_each_is_reported_by_name() -> Result<()> {
    require!(headers(), Ok(()));
    with_store(|rig| {
        let faults = "lost-ack=1.0@qp=1@op=write,partial-write=1@process=other,\
                      request=1:FATAL_ERR@process=absent,port-down=0s..1us@process=store";
        let job = "./store correct; IBKIT_PROCESS=other ./store correct";
        let job = rig.start(["run", "--fault-report", "--fault", faults, "sh", "-ec", job])?;
        let fired = "ibkit: faults that fired: lost-ack=1@op=write@qp=1@process=store,\
                     partial-write=1@process=other,port-down=0s..1us@process=store\n\
                     ibkit: faults that never fired: request=1:FATAL_ERR@process=absent\n";
        job.prints(fired).map(drop)
    })
}

#[test]
fn a_partition_from_a_named_peer_fails_a_stock_program_unless_it_heals() -> Result<()> {
    require!(stock(&["ibv_rc_pingpong"]), Ok(()));
    on_both_models(|rig| {
        let program = "ibv_rc_pingpong -e -c -n 10";
        let run =
            |fault| over_tcp(&rig, ["", &format!("--require-faults --fault {fault}")], program);
        let [_server, client] = run("partition-in=3@peer=ibv_rc_pingpong")?;
        client.exits(1, "transport retry counter exceeded")?;
        let [server, client] = run("partition=3:50ms@peer=ibv_rc_pingpong")?;
        server.prints("10 iters").and(client.prints("fired: partition=3:50ms@peer="))?;
        let [server, client] = run("partition=3@peer=other")?;
        server.prints("10 iters").and(client.exits(125, "never fired")).map(drop)
    })
}

#[test]
fn a_report_leaves_the_program_its_status_and_its_signals() -> Result<()> {
    let rig = Rig::new()?.with("IBKIT_FAULTS", "lost-ack=1");
    let run = |script| rig.start(["run", "--require-faults", "sh", "-c", script]);
    run("exit 7")?.exits(7, "never fired: lost-ack=1")?;
    let (status, output) = run("kill -KILL $$")?.ended()?;
    ensure!(status.signal() == Some(9) && output.contains("never fired"), "{status}: {output}");

    let job =
        run("trap 'exit 9' TERM; echo ready; while :; do sleep 0.01; done")?.showing("ready")?;
    job.signal(Signal::SIGTERM)?;
    job.exits(9, "never fired")?;
    rig.ibkit("run --fault-report ./absent")?.exits(127, "cannot run ./absent")?;
    rig.ibkit("run --fault-report=absent/replay true")?.exits(1, "cannot write absent/replay")?;
    Rig::new()?.ibkit("run --require-faults true")?.exits(2, "no faults to report").map(drop)
}

#[test]
fn the_fault_log_ends_with_the_job_and_a_lost_line_is_told_once() -> Result<()> {
    require!(headers(), Ok(()));
    let rig = Rig::new()?.with("IBKIT_FAULTS", "lost-ack=1@op=cas,lost-ack=2@op=cas");
    rig.compile("store", "-libverbs")?;
    for end in ["exit", "kill -TERM $$"] {
        let script = format!("printf %s $IBKIT_FAULT_LOG >name; test -f $(cat name) && {end}");
        rig.start(["run", "--fault-report", "sh", "-c", &script])?.ended()?;
        let log = std::fs::read_to_string(rig.path("name"))?;
        ensure!(!log.is_empty() && !std::fs::exists(&log)?, "{log}");
    }
    let output = rig.script("IBKIT_FAULT_LOG=gone ./store correct")?.prints(STORED)?;
    ensure!(output.matches("cannot log its faults in gone: No such file").count() == 1, "{output}");
    ensure!(!rig.path("gone").exists());
    Ok(())
}
