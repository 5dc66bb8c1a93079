//! The records as they lie on the wire and in the kernel's ABI.

#![allow(missing_debug_implementations, reason = "zerocopy derives a marker type for each field")]

mod kernel;
mod mad;
mod subnet;
mod text;
mod wire;

pub use kernel::*;
pub use mad::*;
pub use subnet::*;
pub use wire::*;
