//! Registered memory that is owned, so that safe code cannot race with the device.

mod buffer;
mod exposed;
mod grant;
mod latch;
mod region;
mod segment;
mod window;

pub use buffer::Buffer;
pub(crate) use buffer::MAX_MESSAGE;
pub use exposed::{RemoteReadable, RemoteWritable};
pub use grant::Grant;
pub use window::{Window, WindowMemory};
