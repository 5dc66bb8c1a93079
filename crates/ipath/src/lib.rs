//! The rings that rdmavt maps into a process, and the verbs provider that drives them: for QLogic
//! (`qib`) and Omni-Path (`hfi1`) adapters, and for the embedded device.
//!
//! Completions arrive in one kind of ring ([`cq`]) and receives leave in another ([`rq`]), with no
//! system call. Everything else, sends included, is a command. Both rings work alone, over any
//! memory and from either end:
//!
//! ```
//! use ib_verbs::abi::Wc;
//!
//! let (mut device, mut program) = ipath::cq::pair(8)?;
//! device.push(&[1, 2, 3].map(|wr_id| Wc { wr_id, ..Wc::default() }))?;
//!
//! let mut ids = Vec::new();
//! program.poll(16, |wc| ids.push(wc.wr_id))?;
//! assert_eq!(ids, [1, 2, 3]);
//! # Ok::<(), ib_verbs::Error>(())
//! ```
//!
//! Each ring starts with a `u32` head and a `u32` tail, and has one slot more than it can hold.

pub mod cq;
mod driver;
pub mod rq;

use std::mem::offset_of;

pub use driver::{NAME, drives, open};
use ib_verbs::abi::rvt::Rwq;
use ib_verbs::provider::Mapping;
use ib_verbs::ring::{Geometry, Ring};
use ib_verbs::{Error, ErrorKind, Result};

/// Both rings have the same header. With `u32::MAX` entries there are no slots, which no ring accepts.
#[inline]
const fn geometry(entries: u32, stride: usize) -> Geometry {
    Geometry {
        head: offset_of!(Rwq, head),
        tail: offset_of!(Rwq, tail),
        first_slot: size_of::<Rwq>(),
        stride,
        slots: entries.wrapping_add(1),
    }
}

/// The ring of this geometry in the memory that `map` gives for its size.
fn ring_in(geometry: Geometry, map: impl FnOnce(usize) -> Result<Mapping>) -> Result<Ring> {
    let too_large = || Error::new(ErrorKind::InvalidInput, "the ring overflows the address space");
    Ring::new(map(geometry.size().ok_or_else(too_large)?)?, geometry)
}
