//! The memory that a fabric's processes share, and how they wait on it.

mod accessible;
mod faults;
pub(crate) mod futex;
mod heap;
mod liveness;
mod records;
pub(crate) mod remote_iov;
mod space;
mod uninherited;

pub use {accessible::*, records::*, space::*, uninherited::*};
pub(crate) use {faults::*, futex::BRIEFLY, futex::PATIENTLY, heap::*, liveness::UNWATCHED};
