//! Fetching receive WQEs.

use core::mem::offset_of;

use ib_uverbs::abi::Sge;

use super::memory::Memory;
use crate::doorbell::QpRecord;
use crate::wqe::{Data, INVALID_LKEY, OCTOWORD, SrqNext};

/// The most [`Data`] segments in a receive WQE.
pub const RECEIVE_SEGMENTS: usize = 32;

/// The adapter's end of a queue pair's receive queue, or of a shared one.
///
/// ```
/// let memory = mlx5::PlainMemory::<8>::new();
/// // SAFETY: the memory outlives its two ends.
/// let (ring, mut adapter) = unsafe { memory.rq() };
/// let sge = mlx5::Sge { addr: 0x1000, length: 64, lkey: 7 };
/// # // SAFETY: the ring is empty, and this adapter follows no address.
/// # unsafe {
/// #     assert!(ring.write(0, [Some(sge)].into_iter()));
/// #     ring.publish(1);
/// # }
/// // The program has posted `sge`. A receive that is not taken stays.
/// assert!(!adapter.fetch(|_, sges| sges[0].length >= 100));
/// assert!(adapter.fetch(|counter, sges| counter == 0 && sges == [sge]));
/// assert_eq!(adapter.waiting(), 0);
/// ```
#[derive(Debug)]
pub struct ReceiveQueue {
    memory: Memory,
    stride: usize,
    /// Where a WQE's list starts.
    first: usize,
    fetched: u16,
    /// In an SRQ, the index of the next WQE.
    head: Option<u16>,
}

impl ReceiveQueue {
    /// The end of a queue pair's new ring, which has a power of two of WQEs of `stride` bytes, or
    /// none. If they are `signed`, each starts with a signature, which is not checked.
    pub fn new(memory: Memory, stride: usize, signed: bool) -> Self {
        let (stride, first) = (stride.max(OCTOWORD), if signed { OCTOWORD } else { 0 });
        Self { memory, stride, first, fetched: 0, head: None }
    }

    /// Likewise for an SRQ, whose WQEs are taken in the order of their list.
    pub fn shared(memory: Memory, stride: usize) -> Self {
        Self { head: Some(0), ..Self::new(memory, stride, true) }
    }

    /// How many WQEs the doorbell record announces that have not been fetched.
    pub fn waiting(&self) -> u16 {
        let posted = self.memory.load(offset_of!(QpRecord, recv)) as u16;
        if self.memory.len() < self.stride { 0 } else { posted.wrapping_sub(self.fetched) }
    }

    /// Starts afresh after its queue pair's reset.
    pub fn reset(&mut self) {
        self.fetched = 0;
    }

    /// Shows `take` the next WQE's counter, which its CQE gives, and its scatter list. Says whether
    /// there was one, and `take` has taken it.
    pub fn fetch(&mut self, take: impl FnOnce(u16, &[Sge]) -> bool) -> bool {
        if self.waiting() == 0 {
            return false;
        }
        let index =
            usize::from(self.head.unwrap_or(self.fetched)) % (self.memory.len() / self.stride);
        let (start, counter) =
            (index * self.stride, self.head.map_or(self.fetched, |_| index as u16));
        let segments = (self.first..self.stride).step_by(OCTOWORD);
        let list = segments.map(|offset| self.memory.read::<Data>(start + offset));
        let list = list.take_while(|data| data.lkey != INVALID_LKEY);
        // A count of 0 stands for 2 GiB.
        let list = list
            .map(Sge::from)
            .map(|it| if it.length == 0 { Sge { length: 1 << 31, ..it } } else { it });
        let mut sges = [Sge::default(); RECEIVE_SEGMENTS];
        let count = sges.iter_mut().zip(list).map(|(sge, entry)| *sge = entry).count();
        // Once this WQE has completed, the program may link it anew.
        let head = self.head.map(|_| self.memory.read::<SrqNext>(start).next_wqe_index.get());
        let is_taken = take(counter, &sges[..count]);
        if is_taken {
            (self.fetched, self.head) = (self.fetched.wrapping_add(1), head);
        }
        is_taken
    }
}
