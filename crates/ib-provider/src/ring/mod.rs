//! The index ring that rdmavt and rxe have in common, from either end.
//!
//! Two `u32` indices count slots and wrap to zero after the last. The producer owns the head and
//! the consumer the tail; they are equal when the ring is empty, so one slot stays unused. What a
//! slot holds is the adapter's business.
//!
//! Each end keeps its own index and its last sight of the other's, so the shared cache line is
//! written once a batch. Every index read from the ring is checked before it is used.
//!
//! ```
//! use core::ptr::NonNull;
//! use ib_provider::ring::{Consumer, Geometry, Producer, Ring, RingError};
//!
//! let geometry = Geometry { head: 0, tail: 4, first_slot: 8, stride: 8, slots: 3 };
//! let mut memory = [0u64; 4];
//! // SAFETY: the geometry fits the memory, which only these two ends reach. Each slot is a `u64`.
//! unsafe {
//!     let ring = Ring::at(NonNull::from(&mut memory).cast(), geometry);
//!     let (mut producer, mut consumer) = (Producer::new(ring.clone())?, Consumer::new(ring)?);
//!     producer.claim()?.cast().write(10u64);
//!     producer.claim()?.cast().write(20u64);
//!     assert_eq!(producer.claim(), Err(RingError::Full));
//!     assert_eq!(consumer.waiting()?, 0);
//!
//!     producer.publish();
//!     let mut batch = consumer.batch(8)?;
//!     assert!(core::iter::from_fn(|| batch.advance()).map(|it| it.cast::<u64>().read()).eq([10, 20]));
//! }
//! # Ok::<(), RingError>(())
//! ```

mod consumer;
mod index;
mod memory;
mod producer;

pub use consumer::{Batch, Consumer};
pub use memory::{Cursor, Geometry, Ring, RingError};
pub use producer::Producer;
