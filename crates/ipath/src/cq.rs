//! The completion ring, which the device writes and the program reads.

use ib_verbs::abi::Wc;
use ib_verbs::provider::Mapping;
use ib_verbs::ring::{Consumer, Geometry, Producer, Ring, RingError};

/// The layout of a ring for `entries` completions.
#[inline]
#[doc(alias = "ipath_cq_wc", alias = "rvt_cq_wc")]
pub const fn geometry(entries: u32) -> Geometry {
    crate::geometry(entries, size_of::<Wc>())
}

/// Both ends of a new ring for `entries` completions, in private memory.
pub fn pair(entries: u32) -> ib_verbs::Result<(Writer, Reader)> {
    let ring = crate::ring_in(geometry(entries), Mapping::anonymous)?;
    // SAFETY: the ring has this geometry, and these are its only two ends.
    Ok(unsafe { (Writer::new(ring.clone())?, Reader::new(ring)?) })
}

/// The program's end.
#[derive(Debug)]
pub struct Reader(Consumer);

impl Reader {
    /// Takes up the reading end of `ring`.
    ///
    /// # Safety
    ///
    /// The ring must have a [`geometry`] of this module's, and [`Consumer::new`]'s terms hold.
    #[inline]
    pub unsafe fn new(ring: Ring) -> Result<Self, RingError> {
        // SAFETY: the contract is the same.
        unsafe { Consumer::new(ring) }.map(Self)
    }

    /// Shows `each` up to `max` completions where they lie, then frees them all with one store.
    #[inline]
    #[doc(alias = "ipath_poll_cq")]
    pub fn poll(&mut self, max: usize, mut each: impl FnMut(&Wc)) -> Result<usize, RingError> {
        let mut batch = self.0.batch(max)?;
        let mut count = 0;
        while count < max && batch.peek().is_some() {
            let stretch = batch.stretch(max - count);
            count += stretch.len();
            // SAFETY: each slot holds a `Wc`, which the writer leaves alone until the batch is dropped.
            stretch.for_each(|slot| each(unsafe { slot.cast().as_ref() }));
        }
        Ok(count)
    }

    /// Copies completions to the front of `out`, and counts them.
    #[inline]
    pub fn poll_into(&mut self, out: &mut [Wc]) -> Result<usize, RingError> {
        let mut next = 0;
        self.poll(out.len(), |wc| {
            out[next] = *wc;
            next += 1;
        })
    }

    /// How many completions are waiting.
    pub fn waiting(&mut self) -> Result<u32, RingError> {
        Ok(self.0.batch(usize::MAX)?.remaining())
    }
}

/// The device's end.
#[derive(Debug)]
pub struct Writer(Producer);

impl Writer {
    /// Takes up the writing end of `ring`.
    ///
    /// # Safety
    ///
    /// The ring must have a [`geometry`] of this module's, and [`Producer::new`]'s terms hold.
    #[inline]
    pub unsafe fn new(ring: Ring) -> Result<Self, RingError> {
        // SAFETY: the contract is the same.
        unsafe { Producer::new(ring) }.map(Self)
    }

    /// Writes as many of `wcs` as fit, publishes them with one store, and counts them.
    /// It fails only if it can write none.
    #[inline]
    pub fn push(&mut self, wcs: &[Wc]) -> Result<usize, RingError> {
        let mut count = 0;
        for wc in wcs {
            match self.0.stage_completion(wc) {
                Ok(()) => count += 1,
                Err(error) if count == 0 => return Err(error),
                Err(_) => break,
            }
        }
        self.0.publish();
        Ok(count)
    }
}
