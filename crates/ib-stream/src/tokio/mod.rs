//! Streams and messages as futures, after `tokio::net`.
//!
//! ```
//! use ib_stream::tokio::{RdmaListener, RdmaStream};
//! use tokio::io::{AsyncReadExt, AsyncWriteExt};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> std::io::Result<()> {
//! # let manager = ib_soft::Fabric::private()?.manager();
//! let listener = RdmaListener::bind(&manager, "127.0.0.1:0").await?;
//! let mut client = RdmaStream::connect(&manager, listener.local_addr()?).await?;
//! let (mut server, _) = listener.accept().await?;
//!
//! client.write_u32(7).await?;
//! assert_eq!(server.read_u32().await?, 7);
//! # Ok(())
//! # }
//! ```
//!
//! # Cancel safety
//!
//! | Cancelling | Does |
//! |---|---|
//! | `read`, `write`, `fill_buf`, `peek`, `recv`, `accept` | nothing: no byte, message or connection has been taken |
//! | [`Messages::send`] | sends none of the message, or else the rest goes before the next one |
//! | [`Messages::read`], [`Messages::write`] | the operation may still happen; its buffer is freed afterwards |
//! | `connect` | withdraws the request |
//!
//! # The runtime
//!
//! When a task has to wait, a small task is spawned that polls the CQ between the others, until
//! nothing has completed for 50 µs. Then the manager's thread wakes them. It also takes over from
//! a runtime that stands still: within about 4 ms on shared queues, and 64 ms on others. Outside a tokio
//! runtime the futures still work, and only that thread wakes them.

mod halves;
mod listener;
mod message;
mod messages;
mod stream;
mod wait;

#[doc(no_inline)]
pub use bytes::Bytes;

pub use self::halves::{OwnedReadHalf, OwnedWriteHalf};
pub use self::listener::{Listener, MessageListener, RdmaListener};
pub use self::message::Message;
pub use self::messages::Messages;
pub use self::stream::RdmaStream;
