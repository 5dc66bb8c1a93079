//! A ring and its doorbell record, in the program's memory.

use core::ptr::NonNull;
use core::sync::atomic::{AtomicU32, Ordering};

use zerocopy::FromBytes;

/// Where a ring and its doorbell record are.
#[derive(Debug)]
pub struct Memory {
    ring: NonNull<u8>,
    len: usize,
    record: NonNull<[AtomicU32; 2]>,
}

// SAFETY: whoever made it has said that the memory is there for it, on whichever thread.
unsafe impl Send for Memory {}

impl Memory {
    /// A ring of `len` bytes.
    ///
    /// # Safety
    ///
    /// While it is in use, those bytes and the record's 8 must be readable, and for a CQ writable
    /// too. The record must be aligned to 4. No reference to any of them may be live.
    pub unsafe fn new(ring: NonNull<u8>, len: usize, record: NonNull<u8>) -> Self {
        Self { ring, len, record: record.cast() }
    }

    pub(super) fn len(&self) -> usize {
        self.len
    }

    /// The address of `len` bytes at `offset`. It panics unless they lie in the ring.
    pub(super) fn at(&self, offset: usize, len: usize) -> NonNull<u8> {
        assert!(offset <= self.len && len <= self.len - offset);
        // SAFETY: the offset lies within the ring.
        unsafe { self.ring.add(offset) }
    }

    pub(super) fn read<T: FromBytes>(&self, offset: usize) -> T {
        // SAFETY: `at` has checked the range, and any bytes make a `T`.
        unsafe { self.at(offset, size_of::<T>()).cast().read_unaligned() }
    }

    /// The word at this offset of the record.
    pub(super) fn word(&self, offset: usize) -> &AtomicU32 {
        // SAFETY: the record is aligned and lasts, and is shared only as an adapter shares it.
        unsafe { &self.record.as_ref()[offset / 4] }
    }

    /// Its value. This pairs with the barrier that a program puts before its store there.
    pub(super) fn load(&self, offset: usize) -> u32 {
        u32::from_be(self.word(offset).load(Ordering::Acquire))
    }
}
