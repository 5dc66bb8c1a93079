//! `cargo xtask guest`, as a user runs it.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use anyhow::Result;
use ibkit_testing::kernel::Kernel;
use ibkit_testing::{guest, require};

#[test]
fn the_command_line_keeps_arguments_outputs_and_status_apart() -> Result<()> {
    require!(guest::available(Kernel::V6_1), Ok(()));
    let directory = scratch("a b,c'd")?;
    let program = scratch("elsewhere")?.join("shell");
    fs::copy("/bin/sh", &program)?;
    let script = r#"printf '[%s]' "$@"; echo noise >/dev/kmsg; echo "$X" >&2; pwd >here; exit 42"#;
    let output = xtask_guest(&["--kernel", "6.1", "--env", "X=a=b", "--"])
        .current_dir(&directory)
        .arg(program)
        .args(["-c", script, "sh", "", "$(id) `id`;*", "'\"\\\n", "--", ":::"])
        .arg(OsStr::from_bytes(b"\xff\r"))
        .output()?;
    assert_eq!(String::from_utf8_lossy(&output.stderr), "a=b\n");
    assert_eq!(output.stdout, b"[][$(id) `id`;*]['\"\\\n][--][:::][\xff\r]");
    assert_eq!(output.status.code(), Some(42));
    let here = fs::read_to_string(directory.join("here"))?;
    assert_eq!(Path::new(here.trim_end()), directory.canonicalize()?);
    Ok(())
}

#[test]
fn stock_rping_crosses_two_guests() -> Result<()> {
    require!(guest::available(Kernel::V6_12), Ok(()));
    let Output { status, stdout, stderr } = xtask_guest(&["--pair", "--wait-port", "7174", "--"])
        .args(["rping", "-s", "-p", "7174", "-C", "3", ":::"])
        .args(["rping", "-c", "-p", "7174", "-C", "3", "-vV", "-a", "192.0.2.1"])
        .output()?;
    assert!(status.success(), "{}", String::from_utf8_lossy(&stderr));
    assert!(String::from_utf8(stdout)?.contains("ping data: rdma-ping-2:"));
    Ok(())
}

#[test]
fn bad_command_lines_are_refused_before_booting() -> Result<()> {
    for (args, status, message) in [
        (&["--", "no-such-program"][..], 127, "`no-such-program`"),
        (&["--pair", "--", "true", ":::"], 125, "two commands"),
        (&["--kernel", "5.4", "--", "true"], 2, "6.1, 6.12, newest"),
        (&["--siw", "--no-rdma", "--", "true"], 2, "cannot be used with"),
    ] {
        let output = xtask_guest(args).output()?;
        assert_eq!(output.status.code(), Some(status), "{args:?}");
        assert!(String::from_utf8(output.stderr)?.contains(message), "{args:?}");
    }
    Ok(())
}

fn xtask_guest(args: &[&str]) -> Command {
    let mut xtask = Command::new(env!("CARGO_BIN_EXE_xtask"));
    xtask.arg("guest").args(args);
    xtask
}

/// An empty directory.
fn scratch(name: &str) -> Result<PathBuf> {
    let directory = Path::new(env!("CARGO_TARGET_TMPDIR")).join("guests").join(name);
    let _ = fs::remove_dir_all(&directory);
    fs::create_dir_all(&directory)?;
    Ok(directory)
}
