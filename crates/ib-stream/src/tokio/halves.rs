//! The two directions of a stream.

use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use ib_cm::Interest;
use tokio::io::{AsyncBufRead, AsyncRead, AsyncWrite, ReadBuf};

use super::wait::{at_once, poll};
use crate::counters::Counters;
use crate::engine::{Endpoint, Wait};
use crate::reader::Reader;
use crate::wire::Kind;

/// The reading half of an [`RdmaStream`](super::RdmaStream).
#[derive(Debug)]
pub struct OwnedReadHalf(pub(super) Reader);

/// The writing half of an [`RdmaStream`](super::RdmaStream). Dropping it shuts the writing down.
#[derive(Debug)]
pub struct OwnedWriteHalf {
    pub(super) endpoint: Arc<Endpoint>,
    pub(super) shuts_down_on_drop: bool,
}

impl OwnedReadHalf {
    /// This end's address.
    ///
    /// # Errors
    ///
    /// It never fails, and returns a `Result` only because a socket does.
    pub fn local_addr(&self) -> io::Result<SocketAddr> {
        Ok(self.0.endpoint.addresses[0])
    }

    /// The peer's address.
    ///
    /// # Errors
    ///
    /// It never fails, and returns a `Result` only because a socket does.
    pub fn peer_addr(&self) -> io::Result<SocketAddr> {
        Ok(self.0.endpoint.addresses[1])
    }

    /// What the connection has done, and what it is waiting for.
    pub fn counters(&self) -> Counters {
        self.0.endpoint.counters()
    }

    /// Waits until a read would not: for bytes, the end or an error.
    ///
    /// # Errors
    ///
    /// It never fails: the next read gives the error.
    ///
    /// # Cancel safety
    ///
    /// It is cancel safe.
    pub async fn readable(&mut self) -> io::Result<()> {
        poll_fn(|cx| poll(cx, |wait| self.0.poll_fill(wait).map(drop))).await;
        Ok(())
    }

    /// Reads what has arrived.
    ///
    /// # Errors
    ///
    /// `WouldBlock` if nothing has, and otherwise as [any read](crate::RdmaStream#errors).
    pub fn try_read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        at_once(self.0.poll_read_into(Wait::No, buffer))
    }

    /// Reads, and leaves the bytes to be read again.
    ///
    /// # Errors
    ///
    /// As [a read](crate::RdmaStream#errors).
    ///
    /// # Cancel safety
    ///
    /// It is cancel safe.
    pub async fn peek(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        poll_fn(|cx| poll(cx, |wait| self.0.poll_peek(wait, buffer))).await
    }
}

impl AsyncRead for OwnedReadHalf {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let room = buffer.remaining();
        poll(cx, |wait| self.0.poll_read(wait, room, |_, bytes| buffer.put_slice(bytes)))
            .map_ok(drop)
    }
}

/// The bytes are lent where the device has put them.
impl AsyncBufRead for OwnedReadHalf {
    fn poll_fill_buf(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<&[u8]>> {
        poll(cx, |wait| self.get_mut().0.poll_fill(wait))
    }

    fn consume(mut self: Pin<&mut Self>, len: usize) {
        self.0.consume(len);
    }
}

impl OwnedWriteHalf {
    /// This end's address.
    ///
    /// # Errors
    ///
    /// It never fails, and returns a `Result` only because a socket does.
    pub fn local_addr(&self) -> io::Result<SocketAddr> {
        Ok(self.endpoint.addresses[0])
    }

    /// The peer's address.
    ///
    /// # Errors
    ///
    /// It never fails, and returns a `Result` only because a socket does.
    pub fn peer_addr(&self) -> io::Result<SocketAddr> {
        Ok(self.endpoint.addresses[1])
    }

    /// What the connection has done, and what it is waiting for.
    pub fn counters(&self) -> Counters {
        self.endpoint.counters()
    }

    /// Waits until a write would not: for room, or an error.
    ///
    /// # Errors
    ///
    /// It never fails: the next write gives the error.
    ///
    /// # Cancel safety
    ///
    /// It is cancel safe.
    pub async fn writable(&mut self) -> io::Result<()> {
        poll_fn(|cx| poll(cx, |wait| self.endpoint.poll_writable(wait).map(drop))).await;
        Ok(())
    }

    /// Writes what there is room for.
    ///
    /// # Errors
    ///
    /// `WouldBlock` if there is none, and otherwise as [any write](crate::RdmaStream#errors).
    pub fn try_write(&self, bytes: &[u8]) -> io::Result<usize> {
        at_once(self.endpoint.poll_write(Wait::No, bytes))
    }

    /// As [the blocking `reset`](crate::RdmaStream::reset).
    pub fn reset(&self) {
        self.endpoint.reset();
    }

    /// Drops it, and leaves the writing open until the reading half is dropped.
    pub fn forget(mut self) {
        self.shuts_down_on_drop = false;
    }
}

/// A write is sent at once. A flush or a shutdown waits until the peer's host has what was written.
impl AsyncWrite for OwnedWriteHalf {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        poll(cx, |wait| self.endpoint.poll_write(wait, bytes))
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        poll(cx, |wait| self.endpoint.poll_send(wait, parts, Kind::Data))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        poll(cx, |wait| self.endpoint.poll_flush(wait))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.endpoint.shut_down(Interest::Output)?;
        self.poll_flush(cx)
    }
}

impl Drop for OwnedWriteHalf {
    fn drop(&mut self) {
        if self.shuts_down_on_drop {
            // It fails only in a forked child, whose parent has the connection.
            let _ = self.endpoint.shut_down(Interest::Output);
        }
    }
}
