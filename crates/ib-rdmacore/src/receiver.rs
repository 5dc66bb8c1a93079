//! Posting receives through the driver's own function.

use std::fmt;

use ib_provider::{Handle, PostRecv, RecvRequest, Refusal, WriteReceives};
use ib_uverbs::abi::Sge;

use crate::abi::RecvWr;
use crate::context::Post;
use crate::list::{Entry, List};
use crate::workarounds::Workarounds;

/// The posting end of a queue pair's receive queue, or of an SRQ.
#[doc(alias = "ibv_post_recv", alias = "ibv_post_srq_recv")]
pub struct Receiver {
    list: List<RecvWr>,
    /// Holds the longest scatter list.
    sges: Box<[Sge]>,
}

impl Receiver {
    pub(crate) fn new(
        queue: (Handle, Post<RecvWr>),
        workarounds: Workarounds,
        depth: u32,
        max_sge: u32,
    ) -> Self {
        let sges = vec![Sge::default(); max_sge as usize].into();
        Self { list: List::new(queue, workarounds, depth, None), sges }
    }
}

#[inline(always)]
fn write(wr: &mut RecvWr, request: &RecvRequest<'_>, workarounds: Workarounds) {
    (wr.wr_id, (wr.sg_list, wr.num_sge)) = (request.id, workarounds.list(request.sges));
}

// SAFETY: a driver queues exactly the requests before the one that it blames.
unsafe impl PostRecv for Receiver {
    unsafe fn post(&mut self, requests: &[RecvRequest<'_>]) -> Result<(), Refusal> {
        // SAFETY: the queue outlives its end, and the caller answers for the requests.
        unsafe { self.list.post(requests, write) }
    }
}

// SAFETY: likewise.
unsafe impl WriteReceives for Receiver {
    #[inline(always)]
    unsafe fn post_list(&mut self, id: u64, sges: impl Iterator<Item = Option<Sge>>) -> bool {
        let (workarounds, mut count) = (self.list.workarounds, 0);
        for sge in sges {
            let (Some(sge), Some(place)) = (sge, self.sges.get_mut(count)) else { return false };
            (*place, count) = (sge, count + 1);
        }
        let [entry] = self.list.entries(1) else { return false };
        write(&mut entry.wr, &RecvRequest { id, sges: &self.sges[..count] }, workarounds);
        // SAFETY: as in `post`.
        unsafe { self.list.submit(1) }.is_ok()
    }

    #[inline(always)]
    unsafe fn post_each(
        &mut self,
        len: usize,
        mut describe: impl FnMut(usize) -> Option<(u64, Sge)>,
    ) -> Result<usize, Refusal> {
        let (workarounds, mut count) = (self.list.workarounds, 0);
        for Entry { wr, sge } in self.list.entries(len) {
            let Some((id, described)) = describe(count) else { break };
            (*sge, count) = (described, count + 1);
            write(wr, &RecvRequest { id, sges: std::slice::from_ref(sge) }, workarounds);
        }
        if count > 0 {
            // SAFETY: as in `post`.
            unsafe { self.list.submit(count) }?;
        }
        Ok(count)
    }
}

impl fmt::Debug for Receiver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Receiver").field(&self.list.queue).finish()
    }
}
