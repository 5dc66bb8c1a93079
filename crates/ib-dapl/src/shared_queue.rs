//! Shared receive queues.

use std::sync::Arc;

use ib_verbs::{CompletionQueue, ObjectId, Receive, SharedReceiveQueue};

use crate::dispatcher::{Inbox, Notice, wrong_dispatcher};
use crate::{Buffer, Dispatcher, Dispatchers, Endpoint, EndpointAttributes, Failure, Result};
use crate::{ReturnSubtype, Subject, Zone};

/// Names a [`SharedQueue`] in events. It is never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SharedQueueId(ObjectId);

/// Receives that several endpoints draw on. A clone is the same queue.
///
/// They all complete on one dispatcher, which each call takes, and
/// [`Completion::endpoint`](crate::Completion::endpoint) says whose message it is. Those that are
/// left come back as flushed once the queue and its endpoints have been dropped.
#[derive(Clone, Debug)]
#[doc(alias = "DAT_SRQ_HANDLE")]
pub struct SharedQueue(Arc<Handle>);

/// The queue itself is in its dispatcher.
#[derive(Debug)]
struct Handle {
    id: ObjectId,
    inbox: Arc<Inbox>,
    zone: Zone,
}

impl SharedQueue {
    pub(crate) fn new(
        zone: &Zone,
        capacity: u32,
        segments: u32,
        receives: &mut Dispatcher,
    ) -> Result<Self> {
        zone.adapter.check_owns(receives, ReturnSubtype::INVALID_HANDLE_EVD_RECV)?;
        let queue = zone.pd.create_srq(capacity, segments, &mut receives.cq)?;
        let id = queue.id();
        zone.adapter.board().lock()?.subjects.insert(id, Subject::SharedQueue(SharedQueueId(id)));
        receives.shared_queues.push(queue);
        Ok(Self(Arc::new(Handle { id, inbox: receives.inbox.clone(), zone: zone.clone() })))
    }

    /// What events name it by.
    pub fn id(&self) -> SharedQueueId {
        SharedQueueId(self.0.id)
    }

    /// Makes an unconnected endpoint that receives from this queue, and so on its dispatcher. The
    /// attributes for receives do not count.
    #[doc(alias = "dat_ep_create_with_srq")]
    pub fn create_endpoint<'a>(
        &self,
        attributes: &EndpointAttributes,
        dispatchers: impl Into<Dispatchers<'a>>,
    ) -> Result<Endpoint> {
        Endpoint::new(&self.0.zone, Some(self.clone()), attributes, dispatchers.into())
    }

    /// Posts a receive into the buffer's whole capacity. A refusal hands it back.
    #[inline]
    #[doc(alias = "dat_srq_post_recv")]
    pub fn post_recv(
        &self,
        receives: &mut Dispatcher,
        buffer: Buffer,
        cookie: u64,
    ) -> Result<(), Failure<Buffer>> {
        let (queue, cq) = match self.queue(receives) {
            Ok(found) => found,
            Err(error) => return Err(error.returning(buffer)),
        };
        let posted = queue.post(cq, Receive::new(buffer).tag(cookie));
        posted.map_err(|failure| self.0.zone.refused_receive(failure))
    }

    /// How many receives it holds, which may be more than was asked for.
    #[doc(alias = "dat_srq_query")]
    pub fn capacity(&self, receives: &Dispatcher) -> Result<u32> {
        Ok(receives.shared_queues[self.index(receives)?].depth())
    }

    /// Changes the capacity, keeping the receives and their order. It cannot go below the number
    /// outstanding.
    #[doc(alias = "dat_srq_resize")]
    pub fn resize(&self, receives: &mut Dispatcher, capacity: u32) -> Result<()> {
        let (queue, cq) = self.queue(receives)?;
        Ok(queue.resize(cq, capacity)?)
    }

    /// Asks for one [`AsyncEvent`](crate::AsyncEvent), caused by `SRQ_LIMIT_REACHED`, when fewer
    /// than `watermark` receives are left.
    #[doc(alias = "dat_srq_set_lw")]
    pub fn set_low_watermark(&self, receives: &Dispatcher, watermark: u32) -> Result<()> {
        Ok(receives.shared_queues[self.index(receives)?].arm(watermark)?)
    }

    #[inline]
    pub(crate) fn queue<'a>(
        &self,
        receives: &'a mut Dispatcher,
    ) -> Result<(&'a mut SharedReceiveQueue, &'a mut CompletionQueue)> {
        let index = self.index(receives)?;
        Ok((&mut receives.shared_queues[index], &mut receives.cq))
    }

    #[inline]
    fn index(&self, receives: &Dispatcher) -> Result<usize> {
        let found = receives.shared_queues.iter().position(|queue| queue.id() == self.0.id);
        found.ok_or_else(|| wrong_dispatcher(ReturnSubtype::INVALID_HANDLE_EVD_RECV))
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        if let Ok(mut state) = self.zone.adapter.board().lock() {
            state.subjects.remove(&self.id);
        }
        self.inbox.post(Notice::QueueDropped(self.id));
    }
}
