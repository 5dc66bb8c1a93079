//! `ibkit perf` on Soft-iWARP.

use anyhow::Result;
use ibkit_testing::guest::{self, Command, Guest};
use ibkit_testing::kernel::Kernel;
use ibkit_testing::require;
use serde_json::Value;

const IBKIT: &str = env!("CARGO_BIN_EXE_ibkit");

fn perf(guest: &Guest) -> Command<'_> {
    guest.command(IBKIT).args(["perf", "--json"]).user(1000)
}

/// Every test but the atomic's has run, with the right payloads.
fn is_verified(report: &str) -> Result<()> {
    let report: Value = serde_json::from_str(report)?;
    assert_eq!(report["device"], guest::SIW);
    let results = report["results"].as_array().unwrap();
    let tests: Vec<_> = results.iter().map(|it| it["test"].as_str().unwrap()).collect();
    assert_eq!(tests.join(" "), "send-lat send-bw write-lat write-bw read-lat read-bw");
    assert!(results.iter().all(|it| it["verified"] == true), "{report}");
    Ok(())
}

fn refusal(command: Command<'_>) -> Result<String> {
    let output = command.output()?;
    assert_eq!((output.status.code(), output.stdout.len()), (Some(1), 0), "{output:?}");
    Ok(String::from_utf8(output.stderr)?)
}

#[test]
fn every_test_runs_in_one_guest_and_between_two() -> Result<()> {
    require!(guest::siw_available(), Ok(()));
    let [server, client] = Guest::builder(Kernel::V6_12).siw().boot_pair()?;
    let address = format!("{}:18515", server.address());

    // Enough small messages to need new credits, and large ones that TCP holds for a while.
    let [small, large] = [["--size", "8", "--iters", "300"], ["--size", "300000", "--iters", "6"]];
    for args in [small, large] {
        is_verified(&perf(&server).args(args).read()?)?;

        let mut listening = perf(&server).args(["--listen", &address]).spawn()?;
        listening.wait_for_port(18515)?;
        is_verified(&perf(&client).args(["--connect", &address]).args(args).read()?)?;
        is_verified(&listening.read()?)?;
    }
    let counter = format!("/sys/class/net/{}/statistics/rx_bytes", guest::NETDEV);
    let received: u64 = server.command("cat").arg(counter).read()?.trim().parse()?;
    assert!(received > 4 * 6 * 300_000, "the payloads have not crossed the link");

    let errors = refusal(perf(&server).arg("atomic-lat"))?;
    assert!(errors.contains("siw0 has no atomics"), "{errors}");
    server.command("ip").args(["address", "flush", "dev", guest::NETDEV]).read()?;
    let errors = refusal(perf(&server))?;
    assert!(errors.contains("needs an IP address"), "{errors}");
    Ok(())
}
