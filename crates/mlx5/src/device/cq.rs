//! Writing CQEs, and telling when a CQ owes an event.

use core::mem::offset_of;
use core::sync::atomic::AtomicU8;
use core::sync::atomic::Ordering::{Relaxed, Release};

use zerocopy::IntoBytes;

use super::memory::Memory;
use crate::cqe::{Cqe, CqeOpcode, OpOwn, Scatter};
use crate::doorbell::{Arm, CQ_INDEX_MASK, CqRecord};

const CQE: usize = size_of::<Cqe>();
/// What the end leaves in a new CQ's record, since a first [`Arm`] may be all zeroes.
const NEVER_ARMED: u32 = 1 << 31;

/// The adapter's end of a CQ.
///
/// ```
/// let memory = mlx5::PlainMemory::<8>::new();
/// // SAFETY: the memory outlives its two ends.
/// let (ring, mut adapter) = unsafe { memory.cq() };
/// while !adapter.is_full() {
///     adapter.push(mlx5::cqe::Cqe::default(), &[]);
/// }
/// ring.consume(3);
/// assert_eq!(adapter.held(), 5);
/// ```
#[derive(Debug)]
pub struct CompletionQueue {
    memory: Memory,
    stride: usize,
    produced: u32,
    /// What that was after the last solicited or failed completion.
    solicited: u32,
    /// The sequence number of the last request for an event that has been answered.
    answered: Option<u8>,
    /// That of a request for any completion, which a later one for a solicited one does not undo.
    wants_any: Option<u8>,
}

impl CompletionQueue {
    /// The end of a new ring, which has a power of two of entries of `stride` bytes: 64 or 128.
    pub fn new(memory: Memory, stride: usize) -> Self {
        memory.word(offset_of!(CqRecord, arm)).store(NEVER_ARMED.to_be(), Relaxed);
        Self { memory, stride, produced: 0, solicited: 0, answered: None, wants_any: None }
    }

    /// The longest message that an entry has room for.
    pub fn scatter_bytes(&self) -> u32 {
        self.stride as u32 / 2
    }

    fn entries(&self) -> u32 {
        (self.memory.len() / self.stride) as u32
    }

    /// How many CQEs the program has yet to consume.
    pub fn held(&self) -> u32 {
        self.produced.wrapping_sub(self.memory.load(offset_of!(CqRecord, set_ci))) & CQ_INDEX_MASK
    }

    /// Whether the next CQE would overwrite one of those.
    pub fn is_full(&self) -> bool {
        self.held() >= self.entries()
    }

    /// Writes the next entry, full or not, with `data` scattered to it.
    ///
    /// # Panics
    ///
    /// If `data` is longer than [`scatter_bytes`](Self::scatter_bytes), or the ring has no entry.
    pub fn push(&mut self, mut cqe: Cqe, data: &[u8]) {
        assert!(data.len() <= self.scatter_bytes() as usize);
        let end = ((self.produced % self.entries()) as usize + 1) * self.stride;
        let write = |offset: usize, bytes: &[u8]| {
            let to = self.memory.at(offset, bytes.len());
            // SAFETY: `at` has checked the range. The program leaves an entry alone until its last
            // byte says that it is the program's.
            unsafe { to.as_ptr().copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        };
        let scatter = match data.len() {
            0 => Scatter::empty(),
            1..=32 => {
                cqe.as_mut_bytes()[..data.len()].copy_from_slice(data);
                Scatter::SCATTER_32
            }
            _ => {
                write(end - 2 * CQE, data);
                Scatter::SCATTER_64
            }
        };
        write(end - CQE, &cqe.as_bytes()[..CQE - 1]);
        let (opcode, is_solicited) = (cqe.op_own.opcode(), cqe.op_own.is_solicited());
        let last = OpOwn::new(opcode, scatter, is_solicited)
            .with_owner(self.produced & self.entries() != 0);
        // SAFETY: the byte lies in the ring. The store pairs with the program's barrier after its load.
        unsafe { AtomicU8::from_ptr(self.memory.at(end - 1, 1).as_ptr()) }.store(last.0, Release);
        self.produced = self.produced.wrapping_add(1);
        if is_solicited || matches!(opcode, CqeOpcode::REQ_ERR | CqeOpcode::RESP_ERR) {
            self.solicited = self.produced;
        }
    }

    /// Ends the ring with a `RESIZE_CQ` entry, and goes on in another. The ring must not be full.
    pub fn resize(&mut self, memory: Memory, stride: usize) {
        let op_own = OpOwn::new(CqeOpcode::RESIZE_CQ, Scatter::empty(), false);
        self.push(Cqe { op_own, ..Cqe::default() }, &[]);
        (self.memory, self.stride) = (memory, stride);
    }

    /// Whether the CQ is armed and has a completion that counts, one from before it was armed
    /// included. If so, it is no longer armed: only a request with a new sequence number is new.
    pub fn take_event(&mut self) -> bool {
        let word = self.memory.load(offset_of!(CqRecord, arm));
        let Arm { sequence, solicited, consumer_index } = Arm::from_word(word);
        if word == NEVER_ARMED || self.answered == Some(sequence) {
            return false;
        }
        if !solicited {
            self.wants_any = Some(sequence);
        }
        let since = |count: u32| count.wrapping_sub(consumer_index) & CQ_INDEX_MASK;
        let last = if self.wants_any == Some(sequence) { self.produced } else { self.solicited };
        let is_due = (1..=since(self.produced)).contains(&since(last));
        if is_due {
            (self.answered, self.wants_any) = (Some(sequence), None);
        }
        is_due
    }
}
