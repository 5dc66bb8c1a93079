//! The RDMA connection manager: connections by IP address or GID, and the bytes that set them up.
//!
//! This crate is handed its devices, in a [`Manager`]. `ibkit` finds the kernel's, and `ib-soft`
//! has an embedded one.
//!
//! ```
//! use ib_cm::Options;
//! use std::{thread, time::Duration};
//!
//! let manager = ib_soft::Fabric::private()?.manager();
//! let mut listener = manager.listen("127.0.0.1:0", &Options::new().receives(1, 64))?;
//! let address = listener.local_addr();
//! let accepting = thread::spawn(move || listener.accept());
//! let mut client = manager.connect(address, &Options::new())?;
//! let mut server = accepting.join().unwrap()?;
//!
//! client.send.post(client.pd().register(b"hello".to_vec())?)?;
//! assert_eq!(&server.recv.wait(Duration::from_secs(10))?.finish()?[..], b"hello");
//! # Ok::<(), ib_cm::Error>(())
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
//!
//! # Errors
//!
//! Each function lists its own kinds of [`Error`]. Any that reaches the manager or a device may also
//! give these:
//!
//! | [`ErrorKind`] | Cause |
//! |---|---|
//! | `Exhausted` | memory, descriptors or the device's objects have run out |
//! | `DeviceRemoved` | the device has gone |
//! | `Forked` | the object is the parent process's |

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
