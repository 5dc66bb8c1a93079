//! The end that empties slots.

use std::mem::ManuallyDrop;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::{Ring, RingError, Slots};

/// The end that empties slots.
#[derive(Debug)]
pub struct Consumer {
    ring: Ring,
    head: u32,
    tail: u32,
}

impl Consumer {
    /// Takes up the consuming end where the ring's indices stand.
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

    /// The ring itself.
    #[inline]
    pub fn ring(&self) -> &Ring {
        &self.ring
    }

    /// Starts to read. The batch covers everything published by now; with `wanted` at 1 it may
    /// cover only what was seen before, which saves a look at the shared index.
    #[inline]
    pub fn batch(&mut self, wanted: usize) -> Result<Batch<'_>, RingError> {
        if wanted > 1 || self.head == self.tail {
            // Pairs with the producer's release of the head: the slots before it are written.
            let head = self.ring.head().load(Acquire);
            // A single poll of an empty ring is spared the check and the store.
            if wanted > 1 || head != self.tail {
                self.head = self.ring.checked(head)?;
            }
        }
        Ok(Batch { head: self.head, tail: self.tail, slots: self.ring.slots, consumer: self })
    }

    /// The oldest slot, and how many published ones lie one after another from it. A batch costs
    /// more registers than this.
    #[inline(always)]
    pub(crate) fn ahead(&mut self) -> Result<(NonNull<u8>, usize), RingError> {
        let batch = ManuallyDrop::new(self.batch(usize::MAX)?);
        Ok((batch.slots.at(batch.tail), batch.straight()))
    }

    /// Whether every slot that it has seen has been passed.
    #[inline(always)]
    pub(crate) fn is_drained(&self) -> bool {
        self.head == self.tail
    }

    /// Gives slots back to the producer.
    ///
    /// # Safety
    ///
    /// They must be among those that [`ahead`](Self::ahead) has just counted.
    #[inline(always)]
    pub(crate) unsafe fn pass(&mut self, count: u32) {
        self.release(self.ring.slots.wrapped(self.tail + count));
    }

    #[inline(always)]
    fn release(&mut self, tail: u32) {
        self.tail = tail;
        // Pairs with the producer's acquire of the tail: it may then overwrite the slots.
        self.ring.tail().store(tail, Release);
    }
}

/// Published slots, read in place. Dropping the batch gives the ones passed back to the producer.
#[derive(Debug)]
pub struct Batch<'a> {
    consumer: &'a mut Consumer,
    slots: Slots,
    head: u32,
    tail: u32,
}

impl Batch<'_> {
    /// The oldest slot not yet passed. It is the caller's to read until the batch is dropped.
    #[inline]
    pub fn peek(&self) -> Option<NonNull<u8>> {
        (self.tail != self.head).then(|| self.slots.at(self.tail))
    }

    /// Passes the slot that [`peek`](Self::peek) shows, if there is one.
    #[inline]
    pub fn advance(&mut self) {
        if self.tail != self.head {
            self.tail = self.slots.after(self.tail);
        }
    }

    /// Up to `max` of the oldest slots, as far as they lie one after another. A loop over them
    /// needs no test for the ring's end.
    #[inline(always)]
    #[doc(hidden)]
    pub fn stretch(&mut self, max: usize) -> Stretch<'_> {
        let left = match max {
            1 => (self.tail != self.head).into(),
            _ => max.min(self.straight()),
        };
        let (slots, slot) = (self.slots, self.slots.at(self.tail));
        Stretch { end: self.tail + left as u32, tail: &mut self.tail, slots, slot, left }
    }

    /// Passes the slot that [`peek`](Self::peek) shows, if there is one, and ends the batch.
    #[inline]
    pub(crate) fn finish_one(mut self) {
        self.advance();
        self.consumer.release(self.tail);
        std::mem::forget(self);
    }

    /// How many slots are left before the ring's end.
    #[inline(always)]
    fn straight(&self) -> usize {
        let end = if self.head < self.tail { self.slots.count } else { self.head };
        (end - self.tail) as usize
    }

    /// How many slots are left.
    #[inline]
    pub fn remaining(&self) -> u32 {
        let wrap = if self.head < self.tail { self.slots.count } else { 0 };
        self.head.wrapping_sub(self.tail).wrapping_add(wrap)
    }
}

/// Part of a [`Batch`]. Iterating passes its slots, which are the caller's to read until the batch
/// is dropped.
#[derive(Debug)]
#[doc(hidden)]
pub struct Stretch<'a> {
    tail: &'a mut u32,
    slots: Slots,
    /// The oldest slot not yet passed. With it `left` slots remain, before the index `end`.
    slot: NonNull<u8>,
    left: usize,
    end: u32,
}

impl Iterator for Stretch<'_> {
    type Item = NonNull<u8>;

    #[inline(always)]
    fn next(&mut self) -> Option<NonNull<u8>> {
        self.left = self.left.checked_sub(1)?;
        let slot = self.slot;
        // SAFETY: this is one of the ring's slots, so its end is within the memory.
        self.slot = unsafe { slot.add(self.slots.stride) };
        Some(slot)
    }

    #[inline]
    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.left, Some(self.left))
    }
}

impl ExactSizeIterator for Stretch<'_> {}

impl Drop for Stretch<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        *self.tail = self.slots.wrapped(self.end - self.left as u32);
    }
}

impl Drop for Batch<'_> {
    #[inline]
    fn drop(&mut self) {
        if self.consumer.tail != self.tail {
            self.consumer.release(self.tail);
        }
    }
}
