//! What a refused post hands back.

use std::error::Error;

use ib_types::QKey;
use ib_verbs::{
    AddressHandle, Buffer, ErrorKind, Failure, Grh, Payload, QpOptions, Receive, Request, Result,
    Sender,
};

use crate::rig::*;
use crate::scripted::{NUMBER, Script, ready_qp_with};

const QKEY: QKey = QKey::new(7);

#[test]
fn a_refused_request_tells_its_tag() -> Result<()> {
    let pd = open()?;
    let options = QpOptions::rc().send_depth(1).recv_depth(1);
    let Pair { mut cq, mut a, mut b } = Pair::new(&pd, &options, 2)?;
    let mut receives = Vec::from([1, 2].map(|tag| Receive::new(pd.buffer(1).unwrap()).tag(tag)));
    assert_eq!((b.recv.post_batch(&mut cq, &mut receives)?, receives[0].get_tag()), (1, 2));
    assert_eq!(b.recv.post(&mut cq, receives.remove(0)).unwrap_err().into_inner().get_tag(), 2);
    let mut sends = Vec::from([3, 4].map(|tag| Request::send(pd.buffer(1).unwrap()).tag(tag)));
    assert_eq!((a.send.post_batch(&mut cq, &mut sends)?, sends[0].get_tag()), (1, 4));
    assert_eq!(a.send.post(&mut cq, sends.remove(0)).unwrap_err().into_inner().get_tag(), 4);
    Ok(())
}

/// A program may also name the failure by the request's own lifetime.
fn post<'a>(sender: &mut Sender, request: Request<'a>) -> Result<(), Failure<Request<'a>>> {
    sender.post(request)
}

#[test]
fn a_borrowing_requests_failure_passes_into_boxed_errors() -> Result<()> {
    fn datagram(sender: &mut Sender, text: &[u8], ah: &AddressHandle) -> anyhow::Result<()> {
        Ok(sender.post(Request::datagram(Payload::Inline(text), ah, NUMBER, QKEY))?)
    }
    fn inline(sender: &mut Sender, text: &[u8]) -> Result<(), Box<dyn Error + Send + Sync>> {
        Ok(sender.post(Request::send(Payload::Inline(text)))?)
    }

    let pd = open()?;
    let mut ud = pd.create_connection(&QpOptions::ud(QKEY))?;
    // Declared first, so it is dropped after the handle that its requests borrow.
    let mut requests = Vec::new();
    let ah = pd.create_ah(&ud.path_to(&ud.address()?)?)?;
    requests.push(Request::datagram(Payload::Inline(b"a"), &ah, NUMBER, QKEY));
    assert!(post(&mut ud.send, requests.remove(0)).is_err());
    let error = datagram(&mut ud.send, b"abc", &ah).unwrap_err();
    assert!(error.to_string().contains("the inline data has 3 bytes"), "{error}");
    assert!(error.is::<Failure<Request<'static>>>());
    let error = inline(&mut ud.send, b"").unwrap_err();
    assert!(error.to_string().contains("sends only datagrams"), "{error}");
    Ok(())
}

#[test]
fn a_refused_datagram_arrives_when_it_is_posted_again() {
    each_way(|pd| {
        let mut ud = pd.create_connection(&QpOptions::ud(QKEY).send_sges(2))?;
        let mut rc = pd.create_connection(&QpOptions::rc())?;
        let own = ud.address()?;
        let payloads: [Payload<'_>; 3] = [
            pd.register(b"ping".into())?.into(),
            pd.register(b"pi".into())?.chain(pd.register(b"ng".into())?).into(),
            pd.register_shared("ping")?.into(),
        ];
        let ah = pd.create_ah(&ud.path_to(&own)?)?;
        for payload in payloads {
            let request = Request::datagram(payload, &ah, own.qpn, QKEY).tag(5).immediate(6);
            let request = rc.send.post(request).unwrap_err().into_inner();
            ud.recv.post(pd.buffer(64)?)?;
            ud.send.post(request)?;
            let (sent, received) = (ud.send.wait(PATIENCE)?, ud.recv.wait(PATIENCE)?);
            assert_eq!((sent.tag(), sent.byte_len(), received.immediate()), (5, 4, Some(6)));
            assert_eq!(&received.finish()?[Grh::LEN..], b"ping");
        }
        Ok(())
    });
}

#[test]
fn a_refused_datagram_keeps_its_handle_until_it_is_posted() -> Result<()> {
    let path = {
        let ud = open()?.create_connection(&QpOptions::ud(QKEY))?;
        ud.path_to(&ud.address()?)?
    };
    let script = Script::default();
    let (pd, other) = (script.open()?, script.open()?);
    let (mut qp, mut cq) = ready_qp_with(&pd, &QpOptions::ud(QKEY).send_sges(2), 8)?;
    let (mut foreign, mut foreign_cq) = ready_qp_with(&other, &QpOptions::ud(QKEY), 8)?;
    for (in_batch, parts) in [(false, 1), (false, 2), (true, 1), (true, 2)] {
        let ah = pd.create_ah(&path)?;
        script.state().accepts = Some(0);
        let buffer = pd.buffers(parts, 1)?.into_iter().reduce(Buffer::chain).unwrap();
        let request = Request::datagram(buffer, &ah, NUMBER, QKEY);
        let request = qp.send.post(&mut cq, request).unwrap_err().into_inner();
        drop(ah);
        let request = qp.send.post(&mut cq, request).unwrap_err().into_inner();
        assert_eq!(script.state().address_handles, 1);

        script.state().accepts = None;
        if in_batch {
            assert_eq!(qp.send.post_batch(&mut cq, &mut vec![request])?, 1);
        } else {
            qp.send.post(&mut cq, request)?;
        }
        assert_eq!(script.state().address_handles, 0);
    }
    let ah = pd.create_ah(&path)?;
    let kept = Request::datagram(Payload::Inline(&[]), &ah, NUMBER, QKEY).into_owned();
    let refused = foreign.send.post(&mut foreign_cq, kept).unwrap_err();
    assert!(refused.to_string().contains("handle belongs to another"), "{refused}");
    Ok(())
}

#[test]
fn refused_inline_data_is_posted_again_as_it_was() -> Result<()> {
    let script = Script::default();
    let (mut qp, mut cq) = ready_qp_with(&script.open()?, &QpOptions::rc().max_inline(4), 8)?;
    let mut text = *b"ping";
    script.state().accepts = Some(0);
    let refused = qp.send.post(&mut cq, Request::send(Payload::Inline(&text))).unwrap_err();
    let deferred = qp.send.defer(Request::send(Payload::Inline(&text[1..])))?;
    text.fill(0);
    script.state().accepts = None;
    qp.send.post(&mut cq, refused.into_inner())?;
    qp.send.post_deferred(&mut cq, deferred)?;
    let sent = Vec::from_iter(script.state().sends.iter().map(|it| it.inline.clone()));
    assert_eq!(sent, [Some(b"ping".into()), Some(b"ing".into())]);

    // The second is too long to be copied.
    for len in [5, 2 << 20] {
        let kept = Request::send(Payload::Inline(&vec![0; len])).into_owned();
        let refused = qp.send.post(&mut cq, kept).unwrap_err();
        assert_eq!(refused.kind(), ErrorKind::InvalidInput);
        assert!(
            refused.to_string().contains(&format!("has {len} bytes, but the queue pair takes 4"))
        );
    }
    Ok(())
}
