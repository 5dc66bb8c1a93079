//! The adapter's part: it takes WQEs and writes CQEs when it is told to.

use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicU8, AtomicU32};
use std::{io, ptr};

use ib_uverbs::abi::{CreateQp, Sge};
use mlx5::abi;
use mlx5::cqe::{Cqe, CqeOpcode, OpOwn, Scatter};
use mlx5::wqe::{BASIC_BLOCK, Ctrl, Data, INVALID_LKEY, OCTOWORD, Opcode, SrqNext};
use zerocopy::{FromBytes, IntoBytes};

use super::Adapter;

/// The number of the queue pair whose handle is 0.
pub(crate) const FIRST_QPN: u32 = 0x12_3400;

/// A CQE for `len` bytes, for [`Adapter::complete`] to address.
pub fn cqe(opcode: CqeOpcode, len: u32) -> Cqe {
    let op_own = OpOwn::new(opcode, Scatter::empty(), false);
    Cqe { op_own, byte_cnt: len.into(), ..Cqe::default() }
}

/// The address of memory that the program has given the adapter.
#[derive(Clone, Copy, Debug)]
struct Memory(u64);

impl Memory {
    fn at<T>(self, offset: usize) -> *mut T {
        ptr::with_exposed_provenance_mut(self.0 as usize + offset)
    }

    fn read<T: FromBytes>(self, offset: usize) -> T {
        // SAFETY: each offset lies within a queue, which the callers of `Adapter`'s methods keep live.
        unsafe { self.at::<T>(offset).read_unaligned() }
    }

    fn write<T: IntoBytes>(self, offset: usize, value: T) {
        // SAFETY: as in `read`.
        unsafe { self.at::<T>(offset).write_unaligned(value) }
    }

    /// The counter in word `index` of a doorbell record.
    fn counter(self, index: usize) -> u16 {
        // SAFETY: as in `read`, and a record is aligned. It pairs with the barrier before a doorbell.
        u32::from_be(unsafe { AtomicU32::from_ptr(self.at(4 * index)) }.load(Acquire)) as u16
    }
}

#[derive(Debug)]
pub(crate) struct Cq {
    ring: Memory,
    record: Memory,
    size: u32,
    produced: u32,
    pub(crate) channel: i32,
    pub(crate) user_handle: u64,
    pub(crate) events: u32,
}

impl Cq {
    pub(crate) fn new(data: &abi::CreateCq, size: u32, channel: i32, user_handle: u64) -> Self {
        let (ring, record) = (Memory(data.buf_addr), Memory(data.db_addr));
        Self { ring, record, size, produced: 0, channel, user_handle, events: 0 }
    }

    fn push(&mut self, cqe: Cqe) {
        let op_own = cqe.op_own.with_owner(self.produced & self.size != 0);
        let (at, cqe) =
            ((self.produced % self.size) as usize * size_of::<Cqe>(), Cqe { op_own, ..cqe });
        let [body @ .., last]: [u8; size_of::<Cqe>()] = zerocopy::transmute!(cqe);
        self.ring.write(at, body);
        // SAFETY: as in `Memory::read`. It pairs with a poll's load of the owner bit.
        unsafe { AtomicU8::from_ptr(self.ring.at(at + body.len())) }.store(last, Release);
        self.produced = self.produced.wrapping_add(1);
    }

    pub(crate) fn resize(&mut self, address: u64, size: u32) {
        self.push(cqe(CqeOpcode::RESIZE_CQ, 0));
        (self.ring, self.size) = (Memory(address), size);
    }
}

/// A queue pair's receive queue, or an SRQ.
#[derive(Debug)]
pub(crate) struct Rq {
    ring: Memory,
    record: Memory,
    count: u32,
    stride: usize,
    taken: u16,
    /// An SRQ's next WQE.
    head: Option<u16>,
}

impl Rq {
    pub(crate) fn new(ring: u64, record: u64, count: u32, stride: u32, shared: bool) -> Self {
        let (ring, record, head) = (Memory(ring), Memory(record), shared.then_some(0));
        Self { ring, record, count, stride: stride as usize, taken: 0, head }
    }

    fn take(&mut self) -> Option<Receive> {
        if self.taken == self.record.counter(0) {
            return None;
        }
        let counter = self.head.unwrap_or(self.taken);
        let mut start = (u32::from(counter) % self.count) as usize * self.stride;
        let end = start + self.stride;
        if let Some(head) = &mut self.head {
            *head = self.ring.read::<SrqNext>(start).next_wqe_index.get();
            start += OCTOWORD;
        }
        self.taken = self.taken.wrapping_add(1);
        let all = (start..end).step_by(OCTOWORD).map(|it| Sge::from(self.ring.read::<Data>(it)));
        Some(Receive { counter, sges: all.take_while(|it| it.lkey != INVALID_LKEY).collect() })
    }
}

#[derive(Debug)]
pub(crate) struct Qp {
    sq: Memory,
    blocks: u32,
    taken: u16,
    rq: Rq,
    srq: Option<usize>,
    uidx: u32,
    /// For sends, and for receives.
    cqs: [usize; 2],
}

impl Qp {
    pub(crate) fn new(create: &CreateQp, data: &abi::CreateQp) -> Self {
        let (count, shift) = (data.rq_wqe_count, data.rq_wqe_shift);
        Self {
            sq: Memory(data.buf_addr + u64::from(count << shift)),
            blocks: data.sq_wqe_count,
            taken: 0,
            rq: Rq::new(data.buf_addr, data.db_addr, count, 1 << shift, false),
            srq: (create.is_srq != 0).then_some(create.srq_handle as usize),
            uidx: data.uidx,
            cqs: [create.send_cq_handle as usize, create.recv_cq_handle as usize],
        }
    }

    pub(crate) fn reset(&mut self) {
        (self.taken, self.rq.taken) = (0, 0);
    }

    fn take_block(&mut self) -> [u8; BASIC_BLOCK] {
        let offset = (u32::from(self.taken) % self.blocks) as usize * BASIC_BLOCK;
        self.taken = self.taken.wrapping_add(1);
        let block = self.sq.read(offset);
        self.sq.write(offset, [0u8; BASIC_BLOCK]);
        block
    }
}

/// A send WQE.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Send {
    /// How many basic blocks came before it.
    pub counter: u16,
    /// Its first segment.
    pub ctrl: Ctrl,
    /// Its basic blocks, whole. They are cleared as they are taken, so what a program leaves unwritten is 0.
    pub bytes: Vec<u8>,
}

/// A receive WQE.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Receive {
    /// What its CQE names it by.
    pub counter: u16,
    /// Its list.
    pub sges: Vec<Sge>,
}

/// Queue pairs and CQs are named by the order of their making, from 0.
///
/// # Safety
///
/// For each of these, the queues must not have been destroyed. Another thread may post and poll during
/// `take_send` and `complete`, and must leave the queues alone during the others.
#[allow(clippy::missing_safety_doc, reason = "the contract above covers every method")]
impl Adapter {
    /// Takes the next send that the doorbell record of a queue pair announces.
    pub unsafe fn take_send(&self, qp: usize) -> Option<Send> {
        let qp = &mut self.objects().qps[qp];
        let counter = Some(qp.taken).filter(|&it| it != qp.rq.record.counter(1))?;
        let mut bytes = qp.take_block().to_vec();
        let (ctrl, _) = Ctrl::read_from_prefix(&bytes).ok()?;
        while bytes.len() < usize::from(ctrl.octowords()) * OCTOWORD {
            bytes.extend(qp.take_block());
        }
        Some(Send { counter, ctrl, bytes })
    }

    /// Likewise for a receive, which may be its SRQ's.
    pub unsafe fn take_receive(&self, qp: usize) -> Option<Receive> {
        let objects = &mut *self.objects();
        let qp = &mut objects.qps[qp];
        qp.srq.map_or(&mut qp.rq, |srq| &mut objects.srqs[srq]).take()
    }

    /// Writes `cqe` for the WQE of a queue pair that has this `counter`, and this `opcode` if it is a
    /// send. That WQE must have been taken and not yet completed, and the CQ must have room. The memory
    /// of the request must be valid if the CQE holds a message.
    pub unsafe fn complete(&self, qp: usize, counter: u16, opcode: Option<Opcode>, mut cqe: Cqe) {
        let objects = &mut *self.objects();
        let Qp { uidx, cqs, .. } = objects.qps[qp];
        cqe.set_wqe((FIRST_QPN + qp as u32).into(), opcode.unwrap_or_default(), counter);
        cqe.srqn_uidx.set(uidx);
        objects.cqs[cqs[usize::from(opcode.is_none())]].push(cqe);
    }

    /// The doorbell records of all the CQs, then the queue pairs, then the SRQs.
    pub unsafe fn records(&self) -> Vec<[u8; 8]> {
        let objects = self.objects();
        let queues = objects.qps.iter().map(|it| &it.rq).chain(&objects.srqs).map(|it| it.record);
        let mut records: Vec<[u8; 8]> =
            objects.cqs.iter().map(|it| it.record).chain(queues).map(|it| it.read(0)).collect();
        // An SRQ's has one word, and libmlx5 leaves the other as it finds it.
        records.iter_mut().rev().take(objects.srqs.len()).for_each(|it| it[4..].fill(0));
        records
    }

    /// Raises a completion event of a CQ that has a channel. The event must be read before the CQ is
    /// destroyed.
    ///
    /// # Errors
    ///
    /// The errno of the write to the channel's descriptor.
    pub unsafe fn announce(&self, cq: usize) -> io::Result<()> {
        self.objects().announce(cq)
    }
}
