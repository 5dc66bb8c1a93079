//! The completion ring, which the device writes and the program reads.

use ib_provider::ring::{Consumer, Cursor, Geometry, Producer, Ring, RingError};
use ib_uverbs::abi::Wc;

use crate::layout;

/// The layout of a ring for `entries` completions.
#[inline]
#[doc(alias = "ipath_cq_wc", alias = "rvt_cq_wc")]
pub const fn geometry(entries: u32) -> Geometry {
    layout::geometry(entries, size_of::<Wc>())
}

/// Both ends of a new ring for `entries` completions, in private memory.
///
/// # Errors
///
/// [`InvalidInput`](crate::ErrorKind::InvalidInput) if the ring overflows the address space,
/// [`Protocol`](crate::ErrorKind::Protocol) for `u32::MAX` entries, and `ENOMEM` if it cannot be mapped.
#[cfg(feature = "std")]
pub fn pair(entries: u32) -> ib_provider::Result<(Writer, Reader)> {
    let ring = layout::private(geometry(entries))?;
    // SAFETY: the ring has this geometry, and these are its only two ends.
    Ok(unsafe { (Writer::new(ring.clone())?, Reader::new(ring)?) })
}

/// The program's end.
///
/// ```
/// use ipath::Wc;
///
/// let (mut device, mut program) = ipath::cq::pair(4)?;
/// device.push(&[7, 8, 9].map(|wr_id| Wc { wr_id, ..Wc::default() }))?;
/// let mut wcs = [Wc::default(); 2];
/// assert_eq!(program.poll_into(&mut wcs)?, 2);
/// assert_eq!((wcs[1].wr_id, program.waiting()?), (8, 1));
/// # Ok::<(), ipath::Error>(())
/// ```
#[derive(Debug)]
#[doc(alias = "ipath_cq")]
pub struct Reader(Consumer);

impl Reader {
    /// Takes up the reading end of `ring`.
    ///
    /// # Errors
    ///
    /// [`RingError::BadIndex`] if the shared memory holds an index past the last slot.
    ///
    /// # Safety
    ///
    /// The ring must have a [`geometry`] of this module's, and [`Consumer::new`]'s terms hold.
    #[inline]
    pub unsafe fn new(ring: Ring) -> Result<Self, RingError> {
        // SAFETY: the contract is the same.
        unsafe { Consumer::new(ring) }.map(Self)
    }

    /// Shows `each` up to `max` completions where they lie, and frees them with one store, or
    /// two across the ring's end.
    ///
    /// # Errors
    ///
    /// [`RingError::BadIndex`] if the shared memory holds an index past the last slot.
    #[inline]
    #[doc(alias = "ipath_poll_cq")]
    pub fn poll(&mut self, max: usize, mut each: impl FnMut(&Wc)) -> Result<usize, RingError> {
        let mut count = 0;
        loop {
            let mut batch = self.0.batch(max - count)?;
            while let Some(slot) = batch.advance() {
                count += 1;
                // SAFETY: it holds a `Wc`, which the writer leaves alone until the batch is dropped.
                each(unsafe { slot.cast().as_ref() });
            }
            drop(batch);
            if count == max || self.0.is_drained() {
                return Ok(count);
            }
        }
    }

    /// Copies completions to the front of `out`, and counts them.
    ///
    /// # Errors
    ///
    /// As [`poll`](Self::poll).
    #[inline]
    pub fn poll_into(&mut self, out: &mut [Wc]) -> Result<usize, RingError> {
        let mut next = 0;
        self.poll(out.len(), |wc| {
            out[next] = *wc;
            next += 1;
        })
    }

    /// How many completions are waiting.
    ///
    /// # Errors
    ///
    /// [`RingError::BadIndex`] if the shared memory holds an index past the last slot.
    pub fn waiting(&mut self) -> Result<u32, RingError> {
        self.0.waiting()
    }
}

#[cfg(feature = "std")]
impl From<Reader> for ib_provider::Completions {
    fn from(reader: Reader) -> Self {
        Self::ring(reader.0)
    }
}

/// The device's end.
///
/// ```
/// use ipath::{RingError, Wc};
///
/// let (mut device, mut program) = ipath::cq::pair(1)?;
/// device.stage(&Wc::default())?;
/// assert_eq!(program.waiting()?, 0);
/// device.publish();
/// assert_eq!(program.waiting()?, 1);
/// assert_eq!(device.stage(&Wc::default()), Err(RingError::Full));
/// # Ok::<(), ipath::Error>(())
/// ```
#[derive(Debug)]
pub struct Writer(Producer);

impl Writer {
    /// Takes up the writing end of `ring`.
    ///
    /// # Errors
    ///
    /// [`RingError::BadIndex`] if the shared memory holds an index past the last slot.
    ///
    /// # Safety
    ///
    /// The ring must have a [`geometry`] of this module's, and [`Producer::new`]'s terms hold.
    #[inline]
    pub unsafe fn new(ring: Ring) -> Result<Self, RingError> {
        // SAFETY: the contract is the same.
        unsafe { Producer::new(ring) }.map(Self)
    }

    /// Takes it up at an earlier [`cursor`](Self::cursor), as a device of several processes must.
    ///
    /// # Safety
    ///
    /// As for [`new`](Self::new) and [`Producer::resume`].
    #[inline(always)]
    pub unsafe fn resume(ring: Ring, cursor: Cursor) -> Self {
        // SAFETY: the contract is the same.
        Self(unsafe { Producer::resume(ring, cursor) })
    }

    /// Where it stands.
    #[inline(always)]
    pub fn cursor(&self) -> Cursor {
        self.0.cursor()
    }

    /// The ring itself.
    #[inline(always)]
    pub fn ring(&self) -> &Ring {
        self.0.ring()
    }

    /// Writes a CQE into the next slot, where the program does not see it yet.
    ///
    /// # Errors
    ///
    /// [`RingError::Full`] if no slot is free, and [`RingError::BadIndex`] if the shared memory
    /// holds an index past the last slot.
    #[inline(always)]
    pub fn stage(&mut self, wc: &Wc) -> Result<(), RingError> {
        let slot = self.0.claim()?;
        // SAFETY: the slot is free, aligned to 8 and the size of a completion.
        unsafe { slot.cast().write(*wc) };
        Ok(())
    }

    /// Shows the program every CQE staged so far, with one store.
    #[inline(always)]
    pub fn publish(&self) {
        self.0.publish();
    }

    /// Stages as many of `wcs` as fit, publishes them, and counts them.
    ///
    /// # Errors
    ///
    /// As [`stage`](Self::stage), but only if it can write none.
    #[inline]
    pub fn push(&mut self, wcs: &[Wc]) -> Result<usize, RingError> {
        let Some((first, rest)) = wcs.split_first() else { return Ok(0) };
        self.stage(first)?;
        let count = 1 + rest.iter().take_while(|wc| self.stage(wc).is_ok()).count();
        self.publish();
        Ok(count)
    }
}
