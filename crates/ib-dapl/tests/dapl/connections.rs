//! Endpoints, service points and the ends of connections.

use std::net::{IpAddr, Ipv6Addr};
use std::time::Duration;
use std::{env, thread};

use ibkit::soft::Fabric;

use crate::rig::*;

const NON_PEER_REJECTED: EventNumber = EventNumber::CONNECTION_EVENT_NON_PEER_REJECTED;

#[test]
fn private_data_and_addresses_travel_both_ways() -> Result<()> {
    let rig = Rig::new()?;
    let (mut client, mut server) = (rig.end()?, rig.end()?);
    let (address, data) = (rig.adapter.address(), Vec::from_iter(1..=197));
    let service = rig.adapter.listen(0, &server.events)?;
    let connect = |data| client.endpoint.connect(address, service.qualifier(), data, Duration::MAX);

    refused(connect(&data[..57]), ReturnType::INVALID_PARAMETER, "at most 56");
    connect(&data[..56])?;
    let subtype = refused(connect(&[]), ReturnType::INVALID_STATE, "connecting");
    assert_eq!(subtype, ReturnSubtype::INVALID_STATE_EP_ACTCONNPENDING);

    let request = server.next()?.into_request()?;
    assert_eq!((request.private_data(), request.qualifier()), (&data[..56], service.qualifier()));
    let caller = request.peer_addr();
    let failure = request.accept(&server.endpoint, &data).unwrap_err();
    assert!(failure.to_string().contains("at most 196"));
    let failure = failure.into_inner().accept(&client.endpoint, b"").unwrap_err();
    assert_eq!(failure.error().kind(), ReturnType::INVALID_STATE);
    failure.into_inner().accept(&server.endpoint, &data[..196])?;

    assert_eq!(client.next()?.into_established()?.private_data, data[..196]);
    assert_eq!(server.next()?.into_established()?.private_data, []);
    assert_eq!([&client, &server].map(|it| it.endpoint.state()), [EndpointState::CONNECTED; 2]);
    assert_eq!([client.endpoint.local_addr(), server.endpoint.peer_addr()], [Some(caller); 2]);
    assert_eq!(client.endpoint.peer_addr(), Some((address, service.qualifier() as u16).into()));
    Ok(())
}

#[test]
fn a_rejection_tells_the_peers_program_from_the_rest() -> Result<()> {
    let rig = Rig::new()?;
    let mut client = rig.end()?;
    client.expect([1])?;
    let failure = rig.request(&client.endpoint, b"")?.reject(&[7; 145]).unwrap_err();
    assert!(failure.to_string().contains("at most 144"));
    failure.into_inner().reject(&[7; 144])?;
    assert_eq!(client.next()?.into_completion()?.status(), Status::ERR_FLUSHED);
    let Event::Connection(event) = client.next()? else { panic!("that is no rejection") };
    assert_eq!(event.number, EventNumber::CONNECTION_EVENT_PEER_REJECTED);
    assert_eq!(event.private_data, [7; 144]);

    client.endpoint.reinit(&mut client.events)?;
    drop(rig.request(&client.endpoint, b"")?);
    assert_eq!(client.next()?.number(), NON_PEER_REJECTED);
    Ok(())
}

#[test]
fn a_qualifier_is_a_port_until_its_service_point_is_dropped() -> Result<()> {
    // The fabric or the guest is this test's own, and no port below 32768 is picked at random.
    const PORT: u64 = 20_001;
    let rig = Rig::new()?;
    let (mut client, mut server) = (rig.end()?, rig.end()?);
    let service = rig.adapter.listen(PORT, &server.events)?;
    refused(rig.adapter.listen(PORT, &server.events), ReturnType::CONN_QUAL_IN_USE, "20001");
    drop(service);
    client.endpoint.connect(rig.adapter.address(), PORT, b"", PATIENCE)?;
    assert_eq!(client.next()?.number(), NON_PEER_REJECTED);
    drop(rig.adapter.listen(PORT, &server.events)?);

    // Linux's DAPL folds large qualifiers onto the ports from 33534. These are above those that
    // are picked at random.
    let service = rig.adapter.listen(3 * 32001 + 32000, &server.events)?;
    client.endpoint.reinit(&mut client.events)?;
    client.endpoint.connect(rig.adapter.address(), 65534, b"", PATIENCE)?;
    assert_eq!(server.next()?.into_request()?.qualifier(), service.qualifier());
    Ok(())
}

#[test]
fn a_request_is_handed_to_another_qualifier() -> Result<()> {
    let rig = Rig::new()?;
    let (mut client, mut server) = (rig.end()?, rig.end()?);
    let service = rig.adapter.listen(0, &server.events)?;
    let failure = rig.request(&client.endpoint, b"for the back")?.hand_off(9).unwrap_err();
    assert!(failure.to_string().contains("no service point for the qualifier 9"));
    failure.into_inner().hand_off(service.qualifier())?;

    let request = server.next()?.into_request()?;
    assert_eq!(request.qualifier(), service.qualifier());
    assert!(request.private_data().starts_with(b"for the back\0"));
    request.accept(&server.endpoint, b"")?;
    client.next()?.into_established()?;
    server.next()?.into_established()?;
    server.expect([1])?;
    client.send(b"through", 2)?;
    assert_eq!(&server.done(1)?[..], b"through");
    Ok(())
}

#[test]
fn a_full_dispatcher_refuses_requests_and_reports_it() -> Result<()> {
    let rig = Rig::new()?;
    let (mut client, mut reports) = (rig.end()?, rig.adapter.create_dispatcher(4)?);
    let mut requests = rig.adapter.create_dispatcher(1)?;
    rig.adapter.report_to(&reports)?;
    let service = rig.adapter.listen(0, &requests)?;
    (0..requests.capacity()).try_for_each(|n| requests.waker().post(n.into()))?;
    refused(requests.waker().post(0), ReturnType::QUEUE_FULL, "is full");

    client.endpoint.connect(rig.adapter.address(), service.qualifier(), b"", PATIENCE)?;
    assert_eq!(client.next()?.number(), NON_PEER_REJECTED);
    let Event::Async(report) = reports.wait(PATIENCE)? else { panic!("that is no report") };
    assert_eq!(report.number, EventNumber::ASYNC_ERROR_EVD_OVERFLOW);
    assert_eq!(report.subject, Subject::Dispatcher(requests.id()));

    client.endpoint.reinit(&mut client.events)?;
    let failure = rig.request(&client.endpoint, b"")?.hand_off(service.qualifier()).unwrap_err();
    assert_eq!(failure.error().kind(), ReturnType::QUEUE_FULL);
    assert!(matches!(requests.dequeue()?, Some(Event::Software(0))));
    failure.into_inner().hand_off(service.qualifier())?;
    drop(requests);
    assert_eq!(client.next()?.number(), NON_PEER_REJECTED);
    Ok(())
}

#[test]
fn connecting_times_out_and_gives_the_receives_back() -> Result<()> {
    let rig = Rig::new()?;
    let (mut client, server) = (rig.end()?, rig.end()?);
    let service = rig.adapter.listen(0, &server.events)?;
    client.expect(0..3)?;
    let timeout = Duration::from_millis(200);
    client.endpoint.connect(rig.adapter.address(), service.qualifier(), b"", timeout)?;
    assert_eq!(client.rest()?, (flushed(0..3), EventNumber::CONNECTION_EVENT_TIMED_OUT));
    assert_eq!(client.endpoint.state(), EndpointState::DISCONNECTED);
    Ok(())
}

#[test]
fn an_attempt_can_be_aborted_and_its_acceptance_then_fails() -> Result<()> {
    let rig = Rig::new()?;
    let (mut client, mut server) = (rig.end()?, rig.end()?);
    let subtype = refused(client.endpoint.abort(), ReturnType::INVALID_STATE, "not connected");
    assert_eq!(subtype, ReturnSubtype::INVALID_STATE_EP_UNCONNECTED);
    client.expect([1])?;
    server.expect([2])?;
    let request = rig.request(&client.endpoint, b"")?;
    client.endpoint.abort()?;
    assert_eq!(client.rest()?, (flushed([1]), DISCONNECTED));
    request.accept(&server.endpoint, b"")?;
    let failed = EventNumber::CONNECTION_EVENT_ACCEPT_COMPLETION_ERROR;
    assert_eq!(server.rest()?, (flushed([2]), failed));
    Ok(())
}

#[test]
fn addresses_of_no_one_host_are_refused() -> Result<()> {
    let rig = Rig::new()?;
    let End { endpoint, .. } = rig.end()?;
    for (address, subtype) in [
        (IpAddr::from([0; 4]), ReturnSubtype::INVALID_ADDRESS_UNSUPPORTED),
        (IpAddr::from([255; 4]), ReturnSubtype::INVALID_ADDRESS_UNSUPPORTED),
        (IpAddr::from([239, 255, 0, 1]), ReturnSubtype::INVALID_ADDRESS_UNSUPPORTED),
        (Ipv6Addr::LOCALHOST.into(), ReturnSubtype::INVALID_ADDRESS_UNREACHABLE),
    ] {
        let outcome = endpoint.connect(address, 7, b"", PATIENCE);
        assert_eq!(refused(outcome, ReturnType::INVALID_ADDRESS, &address.to_string()), subtype);
    }
    let outcome = endpoint.connect(rig.adapter.address(), 0, b"", PATIENCE);
    refused(outcome, ReturnType::INVALID_PARAMETER, "qualifier 0");
    assert_eq!(endpoint.state(), EndpointState::UNCONNECTED);
    Ok(())
}

#[test]
fn a_graceful_disconnect_delivers_what_was_posted() -> Result<()> {
    let (mut a, mut b) = Rig::new()?.pair()?;
    if is_iwarp() {
        b.expect(0..5)?;
    }
    for cookie in 0..4 {
        let send = Transfer::send(a.buffer(&[cookie as u8])?);
        a.post(send.flags(CompletionFlags::UNSIGNALLED), cookie)?;
    }
    if !is_iwarp() {
        // The peer has no receives yet.
        refused(a.endpoint.disconnect(&mut a.events, MOMENT), ReturnType::TIMEOUT_EXPIRED, "30 ms");
        assert_eq!(a.endpoint.state(), EndpointState::CONNECTED);
        b.expect(0..5)?;
    }
    a.endpoint.disconnect(&mut a.events, PATIENCE)?;

    let delivered = Vec::from_iter((0..4).map(|cookie| (cookie, Status::SUCCESS)));
    assert_eq!(a.rest()?, (delivered.clone(), DISCONNECTED));
    assert_eq!(b.rest()?, ([delivered, flushed([4])].concat(), DISCONNECTED));
    a.endpoint.disconnect(&mut a.events, PATIENCE)?;
    is_quiet(&mut a.events);
    Ok(())
}

#[test]
fn an_abrupt_disconnect_flushes_both_ends() -> Result<()> {
    let (mut a, mut b) = Rig::new()?.pair()?;
    a.expect(0..3)?;
    if is_iwarp() {
        a.expect(3..5)?;
    } else {
        a.send(b"never", 3)?;
        a.post(Transfer::send(a.buffer(b"nor this")?).flags(CompletionFlags::SUPPRESS), 4)?;
    }
    a.endpoint.abort()?;
    assert_eq!(a.rest()?, (flushed(0..5), DISCONNECTED));
    assert_eq!(b.rest()?, (vec![], DISCONNECTED));

    let failure = b.endpoint.post(&mut b.events, b.zone.register(b"late".into())?, 0).unwrap_err();
    assert_eq!(failure.error().subtype(), ReturnSubtype::INVALID_STATE_EP_DISCONNECTED);
    let failure = b.endpoint.post_recv(&mut b.events, failure.into_inner(), 0).unwrap_err();
    assert_eq!(failure.error().subtype(), ReturnSubtype::INVALID_STATE_EP_DISCONNECTED);
    assert_eq!(failure.into_inner().into_vec()?, b"late");
    Ok(())
}

#[test]
fn a_dropped_endpoint_gives_its_cookies_back() -> Result<()> {
    let (mut a, mut b) = Rig::new()?.pair()?;
    a.expect(0..3)?;
    b.expect(3..5)?;
    let id = a.endpoint.id();
    drop(a.endpoint);
    for cookie in 0..3 {
        let it = a.events.wait(PATIENCE)?.into_completion()?;
        assert_eq!(
            (it.cookie(), it.status(), it.endpoint()),
            (cookie, Status::ERR_FLUSHED, Some(id))
        );
        assert_eq!(it.finish().unwrap_err().into_inner().capacity(), 64);
    }
    is_quiet(&mut a.events);
    assert_eq!(b.rest()?, (flushed(3..5), DISCONNECTED));
    Ok(())
}

#[test]
fn a_wait_that_loses_its_peer_returns_with_every_cookie() -> Result<()> {
    if let Ok(qualifier) = env::var(ROLE) {
        let rig = Rig::on(Fabric::current)?;
        let End { endpoint, events: _events, .. } = rig.end()?;
        endpoint.connect(rig.adapter.address(), qualifier.parse()?, b"", PATIENCE)?;
        thread::sleep(2 * PATIENCE);
        return Ok(());
    }
    let rig = Rig::new()?;
    let mut server = rig.end()?;
    let service = rig.adapter.listen(0, &server.events)?;
    let fabric = rig.fabric.iter().map(|it| (Fabric::VARIABLE, it.name()));
    let mut peer = rerun(&service.qualifier().to_string())?.envs(fabric).spawn()?;
    server.next()?.into_request()?.accept(&server.endpoint, b"")?;
    server.next()?.into_established()?;
    server.expect(0..8)?;
    // This succeeds unseen, since nothing that is signalled follows it.
    let nothing = Transfer::write(Buffer::default(), RemoteBuffer { address: 0, len: 0, rkey: 0 });
    server.post(nothing.flags(CompletionFlags::UNSIGNALLED), 8)?;

    let killer = thread::spawn(move || {
        thread::sleep(MOMENT);
        peer.kill().and_then(|()| peer.wait())
    });
    // Far fewer events than this will ever come.
    assert!(server.events.wait_for(50, PATIENCE)? > 0);
    let (completions, end) = server.rest()?;
    assert_eq!(completions[..8], flushed(0..8));
    assert_eq!((completions.len(), completions[8].0), (9, 8));
    assert!([DISCONNECTED, BROKEN].contains(&end));
    killer.join().unwrap()?;
    Ok(())
}

#[test]
fn an_endpoint_is_reinitialised_and_connects_again() -> Result<()> {
    let rig = Rig::new()?;
    let (mut a, mut b) = rig.pair()?;
    let subtype = refused(a.endpoint.reinit(&mut a.events), ReturnType::INVALID_STATE, "connected");
    assert_eq!(subtype, ReturnSubtype::INVALID_STATE_EP_CONNECTED);
    let id = a.endpoint.id();
    for round in 0..5 {
        b.expect([round, 100])?;
        a.send(&[round as u8], round)?;
        a.done(round)?;
        assert_eq!(&b.done(round)?[..], [round as u8]);
        a.endpoint.abort()?;
        assert_eq!(b.rest()?, (flushed([100]), DISCONNECTED));
        // The one has not yet seen its end, and the other has.
        a.endpoint.reinit(&mut a.events)?;
        b.endpoint.reinit(&mut b.events)?;
        assert_eq!((a.endpoint.state(), a.endpoint.id()), (EndpointState::UNCONNECTED, id));
        assert_eq!((a.next()?.number(), a.endpoint.peer_addr()), (DISCONNECTED, None));
        rig.join(&mut a, &b.endpoint, &mut b.events)?;
    }
    Ok(())
}

#[test]
fn an_unconnected_endpoint_is_modified() -> Result<()> {
    let rig = Rig::new()?;
    let (mut a, mut b) = (rig.end_with(EndpointAttributes::new().receives(2))?, rig.end()?);
    let mut connections = rig.adapter.create_dispatcher(1)?;
    a.expect([1])?;
    let larger = a.endpoint.attributes().receives(20);
    a.endpoint.modify(&larger, &mut a.events)?;
    assert_eq!(a.next()?.into_completion()?.status(), Status::ERR_FLUSHED);
    a.expect(0..20)?;

    // These changes keep the receives.
    let dispatchers = Dispatchers::one(&mut a.events).connections(&connections);
    a.endpoint.modify(&larger.reads_in(0), dispatchers)?;
    assert_eq!(a.endpoint.attributes().reads_in, 0);
    rig.join(&mut b, &a.endpoint, &mut connections)?;
    b.send(b"kept", 0)?;
    assert_eq!(&a.done(0)?[..], b"kept");
    let read = Transfer::read(b.buffer(b"x")?, RemoteBuffer { address: 0, len: 1, rkey: 0 });
    let outcome = b.endpoint.post(&mut b.events, read, 0);
    let subtype = refused(outcome, ReturnType::INSUFFICIENT_RESOURCES, "no RDMA reads");
    assert_eq!(subtype, ReturnSubtype::RESOURCE_CREDITS);
    refused(a.endpoint.modify(&larger, &mut a.events), ReturnType::INVALID_STATE, "is connected");
    Ok(())
}
