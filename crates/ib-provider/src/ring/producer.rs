//! The end that fills slots.

use core::ptr::NonNull;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::memory::{Cursor, Ring, RingError};
use crate::rarely;

/// The end that fills slots. The [module's example](super) has both ends.
#[derive(Debug)]
pub struct Producer {
    ring: Ring,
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
    /// # Errors
    ///
    /// As [`reload`](Self::reload).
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

    /// Takes it up at an earlier [`cursor`](Self::cursor), without a look at the shared indices.
    /// An `own` that is past the last slot counts as 0.
    ///
    /// # Safety
    ///
    /// As for [`new`](Self::new), and nothing may have been published since that cursor.
    #[inline(always)]
    pub unsafe fn resume(ring: Ring, Cursor { own, seen }: Cursor) -> Self {
        let head = ring.checked(own).unwrap_or(0);
        // Without a sight of the tail the ring counts as full, so the first claim looks.
        let tail = if seen < ring.slots.count { seen } else { ring.slots.wrapped(head + 1) };
        let mut producer = Self { slot: ring.slots.first, ring, head, stop: head, tail };
        producer.stand_at(head);
        producer
    }

    /// Where it stands.
    #[inline(always)]
    pub fn cursor(&self) -> Cursor {
        Cursor { own: self.position(), seen: self.tail }
    }

    /// Reads both indices again, after the device has reset the ring.
    ///
    /// # Errors
    ///
    /// [`BadIndex`](RingError::BadIndex) if either is past the last slot.
    #[inline]
    pub fn reload(&mut self) -> Result<(), RingError> {
        let head = self.ring.checked(self.ring.head().load(Relaxed))?;
        self.see_tail()?;
        self.stand_at(head);
        Ok(())
    }

    #[inline(always)]
    fn see_tail(&mut self) -> Result<(), RingError> {
        // Pairs with the consumer's release of the tail: it has finished with the slots before it.
        self.tail = self.ring.checked(self.ring.tail().load(Acquire))?;
        Ok(())
    }

    /// `head` must be below the slot count.
    #[inline(always)]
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
    #[inline(always)]
    pub fn position(&self) -> u32 {
        self.ring.slots.wrapped(self.head)
    }

    /// Offers `write` a free slot for each of `items`, and claims those until it declines one.
    /// Returns how many it claimed, and why the ring offered no more if it did not.
    #[inline(always)]
    pub fn fill<I: ExactSizeIterator>(
        &mut self,
        mut items: I,
        mut write: impl FnMut(I::Item, NonNull<u8>) -> bool,
    ) -> (usize, Result<(), RingError>) {
        let (mut count, len) = (0, items.len());
        while count < len {
            if self.head == self.stop {
                rarely();
                if let Err(error) = self.find_room() {
                    return (count, Err(error));
                }
            }
            let (head, mut slot, stride) = (self.head, self.slot, self.ring.slots.stride);
            let offered = (len - count).min((self.stop - head) as usize);
            let mut left = offered;
            while left > 0 && items.next().is_some_and(|item| write(item, slot)) {
                // SAFETY: this is one of the ring's slots, so its end is within the memory.
                (slot, left) = (unsafe { slot.add(stride) }, left - 1);
            }
            (self.head, self.slot) = (head + (offered - left) as u32, slot);
            count += offered - left;
            if left > 0 {
                break;
            }
        }
        (count, Ok(()))
    }

    /// Takes the next free slot, which is the caller's to write until it is published.
    ///
    /// # Errors
    ///
    /// [`Full`](RingError::Full) if there is none, and [`BadIndex`](RingError::BadIndex) if the
    /// shared tail is past the last slot.
    #[inline(always)]
    pub fn claim(&mut self) -> Result<NonNull<u8>, RingError> {
        if self.head == self.stop {
            rarely();
            self.find_room()?;
        }
        let slot = self.slot;
        self.pass(slot, self.head);
        Ok(slot)
    }

    /// Lets `write` fill the next slot, and publishes that unless it declines. It does nothing at
    /// the ring's end or at the last sight of the tail, so it needs just one test.
    #[inline(always)]
    pub fn try_push(&mut self, write: impl FnOnce(NonNull<u8>) -> bool) -> bool {
        // Read before the slot is written, which for all the compiler knows could change them.
        let (head, slot, array) = (self.head, self.slot, self.ring.slots);
        let shared = NonNull::from(self.ring.head());
        if head == self.stop || !write(slot) {
            rarely();
            return false;
        }
        self.pass(slot, head);
        // SAFETY: this is the head of the ring that this end keeps. The ordering is as in `publish`.
        unsafe { shared.as_ref() }.store(array.wrapped(head + 1), Release);
        true
    }

    /// Claims `slot`, which must be the one at `head`.
    #[inline(always)]
    fn pass(&mut self, slot: NonNull<u8>, head: u32) {
        // SAFETY: this is one of the ring's slots, so its end is within the memory.
        (self.head, self.slot) = (head + 1, unsafe { slot.add(self.ring.slots.stride) });
    }

    /// Shows the consumer every slot claimed so far.
    #[inline(always)]
    pub fn publish(&self) {
        // Pairs with the consumer's acquire of the head: it then sees the slots' contents.
        self.ring.head().store(self.position(), Release);
    }
}
