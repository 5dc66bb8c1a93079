//! Writing send WQEs, and ringing their doorbell.

use core::mem::offset_of;
use core::ptr::{self, NonNull};
use core::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

use ib_provider::{barrier, rarely};
use ib_types::Qpn;
use ib_uverbs::abi::Sge;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::{announce, data};
use crate::doorbell::QpRecord;
use crate::wqe::{BASIC_BLOCK, Ctrl, CtrlFlags, INLINE_SEG, InlineData, OCTOWORD, Opcode};

const OCTOWORDS_PER_BLOCK: usize = BASIC_BLOCK / OCTOWORD;

/// WQEs are written and copied in whole words, so that the copy's loads are served from the stores.
type Block = [u64; BASIC_BLOCK / 8];

/// Where a send queue's doorbells go.
#[derive(Clone, Copy, Debug)]
pub struct Register {
    /// The first half of its [BlueFlame register](crate::doorbell::Bfreg).
    pub start: NonNull<u8>,
    /// The bytes of a half, if no other queue has the register. With 0, doorbells are single words,
    /// which any number of threads may write to one register without a lock.
    pub half: u32,
}

/// Where a send queue's next WQE goes. A loop keeps a copy in registers.
#[derive(Clone, Copy, Debug)]
pub struct WqeWriter {
    start: NonNull<Block>,
    mask: u32,
    /// How many basic blocks have been written.
    head: u32,
    qpn: Qpn,
}

/// A send queue.
///
/// ```
/// use mlx5::wqe::{CtrlFlags, Opcode};
///
/// let memory = mlx5::PlainMemory::<8>::new();
/// // SAFETY: the memory outlives its two ends.
/// let (mut ring, adapter) = unsafe { memory.sq(mlx5::QpType::RC, 17.into()) };
/// let mut writer = ring.writer();
/// // SAFETY: the ring is empty, and the WQEs do nothing.
/// unsafe {
///     writer.begin().finish(Opcode::NOP, CtrlFlags::empty(), 0);
///     let last = writer.begin().finish(Opcode::NOP, CtrlFlags::CQ_UPDATE, 0);
///     assert_eq!(adapter.waiting(), 0);
///     ring.ring(writer, last, false);
/// }
/// assert_eq!(adapter.waiting(), 2);
/// ```
#[derive(Debug)]
#[doc(alias = "mlx5dv_qp")]
pub struct SendRing {
    wqes: WqeWriter,
    record: NonNull<AtomicU32>,
    register: Register,
    /// Where in the register the next doorbell goes.
    offset: u32,
}

// SAFETY: it is the only writer of its ring, and writes through `&mut self`. Each doorbell has left
// the processor before `ring` returns, so another thread's cannot overtake it.
unsafe impl Send for SendRing {}
// SAFETY: a shared reference reaches nothing.
unsafe impl Sync for SendRing {}

impl SendRing {
    /// The empty ring of `blocks` basic blocks at `start`, of the queue pair `qpn`.
    ///
    /// # Safety
    ///
    /// `blocks` must be a power of two, and the register's half a multiple of 64. All three places
    /// must be aligned to 8 and outlive the result, and nothing else may write to the ring.
    pub unsafe fn new(
        start: NonNull<u8>,
        blocks: u32,
        qpn: Qpn,
        record: NonNull<QpRecord>,
        register: Register,
    ) -> Self {
        // SAFETY: the field lies within the record.
        let record = unsafe { record.byte_add(offset_of!(QpRecord, send)) }.cast();
        let wqes = WqeWriter { start: start.cast(), mask: blocks - 1, head: 0, qpn };
        Self { wqes, record, register, offset: 0 }
    }

    /// Starts on WQEs, which the adapter sees only once the result has been given to [`ring`](Self::ring).
    #[inline(always)]
    pub fn writer(&self) -> WqeWriter {
        self.wqes
    }

    /// Starts afresh, after the queue pair has moved to RESET.
    pub fn reset(&mut self) {
        self.wqes.head = 0;
        // SAFETY: the record is live, and announces nothing.
        unsafe { announce(self.record, 0) };
    }

    /// Has the adapter carry out the WQEs of `wqes`, of which `last` is the newest. If that is `alone` since
    /// the last doorbell and fits the register, all of it goes there (BlueFlame), which spares the
    /// adapter a read of the ring. That is the choice of libmlx5's `post_send_db`.
    ///
    /// # Safety
    ///
    /// The writer must be this ring's latest. Whatever those WQEs do is the caller's to justify.
    #[inline(always)]
    pub unsafe fn ring(&mut self, wqes: WqeWriter, last: Written, alone: bool) {
        self.wqes.head = wqes.head;
        let (Register { start, half }, offset) = (self.register, self.offset);
        self.offset = offset ^ half;
        // SAFETY: the record and the register are live, and no more than a half is written there.
        unsafe {
            let to = start.add(offset as usize).cast::<Block>();
            announce(self.record, wqes.head);
            barrier::flush_writes();
            if alone && last.octowords > 1 && last.octowords * OCTOWORD <= half as usize {
                store(to.cast(), &last.first.read());
                for block in 1..last.octowords.div_ceil(OCTOWORDS_PER_BLOCK) {
                    let from = wqes.block(last.index.wrapping_add(block as u32));
                    store(to.add(block).cast(), &from.read());
                }
            } else {
                store(to.cast(), &[last.first.cast().read()]);
            }
            barrier::flush_writes();
        }
    }
}

impl WqeWriter {
    /// The queue pair's number.
    #[inline]
    pub fn qpn(&self) -> Qpn {
        self.qpn
    }

    /// The basic block at which the next WQE starts.
    #[inline(always)]
    pub fn next_block(&self) -> usize {
        (self.head & self.mask) as usize
    }

    #[inline(always)]
    fn block(&self, index: u32) -> NonNull<Block> {
        // SAFETY: the mask keeps it within the ring.
        unsafe { self.start.add((index & self.mask) as usize) }
    }

    /// Starts the next WQE.
    ///
    /// # Safety
    ///
    /// Its ring must be live, with no other writer in use. The WQEs that last had the blocks which it will take must have completed.
    #[inline(always)]
    pub unsafe fn begin(&mut self) -> Wqe<'_> {
        // SAFETY: the contract is the same.
        unsafe { self.begin_at(self.next_block(), self.head) }
    }

    /// How many basic blocks have been written, and how many more there are before the ring's end.
    #[inline(always)]
    pub fn position(&self) -> (u32, usize) {
        (self.head, self.mask as usize + 1 - self.next_block())
    }

    /// As [`begin`](Self::begin), for a loop that counts the [next block](Self::next_block) and the
    /// [position](Self::position) itself.
    ///
    /// # Safety
    ///
    /// As for that, and both numbers must be right.
    #[inline(always)]
    pub unsafe fn begin_at(&mut self, block: usize, index: u32) -> Wqe<'_> {
        // SAFETY: the block lies within the ring.
        Wqe { first: unsafe { self.start.add(block) }, index, octowords: 1, ring: self }
    }
}

/// Writes `words` to a register in order, each in one access.
///
/// # Safety
///
/// The register must have room for them.
#[inline(always)]
unsafe fn store<const N: usize>(register: NonNull<AtomicU64>, words: &[u64; N]) {
    for (index, &word) in words.iter().enumerate() {
        // SAFETY: the contract is the same. An atomic is one access on a 32-bit processor too.
        unsafe { register.add(index).as_ref() }.store(word, Relaxed);
    }
}

/// As `ptr::copy_nonoverlapping`, but without a call for up to 128 bytes.
///
/// # Safety
///
/// As for that.
#[inline(always)]
unsafe fn copy_short(from: *const u8, to: *mut u8, len: usize) {
    macro_rules! both_ends {
        ($size:literal) => {{
            to.copy_from_nonoverlapping(from, $size);
            to.add(len - $size).copy_from_nonoverlapping(from.add(len - $size), $size);
        }};
    }
    // SAFETY: each pair of copies lies within the `len` bytes, and covers them.
    unsafe {
        match len {
            0 => {}
            1..4 | 129.. => to.copy_from_nonoverlapping(from, len),
            4..8 => both_ends!(4),
            8..=16 => both_ends!(8),
            17..=32 => both_ends!(16),
            33..=64 => both_ends!(32),
            65..=128 => both_ends!(64),
        }
    }
}

/// A WQE that is being written. Its [`Ctrl`] segment is written last.
#[derive(Debug)]
pub struct Wqe<'a> {
    ring: &'a mut WqeWriter,
    first: NonNull<Block>,
    index: u32,
    octowords: usize,
}

/// A WQE that is in its ring.
#[derive(Clone, Copy, Debug)]
pub struct Written {
    first: NonNull<Block>,
    index: u32,
    octowords: usize,
}

impl Wqe<'_> {
    /// Where byte `offset` of the WQE goes. Its first block never meets the ring's end.
    #[inline(always)]
    fn place(&self, offset: usize) -> NonNull<u8> {
        let block = match offset / BASIC_BLOCK {
            0 => self.first,
            later => self.ring.block(self.index.wrapping_add(later as u32)),
        };
        // SAFETY: the remainder lies within the block.
        unsafe { block.byte_add(offset % BASIC_BLOCK) }.cast()
    }

    #[inline(always)]
    fn write<T: IntoBytes + Immutable>(&mut self, octoword: usize, segment: T) {
        const { assert!(size_of::<T>().is_multiple_of(OCTOWORD)) };
        for (index, bytes) in segment.as_bytes().chunks_exact(OCTOWORD).enumerate() {
            let [low, high] = <[u64; 2]>::read_from_bytes(bytes).unwrap_or_default();
            let to = self.place((octoword + index) * OCTOWORD).cast::<u64>();
            // SAFETY: the octoword lies within one block, which `begin`'s caller has answered for.
            unsafe {
                to.write(low);
                to.add(1).write(high);
            }
        }
    }

    /// Adds a segment, whose size must be a multiple of 16.
    #[inline(always)]
    pub fn push<T: IntoBytes + Immutable>(&mut self, segment: T) {
        self.write(self.octowords, segment);
        self.octowords += size_of::<T>() / OCTOWORD;
    }

    /// Adds those of `sges` that are not empty as the payload.
    #[inline(always)]
    pub fn gather(&mut self, sges: &[Sge]) {
        for &sge in sges {
            if let Some(data) = data(sge) {
                self.push(data);
            }
        }
    }

    /// Adds the bytes that `sges` name as the payload.
    ///
    /// # Safety
    ///
    /// Their addresses must be pointers to memory that may be read.
    #[inline(always)]
    pub unsafe fn gather_inline(&mut self, sges: &[Sge]) {
        let start = self.octowords * OCTOWORD;
        let mut end = start + size_of::<InlineData>();
        for sge in sges {
            let (from, len) =
                (ptr::with_exposed_provenance(sge.addr as usize), sge.length as usize);
            // SAFETY: the caller answers for the source, and `begin`'s for the blocks.
            unsafe { self.copy(end, from, len) };
            end += len;
        }
        let len = end - start - size_of::<InlineData>();
        if len > 0 {
            let header = InlineData { byte_count: (len as u32 | INLINE_SEG).into() };
            // SAFETY: it is the start of an octoword of the WQE.
            unsafe { self.place(start).cast().write(header) };
            self.octowords = (end + OCTOWORD - 1) >> OCTOWORD.ilog2();
        }
    }

    /// # Safety
    ///
    /// The source must be readable, and the WQE no larger than the ring.
    #[inline(always)]
    unsafe fn copy(&mut self, offset: usize, from: *const u8, len: usize) {
        let (to, start) = (self.place(offset).as_ptr(), self.ring.start.as_ptr().cast::<u8>());
        let room = (self.ring.mask as usize + 1) * BASIC_BLOCK - (to.addr() - start.addr());
        // SAFETY: the contract is the same, and each part ends within the ring.
        unsafe {
            if len <= room {
                return copy_short(from, to, len);
            }
            rarely();
            to.copy_from_nonoverlapping(from, room);
            start.copy_from_nonoverlapping(from.add(room), len - room);
        }
    }

    /// Ends the WQE, which must have fewer than 64 octowords. `imm` is as in [`Ctrl`].
    #[inline(always)]
    pub fn finish(mut self, opcode: Opcode, flags: CtrlFlags, imm: u32) -> Written {
        let Self { first, index, octowords, .. } = self;
        let ctrl = Ctrl::new(opcode, index as u16, self.ring.qpn, octowords as u8, flags);
        self.write(0, Ctrl { imm: imm.into(), ..ctrl });
        self.ring.head = index.wrapping_add(((octowords - 1) / OCTOWORDS_PER_BLOCK + 1) as u32);
        Written { first, index, octowords }
    }
}
