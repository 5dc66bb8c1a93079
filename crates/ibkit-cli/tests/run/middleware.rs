//! What is built on rdma-core: UCX, libfabric, fio, Open MPI and pyverbs.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use ibkit_testing::process::Run;
use ibkit_testing::{needs, pyverbs, require};

use crate::matrix::{self, BOTH, Setting};
use crate::rig::{ADDRESS, Rig, cm_server};

/// The transports and the tests of UCT, which names the one that it is to use.
fn ucx_perftests(model: &str, is_newest: bool) -> Vec<String> {
    let mut reliable = vec![
        "am_lat",
        "am_bw -D bcopy -s 2000",
        "put_bw -D zcopy -s 65536",
        "get -D zcopy -s 65536",
    ];
    let mut transports = vec!["rc_verbs"];
    if model == "connectx" {
        // UCX 1.13 leaves atomics alone on an adapter that reports `IBV_ATOMIC_GLOB`. The newest
        // adds an offset to their address which only a key from DEVX takes off again.
        reliable.extend((!is_newest).then_some("fadd"));
        transports.push("rc_mlx5");
    }
    let of = |transport, tests: &[&str]| {
        Vec::from_iter(tests.iter().map(|test| format!("-x {transport} -t {test}")))
    };
    let datagrams = of("ud_verbs", &["am_lat", "am_bw -D bcopy -s 900"]);
    transports.into_iter().flat_map(|name| of(name, &reliable)).chain(datagrams).collect()
}

#[test]
fn ucx_perftest() -> Result<()> {
    const PORT: u16 = 13337;
    matrix::each(&BOTH, &["ucx_perftest"], |Setting { rig, model, conda }| {
        for test in ucx_perftests(model, conda.is_some()) {
            let program = format!("run ucx_perftest -d soft0:1 -w 5 -n 50 {test}");
            let server = rig.ibkit(&program)?.listening(PORT)?;
            let output = rig.ibkit(&format!("{program} {ADDRESS}"))?.prints("Final:")?
                + &server.prints("")?;
            ensure!(!output.contains("ERROR"), "{test}: {output}");
        }
        Ok(())
    })
}

#[test]
fn libfabric() -> Result<()> {
    const PORT: u16 = 47592;
    matrix::each(&BOTH, &["fi_pingpong"], |Setting { rig, .. }| {
        // rxm looks for a hang-up every 10 ms. If it finds one before it has read the last
        // completions, it posts their receives again, to the endpoint that it has just freed.
        let rig = rig.with("FI_OFI_RXM_CM_PROGRESS_INTERVAL", 500_000);
        for endpoint in ["msg", "rdm"] {
            // It checks each message, at sizes from 64 bytes to 1 MiB.
            let program = format!("run -- fi_pingpong -p verbs -e {endpoint} -c -I 4");
            let server = rig.ibkit(&program)?.listening(PORT)?;
            for end in [rig.ibkit(&format!("{program} {ADDRESS}"))?, server] {
                end.prints("1m      4       =4 ")?;
            }
        }
        Ok(())
    })
}

#[test]
fn fio() -> Result<()> {
    matrix::each(&BOTH, &["fio"], |Setting { rig, .. }| {
        let fio = "fio --name=rdma --ioengine=rdma --port=8998 --bs=64k --size=1m";
        // Its sender gives the receiver half a second to post, and allows no retry for RNR.
        for verb in ["write", "read"].into_iter().chain(needs::is_long().then_some("send")) {
            let server = cm_server(&rig, &format!("{fio} --rw=read --iodepth=16"))?;
            let client = format!("run {fio} --rw=write --hostname={ADDRESS} --verb={verb}");
            rig.ibkit(&client)?.prints("io=1024KiB")?;
            server.prints(if verb == "send" { "io=1024KiB" } else { "err= 0" })?;
        }
        Ok(())
    })
}

/// What leaves Open MPI no way between two ranks but UCX.
const ONLY_UCX: &str = "--mca pml ucx --mca osc ucx --mca btl self \
                        --mca opal_common_ucx_tls any --mca opal_common_ucx_devices any";

#[test]
fn open_mpi() -> Result<()> {
    let sample = ["connectx ib debian", "connectx roce conda", "ipath ib debian"];
    matrix::each(&sample, &["mpirun", "mpicc"], |Setting { rig, model, conda }| {
        let compiler = conda.as_ref().map_or("mpicc".into(), |prefix| prefix.join("bin/mpicc"));
        rig.compile(
            "mpi",
            Command::new(compiler).arg("--showme").read()?.split_once(' ').context("no flags")?.1,
        )?;
        // UCX connects over datagrams, and then sends over the reliable transport.
        let transport = if model == "connectx" { "rc_mlx5" } else { "rc_verbs" };
        let mut rig = rig.with("UCX_TLS", format_args!("{transport},ud_verbs,self"));
        if conda.is_some() {
            // Its default reads through a key that only DEVX can make.
            rig = rig.with("UCX_FENCE_MODE", "weak");
        }
        let mpirun = format!("run mpirun -n 4 --oversubscribe {ONLY_UCX} ./mpi");
        let output = rig.with("UCX_LOG_LEVEL", "info").ibkit(&mpirun)?.prints("")?;
        let is_verified = |rank| output.contains(&format!("rank {rank} of 4 is verified"));
        ensure!((0..4).all(is_verified), "{output}");
        ensure!(output.contains(&format!("({transport}/soft0:1")), "{output}");
        Ok(())
    })
}

#[test]
fn rdma_cores_python_suite() -> Result<()> {
    /// How many of its cases the kernel's Soft-RoCE passes.
    const SOFT_ROCE: usize = 87;
    require!(matrix::needs(&[]).and_then(|()| pyverbs::available()), Ok(()));
    let suite = pyverbs::suite()?;
    for name in ["connectx ib debian", "connectx roce debian"] {
        // The cache may lie where only this user can reach it.
        let Setting { rig, .. } = Setting::new(Rig::new()?.keeping_user(), name)?;
        let rig = rig.with("PYTHONPATH", suite.display()).with("PYTHONDONTWRITEBYTECODE", 1);
        let run = format!("run {} {}/tests/run_tests.py -v", pyverbs::PYTHON, suite.display());
        let output = rig.ibkit(&run)?.prints("\nOK (skipped=")?;
        let number_after = |text| -> Option<usize> {
            output.rsplit_once(text)?.1.split([' ', ')']).next()?.parse().ok()
        };
        let (all, skipped) =
            number_after("\nRan ").zip(number_after("(skipped=")).context("no counts")?;
        println!("on {name}, {} of {all} cases pass", all - skipped);
        ensure!(all - skipped > SOFT_ROCE, "on {name}: {output}");
    }
    Ok(())
}
