//! The RDMA connection manager: connections by IP address, and the bytes that set them up.
//!
//! This crate is handed its devices, in a [`Manager`]. `ibkit` finds the kernel's, and its
//! documentation has a whole program.
//!
//! ```
//! use ib_cm::{Manager, Options};
//! use std::time::Duration;
//!
//! fn greet(manager: &Manager) -> ib_verbs::Result<()> {
//!     let mut connection = manager.connect("192.0.2.1:7471", &Options::new())?;
//!     let hello = connection.pd().register(b"hello".to_vec())?;
//!     connection.send.post(hello)?;
//!     connection.send.wait(Duration::from_secs(5))?.finish()?;
//!     Ok(())
//! }
//! ```
//!
//! # Layers
//!
//! | Items | For |
//! |---|---|
//! | [`Manager`], [`Listener`], [`Connection`] | reliable connections, ready for use |
//! | `tokio`, with the feature of that name | the same as futures |
//! | [`Connection::descriptor`], [`Listener::descriptor`], [`Connecting`] | the same in any event loop |
//! | [`link`] | the same for queue pairs that the caller makes |
//! | [`EventChannel`], [`Id`], [`Event`] | each step by hand, as in librdmacm; datagrams and multicast |
//! | [`Channel`] | what the kernel and the embedded device provide |
//! | [`abi`], [`codec`], [`wire`] | the kernel's records, its commands, and the messages between hosts |
//!
//! Without the default `std` feature only the last row remains, which is `ib-ucma`: no allocation
//! and no `unsafe`.

#![cfg_attr(docsrs, feature(doc_cfg))]
#![cfg_attr(not(feature = "std"), no_std)]
#![cfg_attr(not(feature = "std"), forbid(unsafe_code))]
#![cfg_attr(not(feature = "std"), allow(rustdoc::broken_intra_doc_links))]

pub use ib_ucma::abi::{Address, EventKind, JoinFlag, PortSpace, RejectReason};
pub use ib_ucma::{abi, codec, wire};
#[cfg(feature = "std")]
#[doc(no_inline)]
pub use ib_verbs::{
    self as verbs, Buffer, Completion, Error, ErrorKind, Failure, ProtectionDomain, Receive,
    RemoteBuffer, Request, Result,
};

#[cfg(feature = "std")]
mod channel;
#[cfg(feature = "std")]
mod connection;
#[cfg(feature = "std")]
mod host;
#[cfg(feature = "std")]
mod id;
#[cfg(feature = "std")]
pub mod link;
#[cfg(feature = "std")]
mod local;
#[cfg(feature = "std")]
mod lookup;
#[cfg(feature = "std")]
mod manager;
#[cfg(feature = "std")]
mod options;
#[cfg(feature = "std")]
mod readiness;
#[cfg(feature = "std")]
mod target;
#[cfg(feature = "tokio")]
pub mod tokio;
#[cfg(feature = "std")]
mod wait;
#[cfg(feature = "std")]
mod watcher;

#[cfg(feature = "std")]
pub use self::{
    channel::Channel,
    connection::{Connection, Counters, Incoming, Listener, Outgoing, Receiver, Sender},
    id::{Destination, Event, EventChannel, Id, IdKey, Params, Route},
    link::Link,
    local::LocalAddress,
    lookup::{AddressInfo, Lookup},
    manager::{Manager, WeakManager},
    options::Options,
    readiness::{Connecting, Interest, Readiness},
    target::{Target, ToTarget},
    watcher::DeviceEvents,
};
