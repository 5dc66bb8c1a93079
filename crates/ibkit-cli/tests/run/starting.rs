//! Starting the program, its children, and its end.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::ExitStatusExt;

use anyhow::Result;
use ibkit_testing::require;
use nix::sys::signal::Signal;

use crate::rig::{self, Rig};

#[test]
fn the_exit_status_and_signals_pass_through() -> Result<()> {
    let rig = Rig::new()?;
    rig.script("test $(id -u) != 0; exit 42")?.exits(42, "")?;
    rig.ibkit("run echo --help --json -- x")?.prints("--help --json -- x")?;
    rig.ibkit("run no-such-program")?.exits(127, "cannot run no-such-program: No such file")?;
    rig.ibkit("run /etc/passwd")?.exits(126, "cannot run /etc/passwd: Permission denied")?;

    let waiting = "exec 3<>/dev/infiniband/rdma_cm; echo ready; while sleep 0.01; do :; done";
    for signal in [Signal::SIGTERM, Signal::SIGPIPE, Signal::SIGKILL] {
        let job = rig.script(waiting)?.showing("ready")?;
        job.signal(signal)?;
        assert_eq!(job.ended()?.0.signal(), Some(signal as i32));
    }
    rig.script("trap '' PIPE; ./ibkit run sh -c 'kill -PIPE $$; echo ignored'")?
        .prints("ignored")?;
    let job = rig.script(&format!("trap 'exit 7' USR1; {waiting}"))?.showing("ready")?;
    job.signal(Signal::SIGUSR1)?;
    job.exits(7, "").map(drop)
}

#[test]
fn a_script_and_its_children_have_the_device() -> Result<()> {
    require!(rig::stock(&["rping"]), Ok(()));
    let script = "
        cd /sys/class/infiniband
        for port in */ports/*; do read state <$port/state; echo $port $state $(cat $port/rate); done
        ls /dev/infiniband | xargs
        find ../infiniband_verbs/*/ -name ibdev -exec cat {} +
        cd \"$OLDPWD\"
        IBKIT_TRACE=$PWD/trace rping -s -a 127.0.0.1 &
        until grep -qs LISTEN trace; do sleep 0.01; done
        env rping -c -a 127.0.0.1 -C 1 -S 30 -V -v | cut -c-22
        wait $!
    ";
    let output = Rig::new()?.script(script)?.prints("ping data: rdma-ping-0\n")?;
    let start = "soft0/ports/1 4: ACTIVE 100 Gb/sec (4X EDR)\nrdma_cm uat uverbs0\nsoft0\n";
    assert!(output.starts_with(start), "{output}");
    Ok(())
}

/// To it, the device is the kernel's, and it reaches that through stock libibverbs.
#[test]
fn the_conformance_suite_passes_through_the_hooks() -> Result<()> {
    require!(rig::stock(&[]), Ok(()));
    Rig::new()?.ibkit("run ./ibkit check --provider rdmacore")?.prints(" 0 failed").map(drop)
}

#[test]
fn a_static_or_setuid_program_is_told_why_it_cannot_work() -> Result<()> {
    require!(ibkit_testing::needs::program("cc"), Ok(()));
    let rig = Rig::new()?;
    for flag in ["-static", "-static-pie"] {
        rig.compile("confine", flag)?;
        let why = "./confine cannot use the embedded device: it is statically linked";
        rig.ibkit("run ./confine true")?.exits(1, why)?;
    }
    fs::write(rig.path("script"), "#! ./confine true\n")?;
    fs::set_permissions(rig.path("script"), Permissions::from_mode(0o755))?;
    rig.ibkit("run ./script")?.exits(1, "statically linked")?;

    let setuid = rig.setuid_program()?;
    rig.ibkit(&format!("run {} --version", setuid.display()))?.exits(1, "it is setuid").map(drop)
}

#[test]
fn the_object_is_found_beside_the_command() -> Result<()> {
    let rig = Rig::with_prefix("ibkit run ")?;
    rig.ibkit("run cat /sys/class/infiniband_verbs/uverbs0/ibdev")?.prints("soft0\n")?;
    let misnamed = "IBKIT_FABRIC=$(printf %070d 0) cat /dev/infiniband/uverbs0";
    rig.script(misnamed)?.exits(1, "ibkit run: a fabric's name has 1 to 64 bytes")?;
    if cfg!(target_arch = "x86_64") {
        rig.script("./ibkit-preload")?.exits(2, "ibkit-preload is a library")?;
    }
    fs::remove_file(rig.path("ibkit-preload"))?;
    rig.ibkit("run true")?.exits(1, "ibkit-preload is missing").map(drop)
}

#[test]
fn a_limit_that_is_in_the_way_is_named() -> Result<()> {
    let rig = Rig::new()?;
    for (option, limits) in [('u', 1..8), ('n', 8..13), ('f', 1000..1001)] {
        for limit in limits {
            let perf = format!("unset LD_PRELOAD; ulimit -{option} {limit}; exec ./ibkit perf");
            rig.start(["run", "bash", "-c", &perf])?.exits(1, &format!("`ulimit -{option}"))?;
        }
    }
    Ok(())
}
