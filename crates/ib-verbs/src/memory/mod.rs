//! Registered memory that is owned, so that safe code cannot race with the device.

mod buffer;
mod exposed;
mod exposed_bytes;
mod grant;
mod region;

pub use buffer::Buffer;
pub(crate) use buffer::{MAX_MESSAGE, PostedBuffer};
pub(crate) use exposed::nothing_to_open;
pub use exposed::{RemoteReadable, RemoteWritable};
pub use exposed_bytes::ExposedBytes;
pub(crate) use grant::register_part;
pub use grant::{Grant, WindowMemory};
