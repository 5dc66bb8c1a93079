//! The index ring that rdmavt and rxe have in common, from either end.
//!
//! Two `u32` indices count slots and wrap to zero after the last. The producer owns the head and
//! the consumer the tail; they are equal when the ring is empty, so one slot stays unused. What a
//! slot holds is the adapter's business.
//!
//! Each end keeps its own index and its last sight of the other's, so the shared cache line is
//! written once a batch. Every index read from the ring is checked before it is used.

mod consumer;
mod index;
mod memory;
mod producer;

pub use consumer::{Batch, Consumer};
pub use memory::{Cursor, Geometry, Ring, RingError};
pub use producer::Producer;
