//! Checks Rust's idea of a C interface against the C compiler's, and one version of that interface
//! against another.
//!
//! | | Compares |
//! |---|---|
//! | [`Bindings`] | all that any crate exports, such as bindgen's output, with its headers |
//! | [`diff()`] | two trees of headers |
//! | [`Baseline`] | headers with a snapshot of them that is kept in a file |
//! | [`Check`] | a list of your own records, down to their bytes and their encoders |
//!
//! For each header, a `Check` compares layouts, constants and bytes, and it fails on whatever the
//! header declares and Rust left out.
//!
//! ```
//! use compat_harness::{Check, spans};
//!
//! #[repr(C)]
//! struct PollFd {
//!     fd: i32,
//!     events: i16,
//!     revents: i32, // C has a `short`
//! }
//!
//! let report = Check::new().run(|abi| {
//!     abi.header("sys/poll.h").partial().spans(spans!(PollFd = "pollfd" { fd, events, revents }));
//! })?;
//! assert!(!report.is_ok() && report.to_string().contains("pollfd.revents"), "{report}");
//! # Ok::<(), compat_harness::Error>(())
//! ```
//!
//! It needs GCC or a compiler with the same options, and an ELF target.

#![cfg_attr(docsrs, feature(doc_cfg))]
#![forbid(unsafe_code)]

mod accepted;
mod baseline;
mod bindings;
mod bytes;
mod check;
mod compare;
mod compiler;
mod declarations;
mod diff;
mod dump;
mod dwarf;
mod elf;
mod error;
mod finding;
mod interface;
mod listing;
mod program;
mod report;
mod rules;
mod snapshot;
mod target;
mod tokens;
mod tree;
mod types;
mod value;

pub use accepted::{Acceptance, Accepted};
pub use baseline::Baseline;
pub use bindings::{Bindings, BindingsReport};
pub use check::Check;
pub use compat_probe::{Abi, Record, Spans, spans};
pub use diff::{Diff, diff};
pub use error::Error;
pub use finding::{Finding, Location};
pub use ib_types::{describe, flags, open_enum, record};
pub use listing::{Layout, Probe};
pub use report::{Coverage, Dump, Report};
pub use target::Target;
