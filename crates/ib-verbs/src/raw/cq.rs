//! Completion queues that report ids.

use std::sync::Arc;
use std::time::Duration;

use ib_provider::{ArmCq, CqSpec, NewCq, ObjectKind, memlock};
use ib_sys::{Process, trace};

use super::CqEnd;
use crate::abi::Wc;
use crate::object::Object;
use crate::{CompletionChannel, Context, Error, Notify, ObjectId, Result};

/// How to make a completion queue.
///
/// ```
/// let context = ib_soft::Fabric::private()?.device().open()?;
/// let options = ib_verbs::CqOptions::new(256).channel(&context.create_channel()?);
/// let cq = context.create_cq_with(&options)?;
/// assert!(cq.capacity() >= 256 && cq.channel().is_some());
/// # Ok::<(), ib_verbs::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
#[doc(alias = "ibv_cq_init_attr_ex")]
pub struct CqOptions {
    pub(crate) entries: u32,
    pub(crate) channel: Option<CompletionChannel>,
    vector: u32,
}

impl CqOptions {
    /// A queue for `entries` completions.
    pub fn new(entries: u32) -> Self {
        Self { entries, channel: None, vector: 0 }
    }

    /// Announces completions on `channel`, so that a thread can sleep until one comes.
    pub fn channel(self, channel: &CompletionChannel) -> Self {
        Self { channel: Some(channel.clone()), ..self }
    }

    /// Chooses the interrupt vector, below [`Context::completion_vectors`]. The default is 0.
    pub fn vector(self, vector: u32) -> Self {
        Self { vector, ..self }
    }
}

/// A completion queue. It fails for good if more completions arrive than it holds.
///
/// The [module's example](super) polls one.
#[derive(Debug)]
#[doc(alias = "ibv_cq")]
pub struct CompletionQueue {
    /// The ends are declared before `object`, so that they are dropped first.
    pub(crate) end: CqEnd,
    arm: Box<dyn ArmCq>,
    pub(crate) process: Process,
    pub(crate) object: Arc<Object>,
    id: ObjectId,
    entries: u32,
}

impl CompletionQueue {
    /// Makes a completion queue.
    ///
    /// # Errors
    ///
    /// As [`Context::create_cq_with`].
    #[doc(alias = "ibv_create_cq")]
    pub fn new(context: &Context, options: &CqOptions) -> Result<Self> {
        let CqOptions { entries, ref channel, vector } = *options;
        let id = ObjectId::fresh();
        let created = context.call("create a CQ", |provider| {
            if channel.as_ref().is_some_and(|channel| !channel.context().is(context)) {
                return Err(Error::invalid("the channel belongs to another context"));
            }
            let channel = channel.as_ref().map(CompletionChannel::handle);
            // SAFETY: the channel, if any, is live and this provider's.
            unsafe { provider.create_cq(&CqSpec { id, entries, channel, vector }) }
        });
        let NewCq { handle, entries, end, arm } =
            created.map_err(|error| explain(context, error, entries, vector))?;
        let object = Object::new(context, ObjectKind::Cq, handle);
        object.keep(channel.as_ref().map(|channel| channel.attach(id)));
        trace!(DEBUG, object = ?object, id = id.0, entries = entries, "created a CQ");
        let end = CqEnd::new(end);
        Ok(Self { end, arm, process: context.process(), object: Arc::new(object), id, entries })
    }

    /// The id by which events name it.
    #[inline]
    pub fn id(&self) -> ObjectId {
        self.id
    }

    /// How many completions it holds, which may be more than was asked for.
    pub fn capacity(&self) -> u32 {
        self.entries
    }

    /// Moves completions to the front of `out`, and counts them.
    ///
    /// # Errors
    ///
    /// [`Forked`](crate::ErrorKind::Forked) in a forked child,
    /// [`Protocol`](crate::ErrorKind::Protocol) if the device has corrupted the ring, and whatever
    /// the provider's own poll gives. A failed request is no error: its status says so.
    #[inline]
    #[doc(alias = "ibv_poll_cq")]
    pub fn poll(&mut self, out: &mut [Wc]) -> Result<usize> {
        self.process.check()?;
        self.end.poll(out)
    }

    /// As [`CompletionQueue::timestamp`](crate::CompletionQueue::timestamp), for the last completion
    /// of the last poll.
    pub fn timestamp(&self) -> Option<Duration> {
        self.end.timestamp().filter(|_| self.process.is_current())
    }

    /// Asks for one announcement on the queue's channel. Completions already there raise none.
    ///
    /// # Errors
    ///
    /// As [any command](crate::Error#commands).
    #[doc(alias = "ibv_req_notify_cq")]
    pub fn arm(&self, notify: Notify) -> Result<()> {
        // SAFETY: the CQ is live.
        self.object.call("arm the CQ", |_, _| unsafe { self.arm.arm(notify) })
    }

    /// Changes the capacity, keeping the completions and their order.
    ///
    /// # Errors
    ///
    /// [`Unsupported`](crate::ErrorKind::Unsupported) if the driver cannot resize, and as
    /// [`Context::create_cq`].
    #[doc(alias = "ibv_resize_cq")]
    pub fn resize(&mut self, entries: u32) -> Result<()> {
        // SAFETY: the handle is this live CQ's, and so is the end.
        let resized = self.object.call("resize the CQ", |provider, cq| unsafe {
            self.end.with_any(|end| provider.resize_cq(cq, entries, end))
        });
        self.entries = resized.map_err(|error| explain(&self.object.context, error, entries, 0))?;
        Ok(())
    }
}

fn explain(context: &Context, error: Error, entries: u32, vector: u32) -> Error {
    if entries == 0 {
        return error.explained(crate::ErrorKind::InvalidInput, "it needs at least one entry");
    }
    let last_vector = context.completion_vectors().saturating_sub(1);
    let error = context.explain_sizes(error, |device| {
        [("the number of entries", entries, device.max_cqe), ("the vector", vector, last_vector)]
    });
    memlock::explain_queue(context.quirks(), error, entries.into())
}
