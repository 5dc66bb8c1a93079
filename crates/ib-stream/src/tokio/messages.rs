//! The message connection.

use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::net::SocketAddr;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use futures_core::Stream;
use futures_sink::Sink;
use ib_cm::tokio::addresses;
use ib_cm::{Interest, Manager, ToTarget};
use ib_verbs::{Buffer, Error, ErrorKind, Failure, ProtectionDomain, RemoteBuffer, Request};

use super::message::{Message, Storage};
use super::wait::poll;
use crate::counters::Counters;
use crate::engine::{Endpoint, Wait};
use crate::options::Options;
use crate::setup;
use crate::wire::{Content, Kind, breach};

/// A connection that carries whole messages, of any length up to [`Options::max_message`].
///
/// It is a `Stream` of [`Message`]s and a `Sink` of [`Bytes`], with the flow control, the endings and
/// the errors of [a byte stream](crate::RdmaStream). The stream ends when the peer closes its sink or
/// drops its end, and after an error. `StreamExt::split` parts the two directions.
///
/// ```
/// use ib_stream::tokio::{MessageListener, Messages};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> std::io::Result<()> {
/// # let manager = ib_soft::Fabric::private()?.manager();
/// let listener = MessageListener::bind(&manager, "127.0.0.1:0").await?;
/// let mut client = Messages::connect(&manager, listener.local_addr()?).await?;
/// let (mut server, _) = listener.accept().await?;
///
/// client.send("hello").await?;
/// drop(client);
/// assert_eq!(server.recv().await?.as_deref(), Some(&b"hello"[..]));
/// assert!(server.recv().await?.is_none());
/// # Ok(())
/// # }
/// ```
#[derive(derive_more::Debug)]
#[debug("Messages({endpoint:?})")]
pub struct Messages {
    endpoint: Endpoint,
    /// The first frames of a message whose last has not arrived.
    partial: Vec<u8>,
    /// What is left of the message that is being sent.
    unsent: Option<Bytes>,
    /// Whether the peer's messages can no longer be told apart.
    is_spoilt: bool,
    /// Whether the `Stream` has given an error.
    has_ended: bool,
}

impl Messages {
    pub(super) fn new(endpoint: Endpoint) -> Self {
        Self { endpoint, partial: Vec::new(), unsent: None, is_spoilt: false, has_ended: false }
    }

    /// As [a stream's `connect`](crate::RdmaStream::connect), to a
    /// [`MessageListener`](super::MessageListener).
    ///
    /// # Errors
    ///
    /// As there, with `InvalidData` if the peer is no such listener.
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
    /// As [`connect`](Self::connect), and `InvalidInput` for an option that is out of bounds.
    ///
    /// # Cancel safety
    ///
    /// Cancelling it withdraws the request.
    pub async fn connect_with(
        manager: &Manager,
        address: impl ToTarget,
        options: &Options,
    ) -> io::Result<Self> {
        let addresses = addresses(address).await?;
        setup::connect(manager, addresses, options, Content::Messages).await.map(Self::new)
    }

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

    /// The longest message that the peer takes.
    pub fn max_message(&self) -> usize {
        self.endpoint.peer.max_message as usize
    }

    /// The next message, or `None` if the peer sends no more.
    ///
    /// # Errors
    ///
    /// As a stream's, and `UnexpectedEof` if the peer has closed in the middle of a message.
    ///
    /// # Cancel safety
    ///
    /// It is cancel safe, also in the middle of a long message.
    pub async fn recv(&mut self) -> io::Result<Option<Message>> {
        poll_fn(|cx| self.poll_recv(cx)).await
    }

    /// Sends a message, and returns when its last frame has been posted.
    ///
    /// # Errors
    ///
    /// As a stream's. One that is longer than [`max_message`](Self::max_message) is refused as
    /// `InvalidInput`, and the connection goes on.
    ///
    /// # Cancel safety
    ///
    /// Either none of the message is sent, or its rest goes before the next one.
    pub async fn send(&mut self, message: impl Into<Bytes>) -> io::Result<()> {
        poll_fn(|cx| self.poll_unsent(cx)).await?;
        Pin::new(&mut *self).start_send(message.into())?;
        poll_fn(|cx| self.poll_unsent(cx)).await
    }

    /// The protection domain, for the buffers of [`read`](Self::read) and [`write`](Self::write),
    /// and for memory to expose to the peer.
    pub fn pd(&self) -> &ProtectionDomain {
        self.endpoint.pd()
    }

    /// Fills the buffer's length from the start of `source`, without the peer's program.
    ///
    /// # Errors
    ///
    /// `PermissionDenied` unless the peer has [`Options::remote_access`]. A wrong key or range
    /// breaks the connection. The failure has the buffer, unless the connection ends while the
    /// device has that.
    ///
    /// # Cancel safety
    ///
    /// The operation may still happen, and its buffer is freed afterwards.
    pub async fn read(
        &mut self,
        buffer: Buffer,
        source: RemoteBuffer,
    ) -> Result<Buffer, Failure<Buffer>> {
        self.transfer(Request::read(buffer, source)).await
    }

    /// Writes the buffer to the start of `target`.
    ///
    /// # Errors
    ///
    /// As [`read`](Self::read).
    ///
    /// # Cancel safety
    ///
    /// The operation may still happen, and its buffer is freed afterwards.
    pub async fn write(
        &mut self,
        buffer: Buffer,
        target: RemoteBuffer,
    ) -> Result<Buffer, Failure<Buffer>> {
        self.transfer(Request::write(buffer, target)).await
    }

    async fn transfer(&mut self, request: Request<'static>) -> Result<Buffer, Failure<Buffer>> {
        if !self.endpoint.peer.allows_remote_access {
            let text = "the peer allows no reads or writes; it must set `Options::remote_access`";
            return Err(
                Error::new(ErrorKind::PermissionDenied, text).returning(request.into_buffer())
            );
        }
        let mut request = Some(request);
        poll_fn(|cx| poll(cx, |wait| self.endpoint.poll_transfer(wait, &mut request))).await
    }

    fn poll_recv(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<Option<Message>>> {
        const TOO_LONG: &str = "it has sent a message that is longer than `Options::max_message`";
        while !self.is_spoilt {
            let Some((frame, _)) = ready!(poll(cx, |wait| self.endpoint.poll_frame(wait)))? else {
                let text = "the peer has closed the connection in the middle of a message";
                return Poll::Ready(match self.partial.is_empty() {
                    true => Ok(None),
                    false => Err(io::Error::new(io::ErrorKind::UnexpectedEof, text)),
                });
            };
            let ends_message = frame.ends_message;
            if frame.len() > self.endpoint.own.max_message as usize - self.partial.len() {
                self.is_spoilt = true;
                self.endpoint.abort(TOO_LONG);
            } else if ends_message && self.partial.is_empty() {
                let storage =
                    self.endpoint.keep(frame).map_or_else(Storage::Copied, Storage::InPlace);
                return Poll::Ready(Ok(Some(Message(storage))));
            } else {
                self.partial.extend_from_slice(&frame);
            }
            self.endpoint.release(frame);
            if ends_message && !self.is_spoilt {
                let whole = std::mem::take(&mut self.partial);
                return Poll::Ready(Ok(Some(Message(Storage::Copied(whole)))));
            }
        }
        Poll::Ready(Err(breach(TOO_LONG).into()))
    }

    fn poll_unsent(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while let Some(unsent) = &mut self.unsent {
            let send = |wait: Wait<'_>| {
                self.endpoint.poll_send(wait, &[IoSlice::new(unsent)], Kind::EndOfMessage)
            };
            let sent = ready!(poll(cx, send))?;
            unsent.advance(sent);
            self.unsent.take_if(|unsent| unsent.is_empty());
        }
        Poll::Ready(Ok(()))
    }
}

impl Stream for Messages {
    type Item = io::Result<Message>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        if self.has_ended {
            return Poll::Ready(None);
        }
        let next = ready!(self.poll_recv(cx));
        self.has_ended = next.is_err();
        Poll::Ready(next.transpose())
    }
}

/// A flush waits until the peer's host has the messages. Closing ends the peer's stream, and leaves
/// this end's open.
impl Sink<Bytes> for Messages {
    type Error = io::Error;

    fn poll_ready(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll_unsent(cx)
    }

    fn start_send(mut self: Pin<&mut Self>, message: Bytes) -> io::Result<()> {
        if message.len() > self.max_message() {
            let text = "the message has {} bytes, but the peer's `Options::max_message` is {}";
            return Err(Error::out_of_bounds(text, message.len(), self.max_message()).into());
        } else if self.unsent.is_some() {
            return Err(Error::invalid("the sink is not ready; call `poll_ready` first").into());
        }
        self.unsent = Some(message);
        Ok(())
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.poll_unsent(cx))?;
        poll(cx, |wait| self.endpoint.poll_flush(wait))
    }

    fn poll_close(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.poll_unsent(cx))?;
        self.endpoint.shut_down(Interest::Output)?;
        self.poll_flush(cx)
    }
}
