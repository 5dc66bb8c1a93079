//! `port-down`, `adapter-down` and `remove`, which are one process's own.

use anyhow::{Result, ensure};
use ibkit_testing::require;
use nix::sys::signal::Signal;

use crate::job::Job;
use crate::rig::{self, Rig, cm_server, on_both_models, over_tcp};

fn watcher(rig: &Rig, options: &str) -> Result<Job> {
    rig.ibkit(&format!("run {options} -- stdbuf -oL ibv_asyncwatch"))?.showing("async event FD")
}

#[test]
fn an_outage_spares_other_jobs_and_ends_with_its_program() -> Result<()> {
    require!(rig::stock(&["ibv_asyncwatch", "stdbuf"]), Ok(()));
    on_both_models(|rig| {
        let bystander = watcher(&rig, "")?;
        let is_up = || rig.ibkit("run ibv_devinfo")?.prints("PORT_ACTIVE (4)");

        let job = watcher(&rig, "--fault port-down=0s..1000s")?.showing("PORT_ERR (10), port 1")?;
        is_up()?;
        job.signal(Signal::SIGKILL)?;
        job.ended()?;
        is_up()?;
        rig.ibkit("run --fault port-down=0s ibv_devinfo")?.prints("PORT_DOWN (1)")?;
        watcher(&rig, "--fault remove=0s")?.exits(1, "DEVICE_FATAL (8)")?;
        is_up()?;
        ensure!(!bystander.output().contains("event_type"), "{}", bystander.output());
        Ok(())
    })
}

#[test]
fn outages_that_overlap_make_one() -> Result<()> {
    require!(rig::stock(&["ibv_asyncwatch", "stdbuf"]), Ok(()));
    let faults = "--fault port-down=0s..20ms --fault port-down=10ms..1000s --fault remove=30ms";
    let output = watcher(&Rig::new()?, faults)?.exits(1, "DEVICE_FATAL")?;
    ensure!(output.matches("PORT_ERR").count() == 1 && !output.contains("ACTIVE"), "{output}");
    Ok(())
}

#[test]
fn a_program_fails_only_if_it_uses_the_adapter_that_it_loses() -> Result<()> {
    require!(rig::stock(&["ibv_rc_pingpong"]), Ok(()));
    on_both_models(|rig| {
        let options = ["--devices 2", "--devices 2 --fault adapter-down=soft1:5"];
        let [_server, client] = over_tcp(&rig, options, "ibv_rc_pingpong -e -n 20 -d soft0")?;
        client.prints("20 iters")?;
        let [_server, client] = over_tcp(&rig, options, "ibv_rc_pingpong -e -n 20 -d soft1")?;
        client.exits(1, "transport retry counter exceeded").map(drop)
    })
}

#[test]
fn others_cannot_reach_a_process_until_its_port_is_back() -> Result<()> {
    require!(rig::stock(&["ibv_rc_pingpong", "rping"]), Ok(()));
    on_both_models(|rig| {
        let [_server, client] = over_tcp(&rig, ["--fault port-down=0s", ""], "ibv_rc_pingpong -e")?;
        client.exits(1, "transport retry counter exceeded")?;

        // The request to connect is retransmitted meanwhile.
        let rping = "rping -a 127.0.0.1 -C 1 -v";
        let start = std::time::Instant::now();
        let server = cm_server(&rig, &format!("--fault port-down=0s..1s {rping} -s"))?;
        rig.ibkit(&format!("run {rping} -c"))?.prints("rdma-ping-0")?;
        ensure!(start.elapsed().as_secs() >= 1);
        server.prints("rdma-ping-0").map(drop)
    })
}
