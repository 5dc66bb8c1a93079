//! What a user of `TcpStream` counts on. Where TCP can do the same, it is the oracle.

use std::io::IoSlice;
use std::net::{Shutdown, TcpListener, TcpStream};

use super::*;

/// Runs `$script` on two ends of TCP and on two of ours, and compares what it gives.
macro_rules! as_tcp {
    (|$a:ident, $b:ident| $script:expr) => {{
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let (mut $a, mut $b) = (TcpStream::connect(listener.local_addr()?)?, listener.accept()?.0);
        let _ = (&mut $a, &mut $b);
        let expected = $script;
        let [mut $a, mut $b] = pair(&Options::new())?;
        let _ = (&mut $a, &mut $b);
        assert_eq!($script, expected);
    }};
}

fn kind<T>(outcome: io::Result<T>) -> Result<T, ErrorKind> {
    outcome.map_err(|error| error.kind())
}

#[test]
fn a_shutdown_ends_one_direction() -> Result<()> {
    as_tcp!(|a, b| {
        a.write_all(b"question")?;
        a.shutdown(Shutdown::Write)?;
        let question = read_all(&b)?;
        b.write_all(b"answer")?;
        let again = kind(b.read(&mut [0]));
        drop(b);
        (question, again, kind(a.write(b"more")), read_all(a)?)
    });
    Ok(())
}

#[test]
fn what_was_written_before_a_drop_is_read_after_it() -> Result<()> {
    as_tcp!(|a, b| {
        noise(1, if is_in_guest() { 500 } else { 20_000 })
            .chunks(1)
            .try_for_each(|byte| a.write_all(byte))?;
        drop(a);
        read_all(b)?
    });
    Ok(())
}

#[test]
fn writing_to_a_peer_that_has_gone_is_a_broken_pipe() -> Result<()> {
    as_tcp!(|a, b| {
        drop(b);
        let end = kind(a.read(&mut [0]));
        eventually(|| Ok(a.write(b"x").is_err()))?;
        (end, kind(a.write(b"x")), kind(a.flush()))
    });
    Ok(())
}

#[test]
fn empty_calls_timeouts_and_nonblocking_reads_lose_nothing() -> Result<()> {
    as_tcp!(|a, b| {
        let zero = kind(b.set_read_timeout(Some(Duration::ZERO)));
        b.set_read_timeout(Some(MOMENT))?;
        let (start, late) = (Instant::now(), kind(b.read(&mut [0])));
        assert!(start.elapsed() >= MOMENT / 2);
        b.set_read_timeout(None).and(b.set_nonblocking(true))?;
        let (empty, at_once) = (kind(a.write(b"")), kind(b.read(&mut [0])));
        b.set_nonblocking(false)?;
        a.write_all(b"x")?;
        (
            zero,
            late,
            empty,
            at_once,
            kind(b.read(&mut [])),
            kind(b.read(&mut [0; 9])),
            b.read_timeout()?,
        )
    });
    Ok(())
}

#[test]
fn a_peek_grows_across_writes_and_takes_nothing() -> Result<()> {
    as_tcp!(|a, b| {
        let (mut first, mut header) = ([0], [0; 6]);
        a.write_all(b"_PR").and(b.read_exact(&mut first))?;
        let written = a.write_vectored(&[b"I", &b""[..], b" * HTTP"].map(IoSlice::new))?;
        eventually(|| Ok(b.peek(&mut header)? == header.len()))?;
        drop(a);
        (written, header, read_all(b)?)
    });
    Ok(())
}

#[test]
fn a_shutdown_wakes_the_thread_that_reads_a_clone() -> Result<()> {
    as_tcp!(|a, _b| {
        let mut clone = a.try_clone()?;
        let reader = thread::spawn(move || kind(clone.read(&mut [0])));
        thread::sleep(MOMENT);
        a.shutdown(Shutdown::Both)?;
        reader.join().unwrap()
    });
    Ok(())
}

#[test]
fn each_end_knows_both_addresses() -> Result<()> {
    let [a, b] = pair(&Options::new())?;
    assert_eq!((a.local_addr()?, a.peer_addr()?), (b.peer_addr()?, b.local_addr()?));
    assert_ne!(a.local_addr()?, a.peer_addr()?);
    Ok(())
}

#[test]
fn a_slow_reader_slows_the_writer_and_loses_nothing() -> Result<()> {
    const WINDOW: usize = 8 * 1024;
    for (piece, shares) in [(7, false), (300, true), (1024, false), (5000, true)] {
        let options = Options::new().frame_len(1024).window(8);
        let [a, b] = pair(&if shares { options.shared(1) } else { options })?;
        let bytes = noise(piece as u64, 10 * WINDOW);
        let written = fill(&a, &bytes, piece)?;
        assert!((WINDOW / 2 - 9 * 64..=WINDOW * 3 / 2).contains(&written), "{written} by {piece}");
        let (sent, received) = (a.counters(), b.counters());
        assert_eq!((sent.bytes_sent, received.unread), (written as u64, written));
        assert!(sent.credit_waits > 0 && received.credit_waits == 0);
        thread::scope(|scope| {
            let reader = scope.spawn(|| read_all(&b));
            (&a).write_all(&bytes[written..]).and(a.shutdown(Shutdown::Write))?;
            ensure!(reader.join().unwrap()? == bytes);
            Ok(())
        })?;
    }
    Ok(())
}

#[test]
fn owned_halves_carry_both_directions_at_once() -> Result<()> {
    let bytes = noise(2, if is_in_guest() { 1 << 20 } else { 16 << 20 });
    let [a, b] = pair(&Options::new())?;
    let ((reader, mut writer), (mut from, mut to)) = (a.into_split(), b.into_split());
    thread::scope(|scope| {
        let bytes = &bytes;
        scope.spawn(move || io::copy(&mut from, &mut to).unwrap());
        scope.spawn(move || writer.write_all(bytes).unwrap());
        ensure!(read_all(reader)? == *bytes);
        Ok(())
    })
}

#[test]
fn the_ends_need_not_agree_on_their_options() -> Result<()> {
    let manager = manager()?;
    let listener =
        RdmaListener::bind_with(&manager, any_port(), &Options::new().frame_len(64).window(5))?;
    let [a, b] = join(&manager, &listener, &Options::new().frame_len(100_000).window(40))?;
    for (mut from, to) in [(&a, &b), (&b, &a)] {
        let bytes = noise(3, 20_000);
        thread::scope(|scope| {
            scope.spawn(|| from.write_all(&bytes).and(from.shutdown(Shutdown::Write)).unwrap());
            read_all(to).map(|read| assert!(read == bytes))
        })?;
    }
    Ok(())
}

#[test]
fn a_dropped_listener_frees_its_port_and_resets_those_who_wait() -> Result<()> {
    let manager = manager()?;
    let listener = RdmaListener::bind(&manager, any_port())?;
    let address = listener.local_addr()?;
    fails(RdmaListener::bind(&manager, address), ErrorKind::AddrInUse, "");
    let ([a, b], waiting) =
        (join(&manager, &listener, &Options::new())?, RdmaStream::connect(&manager, address)?);
    drop(listener);
    fails(read_all(waiting), ErrorKind::ConnectionReset, "disconnected");
    fails(
        RdmaStream::connect(&manager, address),
        ErrorKind::ConnectionRefused,
        &address.to_string(),
    );
    greet(a, b)
}

#[test]
fn an_option_that_is_out_of_bounds_is_named() -> Result<()> {
    let manager = manager()?;
    for (options, words) in [
        (Options::new().window(3), "`Options::window` is 3, but must be from 4 to 4096"),
        (Options::new().frame_len(0), "`Options::frame_len` is 0"),
        (Options::new().frame_len(usize::MAX), "`Options::frame_len`"),
        (Options::new().shared(0), "`Options::shared` is 0"),
        (Options::new().shared_receives(1), "`Options::shared_receives`"),
        (Options::new().max_connections(0), "`Options::max_connections`"),
        (Options::new().max_message(usize::MAX), "`Options::max_message`"),
        (Options::new().backlog(0), "`Options::backlog`"),
    ] {
        fails(
            RdmaListener::bind_with(&manager, any_port(), &options),
            ErrorKind::InvalidInput,
            words,
        );
        fails(
            RdmaStream::connect_with(&manager, any_port(), &options),
            ErrorKind::InvalidInput,
            words,
        );
    }
    fails(RdmaStream::connect(&manager, "no port"), ErrorKind::InvalidInput, "has no valid port");
    Ok(())
}

#[tokio::test]
async fn readiness_reunion_and_a_reset_work_as_under_tokio() -> Result<()> {
    use ibkit::stream::tokio::RdmaStream;

    let manager = manager()?;
    let listener = RdmaListener::bind(&manager, any_port())?.try_clone()?;
    let connect = async || anyhow::Ok(RdmaStream::connect(&manager, listener.local_addr()?).await?);
    let ((read, write), mut peer) = (connect().await?.into_split(), accept(&listener)?);
    let (_, foreign) = connect().await?.into_split();
    let (read, _) = read.reunite(foreign).unwrap_err();
    let (mut stream, mut bytes) = (read.reunite(write).unwrap(), [0; 9]);

    fails(stream.try_read(&mut bytes), ErrorKind::WouldBlock, "");
    stream.writable().await?;
    assert_eq!(stream.try_write(b"ping")?, 4);
    peer.read_exact(&mut bytes[..4]).and(peer.write_all(b"pong"))?;
    stream.readable().await?;
    assert_eq!((stream.try_read(&mut bytes)?, &bytes[..4]), (4, &b"pong"[..]));
    stream.reset();
    drop(stream);
    fails(read_all(peer), ErrorKind::ConnectionReset, "disconnected");
    Ok(())
}

/// The runtime stops while its task is polling the CQ, and nobody else uses the connection.
#[test]
fn a_runtime_that_stands_still_holds_nothing_up() -> Result<()> {
    use tokio::io::AsyncReadExt;

    let (manager, runtime) = (manager()?, tokio::runtime::Builder::new_current_thread().build()?);
    let listener = RdmaListener::bind(&manager, any_port())?;
    let connecting = ibkit::stream::tokio::RdmaStream::connect(&manager, listener.local_addr()?);
    let (mut idle, bytes) = (runtime.block_on(connecting)?, noise(4, 300));
    let (mut writer, _) = listener.accept()?;
    runtime.block_on(async {
        assert!(futures_util::FutureExt::now_or_never(idle.read_u8()).is_none())
    });
    writer.set_write_timeout(Some(PATIENCE))?;
    bytes.chunks(1).try_for_each(|byte| writer.write_all(byte))?;
    drop(writer);
    let mut read = Vec::new();
    runtime.block_on(idle.read_to_end(&mut read))?;
    ensure!(read == bytes);
    Ok(())
}
