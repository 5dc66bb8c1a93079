//! An echo server on mio, with no runtime.
//!
//!     cargo run --example echo_mio -- [ADDRESS:PORT]

use std::collections::HashMap;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsRawFd, BorrowedFd};

use ibkit::Devices;
use ibkit::stream::{Options, RdmaListener, RdmaStream};
use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token};

struct Client {
    stream: RdmaStream,
    /// Read, and not yet written back.
    unsent: Vec<u8>,
}

fn main() -> io::Result<()> {
    let address = std::env::args().nth(1).unwrap_or("127.0.0.1:7471".into());
    let manager = Devices::system_or_embedded().manager()?;
    let options = Options::new().shared(1).frame_len(4096);
    let listener = RdmaListener::bind_with(&manager, address, &options)?;
    listener.set_nonblocking(true)?;
    println!("listening at {}", listener.local_addr()?);

    let (mut poll, mut events) = (Poll::new()?, Events::with_capacity(256));
    let (accepting, mut clients) = (watch(&poll, listener.descriptor()?)?, HashMap::new());
    loop {
        match poll.poll(&mut events, None) {
            Err(error) if error.kind() == ErrorKind::Interrupted => continue,
            polled => polled?,
        }
        for token in events.iter().map(|event| event.token()) {
            while token == accepting
                && let Some((stream, _peer)) = unless_blocked(listener.accept())?
            {
                stream.set_nonblocking(true)?;
                clients
                    .insert(watch(&poll, stream.descriptor()?)?, Client { stream, unsent: vec![] });
            }
            match clients.get_mut(&token).map(|client| unless_blocked(echo(client))) {
                None | Some(Ok(None)) => continue,
                Some(Ok(Some(()))) => {}
                Some(Err(error)) => eprintln!("{error}"),
            }
            // This closes the descriptor, which takes it out of the poll.
            clients.remove(&token);
        }
    }
}

/// A descriptor announces bytes, room and the end alike, by being readable.
fn watch(poll: &Poll, descriptor: BorrowedFd<'_>) -> io::Result<Token> {
    let fd = descriptor.as_raw_fd();
    poll.registry().register(&mut SourceFd(&fd), Token(fd as usize), Interest::READABLE)?;
    Ok(Token(fd as usize))
}

/// Echoes until the client's end, or until a call would block.
fn echo(Client { stream, unsent }: &mut Client) -> io::Result<()> {
    let mut buffer = [0; 4096];
    loop {
        while !unsent.is_empty() {
            unsent.drain(..stream.write(unsent)?);
        }
        match stream.read(&mut buffer)? {
            0 => return Ok(()),
            len => unsent.extend_from_slice(&buffer[..len]),
        }
    }
}

fn unless_blocked<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(None),
        other => other.map(Some),
    }
}
