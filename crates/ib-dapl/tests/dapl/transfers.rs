//! Sends, receives, reads and writes.

use std::thread;

use crate::rig::*;

#[test]
fn each_transfer_moves_its_bytes_and_returns_its_cookie() -> Result<()> {
    let (mut a, mut b) = Rig::new()?.pair()?;
    let bytes = Vec::from_iter((0..5000u32).map(|n| (n % 251) as u8));
    let region = b.zone.expose(b.zone.allocate(6000)?, Privileges::all())?;
    b.endpoint.post_recv(&mut b.events, b.zone.allocate(6000)?, u64::MAX)?;
    a.post(Transfer::write(a.buffer(&bytes)?, region.remote().slice(1000..)?), 1)?;
    a.post(Transfer::read(a.zone.allocate(5000)?, region.remote().slice(1000..)?), 2)?;
    a.post(Transfer::send(a.buffer(&bytes)?).flags(CompletionFlags::BARRIER_FENCE), 3)?;

    let check = |end: &mut End, cookie, operation| {
        let it = end.next()?.into_completion()?;
        assert_eq!((it.cookie(), it.operation(), it.length()), (cookie, operation, 5000));
        assert_eq!((it.status(), it.endpoint()), (Status::SUCCESS, Some(end.endpoint.id())));
        assert_eq!(it.finish()?[..], bytes);
        anyhow::Ok(())
    };
    check(&mut a, 1, Operation::RDMA_WRITE)?;
    check(&mut a, 2, Operation::RDMA_READ)?;
    check(&mut a, 3, Operation::SEND)?;
    check(&mut b, u64::MAX, Operation::RECEIVE)?;
    assert_eq!(region.free()?[..], [&[0; 1000], &bytes[..]].concat());
    Ok(())
}

#[test]
fn chained_buffers_gather_and_scatter() -> Result<()> {
    let attributes = EndpointAttributes::new().request_segments(3).receive_segments(2);
    let (mut a, mut b) = Rig::new()?.pair_with(attributes)?;
    b.endpoint.post_recv(&mut b.events, b.zone.allocate(4)?.chain(b.zone.allocate(60)?), 1)?;
    a.post(a.buffer(b"one ")?.chain(a.buffer(b"two ")?).chain(a.buffer(b"three")?), 2)?;
    assert_eq!(Vec::from_iter(b.done(1)?.segments()), [&b"one "[..], b"two three"]);

    let limit = b.endpoint.attributes().receive_segments;
    let many =
        (0..=limit).try_fold(Buffer::default(), |all, _| b.buffer(b"x").map(|it| all.chain(it)));
    let outcome = b.endpoint.post_recv(&mut b.events, many?, 0);
    refused(outcome, ReturnType::INVALID_PARAMETER, &limit.to_string());
    Ok(())
}

#[test]
fn inline_data_has_the_room_that_the_device_grants() -> Result<()> {
    let rig = Rig::new()?;
    let (mut a, mut b) = rig.pair_with(EndpointAttributes::new().inline(64))?;
    let granted = a.endpoint.attributes().inline as usize;
    assert!(granted >= 64);
    let bytes = vec![7; granted + 1];
    let outcome = a.endpoint.post(&mut a.events, Transfer::send(Payload::Inline(&bytes)), 0);
    refused(outcome, ReturnType::INVALID_PARAMETER, "inline");

    let bytes = &bytes[..64];
    b.expect([1])?;
    a.post(Transfer::send(Payload::Inline(bytes)), 2)?;
    assert_eq!((&b.done(1)?[..], a.done(2)?.capacity()), (bytes, 0));
    Ok(())
}

#[test]
fn flags_suppress_or_defer_a_success() -> Result<()> {
    let (mut a, mut b) = Rig::new()?.pair()?;
    b.expect(0..4)?;
    let flags =
        [CompletionFlags::SUPPRESS, CompletionFlags::UNSIGNALLED, CompletionFlags::SUPPRESS];
    for (cookie, flags) in (0..).zip(flags) {
        a.post(Transfer::send(a.buffer(&[cookie as u8])?).flags(flags), cookie)?;
        b.done(cookie)?;
    }
    is_quiet(&mut a.events);
    assert!(a.events.reclaim()?.is_none());

    a.send(&[3], 3)?;
    assert_eq!([a.done(1)?[0], a.done(3)?[0]], [1, 3]);
    for cookie in [0, 2] {
        let (found, buffer) = a.events.reclaim()?.unwrap();
        assert_eq!((found, &buffer[..]), (cookie, &[cookie as u8][..]));
    }
    assert!(a.events.reclaim()?.is_none() && a.events.dequeue()?.is_none());
    Ok(())
}

#[test]
fn a_solicited_send_wakes_a_peer_that_waits_for_one() -> Result<()> {
    let rig = Rig::new()?;
    let mut server = rig.end()?;
    server.expect(0..3)?;
    let (id, mut client) = crate::dispatchers::hasty_client(&rig, &server.endpoint)?;
    id.establish()?;
    server.next()?.into_established()?;
    client.recv.cq().arm(ibkit::Notify::Solicited)?;
    let channel = client.recv.cq().channel().unwrap().clone();
    for (flags, wait) in
        [(CompletionFlags::empty(), MOMENT), (CompletionFlags::SOLICITED_WAIT, PATIENCE)]
    {
        client.recv.post(client.pd().buffer(8)?)?;
        server.post(Transfer::send(server.buffer(b"x")?).flags(flags), 0)?;
        eventually(|| Ok(client.recv.poll()?.is_some()))?;
        assert_eq!(channel.next_event(wait)?.is_some(), !flags.is_empty());
    }
    Ok(())
}

#[test]
fn a_refused_post_hands_its_buffer_back() -> Result<()> {
    let rig = Rig::new()?;
    let mut idle = rig.end()?;
    let failure = idle.endpoint.post(&mut idle.events, idle.zone.allocate(9)?, 0).unwrap_err();
    assert_eq!(failure.error().subtype(), ReturnSubtype::INVALID_STATE_EP_UNCONNECTED);
    assert_eq!(failure.into_inner().len(), 9);

    let (mut a, mut b) = rig.pair_with(EndpointAttributes::new().requests(3))?;
    let region = b.zone.expose(b.zone.allocate(8)?, Privileges::all())?;
    let write = Transfer::write(a.zone.allocate(9)?, region.remote());
    let failure = a.endpoint.post(&mut a.events, write, 0).unwrap_err();
    assert_eq!(failure.error().kind(), ReturnType::LENGTH_ERROR);

    let depth = a.endpoint.attributes().requests.into();
    (0..depth).try_for_each(|cookie| a.send(b"x", cookie))?;
    let failure = a.endpoint.post(&mut a.events, failure.into_inner(), depth).unwrap_err();
    assert_eq!(failure.error().kind(), ReturnType::INSUFFICIENT_RESOURCES);
    b.expect(0..=depth)?;
    a.done(0)?;
    a.post(failure.into_inner(), depth)?;
    (1..=depth).try_for_each(|cookie| a.done(cookie).map(drop))
}

#[test]
fn a_failed_transfer_breaks_the_connection() -> Result<()> {
    let (mut a, mut b) = Rig::new()?.pair()?;
    let region = b.zone.expose(b.zone.allocate(8)?, Privileges::REMOTE_READ)?;
    a.expect([2])?;
    b.expect([3])?;
    let write = Transfer::write(a.buffer(b"denied")?, region.remote());
    a.post(write.flags(CompletionFlags::SUPPRESS), 1)?;
    let failed = a.next()?.into_completion()?;
    assert_eq!((failed.cookie(), failed.status()), (1, Status::ERR_REMOTE_ACCESS));
    let failure = failed.finish().unwrap_err();
    assert_eq!(failure.error().kind(), ReturnType::PRIVILEGES_VIOLATION);
    assert_eq!(&failure.into_inner()[..], b"denied");

    // Each side may hear of the other's end before it finds its own.
    for (end, cookie) in [(&mut a, 2), (&mut b, 3)] {
        let (completions, number) = end.rest()?;
        assert!(completions == flushed([cookie]) && [BROKEN, DISCONNECTED].contains(&number));
    }
    assert_eq!(region.free()?[..], [0; 8]);
    Ok(())
}

#[test]
fn two_threads_share_an_endpoint() -> Result<()> {
    const COUNT: u64 = 40;
    let rig = Rig::new()?;
    let (mut a, mut b) = (rig.end()?, rig.end()?);
    let mut requests = rig.adapter.create_dispatcher(8)?;
    a.endpoint.reinit(Dispatchers::apart(&mut requests, &mut a.events))?;
    rig.join(&mut a, &b.endpoint, &mut b.events)?;
    let End { endpoint, events: receives, zone } = &mut a;

    thread::scope(|scope| {
        let sender = scope.spawn(|| {
            (0..COUNT).try_for_each(|n| {
                endpoint.post(&mut requests, zone.register(vec![n as u8])?, n)?;
                assert_eq!(requests.wait(PATIENCE)?.into_completion()?.cookie(), n);
                anyhow::Ok(())
            })
        });
        let receiver = scope.spawn(|| {
            (0..COUNT).try_for_each(|n| {
                endpoint.post_recv(receives, zone.allocate(1)?, n)?;
                let echo = receives.wait(PATIENCE)?.into_completion()?.finish()?;
                assert_eq!(echo[0], n as u8);
                anyhow::Ok(())
            })
        });
        for n in 0..COUNT {
            b.expect([n])?;
            let message = b.done(n)?;
            b.post(message, n)?;
            b.done(n)?;
        }
        sender.join().unwrap().and(receiver.join().unwrap())
    })
}
