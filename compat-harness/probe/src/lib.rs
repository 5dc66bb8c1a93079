//! The Rust side of `compat-harness`: [`Abi`], on which records, constants and encodings are
//! listed.
//!
//! It needs neither `std` nor an allocator, so the same list runs inside the harness and, as a
//! small program, on a foreign target. Use it through `compat-harness`, which re-exports it.
//!
//! ```
//! #[repr(C)]
//! struct Header {
//!     kind: u8,
//!     length: u32,
//! }
//!
//! let spans = compat_probe::spans!(Header = "header" { kind, length });
//! assert_eq!(spans.fields, [("kind", 0..1), ("length", 4..8)]);
//! ```

#![cfg_attr(docsrs, feature(doc_cfg))]
#![no_std]
#![forbid(unsafe_code)]

mod abi;
#[cfg(feature = "ibkit")]
pub mod catalog;
mod spans;
pub mod stream;

pub use abi::{Abi, Record};
pub use memoffset::span_of;
pub use spans::Spans;
