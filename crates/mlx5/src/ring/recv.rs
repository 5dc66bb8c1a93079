//! Writing receive WQEs.

use core::ptr::{self, NonNull};
use core::sync::atomic::AtomicU32;

use ib_uverbs::abi::Sge;

use super::{announce, data};
use crate::doorbell::QpRecord;
use crate::wqe::{Data, INVALID_LKEY, OCTOWORD, SrqNext};

/// The WQEs of a queue pair's receive queue or of an SRQ. An index is taken modulo their number.
///
/// ```
/// let memory = mlx5::PlainMemory::<8>::new();
/// // SAFETY: the memory outlives its two ends.
/// let (ring, adapter) = unsafe { memory.rq() };
/// let sge = mlx5::Sge { addr: 0x1000, length: 64, lkey: 7 };
/// // SAFETY: the ring is empty, and this adapter follows no address.
/// unsafe {
///     assert!(ring.write(0, [Some(sge)].into_iter()));
///     ring.publish(1);
/// }
/// assert_eq!((ring.max_sge(), adapter.waiting()), (4, 1));
/// ```
#[derive(Clone, Copy, Debug)]
#[doc(alias = "mlx5dv_srq")]
pub struct RecvRing {
    /// The list of the first WQE.
    lists: NonNull<Data>,
    mask: u32,
    stride: u32,
    max_sge: u32,
    record: NonNull<AtomicU32>,
}

// SAFETY: it is only the addresses of memory that is shared with the adapter anyway.
unsafe impl Send for RecvRing {}
// SAFETY: as for `Send`.
unsafe impl Sync for RecvRing {}

impl RecvRing {
    /// The `count` WQEs of `stride` bytes at `start`. Each begins with a [`SrqNext`] if `shared`.
    ///
    /// # Safety
    ///
    /// Both numbers must be powers of two, with room in a WQE for one entry. The WQEs and the
    /// `record` must be aligned to 8, and stay live while any copy of the result is used.
    pub unsafe fn new(
        start: NonNull<u8>,
        count: u32,
        stride: u32,
        shared: bool,
        record: NonNull<QpRecord>,
    ) -> Self {
        // SAFETY: the first WQE has a list.
        let lists = unsafe { start.cast().add(shared.into()) };
        let max_sge = stride / OCTOWORD as u32 - u32::from(shared);
        Self { lists, mask: count - 1, stride, max_sge, record: record.cast() }
    }

    /// How many entries a WQE holds.
    pub fn max_sge(&self) -> u32 {
        self.max_sge
    }

    /// An index, modulo the number of WQEs.
    #[inline(always)]
    pub fn wrap(&self, index: u32) -> u32 {
        index & self.mask
    }

    #[inline(always)]
    fn list(&self, index: u32) -> NonNull<Data> {
        // SAFETY: the mask keeps it within the ring.
        unsafe { self.lists.byte_add((index & self.mask) as usize * self.stride as usize) }
    }

    /// Fills a WQE with those of `sges` that are not empty. It says whether they fit and none is
    /// `None`.
    ///
    /// # Safety
    ///
    /// Neither the adapter nor another thread may be using that WQE.
    #[inline(always)]
    pub unsafe fn write(&self, index: u32, sges: impl Iterator<Item = Option<Sge>>) -> bool {
        let (list, max_sge, mut count) = (self.list(index), self.max_sge as usize, 0);
        for sge in sges {
            let Some(sge) = sge else { return false };
            let Some(data) = data(sge) else { continue };
            if count > 0 && count == max_sge {
                return false;
            }
            // SAFETY: the WQE is the caller's, and has room for one entry and for `max_sge`.
            unsafe { list.add(count).write(data) };
            count += 1;
        }
        if count < max_sge {
            // SAFETY: as above.
            unsafe { list.add(count).write(Data::END) };
        }
        true
    }

    /// Fills up to `len` WQEs from `index` on, as far as the ring's end, and counts them. `entry` gives
    /// the one scatter entry of number 0, 1 and so on, until it gives none.
    ///
    /// # Safety
    ///
    /// As for [`write`](Self::write), for each.
    #[inline(always)]
    pub unsafe fn write_each(
        &self,
        index: u32,
        len: usize,
        mut entry: impl FnMut(usize) -> Option<Sge>,
    ) -> usize {
        let (len, mut list) =
            (len.min((self.mask - self.wrap(index)) as usize + 1), self.list(index).as_ptr());
        let has_end = self.max_sge > 1;
        for count in 0..len {
            let Some(sge) = entry(count) else { return count };
            // SAFETY: the WQE is the caller's, and has room for `max_sge` entries and for one.
            unsafe {
                list.write(data(sge).unwrap_or(Data::END));
                if has_end {
                    list.add(1).write(Data::END);
                }
            }
            list = list.wrapping_byte_add(self.stride as usize);
        }
        len
    }

    /// Has the adapter take an SRQ's WQE `next` after its WQE `index`.
    ///
    /// # Safety
    ///
    /// As for [`write`](Self::write), and the ring must be an SRQ's.
    #[inline]
    pub unsafe fn link(&self, index: u32, next: u16) {
        // SAFETY: the segment lies before the list.
        unsafe { self.list(index).cast::<SrqNext>().sub(1).as_mut() }.next_wqe_index.set(next);
    }

    /// Tells the adapter that `count` WQEs have been posted since the queue was made.
    ///
    /// # Safety
    ///
    /// The adapter may then write to the memory that they name.
    #[inline(always)]
    pub unsafe fn publish(&self, count: u32) {
        // SAFETY: the record is live.
        unsafe { announce(self.record, count) }
    }

    /// Copies a `message` that came in a CQE to the buffers of its WQE, and says whether it fit.
    ///
    /// # Safety
    ///
    /// The WQE's addresses must be pointers to memory that may be written, and no other thread may
    /// be changing the WQE.
    pub unsafe fn scatter(&self, index: u32, mut message: &[u8]) -> bool {
        for entry in 0..self.max_sge as usize {
            // SAFETY: it lies within the WQE.
            let sge = Sge::from(unsafe { self.list(index).add(entry).read() });
            if message.is_empty() || sge.lkey == INVALID_LKEY {
                break;
            }
            let room = if sge.length == 0 { usize::MAX } else { sge.length as usize };
            let part;
            (part, message) = message.split_at(room.min(message.len()));
            let to = ptr::with_exposed_provenance_mut::<u8>(sge.addr as usize);
            // SAFETY: the part is no longer than the entry, for which the caller answers.
            unsafe { to.copy_from_nonoverlapping(part.as_ptr(), part.len()) };
        }
        message.is_empty()
    }
}
