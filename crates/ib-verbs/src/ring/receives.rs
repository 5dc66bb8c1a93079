//! Writing receives to a ring. A slot has the id at 0, a one-byte count at 8, and the scatter
//! entries from 16.

use std::marker::PhantomData;
use std::ptr::NonNull;
use std::slice;

use super::{Producer, RingError, rarely};
use crate::abi::Sge;
use crate::raw::RecvRequest;

/// A free slot that holds a receive of one scatter entry.
pub(crate) struct Vacant<'a>(NonNull<u8>, PhantomData<&'a mut Producer>);

/// Shows that a [`Vacant`] slot has been written.
pub(crate) struct Written(());

impl Vacant<'_> {
    #[inline(always)]
    pub(crate) fn write(self, id: u64, sge: &Sge) -> Written {
        // SAFETY: `stage_singles` makes these only of free slots that are large enough.
        unsafe { write(self.0, id, slice::from_ref(sge)) };
        Written(())
    }
}

impl Producer {
    /// Writes a receive and publishes it.
    #[inline(always)]
    #[doc(hidden)]
    pub fn post_receive(&mut self, id: u64, sges: &[Sge]) -> Result<(), RingError> {
        self.publishing(
            #[inline(always)]
            |this| this.stage_receive(id, sges),
        )
    }

    /// Writes receives until one is refused, and publishes those before it. Returns their number,
    /// and the refusal.
    #[inline(always)]
    #[doc(hidden)]
    pub fn post_receives(
        &mut self,
        requests: &[RecvRequest<'_>],
    ) -> (usize, Result<(), RingError>) {
        let count = self.stage_leading(requests);
        if count < requests.len() {
            return self.post_remaining(requests, count);
        }
        self.publish();
        (count, Ok(()))
    }

    #[inline(never)]
    fn post_remaining(
        &mut self,
        requests: &[RecvRequest<'_>],
        mut count: usize,
    ) -> (usize, Result<(), RingError>) {
        let mut outcome = Ok(());
        while let Some(request) = requests.get(count) {
            outcome = self.stage_receive(request.id, request.sges);
            if outcome.is_err() {
                break;
            }
            count += 1 + self.stage_leading(&requests[count + 1..]);
        }
        self.publish();
        (count, outcome)
    }

    /// Stages the first of `requests` that have one scatter entry each, and counts them.
    #[inline(always)]
    fn stage_leading(&mut self, requests: &[RecvRequest<'_>]) -> usize {
        self.stage_singles(requests.len(), |index, slot| match requests[index] {
            RecvRequest { id, sges: [sge] } => Some(slot.write(id, sge)),
            _ => None,
        })
    }

    /// Stages receives of one scatter entry each, and counts them. `stage` is offered a slot for
    /// each number below `max` until it declines, but the offers may end while the ring has room.
    #[inline(always)]
    pub(crate) fn stage_singles(
        &mut self,
        max: usize,
        mut stage: impl FnMut(usize, Vacant<'_>) -> Option<Written>,
    ) -> usize {
        if self.ring.slots.receive_room < 2 {
            rarely();
            return 0;
        }
        self.fill_many(max, |index, slot| stage(index, Vacant(slot, PhantomData)).is_some())
    }

    #[inline(always)]
    fn stage_receive(&mut self, id: u64, sges: &[Sge]) -> Result<(), RingError> {
        if sges.len() >= self.ring.slots.receive_room {
            rarely();
            return Err(RingError::TooManySges(sges.len()));
        }
        let filled = self.fill_one(
            #[inline(always)]
            |slot| {
                // SAFETY: the slot is free, and the check above shows that it holds the entries.
                unsafe { write(slot, id, sges) };
                true
            },
        );
        filled.map(drop)
    }

    /// Stages a receive whose list is made as it is written. It claims nothing if the ring is full,
    /// an entry is `None`, or there are more than `limit` or than fit.
    #[inline(always)]
    pub(crate) fn stage_listed<'s>(
        &mut self,
        id: u64,
        limit: u32,
        sges: impl Iterator<Item = Option<&'s Sge>>,
    ) -> bool {
        let Some(fitting) = self.ring.slots.receive_room.checked_sub(1) else {
            return false;
        };
        let limit = fitting.min(limit as usize);
        let filled = self.fill_one(
            #[inline(always)]
            |slot| {
                // SAFETY: the slot is free and aligned to 8, and holds `limit` entries after its
                // header. `last` moves through those, and stops at `end`.
                unsafe {
                    let header = slot.cast::<Sge>();
                    let (mut last, end) = (header, header.add(limit));
                    for sge in sges {
                        let Some(sge) = sge.filter(|_| last != end) else {
                            rarely();
                            return false;
                        };
                        last = last.add(1);
                        last.write(*sge);
                    }
                    write_header(slot, id, last.offset_from_unsigned(header));
                }
                true
            },
        );
        filled == Ok(true)
    }

    /// As [`stage_listed`](Self::stage_listed), and publishes the receive.
    #[inline(always)]
    pub(crate) fn post_listed<'s>(
        &mut self,
        id: u64,
        limit: u32,
        sges: impl Iterator<Item = Option<&'s Sge>>,
    ) -> bool {
        let posted = self.publishing(
            #[inline(always)]
            |this| this.stage_listed(id, limit, sges).then_some(()).ok_or(()),
        );
        posted.is_ok()
    }
}

/// # Safety
///
/// `slot` must be aligned to 8, and writable for a header and these entries.
#[inline(always)]
unsafe fn write(slot: NonNull<u8>, id: u64, sges: &[Sge]) {
    let count = sges.len();
    // SAFETY: a header is the size of one entry, and each copy lies within the `count` that follow.
    unsafe {
        write_header(slot, id, count);
        let list = slot.cast::<Sge>().add(1).as_ptr();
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

/// # Safety
///
/// `slot` must be writable for 16 bytes.
#[inline(always)]
unsafe fn write_header(slot: NonNull<u8>, id: u64, count: usize) {
    // Stores are what limits a post, and the compiler would make two of the portable form.
    #[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
    // SAFETY: the target has SSE2, and the store is of 16 bytes at any alignment.
    unsafe {
        use std::arch::x86_64::{_mm_set_epi64x, _mm_storeu_si128};
        _mm_storeu_si128(slot.cast().as_ptr(), _mm_set_epi64x(count as i64, id as i64));
    }
    #[cfg(not(all(target_arch = "x86_64", target_feature = "sse2")))]
    // SAFETY: the store is of 16 bytes at any alignment.
    unsafe {
        slot.cast().write_unaligned([id, (count as u64).to_le()]);
    }
}
