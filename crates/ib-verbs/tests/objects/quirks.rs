//! What the objects do about each quirk of a driver's.

use std::time::{Duration, Instant};

use ib_verbs::{
    Access, Buffer, Completion, CompletionQueue, ErrorKind, QpState, Request, Result, WcStatus,
};

use crate::rig::{FLUSHED, OK, PATIENCE};
use crate::scripted::{REMOTE, Script, ready_qp};

/// The address and the length of each region that peers may write, with its key.
fn writable(script: &Script) -> Vec<(u64, u32, u32)> {
    let regions = &script.state().regions;
    let open = regions.iter().filter(|(_, (.., access))| access.contains(Access::REMOTE_WRITE));
    open.map(|(&key, &(address, len, _))| (address, len as u32, key)).collect()
}

fn rnic() -> Script {
    let script = Script::default();
    script.state().quirks.reads_need_remote_write = true;
    script
}

#[test]
fn a_read_opens_exactly_the_bytes_that_it_fills_until_it_is_polled() -> Result<()> {
    let script = rnic();
    let pd = script.open()?;
    let (mut qp, mut cq) = ready_qp(&pd, 8)?;
    let [mut short, _between, whole, other] = pd.buffers(4, 16)?.try_into().unwrap();
    short.set_len(5)?;
    let parts = [(short.as_ptr().addr() as u64, 5), (whole.as_ptr().addr() as u64, 16)];
    let mut batch = vec![Request::write(other, REMOTE), Request::read(short.chain(whole), REMOTE)];
    qp.send.post_batch(&mut cq, &mut batch)?;

    let sges = script.state().sends[1].sges.clone();
    assert!(sges.iter().map(|sge| (sge.addr, sge.length)).eq(parts));
    assert!(sges.iter().map(|sge| (sge.addr, sge.length, sge.lkey)).eq(writable(&script)));
    script.complete(0, OK);
    cq.wait(PATIENCE)?.finish()?;
    assert_eq!(writable(&script).len(), 2);
    script.complete(1, OK);
    assert_eq!(cq.wait(PATIENCE)?.finish()?.segments().count(), 2);
    assert_eq!(writable(&script), []);
    Ok(())
}

#[test]
fn a_reads_opening_ends_with_a_refusal_a_flush_or_its_cq() -> Result<()> {
    let script = rnic();
    let pd = script.open()?;
    let read = || Request::read(pd.buffer(8).unwrap(), REMOTE);
    let (mut qp, mut cq) = ready_qp(&pd, 8)?;
    assert_eq!(
        qp.send.post(&mut cq, read().immediate(1)).unwrap_err().into_inner().into_buffer().len(),
        8
    );
    assert_eq!(writable(&script), []);

    qp.send.post(&mut cq, read())?;
    drop(qp);
    assert_eq!(cq.wait(PATIENCE)?.finish().unwrap_err().into_inner().len(), 8);
    assert_eq!(writable(&script), []);

    let (mut qp, mut cq) = ready_qp(&pd, 8)?;
    qp.send.post(&mut cq, read())?;
    drop(cq);
    assert_eq!(writable(&script).len(), 1);
    drop(qp);
    assert!(script.state().regions.is_empty());
    Ok(())
}

#[test]
fn a_buffer_that_cannot_be_closed_to_peers_again_is_withheld_and_leaks() -> Result<()> {
    let script = rnic();
    let pd = script.open()?;
    let (mut qp, mut cq) = ready_qp(&pd, 8)?;
    let mut neighbour = pd.register(vec![0; 16])?;
    qp.send.post(&mut cq, Request::read(neighbour.split_off(8)?, REMOTE))?;
    script.state().keeps_regions = true;
    script.complete(0, OK);
    let (error, buffer) = cq.wait(PATIENCE)?.finish().unwrap_err().into_parts();
    assert_eq!(
        (error.kind(), buffer.capacity()),
        (ErrorKind::Completion(WcStatus::GENERAL_ERR), 0)
    );
    script.state().keeps_regions = false;
    assert_eq!(neighbour.into_vec().unwrap_err().kind(), ErrorKind::Busy);
    Ok(())
}

#[test]
fn where_unsignalled_sends_linger_each_ends_only_by_its_own_completion() -> Result<()> {
    let script = Script::default();
    script.state().quirks.unsignalled_sends_linger = true;
    let pd = script.open()?;
    let (mut qp, mut cq) = ready_qp(&pd, 8)?;
    let write = || Request::write(pd.buffer(8).unwrap(), REMOTE).unsignalled();
    qp.send.post_batch(&mut cq, &mut vec![write(), write()])?;
    qp.send.post(&mut cq, write())?;
    assert!(script.state().sends.iter().map(|it| it.signalled).eq([true; 3]));
    [1, 2].into_iter().for_each(|index| script.complete(index, OK));
    assert!(cq.poll()?.is_none());
    script.complete(0, OK);
    assert_eq!(cq.poll_batch(8, drop)?, 3);
    Ok(())
}

type Poll = fn(&mut CompletionQueue) -> Option<Completion>;

/// Polls with `pause` between the tries until there is a completion.
fn next(cq: &mut CompletionQueue, poll: Poll, pause: Duration) -> Completion {
    let start = Instant::now();
    loop {
        if let Some(completion) = poll(cq) {
            return completion;
        }
        assert!(start.elapsed() < PATIENCE, "polls never returned the request");
        std::thread::sleep(pause);
    }
}

#[test]
fn polls_alone_return_what_was_posted_after_an_unseen_failure() -> Result<()> {
    let singly: Poll = |cq| cq.poll().unwrap();
    let in_batches: Poll = |cq| {
        let mut taken = None;
        cq.poll_batch(1, |completion| taken = Some(completion)).unwrap();
        taken
    };
    for has_ring in [true, false] {
        for (poll, millis) in [(singly, 0), (singly, 30), (in_batches, 0), (in_batches, 30)] {
            let script = Script::default();
            script.state().has_ring = has_ring;
            script.state().quirks.abandons_late_receives = true;
            script.state().quirks.abandons_late_sends = true;
            let pd = script.open()?;
            let (mut qp, mut cq) = ready_qp(&pd, 8)?;
            script.state().state = QpState::ERR;
            qp.recv.post(&mut cq, pd.buffer(8)?)?;
            qp.send.post(&mut cq, pd.buffer(8)?)?;
            for _ in 0..2 {
                assert_eq!(next(&mut cq, poll, Duration::from_millis(millis)).status(), FLUSHED);
            }
            let refused = qp.send.post(&mut cq, Buffer::default()).unwrap_err();
            assert_eq!(refused.kind(), ErrorKind::InvalidState);
        }
    }
    Ok(())
}

#[test]
fn polls_ask_a_sound_queue_pair_for_its_state_once_and_a_connectx_never() -> Result<()> {
    for (flushes, queries) in [(false, 1), (true, 0)] {
        let script = Script::default();
        script.state().quirks.flushes_late_requests = flushes;
        let pd = script.open()?;
        let (mut qp, mut cq) = ready_qp(&pd, 8)?;
        qp.recv.post(&mut cq, pd.buffer(8)?)?;
        for _ in 0..6 {
            std::thread::sleep(Duration::from_millis(60));
            assert!(cq.poll()?.is_none());
        }
        assert_eq!(script.state().queries, queries);
    }
    Ok(())
}
