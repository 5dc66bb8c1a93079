//! `--fault` and `--trace` for a program that is built on ibkit, which this test program plays.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use ibkit::soft::Fabric;
use ibkit::{Devices, QpOptions};

use crate::job::Job;
use crate::rig::{Rig, on_both_models};

const WAY: &str = "IBKIT_TEST_WAY";

/// Sends to itself three times, with the device closed in between, and then tries to connect.
fn play(way: &str) -> Result<()> {
    let devices = match way {
        "system" => Devices::system(),
        "either" => Devices::system_or_embedded(),
        _ => Devices::embedded(),
    };
    let mut statuses = Vec::new();
    for _ in 0..3 {
        let device =
            if way == "private" { Fabric::private()?.device() } else { devices.first()? };
        let pd = device.open()?.create_pd()?;
        let mut qp = pd.create_connection(&QpOptions::rc())?;
        qp.connect(&qp.address()?)?;
        qp.recv.post(pd.buffer(8)?)?;
        qp.send.post(pd.buffer(7)?)?;
        statuses.push(qp.send.wait(Duration::from_secs(60))?.status());
    }
    println!("{statuses:?}");
    ensure!(devices.connect("127.0.0.1:7471").is_err());
    Ok(())
}

#[test]
fn faults_and_the_trace_reach_a_program_however_it_opens_the_device() -> Result<()> {
    if let Ok(way) = std::env::var(WAY) {
        return play(&way);
    }
    let (rig, thread) = (Rig::new()?, std::thread::current());
    let program = rig.adopt(&std::env::current_exe()?)?;
    let program =
        format!("{} --nocapture --exact {}", program.display(), thread.name().context("")?);
    let run = |options, way| -> Result<Job> {
        rig.ibkit(&format!("run {options} env {WAY}={way} {program}"))
    };
    for way in ["embedded", "system", "either", "private"] {
        let plain = run("", way)?.prints("[SUCCESS, SUCCESS, SUCCESS]")?;
        ensure!(!plain.contains("[pid "), "{plain}");

        let options = "--trace --fault request=2:REM_OP_ERR --fault reject=1";
        let output = run(options, way)?.prints("[SUCCESS, REM_OP_ERR, SUCCESS]")?;
        for (text, count) in [
            (" POST_SEND(", 3),
            ("length=7, lkey=0x", 3),
            (" CREATE_QP(", 4),
            ("dst_addr=127.0.0.1:7471", 1),
            ("event=REJECTED, status=28", 1),
        ] {
            ensure!(output.matches(text).count() >= count, "{way}: {text} in\n{output}");
        }
        ensure!(output.matches(" POST_SEND(").count() == 3, "{way} shows some twice:\n{output}");
        run("--fault remove=0s", way)?.exits(101, "")?;
    }
    Ok(())
}

#[test]
fn the_variables_work_without_the_hooks() -> Result<()> {
    let rig = Rig::new()?;
    let devices = |variables| rig.script(&format!("LD_PRELOAD= {variables} ./ibkit devices"));
    devices("IBKIT_TRACE=- IBKIT_FAULTS=port-down=0s")?.prints("state=DOWN")?;
    let (_, output) = devices("IBKIT_FAULTS=melt")?.ended()?;
    ensure!(output.contains("IBKIT_FAULTS: \"melt\" is no fault"), "{output}");
    Ok(())
}

#[test]
fn each_device_is_listed_once() -> Result<()> {
    on_both_models(|rig| {
        let own = if rig.has("IBKIT_MODEL", "ipath") { "ipath" } else { "mlx5" };
        for options in [String::new(), format!("--provider {own}")] {
            let output = rig.ibkit(&format!("run --devices 2 ./ibkit devices --json {options}"))?;
            let listed: Vec<serde_json::Value> = serde_json::from_str(&output.prints("")?)?;
            let names = Vec::from_iter(listed.iter().map(|it| &it["name"]));
            ensure!(names == ["soft0", "soft1"], "{names:?}");
            ensure!(listed.iter().all(|it| it["problem"].is_null()), "{listed:?}");
        }
        Ok(())
    })
}
