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
//! use compat_harness::{Check, describe};
//! use zerocopy::{FromBytes, Immutable, IntoBytes, big_endian::U16};
//!
//! #[derive(Default, FromBytes, IntoBytes, Immutable)]
//! #[repr(C)]
//! struct Listen {
//!     backlog: u32,
//!     port: U16,
//!     reserved: u16,
//! }
//! describe!(Listen = "widget_listen" { backlog: u32, port: U16, reserved: u16 });
//!
//! # let include = tempfile::tempdir()?;
//! # std::fs::write(include.path().join("widget.h"), "#include <linux/types.h>
//! # #define WIDGET_VERSION 3
//! # struct widget_listen { __u32 backlog; __be16 port; __u16 reserved; };
//! # struct widget_debug { int level; };")?;
//! let report = Check::new().headers(include.path()).run(|abi| {
//!     abi.header("widget.h")
//!         .record::<Listen>()
//!         .constant("WIDGET_VERSION", 3)
//!         .exempt("widget_debug", "only the driver's own tools use it");
//! })?;
//! assert!(report.is_ok(), "{report}");
//! # Ok::<(), Box<dyn std::error::Error>>(())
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
