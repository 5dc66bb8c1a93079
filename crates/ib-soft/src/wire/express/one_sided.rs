//! Writes, reads and atomics by the express route.

use ib_verbs::abi::{Access, QpType, SendWr, Sge, WrOpcode};

use super::{Express, require, sole_entry};
use crate::wire::copy::{self, Span};
use crate::wire::errand::Task;
use crate::wire::pin::Spot;
use crate::wire::{Post, is_atomic, prefetch};

impl Express<'_, '_> {
    /// Carries out a request that takes no receive.
    #[inline(always)]
    pub(super) fn reach(&mut self, post: Post<'_>) -> Option<()> {
        let (wr, local) = (post.wr, sole_entry(post)?);
        if wr.opcode == WrOpcode::RDMA_WRITE {
            let span = self.span_of(wr, local, Access::REMOTE_WRITE)?;
            self.copy(span, false)?;
            if let Some(Span { there: Spot::Mapped(landed), .. }) = span {
                prefetch::note_write(wr.rdma().remote_addr, landed);
            }
        } else if is_atomic(wr.opcode) {
            self.update(wr, local)?;
        } else {
            require(self.qp.kind == QpType::RC)?;
            self.copy(self.span_of(wr, local, Access::REMOTE_READ)?, true)?;
        }
        self.count_packets(self.qp.packets(wr.opcode, local.length));
        Some(())
    }

    /// Checks and pins both sides of a read or a write. An empty one has no span and needs no key.
    #[inline(always)]
    pub(super) fn span_of(&self, wr: &SendWr, local: Sge, need: Access) -> Option<Option<Span>> {
        require(self.responder.permits(need))?;
        if local.length == 0 {
            return Some(None);
        }
        let remote = Sge { addr: wr.rdma().remote_addr, lkey: wr.rdma().rkey, ..local };
        Some(Some(self.pin(local, remote, self.responder.pd(), need)?))
    }

    #[inline(always)]
    fn update(&self, wr: &SendWr, local: Sge) -> Option<()> {
        let (atomic, need) = (wr.atomic(), Access::REMOTE_ATOMIC);
        let word = Sge { addr: atomic.remote_addr, length: 8, lkey: atomic.rkey };
        require(self.qp.kind == QpType::RC && self.responder.permits(need))?;
        require(local.length >= 8 && word.addr.is_multiple_of(8))?;
        let Span { here, there: Spot::Mapped(there), .. } =
            self.pin(local, word, self.responder.pd(), need)?
        else {
            return None;
        };
        let swaps = wr.opcode == WrOpcode::ATOMIC_CMP_AND_SWP;
        let task = if swaps { Task::CompareSwap } else { Task::FetchAdd };
        // SAFETY: both ranges have 8 bytes, are registered for this access, and are pinned.
        unsafe {
            let old = copy::update(there, task, [atomic.compare_add, atomic.swap])?;
            here.cast::<u64>().write_unaligned(old);
        }
        Some(())
    }
}
