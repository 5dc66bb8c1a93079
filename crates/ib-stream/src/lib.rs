//! RDMA wherever a program uses a socket: byte streams and messages, with flow control.
//!
//! This crate is handed its devices, in a [`Manager`]. `ibkit` finds the kernel's,
//! and `ib-soft` has an embedded one.
//!
//! ```
//! use ib_stream::{RdmaListener, RdmaStream};
//! use std::io::{self, Write};
//!
//! let manager = ib_soft::Fabric::private()?.manager();
//! let listener = RdmaListener::bind(&manager, "127.0.0.1:0")?;
//! RdmaStream::connect(&manager, listener.local_addr()?)?.write_all(b"hello")?;
//!
//! let (stream, _peer) = listener.accept()?;
//! assert_eq!(io::read_to_string(stream)?, "hello");
//! # Ok::<(), io::Error>(())
//! ```
//!
//! | For | Use |
//! |---|---|
//! | threads | [`RdmaStream`], [`RdmaListener`] |
//! | mio, epoll or io_uring | the same, with [`set_nonblocking`](RdmaStream::set_nonblocking), [`descriptor`](RdmaStream::descriptor) and [`start_connect`](RdmaStream::start_connect) |
//! | tokio, hyper or tonic | `tokio::{RdmaStream, RdmaListener}`, with the feature `tokio` |
//! | whole messages | `tokio::{Messages, MessageListener}`, likewise |
//! | thousands of connections | [`Options::shared`] |
//! | a connection that is slow | [`Counters`] |

#![cfg_attr(docsrs, feature(doc_cfg))]
#![deny(unsafe_code)]
// The engine is the same without the feature, and only the futures use its messages.
#![cfg_attr(not(feature = "tokio"), allow(dead_code, unused_imports))]

mod acceptor;
mod blocking;
mod counters;
mod engine;
#[allow(unsafe_code)]
mod exit;
mod options;
mod reader;
mod settings;
mod setup;
#[cfg(feature = "tokio")]
pub mod tokio;
mod wire;

#[doc(no_inline)]
pub use ib_cm::{self as cm, Connecting, Manager, ToTarget};
#[doc(no_inline)]
pub use ib_verbs::{Buffer, Failure, ProtectionDomain, RemoteBuffer};

pub use self::blocking::{OwnedReadHalf, OwnedWriteHalf, RdmaListener, RdmaStream};
pub use self::counters::Counters;
pub use self::options::Options;
