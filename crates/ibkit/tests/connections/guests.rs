//! The tests that suit any device again, on Soft-RoCE and on Soft-iWARP, and those that need a
//! kernel or a second host.

use std::env;
use std::time::Instant;

use anyhow::{Result, ensure};
use ibkit_testing::guest::{self, Builder, Guest};
use ibkit_testing::kernel::Kernel;

use super::{Duration, ErrorKind, IN_GUEST, Options, PATIENCE, fails, thread};

const ON_ANY_DEVICE: [&str; 9] = [
    "by_gid::only_infiniband",
    "by_hand::",
    "counters::",
    "domains::",
    "endings::",
    "failures::",
    "futures::",
    "order::",
    "setup::",
];
/// siw has no atomics and no immediate data, and connects no queue pair that does not exist.
const NOT_ON_SIW: [&str; 4] = [
    "many_more_operations",
    "a_cancelled_receive_changes",
    "a_peer_that_stalls",
    "requests_beyond_the_backlog",
];
const PORT: u16 = 7471;

#[test]
fn on_soft_roce() -> Result<()> {
    if let Ok(part) = env::var(IN_GUEST) {
        return play(&part);
    }
    ibkit_testing::require!(guest::available(Kernel::V6_12), Ok(()));
    run(&Guest::builder(Kernel::V6_12), &[])
}

#[test]
fn on_soft_iwarp() -> Result<()> {
    if let Ok(part) = env::var(IN_GUEST) {
        return play(&part);
    }
    ibkit_testing::require!(guest::siw_available(), Ok(()));
    run(&Guest::builder(Kernel::V6_12).siw(), &NOT_ON_SIW)
}

fn run(builder: &Builder, left_out: &[&str]) -> Result<()> {
    let readme = ibkit_testing::built::binary("ibkit-manual", "readme-on-adapter")?;
    let ([near, far], exe) = (&builder.boot_pair()?, env::current_exe()?);
    let test = thread::current().name().expect("libtest names its threads").to_owned();
    let part =
        |guest, part| Guest::command(guest, &exe).args(["--exact", &test]).env(IN_GUEST, part);
    let passed = |report: String| {
        ensure!(report.contains(" 1 passed"), "{report}");
        Ok(())
    };

    // The host vanishes while the other tests run, since it takes most of a minute to notice.
    let mut receiver = part(near, "receiver").args(["--nocapture"]).spawn()?;
    receiver.wait_for_port(PORT)?;
    let mut peer = part(far, "peer").args(["--nocapture"]).spawn()?;
    peer.wait_for_text("stopping")?;
    receiver.wait_for_text("still there")?;
    far.command("ip").args(["link", "set", guest::NETDEV, "down"]).read()?;

    let skips = left_out.iter().flat_map(|it| ["--skip", it]);
    let report = near.command(&exe).env(IN_GUEST, "").args(ON_ANY_DEVICE).args(skips).read()?;
    ensure!(ON_ANY_DEVICE.iter().all(|it| report.contains(&format!("test {it}"))), "{report}");
    near.command(readme).read()?;
    passed(part(near, "adapters").read()?)?;
    passed(receiver.read()?)?;

    let log = near.kernel_log()?;
    ensure!(!log.contains("BUG:"), "the kernel has logged a bug:\n{log}");
    Ok(())
}

fn play(part: &str) -> Result<()> {
    match part {
        "adapters" => super::adapters::all()?,
        "receiver" => notice_a_vanished_host()?,
        _ => {
            let (manager, options) = (super::manager()?, Options::new().timeout(PATIENCE));
            let _first = manager.connect(("192.0.2.1", PORT), &options)?;
            let _second = manager.connect(("192.0.2.1", PORT + 1), &options)?;
            println!("stopping");
            nix::sys::signal::raise(nix::sys::signal::SIGSTOP)?;
        }
    }
    Ok(())
}

/// The peer's program is stopped, so only its kernel answers.
fn notice_a_vanished_host() -> Result<()> {
    const SHORT: Duration = Duration::from_secs(6);
    let manager = super::manager()?;
    let mut strict = manager.listen(("192.0.2.1", PORT + 1), &Options::new().keepalive(SHORT))?;
    let mut by_default = manager.listen(("192.0.2.1", PORT), &Options::new())?.accept()?;
    let mut strict = strict.accept()?;
    fails(strict.recv.wait(SHORT * 3 / 2), ErrorKind::TimedOut, "no request completed");
    by_default.recv.post(by_default.pd().buffer(8)?)?;
    println!("still there");

    let start = Instant::now();
    fails(strict.recv.wait(PATIENCE), ErrorKind::Disconnected, "192.0.2.2, has not answered");
    assert!(by_default.ended().is_none());
    let left = Duration::from_secs(60).saturating_sub(start.elapsed());
    assert_eq!(by_default.recv.wait(left)?.finish().unwrap_err().into_inner().capacity(), 8);
    fails(by_default.recv.wait(PATIENCE), ErrorKind::Disconnected, "has not answered for 30");
    println!("noticed after {:?}", start.elapsed());
    Ok(())
}
