//! A stream of bytes inside the control stream, over which two domains connect.

use std::io::{self, Cursor, Read, Write};
use std::time::Duration;

use anyhow::{Error, Result};
use ibkit::transfer::{Domain, Peer};

use crate::perf::control::Control;
use crate::perf::message::Message;

/// Connects to the domain of the side at the other end of `control`, which must call this too.
pub(super) fn connect(domain: &Domain, control: &mut Control, patience: Duration) -> Result<Peer> {
    let mut tunnel = Tunnel { control, patience, unread: Cursor::default(), failure: None };
    let connected = domain.connect_over(&mut tunnel);
    tunnel.failure.map_or_else(|| Ok(connected?), Err)
}

struct Tunnel<'a> {
    control: &'a mut Control,
    patience: Duration,
    unread: Cursor<Vec<u8>>,
    /// The control stream's own error, which says more than the domain's.
    failure: Option<Error>,
}

impl Tunnel<'_> {
    fn fail(&mut self, error: Error) -> io::Error {
        self.failure = Some(error);
        io::ErrorKind::BrokenPipe.into()
    }
}

impl Read for Tunnel<'_> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        if self.unread.position() == self.unread.get_ref().len() as u64 {
            let bytes = self.control.receive(self.patience).and_then(|message| match message {
                Message::Handshake(bytes) => Ok(bytes),
                other => Err(other.out_of_turn()),
            });
            self.unread = Cursor::new(bytes.map_err(|error| self.fail(error))?);
        }
        self.unread.read(out)
    }
}

impl Write for Tunnel<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let sent = self.control.send(&Message::Handshake(bytes.into()));
        sent.map(|()| bytes.len()).map_err(|error| self.fail(error))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
