//! Each fault, as both ends see it.

use std::thread::sleep;
use std::time::{Duration, Instant};

use ib_soft::{Fabric, Faults};
use ib_types::QKey;
use ib_verbs::abi::PortState;
use ib_verbs::{
    Context, ErrorKind, EventSource, EventType, Grh, QpChange, QpOptions, QpState, Request,
    WcStatus,
};

use crate::rig::*;

fn next_event(context: &Context) -> Outcome<(EventType, EventSource)> {
    let event = context.next_event(PATIENCE)?.ok_or("no event came")?;
    Ok((event.kind, event.source))
}

#[test]
fn the_nth_request_fails_as_it_would_on_hardware() {
    let cases = [
        (WcStatus::REM_ACCESS_ERR, Some(EventType::QP_ACCESS_ERR)),
        (WcStatus::REM_INV_REQ_ERR, Some(EventType::QP_REQ_ERR)),
        (WcStatus::REM_OP_ERR, Some(EventType::QP_FATAL)),
        (WcStatus::RETRY_EXC_ERR, None),
        (WcStatus::LOC_PROT_ERR, None),
    ];
    isolated(|| {
        for (status, event) in cases {
            let mut responder = Peer::fork(|link| {
                let pd = open()?;
                let mut connection = link.connection(&pd, &QpOptions::rc())?;
                pd.buffers(5, 8)?
                    .into_iter()
                    .try_for_each(|buffer| connection.recv.post(buffer))?;
                link.meet()?;
                link.pause()?;
                (0..2).try_for_each(|_| -> Outcome {
                    Ok(connection.recv.wait(PATIENCE)?.finish().map(drop)?)
                })?;
                if let Some(event) = event {
                    assert_eq!(
                        next_event(pd.context())?,
                        (event, EventSource::Object(connection.id()))
                    );
                    assert_eq!(connection.recv.wait(PATIENCE)?.status(), WcStatus::WR_FLUSH_ERR);
                } else {
                    assert!(
                        connection.recv.poll()?.is_none()
                            && pd.context().next_event(Duration::ZERO)?.is_none()
                    );
                }
                assert_eq!(
                    connection.query()?.state,
                    if event.is_some() { QpState::ERR } else { QpState::RTS }
                );
                Ok(())
            })?;
            let pd = open()?;
            let mut connection = responder.connection(&pd, &QpOptions::rc())?;
            responder.meet()?;
            Fabric::current()?.set_faults(&Faults::new().fail_request(3, status))?;
            let mut sends: Vec<Request> = pd.buffers(5, 8)?.into_iter().map(Into::into).collect();
            connection.send.post_batch(&mut sends)?;
            let statuses = [(); 5].map(|()| connection.send.wait(PATIENCE).unwrap().status());
            let (success, flush) = (WcStatus::SUCCESS, WcStatus::WR_FLUSH_ERR);
            assert_eq!(statuses, [success, success, status, flush, flush]);
            assert_eq!(connection.query()?.state, QpState::ERR);
            responder.say("failed")?;
            responder.join()?;
        }
        Ok(())
    });
}

const QKEY: QKey = QKey::new(9);

/// Sends the numbers below 200 to itself under `faults`, and returns those that arrive.
fn datagrams_that_arrive(faults: &Faults) -> Outcome<Vec<u8>> {
    let fabric = Fabric::private()?;
    fabric.set_faults(faults)?;
    let pd = fabric.device().open()?.create_pd()?;
    let mut qp = pd.create_connection(&QpOptions::ud(QKEY).recv_depth(200))?;
    let me = qp.address()?;
    let ah = pd.create_ah(&pd.context().path_to(1, me.lid, me.gid)?)?;
    pd.buffers(200, 64)?.into_iter().try_for_each(|buffer| qp.recv.post(buffer))?;
    for number in 0..200 {
        if finish(&mut qp, Request::datagram(pd.register(vec![number])?, &ah, me.qpn, QKEY))
            .is_err()
        {
            assert_eq!(qp.query()?.state, QpState::SQE);
            qp.modify(&QpChange::to(QpState::RTS))?;
        }
    }
    let mut arrived = Vec::new();
    qp.recv.poll_batch(200, |completion| arrived.push(completion.finish().unwrap()[Grh::LEN]))?;
    Ok(arrived)
}

#[test]
fn a_seed_decides_which_datagrams_are_dropped() -> Outcome {
    let lossy = |seed| datagrams_that_arrive(&Faults::new().seed(seed).drop_datagrams(0.25));
    assert_eq!(lossy(1)?, lossy(1)?);
    assert_ne!(lossy(1)?, lossy(2)?);
    assert!((125..175).contains(&lossy(1)?.len()));
    assert_eq!(datagrams_that_arrive(&Faults::new())?.len(), 200);
    assert_eq!(datagrams_that_arrive(&Faults::new().drop_datagrams(1.0))?, []);
    Ok(())
}

#[test]
fn a_failed_datagram_stops_only_the_send_queue() -> Outcome {
    let arrived = datagrams_that_arrive(&Faults::new().fail_request(5, WcStatus::LOC_PROT_ERR))?;
    assert!(arrived.into_iter().eq((0..200).filter(|number| *number != 4)));
    Ok(())
}

#[test]
fn faults_that_make_no_sense_are_refused() -> Outcome {
    let (fabric, second) = (Fabric::private()?, Duration::from_secs(1));
    let wrong = [
        (Faults::new().drop_datagrams(1.5), "between 0 and 1"),
        (Faults::new().drop_datagrams(f64::NAN), "between 0 and 1"),
        (Faults::new().fail_request(0, WcStatus::FATAL_ERR), "count from 1"),
        (Faults::new().fail_request(1, WcStatus::SUCCESS), "SUCCESS"),
        (Faults::new().delay(2 * second..=second), "short to long"),
        (Faults::new().delay(second..=Duration::MAX), "up to 3600s"),
    ];
    for (faults, cause) in wrong {
        let error = fabric.set_faults(&faults).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
    Ok(())
}

#[test]
fn in_the_delayed_mode_data_moves_after_the_post_and_completes_after_that() {
    const DELAY: Duration = Duration::from_millis(150);
    isolated(|| {
        let mut target = Peer::fork(|link| {
            let pd = open()?;
            let mut connection = link.connection(&pd, &QpOptions::rc())?;
            connection.recv.post(pd.buffer(8)?)?;
            link.meet()?;
            connection.recv.wait(PATIENCE)?.finish()?;
            link.say("arrived")?;
            link.pause()
        })?;
        let pd = open()?;
        let mut connection = target.connection(&pd, &QpOptions::rc())?;
        Fabric::current()?.set_faults(&Faults::new().delay(DELAY..=DELAY))?;
        target.meet()?;
        let start = Instant::now();
        connection.send.post(pd.buffer(8)?)?;
        target.pause()?;
        assert!(start.elapsed() >= DELAY, "the data moved early");
        connection.send.wait(PATIENCE)?.finish()?;
        assert!(start.elapsed() >= 2 * DELAY, "it completed early");
        target.say("done")?;
        target.join()
    });
}

#[test]
fn the_port_goes_down_and_up_for_every_process() {
    const FLAP: [(EventType, EventSource); 2] = [
        (EventType::PORT_ERR, EventSource::Port(1)),
        (EventType::PORT_ACTIVE, EventSource::Port(1)),
    ];
    isolated(|| {
        let (patient, hasty) =
            (QpOptions::rc().ack_timeout(22), QpOptions::rc().ack_timeout(10).retries(1));
        let mut peer = Peer::fork(|link| {
            let pd = open()?;
            let (mut connection, _other) =
                (link.connection(&pd, &patient)?, link.connection(&pd, &hasty)?);
            connection.recv.post(pd.buffer(8)?)?;
            assert_eq!([next_event(pd.context())?, next_event(pd.context())?], FLAP);
            Ok(connection.recv.wait(PATIENCE)?.finish().map(drop)?)
        })?;
        let (pd, fabric) = (open()?, Fabric::current()?);
        let (mut patient, mut hasty) =
            (peer.connection(&pd, &patient)?, peer.connection(&pd, &hasty)?);
        fabric.set_port_active(false)?;
        fabric.set_port_active(false)?;
        assert_eq!(pd.context().port(1)?.state, PortState::DOWN);
        patient.send.post(pd.buffer(8)?)?;
        let error = finish(&mut hasty, pd.buffer(8)?).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Completion(WcStatus::RETRY_EXC_ERR));
        sleep(Duration::from_millis(50));
        assert!(patient.send.poll()?.is_none());

        fabric.set_port_active(true)?;
        assert_eq!(pd.context().port(1)?.state, PortState::ACTIVE);
        patient.send.wait(PATIENCE)?.finish()?;
        assert_eq!([next_event(pd.context())?, next_event(pd.context())?], FLAP);
        assert_eq!(pd.context().next_event(Duration::ZERO)?, None);
        peer.join()
    });
}

#[test]
fn removing_the_device_fails_and_flushes_every_process() {
    isolated(|| {
        let side = |link: &mut Link, removes: bool| -> Outcome {
            let pd = open()?;
            let mut connection = link.connection(&pd, &QpOptions::rc())?;
            let window = pd.buffer(8)?.expose_writable()?;
            let spare = pd.buffer(8)?;
            // One side's send waits for ever, since only that side has a receive.
            if removes {
                connection.recv.post(pd.buffer(8)?)?;
                connection.send.post(pd.buffer(8)?)?;
            }
            link.meet()?;
            if removes {
                Fabric::current()?.remove_device()?;
            }
            assert_eq!(next_event(pd.context())?, (EventType::DEVICE_FATAL, EventSource::Device));
            if removes {
                assert_eq!(connection.recv.wait(PATIENCE)?.status(), WcStatus::WR_FLUSH_ERR);
                assert_eq!(connection.send.wait(PATIENCE)?.status(), WcStatus::WR_FLUSH_ERR);
            }
            let kinds = [
                connection.send.post(spare).unwrap_err().kind(),
                pd.buffer(8).unwrap_err().kind(),
                pd.context().attributes().unwrap_err().kind(),
                ib_soft::device().open().unwrap_err().kind(),
            ];
            assert_eq!(kinds, [ErrorKind::DeviceRemoved; 4]);
            window.revoke()?;
            link.meet()
        };
        let mut peer = Peer::fork(|link| side(link, false))?;
        side(&mut peer, true)?;
        peer.join()?;
        assert_eq!(fabric_socket()?, None, "every object was destroyed");
        open().map(drop)
    });
}
