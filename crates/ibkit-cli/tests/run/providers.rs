//! Other builds of rdma-core than Debian's as it is installed.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Result, ensure};
use ibkit_testing::needs::Missing;
use ibkit_testing::{conda, require};

use crate::rig::{self, Rig};
use crate::stock;

const PROGRAMS: [&str; 5] = ["ibv_devinfo", "rping", "ib_send_bw", "stdbuf", "unshare"];

fn drives_the_device(rig: &Rig) -> Result<()> {
    stock::devinfo_and_asyncwatch(rig)?;
    stock::pingpongs(rig)?;
    stock::connection_manager(rig)?;
    stock::multicast(rig)?;
    // It is linked to a provider, which makes libibverbs look at the device before it loads others.
    let [server, client] = rig::over_tcp(rig, ["", ""], "ib_read_bw -F -n 30")?;
    let output = client.prints("65536")?;
    ensure!(!output.contains("ibkit run:"), "{output}");
    server.prints("soft0").map(drop)
}

#[test]
fn conda_forges_newest_drives_the_device() -> Result<()> {
    require!(ibkit_testing::needs::slow(), Ok(()));
    require!(rig::stock(&PROGRAMS).and_then(|()| conda::rdma_core_available()), Ok(()));
    let prefix = conda::rdma_core()?.display().to_string();
    let variables =
        [format!("PATH={prefix}/bin:/usr/bin"), format!("LD_LIBRARY_PATH={prefix}/lib")];
    // The cache may lie where only this user can reach it.
    let rig = Rig::new()?.keeping_user().launched_by(["env", &variables[0], &variables[1]]);
    let provider = format!("calling init: {prefix}/lib/libibverbs/libipathverbs-rdmav");
    rig.script("LD_DEBUG=libs ibv_devices")?.prints(&provider)?;
    drives_the_device(&rig)
}

fn provider_directory() -> PathBuf {
    format!("/usr/lib/{}-linux-gnu/libibverbs", std::env::consts::ARCH).into()
}

fn can_hide_providers() -> Result<(), Missing> {
    rig::stock(&PROGRAMS)?;
    ibkit_testing::needs::file(provider_directory())?;
    let works = Command::new("unshare").args(["-rm", "true"]).status().is_ok_and(|it| it.success());
    works.then_some(()).ok_or(Missing::new("mount namespaces"))
}

/// One whose programs find only this one of Debian's providers installed.
fn with_only(provider: &str) -> Result<Rig> {
    let (rig, mut mounts) = (Rig::new()?, String::new());
    for (name, directory) in [("lib", provider_directory()), ("etc", "/etc/libibverbs.d".into())] {
        fs::create_dir(rig.path(name))?;
        for file in fs::read_dir(&directory)? {
            let file = file?;
            if file.file_name().to_string_lossy().contains(provider) {
                fs::copy(file.path(), rig.path(name).join(file.file_name()))?;
            }
        }
        mounts += &format!("mount --bind {name} {}; ", directory.display());
    }
    let script = mounts + "exec \"$@\"";
    Ok(rig.keeping_user().launched_by(["unshare", "-rm", "sh", "-ec", &script, "sh"]))
}

#[test]
fn the_hfi1_provider_does_where_there_is_no_ipath_as_on_rhel() -> Result<()> {
    require!(ibkit_testing::needs::slow(), Ok(()));
    require!(can_hide_providers(), Ok(()));
    drives_the_device(&with_only("hfi1verbs")?)
}

#[test]
fn with_neither_provider_the_program_is_told_what_to_install() -> Result<()> {
    require!(can_hide_providers(), Ok(()));
    let rig = with_only("rxe")?;
    let output = rig.ibkit("run ibv_devinfo")?.exits(255, "No IB devices found")?;
    for part in ["neither its ipathverbs nor its hfi1verbs provider", "install ibverbs-providers"] {
        ensure!(output.matches(part).count() == 1, "{output}");
    }
    let output = rig.ibkit("run --model connectx ibv_devinfo")?.exits(255, "No IB devices")?;
    ensure!(
        output.matches("has no mlx5 provider, so it cannot drive soft0").count() == 1,
        "{output}"
    );
    // A program that does without libibverbs needs neither.
    let output = rig.ibkit("run ./ibkit devices")?.prints("soft0")?;
    ensure!(!output.contains("neither"), "{output}");
    Ok(())
}
