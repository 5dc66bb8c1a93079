//! The two ends of a ring of slots in shared memory.
//!
//! A provider that describes its ring here gets an inlined poll and receive path in the safe
//! objects. Two `u32` indices count slots and wrap to zero after the last. The producer owns the
//! head and the consumer the tail; they are equal when the ring is empty, so one slot stays unused.
//!
//! Each end keeps its own index and its last sight of the other's, so the shared cache line is
//! written once a batch. Every index read from the ring is checked before it is used.

use std::fmt;
use std::ptr::NonNull;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::abi::{Sge, Wc};
use crate::provider::Mapping;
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
            RingError::BadIndex(index) => (
                ErrorKind::Protocol,
                "the ring holds index {}, past its last slot",
                index.into(),
            ),
            RingError::TooManySges(count) => (
                ErrorKind::InvalidInput,
                "{} scatter entries do not fit a slot",
                count as u64,
            ),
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
        self.stride
            .checked_mul(self.slots as usize)?
            .checked_add(self.first_slot)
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
    head: NonNull<AtomicU32>,
    tail: NonNull<AtomicU32>,
    first_slot: NonNull<u8>,
    stride: usize,
    slots: u32,
    _memory: Option<Mapping>,
}

// SAFETY: the indices are atomics, and the ring's protocol gives each slot to one end at a time,
// whichever thread that end is on.
unsafe impl Send for Ring {}
// SAFETY: a shared reference reaches only the atomic indices.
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
        Ok(Self {
            _memory: Some(memory),
            ..ring
        })
    }

    /// The ring at `start`, in memory that the caller keeps.
    ///
    /// # Safety
    ///
    /// `start` must be aligned to 8 and valid for [`Geometry::size`] initialised bytes for as long
    /// as the ring is used. The indices must be aligned to 4 and lie before the slots, the slots
    /// must be aligned to 8, and there must be at least one.
    #[inline]
    pub unsafe fn at(start: NonNull<u8>, geometry: Geometry) -> Self {
        // SAFETY: the caller promises that all three offsets lie within the memory.
        let at = |offset| unsafe { start.add(offset) };
        Self {
            head: at(geometry.head).cast(),
            tail: at(geometry.tail).cast(),
            first_slot: at(geometry.first_slot),
            stride: geometry.stride,
            slots: geometry.slots,
            _memory: None,
        }
    }

    /// How many entries the ring can hold.
    #[inline]
    pub fn capacity(&self) -> u32 {
        self.slots - 1
    }

    /// The size of a slot in bytes.
    #[inline]
    pub fn stride(&self) -> usize {
        self.stride
    }

    #[inline]
    fn head(&self) -> &AtomicU32 {
        // SAFETY: both constructors make this an aligned word in live memory.
        unsafe { self.head.as_ref() }
    }

    #[inline]
    fn tail(&self) -> &AtomicU32 {
        // SAFETY: as for `head`.
        unsafe { self.tail.as_ref() }
    }

    #[inline]
    fn checked(&self, index: u32) -> Result<u32, RingError> {
        if index < self.slots {
            Ok(index)
        } else {
            Err(RingError::BadIndex(index))
        }
    }

    #[inline]
    fn after(&self, index: u32) -> u32 {
        if index + 1 == self.slots {
            0
        } else {
            index + 1
        }
    }

    /// `index` must have come from `checked` or `after`.
    #[inline]
    fn slot(&self, index: u32) -> NonNull<u8> {
        // SAFETY: the index is below `slots`, and that many slots lie within the memory.
        unsafe { self.first_slot.add(index as usize * self.stride) }
    }
}

/// The end that fills slots.
#[derive(Debug)]
pub struct Producer {
    ring: Ring,
    head: u32,
    tail: u32,
}

impl Producer {
    /// Takes up the producing end where the ring's indices stand.
    ///
    /// # Safety
    ///
    /// While this end is in use nothing else may produce into the ring, and the consumer may read
    /// only the slots from its tail up to the head. Whatever the consumer does with an entry, such
    /// as writing to an address in it, is the caller's to justify.
    #[inline]
    pub unsafe fn new(ring: Ring) -> Result<Self, RingError> {
        let mut producer = Self {
            ring,
            head: 0,
            tail: 0,
        };
        producer.reload()?;
        Ok(producer)
    }

    /// Reads both indices again, after the device has reset the ring.
    #[inline]
    pub(crate) fn reload(&mut self) -> Result<(), RingError> {
        self.head = self.ring.checked(self.ring.head().load(Relaxed))?;
        // Pairs with the consumer's release of the tail: it has finished with the slots before it.
        self.tail = self.ring.checked(self.ring.tail().load(Acquire))?;
        Ok(())
    }

    /// The ring itself.
    #[inline]
    pub fn ring(&self) -> &Ring {
        &self.ring
    }

    /// The head as the next [`publish`](Self::publish) will store it.
    #[inline]
    pub fn position(&self) -> u32 {
        self.head
    }

    /// Takes the next free slot, which is the caller's to write until it is published.
    #[inline]
    pub fn claim(&mut self) -> Result<NonNull<u8>, RingError> {
        let next = self.ring.after(self.head);
        if next == self.tail {
            // Pairs with the consumer's release of the tail, as in `reload`.
            self.tail = self.ring.checked(self.ring.tail().load(Acquire))?;
            if next == self.tail {
                return Err(RingError::Full);
            }
        }
        Ok(self.ring.slot(std::mem::replace(&mut self.head, next)))
    }

    /// Claims a slot and writes a receive to it: the id at 0, a one-byte count at 8, and the
    /// scatter entries from 16.
    #[inline]
    pub fn stage_receive(&mut self, id: u64, sges: &[Sge]) -> Result<(), RingError> {
        let count = sges.len();
        if count > usize::from(u8::MAX) || (1 + count) * size_of::<Sge>() > self.ring.stride {
            return Err(RingError::TooManySges(count));
        }
        let slot = self.claim()?;
        // SAFETY: the slot is claimed and aligned to 8, and the check above shows that it holds
        // 16 bytes and `count` entries.
        unsafe {
            slot.cast().write([id, (count as u64).to_le()]);
            // A loop, because a call to `memcpy` costs more than the few entries that it would move.
            for (n, sge) in sges.iter().enumerate() {
                slot.cast::<[u64; 2]>()
                    .add(1 + n)
                    .write_volatile(zerocopy::transmute!(*sge));
            }
        }
        Ok(())
    }

    /// Claims a slot and writes a completion to it.
    ///
    /// # Panics
    ///
    /// If the ring's slots are smaller than a completion.
    #[inline]
    pub fn stage_completion(&mut self, wc: &Wc) -> Result<(), RingError> {
        assert!(
            self.ring.stride >= size_of::<Wc>(),
            "a slot must hold a completion"
        );
        // SAFETY: the slot is claimed, aligned to 8 and large enough.
        self.claim().map(|slot| unsafe { slot.cast().write(*wc) })
    }

    /// Shows the consumer every slot claimed so far.
    #[inline]
    pub fn publish(&self) {
        // Pairs with the consumer's acquire of the head: it then sees the slots' contents.
        self.ring.head().store(self.head, Release);
    }
}

/// The end that empties slots.
#[derive(Debug)]
pub struct Consumer {
    ring: Ring,
    head: u32,
    tail: u32,
}

impl Consumer {
    /// Takes up the consuming end where the ring's indices stand.
    ///
    /// # Safety
    ///
    /// While this end is in use nothing else may consume from the ring, and the producer may write
    /// only to the slots from its head up to the tail.
    #[inline]
    pub unsafe fn new(ring: Ring) -> Result<Self, RingError> {
        let tail = ring.checked(ring.tail().load(Relaxed))?;
        Ok(Self {
            ring,
            head: tail,
            tail,
        })
    }

    /// The ring itself.
    #[inline]
    pub fn ring(&self) -> &Ring {
        &self.ring
    }

    /// Starts to read. The batch covers everything published by now; with `wanted` at 1 it may
    /// cover only what was seen before, which saves a look at the shared index.
    #[inline]
    pub fn batch(&mut self, wanted: usize) -> Result<Batch<'_>, RingError> {
        if wanted > 1 || self.head == self.tail {
            // Pairs with the producer's release of the head: the slots before it are written.
            self.head = self.ring.checked(self.ring.head().load(Acquire))?;
        }
        Ok(Batch {
            head: self.head,
            tail: self.tail,
            consumer: self,
        })
    }
}

/// Published slots, read in place. Dropping the batch gives the ones passed back to the producer.
#[derive(Debug)]
pub struct Batch<'a> {
    consumer: &'a mut Consumer,
    head: u32,
    tail: u32,
}

impl Batch<'_> {
    /// The oldest slot not yet passed. It is the caller's to read until the batch is dropped.
    #[inline]
    pub fn peek(&self) -> Option<NonNull<u8>> {
        (self.tail != self.head).then(|| self.consumer.ring.slot(self.tail))
    }

    /// Passes the slot that [`peek`](Self::peek) shows, if there is one.
    #[inline]
    pub fn advance(&mut self) {
        if self.tail != self.head {
            self.tail = self.consumer.ring.after(self.tail);
        }
    }

    /// The tail as it will be once the slot that [`peek`](Self::peek) shows has been passed.
    #[inline]
    pub fn next_position(&self) -> u32 {
        self.consumer.ring.after(self.tail)
    }

    /// How many slots are left.
    #[inline]
    pub fn remaining(&self) -> u32 {
        let wrap = if self.head < self.tail {
            self.consumer.ring.slots
        } else {
            0
        };
        self.head.wrapping_sub(self.tail).wrapping_add(wrap)
    }
}

impl Drop for Batch<'_> {
    #[inline]
    fn drop(&mut self) {
        if self.consumer.tail != self.tail {
            self.consumer.tail = self.tail;
            // Pairs with the producer's acquire of the tail: it may then overwrite the slots.
            self.consumer.ring.tail().store(self.tail, Release);
        }
    }
}
