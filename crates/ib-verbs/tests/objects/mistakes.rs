//! A wrong argument is refused with its cause, and the buffer comes back.

use ib_types::{Lid, QKey};
use ib_verbs::{
    Error, ErrorKind, GlobalRoute, Path, Payload, QpChange, QpOptions, QpState, RemoteBuffer,
    Request, Result,
};

use crate::rig::*;

#[track_caller]
fn assert_says(error: &Error, kind: ErrorKind, cause: &str) {
    assert!(error.kind() == kind && error.to_string().contains(cause), "{error:?}");
}

#[test]
fn a_wrong_send_is_handed_back_and_harms_nothing() -> Result<()> {
    let (pd, elsewhere) = (open()?, open()?);
    let Pair { mut cq, mut a, b: _b } = Pair::new(&pd, &QpOptions::rc(), 4)?;
    let window = pd.buffer(16)?.expose_writable()?;
    let (target, ah) = (window.remote(), pd.create_ah(&Path::new(1, Lid::new(1)))?);
    let cases = [
        (
            Request::send(pd.context().create_pd()?.buffer(8)?),
            "own `pd()`, or have connections share a domain with `Options::shared_pd",
        ),
        (Request::send(elsewhere.buffer(8)?), "another protection domain"),
        (
            Request::send(pd.buffer(8)?.chain(pd.buffer(8)?)),
            "has 2 segments, but the queue takes 1",
        ),
        (Request::write(pd.buffer(17)?, target), "moves 17 bytes, but the remote buffer has 16"),
        (Request::send(pd.buffer((1 << 31) + 1)?), "has 2147483649 bytes"),
        (Request::fetch_add(pd.buffer(4)?, target, 1), "length is 4, but an atomic takes 8"),
        (Request::fetch_add(pd.buffer(8)?, target.slice(4..)?, 1), "4 bytes past a multiple of 8"),
        (Request::read(pd.buffer(8)?, target).immediate(1), "no inline or immediate data"),
        (Request::datagram(pd.buffer(8)?, &ah, a.number(), QKey::new(1)), "only a UD queue pair"),
    ];
    for (request, cause) in cases {
        let (error, request) = a.send.post(&mut cq, request).unwrap_err().into_parts();
        assert_says(&error, ErrorKind::InvalidInput, cause);
        assert!(request.into_buffer().capacity() > 0);
    }
    let inline = a.send.post(&mut cq, Request::send(Payload::Inline(b"hi"))).unwrap_err();
    assert_says(inline.error(), ErrorKind::InvalidInput, "has 2 bytes, but the queue pair takes 0");
    let wrong_cq = a.send.post(&mut pd.context().create_cq(1)?, pd.buffer(8)?).unwrap_err();
    assert_says(wrong_cq.error(), ErrorKind::InvalidInput, "not the CQ");

    // A batch stops at its bad request, which the next call reports.
    let write = |len| Request::write(pd.buffer(len).unwrap(), target);
    let mut batch = vec![write(8), write(17), write(8)];
    assert_eq!((a.send.post_batch(&mut cq, &mut batch)?, batch.len()), (1, 2));
    assert_says(
        &a.send.post_batch(&mut cq, &mut batch).unwrap_err(),
        ErrorKind::InvalidInput,
        "17 bytes",
    );
    assert_eq!(outcomes(&mut cq)?, [(0, OK)]);
    Ok(())
}

#[test]
fn a_wrong_receive_is_handed_back() {
    each_way(|pd| {
        let mut cq = pd.context().create_cq(4)?;
        let srq = pd.create_srq(1, 1, &mut cq)?;
        let (mut own, mut shared) =
            (pd.create_qp(&QpOptions::rc(), &mut cq)?, srq.create_qp(&QpOptions::rc(), &mut cq)?);
        let mut refusals = vec![
            (own.recv.post(&mut cq, open()?.buffer(8)?), "another protection domain"),
            (own.recv.post(&mut cq, pd.buffer(8)?.chain(pd.buffer(8)?)), "has 2 segments"),
            (own.recv.post(&mut pd.context().create_cq(1)?, pd.buffer(8)?), "not the CQ"),
            (shared.recv.post(&mut cq, pd.buffer(8)?), "from an SRQ"),
        ];
        own.modify(&QpChange::to(QpState::ERR))?;
        refusals.push((own.recv.post(&mut cq, pd.buffer(8)?), "has failed"));
        for (refusal, cause) in refusals {
            let (error, receive) = refusal.unwrap_err().into_parts();
            assert!(
                error.to_string().contains(cause) && receive.into_buffer().capacity() == 8,
                "{error}"
            );
        }
        assert_eq!(cq.outstanding(), 0);
        assert!(srq.create_qp(&QpOptions::rc(), &mut pd.context().create_cq(1)?).is_err());
        Ok(())
    });
}

#[test]
fn a_wrong_state_or_attribute_is_named() -> Result<()> {
    let pd = open()?;
    let mut qp = pd.create_connection(&QpOptions::rc())?;
    assert_says(
        qp.send.post(pd.buffer(8)?).unwrap_err().error(),
        ErrorKind::InvalidState,
        "connect it first",
    );
    let (me, path) = (qp.address()?, Path::new(1, Lid::new(1)));
    let rtr =
        QpChange::to(QpState::RTR).mtu(me.mtu).peer(me.qpn).recv_psn(me.psn).responder_resources(1);
    let whole = rtr.rnr_timer(1).path(path);
    let cases = [
        (QpChange::to(QpState::RESET), ErrorKind::InvalidState, "would lose the posted buffers"),
        (QpChange::to(QpState::RTS), ErrorKind::InvalidState, "cannot move from INIT to RTS"),
        (rtr, ErrorKind::InvalidInput, "also needs AV | MIN_RNR_TIMER"),
        (whole.qkey(QKey::new(1)), ErrorKind::InvalidInput, "does not take QKEY"),
        (
            whole.responder_resources(200),
            ErrorKind::InvalidInput,
            "is 200, but the device allows 128",
        ),
        (QpChange::new().port(2), ErrorKind::NotFound, "no port 2; the ports are 1 to 1"),
        (
            whole.path(path.via(GlobalRoute::new(me.gid, 3))),
            ErrorKind::NotFound,
            "no GID at index 3; it has [0] fe80::",
        ),
    ];
    for (change, kind, cause) in cases {
        assert_says(&qp.modify(&change).unwrap_err(), kind, cause);
    }
    assert_eq!(qp.modify(&rtr).unwrap_err().errno(), Some(22));
    assert_eq!(qp.query()?.state, QpState::INIT);
    qp.modify(&whole)
}

#[test]
fn each_transport_refuses_what_it_cannot_carry() -> Result<()> {
    let (pd, qkey) = (open()?, QKey::new(1));
    let anywhere = RemoteBuffer { address: 0, len: 8, rkey: 0 };
    let Pair { mut cq, mut a, b: _b } = Pair::new(&pd, &QpOptions::uc(), 1)?;
    let read = a.send.post(&mut cq, Request::read(pd.buffer(8)?, anywhere)).unwrap_err();
    assert_says(read.error(), ErrorKind::InvalidInput, "need an RC queue pair");

    let mut ud = pd.create_connection(&QpOptions::ud(qkey))?;
    let (path, qpn) = (Path::new(1, Lid::new(1)), ud.number());
    let (ah, foreign) = (pd.create_ah(&path)?, open()?.create_ah(&path)?);
    let cases = [
        (Request::write(pd.buffer(8)?, anywhere), "sends only datagrams"),
        (Request::datagram(pd.buffer(4097)?, &ah, qpn, qkey), "sends at most 4096"),
        (Request::datagram(pd.buffer(8)?, &foreign, qpn, qkey), "another protection domain"),
    ];
    for (request, cause) in cases {
        assert_says(ud.send.post(request).unwrap_err().error(), ErrorKind::InvalidInput, cause);
    }
    Ok(())
}

#[test]
fn a_wrong_packet_number_mtu_or_peer_fails_as_on_hardware() -> Result<()> {
    use ib_verbs::WcStatus;
    let pd = open()?;
    type Spoil = fn(&mut ib_verbs::QpAddress);
    let cases: [(Spoil, WcStatus); 4] = [
        (|_| {}, OK),
        (|it| it.psn = it.psn.wrapping_add(1), WcStatus::RETRY_EXC_ERR),
        (|it| it.qpn = (it.qpn.get() + 9).into(), WcStatus::RETRY_EXC_ERR),
        (|it| it.mtu = ib_types::Mtu::MTU_256, WcStatus::REM_INV_REQ_ERR),
    ];
    for (spoil, status) in cases {
        let options = QpOptions::rc().ack_timeout(8);
        let (mut a, mut b) = (pd.create_connection(&options)?, pd.create_connection(&options)?);
        let mut as_b_sees_a = a.address()?;
        spoil(&mut as_b_sees_a);
        a.connect(&b.address()?)?;
        b.connect(&as_b_sees_a)?;
        b.recv.post(pd.buffer(300)?)?;
        a.send.post(pd.buffer(300)?)?;
        assert_eq!(a.send.wait(PATIENCE)?.status(), status);
    }
    Ok(())
}
