//! `ibkit resolve` and `ibkit sa`: on the embedded device, under OpenSM, and between two guests.

use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use anyhow::Result;
use ibkit_testing::guest::{self, Guest};
use ibkit_testing::kernel::Kernel;
use ibkit_testing::process::Run;
use ibkit_testing::require;
use ibkit_testing::subnet::{self, Subnet};
use serde_json::{Value, json};

const IBKIT: &str = env!("CARGO_BIN_EXE_ibkit");

#[track_caller]
fn assert_fails(output: Output, status: i32, text: &str) {
    assert_ends(output, status, text, "");
}

#[track_caller]
fn assert_ends(output: Output, status: i32, text: &str, stdout: &str) {
    let error = String::from_utf8_lossy(&output.stderr);
    assert!(error.contains(text), "{error}");
    assert_eq!(String::from_utf8_lossy(&output.stdout).trim_end(), stdout);
    assert_eq!(output.status.code(), Some(status));
}

#[test]
fn the_embedded_device_reaches_this_machine_alone() -> Result<()> {
    let ibkit = |arguments: &str| {
        let mut command = Command::new(IBKIT);
        command.env("IBKIT_FABRIC", format!("addresses-{}", std::process::id()));
        command.args(["--device", "soft0"]).args(arguments.split(' '));
        command
    };
    let devices: Value = serde_json::from_str(&ibkit("devices --json").read()?)?;
    let route: Value = serde_json::from_str(&ibkit("resolve ::1 --json").read()?)?;
    let gid = |text: &Value| text.as_str().unwrap().parse::<ibkit::Gid>().unwrap();
    assert_eq!(gid(&route["dgid"]), gid(&devices[0]["ports"][0]["gids"][0]["gid"]));
    assert_eq!([&route["device"], &route["paths"][0]["dlid"]], [&json!("soft0"), &json!(1)]);
    assert!(ibkit("resolve 127.0.0.1").read()?.contains("by soft0 port 1"));
    let text = ibkit("resolve localhost --source 127.0.0.1").read()?;
    assert!(text.starts_with("localhost (127.0.0.1) from 127.0.0.1 by soft0 port 1"), "{text}");
    assert!(text.contains("\nSLID  DLID  SGID") && text.contains("\n1     1     fe80::"), "{text}");
    assert_ends(ibkit("resolve 203.0.113.254 --json").output()?, 1, "only this machine", "null");

    for (arguments, status, text) in [
        ("resolve 203.0.113.254", 1, "soft0 reaches only this machine"),
        ("resolve 224.0.0.1", 1, "not the address of one host"),
        ("resolve 127.1", 2, "invalid IP address"),
        ("resolve 0177.0.0.1", 2, "invalid IP address"),
        ("resolve localhost:7174", 2, "without a port"),
        ("sa link 0014", 2, "ambiguous LID"),
        ("sa path --dlid 65536", 2, "invalid LID"),
        ("resolve ::1 --timeout 0", 2, "positive number of seconds"),
        ("sa node", 1, "InfiniBand port"),
    ] {
        assert_fails(ibkit(arguments).output()?, status, text);
    }
    Ok(())
}

#[test]
fn opensm_answers_and_its_absence_is_explained() -> Result<()> {
    require!(subnet::available(), Ok(()));
    let mut subnet = Subnet::unmanaged()?;
    let output = subnet.command("alpha", IBKIT)?.args(["sa", "node"]).output()?;
    assert_fails(output, 1, "no subnet manager has set up ibsim0 port 1");

    subnet.start_manager()?;
    let ask = |host, arguments: &str| -> Result<Value> {
        let mut command = subnet.command(host, IBKIT)?;
        command.args(arguments.split(' ')).args(["--json", "--timeout", "60"]);
        Ok(serde_json::from_str(&command.read()?)?)
    };
    let record = &ask("gamma", "sa publish 2001:db8::7")?[0];
    let mut listed = ask("alpha", "sa service")?[0].take();
    // The simulator garbles a service's last 8 bytes.
    listed["data64"][1] = record["data64"][1].clone();
    assert_eq!(listed, *record);
    let route = ask("alpha", "resolve 2001:db8::7 --ats --paths 2 --multipath same-hca")?;
    let (path, gid) = (&route["paths"][0], &record["gid"]);
    assert_eq!((&route["dgid"], &path["dgid"]), (gid, gid));
    assert_ne!(path["sgid"], route["paths"][1]["sgid"]);
    let (slid, dlid) = (&path["slid"], &path["dlid"]);
    assert_eq!(ask("beta", &format!("sa path --slid {slid} --dlid {dlid}"))?, json!([path]));
    assert_eq!(ask("beta", &format!("sa node --lid {dlid}"))?[0]["node_desc"], "gamma");

    let broadcast = ask("beta", "sa mcmember")?[0]["mgid"].as_str().unwrap().to_owned();
    assert_eq!(ask("gamma", &format!("sa join {broadcast}"))?[0]["port_gid"], *gid);
    assert_eq!(ask("beta", "sa mcmember --sm-key 1")?[0]["port_gid"], *gid);

    assert_eq!(ask("gamma", &format!("sa leave {broadcast}"))?, json!([]));
    let members = subnet.command("beta", IBKIT)?.args(["sa", "mcmember", "--sm-key=1"]).output()?;
    assert_fails(members, 1, "no multicast group or member found");

    subnet.freeze_manager()?;
    for (arguments, text) in [("sa node", "did not answer"), ("resolve ::2:7 --ats", "no answer")] {
        let mut command = subnet.command("alpha", IBKIT)?;
        command.args(arguments.split(' ')).args(["--timeout", "0.3"]);
        assert_fails(command.output()?, 1, text);
    }
    Ok(())
}

#[test]
fn lists_have_a_row_a_record_and_finding_nothing_fails() -> Result<()> {
    require!(subnet::available(), Ok(()));
    let subnet = Subnet::start()?;
    let sa = |arguments: &str| -> Result<Command> {
        let mut command = subnet.command("alpha", IBKIT)?;
        command.args(["sa", "--timeout", "60"]).args(arguments.split(' '));
        Ok(command)
    };
    let json = |arguments: &str| -> Result<Vec<Value>> {
        Ok(serde_json::from_str(&sa(arguments)?.arg("--json").read()?)?)
    };
    // The counts are those of the topology. With an LMC of 2, a query by LID is for one path.
    for (arguments, count) in [
        ("node", 8),
        ("node beta", 2),
        ("node --name GAMMA", 1),
        ("portinfo", 16),
        ("portinfo left", 5),
        ("portinfo alpha --port-num 2", 1),
        ("link", 14),
        ("link right --to beta", 1),
        ("sminfo", 1),
        ("mcmember", 1),
        ("path --from gamma --to beta", 2),
    ] {
        let text = sa(arguments)?.read()?;
        let columns: Vec<_> = text.lines().map(|row| row.split_whitespace().count()).collect();
        assert_eq!(columns, vec![columns[0]; 1 + count], "{arguments}:\n{text}");
        assert_eq!(json(arguments)?.len(), count, "{arguments}");
    }
    assert_eq!(json("sminfo")?[0]["lid"], json("node manager")?[0]["lid"]);

    for (arguments, text) in [
        ("node nobody", "no node is named \"nobody\""),
        ("path --dlid nobody", "no node is named \"nobody\""),
        ("node 999", "no node found"),
        ("node beta --node-guid 1", "no node found"),
        ("portinfo 999", "no port found"),
        ("portinfo gamma --port-num 9", "no port found"),
        ("link alpha --to beta", "no link found"),
        ("link 999", "no link found"),
        ("path --dlid 999", "no path found"),
        ("path --dgid fe80::999", "no path found"),
        ("mcmember --mgid ff15::1", "no multicast group or member found"),
        ("service", "no service found"),
    ] {
        assert_fails(sa(arguments)?.output()?, 1, text);
        assert_ends(sa(arguments)?.arg("--json").output()?, 1, text, "[]");
    }
    Ok(())
}

#[test]
fn a_name_from_the_subnet_cannot_command_the_terminal() -> Result<()> {
    use ibkit::sa::{Client, PKey, Port, Record, ServiceRecord};

    subnet::on_host("gamma", |subnet| {
        let port = Port::find(None, None)?;
        let service = ServiceRecord::query().id(7.into()).gid(port.gid()).pkey(PKey::DEFAULT);
        let service = service.lease(ServiceRecord::FOREVER).name("\x1b[2J\n\u{9b}".parse()?);
        Client::open(&port)?.set(&service)?;
        for (option, shown) in [(None, r"\x1b[2J\x0a\xc2\x9b"), (Some("--json"), r"\\xc2\\x9b")] {
            let text =
                subnet.command("alpha", IBKIT)?.args(["sa", "service"]).args(option).read()?;
            assert!(text.contains(shown) && !text.contains(['\x1b', '\u{9b}']), "{text:?}");
        }
        Ok(())
    })
}

/// Builds the program that prints librdmacm's route.
fn oracle(name: &str) -> Result<PathBuf> {
    let oracle = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    Command::new("cc").args(["tests/rdma_route.c", "-lrdmacm", "-o"]).arg(&oracle).read()?;
    Ok(oracle)
}

/// Compares our route to `ends[0]`, from any `ends[1]`, with librdmacm's, and returns ours.
fn same_route(guest: &Guest, oracle: &Path, ends: &[&str]) -> Result<Value> {
    // Ours goes first, and without privilege, so that it has to find the neighbour itself.
    let ours = guest.command(IBKIT).args(["resolve", ends[0], "--json", "--timeout", "60"]);
    let ours = ours.args(ends.get(1).map(|source| format!("--source={source}")));
    let ours: Value = serde_json::from_str(&ours.user(1000).read()?)?;
    let theirs: Value = serde_json::from_str(&guest.command(oracle).args(ends).read()?)?;
    // librdmacm reads no GIDs where there is no path.
    let keys = ["device", "port", "sgid", "dgid"];
    for key in &keys[..if theirs["path"].is_null() { 2 } else { 4 }] {
        assert_eq!(ours[key], theirs[key], "{key} of {ends:?}");
    }
    for key in ["mtu", "hop_limit", "pkey"] {
        assert_eq!(ours["paths"][0][key], theirs["path"][key], "{key} of {ends:?}");
    }
    Ok(ours)
}

#[test]
fn on_siw_the_route_is_that_of_rdma_cm_and_has_no_path() -> Result<()> {
    require!(guest::siw_available(), Ok(()));
    require!(ibkit_testing::needs::file("/usr/include/rdma/rdma_cma.h"), Ok(()));
    let oracle = oracle("iwarp_route")?;
    let [near, far] = Guest::builder(Kernel::V6_12).siw().share(&oracle).boot_pair()?;
    near.command("ip").args(["route", "add", "198.51.100.0/24", "via", "192.0.2.2"]).read()?;
    let gid = |guest: &Guest| {
        let text = guest.command("cat").arg("/sys/class/infiniband/siw0/ports/1/gids/0").read();
        text.map(|it| json!(it.trim()))
    };
    for (ip, hop) in [("192.0.2.2", &far), ("198.51.100.7", &far), ("192.0.2.1", &near)] {
        let route = same_route(&near, &oracle, &[ip])?;
        assert_eq!([&route["sgid"], &route["dgid"]], [&gid(&near)?, &gid(hop)?]);
        assert_eq!(route["paths"], json!([]));
    }
    let resolve = |ip| near.command(IBKIT).args(["resolve", ip, "--timeout", "60"]);
    assert!(resolve("127.0.0.1").read()?.contains("has no paths"));
    assert_fails(resolve("192.0.2.99").output()?, 1, "192.0.2.99 does not answer on eth0");
    assert_fails(resolve("203.0.113.1").output()?, 1, "no IP route to 203.0.113.1");
    Ok(())
}

#[test]
fn on_rxe_the_route_is_that_of_rdma_cm() -> Result<()> {
    require!(guest::available(Kernel::V6_12), Ok(()));
    require!(ibkit_testing::needs::file("/usr/include/rdma/rdma_cma.h"), Ok(()));
    let oracle = oracle("rdma_route")?;
    let [near, far] = Guest::builder(Kernel::V6_12).share(&oracle).boot_pair()?;
    let shell = |guest: &Guest, script| guest.command("sh").args(["-ec", script]).read();
    shell(
        &far,
        "ip addr add 2001:db8::2/64 dev eth0 nodad; ip addr add fe80::2/64 dev eth0 nodad",
    )?;
    shell(
        &near,
        "ip addr add 2001:db8::1/64 dev eth0 nodad; ip addr add fe80::1/64 dev eth0 nodad
         ip route add 198.51.100.0/24 via 192.0.2.2
         ip link add plain type dummy; ip addr add 10.9.0.1/24 dev plain; ip link set plain up
         until grep -qs 2001:0db8 /sys/class/infiniband/rxe0/ports/1/gids/?; do sleep 0.1; done",
    )?;

    let resolve = |ip| near.command(IBKIT).args(["resolve", ip, "--json", "--timeout", "60"]);
    for ip in ["192.0.2.2", "2001:db8::2", "198.51.100.7", "192.0.2.1"] {
        same_route(&near, &oracle, &[ip])?;
    }
    let link_local: Value = serde_json::from_str(&resolve("fe80::2%eth0").read()?)?;
    assert_eq!(link_local["dgid"], "fe80:0000:0000:0000:0000:0000:0000:0002");

    for (ip, text) in [
        ("192.0.2.99", "192.0.2.99 does not answer on eth0"),
        ("10.9.0.2", "leaves by plain, where no RDMA port has the address 10.9.0.1"),
        ("203.0.113.1", "no IP route to 203.0.113.1"),
    ] {
        assert_ends(resolve(ip).output()?, 1, text, "null");
    }

    // No route leads to the first address of `far`. Names are looked up in this file alone.
    shell(
        &near,
        "printf '10.9.0.2 far\\n192.0.2.2 far\\n' > /tmp/hosts; mount --bind /tmp/hosts /etc/hosts
         echo hosts: files > /tmp/nsswitch; mount --bind /tmp/nsswitch /etc/nsswitch.conf",
    )?;
    assert_eq!(resolve("far").read()?, resolve("192.0.2.2").read()?);
    assert_ends(resolve("nowhere").output()?, 1, "cannot find the host \"nowhere\"", "null");

    // A second interface on the same subnet, where the IP stack prefers the first.
    shell(
        &near,
        "ip link add m0 link eth0 type macvlan; ip link set m0 up
         ip addr add 192.0.2.11/24 dev m0; ip addr add 2001:db8::11/64 dev m0 nodad
         until grep -qs 2001.*0011 /sys/class/infiniband/rxe0/ports/1/gids/*; do sleep 0.1; done",
    )?;
    for ends in [["192.0.2.2", "192.0.2.11"], ["2001:db8::2", "2001:db8::11"]] {
        assert_eq!(same_route(&near, &oracle, &ends)?["source"], ends[1]);
    }
    let local = resolve("192.0.2.1").arg("--source=192.0.2.11").read()?;
    let local: Value = serde_json::from_str(&local)?;
    assert_eq!(local["sgid"], "0000:0000:0000:0000:0000:ffff:c000:020b");
    assert_eq!(local["dgid"], "0000:0000:0000:0000:0000:ffff:c000:0201");
    Ok(())
}
