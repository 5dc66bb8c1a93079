//! Handing out places in a member's heap, and indices in its tables.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;

use super::space::{SEGMENTS, segment_range};

/// The free ranges of the segments opened so far. None spans two segments.
#[derive(Default)]
pub(crate) struct Heap {
    ends_by_start: BTreeMap<u64, u64>,
    by_size: BTreeSet<(u64, u64)>,
    opened: u32,
}

impl Heap {
    /// The best-fitting `len` bytes, from the smallest segment that has to be opened for them.
    pub(crate) fn take(&mut self, len: u64) -> Option<Range<u64>> {
        let free = match self.by_size.range((len, 0)..).next() {
            Some(&(size, start)) => self.remove(start..start + size),
            None => {
                let fits = |range: Range<u64>| range.end - range.start >= len;
                let unopened = |segment: &usize| self.opened & 1 << segment == 0;
                let segment = (1..SEGMENTS).filter(unopened).find(|&n| fits(segment_range(n)))?;
                self.opened |= 1 << segment;
                segment_range(segment)
            }
        };
        self.insert(free.start + len..free.end);
        Some(free.start..free.start + len)
    }

    pub(crate) fn give_back(&mut self, mut range: Range<u64>) {
        // Segments meet at powers of two, and are mapped apart.
        if let Some((&start, &end)) = self.ends_by_start.range(..range.start).next_back()
            && end == range.start
            && !end.is_power_of_two()
        {
            range.start = self.remove(start..end).start;
        }
        if let Some(&end) = self.ends_by_start.get(&range.end)
            && !range.end.is_power_of_two()
        {
            range.end = self.remove(range.end..end).end;
        }
        self.insert(range);
    }

    fn insert(&mut self, range: Range<u64>) {
        if !range.is_empty() {
            self.ends_by_start.insert(range.start, range.end);
            self.by_size.insert((range.end - range.start, range.start));
        }
    }

    fn remove(&mut self, range: Range<u64>) -> Range<u64> {
        self.ends_by_start.remove(&range.start);
        self.by_size.remove(&(range.end - range.start, range.start));
        range
    }
}

/// The indices of one table. A freed one rests before it is reused, so that a late packet for a
/// destroyed queue pair, or a stale key, meets nothing.
pub(crate) struct Indices {
    unused: Range<u32>,
    resting: VecDeque<u32>,
}

impl Indices {
    const REST: usize = 1024;

    pub(crate) fn new(all: Range<u32>) -> Self {
        Self { unused: all, resting: VecDeque::new() }
    }

    pub(crate) fn take(&mut self) -> Option<u32> {
        let unused = (self.resting.len() < Self::REST).then(|| self.unused.next());
        unused.flatten().or_else(|| self.resting.pop_front())
    }

    pub(crate) fn give_back(&mut self, index: u32) {
        self.resting.push_back(index);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;

    #[test]
    fn freed_neighbours_merge_within_a_segment_only() {
        let mut heap = Heap::default();
        let parts = [16, 16, 64].map(|size| heap.take(size * MIB).unwrap());
        assert_eq!(parts, [32 * MIB..48 * MIB, 48 * MIB..64 * MIB, 64 * MIB..128 * MIB]);
        parts.into_iter().rev().for_each(|part| heap.give_back(part));
        assert_eq!(heap.take(32 * MIB), Some(32 * MIB..64 * MIB));
        assert_eq!(heap.take(96 * MIB), Some(128 * MIB..224 * MIB));
        assert_eq!(heap.take((1 << 39) + 1), None);
    }

    #[test]
    fn an_index_is_reused_only_when_it_has_rested_or_none_is_left() {
        let mut indices = Indices::new(0..2);
        assert_eq!(indices.take(), Some(0));
        indices.give_back(0);
        assert_eq!([(); 3].map(|()| indices.take()), [Some(1), Some(0), None]);
    }
}
