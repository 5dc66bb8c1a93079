//! Choices read from a fuzzer's bytes.

use fastrand::Rng;
use zerocopy::{FromBytes, IntoBytes};

/// It gives zeroes past its end, and a zero always makes the most ordinary choice.
#[derive(Default)]
pub(super) struct Input<'a>(pub(super) &'a [u8]);

impl Input<'_> {
    pub(super) fn record<T: FromBytes + IntoBytes>(&mut self) -> T {
        let (mut record, len) = (T::new_zeroed(), size_of::<T>().min(self.0.len()));
        record.as_mut_bytes()[..len].copy_from_slice(&self.0[..len]);
        self.0 = &self.0[len..];
        record
    }

    pub(super) fn byte(&mut self) -> u8 {
        self.record()
    }

    /// True one time in sixteen.
    pub(super) fn rarely(&mut self) -> bool {
        self.byte() >= 240
    }

    pub(super) fn pick<T: Copy + Default>(&mut self, items: &[T]) -> T {
        items.get(usize::from(self.byte()) % items.len().max(1)).copied().unwrap_or_default()
    }

    /// Mostly one of the last two items, which are the likeliest to be alive.
    pub(super) fn recent<T: Copy + Default>(&mut self, items: &[T]) -> T {
        let among = if self.rarely() { items.len() } else { items.len().min(2) };
        let age = usize::from(self.byte()) % among.max(1);
        items.iter().rev().nth(age).copied().unwrap_or_default()
    }

    /// One of `usual`, or rarely a number beside a power of two.
    pub(super) fn number(&mut self, usual: &[u32]) -> u32 {
        if !self.rarely() {
            return self.pick(usual);
        }
        ((1_u64 << (self.byte() % 33)) - 1 + u64::from(self.byte() % 3)) as u32
    }

    /// The record, rarely with some of its bytes changed.
    pub(super) fn spoil<T: FromBytes + IntoBytes>(&mut self, mut record: T) -> T {
        while self.rarely() {
            for _ in 0..=self.byte() % 3 {
                let at = usize::from(self.record::<u16>()) % size_of::<T>();
                record.as_mut_bytes()[at] = self.byte();
            }
        }
        record
    }
}

/// `len` bytes, of which about one in `spread` is random, and the others 0.
pub(super) fn sparse(rng: &mut Rng, len: usize, spread: u8) -> Vec<u8> {
    let byte = |_| match (rng.u8(..spread), rng.bool()) {
        (0, true) => rng.u8(..),
        (0, false) => rng.u8(..32),
        _ => 0,
    };
    (0..len).map(byte).collect()
}

pub(super) fn sample_choices(rng: &mut Rng) -> Vec<u8> {
    let mut bytes = vec![0; rng.usize(..2048)];
    rng.fill(&mut bytes);
    bytes
}
