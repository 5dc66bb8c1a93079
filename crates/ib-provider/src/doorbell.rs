//! Doorbell registers.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use ib_sys::Mapping;

use crate::{Error, Result, barrier};

/// A 64-bit register in a page that the adapter has let the process map.
#[derive(Clone, Debug)]
pub struct Doorbell {
    page: Mapping,
    offset: usize,
}

impl Doorbell {
    /// The register at `offset` of `page`. It must be aligned to 8, and lie within the page.
    pub fn new(page: Mapping, offset: usize) -> Result<Self> {
        if !offset.is_multiple_of(8) || offset.saturating_add(8) > page.size() {
            let text = "there is no doorbell at offset {} of {} bytes";
            return Err(Error::out_of_bounds(text, offset, page.size()));
        }
        Ok(Self { page, offset })
    }

    /// Stores `word` in one access, after all earlier stores, and sends it on its way at once.
    ///
    /// # Safety
    ///
    /// Whatever the adapter then does, such as carrying out WQEs, is the caller's to justify.
    #[inline]
    pub unsafe fn ring(&self, word: [u8; 8]) {
        barrier::flush_writes();
        // SAFETY: `new` has checked the range and the alignment, and the page is kept.
        let register = unsafe { self.page.start().add(self.offset).cast::<AtomicU64>().as_ref() };
        // An atomic is one access on a 32-bit processor too. The barriers keep the compiler from
        // merging it with another.
        register.store(u64::from_ne_bytes(word), Relaxed);
        barrier::flush_writes();
    }
}
