//! Connections as futures. [`ib_cm::tokio`] says what cancelling one does.
//!
//! ```
//! use ibkit::tokio::{Connection, Listener};
//! use ibkit::{Devices, cm::Options};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> ibkit::Result<()> {
//! let (manager, options) = (Devices::embedded().manager()?, Options::new());
//! let listener = Listener::bind(&manager, "127.0.0.1:0", &options).await?;
//! let connecting = Connection::connect(&manager, listener.local_addr(), &options);
//! let (client, server) = tokio::join!(connecting, listener.accept());
//! let (client, server) = (client?, server?);
//!
//! client.send(client.pd().register(b"hello".into())?).await?;
//! assert_eq!(&server.recv().await?[..], b"hello");
//! # Ok(())
//! # }
//! ```

pub use ib_cm::tokio::{Connection, Listener, Message};
use ib_cm::{Options, ToTarget};
use ib_verbs::Result;

use crate::Devices;

/// Listens on the kernel's devices. For other devices or options, see [`Listener::bind`].
///
/// It is cancel safe: nothing is bound until the future is ready.
///
/// # Errors
///
/// As [`crate::listen`].
#[doc(alias = "rdma_listen")]
pub async fn listen(address: impl ToTarget) -> Result<Listener> {
    Listener::bind(&Devices::system().manager()?, address, &Options::new()).await
}

/// Connects through whichever of the kernel's devices leads to the listener. For other devices or
/// options, see [`Connection::connect`].
///
/// It is cancel safe: dropping the future withdraws the request.
///
/// # Errors
///
/// As [`crate::connect`].
#[doc(alias = "rdma_connect")]
pub async fn connect(address: impl ToTarget) -> Result<Connection> {
    Ok(Connection::connect(&Devices::system().manager()?, address, &Options::new()).await?)
}
