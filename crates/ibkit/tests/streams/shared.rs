//! Listeners whose connections share their queues, and the limits on connections.

use super::*;

fn listen(options: &Options) -> Result<(Manager, RdmaListener)> {
    let manager = manager()?;
    Ok((manager.clone(), RdmaListener::bind_with(&manager, any_port(), options)?))
}

/// Their windows come to ten times the receives, in both directions.
#[test]
fn clients_that_flood_and_never_read_starve_no_other() -> Result<()> {
    let options = Options::new().frame_len(512).shared(1).shared_receives(16);
    let (manager, listener) = listen(&options)?;
    let (own, bytes) = (Options::new().frame_len(512), noise(1, 8 * 512));
    let floods = (0..20).map(|_| join(&manager, &listener, &own)).collect::<Result<Vec<_>>>()?;
    for mut end in floods.iter().flatten() {
        end.write_all(&bytes)?;
    }
    let [client, server] = join(&manager, &listener, &own)?;
    for _ in 0..50 {
        greet(&client, &server).and(greet(&server, &client))?;
    }
    for mut end in floods.iter().flatten() {
        end.set_nonblocking(true)?;
        fails(end.write(b"x"), ErrorKind::WouldBlock, "");
        end.set_nonblocking(false)?;
    }
    for mut end in floods.iter().flatten() {
        let mut read = vec![0; bytes.len()];
        end.read_exact(&mut read)?;
        ensure!(read == bytes);
    }
    // Unread frames hold at most half of the receives, and the rest were copied out.
    let copied: u64 = floods.iter().map(|[_, server]| server.counters().frames_copied).sum();
    let is_iwarp = manager.devices()[0].is_iwarp();
    assert!(if is_iwarp { copied == 0 } else { copied >= 20 * 8 - 8 }, "{copied}");
    Ok(())
}

#[test]
fn many_threads_use_the_same_queues_at_once() -> Result<()> {
    let options = Options::new().frame_len(256).shared(2).shared_receives(8);
    let (manager, listener) = listen(&options)?;
    thread::scope(|scope| {
        for seed in 0..6 {
            let [mut client, server] = join(&manager, &listener, &options)?;
            scope.spawn(move || io::copy(&mut &server, &mut &server).unwrap());
            scope.spawn(move || {
                for piece in noise(seed, 50_000).chunks(700) {
                    let mut back = vec![0; piece.len()];
                    client.write_all(piece).and(client.read_exact(&mut back)).unwrap();
                    assert!(back == piece);
                }
            });
        }
        Ok(())
    })
}

/// Each leaves frames unread and half read, which would use up the four receives.
#[test]
fn connections_that_come_and_go_leave_the_receives_to_the_others() -> Result<()> {
    let (manager, listener) = listen(&Options::new().shared(1).shared_receives(4))?;
    let [client, server] = join(&manager, &listener, &Options::new())?;
    for _ in 0..12 {
        let [mut visitor, mut host] = join(&manager, &listener, &Options::new())?;
        (0..3).try_for_each(|_| visitor.write_all(b"never read"))?;
        visitor.flush().and(host.read_exact(&mut [0]))?;
    }
    greet(&client, &server)?;
    assert_eq!(server.counters().frames_copied, 0);
    Ok(())
}

#[test]
fn a_listener_refuses_connections_beyond_its_limit_until_one_has_gone() -> Result<()> {
    for options in [Options::new(), Options::new().shared(2)] {
        let (manager, listener) = listen(&options.max_connections(3))?;
        let connect = || RdmaStream::connect(&manager, listener.local_addr()?);
        let pairs = (0..3).map(|_| join(&manager, &listener, &Options::new()));
        let mut pairs = pairs.collect::<Result<Vec<_>>>()?;
        fails(connect(), ErrorKind::ConnectionRefused, "reached its `Options::max_connections`");
        pairs.pop();
        eventually(|| Ok(connect().is_ok()))?;
        pairs.into_iter().try_for_each(|[a, b]| greet(a, b))?;
    }
    Ok(())
}

#[test]
fn a_client_is_held_to_its_own_limit() -> Result<()> {
    let ((manager, listener), one) = (listen(&Options::new())?, Options::new().max_connections(1));
    let _first = join(&manager, &listener, &one)?;
    let second = RdmaStream::connect_with(&manager, listener.local_addr()?, &one.clone());
    fails(second, ErrorKind::OutOfMemory, "there are 1 connections already");
    Ok(())
}

#[test]
fn a_request_beyond_the_backlog_waits_for_an_accept() -> Result<()> {
    let (manager, listener) = listen(&Options::new().backlog(2))?;
    let connect = || RdmaStream::connect(&manager, listener.local_addr()?);
    let first = [connect()?, connect()?];
    thread::scope(|scope| {
        let third = scope.spawn(connect);
        thread::sleep(3 * MOMENT);
        assert!(!third.is_finished());
        let mut accepted = listener.incoming().take(3).collect::<io::Result<Vec<_>>>()?;
        greet(third.join().unwrap()?, accepted.remove(2))
    })?;
    drop(first);
    Ok(())
}
