//! The tests with a window of messages in flight.
//!
//! A send never outruns the receives: the leader starts with a credit for each, and the follower
//! returns credits as it posts them again, a [step](super::plan::Run::step) with each empty message.

use std::time::Instant;

use anyhow::Result;
use ibkit::{Buffer, Request};

use super::link::Link;
use super::meter::Meter;
use super::plan::{PATIENCE, Test};

/// Keeps the window full, and takes a sample for each window's worth of completions.
pub(super) fn time(link: &mut Link<'_>, meter: &mut Meter) -> Result<()> {
    let (first, window) = (link.sent, link.run.window() as u64);
    let most = link.run.batch();
    let mut batch = Vec::with_capacity(most);
    let (mut since, mut counted) = (Instant::now(), link.pool.completed);
    loop {
        while let count @ 1.. = postable(link).min(meter.wanted(link.sent - first)).min(most as u64)
        {
            post(link, count, &mut batch)?;
        }

        let (posting, before) = (meter.wants_more(link.sent - first), link.pool.completed);
        link.wait(|link| {
            link.reap()?;
            take_credits(link)?;
            Ok((link.pool.completed > before || posting && postable(link) > 0).then_some(()))
        })?;

        let (fresh, drained) = (link.pool.completed - counted, link.pool.completed == link.sent);
        if fresh >= window || (drained && !posting) {
            let now = Instant::now();
            meter.record(since, now, fresh, 1);
            (since, counted) = (now, link.pool.completed);
            if drained && !meter.wants_more(link.sent - first) {
                return Ok(());
            }
        }
    }
}

/// How many requests may be posted now.
fn postable(link: &Link<'_>) -> u64 {
    let credit = if link.run.test == Test::SendBw { link.credit - link.sent } else { u64::MAX };
    credit.min(link.pool.idle.len() as u64)
}

/// Posts `count` requests together, and signals the last.
fn post(link: &mut Link<'_>, count: u64, batch: &mut Vec<Request<'static>>) -> Result<()> {
    for _ in 1..count {
        batch.push(link.next_request()?.unsignalled());
    }
    let last = link.next_request()?;
    if count == 1 {
        return Ok(link.connection.send.post(last)?);
    }
    batch.push(last);
    while !batch.is_empty() {
        link.connection.send.post_batch(batch)?;
    }
    Ok(())
}

fn take_credits(link: &mut Link<'_>) -> Result<()> {
    while let Some(completion) = link.connection.recv.poll()? {
        link.connection.recv.post(completion.finish()?)?;
        link.credit += link.run.step() as u64;
    }
    Ok(())
}

/// Receives and checks sends until the leader is done.
pub(super) fn sink(link: &mut Link<'_>) -> Result<()> {
    let step = link.run.step();
    let (mut arrived, mut spent) = (Vec::with_capacity(step), Vec::with_capacity(step));
    let mut owed = 0;
    loop {
        let mut poll = |link: &mut Link<'_>| {
            let count = link.connection.recv.poll_batch(step - owed, |it| arrived.push(it))?;
            Ok((count > 0).then_some(count))
        };
        let Some(count) = link.wait_or_stop(&mut poll)? else { return Ok(()) };
        for message in arrived.drain(..) {
            spent.push(link.check_send(message)?.into());
        }
        owed += count;
        if owed == step {
            while !spent.is_empty() {
                link.connection.recv.post_batch(&mut spent)?;
            }
            let sender = &mut link.connection.send;
            if sender.cq().outstanding() > 0 {
                sender.wait(PATIENCE)?.finish()?;
            }
            sender.post(Request::send(Buffer::default()))?;
            owed = 0;
        }
    }
}
