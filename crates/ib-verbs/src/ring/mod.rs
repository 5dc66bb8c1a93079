//! The two ends of a ring of slots in shared memory.
//!
//! A provider that describes its ring here gets an inlined poll and receive path in the safe
//! objects. Two `u32` indices count slots and wrap to zero after the last. The producer owns the
//! head and the consumer the tail; they are equal when the ring is empty, so one slot stays unused.
//!
//! Each end keeps its own index and its last sight of the other's, so the shared cache line is
//! written once a batch. Every index read from the ring is checked before it is used.

mod consumer;
mod producer;
mod receives;

use std::fmt;
use std::ptr::NonNull;

pub use self::consumer::{Batch, Consumer, Stretch};
pub use self::producer::Producer;
use crate::abi::Sge;
use crate::provider::Mapping;
use crate::sys::SharedIndex;
use crate::{Error, ErrorKind};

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
}

impl From<RingError> for Error {
    #[cold]
    fn from(error: RingError) -> Self {
        let (kind, text, number) = match error {
            RingError::Full => (ErrorKind::Full, "the ring is full", 0),
            RingError::BadIndex(index) => {
                (ErrorKind::Protocol, "the ring holds index {}, past its last slot", index.into())
            }
            RingError::TooManySges(count) => {
                (ErrorKind::InvalidInput, "{} scatter entries do not fit a slot", count as u64)
            }
        };
        Self::with_numbers(kind, text, [number, 0])
    }
}

impl fmt::Display for RingError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Error::from(*self).fmt(f)
    }
}

impl std::error::Error for RingError {}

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

    fn fits(&self, size: usize) -> bool {
        let index_fits = |offset: usize| offset.is_multiple_of(4) && offset < self.first_slot;
        self.slots > 0
            && index_fits(self.head)
            && index_fits(self.tail)
            && self.first_slot.is_multiple_of(8)
            && self.stride.is_multiple_of(8)
            && self.size().is_some_and(|needed| needed <= size)
    }
}

/// A ring at a place in memory, from which to make one end.
#[derive(Clone, Debug)]
pub struct Ring {
    head: NonNull<SharedIndex>,
    tail: NonNull<SharedIndex>,
    slots: Slots,
    _memory: Option<Mapping>,
}

// SAFETY: the indices are atomics, and the ring's protocol gives each slot to one end at a time,
// whichever thread that end is on.
unsafe impl Send for Ring {}
// SAFETY: a shared reference reaches only the atomic indices. Slots are reached only through an
// end, and making one is unsafe.
unsafe impl Sync for Ring {}

impl Ring {
    /// The ring in `memory`, which it keeps mapped. Fails if the geometry is misaligned or too large.
    pub fn new(memory: Mapping, geometry: Geometry) -> Result<Self, Error> {
        if !geometry.fits(memory.size()) {
            let text = format!("{geometry:?} is no ring in {} bytes", memory.size());
            return Err(Error::new(ErrorKind::Protocol, text));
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
    /// as the ring is used. The indices must be aligned to 4 and lie before the slots, the slots
    /// must be aligned to 8, and there must be at least one.
    #[inline]
    #[doc(hidden)]
    pub unsafe fn at(start: NonNull<u8>, geometry: Geometry) -> Self {
        // SAFETY: the caller promises that all three offsets lie within the memory.
        let at = |offset| unsafe { start.add(offset) };
        Self {
            head: at(geometry.head).cast(),
            tail: at(geometry.tail).cast(),
            slots: Slots {
                first: at(geometry.first_slot),
                stride: geometry.stride,
                count: geometry.slots,
                receive_room: (geometry.stride / size_of::<Sge>()).min(1 + usize::from(u8::MAX)),
            },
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

    #[inline]
    fn head(&self) -> &SharedIndex {
        // SAFETY: both constructors make this an aligned word in live memory.
        unsafe { self.head.as_ref() }
    }

    #[inline]
    fn tail(&self) -> &SharedIndex {
        // SAFETY: as for `head`.
        unsafe { self.tail.as_ref() }
    }

    #[inline]
    fn checked(&self, index: u32) -> Result<u32, RingError> {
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
struct Slots {
    first: NonNull<u8>,
    stride: usize,
    count: u32,
    /// How many 16-byte parts of a receive fit a slot: the header, and up to 255 scatter entries.
    receive_room: usize,
}

impl Slots {
    #[inline]
    fn after(self, index: u32) -> u32 {
        self.wrapped(index + 1)
    }

    /// `index` must not be above `count`.
    #[inline]
    fn wrapped(self, index: u32) -> u32 {
        if index == self.count {
            rarely();
            0
        } else {
            index
        }
    }

    /// `index` must have come from `checked` or `wrapped`.
    #[inline]
    fn at(self, index: u32) -> NonNull<u8> {
        // SAFETY: the index is below `count`, and that many slots lie within the memory.
        unsafe { self.first.add(index as usize * self.stride) }
    }
}

/// Tells the compiler that the branch which calls it is seldom taken.
#[cold]
#[inline]
#[doc(hidden)]
pub fn rarely() {}
