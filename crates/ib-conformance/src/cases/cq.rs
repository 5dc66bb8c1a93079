//! Completion queues and their channels.

use super::prelude::*;

pub(super) const CASES: &[Case] = &[
    // What fitted stays pollable. The message that did not fit is never acknowledged.
    ("cq/overflow", |t| {
        t.needs_a_known_driver("an overflow")?;
        needs(!t.subject.is_connectx(), "a ConnectX's CQ holds more than it reports")?;
        // siw's rings hold a power of two, and the others' one less.
        let fit = if t.is_iwarp() { 4 } else { 3 };
        let options = rc().ack_timeout(14).retries(6);
        let (mut a, mut b) = t.pair_with(&options, &options, &CqOptions::new(fit))?;
        same("the CQ's size", b.cq.capacity(), fit)?;
        // No receive is left to flush, so exactly one completion is lost.
        b.recv_many(fit + 1, 64)?;
        a.send_many(fit + 1, 8)?;
        a.sent(&vec![SUCCESS; fit as usize])?;
        if !t.is_iwarp() && !a.next_send_fails()? && t.departs(OverflowIsAcknowledged) {
            a.sent_one()?;
            a.send(8)?;
        }
        a.send_is_denied(RETRY_EXC, &[])?;
        t.event(EventType::CQ_ERR, b.cq.id())?;
        t.event_unless(OverflowIsNotFatal, EventType::QP_FATAL, b.id())?;
        b.is_in(ERR)?;
        b.received(&vec![SUCCESS; fit as usize]).map(drop)
    }),
    // The entries wrap round the old ring's end, and keep their order.
    ("cq/resize", |t| {
        needs_resize(t)?;
        let (mut a, mut b) = t.pair_with(&rc(), &rc(), &CqOptions::new(7))?;
        (0..5).try_for_each(|_| a.reaches(&mut b))?;
        b.recv_many(6, 64)?;
        a.send_many(6, 8)?;
        a.sent(&[SUCCESS; 6])?;
        t.pause();
        let shrunk = b.cq.resize(2);
        t.refuses_unless(LimitsAreLoose, "a resize to 2 of a CQ that holds 6", shrunk, EINVAL)?;
        for asked in [6, 200] {
            b.cq.resize(asked)?;
            t.granted("the size", b.cq.capacity(), asked)?;
        }
        b.received(&[SUCCESS; 6])?;
        a.reaches(&mut b)
    }),
    // The safe CQ counts requests that have yet to complete, too.
    ("cq/resize-with-requests-outstanding", |t| {
        needs_resize(t)?;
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
    }),
    ("notification/not-for-old-entries", |t| {
        let (mut a, mut b, channel) = watched(t)?;
        b.recv(64)?;
        a.send(8)?;
        a.sent_one()?;
        // A read that follows shows that the message is there.
        a.post(Read(b.memory.at(0)), 8)?;
        a.sent_one()?;
        t.pause();
        b.cq.arm(Notify::Next)?;
        let early = early(t, &channel)?;
        t.same_unless(OldEntryWakes, "the announcement", early, None)?;
        b.received_one()?;
        if early.is_some() {
            b.cq.arm(Notify::Next)?;
        }
        a.reaches(&mut b)?;
        announces(&channel, &b)
    }),
    ("notification/once-per-arming", |t| {
        let (mut a, mut b, channel) = watched(t)?;
        for _ in 0..2 {
            b.cq.arm(Notify::Next)?;
            a.reaches(&mut b)?;
            a.reaches(&mut b)?;
            announces(&channel, &b)?;
            same("the announcement", early(t, &channel)?, None)?;
        }
        Ok(())
    }),
    ("notification/solicited-only", |t| {
        let (mut a, mut b, channel) = watched(t)?;
        b.cq.arm(Notify::Solicited)?;
        a.reaches(&mut b)?;
        let early = early(t, &channel)?;
        t.same_unless(SolicitedIsAny, "the announcement", early, None)?;
        if early.is_some() {
            b.cq.arm(Notify::Solicited)?;
        }
        b.recv(64)?;
        a.post_with(Operation::Send, 8, SIGNALLED | SendFlags::SOLICITED)?;
        a.delivered(&mut b, 8)?;
        announces(&channel, &b)
    }),
    ("notification/solicited-only-then-flush", |t| {
        let (_a, mut b, channel) = watched(t)?;
        b.recv(64)?;
        b.cq.arm(Notify::Solicited)?;
        b.move_to(ERR)?;
        b.received(&[FLUSH])?;
        t.pause();
        let patience = if t.may(FlushIsNotSolicited) { Duration::ZERO } else { PATIENCE };
        match channel.next_event(patience)? {
            None if t.departs(FlushIsNotSolicited) => Ok(()),
            seen => same("the announcement", seen, Some(b.cq.id())),
        }
    }),
    ("notification/shared-channel", |t| {
        let (mut a, mut b, channel) = watched(t)?;
        let cq = CqOptions::new(8).channel(&channel);
        let (mut c, mut d) = t.pair_with(&rc(), &rc(), &cq)?;
        b.cq.arm(Notify::Next)?;
        d.cq.arm(Notify::Next)?;
        c.reaches(&mut d)?;
        announces(&channel, &d)?;
        a.reaches(&mut b)?;
        announces(&channel, &b)
    }),
    // A wait that timed out would still find the completion, so it is given longer than the case
    // waits.
    ("notification/wakes-a-sleeper", |t| {
        let (mut a, b) = t.connections(&rc())?;
        let (_send, mut recv) = b.split();
        recv.post(t.pd.buffer(64)?)?;
        let sleeper = thread::spawn(move || recv.wait(Duration::MAX));
        t.pause();
        a.send.post(t.pd.register(b"wake up".into())?)?;
        eventually("whether the sleeper has woken", true, || Ok(sleeper.is_finished()))?;
        let completion = sleeper.join().expect("waiting does not panic")?;
        same_bytes("the message", &completion.finish()?, b"wake up")
    }),
];

fn needs_resize(t: &Test) -> Outcome {
    let resized = t.context.create_cq(8)?.resize(64);
    needs(!resized.as_ref().is_err_and(lacks), "the device cannot resize a CQ")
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

/// The announcement that is waiting or comes soon, if any.
fn early(t: &Test, channel: &CompletionChannel) -> Outcome<Option<ObjectId>> {
    t.pause();
    Ok(channel.next_event(Duration::ZERO)?)
}
