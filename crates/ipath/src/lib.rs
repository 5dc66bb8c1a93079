//! The rings that rdmavt maps into a process, and the verbs provider that drives them: for QLogic
//! (`qib`) and Omni-Path (`hfi1`) adapters, and for the embedded device.
//!
//! Completions arrive in one kind of ring ([`cq`]) and receives leave in another ([`rq`]), with no
//! system call. Everything else, sends included, is a command. Both rings work alone, over any
//! memory and from either end:
//!
//! ```
//! use ipath::Wc;
//!
//! let (mut device, mut program) = ipath::cq::pair(8)?;
//! device.push(&[1, 2, 3].map(|wr_id| Wc { wr_id, ..Wc::default() }))?;
//!
//! let mut ids = Vec::new();
//! program.poll(16, |wc| ids.push(wc.wr_id))?;
//! assert_eq!(ids, [1, 2, 3]);
//! # Ok::<(), ipath::Error>(())
//! ```
//!
//! Each ring starts with a `u32` head and a `u32` tail, and has one slot more than it can hold.
//! Without the default `std` feature the rings remain, which allocate nothing.

#![cfg_attr(docsrs, feature(doc_cfg))]
#![cfg_attr(not(feature = "std"), no_std)]

pub mod abi;
pub mod cq;
#[cfg(feature = "std")]
mod driver;
mod layout;
pub mod rq;

#[cfg(feature = "std")]
pub use driver::{NAME, drives, open};
#[doc(no_inline)]
pub use ib_provider::RecvRequest;
#[doc(no_inline)]
pub use ib_provider::ring::{Cursor, Geometry, Ring, RingError};
#[cfg(feature = "std")]
#[doc(no_inline)]
pub use ib_provider::{Error, ErrorKind, Mapping, Provider, Result, uverbs::Channel};
#[doc(no_inline)]
pub use ib_uverbs::abi::{DriverId, Sge, Wc, WcFlags, WcOpcode, WcStatus};
