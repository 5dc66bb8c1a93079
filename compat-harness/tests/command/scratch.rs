//! Temporary files: a lack of room is named, and nothing is left behind.

use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::Stdio;
use std::time::{Duration, Instant};

use super::*;

#[test]
fn a_full_tmpdir_is_named() {
    let private = || {
        let mut unshare = Command::new("unshare");
        unshare.arg("-rm");
        unshare
    };
    let can_mount = private().arg("true").status().is_ok_and(|it| it.success());
    require!(libibverbs().and(can_mount.then_some(()).ok_or(Missing::new("a mount namespace"))));
    let dir = tempfile::tempdir().unwrap();
    // The harness itself is the first to find no room, or the assembler, or the linker.
    for room in ["nr_inodes=1", "size=4k", "size=256k", "size=400k"] {
        let script =
            r#"mount -t tmpfs -o $1 none "$TMPDIR"; "$0" check; echo "$?[$(ls -A "$TMPDIR")]""#;
        let mut check = private();
        check.args(["sh", "-c", script, env!("CARGO_BIN_EXE_compat-harness"), room]);
        let words = ["No space left on device", "set TMPDIR", "1[]"];
        assert_fails(check.env("TMPDIR", dir.path()), 0, &words);
    }
}

#[test]
fn a_signal_leaves_no_files_and_no_verdict() {
    let tools = tree("cc", "case $1 in -print*) exit 1; esac; : > \"$0.runs\"; sleep 5; exit 1");
    let (cc, runs) = (tools.path().join("cc"), tools.path().join("cc.runs"));
    // Ctrl-C goes to the compilers too, and `kill` to the harness alone.
    for (signal, group) in [(libc::SIGINT, "-"), (libc::SIGTERM, "")] {
        let dir = tempfile::tempdir().unwrap();
        let mut check = Command::new("env");
        check.args(["--default-signal", env!("CARGO_BIN_EXE_compat-harness"), "check"]);
        check.env("TMPDIR", dir.path()).env("CC", format!("sh {}", cc.display()));
        let child = check.process_group(0).stderr(Stdio::piped()).spawn().unwrap();
        let deadline = Instant::now() + Duration::from_secs(60);
        while fs::remove_file(&runs).is_err() || fs::read_dir(&dir).unwrap().count() == 0 {
            assert!(Instant::now() < deadline);
            std::thread::sleep(Duration::from_millis(5));
        }
        let kill = format!("kill -{signal} {group}{}", child.id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
        let output = child.wait_with_output().unwrap();
        assert_eq!((output.status.signal(), &*output.stderr), (Some(signal), &b""[..]));
        assert_eq!(fs::read_dir(&dir).unwrap().count(), 0);
    }
}
