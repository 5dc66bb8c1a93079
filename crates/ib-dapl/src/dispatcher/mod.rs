//! Event dispatchers.

mod gather;
mod inbox;
mod notifier;
mod seat;
mod wait;

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use ib_verbs::{CompletionChannel, CompletionQueue, CqOptions, ObjectId};
use ib_verbs::{SharedReceiveQueue, WcStatus};

pub use self::inbox::Waker;
pub(crate) use self::inbox::{Inbox, Notice};
pub use self::notifier::Notifier;
use self::seat::Seats;
pub(crate) use self::seat::{Note, Seat};
use self::wait::Alarm;
use crate::{
    Adapter, Buffer, Completion, Error, Event, Result, ReturnSubtype, ReturnType, Subject,
};

/// Names a [`Dispatcher`]. It is never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DispatcherId(ObjectId);

/// A queue of [`Event`]s, which holds posted buffers until it gives them back.
///
/// Of one endpoint, it delivers `ESTABLISHED`, then the completions, and then the end of the
/// connection, as far as these go to it. A receive that completes before the connection is
/// established is held until then, whichever dispatcher hears of that.
///
/// Dropping it frees its buffers, once their endpoints are gone, and refuses its requests.
#[doc(alias = "DAT_EVD_HANDLE")]
pub struct Dispatcher {
    pub(crate) seats: Seats,
    pub(crate) shared_queues: Vec<SharedReceiveQueue>,
    pub(crate) cq: CompletionQueue,
    pub(crate) inbox: Arc<Inbox>,
    /// Events that have been gathered, and come before those in the CQ.
    ready: VecDeque<Event>,
    /// The seats whose connections have ended with requests outstanding.
    unsettled: Vec<usize>,
    /// Whether both of those are empty.
    is_calm: bool,
    suppressed: VecDeque<Completion>,
    channel: CompletionChannel,
    alarm: Alarm,
    threshold: usize,
    pub(crate) adapter: Adapter,
}

impl Dispatcher {
    pub(crate) fn new(adapter: &Adapter, capacity: u32) -> Result<Self> {
        let context = &adapter.0.context;
        let channel = context.create_channel()?;
        let cq =
            context.create_cq_with(&CqOptions::new(check_capacity(capacity)?).channel(&channel))?;
        let inbox = Arc::new(Inbox::new(cq.capacity())?);
        let subject = Subject::Dispatcher(DispatcherId(cq.id()));
        adapter.board().lock()?.subjects.insert(cq.id(), subject);
        Ok(Self {
            seats: Seats::default(),
            shared_queues: Vec::new(),
            cq,
            inbox,
            ready: VecDeque::new(),
            unsettled: Vec::new(),
            is_calm: true,
            suppressed: VecDeque::new(),
            channel,
            alarm: Alarm::Off,
            threshold: 1,
            adapter: adapter.clone(),
        })
    }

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

    /// Changes the capacity, keeping the events and their order. It cannot go below the number of
    /// transfers outstanding.
    #[doc(alias = "dat_evd_resize")]
    pub fn resize(&mut self, capacity: u32) -> Result<()> {
        self.cq.resize(check_capacity(capacity)?)?;
        self.threshold = self.threshold.min(self.capacity() as usize);
        self.inbox.set_capacity(self.capacity())
    }

    /// Takes the next event, if there is one.
    #[inline(always)]
    #[doc(alias = "dat_evd_dequeue")]
    pub fn dequeue(&mut self) -> Result<Option<Event>> {
        if self.is_calm && !self.inbox.has_mail() {
            let Some(it) = self.cq.poll()? else {
                return Ok(None);
            };
            let (qpn, mut completion) = (it.qp_number(), Completion::new(it));
            if completion.status == WcStatus::SUCCESS
                && let endpoint @ Some(_) = self.seats.plain(qpn)
            {
                completion.endpoint = endpoint;
                return Ok(Some(Event::Completion(completion)));
            }
            self.sort(qpn, completion);
        }
        // A place of its own for this result lets the usual one stay in registers.
        let mut next = None;
        self.dequeue_gathered(&mut next)?;
        Ok(next)
    }

    #[cold]
    #[inline(never)]
    fn dequeue_gathered(&mut self, next: &mut Option<Event>) -> Result<()> {
        if self.ready.is_empty() {
            self.gather()?;
        }
        *next = self.ready.pop_front().inspect(|event| self.inbox.release(event));
        self.update_calm();
        Ok(())
    }

    /// Counts the events that can be dequeued now, and takes none.
    pub fn peek(&mut self) -> Result<usize> {
        self.gather()?;
        Ok(self.ready.len())
    }

    /// Waits for the next event. `Duration::MAX` waits for ever. It polls for a moment and then
    /// sleeps.
    ///
    /// It fails with `TIMEOUT_EXPIRED`, or with `INTERRUPTED_CALL` if it is [woken](Waker::wake).
    /// Either way, whatever is posted stays posted.
    #[inline(always)]
    #[doc(alias = "dat_evd_wait")]
    pub fn wait(&mut self, timeout: Duration) -> Result<Event> {
        let mut waiting = wait::Waiting::new(timeout);
        loop {
            match self.dequeue()? {
                Some(event) => return Ok(event),
                None => waiting.pause(std::slice::from_mut(self))?,
            }
        }
    }

    /// Waits likewise until `threshold` events can be dequeued, and counts those that can.
    ///
    /// Any event but a successful completion ends the wait at once, since no more may follow it.
    pub fn wait_for(&mut self, threshold: usize, timeout: Duration) -> Result<usize> {
        self.check_threshold(threshold)?;
        self.wait_until(timeout, |this| this.has_reached(threshold))?;
        Ok(self.ready.len())
    }

    /// Sets the threshold at which a [`Notifier`] returns it, as for [`wait_for`](Self::wait_for).
    /// It is 1 at first.
    pub fn notify_after(&mut self, threshold: usize) -> Result<()> {
        self.check_threshold(threshold).map(|()| self.threshold = threshold)
    }

    /// A handle by which other threads wake it, or post events to it.
    pub fn waker(&self) -> Waker {
        Waker(self.inbox.clone())
    }

    /// Takes back the cookie and the buffer of the oldest transfer that has succeeded under
    /// [`SUPPRESS`](crate::CompletionFlags::SUPPRESS). They wait here until they are taken, unless
    /// there was no buffer.
    pub fn reclaim(&mut self) -> Result<Option<(u64, Buffer)>> {
        if self.suppressed.is_empty() {
            self.gather()?;
        }
        Ok(self.suppressed.pop_front().map(|it| (it.cookie(), it.buffer)))
    }

    fn has_reached(&mut self, threshold: usize) -> Result<bool> {
        Ok(self.peek()? >= threshold || !self.ready.iter().all(Event::is_routine))
    }

    fn check_threshold(&self, threshold: usize) -> Result<()> {
        if (1..=self.capacity() as usize).contains(&threshold) {
            return Ok(());
        }
        let text = "the threshold is {}, but must be from 1 to the capacity, {}";
        let numbers = [threshold as u64, self.capacity().into()];
        Err(Error::with_numbers(ReturnType::INVALID_PARAMETER, text, numbers))
    }

    fn update_calm(&mut self) {
        self.is_calm = self.ready.is_empty() && self.unsettled.is_empty();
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
        self.inbox.close();
        if let Ok(mut state) = self.adapter.board().lock() {
            state.subjects.remove(&self.cq.id());
        }
    }
}

impl fmt::Debug for Dispatcher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Dispatcher").field("cq", &self.cq).finish_non_exhaustive()
    }
}
