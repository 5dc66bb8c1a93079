//! Requests that succeed.

use super::prelude::*;

pub(super) const CASES: &[Case] = &[
    ("success/send", |t| send(t, RC, None)),
    ("success/send-immediate", |t| send(t, RC, Some(IMMEDIATE))),
    ("success/write", |t| write(t, RC)),
    ("success/write-immediate", |t| write_immediate(t, RC)),
    ("success/read", read),
    ("success/fetch-add", |t| {
        let carries = u64::from(u32::MAX);
        atomic(t, fetch_add, WcOpcode::FETCH_ADD, carries, carries + 5)
    }),
    ("success/compare-swap", |t| {
        let swap = |target| Operation::CompareSwap { target, expected: 7, new: 1 << 40 };
        atomic(t, swap, WcOpcode::COMP_SWAP, 7, 1 << 40)?;
        atomic(t, swap, WcOpcode::COMP_SWAP, 8, 8)
    }),
    ("success/completion-flags", |t| {
        let (mut a, mut b) = t.pair(&rc())?;
        b.recv(64)?;
        a.post_immediate(Operation::Send, 8, IMMEDIATE)?;
        let seen = [a.sent_one()?.wc_flags, b.received_one()?.wc_flags];
        let (none, imm) = (WcFlags::empty(), WcFlags::WITH_IMM);
        let what = "the flags of the send and the receive";
        let meaningless = [imm, WcFlags::GRH | WcFlags::IP_CSUM_OK];
        same(what, [seen[0] - meaningless[0], seen[1] - meaningless[1]], [none, imm])?;
        t.same_unless(ExtraCompletionFlags, what, seen, [none, imm])
    }),
    ("success/fenced-send-after-read", |t| {
        let (mut a, mut b) = t.pair(&rc())?;
        b.recv(LEN)?;
        a.post(Read(b.memory.at(4096)), LEN)?;
        a.post_with(Operation::Send, LEN, SIGNALLED | SendFlags::FENCE)?;
        a.sent(&[SUCCESS; 2])?;
        b.received_one()?;
        b.memory.holds(&[(0, b.memory.pattern(4096..4096 + BYTES))])
    }),
    // One payload travels by send, by write and by read, through the safe objects.
    ("success/large-messages", |t| {
        let payload: Vec<_> = (0..300_001).map(|at| (at % 251) as u8).collect();
        let blank = || t.pd.buffer(payload.len());
        let (mut a, mut b) = t.connections(&rc())?;
        b.recv.post(blank()?)?;
        carry_out(&mut a, t.pd.register(payload.clone())?)?;
        let received = b.recv.wait(PATIENCE)?.finish()?;

        let target = blank()?.expose_writable()?;
        carry_out(&mut a, Request::write(received, target.remote()))?;
        // On iWARP only a later read shows that the write has landed.
        carry_out(&mut a, Request::read(t.pd.buffer(1)?, target.remote()))?;

        let source = target.revoke()?.expose_readable()?;
        same_bytes(
            "the payload",
            &carry_out(&mut a, Request::read(blank()?, source.remote()))?,
            &payload,
        )
    }),
    ("uc/send", |t| send(t, UC, None)),
    ("uc/send-immediate", |t| send(t, UC, Some(IMMEDIATE))),
    ("uc/write", |t| write(t, UC)),
    ("uc/write-immediate", |t| write_immediate(t, UC)),
    // The two lists break at different places, and at none where a packet does.
    ("scatter-gather/send", |t| {
        let (mut a, mut b) = t.pair(&t.with_lists()?)?;
        b.recv_list(&[7000..7003, 10..1500, 4000..6000].map(|it| b.memory.sge(it)))?;
        let from = [5000..5001, 0..1100, 2000..2900, 8000..8192];
        a.post_list(Operation::Send, &from.map(|it| a.memory.sge(it)))?;
        a.moved(WcOpcode::SEND, 2193)?;
        b.got(WcOpcode::RECV, 2193, None)?;
        let all =
            [5000..5001, 0..1100, 2000..2900, 8000..8192].map(|it| a.memory.pattern(it)).concat();
        b.memory.holds(&[(7000, &all[..3]), (10, &all[3..1493]), (4000, &all[1493..])])
    }),
    ("scatter-gather/write", |t| {
        let (mut a, mut b) = t.pair(&t.with_lists()?)?;
        a.post_list(Write(b.memory.at(101)), &[3000..4100, 0..7].map(|it| a.memory.sge(it)))?;
        a.moved(WcOpcode::RDMA_WRITE, 1107)?;
        a.reaches(&mut b)?;
        let all = [3000..4100, 0..7].map(|it| a.memory.pattern(it)).concat();
        b.memory.holds(&[(101, &all), (0, a.memory.pattern(0..24))])
    }),
    ("scatter-gather/read", |t| {
        needs(!t.is_iwarp(), "on iWARP a read fills one entry")?;
        let (mut a, b) = t.pair(&t.with_lists()?)?;
        a.post_list(Read(b.memory.at(1)), &[6000..6005, 4500..5602].map(|it| a.memory.sge(it)))?;
        a.moved(WcOpcode::RDMA_READ, 1107)?;
        a.memory.holds(&[(6000, b.memory.pattern(1..6)), (4500, b.memory.pattern(6..1108))])
    }),
    ("scatter-gather/chained-buffers", |t| {
        let (mut a, mut b) = t.connections(&t.with_lists()?)?;
        let text = |text: &str| t.pd.register(text.into());
        b.recv.post(t.pd.buffer(2)?.chain(t.pd.buffer(64)?))?;
        carry_out(&mut a, text("one ")?.chain(text("two")?))?;
        let message = b.recv.wait(PATIENCE)?.finish()?;
        same("the segments", message.segments().collect(), vec![&b"on"[..], b"e two"])
    }),
    // The bytes need no registration, and may change as soon as the post returns.
    ("inline/send-and-write", |t| {
        let (mut a, mut b) = t.connections(&rc().rnr_retries(7).max_inline(32))?;
        let len = a.capacity().max_inline as usize;
        needs(len > 0, "the device has no inline data")?;
        let original: Vec<_> = (1..=len).map(|at| at as u8).collect();
        let (mut bytes, target) = (original.clone(), t.pd.buffer(len)?.expose_writable()?);
        // Where a send can wait for its receive, it is made to, until the bytes have changed.
        let (early, late) = if t.is_iwarp() { (1, 0) } else { (0, 1) };
        let mut receive = |_| Outcome::Ok(b.recv.post(t.pd.buffer(len)?)?);
        (0..early).try_for_each(&mut receive)?;
        a.send.post(Request::write(Payload::Inline(&bytes), target.remote()))?;
        a.send.post(Request::send(Payload::Inline(&bytes)))?;
        bytes.fill(0);
        (0..late).try_for_each(&mut receive)?;
        same_bytes("the message", &b.recv.wait(PATIENCE)?.finish()?, &original)?;
        for _ in 0..2 {
            a.send.wait(PATIENCE)?.finish()?;
        }
        same_bytes("the target", &target.revoke()?, &original)
    }),
    // An empty entry's key is not checked.
    ("zero-length/send", |t| {
        let (mut a, mut b) = t.pair(&rc())?;
        for list in [&[][..], &[bad_lkey(a.memory.sge(0..0))]] {
            b.recv(64)?;
            a.post_list(Operation::Send, list)?;
            if !list.is_empty() && a.next_send_fails()? && t.departs(EmptyEntryNeedsKey) {
                a.sent(&[LOC_PROT])?;
                break;
            }
            a.moved(WcOpcode::SEND, 0)?;
            b.got(WcOpcode::RECV, 0, None)?;
        }
        b.memory.is_untouched()
    }),
    // A receive with no memory takes a message with no bytes.
    ("zero-length/receive", |t| {
        let (mut a, mut b) = t.pair(&rc())?;
        b.recv_list(&[])?;
        a.post_list(Operation::Send, &[])?;
        a.delivered(&mut b, 0)
    }),
    // Some devices register no empty region, and the safe API exposes an empty buffer all the same.
    ("zero-length/exposed-buffer", |t| {
        let (mut a, _b) = t.connections(&rc())?;
        let exposed = t.pd.buffer(0)?.expose_writable()?;
        let target = exposed.remote();
        carry_out(&mut a, Request::write(t.pd.buffer(0)?, target))?;
        refused("a write of one byte", a.send.post(Request::write(t.pd.buffer(1)?, target)), EINVAL)
    }),
    ("zero-length/write", |t| zero_length(t, Write)),
    ("zero-length/read", |t| zero_length(t, Read)),
    ("late-receive/long-timeout", |t| {
        let (mut a, mut b) = t.pair(&t.patient()?)?;
        a.send(64)?;
        a.stays_quiet()?;
        b.recv(64)?;
        a.delivered(&mut b, 64)
    }),
    // B asks for a pause of 491 ms, which must not use up A's 100 ms of timeouts.
    ("late-receive/tight-timers", |t| {
        let (mut a, mut b) = t.pair(&t.patient()?.ack_timeout(13).retries(2).rnr_timer(31))?;
        a.send(64)?;
        // A driver that counts the pauses as timeouts needs several to run out.
        thread::sleep(Duration::from_millis(if t.may(RnrWaitUsesRetries) { 2000 } else { 200 }));
        b.recv(64)?;
        if a.next_send_fails()? && t.departs(RnrWaitUsesRetries) {
            return a.sent(&[RETRY_EXC]).map(drop);
        }
        a.delivered(&mut b, 64)
    }),
    ("receive-in-rtr", |t| {
        let (mut a, mut b) = t.unconnected(&rc())?;
        a.connect(&b.address()?)?;
        b.modify(&b.rtr(&a)?)?;
        a.reaches(&mut b)?;
        t.event_unless(NoCommEst, EventType::COMM_EST, b.id())?;
        a.reaches(&mut b)?;
        b.is_in(RTR)
    }),
];

/// Several packets, the last of them part full.
const LEN: u32 = 2501;
const BYTES: usize = LEN as usize;

fn send(t: &Test, kind: QpType, immediate: Option<u32>) -> Outcome {
    let (mut a, mut b) = t.pair(&t.connected(kind)?)?;
    b.recv(4096)?;
    match immediate {
        Some(data) => a.post_immediate(Operation::Send, LEN, data)?,
        None => a.send(LEN)?,
    }
    a.moved(WcOpcode::SEND, LEN)?;
    b.got(WcOpcode::RECV, LEN, immediate)?;
    b.memory.holds(&[(0, a.memory.pattern(0..BYTES))])
}

fn write(t: &Test, kind: QpType) -> Outcome {
    let (mut a, mut b) = t.pair(&t.connected(kind)?)?;
    a.post(Write(b.memory.at(101)), LEN)?;
    a.moved(WcOpcode::RDMA_WRITE, LEN)?;
    // On UC and on iWARP a completion says nothing of the peer, but a later message does.
    a.reaches(&mut b)?;
    let sent = a.memory.pattern(0..BYTES);
    b.memory.holds(&[(101, sent), (0, &sent[..24])])
}

/// The receive reports the length written, however small it is itself, and is not filled.
fn write_immediate(t: &Test, kind: QpType) -> Outcome {
    let (mut a, mut b) = t.pair(&t.connected(kind)?)?;
    b.recv(4)?;
    a.post_immediate(Write(b.memory.at(101)), LEN, IMMEDIATE)?;
    a.moved(WcOpcode::RDMA_WRITE, LEN)?;
    b.got(WcOpcode::RECV_RDMA_WITH_IMM, LEN, Some(IMMEDIATE))?;
    b.memory.holds(&[(101, a.memory.pattern(0..BYTES))])
}

fn read(t: &Test) -> Outcome {
    let (mut a, b) = t.pair(&rc())?;
    a.post(Read(b.memory.at(101)), LEN)?;
    a.moved(WcOpcode::RDMA_READ, LEN)?;
    a.memory.holds(&[(0, b.memory.pattern(101..101 + BYTES))])?;
    b.memory.is_untouched()
}

/// Checks that the operation takes a word from `old` to `new`, and fetches `old`.
fn atomic(t: &Test, operation: OneSided, opcode: WcOpcode, old: u64, new: u64) -> Outcome {
    t.needs_atomics()?;
    let (mut a, b) = t.pair(&rc())?;
    b.memory.write(16, &old.to_ne_bytes());
    a.post(operation(b.memory.at(16)), 8)?;
    a.moved(opcode, 8)?;
    a.memory.holds(&[(0, &old.to_ne_bytes())])?;
    b.memory.holds(&[(16, &new.to_ne_bytes())])
}

/// Neither the key nor the address is checked.
fn zero_length(t: &Test, operation: OneSided) -> Outcome {
    let (mut a, mut b) = t.pair(&rc())?;
    let nowhere = RemoteBuffer { address: 0, len: 0, rkey: 0 };
    let operation = operation(nowhere);
    a.post_list(operation, &[])?;
    let (opcode, departure) = match operation {
        Read(_) => (WcOpcode::RDMA_READ, ZeroLengthReadNeedsKey),
        _ => (WcOpcode::RDMA_WRITE, ZeroLengthWriteNeedsKey),
    };
    if a.next_send_fails()? && t.departs(departure) {
        a.sent(&[REM_ACCESS])?;
        return b.is_in(ERR);
    }
    a.moved(opcode, 0)?;
    a.reaches(&mut b)
}
