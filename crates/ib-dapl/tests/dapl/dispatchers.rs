//! Polling, waiting, waking and holding back.

use std::thread;
use std::time::{Duration, Instant};

use ibkit::Request;
use ibkit::cm::{Id, Params, PortSpace};
use ibkit::verbs::Connection;

use crate::rig::*;

#[test]
fn events_are_peeked_at_and_dequeued_once() -> Result<()> {
    let (mut a, mut b) = Rig::new()?.pair()?;
    b.expect(0..3)?;
    assert!(b.events.dequeue()?.is_none() && b.events.peek()? == 0);
    (0..3).try_for_each(|cookie| a.send(b"x", cookie))?;
    eventually(|| Ok(b.events.peek()? == 3))?;
    for cookie in 0..3 {
        assert_eq!(b.events.peek()?, 3 - cookie as usize);
        let event = b.events.dequeue()?.unwrap();
        assert_eq!(event.number(), EventNumber::DTO_COMPLETION_EVENT);
        let failure = event.into_request().unwrap_err();
        assert!(failure.to_string().contains("but got DAT_DTO_COMPLETION_EVENT"));
        assert_eq!(failure.into_inner().into_completion()?.cookie(), cookie);
    }
    assert!(b.events.dequeue()?.is_none());
    Ok(())
}

#[test]
fn a_wait_times_out_below_its_threshold_and_loses_nothing() -> Result<()> {
    let (mut a, mut b) = Rig::new()?.pair()?;
    b.expect(0..4)?;
    let start = Instant::now();
    is_quiet(&mut b.events);
    assert!(start.elapsed() >= MOMENT);
    refused(b.events.wait(Duration::ZERO), ReturnType::TIMEOUT_EXPIRED, "0 ms");
    for threshold in [0, b.events.capacity() as usize + 1] {
        refused(b.events.wait_for(threshold, PATIENCE), ReturnType::INVALID_PARAMETER, "threshold");
    }

    (0..3).try_for_each(|cookie| a.send(b"x", cookie))?;
    assert_eq!(b.events.wait_for(3, PATIENCE)?, 3);
    refused(b.events.wait_for(4, MOMENT), ReturnType::TIMEOUT_EXPIRED, "30 ms");
    thread::scope(|scope| {
        let sleeper = scope.spawn(|| b.events.wait_for(4, PATIENCE));
        thread::sleep(MOMENT);
        a.send(b"x", 3)?;
        assert_eq!(sleeper.join().unwrap()?, 4);
        anyhow::Ok(())
    })?;
    (0..4).try_for_each(|cookie| b.done(cookie).map(drop))
}

#[test]
fn a_wait_is_woken_once_and_loses_nothing() -> Result<()> {
    let (mut a, mut b) = Rig::new()?.pair()?;
    let waker = b.events.waker();
    b.expect([1])?;
    thread::scope(|scope| {
        let sleeper = scope.spawn(|| b.events.wait(PATIENCE));
        thread::sleep(MOMENT);
        waker.wake();
        refused(sleeper.join().unwrap(), ReturnType::INTERRUPTED_CALL, "woken");
    });
    // One that comes early is kept.
    waker.wake();
    refused(b.events.wait_for(2, Duration::MAX), ReturnType::INTERRUPTED_CALL, "woken");
    is_quiet(&mut b.events);
    a.send(b"still posted", 0)?;
    assert_eq!(&b.done(1)?[..], b"still posted");

    drop(b);
    waker.wake();
    refused(waker.post(1), ReturnType::INVALID_HANDLE, "has been dropped");
    Ok(())
}

#[test]
fn a_sleeper_hears_every_completion() -> Result<()> {
    const ROUNDS: u64 = 200;
    const ANSWER: u64 = u64::MAX;
    let (mut a, mut b) = Rig::new()?.pair()?;
    // Each side has its next receive posted before it sends.
    b.expect([0])?;
    let echo = thread::spawn(move || {
        for round in 0..ROUNDS {
            // The last answer's completion may come before or after this message's.
            let mut completions =
                std::iter::repeat_with(|| b.next()?.into_completion().map_err(anyhow::Error::from));
            let message = completions.find(|it| !it.as_ref().is_ok_and(|it| it.cookie() == ANSWER));
            let buffer = message.unwrap()?.finish()?;
            b.expect([round + 1])?;
            // This moves the answer across the moment at which the other side goes to sleep.
            let start = Instant::now();
            while start.elapsed() < Duration::from_micros(round / 2) {}
            b.post(buffer, ANSWER)?;
        }
        anyhow::Ok(b)
    });
    for round in 0..ROUNDS {
        a.expect([round])?;
        a.send(&round.to_be_bytes(), round)?;
        let start = Instant::now();
        // The send and the answer may complete in either order, and have the same bytes.
        let (sent, buffer) = (a.done(round)?, a.done(round)?);
        assert_eq!(sent[..], buffer[..]);
        // A wait looks once more at its end, which would hide a lost announcement.
        assert!(buffer[..] == round.to_be_bytes() && start.elapsed() < PATIENCE);
    }
    echo.join().unwrap().map(drop)
}

#[test]
fn a_resize_keeps_the_events_and_makes_room() -> Result<()> {
    let rig = Rig::new()?;
    let (mut a, mut b) = rig.pair()?;
    b.events.resize(3)?;
    let small = u64::from(b.events.capacity());
    b.expect(0..small)?;
    let outcome = b.endpoint.post_recv(&mut b.events, b.zone.allocate(8)?, 0);
    refused(outcome, ReturnType::INSUFFICIENT_RESOURCES, "is full");
    refused(b.events.resize(1), ReturnType::INVALID_PARAMETER, "outstanding");
    a.send(&[0], 0)?;
    a.done(0)?;

    b.events.resize(40)?;
    b.expect(small..40)?;
    (1..40).try_for_each(|cookie| a.send(&[cookie as u8], cookie))?;
    for cookie in 0..40 {
        assert_eq!(&b.done(cookie)?[..], [cookie as u8]);
    }
    Ok(())
}

#[test]
fn a_notifier_returns_each_dispatcher_at_its_threshold() -> Result<()> {
    let rig = Rig::new()?;
    let ((mut a, mut b), mut notifier) = (rig.pair()?, Notifier::new());
    refused(notifier.wait(PATIENCE), ReturnType::INVALID_STATE, "no dispatcher");
    let other = rig.adapter.create_dispatcher(8)?;
    let waker = other.waker();
    b.expect(0..3)?;
    b.events.notify_after(3)?;
    let (receives, other) = (notifier.attach(b.events), notifier.attach(other));

    (0..2).try_for_each(|cookie| a.send(b"x", cookie))?;
    assert_eq!(notifier.get_mut(receives).unwrap().wait_for(2, PATIENCE)?, 2);
    refused(notifier.wait(MOMENT), ReturnType::TIMEOUT_EXPIRED, "30 ms");
    waker.wake();
    refused(notifier.wait(PATIENCE), ReturnType::INTERRUPTED_CALL, "woken");
    thread::scope(|scope| {
        let sleeper = scope.spawn(|| notifier.wait(PATIENCE).map(|it| it.id()));
        thread::sleep(MOMENT);
        a.send(b"x", 2)?;
        assert_eq!(sleeper.join().unwrap()?, receives);
        anyhow::Ok(())
    })?;

    // Two that are ready take turns.
    waker.post(7)?;
    for expected in [other, receives, other] {
        assert_eq!(notifier.wait(PATIENCE)?.id(), expected);
    }
    let mut detached = notifier.detach(receives).unwrap();
    assert!(notifier.detach(receives).is_none() && detached.peek()? == 3);
    assert!(matches!(notifier.wait(PATIENCE)?.dequeue()?, Some(Event::Software(7))));
    refused(notifier.wait(MOMENT), ReturnType::TIMEOUT_EXPIRED, "30 ms");
    Ok(())
}

/// A client that has been accepted by `server` and has sent it three messages, but has not confirmed.
pub(crate) fn hasty_client(rig: &Rig, server: &Endpoint) -> Result<(Id, Connection)> {
    let mut requests = rig.adapter.create_dispatcher(1)?;
    let service = rig.adapter.listen(0, &requests)?;
    let id = rig.manager.create_id(PortSpace::TCP)?;
    let address = std::net::SocketAddr::new(rig.adapter.address(), service.qualifier() as u16);
    id.resolve_address(None, address, PATIENCE)?;
    id.complete(PATIENCE)?;
    id.resolve_route(PATIENCE)?;
    id.complete(PATIENCE)?;
    let mut client = id.pd()?.create_connection(&id.qp_options()?)?;
    id.connect(&Params::new(client.number()))?;
    requests.wait(PATIENCE)?.into_request()?.accept(server, b"")?;
    id.complete(PATIENCE)?;
    id.ready(&client)?;
    for byte in 0..3 {
        client.send.post(Request::send(client.pd().register(vec![byte])?))?;
        client.send.wait(PATIENCE)?.finish()?;
    }
    Ok((id, client))
}

#[test]
fn receives_before_established_are_held_and_keep_their_order() -> Result<()> {
    let rig = Rig::new()?;
    for is_apart in [false, true] {
        let (mut server, mut connections) = (rig.end()?, rig.adapter.create_dispatcher(1)?);
        if is_apart {
            server
                .endpoint
                .reinit(Dispatchers::one(&mut server.events).connections(&connections))?;
        }
        server.expect(0..4)?;
        let (id, mut client) = hasty_client(&rig, &server.endpoint)?;
        is_quiet(&mut server.events);
        assert_eq!(server.endpoint.state(), EndpointState::PASSIVE_CONNECTION_PENDING);

        id.establish()?;
        client.send.post(client.pd().register(vec![3])?)?;
        let first = if is_apart { connections.wait(PATIENCE)? } else { server.next()? };
        first.into_established()?;
        for cookie in 0..4 {
            assert_eq!(&server.done(cookie)?[..], [cookie as u8]);
        }
    }
    Ok(())
}

#[test]
fn held_receives_come_back_if_the_connection_is_never_established() -> Result<()> {
    let rig = Rig::new()?;
    let mut server = rig.end()?;
    server.expect(0..4)?;
    let client = hasty_client(&rig, &server.endpoint)?;
    is_quiet(&mut server.events);
    drop(client);
    let held = Vec::from_iter((0..3).map(|cookie| (cookie, Status::SUCCESS)));
    let failed = EventNumber::CONNECTION_EVENT_ACCEPT_COMPLETION_ERROR;
    assert_eq!(server.rest()?, ([held, flushed([3])].concat(), failed));
    Ok(())
}
