//! The command as it is deployed: between two hosts, and as one static file.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use ibkit_testing::guest::{self, Command, Guest};
use ibkit_testing::kernel::Kernel;
use ibkit_testing::process::{Run, cargo};
use ibkit_testing::{cache, needs, require};
use serde_json::Value;

const IBKIT: &str = env!("CARGO_BIN_EXE_ibkit");
const KERNEL: Kernel = Kernel::V6_12;
/// The guests' own target. Naming it keeps the flag from the procedural macros.
const TARGET: &str = "x86_64-unknown-linux-gnu";

fn json(command: Command<'_>) -> Result<Value> {
    let command = command.arg("--json").timeout(Duration::from_secs(600));
    Ok(serde_json::from_str(&command.read()?)?)
}

#[test]
fn perf_between_two_guests_is_verified() -> Result<()> {
    require!(guest::available(KERNEL), Ok(()));
    let [server, client] = Guest::builder(KERNEL).boot_pair()?;
    let address = format!("{}:18515", server.address());

    // Several packets with a short last one, and each provider at each end.
    for (follower, leader) in [("rxe", "rdmacore"), ("rdmacore", "rxe")] {
        let listen = ["perf", "--listen", &address, "--provider", follower];
        let mut listening = server.command(IBKIT).args(listen).user(1000).spawn()?;
        listening.wait_for_port(18515)?;
        let connect = ["perf", "--connect", &address, "--provider", leader];
        let connecting = client.command(IBKIT).args(connect).user(1000);
        let report = json(connecting.args(["--size", "5000", "--iters", "20"]))?;
        listening.read()?;

        assert_eq!([&report["device"], &report["provider"]], ["rxe0", leader]);
        let results = report["results"].as_array().unwrap();
        let mut tests: Vec<_> = results.iter().map(|it| it["test"].as_str().unwrap()).collect();
        tests.sort_unstable();
        let all = "atomic-lat read-bw read-lat send-bw send-lat write-bw write-lat";
        assert_eq!(tests.join(" "), all);
        assert!(results.iter().all(|it| it["verified"] == true), "{report}");
    }
    // The payloads crossed the link: two runs of six tests each move 20 messages one way or the
    // other.
    let counted = |way| -> Result<u64> {
        let file = format!("/sys/class/net/{}/statistics/{way}_bytes", guest::NETDEV);
        Ok(server.command("cat").arg(file).read()?.trim().parse()?)
    };
    assert!(counted("rx")? + counted("tx")? > 2 * 6 * 20 * 5000);
    Ok(())
}

fn static_build() -> Result<PathBuf> {
    let directory = cache::path("static");
    cargo(["build", "--package", "ibkit-cli", "--bin", "ibkit", "--target", TARGET])
        .arg("--target-dir")
        .arg(&directory)
        .env("CARGO_ENCODED_RUSTFLAGS", "-Ctarget-feature=+crt-static")
        .env("CARGO_PROFILE_DEV_DEBUG", "false")
        .env("CARGO_INCREMENTAL", "0")
        .read()?;
    Ok(directory.join(TARGET).join("debug/ibkit").canonicalize()?)
}

/// Runs `program` with no shared library in sight.
fn bare<'g>(guest: &'g Guest, program: &Path) -> Command<'g> {
    let script = r#"mount -t tmpfs none /usr/lib && exec "$0" "$@""#;
    guest.command("unshare").args(["--mount", "sh", "-c", script]).arg(program)
}

#[test]
fn a_static_ibkit_passes_check_on_rxe() -> Result<()> {
    // It compiles everything a second time.
    require!(needs::long().and_then(|()| guest::available(KERNEL)), Ok(()));
    let ibkit = static_build()?;
    let guest = Guest::builder(KERNEL).share(&ibkit).boot()?;
    let dynamic = bare(&guest, Path::new(IBKIT)).arg("--version").output()?;
    ensure!(!dynamic.status.success(), "shared libraries are still within reach");

    let report = json(bare(&guest, &ibkit).arg("check"))?;
    assert_eq!([&report["device"], &report["provider"]], ["rxe0", "rxe"]);
    assert_eq!(report["failed"], 0);
    assert!(report["passed"].as_u64() > Some(100), "{report}");

    let forced = guest.command(&ibkit).args(["check", "--provider", "rdmacore"]).output()?;
    let error = String::from_utf8_lossy(&forced.stderr);
    assert_eq!(forced.status.code(), Some(1), "{error}");
    assert!(error.contains("statically linked"), "{error}");
    Ok(())
}
