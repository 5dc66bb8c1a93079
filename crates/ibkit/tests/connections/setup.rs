//! Making connections, and each way in which that fails.

use std::net::SocketAddr;

use ibkit::cm::{EventKind, Id, Params, PortSpace};
use ibkit::{Qpn, Request};

use super::*;

#[test]
fn private_data_can_carry_a_key_both_ways() -> Result<()> {
    let (manager, options) = (manager()?, Options::new());
    let mut listener = manager.listen(any_port(), &options)?;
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
    let mut listener = manager.listen(any_port(), &Options::new())?;
    let too_long = manager.connect(listener.local_addr(), &Options::new().private_data(&[1; 57]));
    fails(too_long, ErrorKind::PrivateDataTooLong, "57 bytes, but this message carries at most 56");
    let [_, server] = join(&manager, &mut listener, &Options::new().private_data(&[1; 56]))?;
    assert_eq!(server.private_data(), [1; 56]);

    let too_long = manager.listen(any_port(), &Options::new().private_data(&[1; 197]));
    fails(too_long, ErrorKind::PrivateDataTooLong, "at most 196");
    Ok(())
}

#[test]
fn no_listener_says_so() -> Result<()> {
    let manager = manager()?;
    let address = manager.listen(any_port(), &Options::new())?.local_addr();
    let text = format!("cannot connect to {address}: nobody listens");
    fails(manager.connect(address, &Options::new()), ErrorKind::NoListener, &text);
    Ok(())
}

#[test]
fn a_rejection_says_so_and_brings_its_data() -> Result<()> {
    let manager = manager()?;
    let mut listener = manager.listen(any_port(), &Options::new())?;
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
    let mut listener = manager.listen(any_port(), &Options::new())?;
    let hasty = Options::new().timeout(Duration::from_millis(500)).private_data(b"1");
    fails(manager.connect(listener.local_addr(), &hasty), ErrorKind::TimedOut, "within 500 ms");
    fails(listener.accept_within(Duration::ZERO), ErrorKind::TimedOut, "nobody connected");
    let [_, server] = join(&manager, &mut listener, &Options::new().private_data(b"2"))?;
    assert_eq!(server.private_data()[0], b'2');
    Ok(())
}

#[test]
fn a_port_in_use_says_so_until_it_is_free() -> Result<()> {
    let (manager, options) = (manager()?, Options::new());
    let listener = manager.listen(any_port(), &options)?;
    let address = listener.local_addr();
    fails(manager.listen(address, &options), ErrorKind::AddressInUse, "is in use");
    fails(manager.listen(("0.0.0.0", address.port()), &options), ErrorKind::AddressInUse, "in use");
    drop(listener);
    manager.listen(address, &options).map(drop)
}

/// An id that has asked `address` for a connection, by hand.
pub(super) fn ask(manager: &Manager, address: SocketAddr) -> Result<Id> {
    let id = manager.create_id(PortSpace::TCP)?;
    id.resolve_address(None, address, Duration::from_secs(2))?;
    id.complete(PATIENCE)?;
    id.resolve_route(PATIENCE)?;
    id.complete(PATIENCE)?;
    // The kernel takes a second request with one number for a stale one.
    id.connect(&Params::new(Qpn::new(id.route()?.source.map_or(0, |it| it.port().into()))))?;
    Ok(id)
}

#[test]
fn a_peer_that_stalls_holds_up_no_other() -> Result<()> {
    let (manager, options) = (manager()?, Options::new());
    let mut listener = manager.listen(any_port(), &options)?;
    let stalled = ask(&manager, listener.local_addr())?;
    let [client, server] = join(&manager, &mut listener, &options)?;
    assert_eq!(server.peer_addr(), client.local_addr());
    assert_eq!(stalled.complete(PATIENCE)?.kind(), EventKind::CONNECT_RESPONSE);
    Ok(())
}

#[test]
fn requests_beyond_the_backlog_are_rejected_and_so_are_those_left_waiting() -> Result<()> {
    let manager = manager()?;
    let listener = manager.listen(any_port(), &Options::new().backlog(1))?;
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
