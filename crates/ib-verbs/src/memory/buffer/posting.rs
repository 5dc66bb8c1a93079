//! A buffer as the queues see it: its scatter entries, and what is kept of it while it is posted.

use std::iter;
use std::mem::{self, ManuallyDrop};

use super::{Buffer, Segment};
use crate::abi::{Access, Sge};
use crate::pd::PdId;
use crate::{Error, Result, raw};

impl Buffer {
    /// The entry for receiving into a single buffer of `pd`.
    #[inline(always)]
    pub(crate) fn sole_sge(&self, pd: PdId) -> Option<&Sge> {
        self.first.as_deref().filter(|it| it.is_sole_in(pd)).map(Segment::whole)
    }

    /// The entry for the contents of a single buffer of `pd`, if those are from 1 to `most` bytes.
    #[inline(always)]
    pub(crate) fn sole_contents(&self, pd: PdId, most: u32) -> Option<Sge> {
        let whole = self.sole_sge(pd).filter(|_| self.len.wrapping_sub(1) < most as usize)?;
        Some(Sge { length: self.len as u32, ..*whole })
    }

    /// The entries for receiving into the chain, with `None` for a buffer that is not of `pd`.
    #[inline(always)]
    pub(crate) fn scatter(&self, pd: PdId) -> impl Iterator<Item = Option<Sge>> {
        let mut next = self.first.as_deref();
        iter::from_fn(move || {
            let segment = next?;
            next = segment.next.first.as_deref();
            Some(segment.is_in(pd).then(|| *segment.whole()))
        })
    }

    /// Likewise for the chain's contents. Some devices read a length of 0 as 2 GiB, so empty
    /// buffers are left out.
    #[inline]
    pub(crate) fn gather(&self, pd: PdId) -> impl Iterator<Item = Option<Sge>> {
        let used = self.links().filter(|(_, len)| *len > 0);
        used.map(move |(segment, len)| segment.is_in(pd).then(|| segment.sge(len)))
    }

    /// Says why the chain makes no list of up to `limit` entries. Empty buffers count if `whole`.
    #[cold]
    pub(crate) fn explain_list(&self, limit: u32, whole: bool) -> Error {
        let count = self.links().filter(|(_, len)| whole || *len > 0).count();
        raw::check_sge_count(count, limit).err().unwrap_or_else(foreign)
    }

    /// The length of the whole chain.
    pub(crate) fn total_len(&self) -> u64 {
        self.links().map(|(_, len)| len as u64).sum()
    }

    /// Registers the chain's contents once more, for a read on a device that places the response
    /// as it does a peer's write. `sges` are the entries from [`gather`](Self::gather), and get
    /// the new keys. The result ends those registrations.
    ///
    /// # Safety
    ///
    /// The buffer must lend no reference until the result has been called with success.
    #[cold]
    pub(crate) unsafe fn open_to_read(
        &mut self,
        sges: &mut [Sge],
    ) -> Result<impl FnOnce() -> Result<()> + use<>> {
        let mut sinks = Vec::new();
        let mut parts = self.links().filter(|(_, len)| *len > 0).zip(sges);
        let registered = parts.try_for_each(|((segment, _), sge)| {
            let (pd, start) = (&segment.region.pd, segment.start().as_ptr());
            let access = Access::LOCAL_WRITE | Access::REMOTE_WRITE;
            // SAFETY: the bytes are the segment's, and the registration keeps their region.
            let sink = unsafe { raw::MemoryRegion::new(pd, start, sge.length as usize, access) }?;
            sink.object.keep(segment.region.clone());
            sge.lkey = sink.lkey();
            sinks.push(sink);
            Ok(())
        });
        drop(parts);
        let close = || sinks.into_iter().try_for_each(|sink| Ok(sink.deregister()?));
        match registered {
            Ok(()) => Ok(close),
            Err(error) => {
                if close().is_err() {
                    *self = Self::default();
                }
                Err(error)
            }
        }
    }

    /// Moves the memory out. The length left behind means nothing, as there is no segment.
    #[inline(always)]
    pub(crate) fn take(&mut self) -> Self {
        Self { first: ManuallyDrop::new(self.first.take()), len: self.len }
    }

    /// Takes the memory for a request.
    ///
    /// # Safety
    ///
    /// If there is any memory, `len` must be within the first buffer's capacity.
    #[inline(always)]
    pub(crate) unsafe fn post(&mut self, len: u32) -> PostedBuffer {
        PostedBuffer { first: self.first.take(), len }
    }

    /// Puts back the memory that was taken from it for a request.
    pub(crate) fn restore(&mut self, PostedBuffer { first, .. }: PostedBuffer) {
        let capacity = first.as_ref().map_or(0, |it| it.capacity());
        *self = Self { first: ManuallyDrop::new(first), len: self.len.min(capacity) };
    }

    /// Takes the memory for a receive.
    #[inline(always)]
    pub(crate) fn post_whole(&mut self) -> PostedBuffer {
        let first = self.first.take();
        PostedBuffer { len: first.as_ref().map_or(0, |it| it.whole().length), first }
    }
}

/// A buffer that the device has, in 12 bytes. It lends no reference.
#[derive(Default)]
#[repr(C, packed(4))]
pub(crate) struct PostedBuffer {
    first: Option<Box<Segment>>,
    /// Within the capacity of `first`. A send's is its first buffer's length, or that of its inline
    /// data. A receive's is its first buffer's capacity, until it is told what has arrived.
    len: u32,
}

impl PostedBuffer {
    #[inline(always)]
    pub(crate) fn len(&self) -> u32 {
        self.len
    }

    /// Gives the buffer back.
    ///
    /// # Safety
    ///
    /// `len` must be at most [`len`](Self::len).
    #[inline(always)]
    pub(crate) unsafe fn complete(&mut self, len: usize) -> Buffer {
        let Self { first, .. } = mem::replace(self, Self { first: None, len: self.len });
        Buffer { first: ManuallyDrop::new(first), len }
    }

    /// Calls `then` with the buffer, whose first length it may change.
    fn with<T>(&mut self, then: impl FnOnce(&mut Buffer) -> T) -> T {
        let Self { first, len } = mem::take(self);
        let mut buffer = Buffer { first: ManuallyDrop::new(first), len: len as usize };
        let outcome = then(&mut buffer);
        *self = Self { first: buffer.first.take(), len: buffer.len as u32 };
        outcome
    }

    /// The length of a send's whole chain.
    pub(crate) fn total_len(&mut self) -> u32 {
        self.with(|buffer| buffer.total_len() as u32)
    }

    /// Shares a message's length out among the chain. That number is the device's, so the
    /// capacities bound it.
    pub(crate) fn set_received(&mut self, len: u32) {
        self.with(|mut buffer| {
            let mut left = len as usize;
            while let Some(segment) = buffer.first.as_deref_mut() {
                buffer.len = left.min(segment.capacity());
                left -= buffer.len;
                buffer = &mut segment.next;
            }
        })
    }
}

#[cold]
pub(crate) fn foreign() -> Error {
    Error::invalid(
        "the buffer belongs to another protection domain; take it from this queue pair's own \
         `pd()`, or have connections share a domain with `Options::shared_pd(true)`",
    )
}
