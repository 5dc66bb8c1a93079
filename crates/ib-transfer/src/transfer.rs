//! Describing a transfer.

use std::fmt;
use std::ops::Range;

use crate::memory::{Destination, Source};
use crate::plan::Plan;
use crate::remote::RemoteRegion;

/// A list of ranges to read or write as one operation, and the local memory `M` that they lie in.
///
/// Give it to [`Peer::run`](crate::Peer::run) or [`Peer::start`](crate::Peer::start). The result
/// has the memory again, in the order in which it was added. A success means that every byte is in
/// memory at its destination, and that no more will land. The result also reports a range that is out of
/// bounds, and then nothing has moved.
///
/// Ranges are numbered from 0 as they are added. They move in any order, and perhaps twice, so two
/// that overlap at the destination leave a mixture. One that continues the last at both ends is
/// merged with it.
///
/// ```
#[doc = include_str!("doctest_peers.txt")]
/// let model = there.region().readable().register_shared(*b"0123456789")?;
///
/// // Two ranges of local memory, each with its offset in the peer's region.
/// let local = here.region().register(*b"......")?;
/// let pull = Transfer::read().ranges(local, &model.remote(), [(0..2, 8), (3..6, 0)]);
/// assert_eq!(&peer.run(pull, WAIT)?[0][..], b"89.012");
/// # Ok::<(), ib_transfer::Error>(())
/// ```
#[must_use = "it does nothing until a peer runs it"]
pub struct Transfer<M> {
    pub(crate) plan: Plan,
    pub(crate) memory: Vec<M>,
}

impl<M: Destination> Transfer<M> {
    /// Fills local memory from the peer's.
    pub fn read() -> Self {
        Self { plan: Plan::new(true), memory: Vec::new() }
    }
}

impl<M: Source> Transfer<M> {
    /// Fills the peer's memory from local memory.
    pub fn write() -> Self {
        Self { plan: Plan::new(false), memory: Vec::new() }
    }

    /// Adds whole pages or regions, each with its offset in `remote`.
    #[inline]
    pub fn pages(
        mut self,
        remote: &RemoteRegion,
        pages: impl IntoIterator<Item = (M, u64)>,
    ) -> Self {
        let (first, mut lists) = (self.memory.len(), (self.memory, Vec::new()));
        lists.extend(pages);
        let offsets: Vec<u64>;
        (self.memory, offsets) = lists;
        let spans = self.memory[first..].iter().map(M::span);
        self.plan
            .extend(remote, spans.zip(offsets).map(|(span, offset)| (span, 0..span.len, offset)));
        self
    }

    /// Adds ranges of `memory`, each with its offset in `remote`.
    #[inline]
    pub fn ranges(
        mut self,
        memory: M,
        remote: &RemoteRegion,
        ranges: impl IntoIterator<Item = (Range<usize>, u64)>,
    ) -> Self {
        let span = memory.span();
        self.plan
            .extend(remote, ranges.into_iter().map(move |(range, offset)| (span, range, offset)));
        self.memory.push(memory);
        self
    }

    /// Ends the peer's wait for [`landed(tag)`](crate::Peer::landed), once every range has arrived.
    /// A transfer that fails or is cancelled sends no notice.
    pub fn notify(mut self, tag: u64) -> Self {
        self.plan.notice = Some(tag);
        self
    }

    /// Takes the memory out of a transfer that is not to run.
    pub fn into_memory(self) -> Vec<M> {
        self.memory
    }
}

impl<M> fmt::Debug for Transfer<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let direction = if self.plan.is_read { "read" } else { "write" };
        write!(f, "Transfer({direction} of {} ranges)", self.plan.ranges)
    }
}
