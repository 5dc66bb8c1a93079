//! Shared receive queues.

use super::prelude::*;

pub(super) const CASES: &[Case] = &[
    ("srq/shared-by-two", |t| {
        t.needs_srq()?;
        let mut cq = t.context.create_cq(8)?;
        let mut srq = t.pd.create_srq(4, 1, &mut cq)?;
        let mut links = Vec::new();
        for tag in 0..2 {
            let (a, b) = (t.pd.create_connection(&rc())?, srq.create_qp(&rc(), &mut cq)?);
            t.link(&a, &b)?;
            links.push((a, b));
            srq.post(&mut cq, Receive::new(t.pd.buffer(64)?).tag(tag))?;
        }
        for (tag, (a, b)) in (0..).zip(links.iter_mut().rev()) {
            a.send.post(t.pd.register(vec![tag as u8; 5])?)?;
            let completion = cq.wait(PATIENCE)?;
            same("the receive", (completion.tag(), completion.qp_number()), (tag, b.number()))?;
            same_bytes("the message", &completion.finish()?, &[tag as u8; 5])?;
        }
        Ok(())
    }),
    // The event comes once, when the count falls strictly below the limit.
    ("srq/limit", |t| {
        let (mut a, mut b) = on_srq(t)?;
        b.recv_many(4, 64)?;
        let above = 100 * srq(&mut b).depth();
        t.refuses_unless(
            LimitsAreLoose,
            "a limit above the depth",
            srq(&mut b).arm(above),
            EINVAL,
        )?;
        srq(&mut b).arm(3)?;
        for left in [3, 2, 1] {
            a.send(8)?;
            a.delivered(&mut b, 8)?;
            match left {
                2 => t.event(EventType::SRQ_LIMIT_REACHED, srq(&mut b).id())?,
                _ => t.no_event()?,
            }
            match (srq(&mut b).query(), left) {
                (Err(error), _) if lacks(&error) => {}
                (status, 3) => same("the limit", status?.limit, 3)?,
                (status, _) => t.same_unless(SrqLimitIsKept, "the limit", status?.limit, 0)?,
            }
        }
        Ok(())
    }),
    ("srq/full", |t| {
        let (_a, mut b) = on_srq(t)?;
        let depth = srq(&mut b).depth();
        b.fill(depth, |b| b.recv(64)).map(drop)
    }),
    // The receives wrap round the old ring's end, and keep their order.
    ("srq/resize", |t| {
        let resizes = t.device.capabilities.contains(DeviceCaps::SRQ_RESIZE);
        needs(resizes, "the device cannot resize an SRQ")?;
        let (mut a, mut b) = on_srq(t)?;
        (0..5).try_for_each(|_| a.reaches(&mut b))?;
        b.recv_many(6, 64)?;
        let shrunk = srq(&mut b).resize(2);
        let is_unsupported = |it: &Error| it.errno() == Some(Errno::EOPNOTSUPP as i32);
        let held = if shrunk.as_ref().is_err_and(is_unsupported) && t.departs(SrqResizeIsRefused) {
            refused("a resize", srq(&mut b).resize(15), Errno::EOPNOTSUPP)?;
            6
        } else {
            t.refuses_unless(LimitsAreLoose, "a resize to 2 with 6 held", shrunk, EINVAL)?;
            srq(&mut b).resize(15)?;
            t.granted("the depth", srq(&mut b).query()?.depth, 15)?;
            b.recv_many(9, 64)?;
            15
        };
        for _ in 0..held {
            a.send(8)?;
            a.delivered(&mut b, 8)?;
        }
        Ok(())
    }),
    ("srq/post-recv-on-its-qp", |t| {
        let (mut a, mut b) = on_srq(t)?;
        // SAFETY: the receive names no memory.
        let posted = unsafe { b.qp.recv.post(&[RecvRequest { id: 0, sges: &[] }]) };
        refused("the receive", posted, EINVAL)?;
        a.reaches(&mut b)
    }),
    ("srq/qp-fails/move-to-err", |t| {
        let (_a, mut b) = on_srq(t)?;
        b.recv_many(2, 64)?;
        b.move_to(ERR)?;
        leaves_the_srq(t, b)
    }),
    ("srq/qp-fails/bad-rkey", |t| {
        let (mut a, mut b) = on_srq(t)?;
        b.recv_many(2, 64)?;
        a.post(Write(bad_rkey(b.memory.at(0))), 8)?;
        a.send_is_denied(REM_ACCESS, &[])?;
        b.reports_denial(REM_ACCESS)?;
        leaves_the_srq(t, b)
    }),
    ("srq/qp-fails/small-buffer", |t| {
        let (mut a, mut b) = on_srq(t)?;
        b.recv(16)?;
        b.recv(64)?;
        a.send(64)?;
        a.send_is_denied(REM_INV_REQ, &[(ShortReceiveIsOpError, REM_OP)])?;
        b.receive_fails(LOC_LEN, &[(ShortReceiveIsQpOpError, LOC_QP_OP)])?;
        leaves_the_srq(t, b)
    }),
];

/// The failed queue pair flushes none of the SRQ's receives, and the next one gets them.
fn leaves_the_srq(t: &Test, mut b: End) -> Outcome {
    b.is_in(ERR)?;
    t.event_unless(NoLastWqeEvent, EventType::QP_LAST_WQE_REACHED, b.id())?;
    b.stays_quiet()?;
    t.no_event()?;
    b.qp = raw::QueuePair::new(&t.pd, &rc(), &b.cq, &b.cq, b.srq.as_ref())?;
    let (mut a, mut b) = End::join(t.fresh(&rc())?, b)?;
    a.send(8)?;
    a.delivered(&mut b, 8)
}

/// A pair whose B receives from an SRQ.
fn on_srq<'t>(t: &'t Test) -> Outcome<(End<'t>, End<'t>)> {
    t.needs_srq()?;
    let (cq, srq) = (CqOptions::new(64), raw::SharedReceiveQueue::new(&t.pd, 7, 1)?);
    End::join(t.fresh(&rc())?, End::new(t, "B", &rc(), &cq, Some(srq))?)
}

fn srq<'a>(end: &'a mut End) -> &'a mut raw::SharedReceiveQueue {
    end.srq.as_mut().expect("the end is from `on_srq`")
}
