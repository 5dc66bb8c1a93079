//! Fetching and decoding send WQEs.

use core::fmt;
use core::mem::offset_of;
use core::ptr::NonNull;

use ib_types::Qpn;
use ib_uverbs::abi::QpType;
use zerocopy::big_endian::U32;
use zerocopy::{FromBytes, IntoBytes};

use super::memory::Memory;
use crate::doorbell::QpRecord;
use crate::wqe::*;

const PER_BLOCK: usize = BASIC_BLOCK / OCTOWORD;

/// What a WQE has between its [`Ctrl`] and its payload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Work {
    /// Nothing: it is a NOP, or a connection's send.
    Plain,
    /// A datagram's destination.
    Datagram(Av),
    /// The remote side of a write or a read.
    Rdma(Raddr),
    /// That of an atomic, and its operands.
    Atomic(Raddr, Atomic),
    /// A change to a key, with the one range that it opens unless it frees the key.
    Umr(UmrCtrl, MkeyContext, Option<Klm>),
}

/// A part of a WQE's payload.
#[derive(Clone, Copy, Debug)]
pub enum Segment {
    /// Registered memory.
    Data(Data),
    /// Bytes in the ring. Those that cross its end come as two parts.
    Inline(NonNull<[u8]>),
}

/// Why an adapter would not carry a WQE out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Malformed {
    /// Its size is 0, or more than has been posted.
    Size,
    /// It has another place's index, or another queue pair's number.
    Identity,
    /// Its opcode or its modifier is not one for this type of queue pair.
    Opcode,
    /// A segment runs past its end.
    Truncated,
    /// A read or an atomic has inline data.
    Inline,
    /// It is a UMR that neither binds a window to one range nor frees one.
    Umr,
}

impl fmt::Display for Malformed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Size => "its size is 0, or more than was posted",
            Self::Identity => "its index or its queue pair's number is wrong",
            Self::Opcode => "this queue pair has no such opcode",
            Self::Truncated => "a segment runs past its end",
            Self::Inline => "a read or an atomic has no inline data",
            Self::Umr => "the UMR neither binds a window nor frees one",
        })
    }
}

impl core::error::Error for Malformed {}

/// A WQE that has been fetched.
#[derive(Clone, Copy, Debug)]
pub struct Wqe {
    /// The count of basic blocks before it, which its CQE gives.
    pub counter: u16,
    /// Its first segment.
    pub ctrl: Ctrl,
    /// The next ones.
    pub work: Result<Work, Malformed>,
}

/// The adapter's end of a send queue.
///
/// ```
/// use mlx5::device::Malformed;
/// use mlx5::wqe::{CtrlFlags, Opcode};
///
/// let memory = mlx5::PlainMemory::<8>::new();
/// // SAFETY: the memory outlives its two ends.
/// let (mut ring, mut adapter) = unsafe { memory.sq(mlx5::QpType::RC, 17.into()) };
/// let mut writer = ring.writer();
/// // SAFETY: the ring is empty, and the WQE names no memory.
/// unsafe {
///     let no_target = writer.begin().finish(Opcode::RDMA_READ, CtrlFlags::empty(), 0);
///     ring.ring(writer, no_target, true);
/// }
/// assert_eq!(adapter.fetch(|_| {}).map(|wqe| wqe.work), Some(Err(Malformed::Truncated)));
/// ```
#[derive(Debug)]
pub struct SendQueue {
    memory: Memory,
    kind: QpType,
    qpn: Qpn,
    fetched: u16,
}

impl SendQueue {
    /// The end of a new queue. Its ring has a power of two of basic blocks, or none.
    pub fn new(memory: Memory, kind: QpType, qpn: Qpn) -> Self {
        Self { memory, kind, qpn, fetched: 0 }
    }

    /// How many basic blocks the doorbell record announces that have not been fetched.
    pub fn waiting(&self) -> u16 {
        let posted = self.memory.load(offset_of!(QpRecord, send)) as u16;
        if self.memory.len() < BASIC_BLOCK { 0 } else { posted.wrapping_sub(self.fetched) }
    }

    /// Goes back to the WQE with this [`counter`](Wqe::counter), or after a reset to 0.
    pub fn rewind(&mut self, counter: u16) {
        self.fetched = counter;
    }

    /// Takes the next WQE, and shows `each` its payload. A malformed one may have shown a part.
    pub fn fetch(&mut self, each: impl FnMut(Segment)) -> Option<Wqe> {
        let (counter, waiting) = (self.fetched, Some(self.waiting()).filter(|it| *it > 0)?);
        let first = usize::from(counter) * PER_BLOCK;
        let mut segments = Segments { memory: &self.memory, next: first, end: first + 1 };
        let ctrl: Ctrl = segments.take().ok()?;
        segments.end = first + usize::from(ctrl.octowords());
        let blocks = u16::from(ctrl.octowords()).div_ceil(PER_BLOCK as u16);
        let work = if !(1..=waiting).contains(&blocks) {
            Err(Malformed::Size)
        } else if (ctrl.index(), ctrl.qpn()) != (counter, self.qpn) {
            Err(Malformed::Identity)
        } else {
            segments.decode(&ctrl, self.kind, each)
        };
        self.fetched = counter.wrapping_add(blocks.clamp(1, waiting));
        Some(Wqe { counter, ctrl, work })
    }
}

/// The rest of a WQE, in octowords from the start of the ring's first lap.
struct Segments<'a> {
    memory: &'a Memory,
    next: usize,
    end: usize,
}

impl Segments<'_> {
    fn offset(&self) -> usize {
        self.next * OCTOWORD % self.memory.len()
    }

    /// Fills whole octowords.
    fn fill(&mut self, bytes: &mut [u8]) -> Result<(), Malformed> {
        for part in bytes.chunks_exact_mut(OCTOWORD) {
            if self.next >= self.end {
                return Err(Malformed::Truncated);
            }
            part.copy_from_slice(&self.memory.read::<[u8; OCTOWORD]>(self.offset()));
            self.next += 1;
        }
        Ok(())
    }

    fn take<T: FromBytes + IntoBytes>(&mut self) -> Result<T, Malformed> {
        let mut segment = T::new_zeroed();
        self.fill(segment.as_mut_bytes()).map(|()| segment)
    }

    fn decode(
        mut self,
        ctrl: &Ctrl,
        kind: QpType,
        each: impl FnMut(Segment),
    ) -> Result<Work, Malformed> {
        let (work, fetches) = match (ctrl.opcode(), kind) {
            _ if ctrl.opmod() != 0 => return Err(Malformed::Opcode),
            (Opcode::NOP, _) => return Ok(Work::Plain),
            (Opcode::SEND | Opcode::SEND_IMM, QpType::UD) => (Work::Datagram(self.av()?), false),
            (_, QpType::UD) => return Err(Malformed::Opcode),
            (Opcode::SEND | Opcode::SEND_IMM | Opcode::SEND_INVAL, _) => (Work::Plain, false),
            (Opcode::RDMA_WRITE | Opcode::RDMA_WRITE_IMM, _) => (Work::Rdma(self.take()?), false),
            (Opcode::RDMA_READ, QpType::RC) => (Work::Rdma(self.take()?), true),
            (Opcode::ATOMIC_CS | Opcode::ATOMIC_FA, QpType::RC) => {
                (Work::Atomic(self.take()?, self.take()?), true)
            }
            (Opcode::UMR, _) => return self.umr(),
            _ => return Err(Malformed::Opcode),
        };
        self.payload(fetches, each).map(|()| work)
    }

    fn av(&mut self) -> Result<Av, Malformed> {
        let mut av = Av::default();
        self.fill(&mut av.as_mut_bytes()[..OCTOWORD])?;
        if av.is_extended() {
            self.fill(&mut av.as_mut_bytes()[OCTOWORD..])?;
        }
        Ok(av)
    }

    fn umr(&mut self) -> Result<Work, Malformed> {
        let (ctrl, key): (UmrCtrl, MkeyContext) = (self.take()?, self.take()?);
        if !ctrl.flags.contains(UmrFlags::INLINE) || !ctrl.mask().contains(MkeyMask::FREE) {
            return Err(Malformed::Umr);
        } else if key.free & MKEY_FREE != 0 {
            return Ok(Work::Umr(ctrl, key, None));
        }
        let range: Klm = self.take()?;
        let is_whole = key.len.get() == u64::from(range.byte_count.get());
        if is_whole { Ok(Work::Umr(ctrl, key, Some(range))) } else { Err(Malformed::Umr) }
    }

    fn payload(&mut self, fetches: bool, mut each: impl FnMut(Segment)) -> Result<(), Malformed> {
        const HEADER: usize = size_of::<InlineData>();
        while self.next < self.end {
            let word = self.memory.read::<U32>(self.offset()).get();
            if word & INLINE_SEG == 0 {
                each(Segment::Data(self.take()?));
                continue;
            }
            let (start, len) = (self.offset() + HEADER, (word & !INLINE_SEG) as usize);
            self.next += (HEADER + len).div_ceil(OCTOWORD);
            if fetches && len > 0 {
                return Err(Malformed::Inline);
            } else if self.next > self.end || len > self.memory.len() {
                return Err(Malformed::Truncated);
            }
            let before_end = len.min(self.memory.len() - start);
            for (offset, len) in [(start, before_end), (0, len - before_end)] {
                if len > 0 {
                    let start = self.memory.at(offset, len);
                    each(Segment::Inline(NonNull::slice_from_raw_parts(start, len)));
                }
            }
        }
        Ok(())
    }
}
