//! The type of a ring's head and tail. `tests/model` compiles the ring with one that loom can watch.

pub(crate) type SharedIndex = core::sync::atomic::AtomicU32;
