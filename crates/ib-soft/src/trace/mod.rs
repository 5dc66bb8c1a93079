//! One line for each command and each event, as strace has one for each system call:
//!
//! ```text
//! [pid 4242] uverbs0(3) CREATE_CQ(user_handle=0x55d0c8a3e2a0, cqe=16) = {cq_handle=0, cqe=16}
//! ```
//!
//! On the ConnectX model each send WQE and each CQE has a line too.
//!
//! The device writes these itself while [`VARIABLE`] is set. The functions here are for a layer
//! that stands between a program and an [untraced](crate::Fabric::untraced) fabric, and shows the
//! program's own descriptors and errors. Each `outcome` is a command's: its error, or a way to read
//! the response that it has written.

mod channels;
mod cm;
mod fields;
mod line;
mod rings;
mod sink;
mod verbs;

pub(crate) use channels::{TracedCm, TracedVerbs};
pub use cm::cm;
pub use fields::{Record, fields};
pub use line::{Memory, command, event, reply, unknown};
pub(crate) use rings::observe;
pub use sink::{destination, emit};
pub use verbs::verbs;

/// The environment variable that names a file to append the trace to, or `-` for standard error.
pub const VARIABLE: &str = crate::environment::TRACE;
