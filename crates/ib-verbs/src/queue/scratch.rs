//! Room to lay out a batch for the provider, set aside when a queue is made.

use super::Attachment;
use crate::abi::Sge;
use crate::raw::{RecvRequest, SendRequest};

/// Shared by a CQ's queues, since each post borrows the CQ. Its vectors are empty between posts.
#[derive(Default)]
pub(super) struct Scratch {
    pub(super) sges: Vec<Sge>,
    /// For each request, where its entries end in `sges`, and their total length.
    pub(super) extents: Vec<(usize, u32)>,
    /// By the index of their request.
    pub(super) attachments: Vec<(usize, Attachment)>,
    pub(super) sends: Vec<SendRequest<'static>>,
    pub(super) receives: Vec<RecvRequest<'static>>,
}

impl Scratch {
    pub(super) fn reserve(&mut self, depth: u32, max_sge: u32) {
        let depth = depth as usize;
        self.clear();
        self.sges.reserve(depth * max_sge.max(1) as usize);
        self.extents.reserve(depth);
        self.sends.reserve(depth);
        self.receives.reserve(depth);
    }

    #[inline]
    pub(super) fn clear(&mut self) {
        self.sges.clear();
        self.extents.clear();
    }
}

/// Each request's scatter list, with its length in bytes.
#[inline]
pub(super) fn lists<'a>(
    sges: &'a [Sge],
    extents: &'a [(usize, u32)],
) -> impl Iterator<Item = (&'a [Sge], u32)> + Clone {
    let mut start = 0;
    extents.iter().map(move |&(end, len)| (&sges[std::mem::replace(&mut start, end)..end], len))
}

/// Empties a vector of borrowing elements and keeps its allocation for another lifetime.
/// The standard library collects in place when the layouts agree.
#[inline]
pub(super) fn recycle<T, U>(mut used: Vec<T>) -> Vec<U> {
    used.clear();
    used.into_iter().map(|_| unreachable!("the vector is empty")).collect()
}
