//! Where a ring lies in memory.

use core::fmt;
use core::ptr::NonNull;

#[cfg(feature = "std")]
use ib_sys::Mapping;

use super::index::SharedIndex;
use crate::rarely;

/// Why a ring could not be read or written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum RingError {
    /// Every slot is taken.
    Full,
    /// The shared memory holds this index, which is past the last slot.
    BadIndex(u32),
    /// An entry has this many scatter entries, more than a slot holds.
    TooManySges(usize),
    /// The geometry is misaligned, or does not fit this many bytes.
    BadGeometry(usize),
}

impl RingError {
    /// Its text, and the number that goes in place of a `{}`.
    pub(crate) fn describe(self) -> (&'static str, u64) {
        match self {
            Self::Full => ("the ring is full", 0),
            Self::BadIndex(index) => ("the ring holds index {}, past its last slot", index.into()),
            Self::TooManySges(count) => ("{} scatter entries do not fit a slot", count as u64),
            Self::BadGeometry(size) => ("the ring is misaligned or passes {} bytes", size as u64),
        }
    }
}

impl fmt::Display for RingError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (text, number) = self.describe();
        match text.split_once("{}") {
            Some((before, after)) => write!(f, "{before}{number}{after}"),
            None => f.write_str(text),
        }
    }
}

impl core::error::Error for RingError {}

/// Where the parts of a ring lie, in bytes from its start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Geometry {
    /// The offset of the producer's index.
    pub head: usize,
    /// The offset of the consumer's index.
    pub tail: usize,
    /// The offset of slot 0.
    pub first_slot: usize,
    /// The distance from one slot to the next.
    pub stride: usize,
    /// The number of slots, which is one more than the ring can hold.
    pub slots: u32,
}

impl Geometry {
    /// The size of the whole ring in bytes, unless that overflows.
    pub fn size(&self) -> Option<usize> {
        self.stride.checked_mul(self.slots as usize)?.checked_add(self.first_slot)
    }

    /// Whether it is aligned as a [`Ring`] needs, has a slot, and fits `size` bytes.
    pub fn fits(&self, size: usize) -> bool {
        let index_fits = |offset: usize| offset.is_multiple_of(4) && offset < self.first_slot;
        self.slots > 0
            && index_fits(self.head)
            && index_fits(self.tail)
            && self.first_slot.is_multiple_of(8)
            && self.stride.is_multiple_of(8)
            && self.size().is_some_and(|needed| needed <= size)
    }
}

/// Where one end stands, so that it can be put down and taken up again, even by another process.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cursor {
    /// The end's own index.
    pub own: u32,
    /// The other end's index as it was last seen. `u32::MAX` if it is not known.
    pub seen: u32,
}

/// A ring at a place in memory, from which to make one end.
///
/// ```
/// use ib_provider::Mapping;
/// use ib_provider::ring::{Geometry, Ring};
///
/// let geometry = Geometry { head: 0, tail: 4, first_slot: 8, stride: 64, slots: 32 };
/// assert_eq!(Ring::new(Mapping::anonymous(4096)?, geometry)?.capacity(), 31);
/// assert!(Ring::new(Mapping::anonymous(1024)?, geometry).is_err());
/// # Ok::<(), ib_provider::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Ring {
    head: NonNull<SharedIndex>,
    tail: NonNull<SharedIndex>,
    pub(super) slots: Array,
    #[cfg(feature = "std")]
    _memory: Option<Mapping>,
}

// SAFETY: the indices are atomics, and the ring's protocol gives each slot to one end at a time,
// whichever thread that end is on.
unsafe impl Send for Ring {}
// SAFETY: a shared reference reaches only the atomic indices. Slots are reached only through an
// end, and making one is unsafe.
unsafe impl Sync for Ring {}

impl Ring {
    /// The ring in `memory`, which it keeps mapped.
    ///
    /// # Errors
    ///
    /// [`BadGeometry`](RingError::BadGeometry) unless the geometry [fits](Geometry::fits) the
    /// memory.
    #[cfg(feature = "std")]
    pub fn new(memory: Mapping, geometry: Geometry) -> Result<Self, RingError> {
        if !geometry.fits(memory.size()) {
            return Err(RingError::BadGeometry(memory.size()));
        }
        // SAFETY: a mapping is page-aligned, the geometry fits it, and the ring keeps it.
        let ring = unsafe { Self::at(memory.start(), geometry) };
        Ok(Self { _memory: Some(memory), ..ring })
    }

    /// The ring at `start`, in memory that the caller keeps.
    ///
    /// # Safety
    ///
    /// `start` must be aligned to 8 and valid for [`Geometry::size`] initialised bytes for as long
    /// as the ring is used. The geometry must [fit](Geometry::fits) them.
    #[inline(always)]
    pub unsafe fn at(start: NonNull<u8>, geometry: Geometry) -> Self {
        // SAFETY: the caller promises that all three offsets lie within the memory.
        let at = |offset| unsafe { start.add(offset) };
        Self {
            head: at(geometry.head).cast(),
            tail: at(geometry.tail).cast(),
            slots: Array {
                first: at(geometry.first_slot),
                stride: geometry.stride,
                count: geometry.slots,
            },
            #[cfg(feature = "std")]
            _memory: None,
        }
    }

    /// How many entries the ring can hold.
    #[inline]
    pub fn capacity(&self) -> u32 {
        self.slots.count - 1
    }

    /// The size of a slot in bytes.
    #[inline]
    pub fn stride(&self) -> usize {
        self.slots.stride
    }

    /// Where slot `index` would be if the ring had no end: an address to prefetch, not to follow.
    #[inline]
    pub fn address_of(&self, index: usize) -> usize {
        self.slots.first.addr().get().wrapping_add(index.wrapping_mul(self.slots.stride))
    }

    #[inline]
    pub(super) fn head(&self) -> &SharedIndex {
        // SAFETY: both constructors make this an aligned word in live memory.
        unsafe { self.head.as_ref() }
    }

    #[inline]
    pub(super) fn tail(&self) -> &SharedIndex {
        // SAFETY: as for `head`.
        unsafe { self.tail.as_ref() }
    }

    #[inline(always)]
    pub(super) fn checked(&self, index: u32) -> Result<u32, RingError> {
        if index < self.slots.count {
            Ok(index)
        } else {
            rarely();
            Err(RingError::BadIndex(index))
        }
    }
}

/// A ring's slots. A reader takes a copy, which can stay in registers while shared memory is written.
#[derive(Clone, Copy, Debug)]
pub(super) struct Array {
    pub(super) first: NonNull<u8>,
    pub(super) stride: usize,
    pub(super) count: u32,
}

impl Array {
    /// `index` must not be above `count`.
    #[inline]
    pub(super) fn wrapped(self, index: u32) -> u32 {
        if index == self.count {
            rarely();
            0
        } else {
            index
        }
    }

    /// `index` must have come from `checked` or `wrapped`.
    #[inline]
    pub(super) fn at(self, index: u32) -> NonNull<u8> {
        // SAFETY: the index is below `count`, and that many slots lie within the memory.
        unsafe { self.first.add(index as usize * self.stride) }
    }
}
