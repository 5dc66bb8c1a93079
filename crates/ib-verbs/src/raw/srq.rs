//! Shared receive queues by address and key.

use std::mem;
use std::sync::Arc;

use ib_provider::{NewSrq, ObjectKind, RecvRequest, Refusal, SrqSpec, memlock};
use ib_sys::trace;

use super::{RecvEnd, RecvQueue};
use crate::abi::QpState;
use crate::control::KnownState;
use crate::object::Object;
use crate::{Error, ErrorKind, ObjectId, ProtectionDomain, Result, SrqStatus};

/// A receive queue that several queue pairs draw on.
///
/// ```
/// # let pd = ib_soft::Fabric::private()?.device().open()?.create_pd()?;
/// let srq = ib_verbs::raw::SharedReceiveQueue::new(&pd, 64, 1)?;
/// assert!(srq.depth() >= 64);
/// assert_eq!(srq.query()?.limit, 0);
/// # Ok::<(), ib_verbs::Error>(())
/// ```
#[derive(Debug)]
#[doc(alias = "ibv_srq")]
pub struct SharedReceiveQueue {
    pub(crate) queue: RecvQueue,
    pub(crate) object: Arc<Object>,
    id: ObjectId,
    depth: u32,
}

impl SharedReceiveQueue {
    /// Makes a queue for `depth` receives of `max_sge` segments.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) for a `depth` or a `max_sge` beyond the
    /// device's, [`MemoryLock`](crate::ErrorKind::MemoryLock) if the adapter keeps its queues in
    /// locked memory and that is used up, and as [any command](crate::Error#commands).
    #[doc(alias = "ibv_create_srq")]
    pub fn new(pd: &ProtectionDomain, depth: u32, max_sge: u32) -> Result<Self> {
        let (id, context) = (ObjectId::fresh(), pd.context());
        // SAFETY: the protection domain is live.
        let created = pd.0.call("create an SRQ", |provider, pd| unsafe {
            provider.create_srq(&SrqSpec { id, pd, depth, max_sge })
        });
        let NewSrq { handle, depth, max_sge, end } = created.map_err(|error| {
            let error = context.explain_sizes(error, |device| {
                [("the depth", depth, device.max_srq_wr), ("max_sge", max_sge, device.max_srq_sge)]
            });
            memlock::explain_queue(context.quirks(), error, depth.into())
        })?;
        let object = Arc::new(pd.child(ObjectKind::Srq, handle));
        trace!(DEBUG, object = ?object, id = id.0, depth = depth, "created an SRQ");
        let (process, state) = (context.process(), KnownState::new(QpState::RTS));
        let queue =
            RecvQueue { end: RecvEnd::new(end), max_sge, process, state, _owner: object.clone() };
        Ok(Self { queue, object, id, depth })
    }

    /// The id by which events name it.
    pub fn id(&self) -> ObjectId {
        self.id
    }

    /// How many receives it holds, which may be more than was asked for.
    pub fn depth(&self) -> u32 {
        self.depth
    }

    /// Posts `requests` in order, and publishes them together.
    ///
    /// # Errors
    ///
    /// As [`RecvQueue::post`].
    ///
    /// # Safety
    ///
    /// As for [`RecvQueue::post`].
    #[inline]
    #[doc(alias = "ibv_post_srq_recv")]
    pub unsafe fn post(&mut self, requests: &[RecvRequest<'_>]) -> Result<(), Refusal> {
        // SAFETY: the contract is the same.
        unsafe { self.queue.post(requests) }
    }

    /// Changes the depth, keeping the posted receives and their order.
    ///
    /// # Errors
    ///
    /// [`Unsupported`](crate::ErrorKind::Unsupported) if the driver would discard the posted
    /// receives, [`InvalidInput`](crate::ErrorKind::InvalidInput) for a `depth` beyond the
    /// device's, and as [any command](crate::Error#commands).
    #[doc(alias = "ibv_modify_srq")]
    pub fn resize(&mut self, depth: u32) -> Result<()> {
        if self.object.context.quirks().srq_resize_discards {
            let text = "this driver would discard the posted receives";
            return Err(Error::new(ErrorKind::Unsupported, text).during("resize the SRQ"));
        }
        let broken = RecvEnd::Any(Error::invalid("the SRQ's resize has not finished").into());
        let mut end = mem::replace(&mut self.queue.end, broken).into_box();
        // SAFETY: the handle is this live SRQ's, and so are the end and its size.
        let resized = self.object.call("resize the SRQ", |provider, srq| unsafe {
            provider.resize_srq(srq, depth, self.queue.max_sge, &mut end)
        });
        self.queue.end = RecvEnd::new(end);
        self.depth = resized.map_err(|error| {
            let context = &self.object.context;
            context.explain_sizes(error, |device| [("the depth", depth, device.max_srq_wr)])
        })?;
        Ok(())
    }

    /// Asks for one `SRQ_LIMIT_REACHED` event when fewer than `limit` receives are left.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) if `limit` is beyond the depth, and as
    /// [any command](crate::Error#commands).
    #[doc(alias = "ibv_modify_srq", alias = "srq_limit")]
    pub fn arm(&self, limit: u32) -> Result<()> {
        self.object.call("set the SRQ's limit", |provider, srq| {
            if limit > self.depth {
                let text = "the limit is {}, but the queue holds {}";
                let numbers = [limit.into(), self.depth.into()];
                return Err(Error::with_numbers(ErrorKind::InvalidInput, text, numbers));
            }
            // SAFETY: the handle is this live SRQ's.
            unsafe { provider.arm_srq(srq, limit) }
        })
    }

    /// Asks the device for the size and the limit.
    ///
    /// # Errors
    ///
    /// As [any command](crate::Error#commands).
    #[doc(alias = "ibv_query_srq")]
    pub fn query(&self) -> Result<SrqStatus> {
        // SAFETY: the handle is this live SRQ's.
        self.object.call("query the SRQ", |provider, srq| unsafe { provider.query_srq(srq) })
    }
}
