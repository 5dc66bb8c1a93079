//! Registered memory that is owned, so that safe code cannot race with the device.

mod buffer;
mod exposed;
mod region;

pub use buffer::Buffer;
pub(crate) use buffer::MAX_MESSAGE;
pub use exposed::{RemoteReadable, RemoteWritable};
