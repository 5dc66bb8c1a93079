//! The memory that a fabric's processes share, and how they wait on it.

pub(crate) mod futex;
mod heap;
mod liveness;
mod records;
pub(crate) mod remote_iov;
mod space;
mod uninherited;

pub(crate) use {futex::BRIEFLY, futex::PATIENTLY, heap::*, liveness::UNWATCHED};
pub use {records::*, space::*, uninherited::*};
