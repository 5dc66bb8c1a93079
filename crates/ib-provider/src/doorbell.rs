//! Doorbell registers.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use ib_sys::Mapping;

use crate::{Error, Result, barrier};

/// A 64-bit register in a page that the adapter has let the process map.
///
/// ```
/// use ib_provider::{Doorbell, Mapping};
///
/// let page = Mapping::anonymous(4096)?; // A driver has this from `Client::map`.
/// let doorbell = Doorbell::new(page.clone(), 0x20)?;
/// // SAFETY: no adapter is behind this page, and the register lies within it.
/// unsafe {
///     doorbell.ring(5u64.to_be_bytes());
///     assert_eq!(page.start().add(0x27).read(), 5);
/// }
/// # Ok::<(), ib_provider::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Doorbell {
    page: Mapping,
    offset: usize,
}

impl Doorbell {
    /// The register at `offset` of `page`.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) unless `offset` is a multiple of 8 and the
    /// register lies within the page.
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
