//! Times your post and poll code on a provider's real rings, with the device's work off the clock.
//! It needs no adapter, root, C or `unsafe`.
//!
//! A [`Rig`] lends your code a connected queue pair and its CQ. It fills the CQ before it starts the
//! clock, and drains the work queues after it has stopped it. Its methods take a number of calls and
//! return their time, which is what criterion's `iter_custom` asks for.
//!
//! ```
//! use ib_bench::{Fill, Options, Rig};
//!
//! let mut rig = Rig::new(&Options::default())?;
//!
//! // Each of 1000 calls posts one request.
//! let posting = rig.time_posts(1000, 1, |it| {
//!     let buffer = it.buffer()?;
//!     Ok(it.send.post(&mut it.cq, buffer)?)
//! })?;
//!
//! // Each of 1000 calls polls 16 messages.
//! let polling = rig.time_polls(1000, Fill::receives(16, b"hello"), |it| {
//!     it.cq.poll_batch(16, |completion| {
//!         let message = completion.finish().unwrap();
//!         assert_eq!(&message[..], b"hello");
//!         it.buffers.push(message);
//!     })
//! })?;
//! println!("{:?} a post, {:?} a poll", posting / 1000, polling / 1000);
//!
//! // A figure for other work than was stated would be wrong, so there is none.
//! let error = rig.time_polls(1000, Fill::sends(16), |it| it.cq.poll()).unwrap_err();
//! assert!(error.to_string().contains("should have polled 16, but polled 1"));
//! # Ok::<(), ib_bench::Error>(())
//! ```
//!
//! A figure is the host's cost with warm caches. It has no PCIe in it: a doorbell is a store to plain
//! memory, and the CQEs were written by the same core.

mod device;
mod fill;
mod options;
mod rig;
pub mod stand_in;
mod watchdog;

pub use fill::Fill;
#[doc(no_inline)]
pub use ib_verbs::{self as verbs, Buffer, Error, ErrorKind, Receive, Request, Result, WcStatus};
pub use options::{Options, Rings};
pub use rig::{Queues, Rig};
