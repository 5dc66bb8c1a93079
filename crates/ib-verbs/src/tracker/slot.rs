//! What is kept about one outstanding request.

use crate::abi::WcOpcode;
use crate::memory::PostedBuffer;

/// The index of a slot that is always vacant.
pub(super) const NOTHING: u32 = 0;

/// All that a post or a poll touches for one request, in half a cache line.
#[derive(Default)]
#[repr(C, align(32))]
pub(super) struct Slot {
    pub(super) buffer: PostedBuffer,
    pub(super) key: Key,
    pub(super) tag: u64,
    /// The slot that must be vacant before this one is handed out: for a send the one before it,
    /// and for a receive [`NOTHING`].
    pub(super) after: u32,
    /// The next slot of its ring.
    pub(super) next: u32,
}

/// The upper half of a `wr_id`: what a request is, how far it has come, and a count of the CQ's
/// posts. A vacant slot's is 0.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Key(u32);

impl Key {
    const OCCUPIED: u32 = 1;
    pub(super) const RECEIVE: u32 = 1 << 1;
    pub(super) const UNSIGNALLED: u32 = 1 << 2;
    /// A send of several buffers, whose length is not the first one's.
    pub(super) const CHAINED: u32 = 1 << 3;
    /// Its CQE has more to do than to hand it out. The device is not told this bit, so that CQE
    /// does not match at first sight.
    pub(super) const WATCHED: u32 = 1 << 4;
    /// It has ended, and waits for an earlier send to.
    pub(super) const HELD: u32 = 1 << 5;
    /// It has ended, and the tracker has written a CQE for it.
    pub(super) const STAGED: u32 = 1 << 6;
    /// A send's opcode takes the next three bits, and the count the other 22.
    const OPCODE_SHIFT: u32 = 7;
    const COUNT_SHIFT: u32 = 10;

    #[inline(always)]
    pub(super) fn new(count: u64, bits: u32) -> Self {
        Self((count as u32) << Self::COUNT_SHIFT | bits | Self::OCCUPIED)
    }

    /// The bits for a send that completes as `opcode`.
    #[inline(always)]
    pub(super) fn send(opcode: WcOpcode) -> u32 {
        const { assert!(WcOpcode::LOCAL_INV.0 < 8) };
        opcode.0 << Self::OPCODE_SHIFT
    }

    /// The index and the key in `wr_id`. That key is never a vacant slot's.
    #[inline(always)]
    pub(super) fn split(wr_id: u64) -> (usize, Self) {
        (wr_id as u32 as usize, Self((wr_id >> 32) as u32 | Self::OCCUPIED))
    }

    #[inline(always)]
    pub(super) fn wr_id(self, index: u32) -> u64 {
        u64::from(self.0) << 32 | u64::from(index)
    }

    #[inline(always)]
    pub(super) fn is_vacant(self) -> bool {
        self.0 == 0
    }

    /// Whether the device has yet to end it.
    pub(super) fn is_pending(self) -> bool {
        !self.is_vacant() && !self.has(Self::HELD | Self::STAGED)
    }

    /// Whether it has any of `bits`.
    #[inline(always)]
    pub(super) fn has(self, bits: u32) -> bool {
        self.0 & bits != 0
    }

    #[inline(always)]
    pub(super) fn with(self, bits: u32) -> Self {
        Self(self.0 | bits)
    }

    /// A send's opcode.
    #[inline(always)]
    pub(super) fn opcode(self) -> WcOpcode {
        WcOpcode(self.0 >> Self::OPCODE_SHIFT & 7)
    }
}
