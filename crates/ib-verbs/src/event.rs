//! Asynchronous events and completion channels.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::Duration;

use crate::abi::{AsyncEventDesc, EventType};
use crate::dispatcher::{Dispatcher, Inbox};
use crate::provider::{Events, Handle};
use crate::sys::{self, Deadline};
use crate::{Context, Result};

/// Names a CQ, a queue pair or an SRQ in events. It is never reused, so an event that outlives its
/// object matches nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ObjectId(pub u64);

impl ObjectId {
    pub(crate) fn fresh() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        Self(NEXT.fetch_add(1, Relaxed))
    }
}

/// Something that happened to a device, a port or a queue outside any request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[doc(alias = "ibv_async_event")]
#[non_exhaustive]
pub struct Event {
    /// What happened.
    pub kind: EventType,
    /// What it happened to.
    pub source: EventSource,
}

/// What an [`Event`] happened to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum EventSource {
    /// The whole device.
    Device,
    /// The port with this number.
    Port(u8),
    /// The CQ, queue pair or SRQ with this id.
    Object(ObjectId),
}

impl Event {
    pub(crate) fn from_abi(event: AsyncEventDesc) -> Self {
        let source = match event.event_type {
            EventType::DEVICE_FATAL | EventType::DEVICE_SPEED_CHANGE => EventSource::Device,
            EventType::PORT_ACTIVE
            | EventType::PORT_ERR
            | EventType::LID_CHANGE
            | EventType::PKEY_CHANGE
            | EventType::SM_CHANGE
            | EventType::CLIENT_REREGISTER
            | EventType::GID_CHANGE => EventSource::Port(event.element as u8),
            _ => EventSource::Object(ObjectId(event.element)),
        };
        Self { kind: event.event_type, source }
    }
}

/// Where armed completion queues announce that they have a completion.
///
/// Its file descriptor is readable while an announcement is waiting, so any event loop can watch it.
#[derive(Clone, Debug)]
#[doc(alias = "ibv_comp_channel")]
pub struct CompletionChannel(pub(crate) Arc<OpenChannel>);

#[derive(Debug)]
pub(crate) struct OpenChannel {
    /// Always there until the drop.
    source: Option<Source>,
    /// Each CQ on the channel holds a clone, so its count tells whether one has it alone.
    pub(crate) users: Arc<()>,
    context: Context,
}

#[derive(Debug)]
enum Source {
    /// One of the device's channels.
    Device {
        handle: Handle,
        events: Box<dyn Events<ObjectId>>,
        /// Counts it in a [`ChannelPool`].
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

impl CompletionChannel {
    pub(crate) fn new(context: &Context) -> Result<Self> {
        Self::of_device(context, None)
    }

    fn of_device(context: &Context, _pooled: Option<Arc<()>>) -> Result<Self> {
        let (handle, events) =
            context.call("create a completion channel", |provider| provider.create_channel())?;
        Ok(Self::with(context, Source::Device { handle, events, _pooled }))
    }

    fn with(context: &Context, source: Source) -> Self {
        let (source, users, context) = (Some(source), Arc::default(), context.clone());
        Self(Arc::new(OpenChannel { source, users, context }))
    }

    /// Waits up to `timeout` for an announcement, and returns the id of its CQ. Arm that CQ again
    /// and then poll it until it is empty. Announcements need no acknowledgement.
    #[doc(alias = "ibv_get_cq_event")]
    pub fn next_event(&self, timeout: Duration) -> Result<Option<ObjectId>> {
        const READ: &str = "read a completion event";
        match self.source() {
            Source::Device { events, .. } => {
                let next = || self.context().call(READ, |_| events.next());
                sys::readable(events.as_fd(), Deadline::after(timeout), next)
            }
            Source::Inbox(dispatcher, inbox) => {
                self.context().process().check().map_err(|error| error.during(READ))?;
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
            Source::Inbox(dispatcher, _) => dispatcher.channel().handle(),
        }
    }

    /// Takes the announcements of a new CQ, which must keep the result until it is destroyed.
    pub(crate) fn attach(&self, cq: ObjectId) -> Attachment {
        if let Source::Inbox(dispatcher, inbox) = self.source() {
            dispatcher.route(cq, inbox);
        }
        Attachment { channel: self.clone(), cq, _user: self.0.users.clone() }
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
pub(crate) struct Attachment {
    channel: CompletionChannel,
    cq: ObjectId,
    _user: Arc<()>,
}

impl Drop for Attachment {
    fn drop(&mut self) {
        if let Source::Inbox(dispatcher, _) = self.channel.source() {
            dispatcher.forget(self.cq);
        }
    }
}

/// The channels of a context's connections, which take a bounded number of descriptors.
#[derive(Debug, Default)]
pub(crate) struct ChannelPool {
    /// Each live channel of the device's own holds a clone.
    own: Arc<()>,
    dispatcher: Mutex<Weak<Dispatcher>>,
}

impl ChannelPool {
    /// How many are the device's own. Those wake a sleeper soonest, and need no thread.
    const OWN: usize = 16;

    pub(crate) fn take(&self, context: &Context) -> Result<CompletionChannel> {
        let mut known = self.dispatcher.lock().unwrap_or_else(PoisonError::into_inner);
        if Arc::strong_count(&self.own) <= Self::OWN {
            return CompletionChannel::of_device(context, Some(self.own.clone()));
        }
        let dispatcher =
            known.upgrade().map_or_else(|| Dispatcher::start(context).map(Arc::new), Ok)?;
        *known = Arc::downgrade(&dispatcher);
        Ok(CompletionChannel::with(context, Source::Inbox(dispatcher, Arc::default())))
    }
}
