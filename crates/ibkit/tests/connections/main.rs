//! Connections by IP address on the embedded device, each test on a fabric of its own.

mod endings;
mod examples;
mod futures;
mod processes;
mod setup;

use std::thread;
use std::time::Duration;

use ibkit::cm::{Connection, Manager, Options};
use ibkit::soft::Fabric;
use ibkit::{Error, ErrorKind, Listener, Result};

/// The longest wait for something that must happen.
const PATIENCE: Duration = Duration::from_secs(20);
const ANY_PORT: &str = "127.0.0.1:0";

fn manager() -> Result<Manager> {
    Ok(Fabric::private()?.manager())
}

/// A client of `listener`, and its server.
fn join(manager: &Manager, listener: &mut Listener, options: &Options) -> Result<[Connection; 2]> {
    let address = listener.local_addr();
    thread::scope(|scope| {
        let server = scope.spawn(|| listener.accept_within(PATIENCE));
        Ok([manager.connect(address, options)?, server.join().unwrap()?])
    })
}

fn pair(manager: &Manager, options: &Options) -> Result<[Connection; 2]> {
    join(manager, &mut manager.listen(ANY_PORT, options)?, options)
}

/// Sends a message and checks that it arrives.
fn transfer(from: &mut Connection, to: &mut Connection, message: &[u8]) -> Result<()> {
    to.recv.post(to.pd().buffer(message.len())?)?;
    from.send.post(from.pd().register(message.to_vec())?)?;
    from.send.wait(PATIENCE)?.finish()?;
    assert_eq!(&to.recv.wait(PATIENCE)?.finish()?[..], message);
    Ok(())
}

/// Checks that `outcome` is an error of this kind whose text has `words`.
#[track_caller]
fn fails<T>(outcome: Result<T, impl Into<Error>>, kind: ErrorKind, words: &str) {
    let Err(error) = outcome.map_err(Into::into) else {
        panic!("expected {kind:?}, but it succeeded");
    };
    assert_eq!(error.kind(), kind, "{error}");
    assert!(error.to_string().contains(words), "no {words:?} in: {error}");
}
