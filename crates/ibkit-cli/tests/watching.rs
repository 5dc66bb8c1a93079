//! `ibkit devices` with hardware and with `--watch`, and `--log`.

use std::process::{Command, Output};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use ibkit_testing::guest::{self, Guest};
use ibkit_testing::kernel::Kernel;
use ibkit_testing::{needs, require};
use serde_json::{Value, json};

const IBKIT: &str = env!("CARGO_BIN_EXE_ibkit");

/// Makes a ConnectX in a PCIe slot that is too slow for it, and puts that in place of the kernel's devices.
const MADE_UP: &str = "
    function=/tmp/devices/pci0000:3a/0000:3a:00.0/0000:3b:00.0 port=/tmp/class/mlx5_0/ports/1
    mkdir -p $function $port/counters $port/hw_counters
    ln -s $function /tmp/class/mlx5_0/device
    cd $function
    echo 1 > numa_node; echo 16-31 > local_cpulist
    echo 8.0 GT/s PCIe > current_link_speed; echo 8 > current_link_width
    echo 16.0 GT/s PCIe > max_link_speed; echo 16 > max_link_width
    cd $port
    echo 4: ACTIVE > state; echo 10 > hw_counters/lifespan; echo 7 > hw_counters/out_of_buffer
    echo 0 > counters/port_xmit_data; echo 65534 > counters/symbol_error
    mount --bind /tmp/class /sys/class/infiniband";

fn ibkit(args: &str) -> Output {
    let mut command = Command::new(IBKIT);
    command.env("IBKIT_FABRIC", format!("watching-{}", std::process::id()));
    command.args(args.split(' ')).output().unwrap()
}

#[test]
fn a_watch_that_cannot_be_says_why() {
    for (args, status, words) in [
        ("devices -d soft0 --watch", 1, "soft0 is the embedded device, which has no port counters"),
        ("devices --model connectx --watch 0.1 --json", 1, "has no port counters"),
        ("devices -d soft0:2 --watch", 1, "soft0 has no port 2"),
        ("devices -d nothing --watch", 1, "no RDMA device named"),
        ("devices --watch 0", 2, "a positive number of seconds"),
        ("devices --watch -1", 2, "a positive number of seconds"),
        ("devices --watch --count 0", 2, "--count"),
        ("devices --count 3", 2, "--watch"),
        ("devices --log loud", 2, "debug"),
    ] {
        let output = ibkit(args);
        let is_right = String::from_utf8_lossy(&output.stderr).contains(words);
        assert!(is_right && output.stdout.is_empty(), "{args}: {output:?}");
        assert_eq!(output.status.code(), Some(status), "{args}");
    }
}

#[test]
fn events_go_to_standard_error_when_they_are_asked_for() -> Result<()> {
    for (option, is_shown) in [("", false), (" --log warn", false), (" --log INFO", true)] {
        let output = ibkit(&format!("devices -d soft0 --json{option}"));
        let listing: Value = serde_json::from_slice(&output.stdout)?;
        assert_eq!(listing[0].get("pci_address"), Some(&Value::Null));
        let events = String::from_utf8(output.stderr)?;
        assert_eq!(events.contains("opened the device device=soft0"), is_shown, "{events}");
    }
    Ok(())
}

#[test]
fn on_soft_roce_and_on_a_made_up_adapter() -> Result<()> {
    require!(needs::program("ib_write_bw").and_then(|_| guest::available(Kernel::V6_12)), Ok(()));
    let guest = Guest::builder(Kernel::V6_12).boot()?;
    rates_agree_with_iproute2(&guest)?;

    let mut watch = guest.command(IBKIT).args(["devices", "--watch", "0.1"]).spawn()?;
    watch.wait_for_text("rxe0:1 at ")?;
    guest.command("rdma").args(["link", "delete", "rxe0"]).read()?;
    watch.wait_for_text(", gone")?;
    watch.kill();

    guest.command("sh").args(["-ec", MADE_UP]).read()?;
    a_made_up_adapter_is_shown(&guest)
}

fn json_of(command: guest::Command<'_>) -> Result<Value> {
    Ok(serde_json::from_str(&command.read()?)?)
}

fn named<'a>(port: &'a Value, name: &str) -> Result<&'a Value> {
    let counters = port["counters"].as_array().context("no counters")?;
    counters.iter().find(|it| it["name"] == name).with_context(|| format!("no {name} in {port}"))
}

fn rates_agree_with_iproute2(guest: &Guest) -> Result<()> {
    let statistics = || {
        let links = json_of(guest.command("rdma").args(["-j", "statistic", "show"]))?;
        anyhow::Ok(links[0].as_object().context("no link")?.clone())
    };
    let stream = guest.command("ib_write_bw").args(["-F", "-x", "1", "-s", "1024", "-D", "600"]);
    let mut server = stream.clone().spawn()?;
    server.wait_for_port(18515)?;
    let client = stream.arg("localhost").spawn()?;
    let start = Instant::now();
    while statistics()?["sent_pkts"].as_u64() < Some(100) {
        ensure!(start.elapsed() < Duration::from_secs(120), "ib_write_bw sends nothing");
    }

    let before = statistics()?;
    let watch = guest.command(IBKIT).user(1000).args(["devices", "--watch", "0.5", "--json"]);
    let (reports, after) = (json_of(watch.args(["--count", "3"]))?, statistics()?);
    client.kill();
    server.kill();

    let reports = reports.as_array().filter(|it| it.len() == 3).context("not three reports")?;
    let port = |index: usize| &reports[index]["ports"][0];
    ensure!(port(0)["device"] == "rxe0" && port(0)["active"] == true, "{}", port(0));
    for (name, low) in before.iter().filter(|it| !["ifindex", "ifname", "port"].contains(&&**it.0))
    {
        let total = named(port(0), name)?["total"].as_u64();
        ensure!((low.as_u64()..=after[name].as_u64()).contains(&total), "{name} is {total:?}");
    }
    let sent = |index, field| anyhow::Ok(named(port(index), "sent_pkts")?[field].as_f64().unwrap());
    let time = |index: usize| reports[index]["seconds"].as_f64().unwrap();
    // A counter is read after its report's time, and before the next report's.
    let interval = (sent(1, "total")? - sent(0, "total")?) / sent(1, "per_second")?;
    ensure!(0.0 < interval && interval < time(2) - time(0), "{interval} s in {reports:?}");
    println!("{} packets a second over {interval:.3} s", sent(1, "per_second")?);
    Ok(())
}

fn a_made_up_adapter_is_shown(guest: &Guest) -> Result<()> {
    let devices = || guest.command(IBKIT).args(["devices", "-d", "mlx5_0"]);
    let text = devices().read()?;
    let place =
        "\n  PCI 0000:3b:00.0, 8 GT/s x8 (it can do 16 GT/s x16)\n  NUMA node 1, cores 16-31\n";
    ensure!(text.contains(place) && text.contains("unusable"), "{text}");
    let listing = &json_of(devices().arg("--json"))?[0];
    assert_eq!(
        (&listing["pci_address"], &listing["numa_node"]),
        (&json!("0000:3b:00.0"), &json!(1))
    );
    assert_eq!(listing["pcie_link"], json!({ "gt_per_second": 8.0, "lanes": 8 }));

    let mut watch = devices().args(["--watch", "0.1"]).spawn()?;
    watch.wait_for_text(", idle\n")?;
    // A rename never shows a file that is half written.
    let change = "cd /tmp/class/mlx5_0/ports/1; put() { echo $2 > new; mv new $1; }
        put counters/port_xmit_data 250000000; put counters/symbol_error 65535
        put hw_counters/out_of_buffer 0; put state '1: DOWN'";
    guest.command("sh").args(["-ec", change]).read()?;
    for words in ["b/s   1.00 GB in all\n", "saturated   65535 in all\n", "no rate   0 in all\n"] {
        watch.wait_for_text(words)?;
    }
    watch.wait_for_text(", not active\n")?;
    watch.kill();

    let port = &json_of(devices().args(["--watch", "0.1", "--json"]))?[0]["ports"][0];
    let expected = json!([
        { "name": "port_xmit_data", "directory": "counters", "unit": "bytes",
          "total": 1_000_000_000, "per_second": 0.0, "saturated": false },
        { "name": "symbol_error", "directory": "counters", "unit": "count",
          "total": 65535, "per_second": null, "saturated": true },
        { "name": "out_of_buffer", "directory": "hw_counters", "unit": "count",
          "total": 0, "per_second": 0.0, "saturated": false },
    ]);
    assert_eq!(port["counters"], expected);
    Ok(())
}
