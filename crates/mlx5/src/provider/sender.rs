//! Posting sends, with the WQEs of libmlx5's `_mlx5_post_send`.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::{mem, ptr};

use ib_provider::{Error, ErrorKind, Mapping, Operation, PostSend, Refusal, RemoteBuffer};
use ib_provider::{Result, SendRequest, rarely};
use ib_uverbs::abi::{MwType, SendFlags, Sge};

use super::cq::Membership;
use super::receiver::full;
use super::sizes::SendSizes;
use super::tags::{Kind, Tags, table};
use super::umr;
use crate::ring::{SendRing, Written};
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
    /// How many requests have been written, and how many are known to fit.
    count: u16,
    limit: u16,
    /// What the next WQE must wait for.
    fence: CtrlFlags,
    tags: Arc<Tags>,
    /// The `count` that each WQE brought, by its first basic block.
    counts: Box<[u16]>,
    /// The mark from which `limit` comes.
    progress: u32,
    depth: u16,
    has_atomics: bool,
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
        let (depth, counts) = (sizes.depth as u16, table(sizes.blocks.max(1)));
        let (count, limit, progress, fence) = (0, depth, 0, CtrlFlags::empty());
        Self {
            ring,
            count,
            limit,
            fence,
            tags,
            counts,
            progress,
            depth,
            has_atomics,
            membership,
            _uar: uar,
        }
    }

    /// Whether another request fits.
    #[inline(always)]
    fn has_room(&mut self) -> bool {
        if self.count != self.limit {
            return true;
        }
        rarely();
        let progress = self.tags.progress();
        // The entry of a mark that has been seen may since have been given to a later WQE.
        if mem::replace(&mut self.progress, progress) != progress {
            let block = self.tags.index((progress as u16).wrapping_sub(1));
            self.limit =
                self.counts.get(block).map_or(self.limit, |it| it.wrapping_add(self.depth));
        }
        self.count != self.limit
    }

    /// Starts on some requests that share one doorbell.
    #[inline(always)]
    pub fn batch(&mut self) -> Batch<'_> {
        Batch { sender: self, last: None, alone: false }
    }

    /// Writes any request but one for a window.
    ///
    /// # Safety
    ///
    /// As for [`Batch::push`], and there must be room.
    #[inline(always)]
    unsafe fn write(&mut self, request: &SendRequest<'_>, flags: CtrlFlags) -> Option<Written> {
        let raddr = |remote: RemoteBuffer| Raddr {
            raddr: remote.address.into(),
            rkey: remote.rkey.into(),
            reserved: 0.into(),
        };
        let choose = |plain, with| request.immediate.map_or((plain, 0), |data| (with, data));
        let has_atomics = self.has_atomics;
        // SAFETY: the ring holds `depth` of the largest WQEs that the caller may bring.
        let mut wqe = unsafe { self.ring.begin() };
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

    /// Writes a request for a window.
    ///
    /// # Safety
    ///
    /// There must be room, and the queue pair must be a connected one.
    #[cold]
    unsafe fn write_umr(&mut self, operation: Operation<'_>, flags: CtrlFlags) -> Option<Written> {
        let (qpn, block) = (self.ring.qpn(), self.ring.next_block());
        // SAFETY: each request of a connected queue pair has the room of a bind.
        let mut wqe = unsafe { self.ring.begin() };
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
        if let Kind::Sends(invalidates) = &self.tags.kind {
            invalidates[block].store(matches!(operation, Operation::Invalidate { .. }), Relaxed);
        }
        Some(wqe.finish(Opcode::UMR, flags, key))
    }
}

/// Where an atomic puts the word that it fetches, if the request has room for that.
#[inline(always)]
fn old_value(request: &SendRequest<'_>) -> Option<Sge> {
    request.sges.first().filter(|it| it.length >= 8).map(|&it| Sge { length: 8, ..it })
}

/// Requests that have been written to a send queue, and wait for their doorbell.
#[derive(Debug)]
#[must_use = "the adapter sees nothing before `ring`"]
pub struct Batch<'a> {
    sender: &'a mut Sender,
    last: Option<Written>,
    alone: bool,
}

impl Batch<'_> {
    /// Writes the WQE of a request, and says whether the queue took it. [`PostSend::post`] says why
    /// it does not.
    ///
    /// # Safety
    ///
    /// As for [`PostSend::post`], and the request must be one that may be given to that.
    #[inline(always)]
    pub unsafe fn push(&mut self, request: &SendRequest<'_>) -> bool {
        let sender = &mut *self.sender;
        if !sender.has_room() {
            return false;
        }
        let has = |flag, then| if request.flags.contains(flag) { then } else { CtrlFlags::empty() };
        let fence =
            if request.flags.contains(SendFlags::FENCE) { CtrlFlags::FENCE } else { sender.fence };
        let flags = fence
            | has(SendFlags::SIGNALED, CtrlFlags::CQ_UPDATE)
            | has(SendFlags::SOLICITED, CtrlFlags::SOLICITED);
        let (block, count) = (sender.ring.next_block(), sender.count.wrapping_add(1));
        // SAFETY: there is room, and the caller answers for the rest.
        let (written, fence) = unsafe {
            match request.operation {
                operation @ (Operation::Bind(_) | Operation::Invalidate { .. }) => {
                    (sender.write_umr(operation, flags), CtrlFlags::INITIATOR_SMALL_FENCE)
                }
                _ => (sender.write(request, flags), CtrlFlags::empty()),
            }
        };
        if written.is_none() {
            return false;
        }
        (sender.count, sender.fence) = (count, fence);
        // SAFETY: there is an entry for each basic block of the ring.
        unsafe { *sender.counts.get_unchecked_mut(block) = count };
        sender.tags.id(block as u16).store(request.id, Relaxed);
        (self.alone, self.last) = (self.last.is_none(), written);
        true
    }

    /// Hands the requests to the adapter.
    #[inline(always)]
    pub fn ring(self) {
        if let Some(last) = self.last {
            // SAFETY: the caller of each `push` has answered for its request.
            unsafe { self.sender.ring.ring(last, self.alone) };
        }
    }
}

// SAFETY: a refused request does not move the ring's head, so no doorbell announces it.
unsafe impl PostSend for Sender {
    #[inline]
    unsafe fn post(&mut self, requests: &[SendRequest<'_>]) -> Result<(), Refusal> {
        let mut batch = self.batch();
        // SAFETY: the contract is the same.
        let refused = requests.iter().position(|request| !unsafe { batch.push(request) });
        batch.ring();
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
        (self.count, self.limit, self.progress) = (0, self.depth, 0);
        (self.tags, self.fence) = (self.tags.renewed(), CtrlFlags::empty());
        self.membership.retire(Some(self.tags.clone()));
        Ok(())
    }
}
