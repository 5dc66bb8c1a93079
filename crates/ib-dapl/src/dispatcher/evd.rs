//! A dispatcher, and the posts that go through it.

use std::collections::VecDeque;
use std::sync::Arc;

use ib_verbs::{
    CompletionChannel, CompletionQueue, CqOptions, Request, SendQueue, SharedReceiveQueue,
};

use super::work_queues::{Special, WorkQueueTable};
use crate::event_queue::EventQueue;
use crate::{Adapter, Buffer, Completion, DispatcherId, Error, Event, RemoteBuffer, Result};
use crate::{ReturnSubtype, ReturnType, Subject, Waker};

/// A queue of [`Event`]s, which holds posted buffers until it gives them back.
///
/// Of one endpoint, it delivers `ESTABLISHED`, then the completions, and then the end of the
/// connection, as far as these go to it. A receive that completes before the connection is
/// established is held until then, whichever dispatcher hears of that.
///
/// Dropping it frees its buffers, once their endpoints are gone, and refuses its requests.
///
/// ```
#[doc = include_str!("../doctest_adapter.txt")]
/// let mut events = adapter.create_dispatcher(16)?;
/// assert!(events.dequeue()?.is_none());
///
/// let waker = events.waker();
/// std::thread::spawn(move || waker.post(7));
/// assert!(matches!(events.wait(WAIT)?, Event::Software(7)));
/// # Ok::<(), ib_dapl::Error>(())
/// ```
#[derive(derive_more::Debug)]
#[debug("Dispatcher({cq:?})")]
#[doc(alias = "DAT_EVD_HANDLE")]
pub struct Dispatcher {
    pub(crate) work_queues: WorkQueueTable,
    pub(crate) shared_queues: Vec<SharedReceiveQueue>,
    pub(crate) cq: CompletionQueue,
    pub(crate) events: Arc<EventQueue>,
    /// Events that have been gathered, and come before those in the CQ.
    pub(super) ready: VecDeque<Event>,
    /// The work queues whose connections have ended with requests outstanding.
    pub(super) flushing: Vec<usize>,
    /// Whether both of those are empty.
    pub(super) is_caught_up: bool,
    pub(super) suppressed: VecDeque<Completion>,
    pub(super) channel: CompletionChannel,
    pub(super) arming: Arming,
    pub(super) threshold: usize,
    pub(crate) adapter: Adapter,
}

/// Whether the device will announce a dispatcher's next completion.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Arming {
    Unarmed,
    Armed,
    /// The device is gone, which the connection manager's thread reports.
    Broken,
}

impl Adapter {
    /// Makes a dispatcher, for events of every sort, with this [`capacity`](Dispatcher::capacity).
    ///
    /// # Errors
    ///
    /// `INVALID_PARAMETER` for 0, or for more than [the adapter's limit](Self::attributes).
    #[doc(alias = "dat_evd_create", alias = "dapls_ib_cq_alloc")]
    pub fn create_dispatcher(&self, capacity: u32) -> Result<Dispatcher> {
        let context = &self.0.context;
        let channel = context.create_channel()?;
        let cq =
            context.create_cq_with(&CqOptions::new(check_capacity(capacity)?).channel(&channel))?;
        let events = Arc::new(EventQueue::new(cq.capacity())?);
        let subject = Subject::Dispatcher(DispatcherId(cq.id()));
        self.cm().lock()?.subjects.insert(cq.id(), subject);
        Ok(Dispatcher {
            work_queues: WorkQueueTable::default(),
            shared_queues: Vec::new(),
            cq,
            events,
            ready: VecDeque::new(),
            flushing: Vec::new(),
            is_caught_up: true,
            suppressed: VecDeque::new(),
            channel,
            arming: Arming::Unarmed,
            threshold: 1,
            adapter: self.clone(),
        })
    }

    /// Has its [`AsyncEvent`](crate::AsyncEvent)s go to `dispatcher` from now on. Until then, and
    /// while that is full, they are dropped.
    ///
    /// # Errors
    ///
    /// `INVALID_HANDLE` for another adapter's dispatcher.
    #[doc(alias = "dapls_ib_setup_async_callback")]
    pub fn report_to(&self, dispatcher: &Dispatcher) -> Result<()> {
        self.check_owns(dispatcher, ReturnSubtype::INVALID_HANDLE_EVD_ASYNC)?;
        self.cm().lock()?.async_events = Some(dispatcher.events.clone());
        Ok(())
    }

    pub(crate) fn check_owns(&self, dispatcher: &Dispatcher, role: ReturnSubtype) -> Result<()> {
        if Arc::ptr_eq(&self.0, &dispatcher.adapter.0) {
            return Ok(());
        }
        let text = "the dispatcher belongs to another adapter";
        Err(Error::new(ReturnType::INVALID_HANDLE, text).detailed(role))
    }
}

impl Dispatcher {
    /// What events and notifiers name it by.
    #[inline]
    pub fn id(&self) -> DispatcherId {
        DispatcherId(self.cq.id())
    }

    /// How many transfers may be outstanding on it, which may be more than was asked for. A post
    /// beyond that is refused, so no completion is ever lost.
    ///
    /// As many requests, asynchronous and software events may wait besides.
    #[doc(alias = "dat_evd_query")]
    pub fn capacity(&self) -> u32 {
        self.cq.capacity()
    }

    /// Changes the capacity, keeping the events and their order.
    ///
    /// # Errors
    ///
    /// `INVALID_PARAMETER` for 0, for fewer than the transfers outstanding, or for more than the
    /// adapter's limit. `MODEL_NOT_SUPPORTED` if the device resizes no CQ.
    #[doc(alias = "dat_evd_resize", alias = "dapls_ib_cq_resize")]
    pub fn resize(&mut self, capacity: u32) -> Result<()> {
        self.cq.resize(check_capacity(capacity)?)?;
        self.threshold = self.threshold.min(self.capacity() as usize);
        self.events.set_capacity(self.capacity())
    }

    /// A handle by which other threads wake it, or post events to it.
    pub fn waker(&self) -> Waker {
        Waker(self.events.clone())
    }
}

/// What is posted through the work queues at the index `wq`, which must include a send queue.
impl Dispatcher {
    #[inline(always)]
    pub(crate) fn send_queue(&mut self, wq: usize) -> (&mut SendQueue, &mut CompletionQueue) {
        let queue = self.work_queues.at(wq).send.as_mut();
        (queue.expect("an endpoint knows its send queue's index"), &mut self.cq)
    }

    /// Posts a write of no bytes, which needs no key and which the peer's program does not see.
    pub(crate) fn post_empty_write(&mut self, wq: usize, cookie: u64) -> Result<()> {
        let (queue, cq) = self.send_queue(wq);
        let nowhere = RemoteBuffer { address: 0, len: 0, rkey: 0 };
        Ok(queue.post(cq, Request::write(Buffer::default(), nowhere).tag(cookie))?)
    }

    /// Sets the latest request apart.
    pub(crate) fn mark_last(&mut self, wq: usize, special: Special) {
        self.work_queues.plain = None;
        let wq = self.work_queues.at(wq);
        wq.specials.push_back((wq.completed + wq.requests(&self.cq), special));
    }

    /// Sees to it that every request completes, since the last may be unsignalled, and says whether
    /// all have. If the queue is full, it takes another call.
    pub(crate) fn drain_requests(&mut self, index: usize) -> bool {
        let wq = self.work_queues.at(index);
        let outstanding = wq.requests(&self.cq);
        let last = wq.completed + outstanding;
        let is_closed = matches!(wq.specials.back(), Some((it, Special::Drain)) if *it == last);
        if outstanding > 0 && !is_closed && self.post_empty_write(index, 0).is_ok() {
            self.mark_last(index, Special::Drain);
        }
        outstanding == 0
    }
}

fn check_capacity(capacity: u32) -> Result<u32> {
    match capacity {
        0 => Err(Error::new(ReturnType::INVALID_PARAMETER, "a dispatcher's capacity cannot be 0")),
        _ => Ok(capacity),
    }
}

#[cold]
pub(crate) fn wrong_dispatcher(role: ReturnSubtype) -> Error {
    let text = "this is not the dispatcher that the queue completes on";
    Error::new(ReturnType::INVALID_HANDLE, text).detailed(role)
}

impl Drop for Dispatcher {
    fn drop(&mut self) {
        self.events.close();
        if let Ok(mut state) = self.adapter.cm().lock() {
            state.subjects.remove(&self.cq.id());
        }
    }
}
