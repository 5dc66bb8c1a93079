//! The memory that a fabric's processes share, and how they wait on it.

pub(crate) mod futex;
pub(crate) mod heap;
pub(crate) mod liveness;
pub(crate) mod records;
pub(crate) mod remote_iov;
pub(crate) mod space;
pub(crate) mod uninherited;
