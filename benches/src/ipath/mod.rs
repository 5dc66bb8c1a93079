//! The ipath rings.

mod device;
mod ring;

pub(crate) use device::{device, write};
pub(crate) use ib_bench::stand_in::ipath::Adapter as Device;
pub(crate) use ring::Rings;
