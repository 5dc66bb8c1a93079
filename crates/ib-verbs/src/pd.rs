//! Protection domains and address handles.

use std::num::NonZeroUsize;
use std::ptr::NonNull;
use std::sync::Arc;

use crate::object::Object;
use crate::provider::{Handle, ObjectKind};
use crate::queue::Cqs;
use crate::{
    Buffer, CompletionChannel, CompletionQueue, Connection, Context, Error, ErrorKind, Failure,
    Path, QpOptions, QueuePair, Result, SharedReceiveQueue,
};

/// A set of memory and queue pairs that may be used together.
#[derive(Clone, Debug)]
#[doc(alias = "ibv_pd")]
pub struct ProtectionDomain(pub(crate) Arc<Object>);

/// Tells protection domains apart, across devices too, while they live.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct PdId(NonZeroUsize);

impl PdId {
    /// The address of the domain's object, which is even.
    #[inline]
    pub(crate) fn get(self) -> usize {
        const { assert!(align_of::<Object>() > 1) };
        self.0.get()
    }
}

impl ProtectionDomain {
    pub(crate) fn new(context: &Context) -> Result<Self> {
        let handle = context.call("create a protection domain", |provider| provider.alloc_pd())?;
        Ok(Self(Arc::new(Object::new(context, ObjectKind::Pd, handle))))
    }

    /// The open device that this belongs to.
    pub fn context(&self) -> &Context {
        &self.0.context
    }

    /// Whether `other` is a clone of this.
    pub fn is(&self, other: &Self) -> bool {
        self.id() == other.id()
    }

    /// Allocates and registers `len` zeroed bytes, of the memory that the device moves best.
    ///
    /// Registering is slow, so do it once and [split](Buffer::split_off) the buffer, or use
    /// [`buffers`](Self::buffers).
    #[doc(alias = "ibv_reg_mr")]
    pub fn buffer(&self, len: usize) -> Result<Buffer> {
        Buffer::allocate(self, len)
    }

    /// Allocates `count` buffers of `len` bytes each, side by side in one registration.
    pub fn buffers(&self, count: usize, len: usize) -> Result<Vec<Buffer>> {
        let total = count.checked_mul(len).ok_or_else(|| {
            Error::out_of_bounds("{} buffers of {} bytes overflow the address space", count, len)
        })?;
        let mut buffers = Vec::new();
        let too_many = |_| {
            Error::with_numbers(
                ErrorKind::Exhausted,
                "there is no memory for {} buffers",
                [count as u64, 0],
            )
        };
        buffers.try_reserve_exact(count).map_err(too_many)?;
        let mut rest = self.buffer(total)?;
        for n in (0..count).rev() {
            buffers.push(rest.split_off(n * len)?);
        }
        buffers.reverse();
        Ok(buffers)
    }

    /// Registers the bytes of `memory` where they lie. [`Buffer::into_vec`] gives them back.
    pub fn register(&self, memory: Vec<u8>) -> Result<Buffer, Failure<Vec<u8>>> {
        Buffer::register(self, memory)
    }

    /// Makes a reliable or unreliable connection with completion queues of its own.
    ///
    /// Each queue has a [channel](CompletionQueue::channel) to itself. Beyond a context's first
    /// eight connections, a channel takes a file descriptor only once one is asked of it.
    pub fn create_connection(&self, options: &QpOptions) -> Result<Connection> {
        Connection::new(self, options, || self.context().create_light_channel())
    }

    /// Makes a connection whose completion queues both announce on `channel`, so that an event
    /// loop can watch many through one descriptor.
    pub fn create_connection_on(
        &self,
        options: &QpOptions,
        channel: &CompletionChannel,
    ) -> Result<Connection> {
        Connection::new(self, options, || Ok(channel.clone()))
    }

    /// Makes a queue pair whose sends and receives both complete on `cq`.
    ///
    /// It takes receives at once. A UD queue pair can send at once too; the others must
    /// [`connect`](crate::QpControl::connect) first.
    #[doc(alias = "ibv_create_qp")]
    pub fn create_qp(&self, options: &QpOptions, cq: &mut CompletionQueue) -> Result<QueuePair> {
        QueuePair::new(self, options, Cqs::One(cq), None)
    }

    /// Makes a queue pair whose sends and receives complete on different CQs.
    pub fn create_qp_on(
        &self,
        options: &QpOptions,
        send_cq: &mut CompletionQueue,
        recv_cq: &mut CompletionQueue,
    ) -> Result<QueuePair> {
        QueuePair::new(self, options, Cqs::Two(send_cq, recv_cq), None)
    }

    /// Makes a shared receive queue for `depth` receives of `max_sge` segments, all of which
    /// complete on `cq`.
    #[doc(alias = "ibv_create_srq")]
    pub fn create_srq(
        &self,
        depth: u32,
        max_sge: u32,
        cq: &mut CompletionQueue,
    ) -> Result<SharedReceiveQueue> {
        SharedReceiveQueue::new(self, depth, max_sge, cq)
    }

    /// Makes a handle for sending datagrams along `path`. See [`Context::path_to`].
    #[doc(alias = "ibv_create_ah")]
    pub fn create_ah(&self, path: &Path) -> Result<AddressHandle> {
        // SAFETY: the handle is this live protection domain's.
        let created = self.0.call("create an address handle", |provider, pd| unsafe {
            provider.create_ah(pd, path)
        });
        let handle = created.map_err(|error| self.context().explain_path(error, path))?;
        Ok(AddressHandle { object: self.child(ObjectKind::Ah, handle), pd: self.id() })
    }

    pub(crate) fn id(&self) -> PdId {
        PdId(NonNull::from(&*self.0).addr())
    }

    /// Owns a new object of this domain.
    pub(crate) fn child(&self, kind: ObjectKind, handle: Handle) -> Object {
        let object = Object::new(self.context(), kind, handle);
        object.keep(self.clone());
        object
    }
}

/// A destination for datagrams.
///
/// Keep it until the datagrams sent with it have completed: some devices fail them otherwise.
#[derive(Debug)]
#[doc(alias = "ibv_ah")]
pub struct AddressHandle {
    object: Object,
    pub(crate) pd: PdId,
}

impl AddressHandle {
    /// The provider's own name for it.
    #[inline]
    pub fn handle(&self) -> Handle {
        self.object.handle()
    }
}
