//! The adapter's ends of the rings, for a model of a ConnectX or a benchmark's stand-in for one.
//!
//! The rings and their doorbell records are the program's memory, and it may write anything there.
//! So each end copies what it reads, checks the copy, and keeps every access within its ring.

mod cq;
mod memory;
mod rq;
mod sq;

pub use cq::CompletionQueue;
pub use memory::Memory;
pub use rq::{RECEIVE_SEGMENTS, ReceiveQueue};
pub use sq::{Malformed, Segment, SendQueue, Work, Wqe};
