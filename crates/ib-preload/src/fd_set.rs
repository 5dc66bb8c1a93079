//! Sets of descriptors.

use std::ops::RangeInclusive;
use std::os::fd::RawFd;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// The kernel's default for the most descriptors that a process can be allowed.
const CAPACITY: usize = 1 << 20;

/// A set of descriptors that any thread or signal handler can consult without waiting.
///
/// Relaxed access is enough: a thread learns a descriptor's number only after it has been put in.
pub(crate) struct FdSet([AtomicU64; CAPACITY / 64]);

impl FdSet {
    pub(crate) const fn new() -> Self {
        Self([const { AtomicU64::new(0) }; CAPACITY / 64])
    }

    fn bit(&self, fd: RawFd) -> Option<(&AtomicU64, u64)> {
        Some((self.0.get(fd as usize / 64)?, 1 << (fd as usize % 64)))
    }

    pub(crate) fn contains(&self, fd: RawFd) -> bool {
        self.bit(fd).is_some_and(|(word, bit)| word.load(Relaxed) & bit != 0)
    }

    /// False if the number is too high.
    pub(crate) fn insert(&self, fd: RawFd) -> bool {
        self.bit(fd).map(|(word, bit)| word.fetch_or(bit, Relaxed)).is_some()
    }

    pub(crate) fn remove(&self, fd: RawFd) {
        self.bit(fd).map(|(word, bit)| word.fetch_and(!bit, Relaxed));
    }

    /// Its members in `range`, from the lowest.
    pub(crate) fn within(&self, range: RangeInclusive<u32>) -> impl Iterator<Item = RawFd> {
        let words = *range.start() as usize / 64..=(*range.end() as usize).min(CAPACITY - 1) / 64;
        let used = words.filter(|&index| self.0[index].load(Relaxed) != 0);
        let fds = used.flat_map(|index| index as RawFd * 64..(index as RawFd + 1) * 64);
        fds.filter(move |&fd| self.contains(fd) && range.contains(&(fd as u32)))
    }
}
