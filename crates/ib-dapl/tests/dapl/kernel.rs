//! Guests: the other tests on Soft-RoCE and Soft-iWARP, and the `dtest` example against the stock program.

use std::env;
use std::io::Read;
use std::net::TcpStream;
use std::path::Path;

use anyhow::ensure;
use ibkit_testing::built;
use ibkit_testing::guest::{self, Command, Guest, NETDEV};
use ibkit_testing::kernel::Kernel;

use crate::ON_ANY_DEVICE;
use crate::rig::*;

const CONFIG: &str = "/tmp/dat.conf";
const ARGS: [&str; 4] = ["-P", "ours", "-b", "4096"];
const GREETING_PORT: u16 = 15828;
const NOT_ON_IWARP: &[&str] = &[
    // These let a send wait for its receive.
    "a_bind_keeps_its_place",
    "a_refused_post_hands",
    "two_threads_share",
    // These need InfiniBand's third message, the confirmation of an acceptance.
    "an_attempt_can_be_aborted",
    "held_receives_come_back",
    "receives_before_established",
    "early_receives_are_held",
    "a_solicited_send_wakes",
    // A write that the peer denies has completed by then, and MPA settles the reads unseen.
    "a_failed_transfer_breaks",
    "an_unconnected_endpoint_is_modified",
    // siw resizes no queue, and has every request signalled.
    "flags_suppress_or_defer",
    "a_resize_keeps",
];

#[test]
fn the_tests_pass_on_rxe_and_stock_dtest_is_a_peer() -> Result<()> {
    if env::var_os(IN_GUEST).is_some() {
        return be_rejected_by_the_stock_server();
    }
    ibkit_testing::require!(guest::available(Kernel::V6_12), Ok(()));
    ibkit_testing::require!(ibkit_testing::needs::program("dtest"), Ok(()));
    let this = env::current_exe()?;
    let example = built::example("ib-dapl", "dtest")?;
    let ibkit = built::binary("ibkit-cli", "ibkit")?;
    // `ibkit run` loads this from its own directory.
    built::binary("ibkit-cli", "ibkit-preload")?;
    let guest = Guest::builder(Kernel::V6_12).boot()?;

    let tests = guest.command(&this).env(IN_GUEST, "1");
    let report = tests.clone().args(ON_ANY_DEVICE).read()?;
    ensure!(ON_ANY_DEVICE.iter().all(|it| report.contains(&format!("test {it}"))), "{report}");

    configure(&guest)?;
    let configured = |program: &Path| guest.command(program).env("DAT_OVERRIDE", CONFIG);
    let (stock, ours) = (configured("dtest".as_ref()), configured(&example));
    let address = guest.address().to_string();
    // On a busy host, the stock program has crashed by itself. None of our code is in that process.
    let on_rxe = || meet_both_ways(stock.clone(), ours.clone(), &address);
    let has_crashed = |text: String| text.starts_with("`dtest ") && text.contains("SIGSEGV");
    on_rxe().or_else(|error| if has_crashed(error.to_string()) { on_rxe() } else { Err(error) })?;
    // dtest's TCP port is fixed, so the embedded device too is tried in the guest.
    meet_both_ways(
        configured(&ibkit).args(["run", "--", "dtest"]),
        ours.arg("--embedded"),
        &address,
    )?;

    let mut server = stock.args(ARGS).spawn()?;
    server.wait_for_port(GREETING_PORT)?;
    ensure!(tests.arg("kernel::the_tests_pass_on_rxe").read()?.contains(" 1 passed"));
    ensure!(server.read()?.contains("DAPL Test Complete. FAILED"));

    let log = guest.kernel_log()?;
    ensure!(!log.contains("BUG:"), "the kernel has logged a bug:\n{log}");
    Ok(())
}

#[test]
fn the_tests_pass_on_siw() -> Result<()> {
    ibkit_testing::require!(guest::siw_available(), Ok(()));
    ibkit_testing::require!(ibkit_testing::needs::program("dtest"), Ok(()));
    let example = built::example("ib-dapl", "dtest")?;
    // With a second processor, a first message can arrive while siw still accepts, and it is then overlooked.
    let guest = Guest::builder(Kernel::V6_12).siw().cpus(1).boot()?;
    let tests = guest.command(env::current_exe()?).env(IN_GUEST, "1").args(ON_ANY_DEVICE);
    let report = tests.args(NOT_ON_IWARP.iter().flat_map(|it| ["--skip", it])).read()?;
    ensure!(ON_ANY_DEVICE.iter().all(|it| report.contains(&format!("test {it}"))), "{report}");

    configure(&guest)?;
    let configured = |program: &Path| guest.command(program).env("DAT_OVERRIDE", CONFIG);
    // The stock server sends first, which iWARP does not allow.
    meet(configured("dtest".as_ref()), configured(&example), "server", &guest.address().to_string())
}

/// Writes [`CONFIG`], with the adapter `ours`.
fn configure(guest: &Guest) -> Result<()> {
    let line =
        format!(r#"ours u2.0 nonthreadsafe default libdaplofa.so.2 dapl.2.0 "{NETDEV} 0" """#);
    guest.command("sh").args(["-c", r#"echo "$1" > "$2""#, "sh", &line, CONFIG]).read().map(drop)
}

/// It rejects a request that lacks its private data.
fn be_rejected_by_the_stock_server() -> Result<()> {
    let rig = Rig::new()?;
    let (mut client, address) = (rig.end()?, rig.adapter.address());
    TcpStream::connect((address, GREETING_PORT))?.read_exact(&mut [0; 128])?;
    // Until it listens, the rejections are its kernel's.
    eventually(|| {
        client.endpoint.reinit(&mut client.events)?;
        client.endpoint.connect(address, 45248, b"no dtest", PATIENCE)?;
        Ok(client.next()?.number() == EventNumber::CONNECTION_EVENT_PEER_REJECTED)
    })
}

fn meet_both_ways(stock: Command<'_>, ours: Command<'_>, address: &str) -> Result<()> {
    meet(stock.clone(), ours.clone(), "client", address)?;
    meet(stock, ours, "server", address)
}

fn meet(stock: Command<'_>, ours: Command<'_>, our_role: &str, address: &str) -> Result<()> {
    let (stock, ours) = (stock.args(ARGS).args(["-B", "10"]), ours.args(ARGS));
    let (server, client) = if our_role == "server" { (ours, stock) } else { (stock, ours) };
    let mut server = server.timeout(2 * PATIENCE).spawn()?;
    server.wait_for_port(GREETING_PORT)?;
    let client = client.args(["-h", address]).timeout(2 * PATIENCE).read()?;
    let reports = client + &server.read()?;
    // The stock program's exit status means nothing, and it only prints what it is given.
    for words in [
        "DAPL Test Complete. PASSED".into(),
        format!("RDMA write buffer contains: {our_role} RDMA write data..."),
        format!("RDMA read buffer contains: {our_role} RDMA read data..."),
    ] {
        ensure!(reports.contains(&words), "no {words:?} in:\n{reports}");
    }
    Ok(())
}
