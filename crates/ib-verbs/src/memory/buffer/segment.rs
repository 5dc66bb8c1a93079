//! One link of a buffer's chain.

use std::num::NonZeroUsize;
use std::ptr::NonNull;
use std::sync::Arc;

use super::{Buffer, MAX_MESSAGE};
use crate::abi::Sge;
use crate::memory::region::Region;
use crate::pd::PdId;

/// The only owner of `capacity` initialised bytes, which lie within `region`.
///
/// A post reads one for each buffer, so it is kept to the 56 bytes that take a cache line of the heap.
pub(super) struct Segment {
    /// The entry for the whole capacity, ready to be posted. Its address is that of the first byte.
    whole: Sge,
    /// The id of the region's domain, plus 1 if a buffer is chained, so that one comparison tests
    /// both. An id is an even number.
    home: usize,
    capacity: usize,
    /// Replaced only through [`link`](Self::link).
    pub(super) next: Buffer,
    pub(super) region: Arc<Region>,
}

impl Segment {
    /// # Safety
    ///
    /// The `capacity` bytes from `start` must be initialised, lie within `region`, and have no
    /// other owner.
    pub(super) unsafe fn new(region: Arc<Region>, start: NonNull<u8>, capacity: usize) -> Self {
        let addr = start.as_ptr().expose_provenance() as u64;
        let whole = Sge { addr, length: clamp(capacity), lkey: region.lkey() };
        Self { whole, home: region.pd.id().get(), capacity, next: Buffer::default(), region }
    }

    #[inline]
    pub(super) fn start(&self) -> NonNull<u8> {
        // SAFETY: `new` took the address from a pointer that is not null.
        NonNull::with_exposed_provenance(unsafe {
            NonZeroUsize::new_unchecked(self.whole.addr as usize)
        })
    }

    #[inline]
    pub(super) fn capacity(&self) -> usize {
        self.capacity
    }

    /// The entry for the whole capacity.
    #[inline]
    pub(super) fn whole(&self) -> &Sge {
        &self.whole
    }

    /// The entry for the first `len` bytes, which must be within the capacity.
    #[inline]
    pub(super) fn sge(&self, len: usize) -> Sge {
        Sge { length: clamp(len), ..self.whole }
    }

    #[inline]
    pub(super) fn is_in(&self, pd: PdId) -> bool {
        self.home & !1 == pd.get()
    }

    /// Whether it is of `pd`, and nothing is chained to it.
    #[inline]
    pub(super) fn is_sole_in(&self, pd: PdId) -> bool {
        self.home == pd.get()
    }

    /// Replaces what is chained to it.
    #[inline]
    pub(super) fn link(&mut self, next: Buffer) -> Buffer {
        self.home = self.home & !1 | usize::from(next.has_segment());
        std::mem::replace(&mut self.next, next)
    }

    /// Keeps the first `at` bytes, and returns the rest.
    pub(super) fn split_off(&mut self, at: usize) -> Self {
        let rest = self.capacity.checked_sub(at).expect("a buffer is split within its capacity");
        (self.capacity, self.whole) = (at, self.sge(at));
        // SAFETY: the rest of the bytes were this segment's until just now.
        unsafe { Self::new(self.region.clone(), self.start().add(at), rest) }
    }
}

#[inline]
fn clamp(len: usize) -> u32 {
    len.min(MAX_MESSAGE) as u32
}
