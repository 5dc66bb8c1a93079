//! What is exposed for one peer is closed to the others.

use ibkit::{Request, WcStatus};

use super::*;

/// Whether a second client can read and write what the server has exposed for its first.
fn second_client_gets_in(options: &Options) -> Result<bool> {
    let manager = manager()?;
    let mut listener = manager.listen(any_port(), options)?;
    let [_first, for_first] = join(&manager, &mut listener, &Options::new())?;
    let [mut second, _for_second] = join(&manager, &mut listener, &Options::new())?;
    let memory = for_first.pd().register(b"private!".into())?.expose_writable()?;

    let mut both = vec![
        Request::write(second.pd().register(b"intruder".into())?, memory.remote()),
        Request::read(second.pd().buffer(8)?, memory.remote()),
    ];
    // On iWARP a write completes before the peer has seen it, and its denial may end the
    // connection before the read is posted.
    let posted = second.send.post_batch(&mut both)?;
    let _ = second.send.wait(PATIENCE)?;
    let has_read = posted == 2 && second.send.wait(PATIENCE)?.status() == WcStatus::SUCCESS;
    assert_eq!(&memory.revoke()?[..], if has_read { b"intruder" } else { b"private!" });
    Ok(has_read)
}

#[test]
fn a_second_client_cannot_reach_memory_of_the_first() -> Result<()> {
    assert!(!second_client_gets_in(&Options::new())?);
    Ok(())
}

#[test]
fn sharing_is_asked_for_by_name() -> Result<()> {
    assert!(second_client_gets_in(&Options::new().shared_pd(true))?);

    // A buffer outlives its connection, and fits the next.
    let (manager, shared) = (manager()?, Options::new().shared_pd(true).receives(1, 8));
    let buffer = pair(&manager, &shared)?[0].pd().buffer(8)?;
    let [mut client, _server] = pair(&manager, &shared)?;
    client.send.post(buffer)?;
    client.send.wait(PATIENCE)?.finish()?;
    Ok(())
}

#[test]
fn another_connections_buffer_is_refused_with_the_way_to_share() -> Result<()> {
    let [mut client, server] = pair(&manager()?, &Options::new())?;
    fails(client.send.post(server.pd().buffer(8)?), ErrorKind::InvalidInput, "shared_pd");
    fails(client.recv.post(server.pd().buffer(8)?), ErrorKind::InvalidInput, "shared_pd");
    Ok(())
}
