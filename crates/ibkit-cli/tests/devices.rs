//! Naming a device and its port on the command line, and what `ibkit devices` says of them.

use std::process::{Command, Output};

use anyhow::{Context, Result};
use ibkit::{Guid, Lid, LinkLayer, PhysState, PortState, Rate};
use ibkit_testing::guest::{self, Guest};
use ibkit_testing::kernel::Kernel;
use ibkit_testing::process::Run;
use ibkit_testing::subnet::{self, Subnet};
use ibkit_testing::{needs, require};
use serde_json::{Value, json};

const IBKIT: &str = env!("CARGO_BIN_EXE_ibkit");

fn ibkit(device: &str, args: &str) -> Output {
    let mut command = Command::new(IBKIT);
    command.env("IBKIT_FABRIC", format!("named-ports-{}", std::process::id()));
    command.args(["--device", device]).args(args.split(' ')).output().unwrap()
}

#[test]
fn every_command_takes_a_port_with_the_devices_name() {
    for args in ["devices", "resolve 127.0.0.1", "perf --iters 10", "check srq/", "run -- true"] {
        let output = ibkit("soft0:1", args);
        assert!(output.status.success(), "{args}: {output:?}");
    }
    for args in ["resolve 127.0.0.1", "perf", "check", "ping 127.0.0.1:7174"] {
        let output = ibkit("soft0:2", args);
        let text = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && text.contains("soft0 has no port 2"), "{args}: {text}");
    }
}

/// What follows the first `label:` in a tool's output.
fn field<'a>(text: &'a str, label: &str) -> Result<&'a str> {
    let value = text.lines().find_map(|line| line.trim().strip_prefix(label)?.strip_prefix(':'));
    value.map(str::trim).with_context(|| format!("no {label} in {text}"))
}

/// Compares the first device of `devices --json` with a tool that has these labels.
fn same_as(
    json: &str,
    tool: &str,
    [guid, state, physical, lid, sm, link]: [&str; 6],
) -> Result<Value> {
    let device = serde_json::from_str::<Value>(json)?[0].take();
    let port = &device["ports"][0];
    assert_eq!(device["node_guid"], json!(field(tool, guid)?.parse::<Guid>()?));
    assert_eq!(
        port["state"].as_str().map(str::parse),
        Some(Ok(field(tool, state)?.parse::<PortState>()?))
    );
    assert_eq!(port["physical_state"], json!(field(tool, physical)?.parse::<PhysState>()?));
    assert_eq!(port["lid"], json!(field(tool, lid)?.parse::<Lid>()?));
    assert_eq!(port["sm_lid"], json!(field(tool, sm)?.parse::<Lid>()?));
    assert_eq!(port["link_layer"], json!(field(tool, link)?.parse::<LinkLayer>()?));
    Ok(device)
}

fn same_as_ibstat(json: &str, ibstat: &str) -> Result<Value> {
    let labels = ["Node GUID", "State", "Physical state", "Base lid", "SM lid", "Link layer"];
    let device = same_as(json, ibstat, labels)?;
    assert_eq!(device["firmware"].as_str().unwrap_or(""), field(ibstat, "Firmware version")?);
    let rate: Rate = field(ibstat, "Rate")?.parse()?;
    assert_eq!(device["ports"][0]["rate_mbps"], json!(rate.mbps()));
    assert!(device["problem"].as_str().is_some_and(|it| it.contains("modprobe ib_uverbs")));
    Ok(device)
}

/// The simulator's sysfs is that of an InfiniBand adapter without uverbs.
#[test]
fn without_uverbs_a_port_is_as_in_ibstat_before_and_after_the_manager_starts() -> Result<()> {
    require!(subnet::available(), Ok(()));
    let check = |subnet: &Subnet, words: &str| {
        let devices = || subnet.command("gamma", IBKIT);
        let json = devices()?.args(["devices", "--json"]).read()?;
        same_as_ibstat(&json, &subnet.stock("gamma", "ibstat")?.read()?)?;
        let text = devices()?.arg("devices").read()?;
        assert!(text.contains("  firmware 1\n") && text.contains(words), "{text}");
        anyhow::Ok(())
    };
    let mut subnet = Subnet::unmanaged()?;
    check(&subnet, "physical state LinkUp, no SM\n")?;
    subnet.start_manager()?;
    check(&subnet, "physical state LinkUp, SM LID 4\n")
}

#[test]
fn on_soft_roce_a_port_is_as_in_ibv_devinfo_and_without_uverbs_as_in_ibstat() -> Result<()> {
    require!(needs::program("ibstat").and_then(|_| needs::program("ibv_devinfo")), Ok(()));
    require!(guest::available(Kernel::V6_12), Ok(()));
    let guest = Guest::builder(Kernel::V6_12).boot()?;
    let shell = |script| guest.command("sh").args(["-ec", script]).read();
    let devices = || guest.command(IBKIT).args(["devices", "--json"]).read();

    let devinfo = shell("ibv_devinfo -v")?;
    let labels = ["node_guid", "state", "phys_state", "port_lid", "sm_lid", "link_layer"];
    let device = same_as(&devices()?, &devinfo, labels)?;
    assert_eq!(device["firmware"], field(&devinfo, "fw_ver")?);

    // rxe needs the module, so its directory is hidden instead.
    shell("mount -t tmpfs none /sys/class/infiniband_verbs; ip link set eth0 down")?;
    let device = same_as_ibstat(&devices()?, &shell("ibstat")?)?;
    assert_eq!(device["ports"][0]["physical_state"], "Disabled");
    Ok(())
}
