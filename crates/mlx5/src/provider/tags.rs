//! What the two ends of a work queue share: the ids of its requests, and how far it has completed.
//!
//! The poster writes an id before the doorbell, and the poller reads it after the CQE. The poller then
//! sets a mark with a release, and the poster acquires that before it uses the WQE again.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use super::records::QueueMemory;
use crate::ring::RecvRing;

#[derive(Debug)]
pub(super) struct Tags {
    /// By a WQE's first basic block, or its index. Their number is `mask + 1`.
    ids: Box<[AtomicU64]>,
    mask: u16,
    /// One more than the counter of a WQE that has completed, or 0. An SRQ's WQEs complete in any
    /// order, and have one each. Other queues have one in all. Their number is `mark_mask + 1`.
    marks: Box<[AtomicU32]>,
    mark_mask: u16,
    pub(super) kind: Kind,
    _memory: Arc<QueueMemory>,
}

#[derive(Debug)]
pub(super) enum Kind {
    /// Whether the UMR at each basic block is an invalidation, which its CQE does not say.
    Sends(Box<[AtomicBool]>),
    Receives(RecvRing),
}

/// `count` values of the default.
pub(super) fn table<T: Default>(count: u32) -> Box<[T]> {
    (0..count).map(|_| T::default()).collect()
}

impl Tags {
    /// `count` must be a power of two that fits 16 bits.
    pub(super) fn new(
        count: u32,
        shared: bool,
        kind: Kind,
        memory: &Arc<QueueMemory>,
    ) -> Arc<Self> {
        let marks = if shared { count } else { 1 };
        Arc::new(Self {
            ids: table(count),
            mask: (count - 1) as u16,
            marks: table(marks),
            mark_mask: (marks - 1) as u16,
            kind,
            _memory: memory.clone(),
        })
    }

    /// Those of the same queue after a reset.
    pub(super) fn renewed(&self) -> Arc<Self> {
        let count = self.ids.len() as u32;
        let kind = match self.kind {
            Kind::Sends(_) => Kind::Sends(table(count)),
            Kind::Receives(ring) => Kind::Receives(ring),
        };
        Self::new(count, self.mark_mask > 0, kind, &self._memory)
    }

    #[inline(always)]
    pub(super) fn index(&self, counter: u16) -> usize {
        (counter & self.mask).into()
    }

    #[inline(always)]
    pub(super) fn id(&self, counter: u16) -> &AtomicU64 {
        self.ids()(counter)
    }

    /// [`id`](Self::id) for a loop, which can keep what it needs in registers.
    #[inline(always)]
    pub(super) fn ids<'a>(&'a self) -> impl Fn(u16) -> &'a AtomicU64 {
        let (ids, mask) = (&*self.ids, self.mask);
        // SAFETY: the mask keeps it below the length.
        move |counter| unsafe { ids.get_unchecked(usize::from(counter & mask)) }
    }

    #[inline(always)]
    pub(super) fn mark(&self, counter: u16) -> &AtomicU32 {
        // SAFETY: the mask keeps it below the length.
        unsafe { self.marks.get_unchecked(usize::from(counter & self.mark_mask)) }
    }

    /// The mark of a queue whose WQEs complete in order.
    #[inline]
    pub(super) fn progress(&self) -> u32 {
        self.mark(0).load(Acquire)
    }

    /// Whether the UMR at `counter` is an invalidation.
    pub(super) fn invalidates(&self, counter: u16) -> bool {
        matches!(&self.kind, Kind::Sends(flags) if flags[self.index(counter)].load(Relaxed))
    }
}
