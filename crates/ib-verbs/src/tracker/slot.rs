//! What is kept about one outstanding request, and the table of those slots.

use std::ops::{Index, IndexMut, Range};

use ib_provider::rarely;

use crate::abi::WcOpcode;
use crate::memory::PostedBuffer;

/// All that a poll touches for one request, in half a cache line.
#[derive(Default)]
#[repr(C, align(32))]
pub(super) struct Slot {
    /// The request's `wr_id`, with any bits that the device is not told.
    pub(super) id: WrId,
    pub(super) buffer: PostedBuffer,
    /// For a send the slot before, which must be vacant when this one is handed out. For a receive
    /// the next slot of its ring, or the default one if that is the next in the table.
    pub(super) link: SlotId,
    pub(super) tag: u64,
}

/// A slot's offset in the table, in bytes, which saves scaling it. Only a table makes one, and a
/// tracker has one table, which never shrinks.
///
/// The default slot belongs to no queue, and is never vacant. A queue of depth 0 stands on it.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct SlotId(u32);

impl SlotId {
    #[inline(always)]
    pub(super) fn index(self) -> usize {
        self.0 as usize / size_of::<Slot>()
    }
}

/// From the lowest bit: a [`SlotId`], what the request is and how far it has come, and a count of
/// the CQ's posts. A vacant slot's is 0, which as a `wr_id` names the default slot.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct WrId(pub(super) u64);

impl WrId {
    pub(super) const SEND: u64 = 1 << 32;
    pub(super) const UNSIGNALLED: u64 = 1 << 33;
    /// It has several buffers.
    pub(super) const CHAINED: u64 = 1 << 34;
    /// A send that has an attachment, or that a later one waits for.
    pub(super) const WATCHED: u64 = 1 << 35;
    /// The device is not told these bits, so such a request's CQE does not match at first sight.
    pub(super) const UNUSUAL: u64 = Self::UNSIGNALLED | Self::CHAINED | Self::WATCHED;
    /// A send that has ended, and waits for an earlier one to.
    pub(super) const HELD: u64 = 1 << 36;
    /// It has ended, and the tracker has written a CQE for it.
    pub(super) const STAGED: u64 = 1 << 37;
    /// A send's opcode takes the next three bits, and the count the other 23.
    const OPCODE_SHIFT: u32 = 38;
    const COUNT_SHIFT: u32 = 41;

    #[inline(always)]
    pub(super) fn new(slot: SlotId, bits: u64, count: u64) -> Self {
        Self(count << Self::COUNT_SHIFT | bits | u64::from(slot.0))
    }

    /// The bits for a send that completes as `opcode`.
    #[inline(always)]
    pub(super) fn send(opcode: WcOpcode) -> u64 {
        const { assert!(WcOpcode::LOCAL_INV.0 < 8) };
        Self::SEND | u64::from(opcode.0) << Self::OPCODE_SHIFT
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
    pub(super) fn has(self, bits: u64) -> bool {
        self.0 & bits != 0
    }

    pub(super) fn with(self, bits: u64) -> Self {
        Self(self.0 | bits)
    }

    pub(super) fn without(self, bits: u64) -> Self {
        Self(self.0 & !bits)
    }

    /// A send's opcode.
    #[inline(always)]
    pub(super) fn opcode(self) -> WcOpcode {
        WcOpcode((self.0 >> Self::OPCODE_SHIFT & 7) as u32)
    }
}

/// The slots of one CQ. Their number is a power of two.
pub(super) struct Slots<S = Vec<Slot>> {
    slots: S,
    /// The offset of the last slot.
    mask: u32,
}

/// A borrow of the table that a loop can keep in registers.
pub(super) type SlotsMut<'a> = Slots<&'a mut [Slot]>;

impl Default for Slots {
    fn default() -> Self {
        // This id names another slot, so no CQE matches it.
        let id = WrId(WrId::STAGED | size_of::<Slot>() as u64);
        Self {
            slots: vec![Slot { id, ..Slot::default() }, Slot::default()],
            mask: size_of::<Slot>() as u32,
        }
    }
}

impl Slots {
    /// The most slots that a [`SlotId`] can tell apart.
    pub(super) const MAX: usize = u32::MAX as usize / size_of::<Slot>() + 1;

    /// The slots at `indices`, which it grows to hold. They must be below [`MAX`](Self::MAX).
    pub(super) fn grow(&mut self, indices: Range<usize>) -> impl Iterator<Item = SlotId> + use<> {
        let len = indices.end.next_power_of_two().max(self.slots.len());
        let mask = ((len - 1) * size_of::<Slot>()).try_into().expect("the caller has checked");
        self.slots.resize_with(len, Slot::default);
        self.mask = mask;
        indices.map(|index| SlotId((index * size_of::<Slot>()) as u32))
    }

    #[inline(always)]
    pub(super) fn as_mut(&mut self) -> SlotsMut<'_> {
        Slots { slots: &mut self.slots, mask: self.mask }
    }
}

impl SlotsMut<'_> {
    /// `len` slots from `first` on.
    #[inline(always)]
    pub(super) fn row(&mut self, first: SlotId, len: usize) -> &mut [Slot] {
        self.slots.get_mut(first.index()..first.index() + len).unwrap_or_default()
    }
}

impl<S> Slots<S> {
    /// The slot so many places after `id` in the table.
    #[inline(always)]
    pub(super) fn ahead(&self, id: SlotId, places: usize) -> SlotId {
        self.find(u64::from(id.0) + (places * size_of::<Slot>()) as u64)
    }

    /// The slot that any number names as a `wr_id`.
    #[inline(always)]
    pub(super) fn find(&self, wr_id: u64) -> SlotId {
        // The length and a slot's size are powers of two, so any of the mask's bits make an offset.
        const { assert!(size_of::<Slot>().is_power_of_two()) };
        SlotId(wr_id as u32 & self.mask)
    }
}

impl<S: AsRef<[Slot]>> Slots<S> {
    /// The slot after `id` in a ring of receives. It is mostly the next in the table, and a branch
    /// lets the processor go on to that without waiting for the link.
    #[inline(always)]
    pub(super) fn next_receive(&self, id: SlotId) -> SlotId {
        if self[id].link != SlotId::default() {
            rarely();
            return self[id].link;
        }
        self.ahead(id, 1)
    }
}

impl<S: AsRef<[Slot]>> Index<SlotId> for Slots<S> {
    type Output = Slot;

    #[inline(always)]
    fn index(&self, id: SlotId) -> &Slot {
        debug_assert!(id.0 <= self.mask);
        // SAFETY: the id is the offset of one of this table's slots.
        unsafe { &*self.slots.as_ref().as_ptr().byte_add(id.0 as usize) }
    }
}

impl<S: AsRef<[Slot]> + AsMut<[Slot]>> IndexMut<SlotId> for Slots<S> {
    #[inline(always)]
    fn index_mut(&mut self, id: SlotId) -> &mut Slot {
        debug_assert!(id.0 <= self.mask);
        // SAFETY: as in `index`.
        unsafe { &mut *self.slots.as_mut().as_mut_ptr().byte_add(id.0 as usize) }
    }
}
