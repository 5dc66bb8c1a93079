//! The end that empties slots.

use core::ptr::NonNull;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::memory::{Cursor, Ring, RingError};

/// The end that empties slots. The [module's example](super) has both ends.
#[derive(Debug)]
pub struct Consumer {
    ring: Ring,
    head: u32,
    tail: u32,
}

impl Consumer {
    /// Takes up the consuming end where the ring's indices stand.
    ///
    /// # Errors
    ///
    /// [`BadIndex`](RingError::BadIndex) if the shared tail is past the last slot.
    ///
    /// # Safety
    ///
    /// While this end is in use nothing else may consume from the ring, and the producer may write
    /// only to the slots from its head up to the tail.
    #[inline]
    pub unsafe fn new(ring: Ring) -> Result<Self, RingError> {
        let tail = ring.checked(ring.tail().load(Relaxed))?;
        Ok(Self { ring, head: tail, tail })
    }

    /// Takes it up at an earlier [`cursor`](Self::cursor), without a look at the shared indices.
    /// An `own` that is past the last slot counts as 0.
    ///
    /// # Safety
    ///
    /// As for [`new`](Self::new), and nothing may have been given back since that cursor.
    #[inline(always)]
    pub unsafe fn resume(ring: Ring, Cursor { own, seen }: Cursor) -> Self {
        let tail = ring.checked(own).unwrap_or(0);
        Self { head: ring.checked(seen).unwrap_or(tail), ring, tail }
    }

    /// Where it stands.
    #[inline(always)]
    pub fn cursor(&self) -> Cursor {
        Cursor { own: self.tail, seen: self.head }
    }

    /// The ring itself.
    #[inline]
    pub fn ring(&self) -> &Ring {
        &self.ring
    }

    /// The oldest slot, and how many published ones lie one after another from it, up to `max`.
    /// They are the caller's to read until they are [consumed](Self::consume).
    ///
    /// With `max` at 1, it does not look at the shared index while it knows of a slot.
    ///
    /// # Errors
    ///
    /// [`BadIndex`](RingError::BadIndex) if the shared head is past the last slot.
    #[inline(always)]
    pub fn peek(&mut self, max: usize) -> Result<(NonNull<u8>, usize), RingError> {
        let (array, tail) = (self.ring.slots, self.tail);
        // Pairs with the producer's release of the head: the slots before it are written.
        let see_head = |ring: &Ring| ring.head().load(Acquire);
        if max != 1 {
            self.head = self.ring.checked(see_head(&self.ring))?;
            let end = if self.head < tail { array.count } else { self.head };
            return Ok((array.at(tail), max.min((end - tail) as usize)));
        } else if self.head == tail {
            match see_head(&self.ring) {
                // A single poll of an empty ring is spared the check and the store.
                head if head == tail => return Ok((array.first, 0)),
                head => self.head = self.ring.checked(head)?,
            }
        }
        Ok((array.at(tail), 1))
    }

    /// Gives the oldest `count` slots back to the producer, with one store.
    ///
    /// # Safety
    ///
    /// They must be among those that [`peek`](Self::peek) has shown since the last call.
    #[inline(always)]
    pub unsafe fn consume(&mut self, count: usize) {
        if count > 0 {
            let tail = self.ring.slots.wrapped(self.tail + count as u32);
            let shared = self.ring.tail();
            self.tail = tail;
            // Pairs with the producer's acquire of the tail: it may then overwrite the slots.
            shared.store(tail, Release);
        }
    }

    /// Passes the oldest slot that it has seen, if any. The producer does not get that back until
    /// [`publish`](Self::publish).
    #[inline(always)]
    pub fn advance(&mut self) {
        if !self.is_drained() {
            self.tail = self.ring.slots.wrapped(self.tail + 1);
        }
    }

    /// Gives every slot passed so far back to the producer.
    #[inline(always)]
    pub fn publish(&self) {
        // Pairs with the producer's acquire of the tail: it may then overwrite the slots.
        self.ring.tail().store(self.tail, Release);
    }

    /// Whether every slot that it has seen has been consumed.
    #[inline(always)]
    pub fn is_drained(&self) -> bool {
        self.head == self.tail
    }

    /// As [`peek`](Self::peek), and the drop consumes the slots that were passed.
    ///
    /// # Errors
    ///
    /// As [`peek`](Self::peek).
    #[inline(always)]
    pub fn batch(&mut self, max: usize) -> Result<Batch<'_>, RingError> {
        let (next, len) = self.peek(max)?;
        Ok(Batch { next, stride: self.ring.stride(), left: len, len, consumer: self })
    }

    /// How many slots are published and not consumed.
    ///
    /// # Errors
    ///
    /// As [`peek`](Self::peek).
    #[inline]
    pub fn waiting(&mut self) -> Result<u32, RingError> {
        self.peek(usize::MAX)?;
        Ok(self.count_up_to(self.head))
    }

    /// As [`waiting`](Self::waiting), but it does not come to see those slots.
    ///
    /// # Errors
    ///
    /// As [`peek`](Self::peek).
    pub fn unread(&self) -> Result<u32, RingError> {
        // No slot is read, so this needs no ordering.
        Ok(self.count_up_to(self.ring.checked(self.ring.head().load(Relaxed))?))
    }

    #[inline(always)]
    fn count_up_to(&self, head: u32) -> u32 {
        let wrap = if head < self.tail { self.ring.slots.count } else { 0 };
        head.wrapping_sub(self.tail).wrapping_add(wrap)
    }
}

/// Published slots, which are the caller's to read until this is dropped.
#[derive(Debug)]
pub struct Batch<'a> {
    consumer: &'a mut Consumer,
    next: NonNull<u8>,
    stride: usize,
    left: usize,
    len: usize,
}

impl Batch<'_> {
    /// The oldest slot not yet passed.
    #[inline(always)]
    pub fn peek(&self) -> Option<NonNull<u8>> {
        (self.left > 0).then_some(self.next)
    }

    /// Passes that slot, and returns it.
    #[inline(always)]
    pub fn advance(&mut self) -> Option<NonNull<u8>> {
        let slot = self.peek()?;
        // SAFETY: this is one of the ring's slots, so its end is within the memory.
        (self.next, self.left) = (unsafe { slot.add(self.stride) }, self.left - 1);
        Some(slot)
    }
}

impl Drop for Batch<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        // SAFETY: the batch has borrowed the consumer since that showed these slots.
        unsafe { self.consumer.consume(self.len - self.left) };
    }
}
