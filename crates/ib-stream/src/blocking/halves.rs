//! The two directions of a blocking stream, for two threads.

use std::io::{self, IoSlice, Read, Write};
use std::net::Shutdown;

use super::stream::RdmaStream;

/// The reading half of an [`RdmaStream`], from [`into_split`](RdmaStream::into_split).
#[derive(Debug)]
pub struct OwnedReadHalf(RdmaStream);

/// The writing half of an [`RdmaStream`]. Dropping it shuts the writing down.
#[derive(Debug)]
pub struct OwnedWriteHalf(RdmaStream);

impl RdmaStream {
    /// Parts the two directions. The connection lasts while either half does, and `as_ref` on
    /// either gives the stream's other methods.
    pub fn into_split(self) -> (OwnedReadHalf, OwnedWriteHalf) {
        (OwnedReadHalf(self.share()), OwnedWriteHalf(self))
    }
}

impl AsRef<RdmaStream> for OwnedReadHalf {
    fn as_ref(&self) -> &RdmaStream {
        &self.0
    }
}

impl AsRef<RdmaStream> for OwnedWriteHalf {
    fn as_ref(&self) -> &RdmaStream {
        &self.0
    }
}

impl Read for OwnedReadHalf {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer)
    }
}

impl Write for OwnedWriteHalf {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes)
    }

    fn write_vectored(&mut self, parts: &[IoSlice<'_>]) -> io::Result<usize> {
        self.0.write_vectored(parts)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

impl Drop for OwnedWriteHalf {
    fn drop(&mut self) {
        // It fails only in a forked child, whose parent has the connection.
        let _ = self.0.shutdown(Shutdown::Write);
    }
}
