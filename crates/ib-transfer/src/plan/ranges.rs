//! Adding ranges to a plan, at a few instructions each.

use std::mem;
use std::ops::Range;
use std::sync::Arc;

use super::part::Chunk;
use super::whole::Plan;
use crate::memory::{Registration, Span};
use crate::remote::RemoteRegion;

/// Some local memory, a range of it that has not been checked, and a remote offset.
type Entry<'a> = (Span<'a>, Range<usize>, u64);

/// One part of a plan, while ranges are added to it.
struct Open {
    /// The address of its registration.
    local: usize,
    bounds: [Range<u64>; 2],
    longest: u64,
    chunks: Vec<Chunk>,
    /// The number of the next range, less the number of chunks, which is what a plain range leaves
    /// as it is. `Plan::check` refuses a plan with more ranges than a `u32` can number.
    lead: usize,
}

impl Plan {
    /// Adds ranges that go to one remote region.
    #[inline]
    pub(crate) fn extend<'a>(
        &mut self,
        remote: &RemoteRegion,
        mut entries: impl Iterator<Item = Entry<'a>>,
    ) {
        let mut next = entries.next();
        while let Some(entry) = next {
            next = match self.add(entry, remote, entries.size_hint().0) {
                Some((index, mut open)) => {
                    let declined = open.add_while_plain(&mut entries);
                    (self.ranges, self.parts[index].chunks) = (open.number(), open.chunks);
                    declined
                }
                None => entries.next(),
            };
        }
    }

    /// Checks any range, and adds it in as many chunks and to whatever parts it needs. The part of
    /// its last chunk is left open. About so many `more` ranges will follow.
    fn add(
        &mut self,
        (span, range, mut there): Entry<'_>,
        remote: &RemoteRegion,
        more: usize,
    ) -> Option<(usize, Open)> {
        let (number, mut len) = (self.ranges, range.len() as u64);
        self.ranges += 1;
        let misfit = |at, side, size| {
            format!("has {len} bytes from offset {at}, but the {side} memory has {size}")
        };
        if range.start > range.end {
            return self.refuse(number, || "ends before it starts".into());
        } else if range.end > span.len {
            return self.refuse(number, || misfit(range.start as u64, "local", span.len as u64));
        } else if there.checked_add(len).is_none_or(|end| end > remote.size()) {
            return self.refuse(number, || misfit(there, "remote", remote.size()));
        }
        let mut here = (span.offset + range.start) as u64;
        while len > 0 {
            let index = self.part_at((span.registration, here), (remote, there));
            let mut open = self.open(index, span.registration, number);
            // Most plans have one part.
            if index == 0 && open.chunks.is_empty() {
                let _ = open.chunks.try_reserve(more.saturating_add(1));
            }
            open.chunks.reserve(1);
            let taken = len
                .min(open.longest)
                .min(open.bounds[0].end - here)
                .min(open.bounds[1].end - there);
            assert!(open.add(here, there, taken), "the chunk has been cut to fit");
            (here, there, len) = (here + taken, there + taken, len - taken);
            if len == 0 {
                return Some((index, open));
            }
            self.parts[index].chunks = open.chunks;
        }
        None
    }

    fn open(&mut self, index: usize, local: &Arc<Registration>, number: usize) -> Open {
        let part = &mut self.parts[index];
        Open {
            local: Arc::as_ptr(local).addr(),
            bounds: part.bounds(),
            longest: local.adapters.longest_request.into(),
            lead: number.wrapping_sub(part.chunks.len()),
            chunks: mem::take(&mut part.chunks),
        }
    }
}

impl Open {
    /// Gives the first entry that it declines. This loop makes no call, so it keeps to registers.
    #[inline(never)]
    fn add_while_plain<'a>(
        &mut self,
        entries: &mut impl Iterator<Item = Entry<'a>>,
    ) -> Option<Entry<'a>> {
        for (span, range, there) in entries {
            let is_plain = Arc::as_ptr(span.registration).addr() == self.local
                && range.start < range.end
                && range.end <= span.len;
            if !(is_plain
                && self.add(
                    (span.offset + range.start) as u64,
                    there,
                    (range.end - range.start) as u64,
                ))
            {
                return Some((span, range, there));
            }
        }
        None
    }

    /// Adds a range that is not empty, if it lies within the part and takes one request at most.
    #[inline(always)]
    fn add(&mut self, here: u64, there: u64, len: u64) -> bool {
        let holds = |bounds: &Range<u64>, at: u64| bounds.contains(&at) && len <= bounds.end - at;
        if len > self.longest || !holds(&self.bounds[0], here) || !holds(&self.bounds[1], there) {
            return false;
        }
        let number = self.number() as u32;
        if let Some(last) = self.chunks.last_mut()
            && last.precedes(here, there, number)
            && u64::from(last.len) + len <= self.longest
        {
            (last.len, last.last) = (last.len + len as u32, number);
            self.lead = self.lead.wrapping_add(1);
        } else if self.chunks.len() < self.chunks.capacity() {
            self.chunks.push(Chunk {
                local: here,
                remote: there,
                len: len as u32,
                first: number,
                last: number,
            });
        } else {
            return false;
        }
        true
    }

    #[inline(always)]
    fn number(&self) -> usize {
        self.lead.wrapping_add(self.chunks.len())
    }
}
