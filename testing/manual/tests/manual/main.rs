//! The Rust blocks of today's pages, which `build.rs` collects, and those of the last release.

#![allow(unused, unreachable_pub, reason = "a block shows a call, and stops there")]
#![allow(redundant_semicolons, reason = "a block may end in a statement or in an expression")]
#![allow(clippy::too_many_arguments, reason = "a block is given all that its page takes as read")]

mod released;

include!(concat!(env!("OUT_DIR"), "/pages.rs"));
