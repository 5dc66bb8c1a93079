//! Where a request's bytes are.
//!
//! Only a buffer and borrowed inline data take the fast paths. Those need no test for the rest: such
//! a request has an empty buffer or names no address handle, and so fails a test that is there anyway.

use std::mem::{self, ManuallyDrop};
use std::{ptr, slice};

use crate::abi::Sge;
use crate::{AddressHandle, Buffer, SharedBuffer};

/// The most inline data that a refusal copies. Devices take about a thousandth of it.
const LONGEST_KEPT: u32 = 1 << 20;

/// All that a request owns. It has no lifetime, which its `Drop` would make outlast the request.
#[derive(Debug)]
pub(super) struct Data {
    /// It is empty unless `source` says that it has the bytes.
    pub(super) buffer: ManuallyDrop<Buffer>,
    pub(super) source: ManuallyDrop<Source>,
}

impl Data {
    #[inline(always)]
    pub(super) fn new(buffer: Buffer, source: Source) -> Self {
        Self { buffer: ManuallyDrop::new(buffer), source: ManuallyDrop::new(source) }
    }

    #[inline(always)]
    pub(super) fn into_parts(self) -> (Buffer, Source) {
        let mut data = ManuallyDrop::new(self);
        (mem::take(&mut *data.buffer), mem::take(&mut *data.source))
    }
}

impl Drop for Data {
    /// The compiler's own drop makes several calls, and is not inlined on a path that unwinds. That
    /// keeps a request in memory on every path. This makes one, on a copy.
    #[inline(always)]
    fn drop(&mut self) {
        if self.buffer.has_segment() || matches!(*self.source, Source::Shared(_) | Source::Kept(_))
        {
            // SAFETY: `self` is not used again, so the copy is the only owner.
            free(&mut ManuallyDrop::new(unsafe { ptr::read(self) }));
        }
    }
}

#[cold]
#[inline(never)]
extern "C" fn free(data: &mut ManuallyDrop<Data>) {
    drop((mem::take(&mut *data.buffer), mem::take(&mut *data.source)));
}

#[derive(Debug, Default)]
pub(super) enum Source {
    #[default]
    Buffer,
    /// A slice that the request borrows. Its length is narrowed to leave room for the discriminant.
    Inline {
        len: u32,
        addr: usize,
    },
    /// Inline data of this length, which no device takes, and which was not kept.
    Oversized(u32),
    Shared(SharedBuffer),
    Kept(Box<Kept>),
}

/// What a request had borrowed, before it was made to borrow nothing.
#[derive(Debug)]
pub(super) struct Kept {
    /// Never `Kept` itself. Inline data lies in `_copy`.
    source: Source,
    _copy: Vec<u8>,
    pub(super) ah: Option<AddressHandle>,
}

impl Source {
    #[inline(always)]
    pub(super) fn inline(bytes: &[u8]) -> Self {
        let len = u32::try_from(bytes.len()).unwrap_or(u32::MAX);
        Self::Inline { len, addr: bytes.as_ptr().expose_provenance() }
    }

    /// The entry for inline data. It does not look into what is [kept](Self::resolved).
    #[inline(always)]
    pub(super) fn inline_entry(&self) -> Option<Sge> {
        match *self {
            Self::Inline { len, addr } => Some(Sge { addr: addr as u64, length: len, lkey: 0 }),
            _ => None,
        }
    }

    /// Itself, or the source that it has kept.
    #[inline]
    pub(super) fn resolved(&self) -> &Self {
        if let Self::Kept(kept) = self { &kept.source } else { self }
    }

    /// Frees what it holds, and returns the shared memory if that is what it was.
    #[inline]
    pub(super) fn take_shared(&mut self) -> Option<SharedBuffer> {
        match mem::take(self) {
            Self::Shared(shared) => Some(shared),
            Self::Kept(mut kept) => kept.source.take_shared(),
            _ => None,
        }
    }

    /// The same bytes with no borrow, together with a share of `ah`.
    ///
    /// # Safety
    ///
    /// Inline data must still be borrowed.
    pub(super) unsafe fn keep(self, ah: Option<&AddressHandle>) -> Self {
        let mut copy = Vec::new();
        let source = match self {
            Self::Kept(_) => return self,
            Self::Inline { len, addr } if len <= LONGEST_KEPT => {
                let start = ptr::with_exposed_provenance::<u8>(addr);
                // SAFETY: `inline` took these from a slice, which the caller still borrows.
                copy.extend_from_slice(unsafe { slice::from_raw_parts(start, len as usize) });
                Self::inline(&copy)
            }
            Self::Inline { len, .. } => Self::Oversized(len),
            owned => owned,
        };
        if ah.is_none() && copy.is_empty() {
            return source;
        }
        Self::Kept(Box::new(Kept { source, _copy: copy, ah: ah.map(AddressHandle::share) }))
    }
}
