//! Shared receive queues.

use crate::dispatchers::hasty_client;
use crate::rig::*;

struct Server {
    zone: Zone,
    events: Dispatcher,
    queue: SharedQueue,
}

impl Server {
    fn new(rig: &Rig, capacity: u32) -> Result<Self> {
        let (zone, mut events) = (rig.adapter.create_zone()?, rig.adapter.create_dispatcher(64)?);
        Ok(Self { queue: zone.create_shared_queue(capacity, 1, &mut events)?, zone, events })
    }

    fn endpoint(&mut self) -> Result<Endpoint> {
        Ok(self.queue.create_endpoint(&EndpointAttributes::new(), &mut self.events)?)
    }

    fn client(&mut self, rig: &Rig) -> Result<(End, Endpoint)> {
        let (mut client, endpoint) = (rig.end()?, self.endpoint()?);
        rig.join(&mut client, &endpoint, &mut self.events)?;
        Ok((client, endpoint))
    }

    fn expect(&mut self, mut cookies: impl Iterator<Item = u64>) -> Result<(), Error> {
        cookies.try_for_each(|it| {
            Ok(self.queue.post_recv(&mut self.events, self.zone.allocate(8)?, it)?)
        })
    }

    #[track_caller]
    fn check_next(&mut self, cookie: u64, from: &Endpoint, byte: u8) -> Result<()> {
        let it = self.events.wait(PATIENCE)?.into_completion()?;
        assert_eq!((it.cookie(), it.endpoint()), (cookie, Some(from.id())));
        assert_eq!(it.finish()?[..], [byte]);
        Ok(())
    }
}

#[test]
fn each_receive_names_its_endpoint() -> Result<()> {
    let rig = Rig::new()?;
    let mut server = Server::new(&rig, 16)?;
    let mut links = [server.client(&rig)?, server.client(&rig)?, server.client(&rig)?];
    server.expect(0..8)?;
    for (cookie, index) in (0..).zip([2, 0, 0, 1, 2]) {
        links[index].0.send(&[index as u8], 0)?;
        server.check_next(cookie, &links[index].1, index as u8)?;
    }
    let outcome = links[0].1.post_recv(&mut server.events, server.zone.allocate(8)?, 0);
    refused(outcome, ReturnType::INVALID_PARAMETER, "SRQ");
    let outcome = server.queue.create_endpoint(&EndpointAttributes::new(), &mut links[0].0.events);
    refused(outcome, ReturnType::INVALID_HANDLE, "not the dispatcher");

    // One that ends leaves the receives to the others, and comes back to the same queue.
    let [(_, endpoint), ..] = &mut links;
    endpoint.abort()?;
    assert_eq!(server.events.wait(PATIENCE)?.number(), DISCONNECTED);
    endpoint.reinit(&mut server.events)?;
    let mut client = rig.end()?;
    rig.join(&mut client, endpoint, &mut server.events)?;
    client.send(&[9], 0)?;
    server.check_next(5, endpoint, 9)
}

#[test]
fn a_resize_keeps_the_receives_and_the_watermark_is_reported() -> Result<()> {
    let rig = Rig::new()?;
    let (mut server, mut reports) = (Server::new(&rig, 3)?, rig.adapter.create_dispatcher(4)?);
    rig.adapter.report_to(&reports)?;
    let (mut client, endpoint) = server.client(&rig)?;
    let small = server.queue.capacity(&server.events)?.into();
    refused(server.expect(0..=small), ReturnType::INSUFFICIENT_RESOURCES, "is full");
    refused(
        server.queue.resize(&mut server.events, 2),
        ReturnType::INVALID_PARAMETER,
        "outstanding",
    );
    server.queue.resize(&mut server.events, 12)?;
    server.expect(small..12)?;

    server.queue.set_low_watermark(&server.events, 3)?;
    for cookie in 0..12 {
        if cookie == 8 {
            is_quiet(&mut reports);
        }
        client.send(&[cookie as u8], 0)?;
        server.check_next(cookie, &endpoint, cookie as u8)?;
    }
    let Event::Async(report) = reports.wait(PATIENCE)? else { panic!("that is no report") };
    assert_eq!(report.subject, Subject::SharedQueue(server.queue.id()));
    assert_eq!(report.cause, Some(EventType::SRQ_LIMIT_REACHED));
    Ok(())
}

#[test]
fn early_receives_are_held_without_holding_up_other_endpoints() -> Result<()> {
    let rig = Rig::new()?;
    let mut server = Server::new(&rig, 8)?;
    let ((mut client, settled), early) = (server.client(&rig)?, server.endpoint()?);
    server.expect(0..4)?;
    let (id, _hasty) = hasty_client(&rig, &early)?;
    client.send(&[9], 0)?;
    server.check_next(3, &settled, 9)?;
    id.establish()?;
    assert_eq!(server.events.wait(PATIENCE)?.into_established()?.endpoint, early.id());
    (0..3).try_for_each(|cookie| server.check_next(cookie, &early, cookie as u8))
}

#[test]
fn the_receives_come_back_when_the_queue_and_its_endpoints_are_gone() -> Result<()> {
    let rig = Rig::new()?;
    let (mut server, mut requests) = (Server::new(&rig, 8)?, rig.adapter.create_dispatcher(4)?);
    server.expect(0..5)?;
    let Server { queue, mut events, .. } = server;
    let dispatchers = Dispatchers::apart(&mut requests, &mut events);
    let endpoint = queue.create_endpoint(&EndpointAttributes::new(), dispatchers)?;
    drop(queue);
    is_quiet(&mut events);

    drop(endpoint);
    let sleeper = std::thread::spawn(move || {
        let start = std::time::Instant::now();
        for cookie in 0..5 {
            let it = events.wait(PATIENCE)?.into_completion()?;
            assert_eq!(
                (it.cookie(), it.status(), it.endpoint()),
                (cookie, Status::ERR_FLUSHED, None)
            );
        }
        anyhow::Ok(start.elapsed())
    });
    // The other dispatcher is the last to let go of the queue pair.
    std::thread::sleep(MOMENT);
    assert!(requests.dequeue()?.is_none());
    assert!(sleeper.join().unwrap()? < PATIENCE);
    Ok(())
}
