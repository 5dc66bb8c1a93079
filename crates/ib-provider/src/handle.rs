//! The names of objects.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// A provider's own name for one of its objects: a kernel handle, say, or a pointer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Handle(pub u64);

/// The sorts of object that have a [`Handle`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ObjectKind {
    /// A protection domain.
    Pd,
    /// A memory region.
    Mr,
    /// An address handle.
    Ah,
    /// A completion queue.
    Cq,
    /// A queue pair.
    Qp,
    /// A shared receive queue.
    Srq,
    /// A memory window.
    Mw,
}

/// Names a CQ, a queue pair or an SRQ in events. It is never reused, so an event that outlives its
/// object matches nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ObjectId(pub u64);

impl ObjectId {
    /// Stands for any object that C code has made, on a context that is shared with it.
    pub const FOREIGN: Self = Self(0);

    /// One that the process has not used yet.
    pub fn fresh() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        Self(NEXT.fetch_add(1, Relaxed))
    }
}
