//! The crate to start with: it finds devices, picks their providers and re-exports the layers.
//!
//! ```
//! use ibkit::{Devices, RemoteBuffer, Request};
//! use std::time::Duration;
//!
//! const WAIT: Duration = Duration::from_secs(10);
//!
//! fn main() -> ibkit::Result<()> {
//!     // With hardware, `ibkit::listen` and `ibkit::connect` do the same.
//!     let mut listener = Devices::embedded().listen("127.0.0.1:0")?;
//!     let address = listener.local_addr();
//!     let accepting = std::thread::spawn(move || listener.accept());
//!     let mut client = Devices::embedded().connect(address)?;
//!     let mut server = accepting.join().unwrap()?;
//!
//!     // The server sends the key to its inbox, and the client writes there.
//!     let inbox = server.pd().buffer(5)?.expose_writable()?;
//!     client.recv.post(client.pd().buffer(64)?)?;
//!     server.send.post(server.pd().register(inbox.remote().to_bytes().into())?)?;
//!     let target = RemoteBuffer::from_bytes(&client.recv.wait(WAIT)?.finish()?)?;
//!     client.send.post(Request::write(client.pd().register(b"hello".into())?, target))?;
//!     client.send.wait(WAIT)?.finish()?;
//!     assert_eq!(&inbox.revoke()?[..], b"hello");
//!     Ok(())
//! }
//! ```
//!
//! [`listen`] and [`connect`] give a [`Connection`], and [`Devices`] chooses other devices than the
//! kernel's. The other objects are those of [`verbs`], whose documentation shows them in use; a
//! queue pair that is connected by hand is a [`verbs::Connection`]. With the `tokio` feature, the
//! module of that name has connections as futures, and with `dapl`, uDAPL. `transfer` moves a
//! program's own memory in bulk, `stream` stands in for TCP sockets, and `tracing` records the
//! control path's events for a subscriber.

#![cfg_attr(docsrs, feature(doc_cfg))]

mod connections;
mod devices;
mod providers;
mod router;
#[cfg(feature = "tokio")]
pub mod tokio;

pub use connections::{connect, listen};
pub use devices::Devices;
pub use ib_at as at;
pub use ib_cm as cm;
pub use ib_cm::{Connection, Listener, Receiver, Sender};
#[cfg(feature = "dapl")]
pub use ib_dapl as dapl;
#[cfg(feature = "rdmacore")]
pub use ib_rdmacore as rdmacore;
pub use ib_sa as sa;
#[cfg(feature = "soft")]
pub use ib_soft as soft;
#[cfg(feature = "stream")]
pub use ib_stream as stream;
#[cfg(feature = "transfer")]
pub use ib_transfer as transfer;
pub use ib_types::{ParseError, ServiceId};
pub use ib_verbs as verbs;
pub use ib_verbs::*;
