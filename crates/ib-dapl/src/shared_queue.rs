//! Shared receive queues.

use std::sync::Arc;

use ib_verbs::{CompletionQueue, ObjectId, Receive, SharedReceiveQueue};

use crate::dispatcher::wrong_dispatcher;
use crate::event_queue::{EventQueue, Notice};
use crate::{Buffer, Dispatcher, Failure, Result, ReturnSubtype, SharedQueueId, Subject, Zone};

/// Receives that several endpoints draw on. A clone is the same queue.
///
/// They all complete on one dispatcher, which each call takes, and
/// [`Completion::endpoint`](crate::Completion::endpoint) says whose message it is. Those that are
/// left come back as flushed once the queue and its endpoints have been dropped.
///
/// ```
#[doc = include_str!("doctest_adapter.txt")]
#[doc = include_str!("doctest_endpoints.txt")]
/// let queue = zone.create_shared_queue(16, 1, &mut server_events)?;
/// let server = queue.create_endpoint(&EndpointAttributes::new(), &mut server_events)?;
/// queue.post_recv(&mut server_events, zone.allocate(64)?, 1)?;
#[doc = include_str!("doctest_connected.txt")]
///
/// // Once a client is connected to that endpoint:
/// client.post(&mut client_events, zone.register(b"hello".into())?, 2)?;
/// assert_eq!(server_events.wait(WAIT)?.into_completion()?.endpoint(), Some(server.id()));
/// # Ok::<(), ib_dapl::Error>(())
/// ```
#[derive(Clone, Debug)]
#[doc(alias = "DAT_SRQ_HANDLE")]
pub struct SharedQueue(Arc<Handle>);

/// The queue itself is in its dispatcher.
#[derive(Debug)]
struct Handle {
    id: ObjectId,
    events: Arc<EventQueue>,
    zone: Zone,
}

impl Zone {
    /// Makes a shared queue for `capacity` receives of up to `segments` chained buffers each, all
    /// of which complete on `receives`.
    ///
    /// # Errors
    ///
    /// `INVALID_HANDLE` for another adapter's dispatcher, and `INVALID_PARAMETER` for sizes past
    /// [the adapter's](crate::Adapter::attributes). `MODEL_NOT_SUPPORTED` if the device has no
    /// SRQs.
    #[doc(alias = "dat_srq_create", alias = "dapls_ib_srq_alloc")]
    pub fn create_shared_queue(
        &self,
        capacity: u32,
        segments: u32,
        receives: &mut Dispatcher,
    ) -> Result<SharedQueue> {
        self.adapter.check_owns(receives, ReturnSubtype::INVALID_HANDLE_EVD_RECV)?;
        let queue = self.pd.create_srq(capacity, segments, &mut receives.cq)?;
        let (id, events) = (queue.id(), receives.events.clone());
        self.adapter.cm().lock()?.subjects.insert(id, Subject::SharedQueue(SharedQueueId(id)));
        receives.shared_queues.push(queue);
        Ok(SharedQueue(Arc::new(Handle { id, events, zone: self.clone() })))
    }
}

impl SharedQueue {
    /// What events name it by.
    pub fn id(&self) -> SharedQueueId {
        SharedQueueId(self.0.id)
    }

    /// Posts a receive into the buffer's whole capacity. A refusal hands it back.
    ///
    /// # Errors
    ///
    /// `INVALID_HANDLE` if `receives` is not its dispatcher, `INSUFFICIENT_RESOURCES` if that or
    /// the queue is full, and `PROTECTION_VIOLATION` for another zone's buffer.
    #[inline]
    #[doc(alias = "dat_srq_post_recv", alias = "dapls_ib_post_srq")]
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
    ///
    /// # Errors
    ///
    /// `INVALID_HANDLE` if `receives` is not its dispatcher.
    #[doc(alias = "dat_srq_query")]
    pub fn capacity(&self, receives: &Dispatcher) -> Result<u32> {
        Ok(receives.shared_queues[self.index(receives)?].depth())
    }

    /// Changes the capacity, keeping the receives and their order.
    ///
    /// # Errors
    ///
    /// `INVALID_HANDLE` if `receives` is not its dispatcher. `INVALID_PARAMETER` for fewer than the
    /// receives outstanding, or for more than the adapter's limit. A device that resizes no SRQ
    /// gives that or `MODEL_NOT_SUPPORTED`.
    #[doc(alias = "dat_srq_resize", alias = "dapls_ib_srq_resize")]
    pub fn resize(&self, receives: &mut Dispatcher, capacity: u32) -> Result<()> {
        let (queue, cq) = self.queue(receives)?;
        Ok(queue.resize(cq, capacity)?)
    }

    /// Asks for one [`AsyncEvent`](crate::AsyncEvent), caused by `SRQ_LIMIT_REACHED`, when fewer
    /// than `watermark` receives are left.
    ///
    /// # Errors
    ///
    /// `INVALID_HANDLE` if `receives` is not its dispatcher, and `INVALID_PARAMETER` for a
    /// watermark above the capacity.
    #[doc(alias = "dat_srq_set_lw")]
    pub fn set_low_watermark(&self, receives: &Dispatcher, watermark: u32) -> Result<()> {
        Ok(receives.shared_queues[self.index(receives)?].arm(watermark)?)
    }

    pub(crate) fn zone(&self) -> &Zone {
        &self.0.zone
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
        if let Ok(mut state) = self.zone.adapter.cm().lock() {
            state.subjects.remove(&self.id);
        }
        self.events.post(Notice::QueueDropped(self.id));
    }
}
