//! A ConnectX's rings.

mod device;
mod ring;

pub(crate) use device::Device;
pub(crate) use ring::Rings;
