//! A buffer as the queues see it: its scatter entries, and its length while it is posted.

use std::iter;
use std::mem::ManuallyDrop;

use super::{Buffer, MAX_MESSAGE, Segment};
use crate::abi::{Access, Sge};
use crate::pd::PdId;
use crate::queue::Attachment;
use crate::ring::rarely;
use crate::{Error, Result, raw};

impl Buffer {
    /// The entry for receiving into a single buffer of `pd`.
    #[inline]
    pub(crate) fn sole_sge(&self, pd: PdId) -> Option<&Sge> {
        match self.first.as_deref() {
            Some(segment) if segment.is_sole_in(pd) => Some(segment.whole()),
            _ => {
                rarely();
                None
            }
        }
    }

    /// The entries for receiving into the chain, with `None` for a buffer that is not of `pd`.
    #[inline]
    pub(crate) fn receive_sges(&self, pd: PdId) -> impl Iterator<Item = Option<&Sge>> {
        let mut next = self.first.as_deref();
        iter::from_fn(move || {
            let segment = next?;
            next = segment.next.first.as_deref();
            Some(segment.is_in(pd).then_some(segment.whole()))
        })
    }

    /// Appends the entries for receiving into the chain, unless there are more than `limit`.
    #[inline]
    pub(crate) fn scatter(&self, pd: PdId, limit: u32, sges: &mut Vec<Sge>) -> Result<()> {
        self.list(pd, limit, sges, |segment, _| segment.capacity()).map(drop)
    }

    /// Appends the entries for the chain's contents likewise, and returns their total length.
    #[inline]
    pub(crate) fn gather(&self, pd: PdId, limit: u32, sges: &mut Vec<Sge>) -> Result<u64> {
        self.list(pd, limit, sges, |_, len| len)
    }

    #[inline]
    fn list(
        &self,
        pd: PdId,
        limit: u32,
        sges: &mut Vec<Sge>,
        len: impl Fn(&Segment, usize) -> usize,
    ) -> Result<u64> {
        // Some devices read a length of 0 as 2 GiB, so empty segments are left out.
        let used = || {
            self.links()
                .map(|(segment, held)| (segment, len(segment, held)))
                .filter(|(_, len)| *len > 0)
        };
        let mut total = 0;
        for (index, (segment, len)) in used().enumerate() {
            if index == limit as usize {
                crate::raw::check_sge_count(used().count(), limit)?;
            }
            if !segment.is_in(pd) {
                return Err(foreign());
            }
            sges.push(segment.sge(len));
            total += len as u64;
        }
        Ok(total)
    }

    /// Registers the chain's contents once more, for a read on a device that places the response
    /// as it does a peer's write. `sges` are the entries from [`gather`](Self::gather), and get
    /// the new keys.
    ///
    /// # Safety
    ///
    /// The buffer must lend no reference until the attachment has been released with success.
    #[cold]
    pub(crate) unsafe fn open_to_read(&mut self, sges: &mut [Sge]) -> Result<Attachment> {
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
            Ok(()) => Ok(Attachment::new(close)),
            Err(error) => {
                if close().is_err() {
                    *self = Self::default();
                }
                Err(error)
            }
        }
    }

    /// Moves the buffer out. The length left behind means nothing, as there is no segment.
    #[inline(always)]
    pub(crate) fn take(&mut self) -> Self {
        Self { first: ManuallyDrop::new(self.first.take()), len: self.len }
    }

    /// As [`await_message`](Self::await_message), for a post that has found that length already.
    /// It must be 0, or else the capacity of a buffer with no chain.
    #[inline(always)]
    pub(crate) fn awaiting(mut self, len: usize) -> Self {
        debug_assert!(len == 0 || len == self.capacity());
        self.len = len;
        self
    }

    /// The entry for the contents of a single buffer of `pd`, unless there are none.
    #[inline(always)]
    pub(crate) fn sole_contents(&self, pd: PdId) -> Option<Sge> {
        let whole = self.sole_sge(pd).filter(|_| (1..=MAX_MESSAGE).contains(&self.len))?;
        Some(Sge { length: self.len as u32, ..*whole })
    }

    /// Readies a posted receive for [`set_received`](Self::set_received): the length becomes the
    /// most that needs no look at the segments, which for a chain is 0.
    #[inline(always)]
    pub(crate) fn await_message(&mut self) {
        match self.first.as_deref() {
            Some(segment) if segment.next.first.is_none() => self.len = segment.capacity(),
            _ => self.len = 0,
        }
    }

    /// Whether a posted receive takes a message of `len` bytes with no look at its segments.
    #[inline(always)]
    pub(crate) fn awaits(&self, len: usize) -> bool {
        len.wrapping_sub(1) < self.len
    }

    /// Sets the length of a receive. The device's number is bounded by the capacities.
    #[inline(always)]
    pub(crate) fn set_received(&mut self, len: usize) {
        if self.awaits(len) {
            self.len = len;
        } else {
            rarely();
            self.spread(len);
        }
    }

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

#[cold]
fn foreign() -> Error {
    Error::invalid(
        "the buffer belongs to another protection domain; take it from this queue pair's own \
         `pd()`, or have connections share a domain with `Options::shared_pd(true)`",
    )
}
