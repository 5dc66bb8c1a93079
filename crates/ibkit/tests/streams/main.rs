//! Streams and messages on the embedded device, each test on a fabric of its own. [`devices`] runs
//! most of them again on the other model and on the kernel's devices.

mod devices;
mod event_loop;
mod examples;
mod habits;
mod messages;
mod model;
mod processes;
mod shared;
mod wire;

use std::io::{self, ErrorKind, Read, Write};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use ibkit::cm::Manager;
use ibkit::soft::Fabric;
use ibkit::stream::{Options, RdmaListener, RdmaStream};

/// The longest wait for something that must happen.
const PATIENCE: Duration = Duration::from_secs(60);
/// How long to wait for something that must not.
const MOMENT: Duration = Duration::from_millis(100);
/// Set in a guest.
const IN_GUEST: &str = "IBKIT_TEST_IN_GUEST";

fn is_in_guest() -> bool {
    std::env::var_os(IN_GUEST).is_some()
}

fn any_port() -> &'static str {
    if is_in_guest() { "192.0.2.1:0" } else { "127.0.0.1:0" }
}

fn manager() -> Result<Manager> {
    Ok(if is_in_guest() {
        ibkit::Devices::system().manager()?
    } else {
        Fabric::private()?.manager()
    })
}

/// Neither this nor the stream waits for ever.
fn accept(listener: &RdmaListener) -> Result<RdmaStream> {
    let mut accepted = None;
    listener.set_nonblocking(true)?;
    eventually(|| {
        accepted = unblocked(listener.accept()).transpose()?;
        Ok(accepted.is_some())
    })?;
    listener.set_nonblocking(false)?;
    patient(accepted.unwrap().0)
}

fn patient(stream: RdmaStream) -> Result<RdmaStream> {
    stream.set_read_timeout(Some(PATIENCE)).and(stream.set_write_timeout(Some(PATIENCE)))?;
    Ok(stream)
}

fn unblocked<T>(outcome: io::Result<T>) -> Option<io::Result<T>> {
    Some(outcome)
        .filter(|it| !it.as_ref().is_err_and(|error| error.kind() == ErrorKind::WouldBlock))
}

/// A client of `listener`, and its server.
fn join(manager: &Manager, listener: &RdmaListener, options: &Options) -> Result<[RdmaStream; 2]> {
    let client = RdmaStream::connect_with(manager, listener.local_addr()?, options)?;
    Ok([patient(client)?, accept(listener)?])
}

fn pair(options: &Options) -> Result<[RdmaStream; 2]> {
    let manager = manager()?;
    join(&manager, &RdmaListener::bind_with(&manager, any_port(), options)?, options)
}

/// Bytes in which a piece that is lost, repeated or moved shows.
fn noise(seed: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

fn read_all(mut stream: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    stream.read_to_end(&mut bytes).map(|_| bytes)
}

/// Sends a few bytes and checks that they arrive.
fn greet(mut from: impl Write, mut to: impl Read) -> Result<()> {
    let mut word = [0; 5];
    from.write_all(b"hello").and_then(|()| to.read_exact(&mut word))?;
    ensure!(word == *b"hello");
    Ok(())
}

/// Writes `bytes` in pieces of `piece` until the peer's window is full, and counts them.
fn fill(mut stream: &RdmaStream, bytes: &[u8], piece: usize) -> Result<usize> {
    let (timeout, start) = (stream.write_timeout()?, Instant::now());
    stream.set_write_timeout(Some(if is_in_guest() { 10 * MOMENT } else { 3 * MOMENT }))?;
    let mut written = 0;
    loop {
        ensure!(
            written + piece <= bytes.len() && start.elapsed() < PATIENCE,
            "it takes everything"
        );
        match stream.write(&bytes[written..][..piece]) {
            Ok(len) => written += len,
            Err(error) if error.kind() != ErrorKind::WouldBlock => return Err(error.into()),
            Err(_) if stream.counters().credits + stream.counters().sends_outstanding == 0 => break,
            Err(_) => {}
        }
    }
    stream.set_write_timeout(timeout)?;
    Ok(written)
}

fn eventually(mut holds: impl FnMut() -> Result<bool>) -> Result<()> {
    let start = Instant::now();
    while !holds()? {
        ensure!(start.elapsed() < PATIENCE, "it has not happened within {PATIENCE:?}");
        thread::sleep(Duration::from_millis(2));
    }
    Ok(())
}

/// Checks that `outcome` is an error of this kind whose text has `words`.
#[track_caller]
fn fails<T>(outcome: io::Result<T>, kind: ErrorKind, words: &str) {
    let Err(error) = outcome else { panic!("expected {kind:?}, but it succeeded") };
    assert_eq!(error.kind(), kind, "{error}");
    assert!(error.to_string().contains(words), "no {words:?} in: {error}");
}
