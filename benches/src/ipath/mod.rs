//! The ipath rings.

mod device;
mod ring;
mod stand_in;

pub(crate) use device::Device;
#[cfg(stock)]
pub(crate) use device::write;
pub(crate) use ring::Rings;
pub(crate) use stand_in::open;
