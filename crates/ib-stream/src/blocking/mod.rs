//! Streams and listeners for threads and for event loops, after `std::net`.

mod halves;
mod listener;
mod stream;

pub use self::halves::{OwnedReadHalf, OwnedWriteHalf};
pub use self::listener::RdmaListener;
pub use self::stream::RdmaStream;
