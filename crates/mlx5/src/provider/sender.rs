//! Posting sends, with the WQEs of libmlx5's `_mlx5_post_send`.

use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::{mem, ptr};

use ib_provider::{Error, ErrorKind, Mapping, Operation, PostSend, Refusal, RemoteBuffer};
use ib_provider::{PlainRequest, Result, SendBatch, SendRequest, WriteSends, rarely};
use ib_uverbs::abi::{MwType, SendFlags, Sge};

use super::cq::Membership;
use super::receiver::full;
use super::sizes::SendSizes;
use super::tags::{Ids, Kind, Tags, table};
use super::umr;
use crate::ring::{SendRing, Wqe, WqeWriter, Written};
use crate::wqe::{Atomic, Av, CtrlFlags, Opcode, Raddr};

/// What the handle of an address handle points to.
#[derive(Debug)]
pub(super) struct AddressHandle {
    pub(super) av: Av,
    /// The kernel's handle.
    pub(super) handle: u32,
}

/// The posting end of a send queue.
#[derive(Debug)]
pub struct Sender {
    ring: SendRing,
    /// How many requests have been written, and up to how many a batch may go without a look at
    /// the completions or the `fence`.
    count: u16,
    limit: u16,
    /// What the next WQE must wait for.
    fence: CtrlFlags,
    has_atomics: bool,
    /// Those of the `tags`, which have one for each basic block.
    ids: Ids,
    /// The `count` that each WQE brought, by its first basic block.
    counts: Box<[u16]>,
    tags: Arc<Tags>,
    /// The last mark that has been seen, and how many requests had completed then.
    progress: u32,
    completed: u16,
    depth: u16,
    membership: Arc<Membership>,
    _uar: Mapping,
}

impl Sender {
    /// The `tags` keep the ring, and `uar` its register.
    pub(super) fn new(
        (ring, uar): (SendRing, Mapping),
        sizes: SendSizes,
        tags: Arc<Tags>,
        membership: Arc<Membership>,
        has_atomics: bool,
    ) -> Self {
        Self {
            ring,
            count: 0,
            limit: 0,
            fence: CtrlFlags::empty(),
            has_atomics,
            ids: tags.ids(),
            counts: table(sizes.blocks.max(1)),
            tags,
            progress: 0,
            completed: 0,
            depth: sizes.depth as u16,
            membership,
            _uar: uar,
        }
    }

    /// The `count` at which the queue is full.
    #[inline(always)]
    fn find_limit(&mut self) -> u16 {
        let progress = self.tags.progress();
        // The entry of a mark that has been seen may since have been given to a later WQE.
        if mem::replace(&mut self.progress, progress) != progress {
            let block = self.tags.index((progress as u16).wrapping_sub(1));
            self.completed = self.counts.get(block).map_or(self.completed, |it| *it);
        }
        self.completed.wrapping_add(self.depth)
    }

    /// A batch that ends at `limit`.
    #[inline(always)]
    fn batch_to(&mut self, limit: u16) -> Batch<'_> {
        let Self { ids, count, has_atomics, .. } = *self;
        let (wqes, counts) = (self.ring.writer(), NonNull::from(&mut *self.counts).cast());
        Batch {
            sender: self,
            wqes,
            ids,
            counts,
            first: count,
            count,
            limit,
            has_atomics,
            last: None,
        }
    }
}

/// Requests that have been written to a send queue, and wait for their doorbell. A loop keeps it in
/// registers, so it has copies of what it needs of its [`Sender`].
#[derive(Debug)]
#[must_use = "the adapter sees nothing before `submit`"]
pub struct Batch<'a> {
    sender: &'a mut Sender,
    wqes: WqeWriter,
    ids: Ids,
    counts: NonNull<u16>,
    /// The sender's count at the start.
    first: u16,
    count: u16,
    limit: u16,
    has_atomics: bool,
    last: Option<Written>,
}

/// The flags of a WQE, by a request's.
#[inline(always)]
fn ctrl_flags(flags: SendFlags) -> CtrlFlags {
    const PAIRS: [(SendFlags, CtrlFlags); 3] = [
        (SendFlags::FENCE, CtrlFlags::FENCE),
        (SendFlags::SIGNALED, CtrlFlags::CQ_UPDATE),
        (SendFlags::SOLICITED, CtrlFlags::SOLICITED),
    ];
    /// By the three lowest bits, which those are.
    const TABLE: [CtrlFlags; 8] = {
        let (mut table, mut step) = ([CtrlFlags::empty(); 8], 0);
        while step < 8 * PAIRS.len() {
            let (bits, (from, to)) = (step / PAIRS.len(), PAIRS[step % PAIRS.len()]);
            if bits as u32 & from.bits() != 0 {
                table[bits] = table[bits].union(to);
            }
            step += 1;
        }
        table
    };
    TABLE[flags.bits() as usize % 8]
}

impl Batch<'_> {
    /// Has `write` write the WQE of request `id` if there is room, and says whether it has.
    #[inline(always)]
    fn add(&mut self, id: u64, write: impl FnOnce(&mut Self) -> Option<Written>) -> bool {
        let block = self.wqes.next_block();
        let Some(written) = (if self.count == self.limit { None } else { write(self) }) else {
            rarely();
            return false;
        };
        (self.count, self.last) = (self.count.wrapping_add(1), Some(written));
        // SAFETY: the sender keeps both, with an entry for each basic block.
        unsafe {
            self.counts.add(block).write(self.count);
            self.ids.set(block, id);
        }
        true
    }

    /// As [`push`](SendBatch::push), for any request and whatever it must wait for.
    ///
    /// # Safety
    ///
    /// As for that.
    #[inline(always)]
    unsafe fn push_any(&mut self, request: &SendRequest<'_>) -> bool {
        let is_umr = matches!(request.operation, Operation::Bind(_) | Operation::Invalidate { .. });
        let mut flags = ctrl_flags(request.flags);
        if !request.flags.contains(SendFlags::FENCE) {
            flags |= self.sender.fence;
        }
        // SAFETY: there is room for the largest WQE, and the caller answers for the rest.
        let is_written = self.add(request.id, |it| unsafe {
            if is_umr {
                it.write_umr(request.operation, flags)
            } else {
                write(it.wqes.begin(), it.has_atomics, request, flags)
            }
        });
        if is_written {
            self.sender.fence =
                if is_umr { CtrlFlags::INITIATOR_SMALL_FENCE } else { CtrlFlags::empty() };
        }
        is_written
    }

    /// Writes a request for a window.
    ///
    /// # Safety
    ///
    /// There must be room, and the queue pair must be a connected one.
    #[cold]
    unsafe fn write_umr(&mut self, operation: Operation<'_>, flags: CtrlFlags) -> Option<Written> {
        let (qpn, block) = (self.wqes.qpn(), self.wqes.next_block());
        // SAFETY: each request of a connected queue pair has the room of a bind.
        let mut wqe = unsafe { self.wqes.begin() };
        let key = match operation {
            Operation::Bind(binding) if binding.remote.len <= umr::MAX_WINDOW => {
                umr::bind(&mut wqe, binding, qpn);
                binding.old_rkey
            }
            Operation::Invalidate { rkey } => {
                umr::close(&mut wqe, MwType::TYPE_2, 0);
                rkey
            }
            _ => return None,
        };
        if let Kind::Sends(invalidates) = &self.sender.tags.kind {
            invalidates[block].store(matches!(operation, Operation::Invalidate { .. }), Relaxed);
        }
        Some(wqe.finish(Opcode::UMR, flags, key))
    }
}

/// Writes any request but one for a window.
///
/// # Safety
///
/// As for [`SendBatch::push`].
#[inline(always)]
unsafe fn write(
    mut wqe: Wqe<'_>,
    has_atomics: bool,
    request: &SendRequest<'_>,
    flags: CtrlFlags,
) -> Option<Written> {
    let raddr = |remote: RemoteBuffer| Raddr {
        raddr: remote.address.into(),
        rkey: remote.rkey.into(),
        reserved: 0.into(),
    };
    let choose = |plain, with| request.immediate.map_or((plain, 0), |data| (with, data));
    let (opcode, imm) = match request.operation {
        Operation::Send => choose(Opcode::SEND, Opcode::SEND_IMM),
        Operation::SendAndInvalidate { rkey } => (Opcode::SEND_INVAL, rkey),
        Operation::Write(remote) => {
            wqe.push(raddr(remote));
            choose(Opcode::RDMA_WRITE, Opcode::RDMA_WRITE_IMM)
        }
        Operation::Read(remote) => {
            wqe.push(raddr(remote));
            (Opcode::RDMA_READ, 0)
        }
        Operation::FetchAdd { target, add } if has_atomics => {
            wqe.push(raddr(target));
            wqe.push(Atomic { swap_add: add.into(), compare: 0.into() });
            wqe.gather(&[old_value(request)?]);
            return Some(wqe.finish(Opcode::ATOMIC_FA, flags, 0));
        }
        Operation::CompareSwap { target, expected, new } if has_atomics => {
            wqe.push(raddr(target));
            wqe.push(Atomic { swap_add: new.into(), compare: expected.into() });
            wqe.gather(&[old_value(request)?]);
            return Some(wqe.finish(Opcode::ATOMIC_CS, flags, 0));
        }
        Operation::Datagram { ah, qpn, qkey } => {
            // SAFETY: the handle is live, and the driver made it from such a pointer.
            let ah = unsafe { &*ptr::with_exposed_provenance::<AddressHandle>(ah.0 as usize) };
            wqe.push(ah.av.to(qpn, qkey));
            choose(Opcode::SEND, Opcode::SEND_IMM)
        }
        _ => return None,
    };
    if request.flags.contains(SendFlags::INLINE) {
        // SAFETY: the contract is the same.
        unsafe { wqe.gather_inline(request.sges) };
    } else {
        wqe.gather(request.sges);
    }
    Some(wqe.finish(opcode, flags, imm))
}

/// Where an atomic puts the word that it fetches, if the request has room for that.
#[inline(always)]
fn old_value(request: &SendRequest<'_>) -> Option<Sge> {
    request.sges.first().filter(|it| it.length >= 8).map(|&it| Sge { length: 8, ..it })
}

// SAFETY: a declined request does not move the ring's head, so no doorbell announces it.
unsafe impl WriteSends for Sender {
    type Batch<'a> = Batch<'a>;

    #[inline(always)]
    fn batch(&mut self, len: usize) -> Batch<'_> {
        if usize::from(self.limit.wrapping_sub(self.count)) < len {
            rarely();
            self.limit = if self.fence.is_empty() { self.find_limit() } else { self.count };
        }
        self.batch_to(self.limit)
    }
}

// SAFETY: any plain request is written while the count is below the limit.
unsafe impl SendBatch for Batch<'_> {
    #[inline(always)]
    fn room(&self) -> usize {
        self.limit.wrapping_sub(self.count).into()
    }

    /// Each of these takes one basic block, so up to the ring's end all that it writes lies in rows.
    #[inline(always)]
    unsafe fn push_each(
        &mut self,
        len: usize,
        mut describe: impl FnMut(usize) -> Option<PlainRequest>,
    ) -> usize {
        let (first, (head, blocks), count) =
            (self.wqes.next_block(), self.wqes.position(), self.count);
        let Self { mut wqes, ids, counts, mut last, .. } = *self;
        let (len, mut done) = (len.min(self.room()).min(blocks), 0);
        while done < len
            && let Some(request) = describe(done)
        {
            // SAFETY: as in `push` and `add`, and the caller answers for the length.
            unsafe {
                std::hint::assert_unchecked(request.sge.length.cast_signed() > 0);
                let wqe = wqes.begin_at(first + done, head.wrapping_add(done as u32));
                last = write(wqe, false, &request.as_request(), ctrl_flags(request.flags));
                ids.set(first + done, request.id);
            }
            done += 1;
        }
        // Apart, this takes a few wide stores.
        for index in 0..done {
            // SAFETY: as in `add`.
            unsafe { counts.add(first + index).write(count.wrapping_add(index as u16 + 1)) };
        }
        (self.wqes, self.last, self.count) = (wqes, last, count.wrapping_add(done as u16));
        done
    }

    #[inline(always)]
    unsafe fn push(&mut self, request: &SendRequest<'_>) -> bool {
        // SAFETY: there is room for the largest WQE, and the caller answers for the rest.
        self.add(
            request.id,
            #[inline(always)]
            |it| unsafe {
                write(it.wqes.begin(), it.has_atomics, request, ctrl_flags(request.flags))
            },
        )
    }

    #[inline(always)]
    unsafe fn submit(self) -> Result<(), Refusal> {
        if let Some(last) = self.last {
            self.sender.count = self.count;
            // SAFETY: the caller of each `push` has answered for its request.
            unsafe {
                self.sender.ring.ring(self.wqes, last, self.count.wrapping_sub(self.first) == 1)
            };
        }
        Ok(())
    }
}

// SAFETY: likewise.
unsafe impl PostSend for Sender {
    unsafe fn post(&mut self, requests: &[SendRequest<'_>]) -> Result<(), Refusal> {
        let limit = self.find_limit();
        let mut batch = self.batch_to(limit);
        // SAFETY: the contract is the same.
        let refused = requests.iter().position(|request| !unsafe { batch.push_any(request) });
        // SAFETY: likewise.
        unsafe { batch.submit() }?;
        self.limit = if self.fence.is_empty() { limit } else { self.count };
        let Some(accepted) = refused else { return Ok(()) };
        let error = self.check(&requests[accepted]).err();
        Err(Refusal { accepted, error: error.unwrap_or_else(|| full(self.depth.into())) })
    }

    fn check(&self, request: &SendRequest<'_>) -> Result<()> {
        let text = match request.operation {
            Operation::FetchAdd { .. } | Operation::CompareSwap { .. } if !self.has_atomics => {
                "the adapter has no atomics"
            }
            Operation::FetchAdd { .. } | Operation::CompareSwap { .. }
                if old_value(request).is_none() =>
            {
                return Err(Error::invalid("an atomic's first segment must hold 8 bytes"));
            }
            Operation::Bind(binding) if binding.remote.len > umr::MAX_WINDOW => {
                "a window on this adapter opens at most 2 GiB"
            }
            _ => return Ok(()),
        };
        Err(Error::new(ErrorKind::Unsupported, text))
    }

    fn reset(&mut self) -> Result<()> {
        self.ring.reset();
        (self.count, self.limit, self.progress, self.completed) = (0, 0, 0, 0);
        (self.tags, self.fence) = (self.tags.renewed(), CtrlFlags::empty());
        self.ids = self.tags.ids();
        self.membership.retire(Some(self.tags.clone()));
        Ok(())
    }
}
