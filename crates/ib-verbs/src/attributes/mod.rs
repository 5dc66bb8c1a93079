//! The plain values that describe devices, paths and queue pairs.

mod address;
mod arrival;
mod device;
mod options;
mod path;
mod qp;

pub use address::{QpAddress, RemoteBuffer};
pub(crate) use arrival::Arrival;
pub(crate) use device::is_link_local;
pub use device::{DeviceAttributes, GidEntry, GidKind, GidOwner, PortAttributes};
pub use options::QpOptions;
pub use path::{GlobalRoute, Grh, Path};
pub use qp::{Capacity, QpChange, QpStatus, SrqStatus};
