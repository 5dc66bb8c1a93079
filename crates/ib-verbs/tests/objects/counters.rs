//! The counters of CQs and of work queues, against what the test itself has posted and polled.

use std::time::Instant;

use ib_soft::{Fabric, Model};
use ib_verbs::{CompletionQueue, ErrorKind, QpOptions, RemoteBuffer, Request, Result, WcStatus};

use crate::rig::*;

/// Posted, completed, failed, flushed and refused.
fn totals(cq: &CompletionQueue) -> [u64; 5] {
    let it = cq.counters();
    assert_eq!(it.posted - it.completed, u64::from(it.outstanding));
    [it.posted, it.completed, it.failed, it.flushed, it.refused]
}

#[test]
fn posts_and_polls_are_counted_singly_and_in_batches() {
    each_way(|pd| {
        let Pair { mut cq, mut a, mut b } = Pair::new(pd, &QpOptions::rc(), 64)?;
        for round in 0..50 {
            let mut receives = Vec::from_iter(pd.buffers(4, 8)?.into_iter().map(Into::into));
            b.recv.post_batch(&mut cq, &mut receives)?;
            let quiet = |buffer| Request::send(buffer).unsignalled();
            a.send.post_batch(&mut cq, &mut pd.buffers(3, 8)?.into_iter().map(quiet).collect())?;
            a.send.post(&mut cq, pd.buffer(8)?)?;
            assert_eq!(totals(&cq), [8 * round + 8, 8 * round, 0, 0, 0]);
            assert_eq!(a.send.counters(&cq).outstanding, 4);
            drain(&mut cq)?;
        }
        assert_eq!(cq.counters().to_string(), "400 posted, 400 completed, 0 of 64 outstanding");
        Ok(())
    });
}

#[test]
fn a_refusal_is_counted_for_the_queue_that_met_it() {
    each_way(|pd| {
        let options = QpOptions::rc().send_depth(2).recv_depth(2).send_sges(2);
        let Pair { mut cq, mut a, mut b } = Pair::new(pd, &options, 64)?;
        let mut chains = Vec::new();
        for _ in 0..3 {
            chains.push(Request::send(pd.buffer(4)?.chain(pd.buffer(4)?)));
        }
        assert_eq!(a.send.post_batch(&mut cq, &mut chains)?, 2);
        assert_eq!(a.send.post(&mut cq, pd.buffer(8)?).unwrap_err().kind(), ErrorKind::Full);
        let mut receives = Vec::from_iter(pd.buffers(3, 8)?.into_iter().map(Into::into));
        assert_eq!(a.recv.post_batch(&mut cq, &mut receives)?, 2);
        // Another mistake is not a full queue.
        assert!(b.send.post(&mut cq, open()?.buffer(8)?).is_err());

        assert_eq!(a.send.counters(&cq).to_string(), "2 of 2 outstanding, 2 refused");
        assert_eq!(a.recv.counters(&cq).to_string(), "2 of 2 outstanding, 1 refused");
        assert_eq!(b.send.counters(&cq).to_string(), "0 of 2 outstanding");
        assert_eq!(totals(&cq), [4, 0, 0, 0, 3]);
        assert_eq!(a.send.counters(&pd.context().create_cq(1)?), Default::default());
        Ok(())
    });
}

#[test]
fn a_failure_counts_once_it_has_been_handed_back() {
    each_way(|pd| {
        let Pair { mut cq, mut a, b } = Pair::new(pd, &QpOptions::rc(), 64)?;
        let mut other = Pair::new(pd, &QpOptions::rc(), 1)?.a;
        let nowhere = RemoteBuffer { address: 4096, len: 8, rkey: 0x7777 };
        a.recv.post(&mut cq, pd.buffer(8)?)?;
        let mut requests = vec![Request::write(pd.buffer(8)?, nowhere)];
        requests.extend(pd.buffers(2, 8)?.into_iter().map(Request::send));
        a.send.post_batch(&mut cq, &mut requests)?;
        assert!(other.recv.post(&mut cq, pd.buffer(8)?).is_err());

        let mut seen = [4, 0, 0, 0, 0];
        for _ in 0..4 {
            let status = cq.wait(PATIENCE)?.status();
            assert!(matches!(status, WcStatus::REM_ACCESS_ERR | FLUSHED), "{status:?}");
            seen[1] += 1;
            seen[2 + usize::from(status == FLUSHED)] += 1;
            assert_eq!(totals(&cq), seen);
        }
        let (sends, receives) = (a.send.counters(&cq), a.recv.counters(&cq));
        assert_eq!((sends.failed, sends.flushed, receives.failed, receives.flushed), (1, 2, 0, 1));
        assert_eq!(b.send.counters(&cq).flushed, 0);

        // The next queues take the places of these, and the CQ keeps its totals.
        drop((a, b));
        let next = pd.create_qp(&QpOptions::rc(), &mut cq)?;
        let next = (next, pd.create_qp(&QpOptions::rc(), &mut cq)?);
        for qp in [next.0, next.1] {
            assert_eq!((qp.send.counters(&cq).flushed, qp.recv.counters(&cq).flushed), (0, 0));
        }
        assert_eq!(totals(&cq), [4, 4, 1, 3, 0]);
        Ok(())
    });
}

#[test]
fn the_flushes_of_a_dropped_queue_count_one_by_one() -> Result<()> {
    let pd = open()?;
    let mut cq = pd.context().create_cq(8)?;
    let mut srq = pd.create_srq(3, 1, &mut cq)?;
    while srq.post(&mut cq, pd.buffer(8)?).is_ok() {}
    assert_eq!(srq.counters(&cq).to_string(), "3 of 3 outstanding, 1 refused");
    drop(srq);
    for count in 1..=3 {
        assert_eq!(cq.wait(PATIENCE)?.status(), FLUSHED);
        assert_eq!(totals(&cq), [3, count, 0, count, 1]);
        assert_eq!(cq.counters().unpolled, Some(3 - count as u32));
    }
    Ok(())
}

#[test]
fn messages_that_the_program_has_not_taken_are_unpolled() -> Result<()> {
    for model in [Model::IPATH, Model::CONNECTX] {
        let fabric = Fabric::private()?.with_model(model);
        let pd = fabric.device().open()?.create_pd()?;
        let mut it = pd.create_connection(&QpOptions::rc().recv_depth(4))?;
        it.connect(&it.address()?)?;
        // The CQ's ring wraps several times.
        for _ in 0..7 {
            for buffer in pd.buffers(3, 8)? {
                it.recv.post(buffer)?;
            }
            assert_eq!(it.recv.counters().unpolled, Some(0));
            for buffer in pd.buffers(3, 8)? {
                it.send.post(buffer)?;
                it.send.wait(PATIENCE)?.finish()?;
            }
            let start = Instant::now();
            while it.recv.counters().unpolled != Some(3) {
                assert!(start.elapsed() < PATIENCE, "{model:?}: {}", it.recv.counters());
            }
            for left in [2, 1, 0] {
                it.recv.wait(PATIENCE)?.finish()?;
                assert_eq!(it.recv.counters().unpolled, Some(left), "{model:?}");
            }
        }
        assert_eq!(it.recv.counters().capacity, it.capacity().recv_depth);
    }
    Ok(())
}
