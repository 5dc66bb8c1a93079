//! The queue pair's state table, and what each state does with requests.

use super::prelude::*;

pub(super) const CASES: &[Case] = &[
    // A refused request is not queued: only the one posted in RTS arrives.
    ("state/send-before-rts", |t| {
        if t.is_iwarp() {
            let mut a = t.fresh(&rc())?;
            refused("a send before connecting", a.send(8), EINVAL)?;
            let (mut a, mut b) = End::join(a, t.fresh(&rc())?)?;
            return a.reaches(&mut b);
        }
        let (mut a, mut b) = t.unconnected(&rc())?;
        b.connect(&a.address()?)?;
        let try_in = |a: &mut End, state| {
            refused(format!("a send in {state:?}"), a.send(8), EINVAL)?;
            a.is_in(state)
        };
        a.reset()?;
        try_in(&mut a, RESET)?;
        a.start()?;
        try_in(&mut a, INIT)?;
        a.modify(&a.rtr(&b)?)?;
        try_in(&mut a, RTR)?;
        a.modify(&a.rts()?)?;
        a.reaches(&mut b)?;
        b.recv(64)?;
        b.stays_quiet()
    }),
    // It is not queued either, so there is nothing to flush.
    ("state/receive-in-reset", |t| {
        let mut a = t.fresh(&rc())?;
        refused("a receive in RESET", a.recv(64), EINVAL)?;
        a.start()?;
        a.move_to(ERR)?;
        a.stays_quiet()
    }),
    ("state/send-in-err", |t| {
        let (mut a, mut b) = t.pair(&rc())?;
        b.recv(64)?;
        a.move_to(ERR)?;
        if !t.refuses_post(LateSendIsAbandoned, a.send(64))? && !a.withholds(LateSendIsAbandoned)? {
            a.sent(&[FLUSH])?;
        }
        b.memory.is_untouched()
    }),
    ("state/receive-in-err", |t| {
        let (mut a, _b) = t.pair(&rc())?;
        a.recv(64)?;
        a.move_to(ERR)?;
        a.received(&[FLUSH])?;
        t.settle();
        a.recv_many(2, 64)?;
        t.pause();
        if a.is_quiet()? && (t.may(LateReceiveWaits) || t.may(LateReceiveIsAbandoned)) {
            a.move_to(ERR)?;
            if a.withholds(LateReceiveIsAbandoned)? {
                return Ok(());
            }
            t.departs(LateReceiveWaits);
        }
        a.received(&[FLUSH; 2]).map(drop)
    }),
    ("state/illegal-transitions", |t| {
        let (mut a, b) = t.unconnected(&rc())?;
        let (rtr, rts) = (a.rtr(&b)?, a.rts()?);
        a.reset()?;
        for change in [rtr, rts, QpChange::to(ERR)] {
            is_refused(t, &a, RESET, change)?;
        }
        a.start()?;
        is_refused(t, &a, INIT, rts)?;
        a.modify(&rtr)?;
        is_refused(t, &a, RTR, rtr)?;
        a.modify(&rts)?;
        is_refused(t, &a, RTS, init(t))?;
        a.move_to(ERR)?;
        is_refused(t, &a, ERR, rts)
    }),
    ("state/legal-transitions", |t| {
        let (mut a, mut b) = t.unconnected(&rc())?;
        a.modify(&init(t))?;
        a.is_in(INIT)?;
        t.link(&a, &b)?;
        a.move_to(RTS)?;
        a.reaches(&mut b)?;
        a.move_to(ERR)?;
        a.reset()?;
        a.is_in(RESET)
    }),
    // Unsignalled sends are flushed too, and each queue keeps its order.
    ("state/move-to-err", |t| {
        let (mut a, _b) = t.pair(&rc().rnr_retries(7))?;
        a.recv_many(3, 64)?;
        // On iWARP a send cannot be made to wait.
        let sends = if t.is_iwarp() { &[][..] } else { &[SIGNALLED, UNSIGNALLED, SIGNALLED] };
        for &flags in sends {
            a.post_with(Operation::Send, 64, flags)?;
        }
        a.stays_quiet()?;
        a.move_to(ERR)?;
        a.received(&[FLUSH; 3])?;
        a.sent(&vec![FLUSH; sends.len()]).map(drop)
    }),
    // Pending work vanishes, an old completion stays, and the queue pair can be used again.
    ("state/move-to-reset", |t| {
        t.needs_states()?;
        let (mut a, mut b) = with_work_pending(t)?;
        a.reset()?;
        if !(a.is_quiet()? && t.departs(OldCompletionIsRemoved)) {
            a.received_one()?;
        }
        a.doubt_requests();
        if a.start().is_err() && t.departs(ResetIsFinal) {
            a.let_flush();
            return Ok(());
        }
        a.reset()?;
        a.forget_sends();
        a.stays_quiet()?;
        b.reset()?;
        let (mut a, mut b) = End::join(a, b)?;
        a.reaches(&mut b)?;
        a.recv(64)?;
        b.send(8)?;
        b.sent_one()?;
        t.same_unless(ResetKeepsReceives, "the receive's id", a.received_one()?.wr_id, a.last_id())
    }),
    ("state/destroy-with-work-pending", |t| {
        let (mut a, _b) = with_work_pending(t)?;
        let old = a.number();
        a.qp = raw::QueuePair::new(&t.pd, &rc(), &a.cq, &a.cq, None)?;
        t.pause();
        let mut wcs = [Default::default(); 8];
        let count = a.cq.poll(&mut wcs)?;
        let mut left = wcs[..count].to_vec();
        left.retain(|wc| !(wc.status == FLUSH && t.departs(DestroyFlushes)));
        if left.is_empty() && t.departs(OldCompletionIsRemoved) {
            return Ok(());
        }
        let seen = left.iter().map(|wc| (wc.opcode, wc.status));
        same("what the CQ holds", seen.collect(), vec![(WcOpcode::RECV, SUCCESS)])?;
        t.same_unless(OldCompletionLosesQpn, "its queue pair", left[0].qp_num, old)
    }),
    // A send posted while drained is held, and goes out on the return to RTS.
    ("state/sqd", |t| {
        t.needs_states()?;
        // There is no timeout, whose retry could send it too.
        let (mut a, mut b) = t.pair(&rc().ack_timeout(0))?;
        a.reaches(&mut b)?;
        let drained = a.modify(&QpChange::to(QpState::SQD).notify_when_drained());
        needs(!drained.as_ref().is_err_and(lacks), "the device has no SQD")?;
        drained?;
        t.event_unless(NoDrainedEvent, EventType::SQ_DRAINED, a.id())?;
        a.is_in(QpState::SQD)?;
        b.recv(64)?;
        a.send(64)?;
        t.settle();
        b.stays_quiet()?;
        a.move_to(RTS)?;
        t.pause();
        if b.is_quiet()? && t.departs(HeldSendWaits) {
            a.post_with(Write(b.memory.at(0)), 8, UNSIGNALLED)?;
        }
        a.delivered(&mut b, 64)
    }),
    ("attribute/missing-or-extra", |t| {
        let (mut a, b) = t.unconnected(&rc())?;
        a.reset()?;
        let without_port = QpChange::to(INIT).pkey_index(0).access(Access::empty());
        is_refused(t, &a, RESET, without_port)?;
        is_refused(t, &a, RESET, init(t).qkey(QKEY))?;
        a.start()?;
        is_refused(t, &a, INIT, a.rtr_without_timer(&b)?)?;
        a.modify(&a.rtr(&b)?)?;
        is_refused(t, &a, RTR, a.rts_without_timeout()?)
    }),
    ("attribute/no-such-port", |t| {
        t.needs_states()?;
        is_refused(t, &t.fresh(&rc())?, RESET, init(t).port(t.device.ports + 1))
    }),
    // Where the port needs no GRH, the same path is accepted.
    ("attribute/roce-without-grh", |t| {
        let (a, b) = t.unconnected(&rc())?;
        let by_lid = a.rtr(&b)?.path(Path::new(t.port_number, t.port.lid));
        gives("a path by LID", a.modify(&by_lid), t.port.needs_global_route.then_some(EINVAL))
    }),
    ("attribute/unused-gid-index", |t| {
        let (a, b) = t.unconnected(&rc())?;
        let last = t.context.gids(t.port_number)?.iter().map(|gid| gid.index).max();
        let unused = last.unwrap_or(0).checked_add(1);
        needs(unused.is_some(), "the GID table is full")?;
        let route = GlobalRoute::new(b.address()?.gid, unused.unwrap_or(0));
        let moved = a.modify(&a.rtr(&b)?.path(b.path()?.via(route)));
        let is_invalid = moved.as_ref().is_err_and(|it| it.errno() == Some(EINVAL as i32));
        if !(is_invalid && t.departs(GidIndexPastTable)) {
            t.refuses("the move to RTR", moved, Errno::ENODATA)?;
        }
        a.is_in(INIT)
    }),
    ("attribute/initiator-depth-too-large", |t| {
        let depth = one_more_than(t.device.max_initiator_depth)?;
        let (a, b) = t.unconnected(&rc())?;
        a.modify(&a.rtr(&b)?)?;
        let moved = a.modify(&a.rts()?.initiator_depth(depth));
        t.refuses_unless(InitiatorDepthUnchecked, "the move to RTS", moved, EINVAL)
    }),
    ("attribute/responder-resources-too-large", |t| {
        let resources = one_more_than(t.device.max_responder_resources)?;
        let (a, b) = t.unconnected(&rc())?;
        let moved = a.modify(&a.rtr(&b)?.responder_resources(resources));
        t.refuses_unless(ResponderResourcesUnchecked, "the move to RTR", moved, EINVAL)
    }),
    // The largest MTU is accepted, whatever the port's is.
    ("attribute/mtu-above-the-port", |t| {
        let (a, b) = t.unconnected(&rc())?;
        let moved = a.modify(&a.rtr(&b)?.mtu(Mtu::MTU_4096));
        let is_checked = moved.is_err() || a.query()?.mtu == t.port.mtu;
        if is_checked && t.port.mtu.0 < Mtu::MTU_4096.0 && t.departs(MtuIsChecked) {
            return Ok(());
        }
        moved?;
        same("the MTU", a.query()?.mtu, Mtu::MTU_4096)
    }),
    // A PSN is cut to 24 bits, and the responder resources are rounded up to a power of two.
    ("attribute/read-back", |t| {
        let (a, b) = t.unconnected(&rc())?;
        let (long, cut) = (Psn::new(0x112_3456), Psn::new(0x12_3456));
        a.modify(&a.rtr(&b)?.recv_psn(long).responder_resources(3).rnr_timer(9))?;
        a.modify(&a.rts()?.send_psn(long).ack_timeout(17).retries(5).rnr_retries(4))?;
        let it = a.query()?;
        same("the peer", (it.peer, it.mtu), (b.number(), b.address()?.mtu))?;
        same("the PSNs", [it.recv_psn, it.send_psn], [cut; 2])?;
        t.same_unless(TimersAreAdjusted, "the timers", [it.rnr_timer, it.ack_timeout], [9, 17])?;
        t.same_unless(TimersAreAdjusted, "the retries", [it.retries, it.rnr_retries], [5, 4])?;
        match it.responder_resources {
            3 => t.same_unless(ResponderResourcesExact, "the responder resources", 3, 4),
            seen => t.granted("the responder resources", seen.into(), 4),
        }
    }),
];

/// A has two receives pending, a send where that can wait, and one completion that it has not
/// polled.
fn with_work_pending<'t>(t: &'t Test) -> Outcome<(End<'t>, End<'t>)> {
    let (mut b, mut a) = t.pair(&rc().rnr_retries(7))?;
    a.recv_many(3, 64)?;
    b.send(64)?;
    b.sent_one()?;
    if t.is_iwarp() {
        b.post(Read(a.memory.at(0)), 8)?;
        b.sent_one()?;
    } else {
        a.send(64)?;
    }
    t.pause();
    Ok((a, b))
}

fn one_more_than(limit: u32) -> Outcome<u8> {
    needs(limit < 255, "the device's limit is the most that can be asked for")?;
    Ok(limit as u8 + 1)
}

fn init(t: &Test) -> QpChange {
    QpChange::to(INIT).port(t.port_number).pkey_index(0).access(Access::empty())
}

/// The change is refused, and the state is kept.
#[track_caller]
fn is_refused(t: &Test, end: &End, state: QpState, change: QpChange) -> Outcome {
    t.refuses(format!("a change in {state:?}"), end.modify(&change), EINVAL)?;
    end.is_in(state)
}
