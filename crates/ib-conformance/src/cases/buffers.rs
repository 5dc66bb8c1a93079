//! The safe queues' promise that every buffer comes back, once, and that nothing overflows.

use std::mem;

use super::prelude::*;

pub(super) const CASES: &[Case] = &[
    // Bursts of 1 to 7 go through a ring of 7, which is drained and polled again after each.
    ("safe/each-completion-once-as-the-ring-wraps", |t| {
        let (mut cq, target) = (t.context.create_cq(7)?, t.pd.buffer(8)?.expose_writable()?);
        let ((mut qp, _peer), mut tags) = (looped(t, &mut cq)?, 0..);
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
    }),
    // A post returns nothing to forget, so the queue itself is forgotten, and memory is churned.
    ("safe/forgotten-queue-keeps-its-buffer", |t| {
        let mut cq = t.context.create_cq(4)?;
        let (mut a, mut b) = (t.pd.create_connection(&rc())?, t.pd.create_qp(&rc(), &mut cq)?);
        t.link(&a, &b)?;
        b.recv.post(&mut cq, t.pd.register(vec![0; 64])?)?;
        mem::forget(b);
        let bystanders = vec![vec![0u8; 64]; 64];
        a.send.post(t.pd.register(vec![7; 64])?)?;
        same_bytes("the message", &cq.wait(PATIENCE)?.finish()?, &[7; 64])?;
        same_bytes("other memory", &bystanders.concat(), &[0; 64 * 64])
    }),
    // Four more than fit: those come back, and posting them again sends nothing twice.
    ("safe/batch-larger-than-the-queue", |t| {
        let mut a = t.pd.create_connection(&rc())?;
        let fit = a.capacity().send_depth.min(a.send.cq().capacity()) as usize;
        let count = fit + 4;
        let mut b = t.pd.create_connection(&rc().recv_depth(count as u32 + 1))?;
        t.link(&a, &b)?;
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
    }),
    ("safe/two-qps-share-a-small-cq", |t| {
        let (mut cq, target) = (t.context.create_cq(2)?, t.pd.buffer(12)?.expose_writable()?);
        let mut qps = [looped(t, &mut cq)?, looped(t, &mut cq)?];
        let (fit, mut done) = (u64::from(cq.capacity()), Vec::new());
        for (tag, buffer) in numbered(t, 12)? {
            let queue = &mut qps[tag as usize % 2].0.send;
            let mut request = Request::write(buffer, target.remote().slice(tag..)?).tag(tag);
            if tag >= fit {
                let refusal = queue.post(&mut cq, request).err();
                let kind = refusal.as_ref().map(|it| it.kind());
                same("a post to the full CQ", kind, Some(ErrorKind::Full))?;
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
        // On iWARP a write may land after it has completed.
        let mut seen = vec![0; 12];
        eventually("the target", done, || {
            Ok(target.read_at(0, &mut seen).map(|()| seen.clone())?)
        })
    }),
    // The first two are unsignalled, so only the failure shows that they succeeded.
    ("safe/third-of-six-fails", |t| {
        let (mut a, b) = (t.pd.create_connection(&rc())?, t.fresh(&rc())?);
        b.start()?;
        t.link(&a, &b)?;
        let request = |(tag, buffer)| match tag {
            0 | 1 => Request::write(buffer, b.memory.at(tag as u32)).unsignalled(),
            2 => denied(t, buffer, &b),
            _ => Request::write(buffer, b.memory.at(tag as u32)).fenced(),
        };
        let mut batch = numbered(t, 6)?.map(request).collect();
        same("the number accepted", a.send.post_batch(&mut batch)?, 6)?;
        for (number, status) in (0..).zip([SUCCESS, SUCCESS, REM_ACCESS, FLUSH, FLUSH, FLUSH]) {
            let completion = a.send.wait(PATIENCE)?;
            let seen = t.status_as(completion.status(), status);
            let buffer = completion.finish().unwrap_or_else(|it| it.into_inner());
            same("the status and the buffer", (seen, &buffer[..]), (status, &[number]))?;
        }
        same("the requests outstanding", a.send.cq().outstanding(), 0)?;
        b.reports_denial(REM_ACCESS)?;
        b.memory.holds(&[(0, &[0, 1])])
    }),
    // On siw the send is done first. Its completion must neither end the read nor overtake it.
    ("safe/send-after-a-long-read", |t| {
        let payload: Vec<_> = (0..1 << 20).map(|at| (at % 251) as u8).collect();
        let (mut a, mut b) = t.connections(&rc())?;
        let source = t.pd.register(payload.clone())?.expose_readable()?;
        b.recv.post(t.pd.buffer(8)?)?;
        let read = Request::read(t.pd.buffer(payload.len())?, source.remote()).tag(1).unsignalled();
        a.send.post_batch(&mut vec![read, Request::send(t.pd.buffer(8)?).tag(2)])?;
        let first = a.send.wait(PATIENCE)?;
        same("the first completion", first.tag(), 1)?;
        same_bytes("what was read", &first.finish()?, &payload)?;
        let second = a.send.wait(PATIENCE)?;
        same("the second", (second.tag(), second.status()), (2, SUCCESS))
    }),
    // The buffer can be had only through the error.
    ("safe/wrong-rkey-is-an-error", |t| {
        let (mut a, b) = (t.pd.create_connection(&rc())?, t.fresh(&rc())?);
        b.start()?;
        t.link(&a, &b)?;
        a.send.post(denied(t, t.pd.buffer(8)?, &b))?;
        let completion = a.send.wait(PATIENCE)?;
        let status = completion.status();
        same("the status", t.status_as(status, REM_ACCESS), REM_ACCESS)?;
        let seen = completion.finish().map(drop).map_err(|it| (it.kind(), it.into_inner().len()));
        same("the result", seen, Err((ErrorKind::Completion(status), 8)))?;
        refused("a receive after it", a.recv.post(t.pd.buffer(8)?), EINVAL)?;
        b.reports_denial(REM_ACCESS)
    }),
    // The send that takes the last place is signalled, so the queue never jams.
    ("safe/only-unsignalled-sends", |t| {
        let mut cq = t.context.create_cq(End::DEEPEST.min(t.device.max_cqe))?;
        let (target, (mut qp, _peer)) = (t.pd.buffer(1)?.expose_writable()?, looped(t, &mut cq)?);
        let depth = qp.capacity().send_depth as usize;
        for _ in 0..3 {
            for (tag, buffer) in numbered(t, depth)? {
                let request = Request::write(buffer, target.remote()).tag(tag);
                qp.send.post(&mut cq, request.unsignalled())?;
            }
            come_back(&mut cq, (0..depth as u64).map(|tag| (tag, SUCCESS)))?;
        }
        Ok(())
    }),
    ("safe/refused-post-returns-the-buffer", |t| {
        let (mut idle, (mut a, _b)) = (t.pd.create_connection(&rc())?, t.connections(&rc())?);
        let target = t.pd.buffer(4)?.expose_writable()?;
        let own = || t.pd.register(b"mine!".into());
        let foreign = t.context.create_pd()?.register(b"mine!".into())?;
        let mut posts = vec![
            ("a send before connecting", idle.send.post(own()?)),
            ("a buffer of another domain", a.send.post(foreign)),
            ("a write past the target", a.send.post(Request::write(own()?, target.remote()))),
        ];
        if let Ok(uc) = t.uc() {
            let read = Request::read(own()?, target.remote());
            posts.push(("a read on UC", t.connections(&uc)?.0.send.post(read)));
        }
        for (what, posted) in posts {
            let seen =
                posted.map_err(|it| (it.error().errno(), it.into_inner().into_buffer().to_vec()));
            same(what, seen, Err((Some(EINVAL as i32), b"mine!".into())))?;
        }
        same("the requests outstanding", a.send.cq().outstanding(), 0)
    }),
    // The device would forget the posted buffers.
    ("safe/reset-is-refused", |t| {
        let (a, _b) = t.connections(&rc())?;
        refused("a move to RESET", a.modify(&QpChange::to(RESET)), EINVAL)?;
        same("the state", a.query()?.state, RTS)
    }),
    ("safe/receive-after-an-unseen-failure", |t| unseen_failure(t, false)),
    ("safe/poll-after-an-unseen-failure", |t| unseen_failure(t, true)),
    ("safe/dropped-qp-flushes", |t| {
        let (mut sends, mut receives) = (t.context.create_cq(4)?, t.context.create_cq(4)?);
        let options = rc().rnr_retries(7);
        let mut a = t.pd.create_qp_on(&options, &mut sends, &mut receives)?;
        let b = t.pd.create_connection(&options)?;
        t.link(&a, &b)?;
        // On iWARP a send cannot be made to wait.
        let first = if t.is_iwarp() { 3 } else { 0 };
        for (tag, buffer) in numbered(t, 6)?.skip(first as usize) {
            match tag {
                ..3 => a.send.post(&mut sends, Request::send(buffer).tag(tag).unsignalled())?,
                _ => a.recv.post(&mut receives, Receive::new(buffer).tag(tag))?,
            }
        }
        drop(a);
        come_back(&mut sends, (first..3).map(|tag| (tag, FLUSH)))?;
        come_back(&mut receives, (3..6).map(|tag| (tag, FLUSH)))
    }),
];

/// B has failed with nothing posted, so only the device knows. No driver may keep the buffers.
fn unseen_failure(t: &Test, by_polling: bool) -> Outcome {
    let (mut a, mut b) = (t.fresh(&rc())?, t.pd.create_connection(&rc())?);
    a.start()?;
    t.link(&a, &b)?;
    a.post(Write(bad_rkey(a.memory.at(0))), 8)?;
    a.send_is_denied(REM_ACCESS, &[])?;
    eventually("B's state", ERR, || Ok(b.query()?.state))?;
    t.event_unless(NoResponderEvent, EventType::QP_ACCESS_ERR, b.id())?;
    t.pause();
    for (tag, buffer) in numbered(t, 2)? {
        b.recv.post(Receive::new(buffer).tag(tag))?;
    }
    for tag in 0..2 {
        let completion = match by_polling {
            true => wait_for(|| Ok(b.recv.poll().map(|it| (it.is_some(), it))?))?,
            false => Some(b.recv.wait(PATIENCE)?),
        };
        same("the receive", completion.map(|it| (it.tag(), it.status())), Some((tag, FLUSH)))?;
    }
    refused("another receive", b.recv.post(t.pd.buffer(1)?), EINVAL)
}

/// A request that B turns down. On iWARP only a read waits for the peer's answer.
fn denied(t: &Test, buffer: Buffer, b: &End) -> Request<'static> {
    let nowhere = bad_rkey(b.memory.at(0));
    if t.is_iwarp() { Request::read(buffer, nowhere) } else { Request::write(buffer, nowhere) }
}

/// A queue pair that reaches its own domain.
fn looped(t: &Test, cq: &mut CompletionQueue) -> Outcome<(QueuePair, Option<Connection>)> {
    let qp = t.pd.create_qp(&rc(), cq)?;
    let peer = t.loop_back(&qp)?;
    Ok((qp, peer))
}

/// Buffers of one byte, each of which holds its number.
fn numbered(t: &Test, count: usize) -> Outcome<impl Iterator<Item = (u64, Buffer)> + use<>> {
    Ok((0..).zip(t.pd.buffers(count, 1)?).map(|(number, mut buffer)| {
        buffer[0] = number as u8;
        (number, buffer)
    }))
}
