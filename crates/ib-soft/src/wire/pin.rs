//! Finding registered memory, and keeping it from being revoked while it is touched.

use std::ptr::{self, NonNull};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use ib_verbs::abi::{Access, Sge};

use super::Host;
use super::visit::Visit;
use crate::shared::records::MrRecord;

impl<'a> Visit<'a> {
    /// Finds the bytes of `sge`, and holds off their revoking until the next pin or unpin.
    #[inline(always)]
    pub(super) fn pin(&self, sge: &Sge) -> Option<Pinned<'a>> {
        // A pin that stands is as good as a new one, which would wait for the last copy's stores.
        if self.seat.pinned.load(Relaxed) != sge.lkey {
            // Pairs with `Host::revoke`.
            self.seat.pinned.store(sge.lkey, SeqCst);
        }
        let region = self.host.tables().mr(sge.lkey);
        Some(Pinned {
            host: self.host,
            region,
            offset: region.offset_of(sge)?,
            len: sge.length as usize,
        })
    }

    /// Pins bytes of this process's own, on a visit to itself.
    #[inline]
    pub(super) fn pin_own(&self, sge: &Sge) -> Option<NonNull<u8>> {
        self.pin(sge)?.at_home()
    }
}

/// Where pinned bytes are.
#[derive(Clone, Copy)]
pub(super) enum Spot {
    /// At this address in this process.
    Mapped(NonNull<u8>),
    /// At this address in the host's process only.
    Foreign(u64),
}

/// Bytes of a region, which is not revoked while its visit's pin stands.
#[derive(Clone, Copy)]
pub(super) struct Pinned<'a> {
    host: Host<'a>,
    region: &'a MrRecord,
    offset: u64,
    len: usize,
}

impl<'a> Pinned<'a> {
    /// Keeps them if the region is in `pd` and allows `need`.
    #[inline(always)]
    pub(super) fn allowing(self, pd: u32, need: Access) -> Option<Self> {
        if self.region.allows(pd, need) { Some(self) } else { None }
    }

    #[inline(always)]
    pub(super) fn spot(self) -> Spot {
        let place = self.region.place.load(Relaxed);
        if place != 0
            && let Some(start) = self.host.bytes(place + self.offset, self.len)
        {
            Spot::Mapped(start)
        } else if self.host.is_own()
            && let Some(start) = self.at_home()
        {
            Spot::Mapped(start)
        } else {
            Spot::Foreign(self.address())
        }
    }

    /// All of the region, if it is mapped in this process.
    pub(super) fn whole(self) -> Option<Whole<'a>> {
        let Self { region, .. } = self;
        let (key, iova) = (region.last_key.load(Relaxed), region.iova.load(Relaxed));
        let len = region.len.load(Relaxed);
        match (Self { offset: 0, len: len as usize, ..self }).spot() {
            Spot::Mapped(start) => Some(Whole { key, live_key: &region.key, iova, len, start }),
            Spot::Foreign(_) => None,
        }
    }

    /// Where they are, if the host is this process.
    #[inline(always)]
    pub(super) fn at_home(self) -> Option<NonNull<u8>> {
        debug_assert!(self.host.is_own());
        NonNull::new(ptr::with_exposed_provenance_mut(self.address() as usize))
    }

    #[inline(always)]
    fn address(self) -> u64 {
        self.region.address.load(Relaxed) + self.offset
    }
}

/// A pinned region, worked out once for all the requests of a run that use it.
#[derive(Clone, Copy)]
pub(super) struct Whole<'a> {
    pub(super) key: u32,
    live_key: &'a AtomicU32,
    iova: u64,
    len: u64,
    start: NonNull<u8>,
}

impl Whole<'_> {
    /// The bytes of an entry with its key, if they lie within it and no revoke is waiting.
    #[inline(always)]
    pub(super) fn find(&self, sge: &Sge) -> Option<NonNull<u8>> {
        let offset = sge.addr.checked_sub(self.iova)?;
        let within = offset.checked_add(sge.length.into())? <= self.len;
        // SAFETY: the offset lies within the region.
        (within && self.live_key.load(Relaxed) == self.key)
            .then(|| unsafe { self.start.add(offset as usize) })
    }
}
