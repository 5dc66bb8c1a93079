//! Completion events: one channel for all the connections on a context.

use std::collections::HashMap;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU32};
use std::sync::{Arc, Mutex, Weak};
use std::task::{Wake, Waker};
use std::time::Duration;

use ib_sys::{Process, lock};
use ib_verbs::{CompletionChannel, CompletionQueue, Context, Notify, ObjectId, Result};

use super::id_state::IdState;
use super::reactor::{Reactor, Registration, Source};
use super::tasks::Tasks;

/// What a CQ is armed for.
const NOTHING: u8 = 0;
const SOLICITED: u8 = 1;
const NEXT: u8 = 2;

fn level(notify: Notify) -> u8 {
    if notify == Notify::Solicited { SOLICITED } else { NEXT }
}

/// How long after an event the watcher looks whether the queue pair has failed unannounced.
const FIRST_LOOK: Duration = Duration::from_millis(10);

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
        let (raw, context) = (context.create_private_channel()?, context.clone());
        let channel = Channel { raw, context, tasks: reactor.tasks.clone(), cqs: Mutex::default() };
        let channel = Arc::new(reactor.register(Arc::new(channel))?);
        channels.push(Arc::downgrade(&channel));
        Ok(channel)
    }
}

#[derive(Debug)]
pub(crate) struct Channel {
    pub(crate) raw: CompletionChannel,
    context: Context,
    tasks: Arc<Tasks>,
    cqs: Mutex<HashMap<ObjectId, Arc<CqState>>>,
}

impl Source for Channel {
    fn fd(&self) -> BorrowedFd<'_> {
        self.raw.as_fd()
    }

    /// An error means that the device is gone, which each of its ids hears for itself.
    fn read(&self) -> Result<()> {
        let cq = self.raw.next_event(Duration::ZERO)?;
        let Some(cq_state) = cq.and_then(|cq| lock(&self.cqs).get(&cq).cloned()) else {
            return Ok(());
        };
        // One who is woken polls, and so sees a failure without a command.
        if cq_state.armed.swap(NOTHING, SeqCst) != NEXT {
            cq_state.state.upgrade().inspect(|state| state.end_if_failed());
        }
        cq_state.look_while_unarmed(&self.tasks);
        cq_state.wake();
        Ok(())
    }
}

#[derive(Debug)]
struct CqState {
    /// It is cleared before the waker is taken, so a user who has left a waker and then finds
    /// [`NEXT`] here will be woken.
    armed: AtomicU8,
    /// No `AtomicWaker`, whose `register` may call the waker: a poller may hold a lock that it takes.
    waker: Mutex<Option<Waker>>,
    state: Weak<IdState>,
    /// Whether sends may be outstanding that nobody waits for.
    is_watched: AtomicBool,
    /// Counts each start of a task that looks for a failure, and its first look. So it is odd while
    /// a look is soon due, and a task that finds it changed has been replaced.
    looks: AtomicU32,
}

impl CqState {
    /// An event leaves the CQ unarmed, and only its user can arm it. Until then no failure is
    /// announced, so this looks for one, at intervals that double.
    fn look_while_unarmed(self: &Arc<Self>, tasks: &Arc<Tasks>) {
        if !self.is_watched.load(SeqCst) || self.looks.load(Relaxed) % 2 == 1 {
            return;
        }
        let own = self.looks.fetch_add(1, Relaxed).wrapping_add(2);
        let (this, timers) = (Arc::downgrade(self), tasks.clone());
        tasks.spawn(async move {
            let mut pause = FIRST_LOOK;
            timers.sleep(pause).await;
            this.upgrade().inspect(|it| it.looks.store(own, Relaxed));
            let current = || this.upgrade().filter(|it| it.looks.load(Relaxed) == own);
            // The user sets `armed` before it arms the CQ, so one look that finds it set is too few.
            let mut was_armed = false;
            while let Some(is_armed) = current().and_then(|it| it.look()) {
                if std::mem::replace(&mut was_armed, is_armed) && is_armed {
                    break;
                }
                pause = pause.saturating_mul(2);
                timers.sleep(pause).await;
            }
        });
    }

    /// Ends the connection if its queue pair has failed. While it needs watching, says whether the
    /// CQ is armed.
    fn look(&self) -> Option<bool> {
        let is_armed = self.armed.load(SeqCst) != NOTHING;
        let state = self.state.upgrade().filter(|_| self.is_watched.load(SeqCst))?;
        state.end_if_failed();
        state.ending().is_none().then_some(is_armed)
    }
}

impl Wake for CqState {
    fn wake(self: Arc<Self>) {
        let waker = lock(&self.waker).take();
        waker.into_iter().for_each(Waker::wake);
    }
}

/// Wakes the user of one CQ at a completion, by way of the manager's thread. It comes from
/// [`End::create_cq`](crate::link::End::create_cq).
///
/// To sleep: [`register`](Self::register), [`arm`](Self::arm), and poll the CQ once more.
#[derive(Debug)]
pub struct CqWaker {
    cq_state: Arc<CqState>,
    cq: ObjectId,
    channel: Arc<Registration<Channel>>,
    process: Process,
}

impl CqWaker {
    /// If the CQ is one connection's, the end of that `connection` wakes the user too.
    pub(crate) fn new(
        channel: &Arc<Registration<Channel>>,
        cq: &CompletionQueue,
        connection: Option<&Arc<IdState>>,
    ) -> Self {
        let (armed, (waker, is_watched, looks)) = (NOTHING.into(), Default::default());
        let state = connection.map(Arc::downgrade).unwrap_or_default();
        let cq_state = Arc::new(CqState { armed, waker, state, is_watched, looks });
        lock(&channel.source.cqs).insert(cq.id(), cq_state.clone());
        connection.inspect(|state| state.wake_at_end(cq_state.clone().into()));
        Self { cq_state, cq: cq.id(), channel: channel.clone(), process: Process::current() }
    }

    /// Leaves `waker` in place of the last. It is woken once.
    pub fn register(&self, waker: &Waker) {
        let earlier = lock(&self.cq_state.waker).replace(waker.clone());
        drop(earlier);
    }

    /// Has the next completion wake the waker, or the next that is solicited or a failure.
    ///
    /// # Errors
    ///
    /// As [`CompletionQueue::arm`], and `InvalidInput` for a CQ that is not on the manager's
    /// channel.
    #[doc(alias = "ibv_req_notify_cq")]
    pub fn arm(&self, cq: &CompletionQueue, notify: Notify) -> Result<()> {
        // A ConnectX would take the lesser request in place of the greater.
        if self.cq_state.armed.fetch_max(level(notify), SeqCst) >= level(notify) {
            return Ok(());
        }
        let armed = cq.arm_on(&self.channel.source.raw, notify);
        armed.inspect_err(|_| self.cq_state.armed.store(NOTHING, SeqCst))
    }

    /// Whether the waker is still to be woken for an [`arm`](Self::arm) that covers `notify`.
    #[inline]
    pub fn is_armed(&self, notify: Notify) -> bool {
        self.cq_state.armed.load(SeqCst) >= level(notify)
    }

    /// Has the watcher end the connection when a send fails, even if nobody polls. A send's
    /// completion counts as solicited only if it is a failure.
    #[inline(always)]
    pub(crate) fn watch_for_failure(&self, cq: &CompletionQueue) {
        #[cold]
        fn arm(waker: &CqWaker, cq: &CompletionQueue) {
            waker.cq_state.is_watched.store(true, SeqCst);
            // If the device has gone, the id hears of that.
            let _ = waker.arm(cq, Notify::Solicited);
        }
        if self.cq_state.armed.load(Relaxed) != SOLICITED {
            arm(self, cq);
        }
    }

    /// Says that no send is outstanding, until the next [`watch_for_failure`](Self::watch_for_failure).
    pub(crate) fn stop_watching(&self) {
        // That does nothing while the CQ is armed for a failure.
        if self.cq_state.armed.load(SeqCst) != SOLICITED {
            self.cq_state.is_watched.store(false, SeqCst);
        }
    }
}

impl Drop for CqWaker {
    fn drop(&mut self) {
        if self.process.is_current() {
            let cq_state = lock(&self.channel.source.cqs).remove(&self.cq);
            drop(cq_state);
        }
    }
}
