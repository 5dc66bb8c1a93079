//! Making connections, and each way in which that fails.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Instant;

use ibkit::cm::{EventKind, Id, Lookup, Params, PortSpace};
use ibkit::soft::Faults;
use ibkit::{Qpn, Request};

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
fn private_data_can_carry_a_key_both_ways() -> Result<()> {
    let (manager, options) = (manager()?, Options::new());
    let mut listener = manager.listen(ANY_PORT, &options)?;
    let outgoing = manager.resolve(listener.local_addr(), &options)?;
    let offered = outgoing.pd().register(b"read me".into())?.expose_readable()?;
    let key = offered.remote().to_bytes();
    let client = thread::spawn(move || outgoing.connect(&key));

    let mut request = listener.incoming(PATIENCE)?;
    let source = ibkit::RemoteBuffer::from_bytes(&request.private_data()[..key.len()])?;
    request.isolate()?;
    let mut server = request.accept(&[7; 196])?;
    let client = client.join().unwrap()?;
    assert_eq!(client.private_data(), [7; 196]);

    fails(server.send.post(client.pd().buffer(7)?), ErrorKind::InvalidInput, "domain");
    server.send.post(Request::read(server.pd().buffer(7)?, source))?;
    assert_eq!(&server.send.wait(PATIENCE)?.finish()?[..], b"read me");
    Ok(())
}

#[test]
fn private_data_of_56_bytes_passes_and_57_names_the_limit() -> Result<()> {
    let manager = manager()?;
    let mut listener = manager.listen(ANY_PORT, &Options::new())?;
    let too_long = manager.connect(listener.local_addr(), &Options::new().private_data(&[1; 57]));
    fails(too_long, ErrorKind::PrivateDataTooLong, "57 bytes, but this message carries at most 56");
    let [_, server] = join(&manager, &mut listener, &Options::new().private_data(&[1; 56]))?;
    assert_eq!(server.private_data(), [1; 56]);

    let too_long = manager.listen(ANY_PORT, &Options::new().private_data(&[1; 197]));
    fails(too_long, ErrorKind::PrivateDataTooLong, "at most 196");
    Ok(())
}

#[test]
fn no_listener_says_so() -> Result<()> {
    let manager = manager()?;
    let address = manager.listen(ANY_PORT, &Options::new())?.local_addr();
    let text = format!("cannot connect to {address}: nobody listens");
    fails(manager.connect(address, &Options::new()), ErrorKind::NoListener, &text);
    Ok(())
}

#[test]
fn a_rejection_says_so_and_brings_its_data() -> Result<()> {
    let manager = manager()?;
    let mut listener = manager.listen(ANY_PORT, &Options::new())?;
    let address = listener.local_addr();
    let server = thread::spawn(move || {
        listener.incoming(PATIENCE)?.reject(b"too busy")?;
        listener.incoming(PATIENCE)?.reject(&[1; 149])
    });
    for expected in [&b"too busy"[..], b""] {
        let (error, data) = manager.connect(address, &Options::new()).unwrap_err().into_parts();
        fails(Err::<(), _>(error), ErrorKind::Rejected, "the peer rejected");
        assert_eq!(data, [expected, &vec![0; 148 - expected.len()]].concat());
    }
    fails(server.join().unwrap(), ErrorKind::PrivateDataTooLong, "at most 148");
    Ok(())
}

#[test]
fn a_timeout_says_so_and_the_listener_passes_over_that_peer() -> Result<()> {
    let manager = manager()?;
    let mut listener = manager.listen(ANY_PORT, &Options::new())?;
    let hasty = Options::new().timeout(Duration::from_millis(50)).private_data(b"1");
    fails(manager.connect(listener.local_addr(), &hasty), ErrorKind::TimedOut, "within 50 ms");
    fails(listener.accept_within(Duration::ZERO), ErrorKind::TimedOut, "nobody connected");
    let [_, server] = join(&manager, &mut listener, &Options::new().private_data(b"2"))?;
    assert_eq!(server.private_data()[0], b'2');
    Ok(())
}

#[test]
fn injected_faults_are_a_rejection_and_a_timeout() -> Result<()> {
    let fabric = Fabric::private()?;
    fabric.set_faults(&Faults::new().reject_connection(1).time_out_connection(2))?;
    let (manager, options) = (fabric.manager(), Options::new());
    let mut listener = manager.listen(ANY_PORT, &options)?;
    let connect = || manager.connect(listener.local_addr(), &options);
    fails(connect(), ErrorKind::Rejected, "rejected");
    fails(connect(), ErrorKind::TimedOut, "did not answer");
    join(&manager, &mut listener, &options).map(drop)
}

#[test]
fn a_port_in_use_says_so_until_it_is_free() -> Result<()> {
    let (manager, options) = (manager()?, Options::new());
    let listener = manager.listen(ANY_PORT, &options)?;
    let address = listener.local_addr();
    fails(manager.listen(address, &options), ErrorKind::AddressInUse, "is in use");
    fails(manager.listen(("0.0.0.0", address.port()), &options), ErrorKind::AddressInUse, "in use");
    drop(listener);
    manager.listen(address, &options).map(drop)
}

#[test]
fn a_bad_address_says_so() -> Result<()> {
    let (manager, options) = (manager()?, Options::new());
    fails(manager.connect("127.0.0.1", &options), ErrorKind::InvalidInput, "HOST:PORT");
    fails(manager.listen("203.0.113.77:1024", &options), ErrorKind::NotFound, "on no interface");
    // The embedded device sends nothing: it only finds that the address is not this machine's.
    fails(manager.connect("203.0.113.77:1024", &options), ErrorKind::Unreachable, "no RDMA device");
    Ok(())
}

/// An id that has asked `address` for a connection, by hand.
fn ask(manager: &Manager, address: SocketAddr) -> Result<Id> {
    let id = manager.create_id(PortSpace::TCP)?;
    id.resolve_address(None, address, PATIENCE)?;
    id.complete(PATIENCE)?;
    id.resolve_route(PATIENCE)?;
    id.complete(PATIENCE)?;
    id.connect(&Params::new(Qpn::new(0x1234)))?;
    Ok(id)
}

#[test]
fn a_peer_that_stalls_holds_up_no_other() -> Result<()> {
    let (manager, options) = (manager()?, Options::new());
    let mut listener = manager.listen(ANY_PORT, &options)?;
    let stalled = ask(&manager, listener.local_addr())?;
    let [client, server] = join(&manager, &mut listener, &options)?;
    assert_eq!(server.peer_addr(), client.local_addr());
    assert_eq!(stalled.complete(PATIENCE)?.kind(), EventKind::CONNECT_RESPONSE);
    Ok(())
}

#[test]
fn requests_beyond_the_backlog_are_rejected_and_so_are_those_left_waiting() -> Result<()> {
    let manager = manager()?;
    let listener = manager.listen(ANY_PORT, &Options::new().backlog(1))?;
    let waiting = ask(&manager, listener.local_addr())?;
    fails(
        ask(&manager, listener.local_addr())?.complete(PATIENCE),
        ErrorKind::Rejected,
        "rejected",
    );
    assert!(waiting.channel().next_event(Duration::ZERO)?.is_none());
    drop(listener);
    fails(waiting.complete(PATIENCE), ErrorKind::Rejected, "rejected");
    Ok(())
}

/// librdmacm waits here for ever if an event has been read and not acknowledged.
#[test]
fn dropping_a_rejected_id_with_events_unread_returns_at_once() -> Result<()> {
    let manager = manager()?;
    let address = manager.listen(ANY_PORT, &Options::new())?.local_addr();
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
    let address = manager.listen(ANY_PORT, &Options::new())?.local_addr();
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
