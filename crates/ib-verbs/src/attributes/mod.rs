//! The plain values that describe devices, paths and queue pairs.

mod address;
mod device;
mod options;
mod path;
mod qp;

pub use address::{QpAddress, RemoteBuffer};
pub use device::{DeviceAttributes, GidEntry, GidKind, PortAttributes};
pub use options::QpOptions;
pub use path::{GlobalRoute, Grh, Path};
pub use qp::{Capacity, QpChange, QpStatus, SrqStatus};
