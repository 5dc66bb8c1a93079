//! Memory that every member can map, and registered regions.

use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use ib_provider::{Error, ErrorKind, Result};
use ib_sys::{Mapping, lock};
use ib_uverbs::abi::{Access, MwType, RegMr};
use nix::unistd::{SysconfVar, sysconf};

use super::handle::{Node, Table, stalled};
use crate::limits;
use crate::member::WindowState;
use crate::shared::{BRIEFLY, file_offset, page_size};
use crate::transport::view::View;

/// Whole pages of the member's heap, which go back to the system on drop.
///
/// ```
#[doc = include_str!("doctest_node.txt")]
/// # let node = Node::<Toy>::join("doctest", || Ok(Playback::default()))?;
/// let memory = Block::new(&node, 100)?.mapping();
/// assert_eq!(memory.size() as u64, page_size());
/// assert!(node.is_in_heap(memory.start().as_ptr() as u64, 100));
/// # Ok::<(), ib_fabric::Error>(())
/// ```
#[derive(Debug)]
pub struct Block<F> {
    node: Arc<Node<F>>,
    places: Range<u64>,
}

impl<F: 'static> Block<F> {
    /// At least `len` zeroed bytes that every member can reach with a plain copy.
    ///
    /// # Errors
    ///
    /// `Exhausted` for more than the machine has, or than there is address space for.
    pub fn new(node: &Arc<Node<F>>, len: usize) -> Result<Arc<Self>> {
        let pages = sysconf(SysconfVar::_PHYS_PAGES).ok().flatten().map_or(u64::MAX, |n| n as u64);
        let limit = pages.saturating_mul(page_size()).min(limits::REGION_BYTES);
        let refuse = |text| Error::with_numbers(ErrorKind::Exhausted, text, [len as u64, limit]);
        if len as u64 > limit {
            return Err(refuse("{} bytes were asked for, but the machine has {}"));
        }
        let size = (len as u64).max(1).next_multiple_of(page_size());
        let full = || refuse("there is no address space left for {} bytes");
        let places = lock(&node.heap).take(size).ok_or_else(full)?;
        let block = Self { node: node.clone(), places };
        block.start().ok_or_else(full)?;
        Ok(Arc::new(block))
    }

    /// Its offset in the heap, which is never 0.
    pub fn place(&self) -> u64 {
        self.places.start
    }

    /// Its memory, which keeps it.
    #[allow(clippy::missing_panics_doc, reason = "`new` has mapped the block")]
    pub fn mapping(self: &Arc<Self>) -> Mapping {
        let start = self.start().expect("a block's segment is mapped when it is allocated");
        // SAFETY: a block is whole pages of a segment, which it keeps mapped through its node.
        unsafe { Mapping::from_owner(start, self.size(), self.clone()) }
    }

    fn size(&self) -> usize {
        (self.places.end - self.places.start) as usize
    }

    fn start(&self) -> Option<NonNull<u8>> {
        View::own(self.node.member()).bytes(self.place(), self.size())
    }
}

impl<F> Drop for Block<F> {
    fn drop(&mut self) {
        let (member, places) = (self.node.member(), self.places.clone());
        // Pages that were not zeroed are never handed out again.
        if self.node.process().is_current()
            && member.space.discard(member.slot(), places.clone()).is_ok()
        {
            lock(&self.node.heap).give_back(places);
        }
    }
}

/// A registration or a window, which lasts until [`Node::deregister`].
#[derive(Debug)]
pub struct Region(u32);

impl Region {
    /// Its key, both local and remote. A bind changes the lowest byte of a window's.
    pub fn key(&self) -> u32 {
        self.0
    }
}

impl<F> Node<F> {
    /// The fabric's file and the offset in it of `len` bytes at `address`, if they lie in the heap.
    ///
    /// # Safety
    ///
    /// The file holds every member's buffers, so it may be used only to map those bytes. It must
    /// not be duplicated: closing a duplicate may release the lock that shows the process alive.
    pub unsafe fn backing(&self, address: u64, len: u64) -> Option<(BorrowedFd<'_>, libc::off_t)> {
        let (member, ()) = (self.member(), self.process().check().ok()?);
        let place = member.space.place_of(member.slot(), address, len)?;
        Some((member.space.file(), file_offset(member.slot(), place).ok()?))
    }

    /// Whether `len` bytes at `address` lie in the heap, and so are mapped and writable.
    pub fn is_in_heap(&self, address: u64, len: u64) -> bool {
        self.member().space.place_of(self.member().slot(), address, len).is_some()
    }

    /// Registers memory as the command says. Any number can stand for a protection domain.
    ///
    /// # Errors
    ///
    /// `Exhausted` past [`MEMORY_REGIONS`](limits::MEMORY_REGIONS), which counts windows too.
    ///
    /// # Safety
    ///
    /// The memory must allow that access until the region has been deregistered, which must be done
    /// on this node, and not again after it has succeeded. With `ON_DEMAND` it need do so only
    /// while a request that found it so is using it.
    #[doc(alias = "ibv_reg_mr")]
    pub unsafe fn register(&self, region: &RegMr) -> Result<Region> {
        let key = self.new_key(region.pd_handle)?;
        self.open(key, region);
        Ok(Region(key))
    }

    /// Changes a region as the command says, under the same key. It first closes it, as
    /// [`deregister`](Self::deregister) does.
    ///
    /// # Errors
    ///
    /// As [`deregister`](Self::deregister).
    ///
    /// # Safety
    ///
    /// As for [`register`](Self::register).
    #[doc(alias = "ibv_rereg_mr")]
    pub unsafe fn reregister(&self, region: &Region, new: &RegMr) -> Result<()> {
        self.close(region).map(|()| self.open(region.0, new))
    }

    fn open(&self, key: u32, region: &RegMr) {
        let (member, record) = (self.member(), self.member().tables().mr(key));
        record.pd.store(region.pd_handle, Relaxed);
        let place = member.space.place_of(member.slot(), region.start, region.length);
        let place = place.filter(|_| !region.access_flags.contains(Access::ON_DEMAND));
        record.access.store(region.access_flags.bits(), Relaxed);
        record.iova.store(region.hca_va, Relaxed);
        record.len.store(region.length, Relaxed);
        record.address.store(region.start, Relaxed);
        record.place.store(place.unwrap_or(0), Relaxed);
        record.key.store(key, SeqCst);
    }

    /// A memory window in the protection domain `pd`, which is not yet [bound](crate::Bind).
    ///
    /// # Errors
    ///
    /// `Exhausted` past [`MEMORY_REGIONS`](limits::MEMORY_REGIONS), which counts windows too.
    #[doc(alias = "ibv_alloc_mw")]
    pub fn create_window(&self, pd: u32, kind: MwType) -> Result<Region> {
        let key = self.new_key(pd)?;
        lock(&self.member().windows).insert(key >> 16, WindowState { kind, region: 0 });
        Ok(Region(key))
    }

    /// A key that opens nothing yet. It is never below 0x200: to a ConnectX, 0x100 ends a list.
    fn new_key(&self, pd: u32) -> Result<u32> {
        const LEAST: u32 = 0x200;
        let (member, index) = (self.member(), self.take_index(Table::Mr)?);
        let record = member.tables().mr(index << 16);
        // Each index's key steps on from its own start, so a neighbouring or foreign key is wrong.
        // The step passes every key that a window may have had.
        let last = match record.last_key.load(Relaxed) {
            0 => (member.id.0 ^ index << 9).wrapping_mul(0x9e37_79b9) >> 16,
            last => last & 0xffff,
        };
        let key = index << 16 | (LEAST + (last.saturating_sub(LEAST) + 0x101) % (0x1_0000 - LEAST));
        record.last_key.store(key, Relaxed);
        record.pd.store(pd, Relaxed);
        record.qp.store(0, Relaxed);
        Ok(key)
    }

    /// Ends the key of a window, or that of a region and of the windows into it, and waits for the
    /// transfers under those.
    ///
    /// # Errors
    ///
    /// `TimedOut` while a process that is stopped is in such a transfer; [try
    /// again](crate::patiently). The keys stay dead, so only those transfers can still land.
    #[doc(alias = "ibv_dereg_mr", alias = "ibv_dealloc_mw")]
    pub fn deregister(&self, region: &Region) -> Result<()> {
        self.close(region).map(|()| self.give_back(Table::Mr, region.0 >> 16))
    }

    fn close(&self, region: &Region) -> Result<()> {
        let (view, index) = (View::own(self.member()), region.0 >> 16);
        let mut windows = lock(&self.member().windows);
        let into_it =
            windows.iter().filter(|(_, it)| it.region == region.0).map(|(index, _)| *index);
        let key_of = |index: u32| self.member().tables().mr(index << 16).last_key.load(Relaxed);
        let keys = [index].into_iter().chain(into_it).map(key_of);
        if keys.filter(|&key| !view.revoke(key, BRIEFLY)).count() > 0 {
            return Err(stalled());
        }
        windows.remove(&index);
        Ok(())
    }
}
