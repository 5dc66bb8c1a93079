//! The memory that a fabric's processes share, and how they wait on it.

pub(crate) mod futex;
pub(crate) mod gate;
pub(crate) mod heap;
pub(crate) mod records;
pub(crate) mod space;
