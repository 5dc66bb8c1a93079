//! The wire format as `docs/streams.md` gives it, spoken byte by byte on a plain connection.

use ibkit::cm::{self, Connection};
use ibkit::stream::tokio::MessageListener;
use ibkit::{Request, WcStatus};

use super::*;

/// Version 1, a byte stream, a window of 6, frames of 256 bytes and messages of 1 KiB.
const HELLO: [u8; 16] = *b"IBST\x01\x00\x00\x06\x00\x00\x01\x00\x00\x00\x04\x00";

fn options() -> Options {
    Options::new().window(4).frame_len(128).max_message(200)
}

fn plain(hello: &[u8]) -> cm::Options {
    cm::Options::new().receives(10, 260).private_data(hello)
}

fn send(connection: &mut Connection, frame: &[u8]) -> Result<WcStatus> {
    connection.send.post(Request::send(connection.pd().register(frame.to_vec())?).solicited())?;
    Ok(connection.send.wait(PATIENCE)?.status())
}

fn receive(connection: &mut Connection) -> Result<Vec<u8>> {
    Ok(connection.recv.wait(PATIENCE)?.finish()?.to_vec())
}

/// Connects, and exchanges the first credits.
fn open(manager: &Manager, address: std::net::SocketAddr, hello: &[u8]) -> Result<Connection> {
    let mut client = manager.connect(address, &plain(hello))?;
    send(&mut client, b"\x00\x06\x00\x00")?;
    assert_eq!(receive(&mut client)?, b"\x00\x04\x00\x00");
    Ok(client)
}

#[test]
fn a_whole_conversation_has_these_bytes() -> Result<()> {
    let manager = manager()?;
    let listener = RdmaListener::bind_with(&manager, any_port(), &options())?;
    let mut client = open(&manager, listener.local_addr()?, &HELLO)?;
    assert_eq!(
        client.private_data()[..17],
        *b"IBST\x01\x00\x00\x04\x00\x00\x00\x80\x00\x00\x00\xc8\x00"
    );
    let (mut server, mut text) = (listener.accept()?.0, [0; 2]);

    // One credit waits for a frame to ride on, and two go by themselves.
    send(&mut client, b"ab\x00\x00\x01\x00")?;
    server.read_exact(&mut text).and(server.write_all(&text))?;
    assert_eq!(receive(&mut client)?, b"ab\x00\x01\x01\x00");
    send(&mut client, b"c\x00\x01\x01\x00").and(send(&mut client, b"d\x00\x00\x01\x00"))?;
    server.read_exact(&mut text)?;
    assert_eq!((text, receive(&mut client)?), (*b"cd", b"\x00\x02\x00\x00".into()));

    server.write_all(&[b'e'; 129]).and(server.shutdown(std::net::Shutdown::Write))?;
    assert_eq!(receive(&mut client)?, [&[b'e'; 128][..], b"\x00\x00\x01\x00"].concat());
    assert_eq!(receive(&mut client)?, b"e\x00\x00\x01\x00");
    assert_eq!(receive(&mut client)?, b"\x00\x00\x03\x00");
    send(&mut client, b"\x00\x00\x03\x00")?;
    assert_eq!(read_all(server)?, b"");
    assert_eq!(receive(&mut client)?, b"\x00\x00\x04\x00");
    Ok(())
}

#[test]
fn a_client_of_another_protocol_is_told_why_and_the_listener_goes_on() -> Result<()> {
    let manager = manager()?;
    let listener = RdmaListener::bind(&manager, any_port())?;
    let changed = |at: usize, byte| [&HELLO[..at], &[byte], &HELLO[at + 1..]].concat();
    let requests = [
        (vec![], 1),
        (changed(4, 2), 2),
        (changed(5, 1), 3),
        (changed(7, 3), 4),
        (changed(8, 2), 4),
    ];
    for (hello, reason) in requests {
        let rejection = manager.connect(listener.local_addr()?, &plain(&hello)).unwrap_err();
        assert_eq!(rejection.into_inner()[..6], [b'I', b'B', b'S', b'T', 1, reason]);
    }
    let [a, b] = join(&manager, &listener, &Options::new())?;
    greet(a, b)
}

#[test]
fn a_server_of_another_protocol_gives_a_clear_error() -> Result<()> {
    let manager = manager()?;
    let mut listener = manager.listen(any_port(), &plain(b""))?;
    let address = listener.local_addr();
    let brief = Options::new().connection(cm::Options::new().timeout(Duration::from_secs(3)));
    for (accepts, answer, kind, words) in [
        (
            true,
            &b"rping"[..],
            ErrorKind::InvalidData,
            "the peer does not speak ib-stream's protocol",
        ),
        (
            false,
            b"IBST\x07\x02",
            ErrorKind::InvalidData,
            "speaks version 7 of ib-stream's protocol",
        ),
        (false, b"no", ErrorKind::ConnectionRefused, "rejected"),
        (true, &HELLO, ErrorKind::TimedOut, "the peer sent no credits within 3000 ms"),
    ] {
        thread::scope(|scope| {
            let client = scope.spawn(|| RdmaStream::connect_with(&manager, address, &brief));
            let request = listener.incoming(PATIENCE)?;
            let _connection = if accepts {
                request.accept(answer).ok()
            } else {
                request.reject(answer).map(|()| None)?
            };
            fails(client.join().unwrap(), kind, words);
            anyhow::Ok(())
        })?;
    }
    Ok(())
}

#[test]
fn a_peer_that_breaks_the_protocol_is_dropped_and_harms_no_other() -> Result<()> {
    const DATA: &[u8] = &[1; 128];
    let manager = manager()?;
    let listener =
        RdmaListener::bind_with(&manager, any_port(), &options().shared(1).shared_receives(4))?;
    let [bystander, its_server] = join(&manager, &listener, &Options::new())?;
    let (full, long) = ([DATA, b"\0\0\x01\0"].concat(), [DATA, b"+\0\0\x01\0"].concat());
    for (frames, delivered, words) in [
        (vec![&full[..]; 5], 4 * 128, "a frame without a credit"),
        (vec![&long], 0, "a frame is too long"),
        (vec![b"x\0\0\x01\0", b"\0\0\0", b"y\0\0\x01\0"], 1, "no valid trailer"),
        (vec![b"\0\0\x05\0"], 0, "no valid trailer"),
        (vec![b"\0\x01\0\0"], 0, "more than its window"),
        (vec![b"\0\0\0\0"], 0, "does nothing"),
        (vec![b"\0\0\x01\0"], 0, "does nothing"),
        (vec![b"x\0\0\x02\0"], 0, "a message"),
    ] {
        let mut rogue = open(&manager, listener.local_addr()?, &HELLO)?;
        let (mut server, mut bytes) = (listener.accept()?.0, Vec::new());
        frames.into_iter().for_each(|frame| _ = send(&mut rogue, frame));
        eventually(|| Ok(rogue.ended().is_some()))?;
        fails(server.read_to_end(&mut bytes), ErrorKind::InvalidData, words);
        assert_eq!(bytes.len(), delivered, "{words}");
        greet(&bystander, &its_server)?;
    }
    Ok(())
}

#[test]
fn clients_that_never_send_a_frame_do_not_keep_others_out() -> Result<()> {
    let (manager, cm) = (manager()?, cm::Options::new().timeout(10 * PATIENCE));
    let listener =
        RdmaListener::bind_with(&manager, any_port(), &options().backlog(2).connection(cm))?;
    let connect =
        || manager.connect(listener.local_addr()?, &plain(&HELLO)).map_err(io::Error::from);
    let silent = [connect()?, connect()?];
    let [a, b] = join(&manager, &listener, &Options::new())?;
    eventually(|| Ok(silent[0].ended().is_some()))?;
    greet(a, b)
}

#[tokio::test]
async fn a_message_beyond_the_limit_ends_the_connection() -> Result<()> {
    let manager = manager()?;
    let listener = MessageListener::bind_with(&manager, any_port(), &options()).await?;
    let mut rogue =
        open(&manager, listener.local_addr()?, &[&HELLO[..5], &[1], &HELLO[6..]].concat())?;
    let (mut server, _) = listener.accept().await?;
    for (len, kind) in [(128, 1), (72, 2), (128, 1), (73, 2)] {
        send(&mut rogue, &[&vec![9; len][..], &[0, 0, kind, 0]].concat())?;
    }
    assert_eq!(server.recv().await?.unwrap()[..], [9; 200]);
    for _ in 0..2 {
        fails(server.recv().await, ErrorKind::InvalidData, "longer than `Options::max_message`");
    }
    eventually(|| Ok(rogue.ended().is_some()))
}

#[tokio::test]
async fn exposed_memory_is_closed_to_a_peer_unless_the_listener_opens_it() -> Result<()> {
    for is_allowed in [false, true] {
        let (manager, options) = (manager()?, options().shared(1).remote_access(is_allowed));
        let listener = MessageListener::bind_with(&manager, any_port(), &options).await?;
        let mut peer =
            open(&manager, listener.local_addr()?, &[&HELLO[..5], &[1], &HELLO[6..]].concat())?;
        let (server, _) = listener.accept().await?;
        let memory = server.pd().buffer(4)?.expose_writable()?;
        peer.send.post(Request::write(peer.pd().register(b"mine".into())?, memory.remote()))?;
        assert_eq!(peer.send.wait(PATIENCE)?.finish().is_ok(), is_allowed);
        assert_eq!(memory.revoke()?[..], *if is_allowed { b"mine" } else { &[0; 4] });
    }
    Ok(())
}
