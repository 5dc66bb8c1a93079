//! What the two ends of a work queue share: the ids of its requests, and how far it has completed.
//!
//! The poster writes an id before the doorbell, and the poller reads it after the CQE. The poller then
//! sets a mark with a release, and the poster acquires that before it uses the WQE again.

use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use super::records::QueueMemory;
use crate::ring::RecvRing;

/// What a poll reads comes first, in one cache line.
#[derive(Debug)]
#[repr(C)]
pub(super) struct Tags {
    /// By a WQE's first basic block, or its index. Their number is `mask + 1`.
    ids: Box<[AtomicU64]>,
    mask: u16,
    /// A mark is one more than the counter of a WQE that has completed, or 0. This is that of a queue
    /// whose WQEs complete in order.
    progress: AtomicU32,
    /// An SRQ's complete in any order, and have one each.
    marks: Option<Box<[AtomicU32]>>,
    pub(super) kind: Kind,
    _memory: Arc<QueueMemory>,
}

#[derive(Debug)]
pub(super) enum Kind {
    /// Whether the UMR at each basic block is an invalidation, which its CQE does not say.
    Sends(Box<[AtomicBool]>),
    Receives(RecvRing),
}

/// The ids of some [`Tags`], without the way through those.
#[derive(Clone, Copy, Debug)]
pub(super) struct Ids(NonNull<AtomicU64>);

// SAFETY: it stands for a shared reference to atomics.
unsafe impl Send for Ids {}
// SAFETY: as for `Send`.
unsafe impl Sync for Ids {}

impl Ids {
    /// # Safety
    ///
    /// The tags must be live, and have that index.
    #[inline(always)]
    pub(super) unsafe fn set(self, index: usize, id: u64) {
        // SAFETY: the contract is the same.
        unsafe { self.0.add(index).as_ref() }.store(id, Relaxed);
    }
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
        Arc::new(Self {
            ids: table(count),
            mask: (count - 1) as u16,
            progress: AtomicU32::new(0),
            marks: shared.then(|| table(count)),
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
        Self::new(count, self.marks.is_some(), kind, &self._memory)
    }

    #[inline(always)]
    pub(super) fn index(&self, counter: u16) -> usize {
        (counter & self.mask).into()
    }

    #[inline(always)]
    pub(super) fn id(&self, counter: u16) -> &AtomicU64 {
        // SAFETY: the mask keeps it below the length.
        unsafe { self.ids.get_unchecked(self.index(counter)) }
    }

    /// The ids, for the poster.
    pub(super) fn ids(&self) -> Ids {
        Ids(NonNull::from(&*self.ids).cast())
    }

    #[inline(always)]
    pub(super) fn mark(&self, counter: u16) -> &AtomicU32 {
        // SAFETY: the mask keeps it below the length.
        self.marks
            .as_ref()
            .map_or(&self.progress, |it| unsafe { it.get_unchecked(self.index(counter)) })
    }

    /// An SRQ's marks, by WQE.
    pub(super) fn marks(&self) -> &[AtomicU32] {
        self.marks.as_deref().unwrap_or_default()
    }

    /// The mark of a queue whose WQEs complete in order.
    #[inline]
    pub(super) fn progress(&self) -> u32 {
        self.progress.load(Acquire)
    }

    /// Whether the UMR at `counter` is an invalidation.
    pub(super) fn invalidates(&self, counter: u16) -> bool {
        matches!(&self.kind, Kind::Sends(flags) if flags[self.index(counter)].load(Relaxed))
    }
}
