//! The guests and the loopback module, judged by stock programs. Each test is one boot.

use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use std::{fs, io, thread};

use anyhow::Result;
use ibkit_testing::guest::{self, Guest, Loopback, TimedOut};
use ibkit_testing::kernel::Kernel;
use ibkit_testing::process::Run;
use ibkit_testing::require;

const NOBODY: u32 = 65534;

#[test]
fn stock_programs_pass_on_linux_6_1() -> Result<()> {
    stock_programs_pass(Kernel::V6_1)
}

#[test]
fn stock_programs_pass_on_linux_6_12() -> Result<()> {
    stock_programs_pass(Kernel::V6_12)
}

fn stock_programs_pass(kernel: Kernel) -> Result<()> {
    require!(guest::available(kernel), Ok(()));
    require!(ibkit_testing::needs::file("/usr/include/infiniband/verbs.h"), Ok(()));
    let datagrams = scratch(&format!("datagrams-{kernel}"))?.join("datagrams");
    let mut cc = Command::new("cc");
    cc.args(["-Wall", "-Werror", "tests/datagrams.c", "-libverbs", "-o"]);
    cc.arg(&datagrams).read()?;

    let builder = Guest::builder(kernel).loopback(Loopback::ALL);
    let guest = builder.share(&datagrams).boot()?;
    let release = guest.command("uname").arg("-r").read()?;
    assert!(release.starts_with(&format!("{kernel}.")), "{release}");

    for (device, provider, abi) in [
        (Loopback::Qib, "ipathverbs", "2"),
        (Loopback::Hfi1, "hfi1verbs", "2"),
        (Loopback::QibV1, "ipathverbs", "1"),
        (Loopback::Hfi1V1, "hfi1verbs", "1"),
    ] {
        let name = device.device();
        assert_eq!(provider_abi(&guest, name)?.trim(), abi);
        assert!(is_served_by(&guest, name, provider)?, "{name}: {provider}");
        guest.command(&datagrams).arg(name).user(NOBODY).read()?;
    }
    for transport in ["rc", "uc", "ud", "srq"] {
        pingpong(&guest, transport, Loopback::Qib.device())?;
    }
    pingpong(&guest, "rc", Loopback::Hfi1V1.device())?;
    pingpong(&guest, "rc", guest::RXE)?;

    guest.command("rmmod").arg("rvtlo").read()?;
    // The one warning of 6.1 is rdmavt's own, about a copy in rvt_post_send.
    let log = guest.kernel_log()?;
    let is_ours = |line: &str| line.contains("WARNING:") && !line.contains("rvt_post_send");
    assert!(!log.contains("BUG:") && !log.lines().any(is_ours), "{log}");
    Ok(())
}

fn provider_abi(guest: &Guest, device: &str) -> Result<String> {
    let script = r#"cd /sys/class/infiniband_verbs; cat "$(dirname "$(grep -lx "$0" */ibdev)")/abi_version""#;
    guest.command("sh").args(["-c", script, device]).read()
}

/// Whether the port is active in `ibv_devinfo` when libibverbs knows only of `provider`.
fn is_served_by(guest: &Guest, device: &str, provider: &str) -> Result<bool> {
    let script = r#"mount -t tmpfs none /etc/libibverbs.d && exec ibv_devinfo -d "$0""#;
    let devinfo = guest.command("unshare").args(["-m", "sh", "-c", script, device]);
    Ok(devinfo.env("IBV_DRIVERS", provider).read()?.contains("PORT_ACTIVE"))
}

fn pingpong(guest: &Guest, transport: &str, device: &str) -> Result<()> {
    let program = guest.command(format!("ibv_{transport}_pingpong"));
    let gid = if device == guest::RXE { "1" } else { "0" };
    let end = program.args(["-d", device, "-g", gid, "-n", "20", "--events", "--chk"]);
    let mut server = end.clone().spawn()?;
    server.wait_for_port(18515)?;
    for report in [end.arg("127.0.0.1").user(NOBODY).read()?, server.read()?] {
        assert!(report.contains("20 iters in"), "{report}");
        assert!(!report.contains("invalid data"), "{report}");
    }
    Ok(())
}

#[test]
fn commands_behave_as_processes() -> Result<()> {
    require!(guest::available(Kernel::V6_1), Ok(()));
    let guest = Guest::builder(Kernel::V6_1).without_rdma().boot()?;
    let shell = |script| guest.command("sh").args(["-c", script]);
    shell("test ! -e /sys/class/infiniband").read()?;
    shell("ip link add b0 type bond && ip link add m0 link eth0 type macvlan").read()?;
    assert_eq!(shell("cat /sys/class/net/bonding_masters").read()?.trim(), "b0");

    thread::scope(|scope| {
        for number in 1..=8 {
            let guest = &guest;
            scope.spawn(move || {
                let last = number * 5000;
                let expected: String = (1..=last).map(|n| format!("{n}\n")).collect();
                assert!(guest.command("seq").arg(last.to_string()).read().unwrap() == expected);
            });
        }
    });

    let ids = shell("id -u; id -G; grep CapEff /proc/self/status; touch /tmp/mine");
    assert_eq!(ids.user(1000).read()?, "1000\n1000\nCapEff:\t0000000000000000\n");
    assert!(shell("touch Cargo.toml").read().is_err(), "shares are read-only");
    assert_eq!(shell("sleep 1000 & echo left").read()?, "left\n");

    let mut sleeper = shell("echo asleep; sleep 1000").spawn()?;
    sleeper.wait_for_text("asleep")?;
    sleeper.kill();
    assert_eq!(sleeper.output()?.status.signal(), Some(9));

    let endless = shell("while :; do echo; done").timeout(Duration::from_millis(300));
    assert!(endless.output().unwrap_err().is::<TimedOut>());
    let absent = guest.command("no-such-program").output().unwrap_err();
    assert_eq!(absent.downcast_ref().map(io::Error::kind), Some(io::ErrorKind::NotFound));
    assert!(guest.command("echo").arg("a\0b").spawn().is_err());
    assert!(shell("exit 1").spawn()?.wait_for_port(1).is_err());

    let crash = shell("echo c > /proc/sysrq-trigger").output().unwrap_err();
    assert!(crash.to_string().contains("Kernel panic"), "{crash}");
    assert!(shell(":").output().is_err());
    Ok(())
}

#[test]
fn modules_are_refused_for_a_kernel_that_they_are_not_built_for() {
    let siw = Guest::builder(Kernel::V6_1).siw();
    let loopback = Guest::builder(Kernel::Newest).loopback([Loopback::Qib]);
    for (builder, cause) in [(siw, "only for Linux 6.12"), (loopback, "need Linux 6.1 or 6.12")] {
        let error = builder.boot().unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn the_newest_rdma_core_runs_on_its_own_libraries() -> Result<()> {
    require!(ibkit_testing::conda::rdma_core_available(), Ok(()));
    let prefix = ibkit_testing::conda::rdma_core()?;
    let libraries = Command::new("ldd").arg(prefix.join("bin/ibv_devinfo")).read()?;
    let own = format!("libibverbs.so.1 => {}/", prefix.display());
    assert!(libraries.contains(&own) && !libraries.contains("not found"), "{libraries}");
    Ok(())
}

#[test]
fn each_kernel_has_its_own_uapi_headers() -> Result<()> {
    // Linux 6.2 added the flush operation.
    for (kernel, has_flush) in [(Kernel::V6_1, false), (Kernel::V6_12, true)] {
        require!(kernel.available(), Ok(()));
        let include = kernel.uapi_headers()?;
        let verbs = fs::read_to_string(include.join("rdma/ib_user_verbs.h"))?;
        assert_eq!(verbs.contains("IB_UVERBS_WR_FLUSH"), has_flush);

        let mut cc = Command::new("cc");
        cc.args(["-fsyntax-only", "-xc", "-I"]).arg(&include);
        for header in ["ib_user_mad", "rdma_user_cm", "rdma_user_rxe", "rdma_netlink", "rvt-abi"] {
            cc.arg(include.join(format!("rdma/{header}.h")));
        }
        cc.read()?;
    }
    Ok(())
}

/// An empty directory.
fn scratch(name: &str) -> Result<PathBuf> {
    let directory = Path::new(env!("CARGO_TARGET_TMPDIR")).join("guests").join(name);
    let _ = fs::remove_dir_all(&directory);
    fs::create_dir_all(&directory)?;
    Ok(directory)
}
