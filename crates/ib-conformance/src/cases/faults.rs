//! RC requests that fail, and what becomes of both ends.

use super::prelude::*;

pub(super) const CASES: &[Case] = &[
    ("receive-too-small/one-packet", |t| too_small(t, 64, 16)),
    ("receive-too-small/many-packets", |t| too_small(t, 4000, 1500)),
    ("no-receive/no-retries", |t| no_receive(t, 0)),
    ("no-receive/three-retries", |t| no_receive(t, 3)),
    ("no-receive/write-immediate", |t| {
        let (mut a, b) = t.pair(&rc())?;
        a.post_immediate(Write(b.memory.at(0)), 64, IMMEDIATE)?;
        a.send_is_denied(RNR_RETRY_EXC, &[])?;
        // The bytes may be placed before the receive is looked for.
        b.memory.write(0, b.memory.pattern(0..64));
        only_a_fails(t, &a, &b)
    }),
    ("bad-lkey/unknown", |t| unknown_lkey(t, SIGNALLED)),
    ("bad-lkey/unsignalled", |t| unknown_lkey(t, UNSIGNALLED)),
    ("bad-lkey/other-pd", |t| {
        let foreign = Memory::new(&t.context.create_pd()?, t.all_access())?;
        bad_send(t, |_| foreign.sge(0..64), SIGNALLED)
    }),
    ("bad-lkey/read-target", |t| {
        let (mut a, mut b) = t.pair(&rc())?;
        let posted = a.post_list(Read(b.memory.at(0)), &[bad_lkey(a.memory.sge(0..64))]);
        if t.refuses_post(LocalFaultIsRefused, posted)? {
            return a.reaches(&mut b);
        }
        a.sent(&[LOC_PROT])?;
        only_a_fails(t, &a, &b)?;
        a.memory.is_untouched()
    }),
    ("local-range", |t| {
        bad_send(t, |a| a.memory.sge(Memory::LEN - 32..Memory::LEN + 32), SIGNALLED)
    }),
    ("bad-receive-buffer/unknown-lkey", |t| {
        let (a, mut b) = t.pair(&rc())?;
        b.recv_list(&[bad_lkey(b.memory.sge(0..64))])?;
        receive_fails(a, b)
    }),
    ("bad-receive-buffer/not-writable", |t| {
        let read_only = Memory::new(&t.pd, Access::empty())?;
        let (a, mut b) = t.pair(&rc())?;
        b.recv_list(&[read_only.sge(0..64)])?;
        receive_fails(a, b)?;
        read_only.is_untouched()
    }),
    ("bad-receive-buffer/deregistered", |t| {
        let (a, mut b) = t.pair(&rc())?;
        b.recv(64)?;
        b.memory.deregister()?;
        receive_fails(a, b)
    }),
    ("bad-receive-buffer/empty-message", |t| {
        let (mut a, mut b) = t.pair(&rc())?;
        b.recv_list(&[bad_lkey(b.memory.sge(0..64))])?;
        a.send(0)?;
        if b.next_receive_fails()? && t.departs(EmptyMessageNeedsKey) {
            return receive_has_failed(a, b);
        }
        a.delivered(&mut b, 0)
    }),
    ("bad-rkey/write", |t| unknown_rkey(t, Write)),
    ("bad-rkey/read", |t| unknown_rkey(t, Read)),
    ("bad-rkey/deregistered", |t| {
        let (mut gone, (mut a, b)) = (Memory::new(&t.pd, t.all_access())?, t.pair(&rc())?);
        a.post(Write(gone.at(0)), 8)?;
        a.sent_one()?;
        let written = a.memory.pattern(0..8).to_vec();
        eventually("what was written", written.clone(), || Ok(gone.read(0..8)))?;
        gone.deregister()?;
        is_denied((a, b), Write(gone.at(0)), 64)?;
        gone.holds(&[(0, &written)])
    }),
    ("bad-rkey/other-pd", |t| {
        let foreign = Memory::new(&t.context.create_pd()?, t.all_access())?;
        is_denied(t.pair(&rc())?, Write(foreign.at(0)), 64)?;
        foreign.is_untouched()
    }),
    // The receive carries the error, so there is no event.
    ("bad-rkey/write-immediate", |t| {
        let (mut a, mut b) = t.pair(&rc())?;
        b.recv_many(2, 64)?;
        a.post_immediate(Write(bad_rkey(b.memory.at(0))), 64, IMMEDIATE)?;
        a.send_is_denied(REM_ACCESS, &[])?;
        b.receive_fails(REM_ACCESS, &[(DeniedImmediateIsProtError, LOC_PROT)])?;
        b.received(&[FLUSH])?;
        b.memory.is_untouched()?;
        both_fail(&a, &b)
    }),
    ("remote-range/write", |t| remote_range(t, Write)),
    ("remote-range/read", |t| remote_range(t, Read)),
    ("mr-lacks-right/write", |t| mr_lacks(t, Access::REMOTE_WRITE, Write)),
    ("mr-lacks-right/read", |t| mr_lacks(t, Access::REMOTE_READ, Read)),
    ("mr-lacks-right/atomic", |t| mr_lacks(t, Access::REMOTE_ATOMIC, fetch_add)),
    ("qp-lacks-right/write", |t| qp_lacks(t, Access::REMOTE_WRITE, Write)),
    ("qp-lacks-right/read", |t| qp_lacks(t, Access::REMOTE_READ, Read)),
    ("qp-lacks-right/atomic", |t| qp_lacks(t, Access::REMOTE_ATOMIC, fetch_add)),
    ("misaligned-atomic/safe", |t| {
        t.needs_atomics()?;
        let (mut a, _b) = t.connections(&rc())?;
        let target = t.pd.buffer(16)?.expose_writable()?;
        let add =
            |at| Outcome::Ok(Request::fetch_add(t.pd.buffer(8)?, target.remote().slice(at..)?, 1));
        refused("a misaligned atomic", a.send.post(add(4)?), EINVAL)?;
        carry_out(&mut a, add(8)?)?;
        same_bytes("the target", &target.revoke()?, &[0, 1].map(u64::to_ne_bytes).concat())
    }),
    ("misaligned-atomic/raw", |t| {
        t.needs_atomics()?;
        let (mut a, mut b) = t.pair(&rc())?;
        let operation = fetch_add(b.memory.at(4));
        b.recv(64)?;
        if t.refuses_post(MisalignedAtomicIsRefused, a.post(operation, 8))? {
            return a.reaches(&mut b);
        }
        has_been_denied(&mut a, &mut b, operation, REM_INV_REQ)?;
        neither_is_touched(&a, &b)
    }),
    // A buffer that cannot hold the old value is refused. A longer one gets it at its start.
    ("atomic-length", |t| {
        t.needs_atomics()?;
        for len in [4, 16] {
            let (mut a, b) = t.pair(&rc())?;
            let posted = a.post(fetch_add(b.memory.at(0)), len);
            if posted.is_ok() && a.next_send_fails()? && t.departs(AtomicLengthIsExact) {
                a.sent(&[LOC_LEN])?;
                a.memory.is_untouched_outside(0..len as usize)?;
            } else if len < 8 {
                t.refuses("an atomic into 4 bytes", posted, EINVAL)?;
            } else {
                posted?;
                a.moved(WcOpcode::FETCH_ADD, len)?;
                a.memory.holds(&[(0, b.memory.pattern(0..8))])?;
            }
        }
        Ok(())
    }),
    // An idle end learns nothing of it, but on iWARP, whose TCP connection is closed.
    ("peer-qp/destroyed", |t| {
        let (mut a, b) = t.pair(&hasty())?;
        a.recv(64)?;
        drop(b);
        if !t.is_iwarp() {
            a.stays_quiet()?;
            a.is_in(RTS)?;
            a.send_many(2, 64)?;
            a.sent(&[RETRY_EXC, FLUSH])?;
        }
        a.received(&[FLUSH])?;
        a.is_in(ERR)
    }),
    ("peer-qp/in-err", |t| {
        let (mut a, b) = t.pair(&hasty())?;
        b.move_to(ERR)?;
        if !t.is_iwarp() {
            a.post(Write(b.memory.at(0)), 64)?;
            a.sent(&[RETRY_EXC])?;
        }
        b.memory.is_untouched()?;
        both_fail(&a, &b)
    }),
    // Unlike for RNR retries, 7 is a count like any other. Here it lasts 34 ms.
    ("peer-qp/seven-retries", |t| {
        needs(!t.is_iwarp(), "iWARP leaves retries to TCP")?;
        let (mut a, b) = t.pair(&rc().ack_timeout(10).retries(7))?;
        drop(b);
        a.send(64)?;
        if a.withholds(SevenRetriesAreEndless)? {
            return Ok(());
        }
        a.sent(&[RETRY_EXC]).map(drop)
    }),
];

fn too_small(t: &Test, message: u32, capacity: u32) -> Outcome {
    let (mut a, mut b) = t.pair(&rc())?;
    b.recv_many(2, capacity)?;
    a.send(message)?;
    // On iWARP a later send may leave before the connection ends, or after.
    let later = if t.is_iwarp() { 0 } else { 1 };
    a.send_many(later, 8)?;
    a.send_is_denied(REM_INV_REQ, &[(ShortReceiveIsOpError, REM_OP)])?;
    a.sent(&vec![FLUSH; later as usize])?;
    b.receive_fails(LOC_LEN, &[(ShortReceiveIsQpOpError, LOC_QP_OP)])?;
    b.received(&[FLUSH])?;
    b.memory.is_untouched_outside(0..capacity as usize)?;
    both_fail(&a, &b)
}

fn no_receive(t: &Test, retries: u8) -> Outcome {
    let options = if retries > 0 { t.patient()? } else { rc() };
    let (mut a, b) = t.pair(&options.rnr_retries(retries))?;
    a.send(64)?;
    a.send_is_denied(RNR_RETRY_EXC, &[])?;
    only_a_fails(t, &a, &b)
}

fn unknown_lkey(t: &Test, flags: SendFlags) -> Outcome {
    bad_send(t, |a| bad_lkey(a.memory.sge(0..64)), flags)
}

fn bad_send(t: &Test, sge: impl Fn(&End) -> Sge, flags: SendFlags) -> Outcome {
    let (mut a, mut b) = t.pair(&rc())?;
    b.recv(64)?;
    let posted = a.send_list(&[sge(&a)], flags);
    if t.refuses_post(LocalFaultIsRefused, posted)? {
        return a.reaches(&mut b);
    }
    a.send_fails(LOC_PROT, &[(BadLkeyIsQpOpError, LOC_QP_OP), (LocalFaultIsFlush, FLUSH)])?;
    a.finish_failing()?;
    only_a_fails(t, &a, &b)
}

fn receive_fails(mut a: End, b: End) -> Outcome {
    a.send(64)?;
    receive_has_failed(a, b)
}

fn receive_has_failed(mut a: End, mut b: End) -> Outcome {
    a.send_is_denied(REM_OP, &[])?;
    b.receive_fails(LOC_PROT, &[(BadReceiveIsQpOpError, LOC_QP_OP)])?;
    b.memory.is_untouched()?;
    both_fail(&a, &b)
}

fn unknown_rkey(t: &Test, operation: OneSided) -> Outcome {
    let (a, b) = t.pair(&rc())?;
    let operation = operation(bad_rkey(b.memory.at(0)));
    is_denied((a, b), operation, 64)
}

/// Three of the four packets are in range, and none may be carried out.
fn remote_range(t: &Test, operation: OneSided) -> Outcome {
    let (mut a, mut b) = t.pair(&rc())?;
    let start = Memory::LEN - 4095;
    let operation = operation(b.memory.at(start));
    b.recv(64)?;
    a.post(operation, 4096)?;
    has_been_denied(&mut a, &mut b, operation, REM_ACCESS)?;
    let (filled, inside, spared) = match operation {
        Read(_) => (&a.memory, 0..4095, &b.memory),
        _ => (&b.memory, start as usize..Memory::LEN as usize, &a.memory),
    };
    if filled.is_untouched().is_err() && t.departs(RangeIsCheckedByPacket) {
        filled.write(inside.start, filled.pattern(inside));
    }
    filled.is_untouched()?;
    spared.is_untouched()
}

fn mr_lacks(t: &Test, right: Access, operation: OneSided) -> Outcome {
    needs(t.all_access().contains(right), "the device has no atomics")?;
    let target = Memory::new(&t.pd, t.all_access() - right)?;
    is_denied(t.pair(&rc())?, operation(target.at(0)), 8)?;
    target.is_untouched()
}

fn qp_lacks(t: &Test, right: Access, operation: OneSided) -> Outcome {
    needs(t.all_access().contains(right), "the device has no atomics")?;
    needs(!t.is_iwarp(), "on iWARP the connection manager sets a queue pair's rights")?;
    let (mut a, mut b) = t.pair(&rc().access(t.all_access() - Access::LOCAL_WRITE - right))?;
    let operation = operation(b.memory.at(0));
    b.recv(64)?;
    a.post(operation, 8)?;
    if !a.next_send_fails()? && t.departs(QpRightsAreIgnored) {
        return a.sent_one().map(drop);
    }
    has_been_denied(&mut a, &mut b, operation, REM_INV_REQ)?;
    neither_is_touched(&a, &b)
}

/// B turns down a one-sided request. Its receive has no part in that, so an event tells it why.
fn is_denied((mut a, mut b): (End, End), operation: Operation<'_>, len: u32) -> Outcome {
    b.recv(64)?;
    a.post(operation, len)?;
    has_been_denied(&mut a, &mut b, operation, REM_ACCESS)?;
    neither_is_touched(&a, &b)
}

#[track_caller]
fn has_been_denied(a: &mut End, b: &mut End, op: Operation<'_>, status: WcStatus) -> Outcome {
    match op {
        Write(_) => a.send_is_denied(status, &[])?,
        _ => a.send_fails(status, &[]).and_then(|()| b.finish_failing())?,
    }
    b.received(&[FLUSH])?;
    b.reports_denial(status)?;
    both_fail(a, b)
}

#[track_caller]
fn neither_is_touched(a: &End, b: &End) -> Outcome {
    a.memory.is_untouched()?;
    b.memory.is_untouched()
}

/// On iWARP any failure ends the connection, so there B fails too.
#[track_caller]
fn only_a_fails(t: &Test, a: &End, b: &End) -> Outcome {
    a.is_in(ERR)?;
    b.is_in(if t.is_iwarp() { ERR } else { RTS })?;
    b.memory.is_untouched()
}

#[track_caller]
fn both_fail(a: &End, b: &End) -> Outcome {
    a.is_in(ERR)?;
    b.is_in(ERR)
}
