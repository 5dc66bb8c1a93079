//! The end that empties slots.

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
            self.head = self.ring.checked(self.ring.head().load(Acquire))?;
        }
        Ok(Batch { head: self.head, tail: self.tail, slots: self.ring.slots, consumer: self })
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

    /// Passes the slot that [`peek`](Self::peek) shows, if there is one, and ends the batch.
    #[inline]
    pub(crate) fn finish_one(mut self) {
        self.advance();
        self.release();
        std::mem::forget(self);
    }

    #[inline]
    fn release(&mut self) {
        self.consumer.tail = self.tail;
        // Pairs with the producer's acquire of the tail: it may then overwrite the slots.
        self.consumer.ring.tail().store(self.tail, Release);
    }

    /// The tail as it will be once the slot that [`peek`](Self::peek) shows has been passed.
    #[inline]
    pub fn next_position(&self) -> u32 {
        self.slots.after(self.tail)
    }

    /// How many slots are left.
    #[inline]
    pub fn remaining(&self) -> u32 {
        let wrap = if self.head < self.tail { self.slots.count } else { 0 };
        self.head.wrapping_sub(self.tail).wrapping_add(wrap)
    }
}

impl Drop for Batch<'_> {
    #[inline]
    fn drop(&mut self) {
        if self.consumer.tail != self.tail {
            self.release();
        }
    }
}
