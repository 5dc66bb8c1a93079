//! Shared receive queues.

use super::cq::check_shrink;
use super::recv::Tracked;
use super::{CompletionQueue, Receive};
use crate::tracker::Role;
use crate::{Error, Failure, ObjectId, ProtectionDomain, QueueCounters, Result, SrqStatus, raw};

/// A receive queue that several queue pairs draw on. All its receives complete on one CQ.
///
/// A queue pair that fails or is dropped leaves the posted receives to the others. They come back
/// as flushed once the SRQ and all its queue pairs have been dropped.
///
/// Some adapters (mlx5) discard a queue pair's unpolled completions when it is destroyed, and those
/// receives then keep their places until the SRQ is dropped. So move a queue pair to ERR, wait for
/// its `QP_LAST_WQE_REACHED` event and drain the CQ before you drop it.
///
/// ```
/// use ib_verbs::QpOptions;
/// # let pd = ib_soft::Fabric::private()?.device().open()?.create_pd()?;
/// # let wait = std::time::Duration::from_secs(30);
/// let mut cq = pd.context().create_cq(64)?;
/// let mut srq = pd.create_srq(16, 1, &mut cq)?;
/// srq.post(&mut cq, pd.buffer(64)?)?;
///
/// let server = srq.create_qp(&QpOptions::rc(), &mut cq)?;
/// let mut client = pd.create_connection(&QpOptions::rc())?;
/// server.connect(&client.address()?)?;
/// client.connect(&server.address()?)?;
/// client.send.post(pd.buffer(8)?)?;
/// assert_eq!(cq.wait(wait)?.qp_number(), server.number());
/// # Ok::<(), ib_verbs::Error>(())
/// ```
#[derive(Debug)]
#[doc(alias = "ibv_srq")]
pub struct SharedReceiveQueue {
    pub(super) raw: raw::SharedReceiveQueue,
    pub(super) tracked: Tracked,
    pub(super) pd: ProtectionDomain,
}

impl ProtectionDomain {
    /// Makes a shared receive queue for `depth` receives of `max_sge` segments, all of which
    /// complete on `cq`.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) for a CQ of another context, and as
    /// [`raw::SharedReceiveQueue::new`].
    #[doc(alias = "ibv_create_srq")]
    pub fn create_srq(
        &self,
        depth: u32,
        max_sge: u32,
        cq: &mut CompletionQueue,
    ) -> Result<SharedReceiveQueue> {
        if !cq.raw.object.context.is(self.context()) {
            return Err(Error::invalid("the CQ belongs to another context").during("create an SRQ"));
        }
        let raw = raw::SharedReceiveQueue::new(self, depth, max_sge)?;
        // The CQ's object holds the tracker once the CQ is dropped.
        raw.object.keep(cq.raw.object.clone());
        let id = cq.track(&raw.object, raw.depth(), raw.queue.max_sge, Role::SharedReceives)?;
        let tracked = Tracked::new(id, raw.depth(), self.id());
        Ok(SharedReceiveQueue { raw, tracked, pd: self.clone() })
    }
}

impl SharedReceiveQueue {
    /// The id by which events name it.
    pub fn id(&self) -> ObjectId {
        self.raw.id()
    }

    /// How many receives it holds, which may be more than was asked for.
    pub fn depth(&self) -> u32 {
        self.raw.depth()
    }

    /// What it has refused, failed and still holds on `cq`: all 0, if that is not its CQ.
    pub fn counters(&self, cq: &CompletionQueue) -> QueueCounters {
        cq.tracker.counters_of(self.tracked.id)
    }

    /// Posts a receive, whose buffer `cq` holds until it completes.
    ///
    /// # Errors
    ///
    /// As [`RecvQueue::post`](crate::RecvQueue::post), but that an SRQ has no state to refuse it
    /// for.
    #[inline(always)]
    #[doc(alias = "ibv_post_srq_recv")]
    pub fn post(
        &mut self,
        cq: &mut CompletionQueue,
        receive: impl Into<Receive>,
    ) -> Result<(), Failure<Receive>> {
        self.tracked.post(&mut self.raw.queue, cq, receive.into())
    }

    /// As [`RecvQueue::post_batch`](crate::RecvQueue::post_batch).
    ///
    /// # Errors
    ///
    /// As [`post`](Self::post), but only if it can post none.
    #[inline]
    pub fn post_batch(
        &mut self,
        cq: &mut CompletionQueue,
        receives: &mut Vec<Receive>,
    ) -> Result<usize> {
        self.tracked.post_batch(&mut self.raw.queue, cq, receives)
    }

    /// Changes the depth, keeping the posted receives and their order.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) if `cq` is not its CQ or `depth` is below
    /// the number outstanding, and as [`raw::SharedReceiveQueue::resize`].
    #[doc(alias = "ibv_modify_srq")]
    pub fn resize(&mut self, cq: &mut CompletionQueue, depth: u32) -> Result<()> {
        let queue = cq.tracker.index(self.tracked.id)?;
        check_shrink(cq.tracker.outstanding_on(self.tracked.id), depth)
            .map_err(|error| error.during("resize the SRQ"))?;
        self.raw.resize(depth)?;
        cq.tracker.resize(queue, self.raw.depth())?;
        self.tracked.depth = self.raw.depth();
        cq.scratch.reserve(self.raw.depth(), self.raw.queue.max_sge);
        Ok(())
    }

    /// Asks for one `SRQ_LIMIT_REACHED` [event](crate::Context::next_event) when fewer than
    /// `limit` receives are left.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) if `limit` is beyond the depth, and as
    /// [any command](crate::Error#commands).
    #[doc(alias = "ibv_modify_srq", alias = "srq_limit")]
    pub fn arm(&self, limit: u32) -> Result<()> {
        self.raw.arm(limit)
    }

    /// Asks the device for the size and the limit.
    ///
    /// # Errors
    ///
    /// As [any command](crate::Error#commands).
    #[doc(alias = "ibv_query_srq")]
    pub fn query(&self) -> Result<SrqStatus> {
        self.raw.query()
    }
}
