//! Adapters and queue pairs that fail under a transfer.

use std::pin::Pin;
use std::sync::{Arc, Barrier};
use std::task::{Context, Waker};
use std::time::Duration;

use ib_soft::{Faults, Link, Model};
use ib_transfer::Transfer;
use ib_verbs::{ErrorKind, Result, WcStatus};

use crate::rig::{MODELS, Rig, WAIT, carried, connect, eventually, impatient, noise, waker};

const PAGE: usize = 4096;
const PAGES: usize = 2048;

/// Each local page, and a remote one that is not its neighbour's neighbour.
fn scattered() -> impl Iterator<Item = (std::ops::Range<usize>, u64)> + Clone {
    (0..PAGES).map(|n| (n * PAGE..(n + 1) * PAGE, ((PAGES - 1 - n) * PAGE) as u64))
}

fn reversed(bytes: &[u8]) -> Vec<u8> {
    bytes.rchunks(PAGE).flatten().copied().collect()
}

#[test]
fn the_rest_goes_over_the_other_adapter() -> Result<()> {
    let (source, models) = (noise(PAGES * PAGE), [MODELS[0], MODELS[1], MODELS[1].on(Link::Roce)]);
    for (model, adapter, is_read) in
        models.into_iter().flat_map(|it| [(it, 0, true), (it, 0, false), (it, 1, false)])
    {
        let rig = Rig::of(model, &impatient())?;
        rig.fabric.set_faults(&Faults::new().fail_adapter(adapter, 700))?;
        let arrived: Vec<u8> = if is_read {
            let source = rig.there.region().readable().register(source.clone())?;
            let sink = rig.here.region().register(vec![0u8; PAGES * PAGE])?;
            let pull = Transfer::read().ranges(sink, &source.remote(), scattered()).notify(5);
            let sink = rig.out.run(pull, WAIT)?.remove(0);
            rig.back.landed(5).wait(WAIT)?;
            sink.into_owner()?
        } else {
            let sink = rig.there.region().writable().register(vec![0u8; PAGES * PAGE])?;
            let source = rig.here.region().register(source.clone())?;
            let push = rig
                .out
                .start(Transfer::write().ranges(source, &sink.remote(), scattered()).notify(5));
            rig.back.landed(5).wait(WAIT)?;
            let arrived = sink.into_owner()?;
            push.wait(WAIT)?;
            arrived
        };
        assert!(arrived == reversed(&source), "{model:?}, adapter {adapter}");
        let bytes = carried(&rig.out);
        assert_eq!(bytes[0] + bytes[1], source.len() as u64);
        assert!(bytes[usize::from(adapter)] <= 700 * PAGE as u64, "{bytes:?}");
        for lane in rig.out.lanes() {
            assert_eq!(lane.failure.is_some(), lane.adapter == usize::from(adapter), "{lane:?}");
        }
    }
    Ok(())
}

#[test]
fn one_queue_pair_may_fail_at_any_request() -> Result<()> {
    let source = noise(PAGES * PAGE);
    // The last few are a confirming read and the notice.
    for (n, model) in
        [1, 64, 65, 1000, 2078, 2079, 2080, 2081].into_iter().zip(MODELS.into_iter().cycle())
    {
        let rig = Rig::of(model, &impatient())?;
        let sink = rig.there.region().writable().register(vec![0u8; PAGES * PAGE])?;
        let push = Transfer::write().ranges(
            rig.here.region().register(source.clone())?,
            &sink.remote(),
            scattered(),
        );
        rig.fabric.set_faults(&Faults::new().fail_request(n, WcStatus::RETRY_EXC_ERR))?;
        rig.out.run(push.notify(n), WAIT)?;
        rig.back.landed(n).wait(WAIT)?;
        assert!(sink.into_owner::<Vec<u8>>()? == reversed(&source), "request {n}");
        rig.out.send(b"after")?;
        assert_eq!(rig.back.recv().wait(WAIT)?, b"after");
        assert_eq!(
            rig.back.landed(n).wait(Duration::ZERO).unwrap_err().kind(),
            ErrorKind::TimedOut
        );
    }
    Ok(())
}

#[test]
fn a_write_that_was_repeated_ends_only_once_the_first_attempt_cannot_land() -> Result<()> {
    let rig = Rig::new()?;
    // The peer's thread is held up in a waker, and so cannot close its end of a lane.
    let barrier = Arc::new(Barrier::new(2));
    let holds_up = waker({
        let barrier = barrier.clone();
        move || (0..2).for_each(|_| _ = barrier.wait())
    });
    let mut message = rig.back.recv();
    assert!(Pin::new(&mut message).poll(&mut Context::from_waker(&holds_up)).is_pending());
    rig.out.send(b"")?;
    barrier.wait();

    let sink = rig.there.region().writable().allocate(PAGES * PAGE)?;
    let push = Transfer::write().ranges(
        rig.here.region().allocate(PAGES * PAGE)?,
        &sink.remote(),
        scattered(),
    );
    rig.fabric.set_faults(&Faults::new().fail_request(1000, WcStatus::RETRY_EXC_ERR))?;
    let mut push = rig.out.start(push);
    eventually("every byte has arrived", || {
        carried(&rig.out).iter().sum::<u64>() == sink.size() as u64
    });
    let early = Pin::new(&mut push).poll(&mut Context::from_waker(Waker::noop()));
    drop(message);
    barrier.wait();
    assert!(early.is_pending());
    push.wait(WAIT)?;
    assert!(rig.back.lanes().iter().any(|lane| lane.failure.is_some()));
    Ok(())
}

#[test]
fn without_any_adapter_the_error_says_what_has_arrived() -> Result<()> {
    for model in MODELS {
        let (rig, bytes) = (Rig::of(model, &impatient())?, noise(PAGES * PAGE));
        let source = rig.there.region().readable().register(bytes.clone())?;
        let pull = Transfer::read().ranges(
            rig.here.region().allocate(PAGES * PAGE)?,
            &source.remote(),
            scattered(),
        );
        rig.fabric.set_faults(&Faults::new().fail_adapter(0, 900).fail_adapter(1, 1500))?;
        let (error, rest) = rig.out.run(pull.notify(1), WAIT).unwrap_err().into_parts();
        let arrived = rest.arrived().to_vec();
        let count = arrived.iter().filter(|it| **it).count();
        let text = error.to_string();
        assert!(
            error.kind() == ErrorKind::Disconnected
                && text.contains("soft0")
                && text.contains("soft1"),
            "{text}"
        );
        assert!(
            text.contains(&format!("{count} of its {PAGES} ranges")) && (1..1500).contains(&count),
            "{text}"
        );

        let sink = rest.reclaim().wait(WAIT)?.remove(0);
        for ((got, expected), arrived) in sink.chunks(PAGE).zip(bytes.rchunks(PAGE)).zip(arrived) {
            assert!(!arrived || got == expected);
        }
        assert_eq!(rig.back.landed(1).wait(WAIT).unwrap_err().kind(), ErrorKind::Disconnected);
    }
    Ok(())
}

#[test]
fn a_merged_or_split_range_has_arrived_only_as_a_whole() -> Result<()> {
    let mut model = Model::IPATH;
    (model.port.max_message, model.queue_depth) = (1000, 80);
    let (rig, bytes) = (Rig::of(model, &impatient().queue_pairs(1))?, noise(300 * 700));
    let source = rig.there.region().readable().register(bytes.clone())?;
    let ranges = (0..300).map(|n| (n * 700..(n + 1) * 700, n as u64 * 700));
    let pull =
        Transfer::read().ranges(rig.here.region().allocate(bytes.len())?, &source.remote(), ranges);
    rig.fabric.set_faults(&Faults::new().fail_adapter(0, 60).fail_adapter(1, 130))?;
    let rest = rig.out.run(pull, WAIT).unwrap_err().into_inner();
    let arrived = rest.arrived().to_vec();
    assert!(arrived.contains(&true) && arrived.contains(&false));
    let sink = rest.reclaim().wait(WAIT)?.remove(0);
    assert!(
        sink.chunks(700)
            .zip(bytes.chunks(700))
            .zip(arrived)
            .all(|((a, b), arrived)| !arrived || a == b)
    );
    Ok(())
}

#[test]
fn a_region_and_its_descriptor_outlive_a_reconnection() -> Result<()> {
    let rig = Rig::new()?;
    let source = rig.there.region().readable().register(noise(PAGE))?;
    let (remote, sink) = (source.remote(), rig.here.region().allocate(PAGE)?);
    (0..2).try_for_each(|adapter| rig.set_port_active(adapter, false))?;
    let failure = rig.out.run(Transfer::read().pages(&remote, [(sink, 0)]), WAIT).unwrap_err();
    let sink = failure.into_inner().reclaim().wait(WAIT)?.remove(0);
    assert!(rig.out.ended().is_some());

    rig.set_port_active(1, true)?;
    let [out, _back] = connect(&rig.here, &rig.there).map(Result::unwrap);
    assert_eq!(out.run(Transfer::read().pages(&remote, [(sink, 0)]), WAIT)?[0][..], source[..]);
    let down = out.lanes()[0].failure.clone().unwrap().to_string();
    assert_eq!(down, "soft0: its port is down, and the peer's is down");
    Ok(())
}

#[test]
fn a_queue_pair_that_completes_nothing_is_given_up() -> Result<()> {
    let for_ever = ib_verbs::QpOptions::rc().ack_timeout(0);
    let rig = Rig::of(Model::IPATH, &impatient().qp(for_ever).timeout(Duration::from_millis(800)))?;
    let source = rig.there.region().readable().allocate(8 << 20)?;
    let pull =
        Transfer::read().pages(&source.remote(), [(rig.here.region().allocate(8 << 20)?, 0)]);
    rig.set_port_active(1, false)?;
    rig.out.run(pull, WAIT)?;
    assert_eq!(carried(&rig.out), [8 << 20, 0]);
    let cause = rig.out.lanes()[1].failure.clone().unwrap().to_string();
    assert!(
        cause.contains("nothing has completed for 800 ms") || cause.contains("peer has given up"),
        "{cause}"
    );
    Ok(())
}

#[test]
fn a_removed_device_ends_the_transfer_and_frees_its_pages() -> Result<()> {
    for model in MODELS {
        let rig = Rig::of(model, &impatient())?;
        let source = rig.there.region().readable().allocate(PAGES * PAGE)?;
        let pool = rig.here.region().allocate(PAGES * PAGE)?.into_pool(PAGE)?;
        rig.fabric.set_faults(&Faults::new().delay(WAIT..=WAIT))?;
        let pull = rig.out.start(
            Transfer::read()
                .pages(&source.remote(), pool.try_take(PAGES)?.into_iter().map(|it| (it, 0))),
        );
        rig.fabric.remove_device()?;
        assert_eq!(pull.wait(WAIT).unwrap_err().kind(), ErrorKind::Disconnected);
        pool.take(PAGES).wait(WAIT)?;
        assert_eq!(rig.here.region().allocate(8).unwrap_err().kind(), ErrorKind::DeviceRemoved);
    }
    Ok(())
}
