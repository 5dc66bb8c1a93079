//! Consecutive writes or reads of another process's own memory, in one system call.

use ib_uverbs::abi::{SendWr, Sge, WrOpcode};

use super::batch::Batch;
use crate::transport::foreign::Copies;
use crate::transport::operation::Span;
use crate::transport::pin::Location;
use crate::transport::request::{Post, Posts};
use crate::transport::transfer::CHUNK;

/// What the requests of a run have in common. A guard pins one key at a time, so a request with
/// other keys would let go of the memory of those before it.
#[inline(always)]
fn likeness(post: Post<'_>) -> Option<(WrOpcode, Option<u32>, u32)> {
    let (WrOpcode::RDMA_WRITE | WrOpcode::RDMA_READ, [sge]) = (post.wr.opcode, post.sges) else {
        return None;
    };
    Some((post.wr.opcode, (!post.is_inline()).then_some(sge.lkey), post.wr.rdma().rkey))
}

impl Batch<'_, '_> {
    /// Carries out as many of the first requests as one call can, and returns the others. Only the
    /// first of those may have been begun. If it can finish none it declines, and the queued path
    /// finds out why.
    #[inline(never)]
    pub(super) fn copy_run<'p>(
        &mut self,
        requests: &'p [SendWr],
        sges: &'p [Sge],
    ) -> Option<Posts<'p>> {
        let all = Posts { requests, sges };
        let kind = likeness(all.split_first()?.0)?;
        let (mut copies, mut room) = (Copies::new(self.responder.guard)?, CHUNK as usize);
        for post in all.iter().take_while(|post| likeness(*post) == Some(kind)) {
            let span = self.local(post).and_then(|local| self.pin_target(post.wr, local)).flatten();
            match span {
                Some(Span { here, there: Location::Foreign(there), len })
                    if len <= room && !copies.is_full() =>
                {
                    copies.add(here, there as usize, len);
                    room -= len;
                }
                _ => break,
            }
        }
        // SAFETY: `pin_target` has checked each local range for this access. All lie under one key,
        // which is still pinned, or else are inline data, which is only read.
        let mut moved = unsafe { copies.make(kind.0 == WrOpcode::RDMA_READ) }.ok()? as u64;
        let mut rest = all;
        while let Some((post, later)) = rest.split_first()
            && (1..=moved).contains(&post.len())
        {
            self.count_packets(self.qp.packets(kind.0, post.len() as u32));
            (moved, rest) = (moved - post.len(), later);
        }
        (rest.requests.len() < all.requests.len()).then_some(rest)
    }
}
