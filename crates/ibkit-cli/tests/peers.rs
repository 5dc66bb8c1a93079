//! Connections by IP address on Soft-RoCE and Soft-iWARP, with stock programs as peers, and `ibkit ping` on the
//! embedded device.

use std::io::{BufRead, BufReader};
use std::net::{IpAddr, SocketAddr};
use std::process::{self, Stdio};
use std::time::Duration;
use std::{env, thread};

use anyhow::{Context, Result, ensure};
use ibkit::cm::abi::SockaddrIb;
use ibkit::cm::{Address, Connection, Id, Options, Params, PortSpace};
use ibkit::{AddressHandle, Devices, ErrorKind, Gid, Grh, Lid, QKey, Qpn, Request};
use ibkit_testing::guest::{self, Command, Guest};
use ibkit_testing::kernel::Kernel;
use serde_json::Value;

const IBKIT: &str = env!("CARGO_BIN_EXE_ibkit");
/// In a guest, the part that this test plays there, and the address.
const PART: &str = "IBKIT_TEST_PART";
/// Generous, since the guests are emulated and the host may be busy.
const PATIENCE: Duration = Duration::from_secs(60);
/// What `ucmatose` and `udaddy` send by default: so many messages, of so many bytes.
const COUNT: usize = 10;
const SIZE: usize = 100;

#[test]
fn ping_meets_itself_on_the_embedded_device() -> Result<()> {
    let ping = |args: &[&str]| {
        let mut command = process::Command::new(IBKIT);
        command.env("IBKIT_FABRIC", format!("ping-{}", process::id()));
        command.args(["ping", "--device", "soft0", "--json"]).args(args);
        command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()
    };
    let (mut server, mut line) = (ping(&["--listen", "[::1]:0"])?, String::new());
    BufReader::new(server.stderr.as_mut().context("no pipe")?).read_line(&mut line)?;
    let address = line.trim().strip_prefix("listening at ").context(line.clone())?;
    for side in [ping(&[address, "--count", "7", "--size", "64K"])?, server] {
        let output = side.wait_with_output()?;
        ensure!(output.status.success(), "{output:?}");
        let report: Value = serde_json::from_slice(&output.stdout)?;
        assert_eq!((&report["device"], &report["pings"]), (&"soft0".into(), &7.into()));
    }
    for (args, status, cause) in [
        (&[address][..], 1, "nobody listens"),
        (&["127.0.0.1"], 2, "HOST:PORT"),
        (&[address, "--size", "65537"], 2, "65536"),
        (&[], 2, "ADDR"),
    ] {
        let output = ping(args)?.wait_with_output()?;
        assert_eq!(output.status.code(), Some(status), "{output:?}");
        assert!(String::from_utf8_lossy(&output.stderr).contains(cause), "{output:?}");
    }
    Ok(())
}

#[test]
fn stock_programs_are_peers_in_one_guest_and_between_two() -> Result<()> {
    if let Ok(part) = env::var(PART) {
        return play(&part);
    }
    ibkit_testing::require!(guest::available(Kernel::V6_12), Ok(()));
    let [near, far] = &Guest::builder(Kernel::V6_12).boot_pair()?;
    for (guest, address) in [(near, "2001:db8::1/64"), (far, "2001:db8::2/64")] {
        let add = ["address", "add", address, "dev", guest::NETDEV, "nodad"];
        guest.command("ip").args(add).read()?;
    }
    let (v4, v6) = (IpAddr::from(near.address()), "2001:db8::1".parse()?);
    let mut ports = 7100..;
    let mut fresh = |ip| SocketAddr::new(ip, ports.next().unwrap_or(0));

    for (ip, client, provider) in
        [(v4, near, "rxe"), (v4, far, "rdmacore"), (v6, near, "rdmacore"), (v6, far, "rxe")]
    {
        ping_both_ways([near, client], fresh(ip), provider, 2 * PATIENCE)?;
    }

    let test = thread::current().name().context("libtest names its threads")?.to_owned();
    let exe = env::current_exe()?;
    let ours = |guest, part: &str, at: SocketAddr| {
        Guest::command(guest, &exe).args(["--exact", &test]).env(PART, format!("{part} {at}"))
    };
    // They listen on these ports, which each has free again when it has ended.
    for (program, port) in [("ucmatose", 7471), ("udaddy", 7174)] {
        let at = SocketAddr::new(v4, port);
        let [theirs, own] =
            meet(near.command(program), at, ours(far, &format!("{program}-client"), at))?;
        ensure!(
            theirs.contains("data transfers complete") && own.contains(" 1 passed"),
            "{theirs}{own}"
        );
        let client = far.command(program).args(["-s", &v4.to_string()]);
        let [own, theirs] = meet(ours(near, &format!("{program}-server"), at), at, client)?;
        ensure!(
            theirs.contains("data transfers complete") && own.contains(" 1 passed"),
            "{theirs}{own}"
        );
    }

    let at = fresh(v4);
    let perf =
        |guest, role| Guest::command(guest, IBKIT).args(["perf", "--json", role, &at.to_string()]);
    let leader = perf(far, "--connect").args(["--size", "2000", "--iters", "2", "write-bw"]);
    for report in meet(perf(near, "--listen"), at, leader)? {
        assert_eq!(serde_json::from_str::<Value>(&report)?["results"][0]["verified"], true);
    }
    ensure!(ours(near, "alone", fresh(v4)).read()?.contains(" 1 passed"));
    Ok(())
}

#[test]
fn stock_rping_is_a_peer_on_siw() -> Result<()> {
    ibkit_testing::require!(guest::siw_available(), Ok(()));
    let [near, far] = &Guest::builder(Kernel::V6_12).siw().boot_pair()?;
    for (client, port) in [(near, 7100), (far, 7110)] {
        // siw overlooks a first message that arrives while it still accepts, as it can on a busy
        // host. Stock `rping` then hangs against itself too.
        let mut attempts = (port..port + 8).map(|port| {
            ping_both_ways([near, client], (near.address(), port).into(), "rdmacore", PATIENCE / 4)
                .inspect_err(|error| eprintln!("an attempt has failed: {error:#}"))
        });
        ensure!(attempts.any(|it| it.is_ok()), "every attempt has failed");
    }
    Ok(())
}

/// Stock `rping` serves `ibkit ping` at `at`, and then is its client.
fn ping_both_ways(
    [near, client]: [&Guest; 2],
    at: SocketAddr,
    provider: &str,
    limit: Duration,
) -> Result<()> {
    let ours = |guest| {
        Guest::command(guest, IBKIT).args(["ping", "--timeout", "60", "--provider", provider])
    };
    let stock = |guest, at: SocketAddr| {
        let at = ["-a".into(), at.ip().to_string(), "-p".into(), at.port().to_string()];
        Guest::command(guest, "rping").args(at).args(["-V", "-v", "-S", "3000"])
    };
    let pinging = ours(client).args([&at.to_string(), "--count", "3", "--size", "3000"]);
    let [served, pinged] = meet_within(stock(near, at).arg("-s"), at, pinging, limit)?;
    ensure!(
        served.contains("rdma-ping-2: ") && pinged.contains("3 pings verified"),
        "{served}{pinged}"
    );

    let at = SocketAddr::new(at.ip(), at.port() + 100);
    let serving = ours(near).args(["--listen", &at.to_string()]);
    let [served, pinged] =
        meet_within(serving, at, stock(client, at).args(["-c", "-C", "3"]), limit)?;
    ensure!(
        served.contains("answered 3 pings") && pinged.contains("rdma-ping-2: "),
        "{served}{pinged}"
    );
    Ok(())
}

/// The outputs of a server and of its client, both of which must succeed.
fn meet(server: Command<'_>, at: SocketAddr, client: Command<'_>) -> Result<[String; 2]> {
    meet_within(server, at, client, 2 * PATIENCE)
}

fn meet_within(
    server: Command<'_>,
    at: SocketAddr,
    client: Command<'_>,
    limit: Duration,
) -> Result<[String; 2]> {
    let mut server = server.timeout(2 * limit).spawn()?;
    server.wait_for_port(at.port())?;
    let client = client.timeout(limit).read()?;
    Ok([server.read()?, client])
}

fn play(part: &str) -> Result<()> {
    let (part, at) = part.split_once(' ').context("no address")?;
    let at: SocketAddr = at.parse()?;
    let options = Options::new().receives(COUNT as u32, SIZE).timeout(PATIENCE);
    let manager = Devices::system().manager()?;
    match part {
        "ucmatose-server" => {
            let mut connection = manager.listen(at, &options)?.accept()?;
            send_all(&mut connection)?;
            receive_all(&mut connection)
        }
        "ucmatose-client" => {
            let mut connection = manager.connect(at, &options)?;
            receive_all(&mut connection)?;
            for buffer in connection.pd().buffers(COUNT, SIZE)? {
                connection.send.post(buffer)?;
            }
            // The server disconnects once it has them all, and waits for the watcher's answer.
            let end = connection.recv.wait(PATIENCE).map(drop).map_err(|error| error.kind());
            assert_eq!(end, Err(ErrorKind::Disconnected));
            Ok(())
        }
        "udaddy-server" => {
            let listener = manager.create_id(PortSpace::UDP)?;
            listener.bind(at)?;
            listener.listen(0)?;
            let id = listener.complete(PATIENCE)?.take_request().context("no request")?;
            let mut qp = datagram_qp(&id)?;
            id.accept(&Params::new(qp.number()))?;
            let peer = id.route()?.destination.and_then(Address::to_ip).context("no peer")?;
            let qpn = receive_datagrams(&mut qp)?;
            let path = qp.pd().context().path_to(1, Lid::new(0), Gid::from(peer.ip()))?;
            let handle = qp.pd().create_ah(&path)?;
            send_datagrams(&mut qp, &handle, qpn, ibkit::cm::abi::UDP_QKEY)
        }
        "udaddy-client" => {
            let id = manager.create_id(PortSpace::UDP)?;
            // The kernel may sit out this whole limit before it notices the neighbour's answer.
            id.resolve_address(None, at, PATIENCE / 4)?;
            id.complete(PATIENCE)?;
            id.resolve_route(PATIENCE)?;
            id.complete(PATIENCE)?;
            let mut qp = datagram_qp(&id)?;
            id.connect(&Params::new(qp.number()))?;
            let server = id.complete(PATIENCE)?.destination().context("no answer")?;
            let handle = qp.pd().create_ah(&server.path)?;
            send_datagrams(&mut qp, &handle, server.qpn, server.qkey)?;
            assert_eq!(receive_datagrams(&mut qp)?, server.qpn);
            Ok(())
        }
        _ => alone(at),
    }
}

fn send_all(connection: &mut Connection) -> Result<()> {
    for buffer in connection.pd().buffers(COUNT, SIZE)? {
        connection.send.post(buffer)?;
        connection.send.wait(PATIENCE)?.finish()?;
    }
    Ok(())
}

fn receive_all(connection: &mut Connection) -> Result<()> {
    for _ in 0..COUNT {
        assert_eq!(connection.recv.wait(PATIENCE)?.finish()?.len(), SIZE);
    }
    Ok(())
}

fn datagram_qp(id: &Id) -> Result<ibkit::verbs::Connection> {
    let mut qp = id.pd()?.create_connection(&id.qp_options()?)?;
    for buffer in qp.pd().buffers(COUNT, Grh::LEN + SIZE)? {
        qp.recv.post(buffer)?;
    }
    Ok(qp)
}

/// Each carries the number of its sender's queue pair.
fn send_datagrams(
    qp: &mut ibkit::verbs::Connection,
    to: &AddressHandle,
    qpn: Qpn,
    qkey: QKey,
) -> Result<()> {
    for buffer in qp.pd().buffers(COUNT, SIZE)? {
        qp.send
            .post(Request::datagram(buffer, to, qpn, qkey).immediate(qp.number().get()))
            .map_err(ibkit::Error::from)?;
        qp.send.wait(PATIENCE)?.finish()?;
    }
    Ok(())
}

fn receive_datagrams(qp: &mut ibkit::verbs::Connection) -> Result<Qpn> {
    let mut sender = Qpn::default();
    for _ in 0..COUNT {
        let completion = qp.recv.wait(PATIENCE)?;
        sender = completion.origin().qpn;
        assert_eq!(completion.immediate(), Some(sender.get()));
        assert_eq!(completion.finish()?.len(), Grh::LEN + SIZE);
    }
    Ok(sender)
}

/// `ibkit` on a real kernel: its errors, and addresses by GID.
fn alone(at: SocketAddr) -> Result<()> {
    let kind = |error: ibkit::Error| error.kind();
    assert_eq!(ibkit::connect(at).map(drop).map_err(kind), Err(ErrorKind::NoListener));
    let _listener = ibkit::listen(at)?;
    assert_eq!(ibkit::listen(at).map(drop).map_err(kind), Err(ErrorKind::AddressInUse));
    let loopback = ibkit::connect(("127.0.0.1", at.port()));
    assert_eq!(loopback.map(drop).map_err(kind), Err(ErrorKind::Unreachable));

    let manager = Devices::system().manager()?;
    assert!(manager.supports_ib_addresses()?);
    let by_gid = manager.create_channel()?.create_ib_id(ibkit::QpType::RC)?;
    by_gid.bind(SockaddrIb::new(Gid::ZERO, PortSpace::IB, 4711))?;
    let Some(Address::Ib(bound)) = by_gid.route()?.source else {
        anyhow::bail!("the id has no address by GID");
    };
    assert_eq!(bound.sib_sid.get(), 0x013f_0000 + 4711);
    Ok(())
}
