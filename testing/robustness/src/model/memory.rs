//! The memory that requests read and write.

use std::hash::{DefaultHasher, Hasher};
use std::ops::Range;

use anyhow::Result;
use fastrand::Rng;
use ib_verbs::abi::Sge;
use ib_verbs::{Access, ProtectionDomain, raw};

use crate::arena::Arena;

pub(super) const REMOTE: Access =
    Access::REMOTE_WRITE.union(Access::REMOTE_READ).union(Access::REMOTE_ATOMIC);

/// An arena under two keys, of which the second lets peers do nothing and the device only read.
pub(super) struct Memory {
    pub(super) open: raw::MemoryRegion,
    pub(super) closed: raw::MemoryRegion,
    arena: Arena,
}

impl Memory {
    pub(super) const LEN: u32 = 4096;
    /// Where a datagram's receive has its room for a GRH, whose bytes are undefined without one.
    pub(super) const GRH: Range<usize> = 4000..4040;

    pub(super) fn new(pd: &ProtectionDomain, salt: u8) -> Result<Self> {
        let (len, arena) = (Self::LEN as usize, Arena::new(Self::LEN as usize, salt));
        // SAFETY: the regions are dropped before the arena, whose bytes are never borrowed.
        let region = |access| unsafe { raw::MemoryRegion::new(pd, arena.start(), len, access) };
        let (open, closed) = (region(Access::LOCAL_WRITE | REMOTE)?, region(Access::empty())?);
        Ok(Self { open, closed, arena })
    }

    /// One or two ranges that do not overlap, with `len` bytes in all.
    pub(super) fn list(&self, rng: &mut Rng, len: u32) -> Vec<Sge> {
        let (offset, first) = (8 * rng.usize(..64), rng.u32(..=len));
        match rng.u8(..4) {
            0 => vec![self.open.sge(offset + 1920, first), self.open.sge(offset, len - first)],
            _ => vec![self.open.sge(offset, len)],
        }
    }

    pub(super) fn digest(&self) -> u32 {
        let (mut hasher, bytes) = (DefaultHasher::new(), self.arena.snapshot());
        hasher.write(&bytes[..Self::GRH.start]);
        hasher.write(&bytes[Self::GRH.end..]);
        hasher.finish() as u32
    }
}
