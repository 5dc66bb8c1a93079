//! The receive ring of a queue pair or an SRQ, which the program writes and the device reads.
//!
//! A WQE is an [`Rwqe`] and its scatter entries. There is no doorbell.

use core::ptr::NonNull;
use core::slice;

use ib_provider::ring::{Consumer, Cursor, Geometry, Producer, Ring, RingError};
use ib_provider::{RecvRequest, rarely};
use ib_uverbs::abi::Sge;

use crate::abi::Rwqe;
use crate::layout;

/// The layout of a ring for `entries` receives of `max_sge` scatter entries each.
#[inline]
#[doc(alias = "ipath_rwq", alias = "rvt_rwq")]
pub const fn geometry(entries: u32, max_sge: u8) -> Geometry {
    layout::geometry(entries, size_of::<Rwqe>() + max_sge as usize * size_of::<Sge>())
}

/// How many scatter entries a slot of `ring` holds.
#[inline]
fn max_sge(ring: &Ring) -> usize {
    (ring.stride() - size_of::<Rwqe>()) / size_of::<Sge>()
}

/// Both ends of a new ring in private memory.
///
/// # Errors
///
/// As [`cq::pair`](crate::cq::pair).
#[cfg(feature = "std")]
pub fn pair(entries: u32, max_sge: u8) -> ib_provider::Result<(Writer, Reader)> {
    let ring = layout::private(geometry(entries, max_sge))?;
    // SAFETY: the ring has this geometry, these are its only two ends, and the reader follows no address.
    Ok(unsafe { (Writer::new(ring.clone())?, Reader::new(ring)?) })
}

/// The program's end.
///
/// ```
/// use ipath::{RingError, Sge};
///
/// let (mut program, mut device) = ipath::rq::pair(4, 1)?;
/// let sge = Sge { addr: 0x1000, length: 64, lkey: 7 };
/// program.post(1, &[sge])?;
/// assert_eq!(program.post(2, &[sge, sge]), Err(RingError::TooManySges(2)));
/// assert_eq!(device.waiting()?, 1);
/// # Ok::<(), ipath::Error>(())
/// ```
#[derive(Debug)]
#[doc(alias = "ipath_rq")]
pub struct Writer {
    ring: Producer,
    max_sge: usize,
}

impl Writer {
    /// Takes up the writing end of `ring`.
    ///
    /// # Errors
    ///
    /// [`RingError::BadIndex`] if the shared memory holds an index past the last slot.
    ///
    /// # Safety
    ///
    /// The ring must have a [`geometry`] of this module's, and [`Producer::new`]'s terms hold: a
    /// device at the other end will write to whatever memory is posted.
    #[inline]
    pub unsafe fn new(ring: Ring) -> Result<Self, RingError> {
        // SAFETY: the contract is the same.
        Ok(Self { max_sge: max_sge(&ring), ring: unsafe { Producer::new(ring) }? })
    }

    /// Posts one receive.
    ///
    /// # Errors
    ///
    /// [`RingError::Full`] if no slot is free, [`RingError::TooManySges`] if `sges` do not fit one,
    /// and [`RingError::BadIndex`] if the shared memory holds an index past the last slot.
    #[inline(always)]
    #[doc(alias = "ipath_post_recv", alias = "ipath_post_srq_recv")]
    pub fn post(&mut self, id: u64, sges: &[Sge]) -> Result<(), RingError> {
        if self.try_post(id, sges) {
            return Ok(());
        }
        rarely();
        self.post_until_refused(&[RecvRequest { id, sges }]).1
    }

    /// Posts one receive if that is sure to fit, without a fresh look at the ring.
    #[inline(always)]
    fn try_post(&mut self, id: u64, sges: &[Sge]) -> bool {
        sges.len() <= self.max_sge
            && self.ring.try_push(
                #[inline(always)]
                |slot| {
                    // SAFETY: the slot is free, and holds the entries.
                    unsafe { write(slot, id, sges) };
                    true
                },
            )
    }

    /// Posts one receive whose list is made as it is written, if that is sure to fit without a fresh
    /// look at the ring. It posts nothing if an entry is `None`.
    #[inline(always)]
    pub fn try_post_list(&mut self, id: u64, sges: impl Iterator<Item = Option<Sge>>) -> bool {
        let max_sge = self.max_sge;
        self.ring.try_push(
            #[inline(always)]
            // SAFETY: the slot is free, and holds `max_sge` entries after its header.
            |slot| unsafe {
                let (list, mut count) = (slot.cast::<Rwqe>().add(1).cast::<Sge>(), 0);
                for sge in sges {
                    let Some(sge) = sge.filter(|_| count < max_sge) else { return false };
                    list.add(count).write(sge);
                    count += 1;
                }
                write_header(slot, id, count);
                true
            },
        )
    }

    /// Posts up to `len` receives of one scatter entry, publishes them with one store, and counts them.
    /// `describe` is asked for the id and the entry of each that has a slot, until it gives none.
    #[inline(always)]
    pub fn post_each(
        &mut self,
        len: usize,
        mut describe: impl FnMut(usize) -> Option<(u64, Sge)>,
    ) -> usize {
        if self.max_sge == 0 {
            return 0;
        }
        let (count, _) = self.ring.fill(
            0..len,
            #[inline(always)]
            |item, slot| {
                // SAFETY: the slot is free, and holds an entry.
                describe(item).map(|(id, sge)| unsafe { write(slot, id, &[sge]) }).is_some()
            },
        );
        self.ring.publish();
        count
    }

    /// Posts as many of `requests` as it can, publishes them with one store, and counts them.
    ///
    /// # Errors
    ///
    /// As [`post`](Self::post), but only if it can post none.
    #[inline]
    pub fn post_batch(&mut self, requests: &[RecvRequest<'_>]) -> Result<usize, RingError> {
        match self.post_until_refused(requests) {
            (0, Err(error)) => Err(error),
            (count, _) => Ok(count),
        }
    }

    /// Likewise, and returns why the next one was refused too.
    #[inline(never)]
    pub fn post_until_refused(
        &mut self,
        requests: &[RecvRequest<'_>],
    ) -> (usize, Result<(), RingError>) {
        let max_sge = self.max_sge;
        let (count, outcome) = self.ring.fill(
            requests.iter(),
            #[inline(always)]
            |&RecvRequest { id, sges }, slot| {
                if let ([sge], 1..) = (sges, max_sge) {
                    // SAFETY: the slot is free, and holds an entry.
                    unsafe { write(slot, id, slice::from_ref(sge)) };
                    return true;
                }
                rarely();
                if sges.len() > max_sge {
                    return false;
                }
                // SAFETY: the slot is free, and the check above shows that it holds the entries.
                unsafe { write(slot, id, sges) };
                true
            },
        );
        self.ring.publish();
        let Some(refused) = requests.get(count) else { return (count, Ok(())) };
        rarely();
        (count, outcome.and(Err(RingError::TooManySges(refused.sges.len()))))
    }

    /// Reads the ring's indices again, after the device has reset them.
    ///
    /// # Errors
    ///
    /// [`RingError::BadIndex`] if the shared memory holds an index past the last slot.
    pub fn reload(&mut self) -> Result<(), RingError> {
        self.ring.reload()
    }
}

/// # Safety
///
/// `slot` must be aligned to 8 and writable for a header. `count` must be at most 255.
#[inline(always)]
unsafe fn write_header(slot: NonNull<u8>, id: u64, count: usize) {
    // SAFETY: a header is 16 bytes.
    unsafe {
        // Stores are what limits a post, and the compiler would make two of the portable form.
        #[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
        core::arch::x86_64::_mm_storeu_si128(
            slot.cast().as_ptr(),
            core::arch::x86_64::_mm_set_epi64x(count as i64, id as i64),
        );
        #[cfg(not(all(target_arch = "x86_64", target_feature = "sse2")))]
        slot.cast().write(Rwqe { wr_id: id, num_sge: count as u8, padding: [0; 7] });
    }
}

/// # Safety
///
/// As for [`write_header`], and the slot must hold these entries too.
#[inline(always)]
unsafe fn write(slot: NonNull<u8>, id: u64, sges: &[Sge]) {
    let count = sges.len();
    // SAFETY: each copy lies within the `count` entries that follow the header.
    unsafe {
        write_header(slot, id, count);
        let list = slot.cast::<Rwqe>().add(1).cast::<Sge>().as_ptr();
        let copy = |at, len| list.add(at).copy_from_nonoverlapping(sges.as_ptr().add(at), len);
        // Short lists move in pieces of fixed size, since a call to `memcpy` would cost more.
        if count == 1 {
            copy(0, 1);
        } else if (2..=4).contains(&count) {
            copy(0, 2);
            copy(count - 2, 2);
        } else {
            rarely();
            copy(0, count);
        }
    }
}

/// The device's end.
///
/// ```
/// let (mut program, mut device) = ipath::rq::pair(4, 1)?;
/// program.post(9, &[ipath::Sge { addr: 0x1000, length: 64, lkey: 7 }])?;
///
/// let receive = device.front()?.expect("one is posted");
/// assert_eq!((receive.id, receive.sges[0].length), (9, 64));
/// device.advance();
/// device.publish();
/// assert_eq!(device.waiting()?, 0);
/// # Ok::<(), ipath::Error>(())
/// ```
#[derive(Debug)]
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

    /// Takes it up at an earlier [`cursor`](Self::cursor), as a device of several processes must.
    ///
    /// # Safety
    ///
    /// As for [`new`](Self::new) and [`Consumer::resume`].
    #[inline(always)]
    pub unsafe fn resume(ring: Ring, cursor: Cursor) -> Self {
        // SAFETY: the contract is the same.
        Self(unsafe { Consumer::resume(ring, cursor) })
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

    /// The oldest receive not yet passed, where it lies.
    ///
    /// # Errors
    ///
    /// [`RingError::TooManySges`] if its count is more than a slot holds, and
    /// [`RingError::BadIndex`] if the shared memory holds an index past the last slot.
    #[inline(always)]
    pub fn front(&mut self) -> Result<Option<RecvRequest<'_>>, RingError> {
        let (slot, 1) = self.0.peek(1)? else { return Ok(None) };
        let wqe = slot.cast::<Rwqe>();
        // SAFETY: a slot begins with this record, and the writer leaves it alone until it has been
        // passed, which the borrow holds off. The check shows that the entries lie within the
        // slot, and the read is volatile so that the count which is checked is the one used.
        unsafe {
            let count = usize::from((&raw const (*wqe.as_ptr()).num_sge).read_volatile());
            if count > max_sge(self.0.ring()) {
                return Err(RingError::TooManySges(count));
            }
            let sges = slice::from_raw_parts(wqe.add(1).cast().as_ptr(), count);
            Ok(Some(RecvRequest { id: (*wqe.as_ptr()).wr_id, sges }))
        }
    }

    /// Passes the receive that [`front`](Self::front) has shown. It stays in its slot for now.
    #[inline(always)]
    pub fn advance(&mut self) {
        self.0.advance();
    }

    /// Frees the slots of the receives passed so far, with one store.
    #[inline(always)]
    pub fn publish(&self) {
        self.0.publish();
    }

    /// Shows `each` up to `max` receives where they lie, frees them, and counts them.
    ///
    /// # Errors
    ///
    /// As [`front`](Self::front). The receives before the fault have been shown and freed.
    #[inline]
    pub fn take(
        &mut self,
        max: usize,
        mut each: impl FnMut(RecvRequest<'_>),
    ) -> Result<usize, RingError> {
        let mut count = 0;
        let outcome = loop {
            match if count < max { self.front() } else { Ok(None) } {
                Ok(Some(request)) => each(request),
                end => break end.map(|_| count),
            }
            self.advance();
            count += 1;
        };
        if count > 0 {
            self.publish();
        }
        outcome
    }

    /// How many receives are waiting.
    ///
    /// # Errors
    ///
    /// [`RingError::BadIndex`] if the shared memory holds an index past the last slot.
    #[inline]
    pub fn waiting(&mut self) -> Result<u32, RingError> {
        self.0.waiting()
    }
}
