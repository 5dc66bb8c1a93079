//! The safe queues' promise that every buffer comes back, once, and that nothing overflows.

use std::mem;

use ibkit::{Buffer, CompletionQueue, QueuePair};

use super::prelude::*;

pub(super) const CASES: &[Case] = &[
    ("safe/each-completion-once-as-the-ring-wraps", ring_wraps),
    ("safe/forgotten-queue-keeps-its-buffer", forgotten_queue),
    ("safe/batch-larger-than-the-queue", large_batch),
    ("safe/two-qps-share-a-small-cq", small_shared_cq),
    ("safe/third-of-six-fails", third_of_six_fails),
    ("safe/wrong-rkey-is-an-error", wrong_rkey),
    ("safe/only-unsignalled-sends", only_unsignalled),
    ("safe/refused-post-returns-the-buffer", refused_posts),
    ("safe/reset-is-refused", reset_is_refused),
    ("safe/receive-after-an-unseen-failure", unseen_failure),
    ("safe/dropped-qp-flushes", dropped_qp_flushes),
];

/// Bursts of 1 to 7 go through a ring of 7, which is drained and polled again after each.
fn ring_wraps(t: &Test) -> Outcome {
    let (mut cq, target) = (t.context.create_cq(7)?, t.pd.buffer(8)?.expose_writable()?);
    let (mut qp, mut tags) = (looped(t, &mut cq)?, 0..);
    let mut buffers = t.pd.buffers(7 * 8 / 2 * 5, 8)?;
    for burst in (1..=7).cycle().take(7 * 5) {
        let tags: Vec<_> = tags.by_ref().take(burst).collect();
        for (&tag, buffer) in tags.iter().zip(buffers.split_off(buffers.len() - burst)) {
            qp.send.post(&mut cq, Request::write(buffer, target.remote()).tag(tag))?;
        }
        come_back(&mut cq, tags.into_iter().map(|tag| (tag, SUCCESS)))?;
        same("a poll of the drained CQ", cq.poll()?.map(|it| it.tag()), None)?;
    }
    Ok(())
}

/// A post returns nothing to forget, so the queue itself is forgotten, and memory is churned.
fn forgotten_queue(t: &Test) -> Outcome {
    let mut cq = t.context.create_cq(4)?;
    let (mut a, mut b) = (t.pd.create_connection(&rc())?, t.pd.create_qp(&rc(), &mut cq)?);
    link(&a, &b)?;
    b.recv.post(&mut cq, t.pd.register(vec![0; 64])?)?;
    mem::forget(b);
    let bystanders = vec![vec![0u8; 64]; 64];
    a.send.post(t.pd.register(vec![7; 64])?)?;
    same_bytes("the message", &cq.wait(PATIENCE)?.finish()?, &[7; 64])?;
    same_bytes("other memory", &bystanders.concat(), &[0; 64 * 64])
}

/// Four more than fit: those come back, and posting them again sends nothing twice.
fn large_batch(t: &Test) -> Outcome {
    let (mut a, mut b) = t.connections(&rc().recv_depth(32))?;
    let fit = a.capacity().send_depth.min(a.send.cq().capacity()) as usize;
    let count = fit + 4;
    let receives = t.pd.buffers(count + 1, 1)?.into_iter();
    b.recv.post_batch(&mut receives.map(Receive::new).collect())?;
    let mut batch = numbered(t, count)?.map(|(_, it)| Request::send(it)).collect();

    same("the number accepted", a.send.post_batch(&mut batch)?, fit)?;
    same("the number left", batch.len(), 4)?;
    refused("the rest, before a poll", a.send.post_batch(&mut batch), ENOMEM)?;
    for _ in 0..fit {
        a.send.wait(PATIENCE)?.finish()?;
    }
    same("the number accepted next", a.send.post_batch(&mut batch)?, 4)?;
    for number in 0..count {
        same("the message", b.recv.wait(PATIENCE)?.finish()?[0], number as u8)?;
    }
    t.pause();
    same("whether more came", b.recv.poll()?.is_some(), false)
}

fn small_shared_cq(t: &Test) -> Outcome {
    let (mut cq, target) = (t.context.create_cq(2)?, t.pd.buffer(12)?.expose_writable()?);
    let mut qps = [looped(t, &mut cq)?, looped(t, &mut cq)?];
    let (fit, mut done) = (u64::from(cq.capacity()), Vec::new());
    for (tag, buffer) in numbered(t, 12)? {
        let queue = &mut qps[tag as usize % 2].send;
        let mut request = Request::write(buffer, target.remote().slice(tag..)?).tag(tag);
        if tag >= fit {
            let refusal = queue.post(&mut cq, request).err();
            same(
                "a post to the full CQ",
                refusal.as_ref().map(|it| it.kind()),
                Some(ErrorKind::Full),
            )?;
            request = refusal.expect("just compared").into_inner();
            done.push(cq.wait(PATIENCE)?.finish()?[0]);
        }
        queue.post(&mut cq, request)?;
    }
    while cq.outstanding() > 0 {
        done.push(cq.wait(PATIENCE)?.finish()?[0]);
    }
    done.sort_unstable();
    same("the completed writes", &done, &(0..12).collect())?;
    same_bytes("the target", &target.revoke()?, &done)
}

/// The first two are unsignalled, so only the failure shows that they succeeded.
fn third_of_six_fails(t: &Test) -> Outcome {
    let (mut a, b) = (t.pd.create_connection(&rc())?, t.fresh(&rc())?);
    b.start()?;
    link(&a, &b)?;
    let request = |(tag, buffer)| match tag {
        0 | 1 => Request::write(buffer, b.memory.at(tag as u32)).unsignalled(),
        2 => Request::write(buffer, bad_rkey(b.memory.at(2))),
        _ => Request::write(buffer, b.memory.at(tag as u32)),
    };
    let mut batch = numbered(t, 6)?.map(request).collect();
    same("the number accepted", a.send.post_batch(&mut batch)?, 6)?;
    for (number, status) in (0..).zip([SUCCESS, SUCCESS, REM_ACCESS, FLUSH, FLUSH, FLUSH]) {
        let completion = a.send.wait(PATIENCE)?;
        let seen = completion.status();
        let buffer = completion.finish().unwrap_or_else(|it| it.into_inner());
        same("the status and the buffer", (seen, &buffer[..]), (status, &[number]))?;
    }
    same("the requests outstanding", a.send.cq().outstanding(), 0)?;
    b.reports_denial(REM_ACCESS)?;
    b.memory.holds(&[(0, &[0, 1])])
}

/// The buffer can be had only through the error.
fn wrong_rkey(t: &Test) -> Outcome {
    let (mut a, b) = (t.pd.create_connection(&rc())?, t.fresh(&rc())?);
    b.start()?;
    link(&a, &b)?;
    a.send.post(Request::write(t.pd.buffer(8)?, bad_rkey(b.memory.at(0))))?;
    let finished = a.send.wait(PATIENCE)?.finish().map(drop);
    let seen = finished.map_err(|it| (it.kind(), it.into_inner().len()));
    same("the result", seen, Err((ErrorKind::Completion(REM_ACCESS), 8)))?;
    refused("a receive after it", a.recv.post(t.pd.buffer(8)?), EINVAL)?;
    b.reports_denial(REM_ACCESS)
}

/// The send that takes the last place is signalled, so the queue never jams.
fn only_unsignalled(t: &Test) -> Outcome {
    let (mut cq, target) = (t.context.create_cq(64)?, t.pd.buffer(1)?.expose_writable()?);
    let mut qp = looped(t, &mut cq)?;
    let depth = qp.capacity().send_depth as usize;
    for _ in 0..3 {
        for (tag, buffer) in numbered(t, depth)? {
            let request = Request::write(buffer, target.remote()).tag(tag);
            qp.send.post(&mut cq, request.unsignalled())?;
        }
        come_back(&mut cq, (0..depth as u64).map(|tag| (tag, SUCCESS)))?;
    }
    Ok(())
}

fn refused_posts(t: &Test) -> Outcome {
    let (mut idle, (mut a, _b)) = (t.pd.create_connection(&rc())?, t.connections(&uc())?);
    let target = t.pd.buffer(4)?.expose_writable()?;
    let own = || t.pd.register(b"mine!".into());
    let foreign = t.context.create_pd()?.register(b"mine!".into())?;
    for (what, posted) in [
        ("a send before connecting", idle.send.post(own()?)),
        ("a buffer of another domain", a.send.post(foreign)),
        ("a write past the target", a.send.post(Request::write(own()?, target.remote()))),
        ("a read on UC", a.send.post(Request::read(own()?, target.remote()))),
    ] {
        let seen =
            posted.map_err(|it| (it.error().errno(), it.into_inner().into_buffer().to_vec()));
        same(what, seen, Err((Some(EINVAL as i32), b"mine!".into())))?;
    }
    same("the requests outstanding", a.send.cq().outstanding(), 0)
}

/// The device would forget the posted buffers.
fn reset_is_refused(t: &Test) -> Outcome {
    let (a, _b) = t.connections(&rc())?;
    refused("a move to RESET", a.modify(&QpChange::to(RESET)), EINVAL)?;
    same("the state", a.query()?.state, RTS)
}

/// B has failed with nothing posted, so only the device knows. No driver may keep the buffers.
fn unseen_failure(t: &Test) -> Outcome {
    let (mut a, mut b) = (t.fresh(&rc())?, t.pd.create_connection(&rc())?);
    a.start()?;
    link(&a, &b)?;
    a.post(Write(bad_rkey(a.memory.at(0))), 8)?;
    a.sent(&[REM_ACCESS])?;
    eventually("B's state", ERR, || Ok(b.query()?.state))?;
    if !t.departs(NoResponderEvent) {
        t.event(EventType::QP_ACCESS_ERR, b.id())?;
    }
    t.pause();
    for (tag, buffer) in numbered(t, 2)? {
        b.recv.post(Receive::new(buffer).tag(tag))?;
    }
    for tag in 0..2 {
        let completion = b.recv.wait(PATIENCE)?;
        same("the receive", (completion.tag(), completion.status()), (tag, FLUSH))?;
    }
    refused("another receive", b.recv.post(t.pd.buffer(1)?), EINVAL)
}

fn dropped_qp_flushes(t: &Test) -> Outcome {
    let (mut sends, mut receives) = (t.context.create_cq(4)?, t.context.create_cq(4)?);
    let mut a = t.pd.create_qp_on(&patient(), &mut sends, &mut receives)?;
    let b = t.pd.create_connection(&patient())?;
    link(&a, &b)?;
    for (tag, buffer) in numbered(t, 6)? {
        match tag {
            ..3 => a.send.post(&mut sends, Request::send(buffer).tag(tag).unsignalled())?,
            _ => a.recv.post(&mut receives, Receive::new(buffer).tag(tag))?,
        }
    }
    drop(a);
    come_back(&mut sends, (0..3).map(|tag| (tag, FLUSH)))?;
    come_back(&mut receives, (3..6).map(|tag| (tag, FLUSH)))
}

/// A queue pair that is connected to itself.
fn looped(t: &Test, cq: &mut CompletionQueue) -> Outcome<QueuePair> {
    let qp = t.pd.create_qp(&rc(), cq)?;
    qp.connect(&qp.address()?)?;
    Ok(qp)
}

/// Buffers of one byte, each of which holds its number.
fn numbered(t: &Test, count: usize) -> Outcome<impl Iterator<Item = (u64, Buffer)> + use<>> {
    Ok((0..).zip(t.pd.buffers(count, 1)?).map(|(number, mut buffer)| {
        buffer[0] = number as u8;
        (number, buffer)
    }))
}
