//! Connections as futures, for the tokio runtime.
//!
//! ```
//! use ib_cm::Options;
//! use ib_cm::tokio::{Connection, Listener};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> ib_cm::Result<()> {
//! # let manager = ib_soft::Fabric::private()?.manager();
//! let options = Options::new();
//! let listener = Listener::bind(&manager, "127.0.0.1:0", &options).await?;
//! let connecting = Connection::connect(&manager, listener.local_addr(), &options);
//! let (client, server) = tokio::join!(connecting, listener.accept());
//! let (client, server) = (client?, server?);
//!
//! client.send(client.pd().register(b"hello".to_vec())?).await?;
//! assert_eq!(&server.recv().await?[..], b"hello");
//! # Ok(()) }
//! ```
//!
//! # Cancel safety
//!
//! Every future may be dropped at any point. A cancelled receive or accept loses nothing. A
//! cancelled send, write or read may still be carried out, and its buffer is freed afterwards.
//! No task is spawned.

mod connection;
mod sends;

use std::future::poll_fn;
use std::net::SocketAddr;

use ::tokio::net::lookup_host;
use ::tokio::sync::Mutex;
use ib_verbs::{Error, ErrorKind, Failure, Result};

pub use self::connection::{Connection, Message};
use crate::{Address, Incoming, Manager, Options, Target, ToTarget};

/// The options with the pool of receives that a [`Connection`] needs.
fn pooled(options: &Options) -> Result<Options> {
    let (count, len) = options.receives.unwrap_or((16, 4096));
    if count == 0 {
        return Err(Error::new(ErrorKind::InvalidInput, "the pool needs at least one receive"));
    }
    Ok(options.clone().receives(count, len))
}

/// As [`Target::addresses`], without blocking.
///
/// # Errors
///
/// As there, and `InvalidInput` if the address has no port.
pub fn addresses<T: ToTarget>(address: T) -> impl Future<Output = Result<Vec<Address>>> + use<T> {
    let target = address.to_target();
    async move {
        match &target? {
            target @ Target::Name(host, port) => target.found(lookup_host((&**host, *port)).await),
            known => known.addresses(),
        }
    }
}

/// An address that takes connections. Several tasks may accept at once. [The module](self) has an
/// example.
#[derive(Debug)]
pub struct Listener {
    listener: Mutex<crate::Listener>,
    address: SocketAddr,
    options: Options,
}

impl Listener {
    /// As [`Manager::listen`].
    ///
    /// # Errors
    ///
    /// As there, and `InvalidInput` if [`Options::receives`] asks for none.
    pub async fn bind(
        manager: &Manager,
        address: impl ToTarget,
        options: &Options,
    ) -> Result<Self> {
        let (addresses, options) = (addresses(address).await?, pooled(options)?);
        let listener = manager.listen(&addresses[..], &options)?;
        Ok(Self { address: listener.local_addr(), options, listener: Mutex::new(listener) })
    }

    /// The address, with the port that was picked for port 0.
    pub fn local_addr(&self) -> SocketAddr {
        self.address
    }

    /// As [`crate::Listener::accept`].
    ///
    /// # Errors
    ///
    /// As there.
    ///
    /// # Cancel safety
    ///
    /// It is cancel safe: a connection that is being made stays with the listener.
    pub async fn accept(&self) -> Result<Connection> {
        let mut listener = self.listener.lock().await;
        poll_fn(|cx| listener.poll_accept(cx)).await.map(|it| Connection::new(it, &self.options))
    }

    /// The next request, to reject or to pass to [`Connection::accept`].
    ///
    /// # Errors
    ///
    /// As [`crate::Listener::incoming`], but never `TimedOut`.
    ///
    /// # Cancel safety
    ///
    /// It is cancel safe.
    pub async fn incoming(&self) -> Result<Incoming> {
        let mut listener = self.listener.lock().await;
        poll_fn(|cx| listener.poll_incoming(cx)).await
    }
}

impl Connection {
    /// As [`Manager::connect`].
    ///
    /// # Errors
    ///
    /// As there, and `InvalidInput` if [`Options::receives`] asks for none.
    ///
    /// # Cancel safety
    ///
    /// Cancelling it withdraws the request.
    pub async fn connect(
        manager: &Manager,
        address: impl ToTarget,
        options: &Options,
    ) -> Result<Self, Failure<Vec<u8>>> {
        let options = pooled(options).map_err(|error| error.returning(Vec::new()))?;
        let connection = manager.connect_to(addresses(address).await, &options).await?;
        Ok(Self::new(connection, &options))
    }

    /// As [`Incoming::accept`], for a request from [`Listener::incoming`].
    ///
    /// # Errors
    ///
    /// As there.
    ///
    /// # Cancel safety
    ///
    /// Cancelling it rejects the request.
    pub async fn accept(request: Incoming, private_data: &[u8]) -> Result<Self> {
        let options = request.request.options.clone();
        Ok(Self::new(request.start(private_data)?.await?, &options))
    }
}
