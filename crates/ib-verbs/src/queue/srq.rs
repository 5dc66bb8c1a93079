//! Shared receive queues.

use super::account::Role;
use super::ledger::Ledger;
use super::recv::Inbox;
use super::{CompletionQueue, Cqs, QueuePair, Receive};
use crate::{Error, Failure, ObjectId, ProtectionDomain, QpOptions, Result, SrqStatus, raw};

/// A receive queue that several queue pairs draw on. All its receives complete on one CQ.
///
/// A queue pair that fails or is dropped leaves the posted receives to the others. They come back
/// as flushed once the SRQ and all its queue pairs have been dropped.
///
/// Some adapters (mlx5) discard a queue pair's unpolled completions when it is destroyed, and those
/// receives then keep their places until the SRQ is dropped. So move a queue pair to ERR, wait for
/// its `QP_LAST_WQE_REACHED` event and drain the CQ before you drop it.
#[derive(Debug)]
#[doc(alias = "ibv_srq")]
pub struct SharedReceiveQueue {
    pub(super) raw: raw::SharedReceiveQueue,
    pub(super) inbox: Inbox,
    pd: ProtectionDomain,
}

impl SharedReceiveQueue {
    pub(crate) fn new(
        pd: &ProtectionDomain,
        depth: u32,
        max_sge: u32,
        cq: &mut CompletionQueue,
    ) -> Result<Self> {
        if !cq.raw.object.context.is(pd.context()) {
            return Err(Error::invalid("the CQ belongs to another context").during("create an SRQ"));
        }
        let raw = raw::SharedReceiveQueue::new(pd, depth, max_sge)?;
        // The CQ's object holds the ledger once the CQ is dropped.
        raw.object.keep(cq.raw.object.clone());
        let seat = cq.seat(&raw.object, raw.depth(), raw.queue.max_sge, Role::SharedReceives);
        Ok(Self { raw, inbox: Inbox::new(seat, pd.id()), pd: pd.clone() })
    }

    /// The id by which events name it.
    pub fn id(&self) -> ObjectId {
        self.raw.id()
    }

    /// How many receives it holds, which may be more than was asked for.
    pub fn depth(&self) -> u32 {
        self.raw.depth()
    }

    /// Makes a queue pair that draws on this queue, and whose sends complete on its CQ too.
    pub fn create_qp(&self, options: &QpOptions, cq: &mut CompletionQueue) -> Result<QueuePair> {
        QueuePair::new(&self.pd, options, Cqs::One(cq), Some(self))
    }

    /// Makes a queue pair that draws on this queue, whose CQ is `recv_cq`, and completes its sends
    /// on `send_cq`.
    pub fn create_qp_on(
        &self,
        options: &QpOptions,
        send_cq: &mut CompletionQueue,
        recv_cq: &mut CompletionQueue,
    ) -> Result<QueuePair> {
        QueuePair::new(&self.pd, options, Cqs::Two(send_cq, recv_cq), Some(self))
    }

    /// Posts a receive, whose buffer `cq` holds until it completes. A refusal hands it back.
    #[inline]
    #[doc(alias = "ibv_post_srq_recv")]
    pub fn post(
        &mut self,
        cq: &mut CompletionQueue,
        receive: impl Into<Receive>,
    ) -> Result<(), Failure<Receive>> {
        self.inbox.post(&mut self.raw.queue, cq, receive.into())
    }

    /// As [`RecvQueue::post_batch`](crate::RecvQueue::post_batch).
    #[inline]
    pub fn post_batch(
        &mut self,
        cq: &mut CompletionQueue,
        receives: &mut Vec<Receive>,
    ) -> Result<usize> {
        self.inbox.post_batch(&mut self.raw.queue, cq, receives)
    }

    /// Changes the depth, keeping the posted receives and their order. It cannot go below the
    /// number outstanding.
    #[doc(alias = "ibv_modify_srq")]
    pub fn resize(&mut self, cq: &mut CompletionQueue, depth: u32) -> Result<()> {
        let account = cq.account(self.inbox.seat)?;
        Ledger::check_shrink(cq.ledger.outstanding_on(account), depth)
            .map_err(|error| error.during("resize the SRQ"))?;
        self.raw.resize(depth)?;
        cq.ledger.set_depth(account, self.raw.depth());
        cq.scratch.reserve(self.raw.depth(), self.raw.queue.max_sge);
        Ok(())
    }

    /// Asks for one `SRQ_LIMIT_REACHED` [event](crate::Context::next_event) when fewer than
    /// `limit` receives are left.
    pub fn arm(&self, limit: u32) -> Result<()> {
        self.raw.arm(limit)
    }

    /// Asks the device for the size and the limit.
    #[doc(alias = "ibv_query_srq")]
    pub fn query(&self) -> Result<SrqStatus> {
        self.raw.query()
    }
}
