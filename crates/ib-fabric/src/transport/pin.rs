//! Finding registered memory, and keeping it from being revoked while it is touched.

use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use ib_provider::rarely;
use ib_uverbs::abi::{Access, Sge};

use super::guard::PeerGuard;
use super::protection::{Granted, Rights};
use crate::shared::is_accessible;

/// Where pinned bytes are.
#[derive(Clone, Copy)]
pub(super) enum Location {
    /// At this address in this process.
    Mapped(NonNull<u8>),
    /// At this address in their owner's process only.
    Foreign(u64),
}

impl<'a> PeerGuard<'a> {
    /// Finds a region that grants `rights`, and holds off its revoking until the next pin or unpin.
    #[inline(always)]
    fn pin_region(&self, key: u32, rights: Rights) -> Option<Granted<'a>> {
        // A pin that stands is as good as a new one, which would wait for the last copy's stores.
        if self.hazard.pinned.load(Relaxed) != key {
            // Pairs with `View::revoke`.
            self.hazard.pinned.store(key, SeqCst);
        }
        rights.region(self.view.tables(), key)
    }

    /// Checks and pins the bytes of `sge`.
    #[inline(always)]
    pub(super) fn pin(&self, sge: &Sge, rights: Rights) -> Option<Location> {
        let region = self.pin_region(sge.lkey, rights)?;
        let offset = region.offset_of(sge)?;
        if region.access.contains(Access::ON_DEMAND) && self.view.is_own() {
            rarely();
            return self.pin_own(sge, rights).map(Location::Mapped);
        }
        Some(self.locate(region, offset, sge.length as usize))
    }

    /// Likewise, under a guard on this process itself.
    #[inline(always)]
    pub(super) fn pin_own(&self, sge: &Sge, rights: Rights) -> Option<NonNull<u8>> {
        debug_assert!(self.view.is_own());
        let region = self.pin_region(sge.lkey, rights)?;
        let address = region.offset_of(sge)? + region.record.address.load(Relaxed);
        if region.access.contains(Access::ON_DEMAND) && !faults_in(address, sge.length, rights) {
            return None;
        }
        own_address(address)
    }

    #[inline(always)]
    fn locate(&self, region: Granted<'_>, offset: u64, len: usize) -> Location {
        let place = region.record.place.load(Relaxed);
        if place != 0
            && let Some(start) = self.view.bytes(place + offset, len)
        {
            return Location::Mapped(start);
        }
        let address = region.record.address.load(Relaxed) + offset;
        let own = own_address(address).filter(|_| self.view.is_own());
        own.map_or(Location::Foreign(address), Location::Mapped)
    }
}

/// Whether the pages of an on-demand region are there for this access. In another process, the
/// system call that copies finds that out.
#[cold]
fn faults_in(address: u64, len: u32, rights: Rights) -> bool {
    let writes = !(rights.need - Access::REMOTE_READ).is_empty();
    is_accessible(&(address..address + u64::from(len)), writes)
}

#[inline(always)]
pub(super) fn own_address(address: u64) -> Option<NonNull<u8>> {
    NonNull::new(ptr::with_exposed_provenance_mut(address as usize))
}

/// One side's memory in a run of requests, which mostly stays in one region. That is checked and
/// found once for them all. Nothing else may use the guard's pin meanwhile.
pub(super) struct RegionCache<'g, 'a> {
    guard: &'g PeerGuard<'a>,
    rights: Rights,
    pinned: Option<(Granted<'a>, NonNull<u8>)>,
}

impl<'g, 'a> RegionCache<'g, 'a> {
    #[inline(always)]
    pub(super) fn new(guard: &'g PeerGuard<'a>, rights: Rights) -> Self {
        Self { guard, rights, pinned: None }
    }

    /// Checks and pins the bytes of `sge`, if they are mapped here and no revoke is waiting.
    #[inline(always)]
    pub(super) fn pin(&mut self, sge: &Sge) -> Option<NonNull<u8>> {
        if self.pinned.is_none_or(|(region, _)| region.key != sge.lkey) {
            self.move_to(sge.lkey);
        }
        let (region, start) = self.pinned.as_ref()?;
        let offset = region.offset_of(sge).filter(|_| region.stands())?;
        // SAFETY: the offset lies within the region, all of which is mapped from `start`.
        Some(unsafe { start.add(offset as usize) })
    }

    #[inline(never)]
    fn move_to(&mut self, key: u32) {
        let mapped = |region: Granted<'a>| match self.guard.locate(region, 0, region.len as usize) {
            Location::Mapped(start) => Some((region, start)),
            Location::Foreign(_) => None,
        };
        let is_pinned = |region: &Granted<'_>| !region.access.contains(Access::ON_DEMAND);
        self.pinned = self.guard.pin_region(key, self.rights).filter(is_pinned).and_then(mapped);
    }
}
