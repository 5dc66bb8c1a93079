//! An adapter that the suite has never met: it passes while it is healthy, and only then.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use ibkit_testing::guest::{Guest, RXE};
use ibkit_testing::process::Run;

use crate::RXE_LACKS;
use crate::report::{Report, check};

/// What the stand-in lacks beyond rxe, and what is not tried on an unknown driver.
const LACKS: &[&str] = &["uc/", "state/sqd", "cq/overflow", "ud/over-mtu/raw"];

/// Builds `adapter.c`.
pub(crate) fn stand_in() -> Result<PathBuf> {
    let object = Path::new(env!("CARGO_TARGET_TMPDIR")).join("check-adapter.so");
    let mut cc = Command::new("cc");
    cc.args(["-Wall", "-Werror", "-shared", "-fPIC", "tests/check_kernels/adapter.c", "-o"]);
    cc.arg(&object).read()?;
    Ok(object)
}

pub(crate) fn is_judged_by_its_health(guest: &Guest, stand_in: &Path) -> Result<()> {
    let unknown = check(guest, RXE, "rdmacore").arg("--as-unknown");
    let adapter = unknown.clone().env("LD_PRELOAD", stand_in);

    let healthy = Report::of(adapter.clone())?;
    healthy.passes_without(&[RXE_LACKS, LACKS].concat())?;
    assert_eq!(healthy.0["driver"], "other");
    for (case, departure) in [
        ("success/send", "send-length-is-undefined"),
        ("receive-too-small/one-packet", "other-error-status"),
        ("qp-lacks-right/read", "qp-rights-are-ignored"),
        ("state/move-to-reset", "old-completion-is-removed"),
        ("state/destroy-with-work-pending", "old-completion-is-removed"),
        ("attribute/read-back", "timers-are-adjusted"),
        ("limit/granted-sizes", "rounded-sizes"),
        ("limit/send-queue-full", "unreported-slots"),
    ] {
        assert!(healthy.departures(case).contains(&departure), "{case} has not seen {departure}");
    }

    for (fault, case) in [
        ("denial-succeeds", "bad-rkey/read"),
        ("short-receive", "scatter-gather/send"),
        ("short-id", "success/read"),
        ("misplaced-write", "scatter-gather/write"),
        ("small-queue", "limit/granted-sizes"),
    ] {
        let broken = Report::of(adapter.clone().env("ADAPTER_FAULT", fault).arg(case))?;
        assert_eq!(broken.failures(), [case], "{fault}");
    }

    // A departure that loses a message is open only to the driver that is known for it.
    let case = "ud/high-bit-qkey";
    let is_literal = !Report::of(check(guest, RXE, "rxe").arg(case))?.departures(case).is_empty();
    assert_eq!(Report::of(unknown.arg(case))?.failures().len(), usize::from(is_literal));
    Ok(())
}
