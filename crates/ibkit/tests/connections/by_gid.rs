//! Connections by GID. `ibkit run`'s tests compare the embedded device's part with Linux.

use std::net::{Ipv6Addr, SocketAddr};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, RwLock};

use ibkit::cm::{Address, Lookup, PortSpace, Target, ToTarget, abi::SockaddrIb};
use ibkit::sa::PathRecord;
use ibkit::soft::{Link, Model};
use ibkit::{Gid, ServiceId};

use super::*;

fn own_gid(manager: &Manager) -> Result<Gid> {
    Ok(manager.devices()[0].open()?.gid(1, 0)?.gid)
}

#[test]
fn targets_are_read_as_people_type_them() -> Result<()> {
    let gid: Gid = "fe80::2:c903:1:1".parse().unwrap();
    let plain = SockaddrIb::new(gid, PortSpace::TCP, 7471);
    for (text, address) in [
        ("[fe80::2:c903:1:1]:7471", plain),
        ("[fe80:0000:0000:0000:0002:c903:0001:0001]:7471", plain),
        ("fe80:0000:0000:0000:0002:c903:0001:0001:7471", plain),
        ("gid:[fe80::2:c903:1:1]:7471", plain),
        ("gid:[fe80::2:c903:1:1]:0x13f1d2f", SockaddrIb::new(gid, PortSpace::IB, 7471)),
        ("gid:[fe80::2:c903:1:1%0x8001]:7471", SockaddrIb { sib_pkey: 0x8001.into(), ..plain }),
        ("gid:[::]:0", SockaddrIb::new(Gid::ZERO, PortSpace::TCP, 0)),
    ] {
        assert_eq!(text.to_target()?, address.to_target()?, "{text}");
        assert_eq!(Address::Ib(address).to_string().parse(), Ok(Address::Ib(address)));
    }
    for ip in ["[fe80::1%2]:7471", "[2001:db8::1]:7471"] {
        assert!(ip.to_target()?.addresses()?[0].to_ip().is_some());
    }
    assert_eq!("gid:7471".to_target()?, Target::Name("gid".into(), 7471));
    fails("gid:fe80::1:7471".to_target(), ErrorKind::InvalidInput, "gid:[GID]:PORT");
    fails("gid:[node7]:7471".to_target(), ErrorKind::InvalidInput, "the GID must");
    fails("gid:[fe80::1]:70000".to_target(), ErrorKind::InvalidInput, "end with a port");
    Ok(())
}

#[test]
fn a_connection_by_gid_carries_data_and_whole_private_data() -> Result<()> {
    let (manager, options) = (manager()?, Options::new().private_data(&[0x45; 56]));
    let gid = own_gid(&manager)?;
    let mut listener = manager.listen((gid, 0), &options)?;
    assert_eq!(listener.local_addr().ip(), Ipv6Addr::from(gid));
    let [mut client, mut server] = join(&manager, &mut listener, &options)?;
    assert_eq!(server.private_data(), [0x45; 56]);
    assert_eq!(client.peer_addr(), listener.local_addr());
    assert!(matches!(server.route().source, Some(Address::Ib(_))));
    transfer(&mut client, &mut server, b"by GID")?;

    let (taken, port) = (ErrorKind::AddressInUse, listener.local_addr().port());
    fails(manager.listen((gid, port), &options), taken, "in use");
    fails(manager.listen(("0.0.0.0", port), &options), taken, "in use");
    fails(manager.connect((gid, port + 1), &options), ErrorKind::NoListener, "[fe80::");
    fails(manager.connect("[fe80::7]:7471", &options), ErrorKind::Unreachable, "has no path");
    fails(manager.connect("gid:[fec0::7]:7471", &options), ErrorKind::Unreachable, "no RDMA");
    fails(manager.listen("[fe80::7]:7471", &options), ErrorKind::NotFound, "no InfiniBand port");
    let odd = (gid, ServiceId::new(0x1234_5678_0000_1d2f));
    fails(manager.listen(odd, &options), ErrorKind::InvalidInput, "port space");
    Ok(())
}

#[test]
fn the_ip_header_takes_a_client_by_gid_to_a_listener_on_an_ip_address() -> Result<()> {
    let (manager, plain) = (manager()?, Options::new().private_data(b"hello"));
    let mut listener = manager.listen("127.0.0.1:0", &plain)?;
    let (address, by_gid) = (listener.local_addr(), plain.clone().by_gid(true));
    let bare = (own_gid(&manager)?, address.port());
    fails(manager.connect(bare, &plain), ErrorKind::Rejected, "rejected");
    fails(manager.connect(address, &by_gid), ErrorKind::Unreachable, "router has no path");

    let path = manager.resolve(address, &plain)?.route().path;
    manager.set_router(move |_, _| path);
    let source = SocketAddr::from(([127, 0, 0, 9], 4711));
    for (options, peer) in
        [(by_gid.clone(), "127.0.0.1:0"), (by_gid.source(source), "127.0.0.9:4711")]
    {
        let [mut client, mut server] = join(&manager, &mut listener, &options)?;
        assert!(matches!(client.route().destination, Some(Address::Ib(_))));
        assert_eq!((server.local_addr(), server.peer_addr().to_string()), (address, peer.into()));
        assert_eq!(&server.private_data()[..6], b"hello\0");
        transfer(&mut client, &mut server, b"with a header")?;
    }
    Ok(())
}

#[test]
fn the_router_for_gids_is_asked() -> Result<()> {
    let (manager, asked) = (manager()?, Arc::new(AtomicU32::new(0)));
    let (target, count) = ((own_gid(&manager)?, 7471), asked.clone());
    let path = manager.resolve(target, &Options::new())?.route().path.unwrap();
    manager.set_gid_router(move |sgid, dgid, pkey| {
        count.fetch_add(1, Relaxed);
        Some(PathRecord { sgid, dgid: if sgid.is_zero() { dgid } else { path.dgid }, pkey, ..path })
    });
    assert_eq!(manager.lookup(target, Lookup::RouteOnly)?[0].path.unwrap().dgid, target.0);
    manager.resolve(target, &Options::new())?;
    // Its path leads to another port, so the subnet administrator is asked after all.
    fails(manager.resolve("[fe80::7]:1", &Options::new()), ErrorKind::Unreachable, "has no path");
    assert_eq!(asked.load(Relaxed), 3);
    Ok(())
}

#[test]
fn only_infiniband_connects_by_gid() -> Result<()> {
    let roce =
        || Ok::<_, Error>(Fabric::private()?.with_model(Model::IPATH.on(Link::Roce)).manager());
    let (manager, options) = (if is_in_guest() { manager() } else { roce() }?, Options::new());
    let (gid, cause) = (own_gid(&manager)?, "needs an InfiniBand port");
    fails(manager.listen("gid:[::]:7471", &options), ErrorKind::NotFound, cause);
    fails(manager.connect((gid, 7471), &options), ErrorKind::Unreachable, cause);

    // What the kernel itself says. RoCE gets one step further than iWARP.
    let id = manager.create_id(PortSpace::TCP)?;
    let steps = id.resolve_address(None, SockaddrIb::new(gid, PortSpace::TCP, 7471), PATIENCE);
    let steps = steps.and_then(|()| id.complete(PATIENCE)).and_then(|_| id.resolve_route(PATIENCE));
    let is_iwarp = manager.devices()[0].is_iwarp();
    fails(steps, ErrorKind::Unreachable, if is_iwarp { "no RDMA device" } else { "a RoCE port" });
    Ok(())
}

/// The client's address is on no interface, as where its host has no IPoIB.
#[test]
fn a_listener_keeps_an_idle_client_that_answers_only_by_gid() -> Result<()> {
    let (manager, plain) = (manager()?, Options::new().keepalive(Duration::from_secs(1)));
    let mut listener = manager.listen("127.0.0.1:0", &plain)?;
    let path = manager.resolve(listener.local_addr(), &plain)?.route().path;
    manager.set_router(move |_, _| path);
    let by_gid = plain.by_gid(true).source(SocketAddr::from(([203, 0, 113, 9], 0)));
    let [mut client, mut server] = join(&manager, &mut listener, &by_gid)?;
    thread::sleep(Duration::from_secs(2));
    transfer(&mut client, &mut server, b"still there")
}

#[test]
fn a_router_that_hangs_costs_no_more_than_the_timeout() -> Result<()> {
    let (manager, gate) = (manager()?, Arc::new(RwLock::new(())));
    let (waits_at, _shut) = (gate.clone(), gate.write());
    manager.set_router(move |_, _| waits_at.read().ok().and(None));
    let options = Options::new().timeout(Duration::from_millis(100));
    for options in [options.clone().by_gid(true), options] {
        fails(manager.resolve("127.0.0.1:7471", &options), ErrorKind::TimedOut, "no route");
    }
    Ok(())
}

#[test]
fn a_type_of_service_gets_a_path_of_its_class_and_not_the_router_s() -> Result<()> {
    let (manager, target) = (manager()?, "127.0.0.1:7471");
    let path = manager.resolve(target, &Options::new())?.route().path;
    let asked = Arc::new(AtomicU32::new(0));
    let count = asked.clone();
    manager.set_router(move |_, _| path.inspect(|_| _ = count.fetch_add(1, Relaxed)));
    for options in [Options::new(), Options::new().tos(32)] {
        manager.resolve(target, &options)?;
        assert_eq!(asked.load(Relaxed), 1);
    }
    Ok(())
}
