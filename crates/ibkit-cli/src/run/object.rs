//! Finding the shared object, and naming it to the dynamic loader.

use std::env;
use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

const NAME: &str = "ibkit-preload";

/// Has `command` and its children load the object that lies beside this executable.
pub(super) fn preload(command: &mut Command) -> Result<()> {
    ensure!(
        cfg!(preload),
        "this build of ibkit cannot run programs: that takes one for 64-bit Linux that is linked \
         to a shared glibc, as `cargo install` makes by default"
    );
    let this = env::current_exe().context("cannot find ibkit's own file; is /proc mounted?")?;
    let directory = this.parent().context("ibkit's own file has no directory")?;
    if is_started_by_cargo_run() {
        build(directory)?;
    }
    let object = directory.join(NAME);
    ensure!(
        object.is_file(),
        "{} is missing; it is built and installed with ibkit, and must stay beside it",
        object.display()
    );
    let entries = ib_sys::preload::entries(object.as_os_str().as_bytes()).with_context(|| {
        format!("the loader cannot take the path {}; move ibkit", object.display())
    })?;
    for entry in entries {
        let list = env::var_os(entry.variable).unwrap_or_default();
        let longer = entry.appended_to(list.as_bytes());
        command.envs(longer.map(|parts| (entry.variable, OsString::from_vec(parts.concat()))));
    }
    Ok(())
}

/// `cargo test` sets the same variables, and one more; but it builds every binary.
fn is_started_by_cargo_run() -> bool {
    env::var_os("CARGO_MANIFEST_DIR").is_some_and(|it| it == env!("CARGO_MANIFEST_DIR"))
        && env::var_os("CARGO_BIN_EXE_ibkit").is_none()
}

/// `cargo run` builds only the binary that it runs, so the object may be missing or out of date.
fn build(directory: &Path) -> Result<()> {
    let (Some(cargo), Some(target), Some(profile)) =
        (env::var_os("CARGO"), directory.parent(), directory.file_name())
    else {
        return Ok(());
    };
    let mut build = Command::new(cargo);
    build.args(["build", "--quiet", "--bin", NAME, "--manifest-path", env!("CARGO_MANIFEST_PATH")]);
    build.arg("--profile").arg(if profile == "debug" { "dev".as_ref() } else { profile });
    let status = build.arg("--target-dir").arg(target).status().context("cannot run cargo")?;
    ensure!(status.success(), "cargo could not build {NAME}");
    Ok(())
}
