//! A stream of bytes over a connection, for the control messages between two hosts.

use std::io::{self, Cursor, Read, Write};
use std::time::Duration;

use ibkit::cm::{Connection, Options, Receiver, Sender};
use ibkit::{Buffer, Request};

use super::run::PATIENCE;

const CHUNK: usize = 4096;

/// The receives hold all the keep-alive messages that a stopped peer gets before it is dropped.
pub(super) fn options() -> Options {
    Options::new().receives(8, CHUNK).timeout(PATIENCE)
}

/// The connection must have been made with [`options`].
pub(super) fn split(connection: Connection) -> ibkit::Result<(Reader, Writer)> {
    let buffer = connection.pd().buffer(CHUNK)?;
    let (sender, receiver) = connection.split();
    Ok((Reader { receiver, unread: Cursor::default() }, Writer { sender, spare: buffer }))
}

pub(super) struct Reader {
    receiver: Receiver,
    unread: Cursor<Vec<u8>>,
}

impl Read for Reader {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        while self.unread.position() == self.unread.get_ref().len() as u64 {
            let next = self.receiver.wait(Duration::MAX).map(|completion| completion.finish());
            let Ok(Ok(buffer)) = next else { return Ok(0) };
            self.unread = Cursor::new(buffer.to_vec());
            // After the end it is refused, and the next wait says so.
            let _ = self.receiver.post(buffer);
        }
        self.unread.read(out)
    }
}

pub(super) struct Writer {
    sender: Sender,
    spare: Buffer,
}

/// Hanging up ends the thread that reads.
impl Drop for Writer {
    fn drop(&mut self) {
        self.sender.link().disconnect();
    }
}

impl Write for Writer {
    /// As on TCP, it is the reader that learns of a lost message. The peer may well hang up on
    /// the last one before its acknowledgement is here.
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let Self { sender, spare } = self;
        let (mut buffer, len) = (std::mem::take(spare), bytes.len().min(CHUNK));
        buffer.copy_from(&bytes[..len])?;
        sender.post(Request::send(buffer)).map_err(ibkit::Error::from)?;
        *spare = sender.wait(PATIENCE)?.finish().unwrap_or_else(|failure| failure.into_inner());
        Ok(len)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
