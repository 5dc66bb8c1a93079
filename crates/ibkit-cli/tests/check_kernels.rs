//! `ibkit check` on rxe and rdmavt, through each provider. Each test is one boot.

use std::collections::BTreeSet;
use std::process::{Command, Output};
use std::thread;

use anyhow::{Context, Result};
use serde_json::Value;
use xtask::guest::{self, Guest, Loopback};
use xtask::kernel::Kernel;
use xtask::require;

const IBKIT: &str = env!("CARGO_BIN_EXE_ibkit");
/// The case that does nothing for a minute or two, and so runs beside the others.
const SLOW: &str = "cm/disconnect-ignored";

#[test]
fn every_device_passes_on_linux_6_1() -> Result<()> {
    every_device_passes(Kernel::V6_1)
}

#[test]
fn every_device_passes_on_linux_6_12() -> Result<()> {
    every_device_passes(Kernel::V6_12)
}

fn every_device_passes(kernel: Kernel) -> Result<()> {
    require!(guest::available(kernel), Ok(()));
    require!(xtask::needs::file("/etc/libibverbs.d/rxe.driver"), Ok(()));
    let guest = &Guest::builder(kernel).loopback(Loopback::ALL).boot()?;

    // Devices run side by side. One device's providers take turns, since they share its counters.
    let rdmavt = Loopback::ALL.map(|it| (it.device(), "ipath"));
    let reports = thread::scope(|scope| {
        let start = |(device, native)| {
            scope.spawn(move || [native, "rdmacore"].map(|it| check(guest, device, it)))
        };
        let slowly = |provider| {
            let args = ["check", "--json", "--slow", SLOW, "--provider", provider, "--device"];
            scope.spawn(move || match provider {
                "ipath" => Ok(Command::new(IBKIT).args(args).arg("soft0").output()?),
                _ => guest.command(IBKIT).args(args).arg(guest::RXE).output(),
            })
        };
        let slow = ["ipath", "rxe", "rdmacore"].map(slowly);
        let runs: Vec<_> = [(guest::RXE, "rxe")].into_iter().chain(rdmavt).map(start).collect();
        let reports = runs.into_iter().flat_map(|run| run.join().unwrap());
        let reports = reports.collect::<Result<Vec<_>>>()?;
        for run in slow {
            let output: Output = run.join().unwrap()?;
            let report: Value = serde_json::from_slice(&output.stdout)?;
            assert_eq!(report["passed"], 1, "{report:#}");
        }
        anyhow::Ok(reports)
    })?;

    let faults: Vec<_> = reports.iter().flat_map(faults).collect();
    assert!(faults.is_empty(), "{}", faults.join("\n"));
    assert!(reports.iter().all(|it| it["kernel"] == kernel.to_string()));

    let named = reports.iter().flat_map(|it| it["departures"].as_object());
    let named: BTreeSet<_> = named.flat_map(|it| it.keys().cloned()).collect();
    assert_eq!(named, documented_departures(kernel)?);

    let log = guest.kernel_log()?;
    assert!(!log.contains("BUG:"), "{log}");
    let refused = guest.command(IBKIT).args(["check", "--delayed"]).output()?;
    assert_eq!(refused.status.code(), Some(2), "--delayed on hardware");
    Ok(())
}

fn check(guest: &Guest, device: &str, provider: &str) -> Result<Value> {
    let args = ["check", "--json", "--device", device, "--provider", provider];
    let output = guest.command(IBKIT).args(args).output()?;
    let report: Value = serde_json::from_slice(&output.stdout)
        .with_context(|| format!("{args:?}: {}", String::from_utf8_lossy(&output.stderr)))?;
    assert_eq!([&report["device"], &report["provider"]], [device, provider]);
    assert_eq!(output.status.success(), report["failed"] == 0);
    let [kernel, passed, skipped] = ["kernel", "passed", "skipped"].map(|key| &report[key]);
    println!("{device} through {provider} on {kernel}: {passed} passed, {skipped} skipped");
    Ok(report)
}

/// The cases that failed, or were skipped although the device has what they need.
fn faults(report: &Value) -> Vec<String> {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let lacks: &[&str] = match report["driver"].as_str() {
        Some("rdmavt") => &["cm/", "inline/", "window/", "ud/wrong-qkey-is-counted"],
        _ => &[SLOW],
    };
    let (device, provider) = (text(&report["device"]), text(&report["provider"]));
    let fault = |case: &Value| {
        let [name, status, reason] = ["name", "status", "reason"].map(|key| text(&case[key]));
        let is_lacking = lacks.iter().any(|it| name.starts_with(it));
        let expected = if is_lacking { "skipped" } else { "passed" };
        (status != expected)
            .then(|| format!("{device} through {provider}: {name} {status}: {reason}"))
    };
    let cases = report["cases"].as_array().expect("a report has cases");
    cases.iter().filter_map(fault).collect()
}

/// The names in the manual's table whose row has this kernel.
fn documented_departures(kernel: Kernel) -> Result<BTreeSet<String>> {
    let manual = std::fs::read_to_string(xtask::process::workspace().join("docs/conformance.md"))?;
    let name = |row: &str| match row.split(" | ").collect::<Vec<_>>()[..] {
        [name, _, linux, _] if linux == "both" || linux == kernel.to_string() => {
            Some(name.strip_prefix("| `")?.trim_end_matches('`').into())
        }
        _ => None,
    };
    Ok(manual.lines().filter_map(name).collect())
}
