//! `ibkit check` on the kernels' drivers, through each provider. Each test is one boot.
//!
//! Only a long run tries every combination. The sample has each kernel, each driver with each of its
//! providers, both of rdmavt's driver ids and ABIs, and both builds of rdma-core.

mod report;
mod unknown;

use std::path::PathBuf;
use std::process::Command;
use std::thread;

use anyhow::{Result, ensure};
use ibkit_testing::guest::{self, Guest, Loopback, RXE, SIW};
use ibkit_testing::kernel::Kernel;
use ibkit_testing::needs::{self, Missing};
use ibkit_testing::{conda, require};
use serde_json::Value;

use self::report::{IBKIT, Report, check, check_with};

/// The case that does nothing for a minute or two, and so runs beside the others, in a long run.
const SLOW: &str = "cm/disconnect-ignored";

// The cases that each driver must skip.
const RXE_LACKS: &[&str] = &[SLOW];
const RDMAVT_LACKS: &[&str] = &["cm/", "inline/", "window/", "ud/wrong-qkey-is-counted"];
const SIW_LACKS: &[&str] = &[
    // Unreliable transports.
    "uc/",
    "ud/",
    "multicast",
    "cm/lookup",
    "inline/datagram",
    "lifetime/drop-while-in-a-group",
    // Optional operations.
    "atomic",
    "fetch-add",
    "compare-swap",
    "immediate",
    "success/completion-flags",
    "scatter-gather/read",
    "window/",
    "resize",
    // InfiniBand's retries.
    "late-receive/",
    "three-retries",
    "seven-retries",
    "limit/send-queue-full",
    // States and attributes that a program sets.
    "attribute/",
    "qp-lacks-right/",
    "receive-in-rtr",
    "transitions",
    "state/move-to-reset",
    "state/sqd",
    // InfiniBand's handshake.
    "cm/client-gives-up",
    SLOW,
];

#[test]
fn rxe_and_rdmavt_pass_on_linux_6_1() -> Result<()> {
    require!(guest::available(Kernel::V6_1), Ok(()));
    let guest = Guest::builder(Kernel::V6_1).loopback(Loopback::ALL).boot()?;
    let sample = [(RXE, "rxe"), (Loopback::QibV1.device(), "ipath")];
    rxe_and_rdmavt_pass(&guest, &sample, || {
        let refused = guest.command(IBKIT).args(["check", "--delayed"]).output()?;
        assert_eq!(refused.status.code(), Some(2), "--delayed on hardware");
        Ok(())
    })
}

#[test]
fn rxe_and_rdmavt_pass_on_linux_6_12() -> Result<()> {
    require!(guest::available(Kernel::V6_12), Ok(()));
    let newest = require!(newest_rdma_core(), Ok(()))?;
    let guest = Guest::builder(Kernel::V6_12).loopback(Loopback::ALL).share(&newest).boot()?;
    let (qib, hfi1) = (Loopback::Qib.device(), Loopback::Hfi1.device());
    rxe_and_rdmavt_pass(&guest, &[(qib, "rdmacore"), (hfi1, "ipath")], || {
        Report::of(check_with(&guest, RXE, &newest)?)?.passes_without(RXE_LACKS)
    })
}

#[test]
fn rxe_and_an_unknown_adapter_pass_on_the_newest_linux() -> Result<()> {
    require!(guest::available(Kernel::Newest), Ok(()));
    require!(needs::file("/usr/include/infiniband/verbs.h"), Ok(()));
    let (newest, stand_in) = (require!(newest_rdma_core(), Ok(()))?, unknown::stand_in()?);
    let guest = Guest::builder(Kernel::Newest).share(&newest).share(&stand_in).boot()?;
    // The unknown adapter goes through `rdmacore` in any case.
    let mut commands = vec![check(&guest, RXE, "rxe")];
    if needs::is_long() {
        commands.extend([check(&guest, RXE, "rdmacore"), check_with(&guest, RXE, &newest)?]);
    }
    for command in commands {
        let report = Report::of(command)?;
        report.passes_without(RXE_LACKS)?;
        // Linux 6.12's rxe makes no-responder-event here, and this one has fixed that.
        assert_eq!(report.departures("bad-rkey/write"), [""; 0]);
    }
    unknown::is_judged_by_its_health(&guest, &stand_in)?;
    has_logged_no_bug(&guest)
}

#[test]
fn siw_passes_and_a_port_that_is_down_is_refused() -> Result<()> {
    require!(guest::siw_available(), Ok(()));
    let newest = require!(newest_rdma_core(), Ok(()))?;
    let guest = Guest::builder(Kernel::V6_12).siw().share(&newest).boot()?;
    let with_newest = needs::is_long().then(|| check_with(&guest, SIW, &newest)).transpose()?;
    for command in [check(&guest, SIW, "rdmacore")].into_iter().chain(with_newest) {
        let report = Report::of(command)?;
        report.passes_without(SIW_LACKS)?;
        assert_eq!(report.0["driver"], "siw");
    }

    guest.command("ip").args(["link", "set", guest::NETDEV, "down"]).read()?;
    let output = check(&guest, SIW, "rdmacore").output()?;
    let errors = String::from_utf8(output.stderr)?;
    assert_eq!((output.status.code(), output.stdout.len()), (Some(1), 0));
    assert!(errors.contains("port 1 of siw0 is DOWN"), "{errors}");
    has_logged_no_bug(&guest)
}

fn newest_rdma_core() -> Result<Result<PathBuf>, Missing> {
    conda::rdma_core_available().map(|()| conda::rdma_core())
}

/// Devices run side by side. One device's providers take turns, since they share its counters, and
/// on rxe `more` comes last. Each of the `sample` is a device with a provider.
fn rxe_and_rdmavt_pass(
    guest: &Guest,
    sample: &[(&str, &str)],
    more: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let providers = |of: &'static str, native: &'static str| {
        let is_chosen = move |it: &&str| needs::is_long() || sample.contains(&(of, it));
        [native, "rdmacore"].into_iter().filter(is_chosen)
    };
    let passes = |device, native, lacks| {
        providers(device, native).try_for_each(|provider| {
            let report = Report::of(check(guest, device, provider))?;
            assert_eq!([&report.0["device"], &report.0["provider"]], [device, provider]);
            report.passes_without(lacks)
        })
    };
    thread::scope(|scope| {
        let slowly = |provider| {
            let slow = check(guest, RXE, provider).args(["--slow", SLOW]);
            scope.spawn(|| Report::of(slow)?.passes_without(&[]))
        };
        let rdmavt = |it: Loopback| scope.spawn(move || passes(it.device(), "ipath", RDMAVT_LACKS));
        let mut runs = Vec::new();
        if needs::is_long() {
            runs.extend([slowly("rxe"), slowly("rdmacore"), scope.spawn(embedded_is_as_slow)]);
        }
        runs.extend(Loopback::ALL.map(rdmavt));
        passes(RXE, "rxe", RXE_LACKS).and_then(|()| more())?;
        runs.into_iter().try_for_each(|run| run.join().unwrap())
    })?;
    has_logged_no_bug(guest)
}

fn embedded_is_as_slow() -> Result<()> {
    let args = ["check", "--json", "--slow", SLOW, "--device", "soft0"];
    let report: Value = serde_json::from_slice(&Command::new(IBKIT).args(args).output()?.stdout)?;
    Report(report).passes_without(&[])
}

fn has_logged_no_bug(guest: &Guest) -> Result<()> {
    let log = guest.kernel_log()?;
    ensure!(!log.contains("BUG:"), "{log}");
    Ok(())
}
