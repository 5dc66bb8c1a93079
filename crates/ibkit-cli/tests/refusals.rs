//! `ibkit check` and `ibkit perf` where they cannot work: each gives one refusal, with the cause.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::{self, Command, Output};

use ibkit::soft::Fabric;
use nix::unistd::geteuid;

const IBKIT: &str = env!("CARGO_BIN_EXE_ibkit");
const PERF: &str = "perf --device soft0 send-lat --size 8 --iters 10";
const CHECK: &str = "check --device soft0 success/read";

fn fabric(test: &str) -> String {
    format!("refusals-{}-{test}", process::id())
}

/// Runs the command under each value of a limit, from the least, until it has enough.
fn names_the_limit(flag: char, least: u32, args: &str) {
    // The limit on processes does not bind root, so a user with no others runs a copy.
    let directory = tempfile::tempdir().unwrap();
    fs::set_permissions(&directory, Permissions::from_mode(0o755)).unwrap();
    let program = directory.path().join("ibkit");
    fs::hard_link(IBKIT, &program).or_else(|_| fs::copy(IBKIT, &program).map(drop)).unwrap();
    let user = if args == PERF { 61_001 } else { 61_002 } + u32::from(flag);

    for limit in least..least + 40 {
        let mut bash = Command::new("bash");
        bash.args(["-c", &format!("ulimit -{flag} {limit} && exec \"$0\" {args}")]).arg(&program);
        bash.env("IBKIT_FABRIC", fabric(&format!("{user}-{limit}"))).current_dir("/");
        if geteuid().is_root() {
            bash.uid(user).gid(user);
        }
        let output = bash.output().unwrap();
        if output.status.success() {
            return assert!(limit > least, "{args} needs no more than -{flag} {least}");
        }
        let said = [&output.stdout[..], &output.stderr].concat();
        let said = String::from_utf8_lossy(&said);
        let is_named = said.contains(&format!("ulimit -{flag}")) && !said.contains("panicked");
        assert!(output.status.code() == Some(1) && is_named, "-{flag} {limit}: {output:?}");
    }
    // An ordinary user's other processes count too.
    assert!(flag == 'u' && !geteuid().is_root(), "{args} never had enough");
}

#[track_caller]
fn is_one_refusal(output: Output, cause: &str) {
    let errors = String::from_utf8_lossy(&output.stderr);
    assert_eq!((output.status.code(), output.stdout.len()), (Some(1), 0), "{output:?}");
    assert!(errors.lines().count() == 1 && errors.contains(cause), "{errors}");
}

#[test]
fn too_few_threads_are_named() {
    names_the_limit('u', 1, PERF);
    names_the_limit('u', 1, CHECK);
}

#[test]
fn too_few_descriptors_are_named() {
    names_the_limit('n', 4, PERF);
    names_the_limit('n', 4, CHECK);
}

#[test]
fn a_limit_on_file_sizes_is_one_refusal() {
    for command in ["check", "perf"] {
        let script = format!("ulimit -f 100 && exec \"$0\" {command} --device soft0");
        let mut shell = Command::new("sh");
        shell.args(["-c", &script, IBKIT]).env("IBKIT_FABRIC", fabric("sizes"));
        is_one_refusal(shell.output().unwrap(), "ulimit -f");
    }
}

#[test]
fn a_port_that_is_down_is_one_refusal() {
    let (name, fabric) = (fabric("down"), Fabric::named(&fabric("down")).unwrap());
    let _member = fabric.device().open().unwrap();
    fabric.set_port_active(false).unwrap();
    let output = Command::new(IBKIT).args(PERF.split(' ')).env("IBKIT_FABRIC", name).output();
    is_one_refusal(output.unwrap(), "port 1 of soft0 is DOWN");
}

#[test]
fn the_port_is_the_one_named() {
    for args in [PERF, CHECK] {
        let run = |port| {
            let args = args.replace("soft0", &format!("soft0:{port}"));
            let mut ibkit = Command::new(IBKIT);
            ibkit.args(args.split(' ')).env("IBKIT_FABRIC", fabric("named")).output().unwrap()
        };
        assert!(run(1).status.success());
        is_one_refusal(run(2), "port 2");
    }
}
