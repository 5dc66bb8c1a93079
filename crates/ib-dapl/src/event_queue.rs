//! How other threads reach a dispatcher.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use ib_verbs::ObjectId;
use nix::sys::eventfd::{EfdFlags, EventFd};

use crate::lock::Lock;
use crate::{Error, Event, Failure, Result, ReturnType};

/// What a dispatcher is told. A number is the index of its `WorkQueues`.
#[derive(Debug)]
pub(crate) enum Notice {
    Event(Event),
    Established(usize),
    /// The queue pair is flushing. The event is to follow its last completion.
    Ended(usize, Option<Event>),
    /// The endpoint is done with the queue pair, which has ended before.
    Dropped(usize),
    QueueDropped(ObjectId),
    /// A queue pair is gone, and so perhaps a shared queue, whose flushes the device does not announce.
    Poll,
}

/// The part of a dispatcher that other threads add to.
#[derive(Debug)]
pub(crate) struct EventQueue {
    /// A hint that there are notices. The lock does the ordering.
    has_notices: AtomicBool,
    /// Set before `wakeup` is written, which is what orders it for a sleeper.
    woken: AtomicBool,
    /// Readable from a notice or a wake until the sleeper reads it.
    pub(crate) wakeup: EventFd,
    pending: Lock<Notices>,
}

#[derive(Debug)]
struct Notices {
    notices: Vec<Notice>,
    /// How many events have been offered and not yet dequeued, and how many may be.
    offered: u32,
    capacity: u32,
    closed: bool,
}

impl EventQueue {
    pub(crate) fn new(capacity: u32) -> Result<Self> {
        let pending =
            Lock::new(Notices { notices: Vec::new(), offered: 0, capacity, closed: false });
        let wakeup = EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)
            .map_err(|it| ib_verbs::Error::from_errno(it as i32).during("create an eventfd"))?;
        Ok(Self { has_notices: false.into(), woken: false.into(), wakeup, pending })
    }

    pub(crate) fn post(&self, notice: Notice) {
        if let Ok(mut pending) = self.pending.lock() {
            self.push(&mut pending, notice);
        }
    }

    /// Posts a connection event. Each endpoint has few, so there is always room.
    pub(crate) fn deliver(&self, event: Event) {
        self.post(Notice::Event(event));
    }

    /// Posts the event that `wrap` makes of `value`, if there is room.
    pub(crate) fn offer<T>(
        &self,
        value: T,
        wrap: impl FnOnce(T) -> Event,
    ) -> Result<(), Failure<T>> {
        let error = match self.pending.lock() {
            Ok(pending) if pending.closed => {
                Error::new(ReturnType::INVALID_HANDLE, "the dispatcher has been dropped")
            }
            Ok(pending) if pending.offered >= pending.capacity => {
                let text = "the dispatcher is full at {} events; dequeue some first";
                Error::with_numbers(ReturnType::QUEUE_FULL, text, [pending.capacity.into(), 0])
            }
            Ok(mut pending) => {
                pending.offered += 1;
                self.push(&mut pending, Notice::Event(wrap(value)));
                return Ok(());
            }
            Err(error) => error,
        };
        Err(error.returning(value))
    }

    fn push(&self, pending: &mut Notices, notice: Notice) {
        if !pending.closed {
            pending.notices.push(notice);
            self.has_notices.store(true, Relaxed);
            let _ = self.wakeup.write(1);
        }
    }

    #[inline(always)]
    pub(crate) fn has_notices(&self) -> bool {
        self.has_notices.load(Relaxed)
    }

    pub(crate) fn take(&self) -> Result<Vec<Notice>> {
        if !self.has_notices() {
            return Ok(Vec::new());
        }
        let mut pending = self.pending.lock()?;
        self.has_notices.store(false, Relaxed);
        Ok(mem::take(&mut pending.notices))
    }

    /// Frees the place that `event` took, if it was offered.
    pub(crate) fn release(&self, event: &Event) {
        if !matches!(event, Event::Completion(_) | Event::Connection(_))
            && let Ok(mut pending) = self.pending.lock()
        {
            pending.offered -= 1;
        }
    }

    pub(crate) fn set_capacity(&self, capacity: u32) -> Result<()> {
        self.pending.lock().map(|mut pending| pending.capacity = capacity)
    }

    /// Drops what waits, and all that comes.
    pub(crate) fn close(&self) {
        let notices = self.pending.lock().map(|mut pending| {
            pending.closed = true;
            mem::take(&mut pending.notices)
        });
        drop(notices);
    }

    /// Whether it has been woken since the last call.
    pub(crate) fn take_wake(&self) -> bool {
        self.woken.load(Relaxed) && self.woken.swap(false, Relaxed)
    }
}

/// Reaches a [`Dispatcher`](crate::Dispatcher) from any thread.
#[derive(Clone, Debug)]
pub struct Waker(pub(crate) Arc<EventQueue>);

impl Waker {
    /// Ends the wait on the dispatcher, or on its [`Notifier`](crate::Notifier), with
    /// `INTERRUPTED_CALL`. If none is under way, it ends the next that has to wait.
    #[doc(alias = "dat_evd_set_unwaitable", alias = "dapls_ib_event_wakeup")]
    pub fn wake(&self) {
        if let Ok(_pending) = self.0.pending.lock() {
            self.0.woken.store(true, Relaxed);
            let _ = self.0.wakeup.write(1);
        }
    }

    /// Queues an [`Event::Software`].
    ///
    /// # Errors
    ///
    /// `QUEUE_FULL` if the dispatcher is full, and `INVALID_HANDLE` if it has been dropped.
    #[doc(alias = "dat_evd_post_se")]
    pub fn post(&self, number: u64) -> Result<()> {
        Ok(self.0.offer(number, Event::Software)?)
    }
}
