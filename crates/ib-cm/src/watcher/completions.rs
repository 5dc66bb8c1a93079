//! Completion events: one channel for all the connections on a context.

use std::collections::HashMap;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::{Arc, Mutex, Weak};
use std::task::{Wake, Waker};
use std::time::Duration;

use ib_sys::Process;
use ib_verbs::{CompletionChannel, CompletionQueue, Context, Notify, ObjectId, Result};

use super::mailbox::Mailbox;
use super::reactor::{Reactor, Registration, Source};
use crate::wait::lock;

/// What a CQ is armed for.
const NOTHING: u8 = 0;
const FAILURE: u8 = 1;
const NEXT: u8 = 2;

/// The channels that are in use. Each keeps its context open, so it goes with its last user.
#[derive(Debug, Default)]
pub(crate) struct Channels(Mutex<Vec<Weak<Registration<Channel>>>>);

impl Channels {
    pub(crate) fn of(
        &self,
        context: &Context,
        reactor: &Arc<Reactor>,
    ) -> Result<Arc<Registration<Channel>>> {
        let mut channels = lock(&self.0);
        channels.retain(|it| it.strong_count() > 0);
        let mut live = channels.iter().filter_map(Weak::upgrade);
        if let Some(channel) = live.find(|it| it.source.context.is(context)) {
            return Ok(channel);
        }
        let (raw, context) = (context.create_channel()?, context.clone());
        let channel = Channel { raw, context, sleepers: Mutex::default() };
        let channel = Arc::new(reactor.register(Arc::new(channel))?);
        channels.push(Arc::downgrade(&channel));
        Ok(channel)
    }
}

#[derive(Debug)]
pub(crate) struct Channel {
    pub(crate) raw: CompletionChannel,
    context: Context,
    sleepers: Mutex<HashMap<ObjectId, Arc<Sleeper>>>,
}

impl Source for Channel {
    fn fd(&self) -> BorrowedFd<'_> {
        self.raw.as_fd()
    }

    /// An error means that the device is gone, which each of its ids hears for itself.
    fn read(&self) -> Result<()> {
        let cq = self.raw.next_event(Duration::ZERO)?;
        let Some(sleeper) = cq.and_then(|cq| lock(&self.sleepers).get(&cq).cloned()) else {
            return Ok(());
        };
        // One who is woken polls, and so sees a failure without a command.
        if sleeper.armed.swap(NOTHING, SeqCst) == FAILURE {
            sleeper.mailbox.upgrade().inspect(|mailbox| mailbox.end_if_failed());
        }
        sleeper.wake();
        Ok(())
    }
}

#[derive(Debug)]
struct Sleeper {
    /// It is cleared before the waker is taken, so a user who has left a waker and then finds
    /// [`NEXT`] here will be woken.
    armed: AtomicU8,
    waker: Mutex<Option<Waker>>,
    mailbox: Weak<Mailbox>,
}

impl Wake for Sleeper {
    fn wake(self: Arc<Self>) {
        let waker = lock(&self.waker).take();
        waker.into_iter().for_each(Waker::wake);
    }
}

/// Wakes the user of one CQ, at a completion and at the end of its connection.
#[derive(Debug)]
pub(crate) struct CqWaker {
    sleeper: Arc<Sleeper>,
    cq: ObjectId,
    channel: Arc<Registration<Channel>>,
    process: Process,
}

impl CqWaker {
    pub(crate) fn new(
        channel: &Arc<Registration<Channel>>,
        cq: &CompletionQueue,
        mailbox: &Arc<Mailbox>,
    ) -> Self {
        let (armed, waker) = (NOTHING.into(), Mutex::default());
        let sleeper = Arc::new(Sleeper { armed, waker, mailbox: Arc::downgrade(mailbox) });
        lock(&channel.source.sleepers).insert(cq.id(), sleeper.clone());
        mailbox.wake_at_end(sleeper.clone().into());
        Self { sleeper, cq: cq.id(), channel: channel.clone(), process: Process::current() }
    }

    /// Leaves `waker` in place of the last.
    pub(crate) fn register(&self, waker: &Waker) {
        let earlier = lock(&self.sleeper.waker).replace(waker.clone());
        drop(earlier);
    }

    /// Has the next completion wake the waker.
    pub(crate) fn arm(&self, cq: &CompletionQueue) -> Result<()> {
        if self.sleeper.armed.swap(NEXT, SeqCst) == NEXT {
            return Ok(());
        }
        cq.arm(Notify::Next).inspect_err(|_| self.sleeper.armed.store(NOTHING, SeqCst))
    }

    /// Has the watcher end the connection when a send fails, even if nobody polls. A send's
    /// completion counts as solicited only if it is a failure.
    #[inline(always)]
    pub(crate) fn watch_for_failure(&self, cq: &CompletionQueue) {
        #[cold]
        fn arm(armed: &AtomicU8, cq: &CompletionQueue) {
            armed.store(FAILURE, SeqCst);
            // If the device has gone, the id hears of that.
            let _ = cq.arm(Notify::Solicited);
        }
        if self.sleeper.armed.load(Relaxed) == NOTHING {
            arm(&self.sleeper.armed, cq);
        }
    }
}

impl Drop for CqWaker {
    fn drop(&mut self) {
        if self.process.is_current() {
            let sleeper = lock(&self.channel.source.sleepers).remove(&self.cq);
            drop(sleeper);
        }
    }
}
