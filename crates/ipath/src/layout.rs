//! What the two rings have in common.

use core::mem::offset_of;

use ib_provider::ring::Geometry;
#[cfg(feature = "std")]
use ib_provider::{Error, Mapping, Result, ring::Ring};

use crate::abi::Rwq;

/// Both rings have the same header. With `u32::MAX` entries there are no slots, which no ring accepts.
#[inline]
pub(crate) const fn geometry(entries: u32, stride: usize) -> Geometry {
    Geometry {
        head: offset_of!(Rwq, head),
        tail: offset_of!(Rwq, tail),
        first_slot: size_of::<Rwq>(),
        stride,
        slots: entries.wrapping_add(1),
    }
}

/// The ring of this geometry in the memory that `map` gives for its size.
#[cfg(feature = "std")]
pub(crate) fn ring_in(
    geometry: Geometry,
    map: impl FnOnce(usize) -> Result<Mapping>,
) -> Result<Ring> {
    let size = geometry.size().ok_or(Error::invalid("the ring overflows the address space"))?;
    Ok(Ring::new(map(size)?, geometry)?)
}

/// The ring of this geometry in private memory.
#[cfg(feature = "std")]
pub(crate) fn private(geometry: Geometry) -> Result<Ring> {
    ring_in(geometry, |len| Ok(Mapping::anonymous(len)?))
}
