//! Both ends of a queue, in memory that no adapter knows.

use core::cell::UnsafeCell;
use core::ptr::NonNull;

use ib_types::Qpn;
use ib_uverbs::abi::QpType;

use crate::device::{CompletionQueue, Memory, ReceiveQueue, SendQueue};
use crate::ring::{CqRing, RecvRing, Register, SendRing};
use crate::wqe::BASIC_BLOCK;

#[derive(Clone, Copy, Debug)]
#[repr(align(64))]
struct Block(#[expect(dead_code, reason = "it is reached by address")] [u8; BASIC_BLOCK]);

/// The memory of one queue of `N` entries of 64 bytes, with its doorbell record and a stand-in for
/// its register: for a test or a model that holds both ends. `N` must be a power of two, up to
/// 32,768.
///
/// The ends hold its address, so the methods that make them are `unsafe`. The memory must neither
/// move nor end while one is in use, and only one of the methods may be called on it, once.
///
/// ```
/// let memory = mlx5::PlainMemory::<8>::new();
/// // SAFETY: the memory outlives the ends, which are its only ones.
/// let (program, adapter) = unsafe { memory.cq() };
/// assert_eq!((program.size(), adapter.held()), (8, 0));
/// ```
#[derive(Debug)]
pub struct PlainMemory<const N: usize> {
    ring: UnsafeCell<[Block; N]>,
    record: UnsafeCell<Block>,
    register: UnsafeCell<Block>,
}

impl<const N: usize> Default for PlainMemory<N> {
    fn default() -> Self {
        Self::new()
    }
}

impl<const N: usize> PlainMemory<N> {
    /// All zeroes.
    pub const fn new() -> Self {
        const { assert!(N.is_power_of_two() && N <= 1 << 15) };
        let zero = Block([0; BASIC_BLOCK]);
        let (record, register) = (UnsafeCell::new(zero), UnsafeCell::new(zero));
        Self { ring: UnsafeCell::new([zero; N]), record, register }
    }

    /// Both ends of the send queue of a queue pair. Its entries are basic blocks.
    ///
    /// # Safety
    ///
    /// See [the type](Self).
    pub unsafe fn sq(&self, kind: QpType, qpn: Qpn) -> (SendRing, SendQueue) {
        let register = Register { start: start(&self.register), half: 0 };
        // SAFETY: `new` has checked the count, and each place is aligned to 64. The caller keeps them.
        unsafe {
            let ring =
                SendRing::new(start(&self.ring), N as u32, qpn, start(&self.record), register);
            (ring, SendQueue::new(self.memory(), kind, qpn))
        }
    }

    /// Both ends of the receive queue of a queue pair. Each WQE holds four scatter entries.
    ///
    /// # Safety
    ///
    /// See [the type](Self).
    pub unsafe fn rq(&self) -> (RecvRing, ReceiveQueue) {
        let (wqes, record) = (start(&self.ring), start(&self.record));
        // SAFETY: `new` has checked the count, and both places are aligned to 64. The caller keeps them.
        unsafe {
            let ring = RecvRing::new(wqes, N as u32, BASIC_BLOCK as u32, false, record);
            (ring, ReceiveQueue::new(self.memory(), BASIC_BLOCK, false))
        }
    }

    /// Both ends of a CQ.
    ///
    /// # Safety
    ///
    /// See [the type](Self).
    pub unsafe fn cq(&self) -> (CqRing, CompletionQueue) {
        // SAFETY: as in `rq`, and the adapter's end is made only after the ring is laid out.
        unsafe {
            let ring = CqRing::new(start(&self.ring), N as u32, start(&self.record));
            (ring, CompletionQueue::new(self.memory(), BASIC_BLOCK))
        }
    }

    /// # Safety
    ///
    /// `self` must stay in place while the result is in use.
    unsafe fn memory(&self) -> Memory {
        // SAFETY: both lie in cells, to whose contents no reference is ever made.
        unsafe { Memory::new(start(&self.ring), N * BASIC_BLOCK, start(&self.record)) }
    }
}

fn start<T, U>(cell: &UnsafeCell<T>) -> NonNull<U> {
    NonNull::from(cell).cast()
}
