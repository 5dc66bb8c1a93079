//! The end that fills slots.

use std::ptr::NonNull;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::{Ring, RingError, Slots, rarely};
use crate::abi::{Sge, Wc};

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
        let mut producer = Self { ring, head: 0, tail: 0 };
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

    /// Starts to fill several slots, which is faster than going through this end for each.
    #[inline]
    pub fn staging(&mut self) -> Staging<'_> {
        Staging {
            slots: self.ring.slots,
            shared_head: self.ring.head,
            head: self.head,
            producer: self,
        }
    }

    /// As [`Staging::claim`].
    #[inline]
    pub fn claim(&mut self) -> Result<NonNull<u8>, RingError> {
        self.staging().claim()
    }

    /// As [`Staging::stage_receive`].
    #[inline]
    pub fn stage_receive(&mut self, id: u64, sges: &[Sge]) -> Result<(), RingError> {
        self.staging().stage_receive(id, sges)
    }

    /// Stages a receive and publishes it.
    #[inline(always)]
    pub fn post_receive(&mut self, id: u64, sges: &[Sge]) -> Result<(), RingError> {
        let mut staging = self.staging();
        staging.stage_receive(id, sges).map(|()| staging.publish())
    }

    /// As [`Staging::stage_completion`].
    #[inline]
    pub fn stage_completion(&mut self, wc: &Wc) -> Result<(), RingError> {
        self.staging().stage_completion(wc)
    }

    /// Shows the consumer every slot claimed so far.
    #[inline]
    pub fn publish(&self) {
        // Pairs with the consumer's acquire of the head: it then sees the slots' contents.
        self.ring.head().store(self.head, Release);
    }
}

/// A producer at work. Dropping it keeps what it has claimed, unpublished.
#[derive(Debug)]
pub struct Staging<'a> {
    producer: &'a mut Producer,
    slots: Slots,
    /// Fetched before the first store: on some processors a load waits for earlier stores' addresses.
    shared_head: NonNull<AtomicU32>,
    head: u32,
}

impl Staging<'_> {
    /// As [`Producer::publish`].
    #[inline]
    pub fn publish(self) {
        self.producer.head = self.head;
        // SAFETY: this is the head of the ring that the borrowed producer keeps.
        // The store pairs with the consumer's acquire of the head: it then sees the slots' contents.
        unsafe { self.shared_head.as_ref() }.store(self.head, Release);
        std::mem::forget(self);
    }

    /// The index after the head, unless the ring is full.
    #[inline]
    fn next_head(&mut self) -> Result<u32, RingError> {
        let (next, Producer { ring, tail, .. }) =
            (self.slots.after(self.head), &mut *self.producer);
        if next == *tail {
            rarely();
            // Pairs with the consumer's release of the tail, as in `reload`.
            *tail = ring.checked(ring.tail().load(Acquire))?;
            if next == *tail {
                return Err(RingError::Full);
            }
        }
        Ok(next)
    }

    /// Takes the next free slot, which is the caller's to write until it is published.
    #[inline]
    pub fn claim(&mut self) -> Result<NonNull<u8>, RingError> {
        let next = self.next_head()?;
        Ok(self.slots.at(std::mem::replace(&mut self.head, next)))
    }

    /// Claims a slot and writes a receive to it: the id at 0, a one-byte count at 8, and the
    /// scatter entries from 16.
    #[inline(always)]
    pub fn stage_receive(&mut self, id: u64, sges: &[Sge]) -> Result<(), RingError> {
        let count = sges.len();
        if count >= self.slots.receive_room {
            rarely();
            return Err(RingError::TooManySges(count));
        }
        let slot = self.claim()?.cast::<Sge>();
        // SAFETY: the slot is claimed and aligned to 8, and the check above shows that it holds
        // 16 bytes and `count` entries. Each copy lies within those entries.
        unsafe {
            slot.cast().write(receive_header(id, count));
            let copy = |at, len| {
                slot.add(1 + at).as_ptr().copy_from_nonoverlapping(sges.as_ptr().add(at), len)
            };
            // Short lists move in pieces of fixed size, since a call to `memcpy` would cost more.
            if count == 1 {
                // Word by word: slots are aligned only to 8, and a wider store that straddles
                // a cache line costs more than two narrow ones.
                let [low, high]: [u64; 2] = zerocopy::transmute!(sges[0]);
                slot.add(1).cast::<u64>().write_volatile(low);
                slot.add(1).cast::<u64>().add(1).write_volatile(high);
            } else if (2..=4).contains(&count) {
                copy(0, 2);
                copy(count - 2, 2);
            } else {
                rarely();
                copy(0, count);
            }
        }
        Ok(())
    }

    /// Likewise for a list that is made as it is written. It claims nothing if the ring is full, an
    /// entry is `None`, or there are more than `limit` or than fit.
    #[inline(always)]
    pub(crate) fn stage_listed<'s>(
        &mut self,
        id: u64,
        limit: u32,
        sges: impl Iterator<Item = Option<&'s Sge>>,
    ) -> Option<()> {
        let limit = self.slots.receive_room.checked_sub(1)?.min(limit as usize);
        let next = self.next_head().ok()?;
        let (slot, mut count) = (self.slots.at(self.head).cast::<Sge>(), 0);
        for sge in sges {
            if count == limit {
                return None;
            }
            count += 1;
            // SAFETY: the slot at the head is free and aligned to 8, and holds `limit` entries
            // after its header.
            unsafe { slot.add(count).write(*sge?) };
        }
        // SAFETY: as above.
        unsafe { slot.cast().write(receive_header(id, count)) };
        self.head = next;
        Some(())
    }

    /// Claims a slot and writes a completion to it.
    ///
    /// # Panics
    ///
    /// If the ring's slots are smaller than a completion.
    #[inline]
    pub fn stage_completion(&mut self, wc: &Wc) -> Result<(), RingError> {
        assert!(self.slots.stride >= size_of::<Wc>(), "a slot must hold a completion");
        // SAFETY: the slot is claimed, aligned to 8 and large enough.
        self.claim().map(|slot| unsafe { slot.cast().write(*wc) })
    }
}

impl Drop for Staging<'_> {
    #[inline]
    fn drop(&mut self) {
        self.producer.head = self.head;
    }
}

#[inline]
fn receive_header(id: u64, sges: usize) -> [u64; 2] {
    [id, (sges as u64).to_le()]
}
