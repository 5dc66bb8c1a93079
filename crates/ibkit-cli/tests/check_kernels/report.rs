//! Running `ibkit check` in a guest, and judging its report.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use ibkit_testing::guest::{Command, Guest};
use serde_json::Value;

pub(crate) const IBKIT: &str = env!("CARGO_BIN_EXE_ibkit");

/// The command for one device through one provider.
pub(crate) fn check<'g>(guest: &'g Guest, device: &str, provider: &str) -> Command<'g> {
    guest.command(IBKIT).args(["check", "--json", "--device", device, "--provider", provider])
}

/// The same through the rdma-core under `prefix`, with proof that it is the one in use.
pub(crate) fn check_with<'g>(guest: &'g Guest, device: &str, prefix: &Path) -> Result<Command<'g>> {
    let command = check(guest, device, "rdmacore").env("LD_LIBRARY_PATH", prefix.join("lib"));
    let trace = command.clone().arg("success/read").env("LD_DEBUG", "libs").output()?.stderr;
    let trace = String::from_utf8_lossy(&trace);
    let loaded = trace.lines().filter_map(|line| Some(line.split_once("calling init: ")?.1));
    let loaded: Vec<_> = loaded.filter(|path| path.contains("libibverbs")).collect();
    let is_its_own = |path: &&str| Path::new(path).starts_with(prefix);
    ensure!(loaded.len() > 1 && loaded.iter().all(is_its_own), "it loaded {loaded:?}");
    Ok(command)
}

pub(crate) struct Report(pub(crate) Value);

impl Report {
    pub(crate) fn of(command: Command<'_>) -> Result<Self> {
        let output = command.output()?;
        let report = serde_json::from_slice(&output.stdout);
        let report = Self(report.context(String::from_utf8_lossy(&output.stderr).into_owned())?);
        assert_eq!(output.status.code(), Some(i32::from(report.0["failed"] != 0)));
        let [passed, failed, skipped] = ["passed", "failed", "skipped"].map(|key| &report.0[key]);
        println!("{}: passed {passed}, failed {failed}, skipped {skipped}", report.title());
        Ok(report)
    }

    fn title(&self) -> String {
        let [device, provider, kernel] = ["device", "provider", "kernel"].map(|key| &self.0[key]);
        format!("{} through {} on {}", text(device), text(provider), text(kernel))
    }

    fn cases(&self) -> &[Value] {
        self.0["cases"].as_array().expect("a report has cases")
    }

    /// Fails unless every case has passed, but those whose names have one of `lacks`, which must
    /// have been skipped.
    pub(crate) fn passes_without(&self, lacks: &[&str]) -> Result<()> {
        let fault = |case: &Value| {
            let [name, status, reason] = ["name", "status", "reason"].map(|key| text(&case[key]));
            let is_lacking = lacks.iter().any(|it| name.contains(it));
            let expected = if is_lacking { "skipped" } else { "passed" };
            (status != expected).then(|| format!("{name} {status}: {reason}"))
        };
        let faults: Vec<_> = self.cases().iter().filter_map(fault).collect();
        ensure!(faults.is_empty(), "{}:\n{}", self.title(), faults.join("\n"));
        Ok(())
    }

    pub(crate) fn failures(&self) -> Vec<&str> {
        let failed = self.cases().iter().filter(|case| case["status"] == "failed");
        failed.map(|case| text(&case["name"])).collect()
    }

    /// The departures that this case has seen.
    pub(crate) fn departures(&self, name: &str) -> Vec<&str> {
        let case = self.cases().iter().find(|case| case["name"] == name).expect(name);
        case["departures"].as_array().expect("a case has departures").iter().map(text).collect()
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
