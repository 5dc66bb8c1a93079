//! Runs this binary again, to see a skip as a user sees it: from outside libtest's capture.

use std::env;
use std::process::{Command, Output};

use ibkit_testing::needs::Missing;

const CHILD: &str = "SKIPS_CHILD";

/// Returns `None` in the child, after it has skipped twice.
fn rerun(test: &str, strict: &str) -> Option<Output> {
    if env::var_os(CHILD).is_some() {
        ibkit_testing::needs::skip(&ibkit_testing::needs::file("/no/such/file").unwrap_err());
        ibkit_testing::require!(ibkit_testing::needs::program("no-such-program"), None);
        unreachable!("`require!` must return");
    }
    let mut child = Command::new(env::current_exe().unwrap());
    child.args(["--exact", test]);
    child.env(CHILD, "1").env(ibkit_testing::needs::STRICT, strict);
    Some(child.env_remove("RUST_TEST_NOCAPTURE").output().unwrap())
}

#[test]
fn skips_show() {
    let Some(child) = rerun("skips_show", "0") else {
        return;
    };
    let stderr = String::from_utf8_lossy(&child.stderr);
    assert!(child.status.success());
    assert!(stderr.contains("SKIPPED #1: skips_show needs the file /no/such/file"));
    assert!(stderr.contains("SKIPPED #2: skips_show needs the program `no-such-program`"));
    let read = Vec::from_iter(stderr.lines().filter_map(Missing::from_report));
    assert_eq!(read, ["the file /no/such/file", "the program `no-such-program`"].map(Missing::new));
}

#[test]
fn strict_skips_fail() {
    let Some(child) = rerun("strict_skips_fail", "1") else {
        return;
    };
    assert!(!child.status.success());
    assert!(String::from_utf8_lossy(&child.stdout).contains("needs the file /no/such/file"));
}
