//! What needs the embedded device's faults, its loopback addresses or its timing.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Instant;

use ibkit::cm::{EventKind, Lookup, PortSpace};
use ibkit::soft::Faults;

use super::setup::ask;
use super::*;

#[test]
fn both_ends_know_each_other_over_either_ip_version() -> Result<()> {
    let manager = manager()?;
    for address in ["127.0.0.1:0", "[::1]:0"] {
        let mut listener = manager.listen(address, &Options::new().private_data(b"welcome"))?;
        let [mut client, mut server] =
            join(&manager, &mut listener, &Options::new().private_data(b"hello"))?;
        assert_eq!(client.peer_addr(), listener.local_addr());
        assert_eq!(server.peer_addr(), client.local_addr());
        assert_eq!(server.private_data(), [&b"hello"[..], &[0; 51]].concat());
        assert_eq!(client.private_data(), [&b"welcome"[..], &[0; 189]].concat());
        transfer(&mut client, &mut server, b"there")?;
        transfer(&mut server, &mut client, b"and back")?;
    }
    Ok(())
}

#[test]
fn injected_faults_are_a_rejection_and_a_timeout() -> Result<()> {
    let fabric = Fabric::private()?;
    fabric.set_faults(&Faults::new().reject_connection(1).time_out_connection(2))?;
    let (manager, options) = (fabric.manager(), Options::new());
    let mut listener = manager.listen(any_port(), &options)?;
    let connect = || manager.connect(listener.local_addr(), &options);
    fails(connect(), ErrorKind::Rejected, "rejected");
    fails(connect(), ErrorKind::TimedOut, "did not answer");
    join(&manager, &mut listener, &options).map(drop)
}

#[test]
fn a_bad_address_says_so() -> Result<()> {
    let (manager, options) = (manager()?, Options::new());
    fails(manager.connect("127.0.0.1", &options), ErrorKind::InvalidInput, "HOST:PORT");
    fails(manager.listen("203.0.113.77:1024", &options), ErrorKind::NotFound, "on no interface");
    fails(manager.connect("[fe80::1%nowhere]:1", &options), ErrorKind::NotFound, "interface");
    // The embedded device sends nothing: it only finds that the address is not this machine's.
    fails(manager.connect("203.0.113.77:1024", &options), ErrorKind::Unreachable, "no RDMA device");
    Ok(())
}

/// librdmacm waits here for ever if an event has been read and not acknowledged.
#[test]
fn dropping_a_rejected_id_with_events_unread_returns_at_once() -> Result<()> {
    let manager = manager()?;
    let address = manager.listen(any_port(), &Options::new())?.local_addr();
    let (unread, read) = (ask(&manager, address)?, ask(&manager, address)?);
    let (channel, held) = (unread.channel().clone(), read.channel().next_event(PATIENCE)?);
    let start = Instant::now();
    drop((unread, read));
    assert!(start.elapsed() < PATIENCE);
    assert_eq!(held.map(|it| it.kind()), Some(EventKind::REJECTED));
    assert!(channel.next_event(Duration::ZERO)?.is_none());
    Ok(())
}

#[test]
fn an_id_takes_its_unread_events_to_another_channel() -> Result<()> {
    let manager = manager()?;
    let address = manager.listen(any_port(), &Options::new())?.local_addr();
    let mut id = ask(&manager, address)?;
    let (old, new) = (id.channel().clone(), manager.create_channel()?);
    id.migrate(&new)?;
    let event = new.next_event(PATIENCE)?.unwrap();
    assert_eq!((event.kind(), event.id()), (EventKind::REJECTED, id.key()));
    assert!(old.next_event(Duration::ZERO)?.is_none());
    assert_eq!(id.max_queue_depth()?, ibkit::soft::limits::QUEUE_DEPTH);
    Ok(())
}

#[test]
fn names_are_looked_up_and_the_router_is_asked_for_paths() -> Result<()> {
    let (manager, address) = (manager()?, SocketAddr::from(([127, 0, 0, 1], 7471)));
    let path = manager.resolve(address, &Options::new())?.route().path.unwrap();
    assert_eq!(manager.lookup(address, Lookup::Passive)?[0].source, Some(address));
    let plain = manager.lookup(address, Lookup::Active)?[0];
    assert_eq!((plain.destination, plain.path), (Some(address), None));
    assert_eq!(manager.lookup(address, Lookup::RouteOnly)?, []);

    let asked = Arc::new(AtomicU32::new(0));
    let count = asked.clone();
    manager.set_router(move |_, _| {
        count.fetch_add(1, Relaxed);
        Some(path)
    });
    let routed = manager.lookup(address, Lookup::RouteOnly)?[0];
    let (_, by_gid, header) = routed.to_ib(PortSpace::TCP, "127.0.0.1:9".parse().unwrap()).unwrap();
    assert_eq!((by_gid.sib_addr, by_gid.sib_sid.get()), (path.dgid, 0x0106_0000 + 7471));
    assert_eq!(header.addresses().map(|(_, to)| to), Some(address.ip()));
    let [mut client, mut server] = pair(&manager, &Options::new())?;
    assert_eq!(asked.load(Relaxed), 2);
    transfer(&mut client, &mut server, b"routed")
}

#[test]
fn removing_the_device_ends_a_wait() -> Result<()> {
    let (fabric, options) = (Fabric::private()?, Options::new());
    let [mut client, _server] = pair(&fabric.manager(), &options)?;
    let waiting = thread::spawn(move || client.recv.wait(PATIENCE));
    fabric.remove_device()?;
    let outcome = waiting.join().unwrap();
    assert_eq!(outcome.unwrap_err().kind(), ErrorKind::DeviceRemoved);
    Ok(())
}

#[test]
fn connecting_waits_for_a_port_that_is_down_and_names_it() -> Result<()> {
    let (fabric, options) = (Fabric::private()?, Options::new());
    let manager = fabric.manager();
    let mut listener = manager.listen(any_port(), &options)?;
    fabric.set_port_active(false)?;
    let hasty = Options::new().timeout(Duration::from_millis(500));
    fails(manager.connect(listener.local_addr(), &hasty), ErrorKind::Unreachable, "soft0 is DOWN");

    let repair = thread::spawn(move || {
        thread::sleep(Duration::from_millis(100));
        fabric.set_port_active(true)
    });
    let [mut client, mut server] = join(&manager, &mut listener, &options)?;
    repair.join().unwrap()?;
    transfer(&mut client, &mut server, b"back")
}

#[test]
fn options_that_the_only_device_cannot_meet_fail_the_accept() -> Result<()> {
    let manager = manager()?;
    let mut listener = manager.listen(any_port(), &Options::new().send_sges(1000))?;
    let address = listener.local_addr();
    let server = thread::spawn(move || listener.accept_within(PATIENCE));
    fails(manager.connect(address, &Options::new()), ErrorKind::Rejected, "rejected");
    fails(server.join().unwrap(), ErrorKind::InvalidInput, "1000");
    Ok(())
}
