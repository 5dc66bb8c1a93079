//! The Rust side of `compat-harness`: [`Abi`], on which records, constants and encodings are
//! listed.
//!
//! It needs neither `std` nor an allocator, so the same list runs inside the harness and, as a
//! small program, on a foreign target. Use it through `compat-harness`, which re-exports it.

#![no_std]
#![forbid(unsafe_code)]

// The files of records that the catalogue links from other crates may say `std` for `core`.
#[cfg(feature = "ibkit")]
extern crate core as std;

mod abi;
#[cfg(feature = "ibkit")]
pub mod catalog;
#[doc(hidden)]
pub mod wire;

pub use abi::{Abi, Record};
