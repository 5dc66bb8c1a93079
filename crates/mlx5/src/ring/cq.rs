//! Reading a CQ.

use core::mem::offset_of;
use core::ptr::NonNull;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU8, AtomicU32};

use ib_provider::barrier;

use crate::cqe::{Cqe, CqeOpcode, OpOwn};
use crate::doorbell::{CQ_INDEX_MASK, CqRecord};

/// A ring of 64-byte CQEs. An index counts all the CQEs that the adapter has written to the CQ.
///
/// ```
/// use mlx5::cqe::Cqe;
///
/// let memory = mlx5::PlainMemory::<8>::new();
/// // SAFETY: the memory outlives its two ends.
/// let (ring, mut adapter) = unsafe { memory.cq() };
/// adapter.push(Cqe { byte_cnt: 100.into(), ..Cqe::default() }, &[]);
/// // SAFETY: the adapter is not writing.
/// assert_eq!(unsafe { ring.get(0) }.map(|cqe| cqe.byte_cnt.get()), Some(100));
/// assert!(!ring.has(1));
/// ring.consume(1);
/// ```
#[derive(Clone, Copy, Debug)]
#[doc(alias = "mlx5dv_cq")]
pub struct CqRing {
    start: NonNull<Cqe>,
    size: u32,
    consumed: NonNull<AtomicU32>,
}

// SAFETY: it is only the addresses of memory that is shared with the adapter anyway.
unsafe impl Send for CqRing {}
// SAFETY: as for `Send`.
unsafe impl Sync for CqRing {}

impl CqRing {
    /// The most CQEs in a ring. The doorbell record must tell one lap from the next.
    pub const MAX_SIZE: u32 = CQ_INDEX_MASK / 2 + 1;

    /// Lays an empty ring of `size` CQEs out at `start`.
    ///
    /// # Safety
    ///
    /// `size` must be a power of two up to [`MAX_SIZE`](Self::MAX_SIZE). The ring and the `record`
    /// must be aligned, and stay live while any copy of the result is used. The adapter must not
    /// know the ring yet.
    pub unsafe fn new(start: NonNull<Cqe>, size: u32, record: NonNull<CqRecord>) -> Self {
        let ring = Self { start, size, consumed: record.cast() };
        (0..size).for_each(|index| ring.last_byte(index).store(OpOwn::INVALID.0, Relaxed));
        ring
    }

    /// How many CQEs it has. It holds one completion fewer.
    #[inline]
    pub fn size(&self) -> u32 {
        self.size
    }

    /// Where CQE number `index` goes.
    #[inline(always)]
    pub fn place(&self, index: u32) -> NonNull<Cqe> {
        // SAFETY: the mask keeps it within the ring.
        unsafe { self.start.add((index & (self.size - 1)) as usize) }
    }

    #[inline(always)]
    fn last_byte(&self, index: u32) -> &AtomicU8 {
        // SAFETY: it lies within a CQE of the ring, which is live.
        unsafe { self.place(index).byte_add(offset_of!(Cqe, op_own)).cast().as_ref() }
    }

    /// The last byte at the place of CQE number `index`, with an owner bit of 0 if that is the bit
    /// of its lap. Unless it is [`INVALID`](CqeOpcode::INVALID) too, the rest may then be read.
    #[inline(always)]
    pub fn op_own(&self, index: u32) -> OpOwn {
        // Pairs with the release of a modelled adapter, and the barrier with a real one's DMA.
        let byte = self.last_byte(index).load(Acquire);
        barrier::from_device();
        OpOwn(byte ^ u8::from(index & self.size != 0))
    }

    /// Whether the adapter has written CQE number `index`, and no later one in its place.
    #[inline]
    pub fn has(&self, index: u32) -> bool {
        let op_own = self.op_own(index);
        !op_own.owner() && op_own.opcode() != CqeOpcode::INVALID
    }

    /// CQE number `index`, if the ring [has](Self::has) it.
    ///
    /// # Safety
    ///
    /// The adapter must not come round to its place during the call.
    #[inline]
    pub unsafe fn get(&self, index: u32) -> Option<Cqe> {
        // SAFETY: the adapter has finished writing it, and any bytes make a CQE.
        self.has(index).then(|| unsafe { self.place(index).read() })
    }

    /// Writes `cqe` as number `index`, which is how CQEs move to a resized ring.
    ///
    /// # Safety
    ///
    /// Nothing else may access that place meanwhile.
    pub unsafe fn put(&self, index: u32, cqe: Cqe) {
        let op_own = cqe.op_own.with_owner(index & self.size != 0);
        // SAFETY: the contract is the same.
        unsafe { self.place(index).write(Cqe { op_own, ..cqe }) };
    }

    /// Gives the places of the CQEs before `index` back to the adapter.
    #[inline(always)]
    pub fn consume(&self, index: u32) {
        // SAFETY: the record is live. The release keeps the reads of those CQEs before it.
        unsafe { self.consumed.as_ref() }.store((index & CQ_INDEX_MASK).to_be(), Release);
    }
}
