//! Registered memory that is owned, so that safe code cannot race with the device.

mod buffer;
mod exposed;
mod exposed_bytes;
mod grant;
#[cfg(feature = "rdmacore")]
mod ibv;
mod region;
mod shared;

pub use buffer::Buffer;
pub(crate) use buffer::{MAX_MESSAGE, PostedBuffer, foreign};
pub(crate) use exposed::nothing_to_open;
pub use exposed::{RemoteReadable, RemoteWritable};
pub use exposed_bytes::ExposedBytes;
pub(crate) use grant::register_part;
pub use grant::{Grant, WindowMemory};
pub use shared::SharedBuffer;
