//! The receive ring of a queue pair or an SRQ, which the program writes and the device reads.

use std::slice;

use ib_verbs::abi::Sge;
use ib_verbs::abi::rvt::Rwqe;
use ib_verbs::provider::Mapping;
use ib_verbs::raw::RecvRequest;
use ib_verbs::ring::{Batch, Consumer, Geometry, Producer, Ring, RingError};

/// The layout of a ring for `entries` receives of `max_sge` scatter entries each.
#[inline]
#[doc(alias = "ipath_rwq", alias = "rvt_rwq")]
pub const fn geometry(entries: u32, max_sge: u8) -> Geometry {
    crate::geometry(entries, size_of::<Rwqe>() + max_sge as usize * size_of::<Sge>())
}

/// Both ends of a new ring in private memory.
pub fn pair(entries: u32, max_sge: u8) -> ib_verbs::Result<(Writer, Reader)> {
    let ring = crate::ring_in(geometry(entries, max_sge), Mapping::anonymous)?;
    // SAFETY: the ring has this geometry, these are its only two ends, and the reader follows no address.
    Ok(unsafe { (Writer::new(ring.clone())?, Reader::new(ring)?) })
}

/// The program's end.
#[derive(Debug)]
pub struct Writer(Producer);

impl Writer {
    /// Takes up the writing end of `ring`.
    ///
    /// # Safety
    ///
    /// The ring must have a [`geometry`] of this module's, and [`Producer::new`]'s terms hold: a
    /// device at the other end will write to whatever memory is posted.
    #[inline]
    pub unsafe fn new(ring: Ring) -> Result<Self, RingError> {
        // SAFETY: the contract is the same.
        unsafe { Producer::new(ring) }.map(Self)
    }

    /// Posts one receive.
    #[inline]
    #[doc(alias = "ipath_post_recv", alias = "ipath_post_srq_recv")]
    pub fn post(&mut self, id: u64, sges: &[Sge]) -> Result<(), RingError> {
        self.0.post_receive(id, sges)
    }

    /// Posts as many of `requests` as it can, publishes them with one store, and counts them.
    /// It fails only if it can post none.
    #[inline]
    pub fn post_batch(&mut self, requests: &[RecvRequest<'_>]) -> Result<usize, RingError> {
        match self.0.post_receives(requests) {
            (0, Err(error)) => Err(error),
            (count, _) => Ok(count),
        }
    }
}

/// The device's end.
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

    /// Shows `each` up to `max` receives where they lie, then frees them all with one store.
    #[inline]
    pub fn take(
        &mut self,
        max: usize,
        mut each: impl FnMut(RecvRequest<'_>),
    ) -> Result<usize, RingError> {
        let stride = self.0.ring().stride();
        let mut batch = self.0.batch(max)?;
        for count in 0..max {
            // SAFETY: the request is used up before the batch is dropped.
            let Some(request) = unsafe { read(&batch, stride) }? else {
                return Ok(count);
            };
            batch.advance();
            each(request);
        }
        Ok(max)
    }

    /// How many receives are waiting.
    #[inline]
    pub fn waiting(&mut self) -> Result<u32, RingError> {
        Ok(self.0.batch(usize::MAX)?.remaining())
    }
}

/// Reads the receive at the front of `batch`.
///
/// # Safety
///
/// `stride` must be the ring's, and the result must be gone before the slot is freed.
#[inline]
unsafe fn read<'a>(batch: &Batch<'_>, stride: usize) -> Result<Option<RecvRequest<'a>>, RingError> {
    let Some(slot) = batch.peek().map(|slot| slot.cast::<Rwqe>()) else {
        return Ok(None);
    };
    // SAFETY: a slot begins with this record. The read is volatile so that the count which is
    // checked is the one that is used.
    let (id, count) = unsafe {
        ((*slot.as_ptr()).wr_id, usize::from((&raw const (*slot.as_ptr()).num_sge).read_volatile()))
    };
    if size_of::<Rwqe>() + count * size_of::<Sge>() > stride {
        return Err(RingError::TooManySges(count));
    }
    // SAFETY: the check shows that the entries lie within the slot, which the writer leaves alone.
    let sges = unsafe { slice::from_raw_parts(slot.add(1).cast().as_ptr(), count) };
    Ok(Some(RecvRequest { id, sges }))
}
