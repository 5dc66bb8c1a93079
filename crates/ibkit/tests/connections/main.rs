//! Connections by IP address on the embedded device, each test on a fabric of its own. [`guests`]
//! runs most of them again on the kernel's devices.

mod adapters;
mod by_gid;
mod by_hand;
mod counters;
mod domains;
mod embedded;
mod endings;
mod examples;
mod failures;
mod futures;
mod guests;
mod order;
mod processes;
mod setup;

use std::thread;
use std::time::Duration;

use ibkit::cm::{Connection, Manager, Options};
use ibkit::soft::Fabric;
use ibkit::{Error, ErrorKind, Listener, Result};

/// The longest wait for something that must happen.
const PATIENCE: Duration = Duration::from_secs(20);
/// Set in a guest, to the part that the test plays there.
const IN_GUEST: &str = "IBKIT_TEST_IN_GUEST";

fn is_in_guest() -> bool {
    std::env::var_os(IN_GUEST).is_some()
}

fn is_iwarp(connection: &Connection) -> bool {
    connection.pd().context().device().is_iwarp()
}

fn any_port() -> &'static str {
    if is_in_guest() { "192.0.2.1:0" } else { "127.0.0.1:0" }
}

fn manager() -> Result<Manager> {
    if is_in_guest() {
        return ibkit::Devices::system().manager();
    }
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
    join(manager, &mut manager.listen(any_port(), options)?, options)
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
