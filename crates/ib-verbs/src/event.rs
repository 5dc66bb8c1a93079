//! Asynchronous events and completion channels.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use crate::abi::{AsyncEventDesc, EventType};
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
            EventType::DEVICE_FATAL => EventSource::Device,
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
    events: Option<Box<dyn Events<ObjectId>>>,
    pub(crate) handle: Handle,
    /// Each CQ on the channel holds a clone, so its count tells whether one has it alone.
    pub(crate) users: Arc<()>,
    pub(crate) context: Context,
}

impl Drop for OpenChannel {
    fn drop(&mut self) {
        if !self.context.process().is_current() {
            std::mem::forget(self.events.take());
        }
    }
}

impl CompletionChannel {
    pub(crate) fn new(context: &Context) -> Result<Self> {
        let (handle, events) =
            context.call("create a completion channel", |provider| provider.create_channel())?;
        let (events, users, context) = (Some(events), Arc::default(), context.clone());
        Ok(Self(Arc::new(OpenChannel { events, handle, users, context })))
    }

    /// Waits up to `timeout` for an announcement, and returns the id of its CQ. Arm that CQ again
    /// and then poll it until it is empty. Announcements need no acknowledgement.
    #[doc(alias = "ibv_get_cq_event")]
    pub fn next_event(&self, timeout: Duration) -> Result<Option<ObjectId>> {
        let next = || self.0.context.call("read a completion event", |_| self.events().next());
        sys::readable(self.as_fd(), Deadline::after(timeout), next)
    }

    fn events(&self) -> &dyn Events<ObjectId> {
        self.0.events.as_deref().expect("the events are taken only by the drop")
    }
}

impl AsFd for CompletionChannel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.events().as_fd()
    }
}
