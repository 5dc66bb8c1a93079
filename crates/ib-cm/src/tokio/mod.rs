//! Connections as futures, for the tokio runtime with its timers on.
//!
//! ```
//! use ib_cm::tokio::{Connection, Listener};
//! use ib_cm::{Manager, Options};
//!
//! async fn echo(manager: &Manager) -> ib_verbs::Result<()> {
//!     let listener = Listener::bind(manager, "0.0.0.0:7471", &Options::new()).await?;
//!     let connection: Connection = listener.accept().await?;
//!     let mut reply = connection.pd().buffer(4096)?;
//!     loop {
//!         reply.copy_from(&connection.recv().await?)?;
//!         reply = connection.send(reply).await?;
//!     }
//! }
//! ```
//!
//! Every future may be dropped at any point. A cancelled receive or accept loses nothing. A
//! cancelled send, write or read may still be carried out, and its buffer is freed afterwards.
//! Nothing runs while nothing happens, and no task is spawned.

mod connection;
mod sends;

use std::future::poll_fn;
use std::net::SocketAddr;

use ::tokio::net::{ToSocketAddrs, lookup_host};
use ::tokio::sync::Mutex;
use ::tokio::time::timeout;
use ib_verbs::{Error, ErrorKind, Failure, Result};

pub use self::connection::{Connection, Message};
use crate::connection::Resolving;
use crate::manager::{found_addresses, keep_telling};
use crate::{Incoming, Manager, Options};

/// The options with the pool of receives that a [`Connection`] needs.
fn pooled(options: &Options) -> Result<Options> {
    let (count, len) = options.receives.unwrap_or((16, 4096));
    if count == 0 {
        return Err(Error::new(ErrorKind::InvalidInput, "the pool needs at least one receive"));
    }
    Ok(options.clone().receives(count, len))
}

/// An address that takes connections. Several tasks may accept at once.
#[derive(Debug)]
pub struct Listener {
    listener: Mutex<crate::Listener>,
    address: SocketAddr,
}

impl Listener {
    /// As [`Manager::listen`].
    pub async fn bind(
        manager: &Manager,
        address: impl ToSocketAddrs,
        options: &Options,
    ) -> Result<Self> {
        let addresses = found_addresses(lookup_host(address).await)?;
        let listener = manager.listen(&addresses[..], &pooled(options)?)?;
        Ok(Self { address: listener.local_addr(), listener: Mutex::new(listener) })
    }

    /// The address, with the port that was picked for port 0.
    pub fn local_addr(&self) -> SocketAddr {
        self.address
    }

    /// As [`crate::Listener::accept`].
    pub async fn accept(&self) -> Result<Connection> {
        let mut listener = self.listener.lock().await;
        poll_fn(|cx| listener.poll_accept(cx)).await.map(Connection::new)
    }

    /// The next request, to reject or to pass to [`Connection::accept`].
    pub async fn incoming(&self) -> Result<Incoming> {
        let mut listener = self.listener.lock().await;
        poll_fn(|cx| listener.poll_incoming(cx)).await
    }
}

impl Connection {
    /// As [`Manager::connect`]. Cancelling it withdraws the request.
    pub async fn connect(
        manager: &Manager,
        address: impl ToSocketAddrs,
        options: &Options,
    ) -> Result<Self, Failure<Vec<u8>>> {
        let bare = |error: Error| error.returning(Vec::new());
        let options = &pooled(options).map_err(bare)?;
        let attempt = |address| async move {
            let resolving = Resolving::new(manager, address, options).map_err(bare)?;
            let outcome = timeout(options.timeout, poll_fn(|cx| resolving.poll(cx))).await;
            let outgoing = resolving.finish(outcome.ok()).map_err(bare)?;
            let left = outgoing.left;
            let mut handshake = outgoing.start(&options.private_data)?;
            let outcome = timeout(left, poll_fn(|cx| handshake.poll(cx))).await;
            handshake.finish(outcome.ok(), "connect to").map(Self::new)
        };
        let addresses = found_addresses(lookup_host(address).await).map_err(bare)?;
        let mut outcome = attempt(addresses[0]).await;
        for &address in &addresses[1..] {
            outcome = match outcome {
                Err(earlier) => attempt(address).await.map_err(|it| keep_telling(earlier, it)),
                success => return success,
            };
        }
        outcome
    }

    /// As [`Incoming::accept`], for a request from [`Listener::incoming`]. Cancelling it rejects
    /// the request.
    pub async fn accept(request: Incoming, private_data: &[u8]) -> Result<Self> {
        let limit = request.timeout();
        let mut handshake = request.start(private_data)?;
        let outcome = timeout(limit, poll_fn(|cx| handshake.poll(cx))).await;
        Ok(Self::new(handshake.finish(outcome.ok(), "accept")?))
    }
}
