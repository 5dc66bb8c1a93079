//! The asynchronous listeners.

use std::future::poll_fn;
use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use ib_cm::tokio::addresses;
use ib_cm::{Manager, ToTarget};
use tokio::sync::Mutex;
use tokio::task::coop;

use super::messages::Messages;
use super::stream::RdmaStream;
use crate::acceptor::Acceptor;
use crate::engine::Endpoint;
use crate::options::Options;
use crate::wire::Content;

/// An address that takes [`RdmaStream`]s, after tokio's `TcpListener`.
pub type RdmaListener = Listener<RdmaStream>;
/// An address that takes [`Messages`] connections.
pub type MessageListener = Listener<Messages>;

/// An [`RdmaListener`] or a [`MessageListener`], which behave as
/// [the blocking listener](crate::RdmaListener) does. Several tasks may accept at once.
///
/// It is also a `Stream` of connections, which never ends.
///
/// ```
/// use ib_stream::tokio::{RdmaListener, RdmaStream};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> std::io::Result<()> {
/// # let manager = ib_soft::Fabric::private()?.manager();
/// let listener = RdmaListener::bind(&manager, "127.0.0.1:0").await?;
/// let client = RdmaStream::connect(&manager, listener.local_addr()?).await?;
/// let (_server, peer) = listener.accept().await?;
/// assert_eq!(peer, client.local_addr()?);
/// # Ok(()) }
/// ```
#[derive(derive_more::Debug)]
#[debug("Listener({acceptor:?})")]
pub struct Listener<C> {
    acceptor: Acceptor,
    /// There is room for one waker, so tasks take turns.
    turn: Mutex<()>,
    wrap: fn(Endpoint) -> C,
}

macro_rules! bind {
    ($connection:ident, $content:ident) => {
        impl Listener<$connection> {
            /// As [the blocking `bind`](crate::RdmaListener::bind).
            ///
            /// # Errors
            ///
            /// As there.
            pub async fn bind(manager: &Manager, address: impl ToTarget) -> io::Result<Self> {
                Self::bind_with(manager, address, &Options::new()).await
            }

            /// As `bind`, with these options.
            ///
            /// # Errors
            ///
            /// As [the blocking `bind_with`](crate::RdmaListener::bind_with).
            pub async fn bind_with(
                manager: &Manager,
                address: impl ToTarget,
                options: &Options,
            ) -> io::Result<Self> {
                let addresses = addresses(address).await?;
                let acceptor = Acceptor::bind(manager, &addresses[..], options, Content::$content)?;
                Ok(Self { acceptor, turn: Mutex::new(()), wrap: $connection::new })
            }
        }
    };
}

bind!(RdmaStream, Bytes);
bind!(Messages, Messages);

impl<C> Listener<C> {
    /// The address, with the port that was picked for port 0.
    ///
    /// # Errors
    ///
    /// It never fails, and returns a `Result` only because a socket does.
    pub fn local_addr(&self) -> io::Result<SocketAddr> {
        Ok(self.acceptor.address)
    }

    /// As [the blocking `accept`](crate::RdmaListener::accept).
    ///
    /// # Errors
    ///
    /// As there, but never `WouldBlock`.
    ///
    /// # Cancel safety
    ///
    /// It is cancel safe.
    pub async fn accept(&self) -> io::Result<(C, SocketAddr)> {
        let _turn = self.turn.lock().await;
        poll_fn(|cx| self.poll_accept(cx)).await
    }

    /// [`accept`](Self::accept) for one task at a time.
    pub fn poll_accept(&self, cx: &mut Context<'_>) -> Poll<io::Result<(C, SocketAddr)>> {
        let budget = ready!(coop::poll_proceed(cx));
        let accepted = ready!(self.acceptor.poll_accept(cx));
        budget.made_progress();
        Poll::Ready(accepted).map_ok(|endpoint| {
            let peer = endpoint.addresses[1];
            ((self.wrap)(endpoint), peer)
        })
    }
}

impl<C> futures_core::Stream for Listener<C> {
    type Item = io::Result<C>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.poll_accept(cx).map_ok(|(connection, _)| connection).map(Some)
    }
}
