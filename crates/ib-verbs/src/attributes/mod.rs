//! The plain values that describe devices, paths and queue pairs.

mod address;
mod device;
mod options;
mod qp;

pub use address::{GlobalRoute, Grh, Path, QpAddress, RemoteBuffer};
pub use device::{DeviceAttributes, GidEntry, GidKind, PortAttributes};
pub use options::QpOptions;
pub use qp::{Capacity, QpChange, QpStatus, SrqStatus};
