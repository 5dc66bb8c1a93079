//! Addresses by GID and the kernel's own address lookup, with Linux as the oracle.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Context, Result, ensure};
use ibkit::cm::Options;
use ibkit::{Devices, ErrorKind};
use ibkit_testing::guest::{self, Guest, Loopback};
use ibkit_testing::kernel::Kernel;
use ibkit_testing::{conda, require};

use crate::matrix::{self, Setting};
use crate::rig::{self, ADDRESS, Rig};

const LIBRARIES: &str = "-libverbs -lrdmacm";
const IN_GUEST: &str = "IBKIT_TEST_IN_GUEST";
const IBKIT: &str = env!("CARGO_BIN_EXE_ibkit");
/// That of the first device, on the embedded fabric and in a guest.
const SOFT_GID: &str = "fe80::269:626b:6974:1";
const LOOPBACK_GID: &str = "fe80::200:0:0:1";
const IPOIB_ADDRESS: &str = "198.51.100.1";

/// Each is a server and its client. `rstream -f gid` is not among them, since rsockets leave the
/// IP header unset, so that what is on their stack decides whether the request is rejected.
fn pairs(gid: &str) -> [[String; 2]; 4] {
    let pairs = [
        ["ucmatose -f gid -b ::", "ucmatose -f gid -s GID"],
        ["ucmatose -f gid -P ib -b GID", "ucmatose -f gid -P ib -s GID"],
        ["udaddy -f gid -b GID", "udaddy -f gid -s GID"],
        ["ibkit ping --listen gid:[::]:7471", "ibkit ping [GID]:7471"],
    ];
    pairs.map(|pair| pair.map(|words| words.replace("GID", gid)))
}

fn reports_alike(setting: &Setting, kernel_s: &str) -> Result<()> {
    setting.rig.compile("by_gid", LIBRARIES)?;
    let ours = setting.rig.ibkit(&format!("run -- ./by_gid {ADDRESS}"))?.prints("")?;
    let differing = ours.lines().zip(kernel_s.lines()).filter(|(ours, theirs)| ours != theirs);
    ensure!(ours == kernel_s, "ours, and the kernel's: {:#?}\n{ours}", Vec::from_iter(differing));
    Ok(())
}

#[test]
fn stock_programs_connect_by_gid() -> Result<()> {
    require!(matrix::needs(&["ucmatose", "udaddy"]), Ok(()));
    let settings = matrix::chosen(&["ipath ib debian", "connectx ib conda"]).into_iter();
    for name in settings.filter(|it| it.contains(" ib ")) {
        let Setting { rig, .. } = Setting::new(Rig::new()?, name)?;
        for pair in pairs(SOFT_GID) {
            let here = |words: &str| words.replace("ibkit ping", "./ibkit ping --device soft0");
            let server = rig.traced(&format!("-- {}", here(&pair[0])))?.showing(" LISTEN(")?;
            rig.ibkit(&format!("run -- {}", here(&pair[1])))?.prints("")?;
            server.prints("sib_family=IB")?;
        }
    }
    Ok(())
}

#[test]
fn on_infiniband_it_is_as_in_linux() -> Result<()> {
    if env::var_os(IN_GUEST).is_some() {
        return connect_through_the_kernel();
    }
    require!(matrix::needs(&[]).and_then(|()| guest::available(Kernel::V6_12)), Ok(()));
    let setting = Setting::new(Rig::new()?, "ipath ib debian")?;
    let program = setting.rig.compile("by_gid", LIBRARIES)?;
    let builder = Guest::builder(Kernel::V6_12).loopback([Loopback::Qib]).loopback_cm();
    let guest = builder.share(&program).boot()?;
    // Asking for that type of link loads IPoIB, which then makes `ib0` by itself.
    let script = format!(
        "rdma link delete {}; ip link add type ipoib || :
        ip address add {IPOIB_ADDRESS}/24 dev ib0; ip link set ib0 up",
        guest::RXE
    );
    guest.command("sh").args(["-ec", &script]).read()?;
    let report = guest.command(&program).arg(IPOIB_ADDRESS).read()?;
    ensure!(report.contains("an IP header: address=0"), "{report}");
    ensure!(report.contains("CONNECT_REQUEST(0) len=56 mark=0 at=ip from=ip"), "{report}");
    reports_alike(&setting, &report)?;

    let command = |words: &str| {
        let mut words = words.split(' ').map(|it| if it == "ibkit" { IBKIT } else { it });
        guest.command(words.next().unwrap_or_default()).args(words)
    };
    for pair in pairs(LOOPBACK_GID) {
        let server = command(&pair[0]).spawn()?;
        // `rdma resource` cannot print a GID, so the client tries until the server listens.
        let (client, start) = (command(&pair[1]), Instant::now());
        while let Err(error) = client.clone().read() {
            ensure!(start.elapsed() < Duration::from_secs(60), error);
        }
        server.read()?;
    }
    let test = thread::current().name().context("libtest names its threads")?.to_owned();
    let again = guest.command(env::current_exe()?).args(["--exact", &test]).env(IN_GUEST, "");
    let report = again.read()?;
    ensure!(report.contains(" 1 passed"), "{report}");
    Ok(())
}

/// The IP header, and the probes for a vanished host.
fn connect_through_the_kernel() -> Result<()> {
    let (manager, patience) = (Devices::system().manager()?, Duration::from_secs(60));
    let plain = Options::new().timeout(patience).private_data(&[0x45; 56]);
    let join = |at: &str, to: &str, options: &Options| -> Result<_> {
        let mut listener = manager.listen(at, &plain)?;
        let server = thread::spawn(move || listener.accept_within(patience));
        let (client, server) = (manager.connect(to, options)?, server.join().unwrap()?);
        ensure!(server.private_data() == [0x45; 56]);
        Ok([client, server])
    };
    // Its two addresses differ, so the host is probed as another's would be.
    let own = format!("[{LOOPBACK_GID}]:0").parse()?;
    let probing = plain.clone().source(own).keepalive(Duration::from_secs(6));
    let [mut probing, _server] = join("gid:[::]:7001", "gid:[::]:7001", &probing)?;

    let (path, address) = (probing.route().path, format!("{IPOIB_ADDRESS}:7002"));
    manager.set_router(move |_, _| path);
    let [client, server] = join(&address, &address, &plain.clone().by_gid(true))?;
    ensure!(client.peer_addr().ip().to_string() == LOOPBACK_GID);
    ensure!(server.peer_addr().ip().to_string() == IPOIB_ADDRESS);

    let silence = probing.recv.wait(Duration::from_secs(6)).map(drop);
    ensure!(silence.as_ref().is_err_and(|it| it.kind() == ErrorKind::TimedOut), "{silence:?}");
    Ok(())
}

fn lookups(rig: &Rig, prefix: &Path) -> Result<PathBuf> {
    let prefix = prefix.display();
    let paths = format!("-I{prefix}/include -L{prefix}/lib -Wl,-rpath,{prefix}/lib");
    rig.compile("addrinfo", &format!("{paths} {LIBRARIES}"))
}

#[test]
fn on_roce_it_is_as_in_the_newest_linux() -> Result<()> {
    let needs = matrix::needs(&[]).and_then(|()| conda::rdma_core_available());
    require!(needs.and_then(|()| guest::available(Kernel::Newest)), Ok(()));
    let (setting, prefix) = (Setting::new(Rig::new()?, "ipath roce conda")?, conda::rdma_core()?);
    let rig = &setting.rig;
    let (by_gid, lookups) = (rig.compile("by_gid", LIBRARIES)?, lookups(rig, &prefix)?);
    let guest =
        Guest::builder(Kernel::Newest).share(&by_gid).share(&lookups).share(&prefix).boot()?;
    let address = guest.address().to_string();
    for case in ["names", "own_events", "services_on_roce"] {
        guest.command(&lookups).args([case, &address]).read()?;
        rig.ibkit(&format!("run -- ./addrinfo {case} {ADDRESS}"))?.prints("")?;
    }
    let report = guest.command(&by_gid).arg(&address).read()?;
    ensure!(report.contains("route=ENODEV"), "{report}");
    reports_alike(&setting, &report)
}

/// No guest has both the newest kernel and InfiniBand, so this follows Linux 7.3's source.
#[test]
fn services_are_looked_up_on_infiniband() -> Result<()> {
    require!(rig::headers().and_then(|()| conda::rdma_core_available()), Ok(()));
    let rig = Rig::new()?.keeping_user();
    lookups(&rig, &conda::rdma_core()?)?;
    let services = String::from_iter((7471..7478).map(|port| format!("--service store={port} ")));
    let words =
        format!("--service other=0x13f0001 {services} -- ./addrinfo services_on_infiniband");
    rig.traced(&words)?.prints("option=IB_SERVICE) = {num_service_recs=7}")?;
    rig.ibkit("run -- ./addrinfo names 127.0.0.1")?.prints("")?;
    rig.ibkit("run --service store -- true")?.exits(2, "NAME=PORT").map(drop)
}
