//! UD and UC, where the sender learns nothing of what became of a message.

use std::net::IpAddr;

use super::prelude::*;

pub(super) const CASES: &[Case] = &[
    ("ud/grh", |t| {
        let (mut a, mut b, ah) = datagrams(t)?;
        b.recv(GRH + 16)?;
        a.send_to(&ah, &b, 16)?;
        a.moved(WcOpcode::SEND, 16)?;
        let wc = b.received_one()?;
        same("the length and the sender", (wc.byte_len, wc.src_qp), (56, a.number()))?;
        same("the GRH flag", wc.wc_flags.contains(WcFlags::GRH), true)?;
        let header = b.memory.read(0..Grh::LEN);
        b.memory.holds(&[(0, &header), (Grh::LEN, a.memory.pattern(0..16))])?;

        let own = t.context.default_gid(t.port_number)?;
        let (version, addresses) = match (own.kind, own.gid.to_ip()) {
            (GidKind::RoceV2, IpAddr::V4(ip)) => (header[20] >> 4 == 4, [ip.octets(); 2].concat()),
            _ => (header[0] >> 4 == 6, [own.gid.get(); 2].concat()),
        };
        same("whether the IP version suits the GID", version, true)?;
        same_bytes("the addresses", &header[Grh::LEN - addresses.len()..], &addresses)
    }),
    // Through the safe objects, and without a GRH where the port needs none.
    ("ud/immediate-and-reply", |t| {
        let (mut a, mut b) = (t.pd.create_connection(&t.ud()?)?, t.pd.create_connection(&t.ud()?)?);
        let to = b.address()?;
        let ah = t.pd.create_ah(&t.context.path_to(t.port_number, to.lid, to.gid)?)?;
        a.recv.post(t.pd.buffer(64)?)?;
        b.recv.post(t.pd.buffer(64)?)?;
        let ping = Request::datagram(t.pd.register(b"ping".into())?, &ah, to.qpn, QKEY);
        a.send.post(ping.immediate(IMMEDIATE))?;
        let ping = b.recv.wait(PATIENCE)?;
        same("the immediate data", ping.immediate(), Some(IMMEDIATE))?;
        same("the GRH flag", ping.has_grh(), t.port.needs_global_route)?;

        let from = ping.origin();
        let back = t.pd.create_ah(&t.context.path_to(t.port_number, from.lid, to.gid)?)?;
        let payload = ping.finish()?.split_off(Grh::LEN)?;
        b.send.post(Request::datagram(payload, &back, from.qpn, QKEY))?;
        same_bytes("the reply", &a.recv.wait(PATIENCE)?.finish()?[Grh::LEN..], b"ping")
    }),
    ("ud/wrong-qkey", wrong_qkey),
    ("ud/wrong-qkey-is-counted", |t| {
        let counts = t.device.capabilities.contains(DeviceCaps::BAD_QKEY_CNTR);
        t.needs_datagrams()?;
        needs(counts, "the device does not count Q_Key violations")?;
        wrong_qkey(t)?;
        eventually("the port's count", t.port.bad_qkeys + 1, || {
            Ok(t.context.port(t.port_number)?.bad_qkeys)
        })
    }),
    // It stands for the sending queue pair's own key.
    ("ud/high-bit-qkey", |t| {
        let (mut a, mut b, ah) = datagrams(t)?;
        b.recv(GRH + 64)?;
        a.post(datagram(&ah, b.number(), QKey::new(0x8000_0000)), 64)?;
        a.send_to(&ah, &b, 3)?;
        a.sent(&[SUCCESS; 2])?;
        match b.received_one()?.byte_len - GRH {
            3 if t.departs(LiteralQkey) => Ok(()),
            len => same("the first datagram's length", len, 64),
        }
    }),
    // The datagram is dropped, and the receive waits for one that fits.
    ("ud/no-room-for-the-grh", |t| {
        for (payload, capacity) in [(64, 64), (8, 16)] {
            let (mut a, mut b, ah) = datagrams(t)?;
            b.recv(capacity)?;
            a.send_to(&ah, &b, payload)?;
            a.sent_one()?;
            t.settle();
            if !b.is_quiet()? && t.departs(ShortDatagramReceiveFails) {
                b.received(&[LOC_QP_OP])?;
                receiver_fails(t, &b)?;
            } else if capacity > GRH {
                is_next(a, b, &ah)?;
            } else {
                b.stays_quiet()?;
                b.is_in(RTS)?;
            }
        }
        Ok(())
    }),
    ("ud/no-receive", |t| {
        let (mut a, mut b, ah) = datagrams(t)?;
        a.send_to(&ah, &b, 64)?;
        a.sent_one()?;
        t.settle();
        b.recv(GRH + 64)?;
        is_next(a, b, &ah)
    }),
    ("ud/over-mtu/safe", |t| {
        let (mut a, (_, mut b, ah)) = (t.pd.create_connection(&t.ud()?)?, datagrams(t)?);
        let (mtu, qpn) = (mtu(t), b.number());
        let datagram =
            |len| Outcome::Ok(Request::datagram(t.pd.buffer(len as usize)?, &ah, qpn, QKEY));
        b.recv(Memory::LEN)?;
        refused("a byte too many", a.send.post(datagram(mtu + 1)?), EINVAL)?;
        a.send.post(datagram(mtu)?)?;
        b.got(WcOpcode::RECV, GRH + mtu, None)
    }),
    ("ud/over-mtu/raw", |t| {
        t.needs_datagrams()?;
        t.needs_a_known_driver("a datagram above the MTU")?;
        for len in [mtu(t) + 1, 5000] {
            let (mut a, mut b, ah) = datagrams(t)?;
            b.recv(Memory::LEN)?;
            if !t.refuses_post(LocalFaultIsRefused, a.send_to(&ah, &b, len))? {
                a.sent_one()?;
            }
            is_next(a, b, &ah)?;
        }
        Ok(())
    }),
    ("ud/bad-lkey", |t| {
        let (mut a, b, ah) = datagrams(t)?;
        stops_the_send_queue(t, &mut a, datagram(&ah, b.number(), QKEY))
    }),
    ("ud/write", |t| {
        let (mut a, mut b, ah) = datagrams(t)?;
        refused("the write", a.post(Write(b.memory.at(0)), 8), EINVAL)?;
        b.recv(GRH + 64)?;
        is_next(a, b, &ah)
    }),
    ("uc/bad-lkey", |t| {
        let (mut a, _b) = t.pair(&t.uc()?)?;
        stops_the_send_queue(t, &mut a, Operation::Send)
    }),
    ("uc/read", |t| {
        let (mut a, b) = t.pair(&t.uc()?)?;
        stops_the_send_queue(t, &mut a, Read(b.memory.at(0)))
    }),
    ("uc/no-receive", |t| {
        let (mut a, mut b) = t.pair(&t.uc()?)?;
        a.send(64)?;
        a.sent_one()?;
        t.settle();
        a.reaches(&mut b)
    }),
    ("uc/receive-too-small", |t| {
        let (mut a, mut b) = t.pair(&t.uc()?)?;
        b.recv(16)?;
        a.send(64)?;
        a.sent_one()?;
        b.receive_fails(LOC_LEN, &[(ShortReceiveIsQpOpError, LOC_QP_OP)])?;
        a.is_in(RTS)?;
        receiver_fails(t, &b)
    }),
    ("uc/bad-rkey", |t| {
        let (mut a, mut b) = t.pair(&t.uc()?)?;
        a.post(Write(bad_rkey(b.memory.at(100))), 64)?;
        if a.next_send_fails()? && t.departs(UcDenialIsReported) {
            a.sent(&[REM_ACCESS])?;
            b.is_in(ERR)?;
            return b.memory.is_untouched();
        }
        a.sent_one()?;
        a.reaches(&mut b)?;
        b.memory.holds(&[(0, a.memory.pattern(0..24))])
    }),
];

const GRH: u32 = Grh::LEN as u32;

fn wrong_qkey(t: &Test) -> Outcome {
    let (mut a, mut b, ah) = datagrams(t)?;
    b.recv(GRH + 64)?;
    a.post(datagram(&ah, b.number(), QKey::new(7)), 64)?;
    a.sent_one()?;
    is_next(a, b, &ah)
}

/// The `bad` request is a read, or else has a bad key. After it sends are flushed and receives
/// stay, until a move back to RTS.
fn stops_the_send_queue(t: &Test, a: &mut End, bad: Operation<'_>) -> Outcome {
    let sge = a.memory.sge(0..8);
    let (sge, good) = if let Read(_) = bad { (sge, Operation::Send) } else { (bad_lkey(sge), bad) };
    a.recv(64)?;
    let posted = a.post_list(bad, &[sge]);
    a.post(good, 8)?;
    if posted.is_err() && t.departs(LocalFaultIsRefused) {
        t.refuses("the post", posted, EINVAL)?;
        return a.sent_one().map(drop);
    }
    posted?;
    let others = [
        (BadLkeyIsQpOpError, LOC_QP_OP),
        (LocalFaultIsFlush, FLUSH),
        (UcReadIsQpOpError, LOC_QP_OP),
    ];
    a.send_fails(LOC_PROT, &others[..2 + usize::from(matches!(bad, Read(_)))])?;
    a.sent(&[FLUSH])?;
    let state = wait_for(|| Ok(a.query().map(|it| (it.state != RTS, it.state))?))?;
    if state == ERR && t.departs(NoSqe) {
        a.received(&[FLUSH])?;
        return a.is_in(ERR);
    }
    a.is_in(QpState::SQE)?;
    a.stays_quiet()?;
    a.move_to(RTS)?;
    a.post(good, 8)?;
    a.sent_one().map(drop)
}

#[track_caller]
fn receiver_fails(t: &Test, b: &End) -> Outcome {
    t.pause();
    if b.query()?.state == RTS && t.departs(UnreliableReceiverGoesOn) {
        return Ok(());
    }
    b.is_in(ERR)
}

/// Two UD ends, and the way to B.
fn datagrams<'t>(t: &'t Test) -> Outcome<(End<'t>, End<'t>, AddressHandle)> {
    let (a, b) = t.pair(&t.ud()?)?;
    let ah = b.handle()?;
    Ok((a, b, ah))
}

fn mtu(t: &Test) -> u32 {
    t.port.mtu.bytes().expect("the port has a known MTU")
}

/// B's posted receive gets the datagram that A sends now, and so none from before.
#[track_caller]
fn is_next(mut a: End, mut b: End, ah: &AddressHandle) -> Outcome {
    a.send_to(ah, &b, 3)?;
    a.delivered(&mut b, GRH + 3)?;
    b.is_in(RTS)
}
