//! The end that fills slots.

use std::ptr::NonNull;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::{Ring, RingError, rarely};
use crate::abi::Wc;

/// The end that fills slots.
#[derive(Debug)]
pub struct Producer {
    pub(super) ring: Ring,
    /// The slots from `head` up to `stop` are free and lie one after another, from `slot` on. So a
    /// claim needs one test, for a full ring and for its end. Both indices may equal the slot count.
    head: u32,
    stop: u32,
    slot: NonNull<u8>,
    /// The consumer's index as it was last seen.
    tail: u32,
}

// SAFETY: `slot` points into the ring, which is `Send`.
unsafe impl Send for Producer {}
// SAFETY: only a unique borrow follows `slot`, and the ring is `Sync`.
unsafe impl Sync for Producer {}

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
        let mut producer = Self { slot: ring.slots.first, ring, head: 0, stop: 0, tail: 0 };
        producer.reload()?;
        Ok(producer)
    }

    /// Reads both indices again, after the device has reset the ring.
    #[inline]
    pub(crate) fn reload(&mut self) -> Result<(), RingError> {
        let head = self.ring.checked(self.ring.head().load(Relaxed))?;
        self.see_tail()?;
        self.stand_at(head);
        Ok(())
    }

    #[inline]
    fn see_tail(&mut self) -> Result<(), RingError> {
        // Pairs with the consumer's release of the tail: it has finished with the slots before it.
        self.tail = self.ring.checked(self.ring.tail().load(Acquire))?;
        Ok(())
    }

    /// `head` must be below the slot count.
    #[inline]
    fn stand_at(&mut self, head: u32) {
        let (slots, tail) = (self.ring.slots, self.tail);
        // The slot before the tail stays unused.
        let stop = if head < tail { tail - 1 } else { slots.count - u32::from(tail == 0) };
        (self.head, self.stop, self.slot) = (head, stop, slots.at(head));
    }

    /// Gets past `stop`, by going round to the first slot or by a fresh look at the tail.
    #[inline(always)]
    fn find_room(&mut self) -> Result<(), RingError> {
        self.stand_at(self.position());
        if self.head == self.stop {
            self.see_tail()?;
            self.stand_at(self.head);
        }
        if self.head == self.stop { Err(RingError::Full) } else { Ok(()) }
    }

    /// The ring itself.
    #[inline]
    pub fn ring(&self) -> &Ring {
        &self.ring
    }

    /// The head as the next [`publish`](Self::publish) will store it.
    #[inline]
    #[doc(hidden)]
    pub fn position(&self) -> u32 {
        self.ring.slots.wrapped(self.head)
    }

    /// Lets `fill` write to the next free slot, and claims that if it returns true.
    #[inline(always)]
    pub(super) fn fill_one(
        &mut self,
        fill: impl FnOnce(NonNull<u8>) -> bool,
    ) -> Result<bool, RingError> {
        if self.head == self.stop {
            rarely();
            self.find_room()?;
        }
        let (head, slot, stride) = (self.head, self.slot, self.ring.slots.stride);
        let filled = fill(slot);
        if filled {
            // SAFETY: this is one of the ring's slots, so its end is within the memory.
            (self.head, self.slot) = (head + 1, unsafe { slot.add(stride) });
        }
        Ok(filled)
    }

    /// Likewise for up to `max` slots, each with its number, and counts those claimed.
    ///
    /// This is the quickest way, but it stops early at the ring's end and at the last sight of the
    /// tail. [`fill_one`](Self::fill_one) gets past both.
    #[inline(always)]
    pub(super) fn fill_many(
        &mut self,
        max: usize,
        mut fill: impl FnMut(usize, NonNull<u8>) -> bool,
    ) -> usize {
        let (head, mut slot, stride) = (self.head, self.slot, self.ring.slots.stride);
        let (max, mut count) = (max.min((self.stop - head) as usize), 0);
        while count < max && fill(count, slot) {
            // SAFETY: as in `fill_one`.
            (slot, count) = (unsafe { slot.add(stride) }, count + 1);
        }
        (self.head, self.slot) = (head + count as u32, slot);
        count
    }

    /// Takes the next free slot, which is the caller's to write until it is published.
    #[inline]
    pub fn claim(&mut self) -> Result<NonNull<u8>, RingError> {
        let mut claimed = self.slot;
        self.fill_one(|slot| {
            claimed = slot;
            true
        })?;
        Ok(claimed)
    }

    /// Claims a slot and writes a completion to it.
    ///
    /// # Panics
    ///
    /// If the ring's slots are smaller than a completion.
    #[inline]
    #[doc(hidden)]
    pub fn stage_completion(&mut self, wc: &Wc) -> Result<(), RingError> {
        assert!(self.ring.slots.stride >= size_of::<Wc>(), "a slot must hold a completion");
        // SAFETY: the slot is claimed, aligned to 8 and large enough.
        self.claim().map(|slot| unsafe { slot.cast().write(*wc) })
    }

    /// Shows the consumer every slot claimed so far.
    #[inline]
    pub fn publish(&self) {
        // Pairs with the consumer's acquire of the head: it then sees the slots' contents.
        self.ring.head().store(self.position(), Release);
    }

    /// Publishes what `stage` claims, unless it fails.
    #[inline(always)]
    pub(super) fn publishing<E>(
        &mut self,
        stage: impl FnOnce(&mut Self) -> Result<(), E>,
    ) -> Result<(), E> {
        // Fetched before the first store: on some processors a load waits for earlier stores' addresses.
        let shared_head = self.ring.head;
        stage(self).inspect_err(|_| rarely())?;
        // SAFETY: this is the head of the ring that this end keeps. The ordering is as in `publish`.
        unsafe { shared_head.as_ref() }.store(self.position(), Release);
        Ok(())
    }
}
