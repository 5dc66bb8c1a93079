//! The plain values that describe devices, paths and queue pairs.

mod address;
mod arrival;
mod device;
mod gid_kind;
mod path;
mod qp;

pub use address::{QpAddress, RemoteBuffer};
pub use arrival::Origin;
pub use device::{DeviceAttributes, GidEntry, GidOwner, PortAttributes};
pub use gid_kind::GidKind;
pub use ib_types::Grh;
pub use path::{GlobalRoute, Path};
pub use qp::{Capacity, QpChange, QpStatus, SrqStatus};
