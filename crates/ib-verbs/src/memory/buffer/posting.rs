//! A buffer as the queues see it: its scatter entries, and what is kept of it while it is posted.

use std::hint::select_unpredictable;
use std::mem::ManuallyDrop;

use ib_provider::rarely;

use super::{Buffer, MAX_MESSAGE, Segment};
use crate::abi::{Access, Sge};
use crate::pd::PdId;
use crate::{Error, Result, raw};

impl Buffer {
    /// The entry for receiving into a single buffer of `pd`.
    #[inline(always)]
    pub(crate) fn sole_sge(&self, pd: PdId) -> Option<Sge> {
        self.first.as_deref().filter(|it| it.is_sole_in(pd)).map(|it| *it.whole())
    }

    /// The entry for the contents of a single buffer of `pd`, unless there are none.
    #[inline(always)]
    pub(crate) fn sole_contents(&self, pd: PdId) -> Option<Sge> {
        let whole = self.sole_sge(pd).filter(|_| (1..=MAX_MESSAGE).contains(&self.len))?;
        Some(Sge { length: self.len as u32, ..whole })
    }

    /// Writes the entries for receiving into the chain to the front of `out`, and counts them.
    #[inline]
    pub(crate) fn scatter(&self, pd: PdId, out: &mut [Sge]) -> Result<usize> {
        self.list(pd, out, |segment, _| Some(*segment.whole()))
    }

    /// Likewise for the chain's contents. Some devices read a length of 0 as 2 GiB, so empty
    /// buffers are left out.
    #[inline]
    pub(crate) fn gather(&self, pd: PdId, out: &mut [Sge]) -> Result<usize> {
        self.list(pd, out, |segment, len| (len > 0).then(|| segment.sge(len)))
    }

    #[inline(always)]
    fn list(
        &self,
        pd: PdId,
        out: &mut [Sge],
        entry: impl Fn(&Segment, usize) -> Option<Sge>,
    ) -> Result<usize> {
        let (mut buffer, mut count) = (self, 0);
        while let Some(segment) = buffer.first.as_deref() {
            if let Some(sge) = entry(segment, buffer.len) {
                if !segment.is_in(pd) {
                    return Err(foreign());
                }
                out.get_mut(count).into_iter().for_each(|place| *place = sge);
                count += 1;
            }
            buffer = &segment.next;
        }
        raw::check_sge_count(count, out.len() as u32).map(|()| count)
    }

    /// The length of the whole chain.
    pub(crate) fn total_len(&self) -> u64 {
        self.links().map(|(_, len)| len as u64).sum()
    }

    /// Whether another buffer is chained to it.
    #[inline]
    pub(crate) fn is_chain(&self) -> bool {
        self.first.as_deref().is_some_and(|segment| segment.next.has_segment())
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

    /// Undoes [`post`](Self::post) after a refusal.
    pub(crate) fn restore(&mut self, posted: PostedBuffer) {
        *self.first = posted.first;
        self.len = self.len.min(self.capacity());
    }

    /// Shares a message's length out among the chain.
    #[inline(always)]
    fn spread(&mut self, mut len: usize) {
        let Some(first) = self.first.as_deref_mut() else {
            return;
        };
        self.len = len.min(first.capacity());
        len -= self.len;
        let mut next = &mut first.next;
        while let Some(segment) = next.first.as_deref_mut() {
            next.len = len.min(segment.capacity());
            len -= next.len;
            next = &mut segment.next;
        }
    }
}

/// A buffer that the device has, in 12 bytes. It lends no reference.
#[derive(Default)]
#[repr(C, packed(4))]
pub(crate) struct PostedBuffer {
    first: Option<Box<Segment>>,
    /// Within the capacity of `first`. A send's is its first buffer's length, or that of its inline
    /// data. A receive's is the most that needs no look at the segments, which for a chain is 0.
    len: u32,
}

impl PostedBuffer {
    #[inline(always)]
    pub(crate) fn len(&self) -> u32 {
        self.len
    }

    /// The length of a send's whole chain.
    pub(crate) fn total_len(&mut self) -> u32 {
        let mut buffer = std::mem::take(self).complete(false, 0);
        let total = buffer.total_len() as u32;
        *self = Self { first: buffer.first.take(), len: buffer.len as u32 };
        total
    }

    /// Gives the buffer back. A receive's gets the length of its message, bounded by the
    /// capacities, since that number is the device's.
    #[inline(always)]
    pub(crate) fn complete(self, is_receive: bool, received: u32) -> Buffer {
        let Self { first, len: posted } = self;
        let len = select_unpredictable(is_receive, received, posted);
        let mut buffer = Buffer { first: ManuallyDrop::new(first), len: len as usize };
        if len > posted || posted == 0 {
            rarely();
            if is_receive {
                buffer.spread(len as usize);
            }
        }
        buffer
    }
}

#[cold]
fn foreign() -> Error {
    Error::invalid(
        "the buffer belongs to another protection domain; take it from this queue pair's own \
         `pd()`, or have connections share a domain with `Options::shared_pd(true)`",
    )
}
