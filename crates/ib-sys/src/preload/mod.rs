//! What it takes for `LD_PRELOAD` to put an object into a program.
//!
//! Nothing here allocates or takes a lock, so it may be called between `vfork` and `exec`.

mod environment;
mod program;

pub use environment::{Entry, entries};
pub use program::{Obstacle, Program};
