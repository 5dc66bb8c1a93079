//! The asynchronous byte stream.

use std::io::{self, IoSlice};
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use ib_cm::tokio::addresses;
use ib_cm::{Manager, ToTarget};
use tokio::io::{AsyncBufRead, AsyncRead, AsyncWrite, ReadBuf};

use super::halves::{OwnedReadHalf, OwnedWriteHalf};
use crate::counters::Counters;
use crate::engine::Endpoint;
use crate::options::Options;
use crate::reader::Reader;
use crate::setup;
use crate::wire::Content;

/// A stream of bytes over a reliable connection, with the names and habits of tokio's `TcpStream`.
///
/// It behaves and fails as [the blocking one](crate::RdmaStream) does, and either can be the other's
/// peer. It is an `AsyncBufRead` with no buffer of its own.
///
/// ```
/// # use ib_stream::tokio::{RdmaListener, RdmaStream};
/// use tokio::io::{AsyncBufReadExt, AsyncWriteExt};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> std::io::Result<()> {
/// # let manager = ib_soft::Fabric::private()?.manager();
/// # let listener = RdmaListener::bind(&manager, "127.0.0.1:0").await?;
/// let mut client = RdmaStream::connect(&manager, listener.local_addr()?).await?;
/// client.write_all(b"GET /\nGET /about\n").await?;
///
/// let mut lines = listener.accept().await?.0.lines();
/// assert_eq!(lines.next_line().await?.as_deref(), Some("GET /"));
/// # Ok(()) }
/// ```
#[derive(derive_more::Debug)]
#[debug("RdmaStream({:?})", write.endpoint)]
pub struct RdmaStream {
    read: OwnedReadHalf,
    write: OwnedWriteHalf,
}

impl RdmaStream {
    pub(super) fn new(endpoint: Endpoint) -> Self {
        let endpoint = Arc::new(endpoint);
        let read = OwnedReadHalf(Reader::new(endpoint.clone()));
        Self { read, write: OwnedWriteHalf { endpoint, shuts_down_on_drop: false } }
    }

    /// As [the blocking `connect`](crate::RdmaStream::connect).
    ///
    /// # Errors
    ///
    /// As there.
    ///
    /// # Cancel safety
    ///
    /// Cancelling it withdraws the request.
    pub async fn connect(manager: &Manager, address: impl ToTarget) -> io::Result<Self> {
        Self::connect_with(manager, address, &Options::new()).await
    }

    /// As [`connect`](Self::connect), with these options.
    ///
    /// # Errors
    ///
    /// As [the blocking `connect_with`](crate::RdmaStream::connect_with).
    ///
    /// # Cancel safety
    ///
    /// Cancelling it withdraws the request.
    pub async fn connect_with(
        manager: &Manager,
        address: impl ToTarget,
        options: &Options,
    ) -> io::Result<Self> {
        setup::connect(manager, addresses(address).await?, options, Content::Bytes)
            .await
            .map(Self::new)
    }

    /// This end's address.
    ///
    /// # Errors
    ///
    /// It never fails, and returns a `Result` only because a socket does.
    pub fn local_addr(&self) -> io::Result<SocketAddr> {
        self.read.local_addr()
    }

    /// The peer's address.
    ///
    /// # Errors
    ///
    /// It never fails, and returns a `Result` only because a socket does.
    pub fn peer_addr(&self) -> io::Result<SocketAddr> {
        self.read.peer_addr()
    }

    /// What the connection has done, and what it is waiting for.
    pub fn counters(&self) -> Counters {
        self.read.counters()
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
        self.read.peek(buffer).await
    }

    /// As [`OwnedReadHalf::readable`].
    ///
    /// # Errors
    ///
    /// As there.
    ///
    /// # Cancel safety
    ///
    /// It is cancel safe.
    pub async fn readable(&mut self) -> io::Result<()> {
        self.read.readable().await
    }

    /// As [`OwnedReadHalf::try_read`].
    ///
    /// # Errors
    ///
    /// As there.
    pub fn try_read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.read.try_read(buffer)
    }

    /// As [`OwnedWriteHalf::writable`].
    ///
    /// # Errors
    ///
    /// As there.
    ///
    /// # Cancel safety
    ///
    /// It is cancel safe.
    pub async fn writable(&mut self) -> io::Result<()> {
        self.write.writable().await
    }

    /// As [`OwnedWriteHalf::try_write`].
    ///
    /// # Errors
    ///
    /// As there.
    pub fn try_write(&self, bytes: &[u8]) -> io::Result<usize> {
        self.write.try_write(bytes)
    }

    /// As [the blocking `reset`](crate::RdmaStream::reset).
    pub fn reset(&self) {
        self.write.reset();
    }

    /// Does nothing, since every write is sent at once.
    ///
    /// # Errors
    ///
    /// It never fails, and returns a `Result` only because a socket does.
    pub fn set_nodelay(&self, _nodelay: bool) -> io::Result<()> {
        Ok(())
    }

    /// Always `true`.
    ///
    /// # Errors
    ///
    /// It never fails, and returns a `Result` only because a socket does.
    pub fn nodelay(&self) -> io::Result<bool> {
        Ok(true)
    }

    /// Borrows the two directions, to use them at once within a task.
    pub fn split(&mut self) -> (&mut OwnedReadHalf, &mut OwnedWriteHalf) {
        (&mut self.read, &mut self.write)
    }

    /// Parts the two directions, for two tasks. The connection lasts while either half does.
    pub fn into_split(mut self) -> (OwnedReadHalf, OwnedWriteHalf) {
        self.write.shuts_down_on_drop = true;
        (self.read, self.write)
    }
}

impl OwnedReadHalf {
    /// Puts the halves of one stream together again.
    ///
    /// # Errors
    ///
    /// The halves of two streams are handed back.
    pub fn reunite(self, mut write: OwnedWriteHalf) -> Result<RdmaStream, (Self, OwnedWriteHalf)> {
        if !Arc::ptr_eq(&self.0.endpoint, &write.endpoint) {
            return Err((self, write));
        }
        write.shuts_down_on_drop = false;
        Ok(RdmaStream { read: self, write })
    }
}

impl AsyncRead for RdmaStream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.read).poll_read(cx, buffer)
    }
}

impl AsyncBufRead for RdmaStream {
    fn poll_fill_buf(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<&[u8]>> {
        Pin::new(&mut self.get_mut().read).poll_fill_buf(cx)
    }

    fn consume(mut self: Pin<&mut Self>, len: usize) {
        Pin::new(&mut self.read).consume(len);
    }
}

impl AsyncWrite for RdmaStream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.write).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.write).poll_write_vectored(cx, parts)
    }

    fn is_write_vectored(&self) -> bool {
        self.write.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.write).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.write).poll_shutdown(cx)
    }
}
