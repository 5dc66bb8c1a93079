//! Completion queues and their channels.

use std::thread;
use std::time::Duration;

use ibkit::{CompletionChannel, Notify};

use super::prelude::*;

pub(super) const CASES: &[Case] = &[
    ("cq/overflow", overflow),
    ("cq/resize", resize),
    ("cq/resize-with-requests-outstanding", resize_safely),
    ("notification/not-for-old-entries", not_for_old_entries),
    ("notification/once-per-arming", once_per_arming),
    ("notification/solicited-only", solicited_only),
    ("notification/solicited-only-then-flush", solicited_then_flush),
    ("notification/shared-channel", shared_channel),
    ("notification/wakes-a-sleeper", wakes_a_sleeper),
];

/// What fitted stays pollable. The message that did not fit is never acknowledged.
fn overflow(t: &Test) -> Outcome {
    let options = rc().ack_timeout(14).retries(6);
    let (mut a, mut b) = t.pair_with(&options, &options, &CqOptions::new(3))?;
    same("the CQ's size", b.cq.capacity(), 3)?;
    // No receive is left to flush, so exactly one completion is lost.
    b.recv_many(4, 64)?;
    a.send_many(6, 8)?;
    a.sent(&[SUCCESS; 3])?;
    let acknowledged = (OverflowIsAcknowledged, [SUCCESS, RETRY_EXC, FLUSH]);
    a.sent(&t.rule([RETRY_EXC, FLUSH, FLUSH], [acknowledged]))?;
    t.event(EventType::CQ_ERR, b.cq.id())?;
    if !t.departs(OverflowIsNotFatal) {
        t.event(EventType::QP_FATAL, b.id())?;
    }
    b.is_in(ERR)?;
    b.received(&[SUCCESS; 3]).map(drop)
}

/// The entries wrap round the old ring's end, and keep their order.
fn resize(t: &Test) -> Outcome {
    let (mut a, mut b) = t.pair_with(&rc(), &rc(), &CqOptions::new(7))?;
    (0..5).try_for_each(|_| a.reaches(&mut b))?;
    b.recv_many(6, 64)?;
    a.send_many(6, 8)?;
    a.sent(&[SUCCESS; 6])?;
    t.pause();
    refused("a resize to 2 of a CQ that holds 6", b.cq.resize(2), EINVAL)?;
    for (asked, rounded) in [(6, 7), (200, 255)] {
        b.cq.resize(asked)?;
        let granted = t.rule(asked, [(RoundedSizes, rounded)]);
        same("the size", b.cq.capacity(), granted)?;
    }
    b.received(&[SUCCESS; 6])?;
    a.reaches(&mut b)
}

/// The safe CQ counts requests that have yet to complete, too.
fn resize_safely(t: &Test) -> Outcome {
    let mut cq = t.context.create_cq(3)?;
    let mut qp = t.pd.create_qp(&rc(), &mut cq)?;
    for tag in 0..8 {
        if tag == 3 {
            refused("a resize to 2 with 3 outstanding", cq.resize(2), EINVAL)?;
            cq.resize(8)?;
        }
        qp.recv.post(&mut cq, Receive::new(t.pd.buffer(8)?).tag(tag))?;
    }
    qp.modify(&QpChange::to(ERR))?;
    come_back(&mut cq, (0..8).map(|tag| (tag, FLUSH)))
}

fn not_for_old_entries(t: &Test) -> Outcome {
    let (mut a, mut b, channel) = watched(t)?;
    b.recv(64)?;
    a.send(8)?;
    a.sent_one()?;
    t.pause();
    b.cq.arm(Notify::Next)?;
    is_silent(t, &channel)?;
    b.received_one()?;
    a.reaches(&mut b)?;
    announces(&channel, &b)
}

fn once_per_arming(t: &Test) -> Outcome {
    let (mut a, mut b, channel) = watched(t)?;
    for _ in 0..2 {
        b.cq.arm(Notify::Next)?;
        a.reaches(&mut b)?;
        a.reaches(&mut b)?;
        announces(&channel, &b)?;
        is_silent(t, &channel)?;
    }
    Ok(())
}

fn solicited_only(t: &Test) -> Outcome {
    let (mut a, mut b, channel) = watched(t)?;
    b.cq.arm(Notify::Solicited)?;
    a.reaches(&mut b)?;
    is_silent(t, &channel)?;
    b.recv(64)?;
    a.post_with(Operation::Send, 8, SIGNALLED | SendFlags::SOLICITED, None)?;
    announces(&channel, &b)?;
    a.sent_one()?;
    b.got(WcOpcode::RECV, 8, None)
}

fn solicited_then_flush(t: &Test) -> Outcome {
    let (_a, mut b, channel) = watched(t)?;
    b.recv(64)?;
    b.cq.arm(Notify::Solicited)?;
    b.move_to(ERR)?;
    b.received(&[FLUSH])?;
    if t.departs(FlushIsNotSolicited) {
        return is_silent(t, &channel);
    }
    announces(&channel, &b)
}

fn shared_channel(t: &Test) -> Outcome {
    let (mut a, mut b, channel) = watched(t)?;
    let cq = CqOptions::new(8).channel(&channel);
    let (mut c, mut d) = t.pair_with(&rc(), &rc(), &cq)?;
    b.cq.arm(Notify::Next)?;
    d.cq.arm(Notify::Next)?;
    c.reaches(&mut d)?;
    announces(&channel, &d)?;
    a.reaches(&mut b)?;
    announces(&channel, &b)
}

/// A wait that timed out would still find the completion, so it is given longer than the case waits.
fn wakes_a_sleeper(t: &Test) -> Outcome {
    let (mut a, b) = t.connections(&rc())?;
    let (_send, mut recv) = b.split();
    recv.post(t.pd.buffer(64)?)?;
    let sleeper = thread::spawn(move || recv.wait(Duration::MAX));
    t.pause();
    a.send.post(t.pd.register(b"wake up".into())?)?;
    eventually("whether the sleeper has woken", true, || Ok(sleeper.is_finished()))?;
    let completion = sleeper.join().expect("a panic ends the process")?;
    same_bytes("the message", &completion.finish()?, b"wake up")
}

/// A pair whose B announces its completions on a channel.
fn watched<'t>(t: &'t Test) -> Outcome<(End<'t>, End<'t>, CompletionChannel)> {
    let channel = t.context.create_channel()?;
    let (a, b) = t.pair_with(&rc(), &rc(), &CqOptions::new(8).channel(&channel))?;
    Ok((a, b, channel))
}

#[track_caller]
fn announces(channel: &CompletionChannel, end: &End) -> Outcome {
    same("the announcement", channel.next_event(PATIENCE)?, Some(end.cq.id()))
}

#[track_caller]
fn is_silent(t: &Test, channel: &CompletionChannel) -> Outcome {
    t.pause();
    same("the announcement", channel.next_event(Duration::ZERO)?, None)
}
