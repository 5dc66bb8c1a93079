//! Messages that show whether they arrived intact.
//!
//! A message's two ends depend on its number. Its body is the same in every message of a run, so it
//! is written once, and a timed message costs a few bytes to make and to check.

use std::sync::atomic::Ordering::Acquire;

use ibkit::{RemoteWritable, Result};

use crate::perf::run::Run;

/// The length of each end, if the message has that many bytes.
const END: usize = 8;
/// How much of a body is compared at once.
const CHUNK: usize = 4096;

#[derive(Clone, Copy)]
pub(in crate::perf) struct Payload {
    size: usize,
    seed: u64,
}

impl Payload {
    pub(in crate::perf) fn of(run: &Run) -> Self {
        Self { size: run.size.bytes(), seed: run.seed }
    }

    /// The last byte of a message. It is never 0 or that of the one before it in the same place, so it can
    /// be awaited.
    pub(super) fn last_byte(number: u64) -> u8 {
        (number % 255) as u8 + 1
    }

    /// Clears the ends, so that a read which moves nothing is found out.
    pub(super) fn spoil(self, bytes: &mut [u8]) {
        bytes[..END.min(self.size)].fill(0);
        bytes[self.size.saturating_sub(END)..].fill(0);
    }

    /// Whether the bytes that `read` copies out are message `number`, by its ends or as a `whole`.
    fn matches(
        self,
        number: u64,
        whole: bool,
        read: impl Fn(usize, &mut [u8]) -> Result<()>,
    ) -> Result<bool> {
        let body = END..if whole { self.size.saturating_sub(END) } else { END };
        for start in body.clone().step_by(CHUNK) {
            let len = CHUNK.min(body.end - start);
            let (expected, found) = (&mut [0; CHUNK][..len], &mut [0; CHUNK][..len]);
            self.write_body_from(start, expected);
            read(start, found)?;
            if found != expected {
                return Ok(false);
            }
        }
        // The two ends side by side are a message of at most 16 bytes.
        let (len, end) = (self.size.min(2 * END), self.size.min(END));
        let (expected, found) = (&mut [0; 2 * END][..len], &mut [0; 2 * END][..len]);
        self.write_ends(number, expected);
        read(self.size - end, &mut found[len - end..])?;
        if len > end {
            read(0, &mut found[..end])?;
        }
        Ok(found == expected)
    }

    /// If a message is whole words, which are quick to check: the offset of the last, and what
    /// that and the first both hold.
    #[inline(always)]
    fn end_words(self, number: u64) -> Option<(usize, [u8; END])> {
        self.size.is_multiple_of(END).then(|| (self.size - END, self.end(number)))
    }

    /// As [`matches`](Self::matches), for memory that a peer writes.
    #[inline(always)]
    pub(super) fn is_at(
        self,
        number: u64,
        whole: bool,
        memory: &RemoteWritable,
        start: usize,
    ) -> Result<bool> {
        if !whole && let Some((last, end)) = self.end_words(number) {
            let word = |offset| memory.atomic(offset).map(|word| word.load(Acquire));
            return Ok([word(start)?, word(start + last)?] == [u64::from_ne_bytes(end); 2]);
        }
        self.matches(number, whole, |offset, out| memory.read_at(start + offset, out))
    }

    /// As [`matches`](Self::matches), for bytes at hand.
    #[inline(always)]
    pub(in crate::perf) fn is_in(self, number: u64, whole: bool, bytes: &[u8]) -> bool {
        if !whole && let Some((_, end)) = self.end_words(number) {
            let ends = [bytes.first_chunk(), bytes.last_chunk()];
            return bytes.len() == self.size && ends == [Some(&end); 2];
        }
        let read = |offset, out: &mut [u8]| {
            out.copy_from_slice(&bytes[offset..][..out.len()]);
            Ok(())
        };
        bytes.len() == self.size && self.matches(number, whole, read).unwrap_or(false)
    }

    pub(in crate::perf) fn write_body(self, bytes: &mut [u8]) {
        self.write_body_from(0, bytes);
    }

    /// `start` is a multiple of 8.
    fn write_body_from(self, start: usize, bytes: &mut [u8]) {
        for (index, chunk) in ((1 << 63) + start as u64 / 8..).zip(bytes.chunks_mut(8)) {
            chunk.copy_from_slice(&self.word(index)[..chunk.len()]);
        }
    }

    /// Makes `bytes`, which hold the body, message `number`.
    #[inline(always)]
    pub(in crate::perf) fn write_ends(self, number: u64, bytes: &mut [u8]) {
        let end = self.end(number);
        if let Some(first) = bytes.first_chunk_mut() {
            *first = end;
        }
        match bytes.last_chunk_mut() {
            Some(last) => *last = end,
            None => bytes.copy_from_slice(&end[END - bytes.len()..]),
        }
    }

    #[inline(always)]
    fn end(self, number: u64) -> [u8; END] {
        let word = u64::from_le_bytes(self.word(number));
        (word >> 8 | u64::from(Self::last_byte(number)) << 56).to_le_bytes()
    }

    /// The multiplier is odd, so no two indices give the same word.
    fn word(self, index: u64) -> [u8; 8] {
        let mixed = (self.seed ^ index).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        mixed.to_le_bytes()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wrong_byte_length_or_number_is_noticed() {
        for size in (1..40).chain([CHUNK + 21]) {
            let (payload, mut bytes) = (Payload { size, seed: 7 }, vec![0; size]);
            payload.write_body(&mut bytes);
            for number in [1, 3] {
                payload.write_ends(number, &mut bytes);
                let passes = |number, bytes: &[u8]| payload.is_in(number, number == 1, bytes);
                assert!(passes(number, &bytes));
                assert!(!passes(number + 2, &bytes));
                assert!(!passes(number, &bytes[1..]));
                for at in (0..size).filter(|&at| {
                    (number == 1 && !(40..CHUNK).contains(&at)) || at < END || at + END >= size
                }) {
                    let mut damaged = bytes.clone();
                    damaged[at] ^= 1;
                    assert!(!passes(number, &damaged), "byte {at} of {size}");
                }
            }
            payload.spoil(&mut bytes);
            assert!(!payload.is_in(3, false, &bytes));
        }
    }
}
