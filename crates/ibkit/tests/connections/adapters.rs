//! Adapters that come, go and resemble each other. These tests change the system, so they run only
//! in the guests that [`super::guests`] boots, one at a time.

use std::net::{Ipv4Addr, SocketAddr};
use std::process::Command;
use std::time::Instant;

use ibkit::Devices;
use ibkit_testing::process::Run;

use super::*;

fn shell(script: &str) {
    assert!(is_in_guest(), "this changes the system, so it belongs in a guest");
    Command::new("sh").args(["-ec", script]).read().unwrap();
}

/// The kind of device that this guest has.
fn driver() -> Result<&'static str> {
    Ok(if Devices::system().named("siw0").first().is_ok() { "siw" } else { "rxe" })
}

/// Adds the interface `dN` at 198.51.N.1, with the device `xN`. All have one MAC, and so one GUID.
fn add_adapter(number: u8, driver: &str) -> Ipv4Addr {
    shell(&format!(
        "ip link add d{number} address 02:00:00:00:00:99 type dummy
         ip address add 198.51.{number}.1/24 dev d{number}
         ip link set d{number} up
         rdma link add x{number} type {driver} netdev d{number}"
    ));
    Ipv4Addr::new(198, 51, number, 1)
}

fn device_of(connection: &Connection) -> &str {
    connection.pd().context().device().name()
}

/// Connects to `address`, for as long as its listener may take to come back.
fn reach(
    manager: &Manager,
    listener: &mut Listener,
    address: SocketAddr,
) -> Result<[Connection; 2]> {
    let (start, options) = (Instant::now(), Options::new().timeout(PATIENCE));
    thread::scope(|scope| {
        let server = scope.spawn(|| listener.accept_within(2 * PATIENCE));
        loop {
            match manager.connect(address, &options) {
                Ok(client) => return Ok([client, server.join().unwrap()?]),
                Err(failure) if start.elapsed() > PATIENCE => return Err(failure.into()),
                Err(_) => thread::sleep(Duration::from_millis(50)),
            }
        }
    })
}

/// Removes a device. The command returns only when every context on it has been closed.
fn remove(device: &str, meanwhile: impl FnOnce() -> Result<()>) -> Result<()> {
    let (mut removal, start) =
        (Command::new("rdma").args(["link", "delete", device]).spawn()?, Instant::now());
    meanwhile()?;
    while removal.try_wait()?.is_none() {
        assert!(start.elapsed() < PATIENCE, "`rdma link delete` hangs");
        thread::sleep(Duration::from_millis(20));
    }
    assert!(removal.wait()?.success());
    Ok(())
}

pub(super) fn all() -> Result<()> {
    let driver = driver()?;
    two_devices_with_one_guid_are_told_apart(driver)?;
    listeners_outlive_the_removal_of_their_device(driver)?;
    a_client_on_an_adapter_that_cannot_serve_it_is_rejected(driver)?;
    connecting_waits_for_an_interface_that_is_down(driver)?;
    if driver == "rxe" {
        loopback_is_refused_with_the_way_out()?;
        a_zone_is_taken_by_name()?;
        a_listener_follows_its_bond()?;
    }
    Ok(())
}

fn two_devices_with_one_guid_are_told_apart(driver: &str) -> Result<()> {
    let (addresses, manager) = ([1, 2].map(|number| add_adapter(number, driver)), manager()?);
    let guid = |name| Ok::<_, Error>(Devices::system().named(name).open()?.attributes()?.node_guid);
    assert_eq!(guid("x1")?, guid("x2")?);
    for (address, device) in addresses.into_iter().zip(["x1", "x2"]).rev() {
        let mut listener = manager.listen((address, 0), &Options::new())?;
        let [mut client, mut server] = join(&manager, &mut listener, &Options::new())?;
        assert_eq!([device_of(&client), device_of(&server)], [device; 2]);
        transfer(&mut client, &mut server, b"twin")?;
    }
    Ok(())
}

fn listeners_outlive_the_removal_of_their_device(driver: &str) -> Result<()> {
    let (address, manager) = (add_adapter(3, driver), manager()?);
    let mut listeners = Vec::new();
    for on in [address, Ipv4Addr::UNSPECIFIED] {
        listeners.push(manager.listen((on, 0), &Options::new())?);
    }
    let connect = |listener: &mut Listener| {
        let target = SocketAddr::from((address, listener.local_addr().port()));
        let [mut client, mut server] = reach(&manager, listener, target)?;
        transfer(&mut client, &mut server, b"again").map(|()| [client, server])
    };
    let reload = || shell(&format!("rdma link add x3 type {driver} netdev d3"));

    // Under a live connection, which the program drops once it has ended.
    let live = connect(&mut listeners[0])?;
    remove("x3", || {
        for mut end in live {
            let reason = end.recv.wait(PATIENCE).unwrap_err();
            // Whichever end goes first may take the other with it.
            assert!(matches!(reason.kind(), ErrorKind::DeviceRemoved | ErrorKind::Disconnected));
        }
        Ok(())
    })?;
    fails(listeners[0].accept_within(Duration::ZERO), ErrorKind::TimedOut, "lost its device");
    reload();
    listeners.iter_mut().try_for_each(|listener| connect(listener).map(drop))?;

    // Under a manager that has only a wildcard listener left, which the kernel tells nothing.
    listeners.remove(0);
    remove("x3", || Ok(()))?;
    reload();
    connect(&mut listeners[0]).map(drop)
}

fn a_client_on_an_adapter_that_cannot_serve_it_is_rejected(driver: &str) -> Result<()> {
    let ([serving, other], manager) =
        ([4, 5].map(|number| add_adapter(number, driver)), manager()?);
    let pd = Devices::system().named("x4").open()?.create_pd()?;
    let mut listener = manager.listen("0.0.0.0:0", &Options::new().pd(pd))?;
    let port = listener.local_addr().port();
    let server = thread::spawn(move || listener.accept_within(2 * PATIENCE));
    let patient = Options::new().timeout(PATIENCE);
    fails(manager.connect((other, port), &patient), ErrorKind::Rejected, "rejected");
    let _client = manager.connect((serving, port), &patient)?;
    assert_eq!(device_of(&server.join().unwrap()?), "x4");

    // Options that no adapter can meet are the server's own fault, and it hears of that.
    let mut listener = manager.listen("0.0.0.0:0", &Options::new().send_sges(1000))?;
    let port = listener.local_addr().port();
    let server = thread::spawn(move || listener.accept_within(PATIENCE));
    fails(manager.connect((serving, port), &patient), ErrorKind::Rejected, "rejected");
    fails(server.join().unwrap(), ErrorKind::InvalidInput, "1000");
    Ok(())
}

fn connecting_waits_for_an_interface_that_is_down(driver: &str) -> Result<()> {
    let (address, manager) = (add_adapter(6, driver), manager()?);
    let mut listener = manager.listen((address, 0), &Options::new())?;
    // rxe on Linux 6.12 loses its QP1 for good when the interface is set down.
    let (down, up) = if driver == "rxe" { ("carrier off", "carrier on") } else { ("down", "up") };
    shell(&format!("ip link set d6 {down}"));
    let repair = thread::spawn(move || shell(&format!("sleep 0.3; ip link set d6 {up}")));
    let [mut client, mut server] =
        join(&manager, &mut listener, &Options::new().timeout(PATIENCE))?;
    repair.join().unwrap();
    transfer(&mut client, &mut server, b"back")?;

    shell("ip link set d6 down");
    let hasty = Options::new().timeout(Duration::from_secs(1));
    fails(manager.connect(listener.local_addr(), &hasty), ErrorKind::Unreachable, "6 is");
    Ok(())
}

fn loopback_is_refused_with_the_way_out() -> Result<()> {
    fails(ibkit::listen("127.0.0.1:7471"), ErrorKind::NotFound, "own network interface");
    fails(ibkit::connect("127.0.0.1:7471"), ErrorKind::Unreachable, "own network interface");
    Ok(())
}

fn a_zone_is_taken_by_name() -> Result<()> {
    shell("ip address add fe80::1/64 dev eth0 nodad");
    let (manager, address) = (manager()?, "[fe80::1%eth0]:7174");
    let start = Instant::now();
    // The address gets its GID a moment later.
    let mut listener = loop {
        match manager.listen(address, &Options::new()) {
            Err(_) if start.elapsed() < PATIENCE => thread::sleep(Duration::from_millis(50)),
            listener => break listener?,
        }
    };
    let server = thread::spawn(move || listener.accept_within(PATIENCE));
    let client = manager.connect(address, &Options::new().timeout(PATIENCE))?;
    assert_eq!(client.local_addr().port(), server.join().unwrap()?.peer_addr().port());
    Ok(())
}

/// The bond takes its active interface's MAC, and its addresses move to that one's device.
fn a_listener_follows_its_bond() -> Result<()> {
    shell(
        "ip link add b0 type bond mode active-backup fail_over_mac active miimon 100
         for n in 1 2; do
             ip link add s$n type dummy; ip link set s$n master b0
             rdma link add y$n type rxe netdev s$n
         done
         ip address add 198.51.100.1/24 dev b0; ip link set b0 up
         ip link set b0 type bond active_slave s1",
    );
    let (manager, start) = (manager()?, Instant::now());
    let device = |address: SocketAddr| {
        let id = manager.create_id(ibkit::cm::PortSpace::TCP)?;
        id.bind(address).and_then(|()| Ok(id.context()?.device().name().to_owned()))
    };
    let any_port = SocketAddr::from(([198, 51, 100, 1], 0));
    while device(any_port).ok().as_deref() != Some("y1") {
        assert!(start.elapsed() < PATIENCE, "{:?}", device(any_port));
        thread::sleep(Duration::from_millis(50));
    }
    let mut listener = manager.listen(any_port, &Options::new())?;
    shell("ip link set b0 type bond active_slave s2");
    // rxe takes no packet for a bond, so it is the kernel's list that shows where it listens.
    let is_on_y2 = || {
        let ids = Command::new("rdma").args(["resource", "show", "cm_id"]).read().unwrap();
        let address = listener.local_addr().to_string();
        ids.lines().any(|it| it.contains("y2") && it.contains("LISTEN") && it.contains(&address))
    };
    while !is_on_y2() {
        assert!(start.elapsed() < 2 * PATIENCE, "the listener has stayed behind");
        thread::sleep(Duration::from_millis(100));
    }
    fails(listener.accept_within(Duration::ZERO), ErrorKind::TimedOut, "nobody connected");
    Ok(())
}
