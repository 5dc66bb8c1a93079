//! The memory that a fabric's processes share, and how they wait on it.

mod accessible;
pub(crate) mod futex;
mod heap;
mod liveness;
mod records;
pub(crate) mod remote_iov;
mod space;
mod uninherited;

pub use {accessible::*, records::*, space::*, uninherited::*};
pub(crate) use {futex::BRIEFLY, futex::PATIENTLY, heap::*, liveness::UNWATCHED};
