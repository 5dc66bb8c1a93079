//! Kernels and adapters that do nothing unasked, under the real providers.
//!
//! A stand-in answers the commands of set-up. It has no thread and moves no bytes: its owner takes the
//! WQEs and writes the CQEs. A [`Rig`](crate::Rig) does that safely for one queue pair. Use a stand-in
//! itself, with `unsafe`, for many queue pairs, an SRQ or the raw layer, as ibkit's own benchmarks do.

pub mod connectx;
pub mod ipath;

use std::ptr;

use ib_provider::{Error, ErrorKind};
use ib_uverbs::codec::Destination;

/// The key of all memory that is registered with a stand-in.
pub const KEY: u32 = 0x1234;

/// Fills `to` with `value` and then zeroes.
///
/// # Safety
///
/// `to` must be writable.
unsafe fn reply(to: Destination, value: &[u8]) {
    let (start, len) = (ptr::with_exposed_provenance_mut::<u8>(to.addr as usize), to.len);
    if len > 0 {
        // SAFETY: the caller answers for `len` bytes at `start`, and neither write is longer.
        unsafe {
            start.write_bytes(0, len);
            start.copy_from(value.as_ptr(), value.len().min(len));
        }
    }
}

fn no_more_queues() -> Error {
    Error::new(ErrorKind::Unsupported, "this stand-in has only the queues that it was set up with")
}
