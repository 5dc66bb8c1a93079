//! How other threads reach a dispatcher.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use ib_verbs::ObjectId;

use crate::sys::{Bell, Lock};
use crate::{Error, Event, Failure, Result, ReturnType};

/// What a dispatcher is told. A number is that of a seat.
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
    Look,
}

#[derive(Debug)]
pub(crate) struct Inbox {
    /// A hint that there are notices. The lock does the ordering.
    has_mail: AtomicBool,
    /// Set before the bell rings, which is what orders it for a sleeper.
    woken: AtomicBool,
    pub(super) bell: Bell,
    mail: Lock<Mail>,
}

#[derive(Debug)]
struct Mail {
    notices: Vec<Notice>,
    /// How many events have been offered and not yet dequeued, and how many may be.
    offered: u32,
    capacity: u32,
    closed: bool,
}

impl Inbox {
    pub(super) fn new(capacity: u32) -> Result<Self> {
        let mail = Lock::new(Mail { notices: Vec::new(), offered: 0, capacity, closed: false });
        Ok(Self { has_mail: false.into(), woken: false.into(), bell: Bell::new()?, mail })
    }

    pub(crate) fn post(&self, notice: Notice) {
        if let Ok(mut mail) = self.mail.lock() {
            self.push(&mut mail, notice);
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
        let error = match self.mail.lock() {
            Ok(mail) if mail.closed => {
                Error::new(ReturnType::INVALID_HANDLE, "the dispatcher has been dropped")
            }
            Ok(mail) if mail.offered >= mail.capacity => {
                let text = "the dispatcher is full at {} events; dequeue some first";
                Error::with_numbers(ReturnType::QUEUE_FULL, text, [mail.capacity.into(), 0])
            }
            Ok(mut mail) => {
                mail.offered += 1;
                self.push(&mut mail, Notice::Event(wrap(value)));
                return Ok(());
            }
            Err(error) => error,
        };
        Err(error.returning(value))
    }

    fn push(&self, mail: &mut Mail, notice: Notice) {
        if !mail.closed {
            mail.notices.push(notice);
            self.has_mail.store(true, Relaxed);
            self.bell.ring();
        }
    }

    #[inline(always)]
    pub(super) fn has_mail(&self) -> bool {
        self.has_mail.load(Relaxed)
    }

    pub(super) fn take(&self) -> Result<Vec<Notice>> {
        if !self.has_mail() {
            return Ok(Vec::new());
        }
        let mut mail = self.mail.lock()?;
        self.has_mail.store(false, Relaxed);
        Ok(mem::take(&mut mail.notices))
    }

    /// Frees the place that `event` took, if it was offered.
    pub(super) fn release(&self, event: &Event) {
        if !matches!(event, Event::Completion(_) | Event::Connection(_))
            && let Ok(mut mail) = self.mail.lock()
        {
            mail.offered -= 1;
        }
    }

    pub(super) fn set_capacity(&self, capacity: u32) -> Result<()> {
        self.mail.lock().map(|mut mail| mail.capacity = capacity)
    }

    /// Drops what waits, and all that comes.
    pub(super) fn close(&self) {
        let notices = self.mail.lock().map(|mut mail| {
            mail.closed = true;
            mem::take(&mut mail.notices)
        });
        drop(notices);
    }

    /// Whether it has been woken since the last call.
    pub(super) fn take_wake(&self) -> bool {
        self.woken.load(Relaxed) && self.woken.swap(false, Relaxed)
    }
}

/// Reaches a [`Dispatcher`](crate::Dispatcher) from any thread.
#[derive(Clone, Debug)]
pub struct Waker(pub(super) Arc<Inbox>);

impl Waker {
    /// Ends the wait on the dispatcher, or on its [`Notifier`](crate::Notifier), with
    /// `INTERRUPTED_CALL`. If none is under way, it ends the next that has to wait.
    #[doc(alias = "dat_evd_set_unwaitable")]
    pub fn wake(&self) {
        if let Ok(_mail) = self.0.mail.lock() {
            self.0.woken.store(true, Relaxed);
            self.0.bell.ring();
        }
    }

    /// Queues an [`Event::Software`], or fails with `QUEUE_FULL`.
    #[doc(alias = "dat_evd_post_se")]
    pub fn post(&self, number: u64) -> Result<()> {
        Ok(self.0.offer(number, Event::Software)?)
    }
}
