//! How connections end within one process.

use ibkit::{Request, WcStatus};

use super::*;

#[test]
fn a_dropped_peer_wakes_a_receiver_and_every_buffer_comes_back() -> Result<()> {
    let [mut client, mut server] = pair(&manager()?, &Options::new().receives(3, 8))?;
    // The client has three receives, so the last two of these wait.
    for tag in 0..5 {
        server.send.post(Request::send(server.pd().buffer(8)?).tag(tag))?;
    }
    client.send.post(client.pd().register(b"goodbye".into())?)?;
    client.send.wait(PATIENCE)?.finish()?;
    for _ in 0..3 {
        client.recv.wait(PATIENCE)?.finish()?;
    }
    let (mut send, mut recv) = server.split();
    assert_eq!(&recv.wait(PATIENCE)?.finish()?[..], b"goodbye");
    let waiting = thread::spawn(move || {
        for _ in 0..2 {
            let failure = recv.wait(PATIENCE).unwrap().finish().unwrap_err();
            assert_eq!(failure.kind(), ErrorKind::Completion(WcStatus::WR_FLUSH_ERR));
            assert_eq!(failure.into_inner().capacity(), 8);
        }
        recv.wait(PATIENCE)
    });
    drop(client);
    fails(waiting.join().unwrap(), ErrorKind::Disconnected, "the peer has disconnected");

    for tag in 0..5 {
        let completion = send.wait(PATIENCE)?;
        assert_eq!((completion.tag(), completion.status() == WcStatus::SUCCESS), (tag, tag < 3));
    }
    let refused = send.post(send.control().pd().buffer(8)?).unwrap_err();
    assert_eq!(refused.kind(), ErrorKind::Disconnected);
    let mut batch = vec![refused.into_inner()];
    fails(send.post_batch(&mut batch), ErrorKind::Disconnected, "the peer has disconnected");
    assert_eq!(batch.remove(0).into_buffer().capacity(), 8);
    Ok(())
}

#[test]
fn a_disconnection_ends_waits_on_both_sides_even_with_nothing_posted() -> Result<()> {
    let [mut client, mut server] = pair(&manager()?, &Options::new())?;
    fails(client.recv.wait(Duration::from_millis(1)), ErrorKind::TimedOut, "within 1 ms");
    assert!(client.ended().is_none());
    let link = client.send.link().clone();
    thread::scope(|scope| {
        scope.spawn(|| fails(client.recv.wait(PATIENCE), ErrorKind::Disconnected, "this side"));
        scope.spawn(|| fails(server.recv.wait(PATIENCE), ErrorKind::Disconnected, "the peer"));
        link.disconnect();
    });
    Ok(())
}

#[test]
fn a_last_unsignalled_send_comes_back_at_the_end() -> Result<()> {
    let [mut client, mut server] = pair(&manager()?, &Options::new().receives(1, 8))?;
    client.send.post(Request::send(client.pd().buffer(8)?).tag(7).unsignalled())?;
    server.recv.wait(PATIENCE)?.finish()?;
    drop(server);
    let completion = client.send.wait(PATIENCE)?;
    assert_eq!(completion.tag(), 7);
    assert_eq!(completion.finish().unwrap_or_else(|it| it.into_inner()).capacity(), 8);
    fails(client.send.wait(PATIENCE), ErrorKind::Disconnected, "");
    assert_eq!((client.send.poll_batch(8, drop)?, client.send.outstanding()), (0, 0));
    Ok(())
}

#[test]
fn one_half_keeps_the_connection_and_neither_needs_the_manager() -> Result<()> {
    let [client, mut server] = pair(&manager()?, &Options::new().receives(1, 8))?;
    let (mut send, _) = client.split();
    send.post(send.control().pd().register(b"alive".into())?)?;
    assert_eq!(&server.recv.wait(PATIENCE)?.finish()?[..], b"alive");
    Ok(())
}
