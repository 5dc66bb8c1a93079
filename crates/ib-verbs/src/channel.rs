//! Completion channels.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::Duration;

use ib_provider::dispatcher::{Dispatcher, Inbox};
use ib_provider::{Events, Handle};
use ib_sys::{Deadline, lock};

use crate::{Context, Error, ObjectId, Result};

/// How many of a context's connections' channels are the device's own. Those wake a sleeper
/// soonest, and need no thread.
const OWN_CHANNELS: usize = 16;
const CREATE: &str = "create a completion channel";

/// Where armed completion queues announce that they have a completion.
///
/// Its file descriptor is readable while an announcement is waiting, so any event loop can watch it.
///
/// ```
/// use ib_verbs::{CqOptions, Notify, QpOptions};
/// # let pd = ib_soft::Fabric::private()?.device().open()?.create_pd()?;
/// # let wait = std::time::Duration::from_secs(30);
/// let channel = pd.context().create_channel()?;
/// let mut cq = pd.context().create_cq_with(&CqOptions::new(16).channel(&channel))?;
/// let mut qp = pd.create_qp(&QpOptions::rc(), &mut cq)?;
/// qp.connect(&qp.address()?)?; // to itself
///
/// cq.arm(Notify::Next)?;
/// qp.recv.post(&mut cq, pd.buffer(64)?)?;
/// qp.send.post(&mut cq, pd.buffer(64)?)?;
/// assert_eq!(channel.next_event(wait)?, Some(cq.id()));
/// assert!(cq.poll()?.is_some());
/// # Ok::<(), ib_verbs::Error>(())
/// ```
#[derive(Clone, Debug)]
#[doc(alias = "ibv_comp_channel")]
pub struct CompletionChannel(pub(crate) Arc<OpenChannel>);

#[derive(Debug)]
pub(crate) struct OpenChannel {
    /// Always there until the drop.
    source: Option<Source>,
    /// Each CQ on the channel holds a clone, so its count tells whether one has it alone.
    pub(crate) users: Arc<()>,
    /// Whether its CQs withhold it from their users.
    pub(crate) is_private: bool,
    context: Context,
}

#[derive(Debug)]
enum Source {
    /// One of the device's channels.
    Device {
        handle: Handle,
        events: Box<dyn Events<ObjectId>>,
        /// Counts it among the context's own.
        _pooled: Option<Arc<()>>,
    },
    /// A share of one.
    Inbox(Arc<Dispatcher>, Arc<Inbox>),
}

impl Drop for OpenChannel {
    fn drop(&mut self) {
        if !self.context.process().is_current() {
            std::mem::forget(self.source.take());
        }
    }
}

impl Context {
    /// Makes a channel on which completion queues can announce completions.
    ///
    /// # Errors
    ///
    /// [`Exhausted`](crate::ErrorKind::Exhausted) (`EMFILE`) at the limit on descriptors,
    /// [`Busy`](crate::ErrorKind::Busy) for a context's second channel before uverbs ABI 3, and as
    /// [any command](crate::Error#commands).
    #[doc(alias = "ibv_create_comp_channel")]
    pub fn create_channel(&self) -> Result<CompletionChannel> {
        Ok(CompletionChannel::with(self, Source::of_device(self, None)?, false))
    }

    /// Makes a channel for a library that reads it on a thread of its own, and lends its CQs to
    /// others. Those CQs have no [`channel`](crate::CompletionQueue::channel) to show and refuse
    /// [`arm`](crate::CompletionQueue::arm), since their announcements would go to that thread.
    /// The holder arms them with [`arm_on`](crate::CompletionQueue::arm_on).
    ///
    /// # Errors
    ///
    /// As [`create_channel`](Self::create_channel).
    pub fn create_private_channel(&self) -> Result<CompletionChannel> {
        Ok(CompletionChannel::with(self, Source::of_device(self, None)?, true))
    }

    /// Makes a channel for one half of a connection.
    pub(crate) fn create_light_channel(&self) -> Result<CompletionChannel> {
        self.call(CREATE, |provider| {
            let pool = self.channels();
            let mut known = lock(&pool.dispatcher);
            if Arc::strong_count(&pool.own) <= OWN_CHANNELS {
                let source = Source::of_device(self, Some(pool.own.clone()))?;
                return Ok(CompletionChannel::with(self, source, false));
            }
            let start = || Dispatcher::start(provider.create_channel()?).map(Arc::new);
            let dispatcher = known.upgrade().map_or_else(start, Ok)?;
            *known = Arc::downgrade(&dispatcher);
            Ok(CompletionChannel::with(self, Source::Inbox(dispatcher, Arc::default()), false))
        })
    }
}

impl Source {
    fn of_device(context: &Context, _pooled: Option<Arc<()>>) -> Result<Self> {
        let (handle, events) = context.call(CREATE, |provider| provider.create_channel())?;
        Ok(Self::Device { handle, events, _pooled })
    }
}

impl CompletionChannel {
    fn with(context: &Context, source: Source, is_private: bool) -> Self {
        let (source, users, context) = (Some(source), Arc::default(), context.clone());
        Self(Arc::new(OpenChannel { source, users, is_private, context }))
    }

    /// Waits up to `timeout` for an announcement, and returns the id of its CQ. Arm that CQ again
    /// and then poll it until it is empty. Announcements need no acknowledgement.
    ///
    /// # Errors
    ///
    /// [`Forked`](crate::ErrorKind::Forked) in a forked child, and
    /// [`DeviceRemoved`](crate::ErrorKind::DeviceRemoved) if the device's removal has closed the
    /// channel. A timeout is no error, and gives `None`.
    #[doc(alias = "ibv_get_cq_event", alias = "ibv_ack_cq_events")]
    pub fn next_event(&self, timeout: Duration) -> Result<Option<ObjectId>> {
        const READ: &str = "read a completion event";
        match self.source() {
            Source::Device { events, .. } => {
                let next = || self.context().call(READ, |_| events.next());
                ib_sys::readable(events.as_fd(), Deadline::after(timeout), next)
            }
            Source::Inbox(dispatcher, inbox) => {
                self.context().process().check().map_err(|it| Error::from(it).during(READ))?;
                dispatcher.next(inbox, timeout)
            }
        }
    }

    pub(crate) fn context(&self) -> &Context {
        &self.0.context
    }

    /// The device's channel that a CQ on this one must announce on.
    pub(crate) fn handle(&self) -> Handle {
        match self.source() {
            Source::Device { handle, .. } => *handle,
            Source::Inbox(dispatcher, _) => dispatcher.handle(),
        }
    }

    /// Takes the announcements of a new CQ, which must keep the result until it is destroyed.
    pub(crate) fn attach(&self, cq: ObjectId) -> Subscription {
        if let Source::Inbox(dispatcher, inbox) = self.source() {
            dispatcher.route(cq, inbox);
        }
        Subscription { channel: self.clone(), cq, _user: self.0.users.clone() }
    }

    fn source(&self) -> &Source {
        self.0.source.as_ref().expect("the source is taken only by the drop")
    }
}

impl AsFd for CompletionChannel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        match self.source() {
            Source::Device { events, .. } => events.as_fd(),
            Source::Inbox(dispatcher, inbox) => dispatcher.fd(inbox),
        }
    }
}

/// A CQ's hold on its channel. A forked child never drops one, since it destroys no CQ.
pub(crate) struct Subscription {
    channel: CompletionChannel,
    cq: ObjectId,
    _user: Arc<()>,
}

impl Drop for Subscription {
    fn drop(&mut self) {
        if let Source::Inbox(dispatcher, _) = self.channel.source() {
            dispatcher.forget(self.cq);
        }
    }
}
