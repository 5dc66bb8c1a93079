//! Messages and notices.

use std::thread;
use std::time::Duration;

use ib_soft::{Faults, Model};
use ib_transfer::{Page, Transfer};
use ib_verbs::{ErrorKind, QpOptions, Result, WcStatus};

use crate::rig::{MODELS, Rig, WAIT, eventually, impatient, noise};

#[test]
fn messages_of_any_length_arrive_in_order() -> Result<()> {
    for model in MODELS {
        let rig = Rig::of(model, &impatient())?;
        let lengths = [0, 1, 991, 992, 993, 1984, 1985, 300_000, 5];
        lengths.iter().try_for_each(|&len| rig.out.send(&noise(len)))?;
        for len in lengths {
            assert!(rig.back.recv().wait(WAIT)? == noise(len), "{len}");
        }
        let error = rig.out.send(&vec![0; (16 << 20) + 1]).unwrap_err();
        assert_eq!(error.to_string(), "the message has 16777217 bytes, but may have 16777216");
    }
    Ok(())
}

/// Without RNR retries, as on iWARP, a packet that found no receive would fail another lane.
#[test]
fn each_message_arrives_once_whichever_packet_fails() -> Result<()> {
    let options = impatient().qp(QpOptions::rc().ack_timeout(8).retries(1).rnr_retries(0));
    for seed in 0..40 {
        let (rig, mut random) = (Rig::of(Model::IPATH, &options)?, fastrand::Rng::with_seed(seed));
        let fail =
            |faults: Faults, _| faults.fail_request(random.u64(1..400), WcStatus::RETRY_EXC_ERR);
        let faults =
            Faults::new().seed(seed).delay(Duration::ZERO..=Duration::from_micros(seed % 2 * 50));
        rig.fabric.set_faults(&(0..2).fold(faults, fail))?;
        thread::scope(|scope| {
            for peer in [&rig.out, &rig.back] {
                scope.spawn(move || {
                    (0..100).for_each(|n| peer.send(&noise(n * 37)).unwrap());
                    (0..100).for_each(|n| {
                        assert!(peer.recv().wait(WAIT).unwrap() == noise(n * 37), "seed {seed}")
                    });
                });
            }
        });
        let causes = [&rig.out, &rig.back].map(|peer| format!("{:?}", peer.lanes())).concat();
        assert!(!causes.contains("RNR"), "seed {seed}: {causes}");
        assert_eq!(rig.back.recv().wait(Duration::ZERO).unwrap_err().kind(), ErrorKind::TimedOut);
    }
    Ok(())
}

#[test]
fn a_reader_that_takes_nothing_stops_the_sender_and_loses_nothing() -> Result<()> {
    let (rig, message, mut sent) = (Rig::new()?, noise(1 << 20), 0);
    // Room comes back until the peer's inbox is full.
    eventually("31 MiB have been accepted", || {
        sent += usize::from(rig.out.send(&message).is_ok());
        sent == 31
    });
    let refusal = loop {
        match rig.out.send(&message) {
            Ok(()) => sent += 1,
            Err(error) => break error,
        }
    };
    assert!(refusal.kind() == ErrorKind::Full && sent <= 33, "{refusal} after {sent}");
    assert!((0..sent).all(|_| rig.back.recv().wait(WAIT).unwrap() == message));
    Ok(())
}

#[test]
fn each_notice_ends_one_wait_for_its_tag() -> Result<()> {
    let rig = Rig::new()?;
    thread::scope(|scope| {
        let waits = [7, 7, 8].map(|tag| {
            scope.spawn({
                let back = &rig.back;
                move || back.landed(tag).wait(WAIT)
            })
        });
        for tag in [9, 8, 7, 7, 9] {
            rig.out.run(Transfer::<Page>::write().notify(tag), WAIT)?;
        }
        waits.into_iter().try_for_each(|it| it.join().unwrap())
    })?;
    (0..2).try_for_each(|_| rig.back.landed(9).wait(WAIT))?;
    for tag in 7..10 {
        let error = rig.back.landed(tag).wait(Duration::from_millis(1)).unwrap_err();
        assert_eq!(error.to_string(), "the transfer did not land within 1 ms");
    }
    Ok(())
}

#[test]
fn what_was_sent_before_a_drop_arrives_before_the_end() -> Result<()> {
    for model in MODELS {
        let Rig { out, back, .. } = Rig::of(model, &impatient())?;
        out.send(&noise(20_000))?;
        drop(out);
        assert!(back.recv().wait(WAIT)? == noise(20_000));
        assert_eq!(back.recv().wait(WAIT).unwrap_err().kind(), ErrorKind::Disconnected);
        assert_eq!(back.send(b"").unwrap_err().kind(), ErrorKind::Disconnected);
    }
    Ok(())
}

#[test]
fn a_peer_that_vanishes_ends_a_wait() -> Result<()> {
    let rig = Rig::new()?;
    (0..2).try_for_each(|adapter| rig.set_port_active(adapter, false))?;
    let error = rig.back.recv().wait(WAIT).unwrap_err();
    assert!(error.to_string().starts_with("no adapter reaches the peer (soft0: "), "{error}");
    Ok(())
}

#[test]
fn notices_that_nobody_waits_for_can_be_discarded() -> Result<()> {
    let rig = Rig::new()?;
    for tag in [1, 2, 2, 3] {
        rig.out.run(Transfer::<Page>::write().notify(tag), WAIT)?;
    }
    rig.out.send(b"")?;
    rig.back.recv().wait(WAIT)?;
    assert_eq!([rig.back.discard_notices(..3), rig.back.discard_notices(..3)], [3, 0]);
    rig.back.landed(3).wait(WAIT)
}

#[test]
fn a_flush_says_whether_the_messages_have_left() -> Result<()> {
    let rig = Rig::new()?;
    rig.fabric.set_faults(&Faults::new().delay(Duration::ZERO..=Duration::from_micros(200)))?;
    rig.out.send(&noise(100_000))?;
    rig.out.flush().wait(WAIT)?;
    (0..2).try_for_each(|adapter| rig.set_port_active(adapter, false))?;
    assert!(rig.back.recv().wait(Duration::ZERO)? == noise(100_000));

    // The connection may have ended already.
    let lost = rig.out.send(b"lost").and_then(|()| rig.out.flush().wait(WAIT));
    assert_eq!(lost.unwrap_err().kind(), ErrorKind::Disconnected);
    assert_eq!(rig.back.closed().wait(WAIT).unwrap_err().kind(), ErrorKind::Disconnected);
    Ok(())
}
