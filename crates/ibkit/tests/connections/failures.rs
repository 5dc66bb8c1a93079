//! A failed request ends its connection, at both ends.

use ibkit::{RemoteBuffer, Request, WcStatus};

use super::*;

/// A read of memory that the peer has exposed and taken back. Unlike a write, it also fails at the
/// requester on iWARP.
fn bad_read(client: &Connection, server: &Connection) -> Result<Request<'static>> {
    let exposed = server.pd().buffer(8)?.expose_readable()?;
    let source: RemoteBuffer = exposed.remote();
    drop(exposed.revoke()?);
    Ok(Request::read(client.pd().buffer(8)?, source))
}

fn is_over(end: &mut Connection) -> Result<()> {
    fails(end.recv.wait(PATIENCE), ErrorKind::Disconnected, "");
    fails(end.send.post(end.pd().buffer(1)?), ErrorKind::Disconnected, "");
    fails(end.recv.post(end.pd().buffer(1)?), ErrorKind::Disconnected, "");
    assert_eq!(end.ended().map(Error::kind), Some(ErrorKind::Disconnected));
    Ok(())
}

#[test]
fn both_ends_hear_of_a_failed_request_and_its_cause() -> Result<()> {
    let [mut client, mut server] = pair(&manager()?, &Options::new())?;
    client.send.post(bad_read(&client, &server)?)?;
    let status = client.send.wait(PATIENCE)?.status();
    assert_ne!(status, WcStatus::SUCCESS);
    let reason = client.ended().expect("a failed completion ends it at once").to_string();
    is_over(&mut client)?;
    is_over(&mut server)?;
    if !is_iwarp(&client) {
        assert!(reason.contains("REM_ACCESS_ERR"), "{reason}");
        fails(server.send.wait(PATIENCE), ErrorKind::Disconnected, "wrong key");
    }
    Ok(())
}

#[test]
fn it_ends_though_nobody_polls_the_failed_request() -> Result<()> {
    let [mut client, mut server] = pair(&manager()?, &Options::new())?;
    // A wait that has slept leaves the CQ unarmed.
    client.send.post(client.pd().buffer(1)?)?;
    fails(client.send.wait(Duration::from_millis(5)), ErrorKind::TimedOut, "");
    server.recv.post(server.pd().buffer(1)?)?;
    server.recv.wait(PATIENCE)?.finish()?;
    client.send.wait(PATIENCE)?.finish()?;

    let request = bad_read(&client, &server)?;
    // rxe announces no failure as solicited, so there it takes a flush to tell.
    if is_in_guest() {
        server.recv.post(server.pd().buffer(1)?)?;
        client.send.post(request)?;
        assert_eq!(server.recv.wait(PATIENCE)?.status(), WcStatus::WR_FLUSH_ERR);
    } else {
        client.send.post(request)?;
    }
    is_over(&mut server)?;
    is_over(&mut client)?;
    assert_ne!(client.send.wait(PATIENCE)?.status(), WcStatus::SUCCESS);
    let words = if is_iwarp(&client) { "" } else { "REM_ACCESS_ERR" };
    fails(client.send.wait(PATIENCE), ErrorKind::Disconnected, words);
    Ok(())
}

#[test]
fn it_ends_though_a_success_has_used_up_the_arming_of_the_cq() -> Result<()> {
    let [mut client, mut server] = pair(&manager()?, &Options::new())?;
    client.send.post(client.pd().buffer(1)?)?;
    client.send.post(client.pd().buffer(1)?)?;
    // This arms the CQ for any completion, and the first send's takes that.
    fails(client.send.wait(Duration::from_millis(5)), ErrorKind::TimedOut, "");
    client.send.post(bad_read(&client, &server)?)?;
    if is_iwarp(&client) {
        // Its sends wait for credits, which only a poll takes in.
        return Ok(());
    }
    for _ in 0..2 {
        server.recv.post(server.pd().buffer(1)?)?;
        server.recv.wait(PATIENCE)?.finish()?;
        thread::sleep(Duration::from_millis(50));
    }
    is_over(&mut server)
}

#[test]
fn a_receive_that_is_too_small_is_the_cause_at_its_end() -> Result<()> {
    let [mut client, mut server] = pair(&manager()?, &Options::new().receives(1, 4))?;
    client.send.post(client.pd().buffer(5)?)?;
    assert_eq!(client.recv.wait(PATIENCE)?.status(), WcStatus::WR_FLUSH_ERR);
    let status = server.recv.wait(PATIENCE)?.status();
    assert!(![WcStatus::SUCCESS, WcStatus::WR_FLUSH_ERR].contains(&status), "{status:?}");
    fails(server.recv.wait(PATIENCE), ErrorKind::Disconnected, &format!("{status:?}"));
    is_over(&mut client)
}

#[test]
fn a_mistake_with_a_window_does_not_end_it() -> Result<()> {
    let [mut client, mut server] = pair(&manager()?, &Options::new())?;
    let has_windows = client.pd().context().attributes()?.max_mw > 0 && !is_iwarp(&client);
    // Of the devices here only rxe has windows.
    assert_eq!(has_windows, is_in_guest() && !is_iwarp(&client));
    if has_windows {
        let mut window =
            client.pd().buffer(8)?.expose_by_window()?.window(ibkit::MwType::TYPE_2)?;
        fails(client.send.unbind(&mut window, 0), ErrorKind::InvalidState, "not bound");
    }
    transfer(&mut client, &mut server, b"still here")
}

#[test]
fn a_post_during_a_hang_up_is_refused_as_disconnected() -> Result<()> {
    let manager = manager()?;
    for _ in 0..if is_in_guest() { 3 } else { 100 } {
        let [client, mut server] = pair(&manager, &Options::new().recv_depth(4096))?;
        let mut buffers = server.pd().buffers(4096, 1)?.into_iter();
        let hanging_up = thread::spawn(move || drop(client));
        let refusal = buffers.find_map(|buffer| server.recv.post(buffer).err());
        assert!(
            refusal.as_ref().is_none_or(|it| it.kind() == ErrorKind::Disconnected),
            "{refusal:?}"
        );
        hanging_up.join().unwrap();
    }
    // The same without the race: the queue pair is in ERR, and the connection has yet to hear.
    let [_client, mut server] = pair(&manager, &Options::new())?;
    server.control().modify(&ibkit::QpChange::to(ibkit::QpState::ERR))?;
    fails(server.recv.post(server.pd().buffer(1)?), ErrorKind::Disconnected, "");
    Ok(())
}
