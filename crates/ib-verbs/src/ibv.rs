//! Sharing a context, a protection domain and registered memory with C code on libibverbs.
//!
//! `borrow_ibv` makes one of these objects of C's, and `as_ibv` gives C's pointer for one. They need
//! the provider `rdmacore`, and the pointers are `void *`, to be cast from and to any bindings.
//!
//! | C's | Borrow it as | Lend it from |
//! |---|---|---|
//! | `ibv_context` | [`Context::borrow_ibv`] | [`Context::as_ibv`] |
//! | `ibv_pd` | [`ProtectionDomain::borrow_ibv`], [`Context::borrow_ibv_pd`] | [`ProtectionDomain::as_ibv`] |
//! | `ibv_mr` | [`Buffer::borrow_ibv`](crate::Buffer::borrow_ibv), [`SharedBuffer::borrow_ibv`](crate::SharedBuffer::borrow_ibv), [`raw::MemoryRegion::borrow_ibv`] | `as_ibv` of those, and of exposed memory |
//!
//! ```no_run
//! use ib_verbs::ProtectionDomain;
//! use std::{ffi::c_void, sync::mpsc, time::Duration};
//!
//! /// # Safety
//! ///
//! /// `pd` is a live `struct ibv_pd *`, which is deallocated only if this returns `true`.
//! unsafe fn work_in(pd: *mut c_void) -> ib_verbs::Result<bool> {
//!     let (owner, returned) = mpsc::channel::<()>();
//!     // SAFETY: the caller keeps the domain unless the owner is seen to have been dropped.
//!     let pd = unsafe { ProtectionDomain::borrow_ibv(pd, owner) }?;
//!     let buffer = pd.buffer(4096)?;
//!     drop((buffer, pd));
//!     let waited = returned.recv_timeout(Duration::from_secs(5));
//!     Ok(waited == Err(mpsc::RecvTimeoutError::Disconnected))
//! }
//! ```
//!
//! # Lifetimes
//!
//! **Each side destroys what it has made, and nothing else.**
//!
//! A borrow takes an `owner`, which may be any value, and drops it after its last use of C's object
//! and before it lets go of that object's parents, so the owner's drop may destroy the object.
//! Until then C must keep the object alive, with whatever that is made on. That is later than the
//! drop of the Rust object where clones, buffers, queues or posted requests still need it, and the
//! connection manager's thread may be the one to drop it. If one of those leaks, `owner` is never
//! dropped. A borrow that fails drops it at once. For an object that is never destroyed, pass `()`.
//!
//! A pointer that is lent is valid while the object that it came from lives. Before that is dropped,
//! C must have destroyed all that it has made on it, and its requests on lent memory must have
//! completed.
//!
//! # Memory
//!
//! A protection domain has one set of keys. So a peer of any of its queue pairs, C's or these, can
//! reach whatever either side has exposed. C must neither post nor expose memory that it has not been
//! lent, and must not hand over a key that opens such memory, as an implicit on-demand region's does.
//!
//! # Asynchronous events
//!
//! A context has one stream of them, for both sides' objects. Nothing here reads it unasked.
//!
//! | The context is | They are read by | Terms |
//! |---|---|---|
//! | borrowed | C, if by anyone. [`Context::next_event`] fails, and `async_fd` stays as it is | C acknowledges each, since destroying its object waits for that. [`Context::ibv_event`] tells which are about Rust's objects |
//! | lent | either side, and each event goes to one. `async_fd` is non-blocking, and must stay so | `next_event` acknowledges those of C's objects too, and gives them [`ObjectId::FOREIGN`](crate::ObjectId::FOREIGN) |
//!
//! Rust's queue pairs and SRQs have a null `qp_context` or `srq_context`. The `cq_context` of its CQs
//! is a number, and no pointer. C must make no call on an object that it knows only from an event.
//! Completion channels are never shared.
//!
//! # Threads and forks
//!
//! Both sides may use a shared object from any threads at once, as libibverbs allows.
//!
//! Borrow only in the process that opened the context. In a forked child, borrowed objects give
//! [`Forked`](crate::ErrorKind::Forked) like any other, and their owners are never dropped. A borrow
//! does not call `ibv_fork_init`: before Linux 5.13, a C program that forks must have done so.

use std::ffi::c_void;
use std::sync::Arc;

use ib_provider::{Handle, ObjectKind};
use ib_rdmacore::shared::{self, Shared};
use ib_sys::trace;

use crate::context::trace_event;
use crate::object::Object;
use crate::{Context, Device, Error, ErrorKind, Event, ProtectionDomain, Result, raw};

impl Context {
    /// Works on a `struct ibv_context *` that C code has opened. It is never closed from here.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) for a null pointer.
    /// [`NotFound`](crate::ErrorKind::NotFound) (`ENODEV`) if the device is gone or the context is
    /// not from the system's `libibverbs.so.1`, as in a program that has linked that statically.
    /// [`Unsupported`](crate::ErrorKind::Unsupported) if that library cannot be loaded, or the
    /// adapter has no reliable connections.
    ///
    /// # Safety
    ///
    /// The context must be null or have been opened by this process, and stay open until `owner` is
    /// dropped. C must keep [the terms](crate::ibv).
    pub unsafe fn borrow_ibv(context: *mut c_void, owner: impl Send + 'static) -> Result<Self> {
        // SAFETY: the contract is the same.
        let borrowed = unsafe { shared::borrow(context, owner) };
        let (kernel, provider) = borrowed.map_err(|it| it.during("borrow the context"))?;
        let device = Device::of_kernel(&kernel, ib_rdmacore::NAME, ib_rdmacore::open);
        // Its file need not be within reach any more, but the adapter must suit.
        kernel.unfitness().cloned().map_or(Ok(()), Err)?;
        trace!(INFO, device = %device.name(), "borrowed a context");
        Ok(device.context_of(provider))
    }

    /// Works in a `struct ibv_pd *` that C code has made on this context, whether the context is
    /// borrowed or lent. It is never deallocated from here.
    ///
    /// Borrow a domain once and clone the result. Two borrows do not take each other's buffers.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) for a null pointer or a domain of another
    /// context, and as [`as_ibv`](Self::as_ibv).
    ///
    /// # Safety
    ///
    /// `pd` must be null or live, and stay so until `owner` is dropped. It must not be a parent
    /// domain, whose queues may have no locks or memory of the program's choosing. C must keep
    /// [the terms](crate::ibv).
    pub unsafe fn borrow_ibv_pd(
        &self,
        pd: *mut c_void,
        owner: impl Send + 'static,
    ) -> Result<ProtectionDomain> {
        // SAFETY: the contract is the same.
        let handle = self.share("borrow the protection domain", |it| unsafe { it.pd(pd) })?;
        let object = borrowed(Object::new(self, ObjectKind::Pd, handle));
        object.keep(owner);
        Ok(ProtectionDomain(Arc::new(object)))
    }

    /// Its `struct ibv_context *`, for C code to use on [the terms](crate::ibv).
    ///
    /// # Errors
    ///
    /// [`Unsupported`](crate::ErrorKind::Unsupported) unless the device was opened through the
    /// provider `rdmacore`, and [`Forked`](crate::ErrorKind::Forked) in a forked child.
    pub fn as_ibv(&self) -> Result<*mut c_void> {
        self.share("lend the context", |it| Ok(it.context()))
    }

    /// Takes in a `struct ibv_async_event` that C code has read from this context, and records it
    /// as [`next_event`](Self::next_event) would. C still acknowledges it.
    ///
    /// The result is `None` if the event is about an object that was not made through this context
    /// or a clone. One about a port or the device is for both sides.
    ///
    /// # Safety
    ///
    /// `event` must be null, or point to an event that has not been acknowledged.
    pub unsafe fn ibv_event(&self, event: *const c_void) -> Option<Event> {
        // SAFETY: the contract is the same.
        let event = self.share("", |it| Ok(unsafe { it.event(event) })).ok().flatten();
        event.inspect(|&event| trace_event(self.device(), event))
    }

    fn share<T>(
        &self,
        operation: &'static str,
        then: impl FnOnce(Shared<'_>) -> Result<T>,
    ) -> Result<T> {
        self.call(operation, |provider| {
            then(Shared::of(provider).ok_or_else(|| {
                let text = format!(
                    "{} is open through {}, which has no objects of libibverbs; open it with \
                     `Devices::system().through(\"rdmacore\")`",
                    self.device().name(),
                    self.device().provider()
                );
                Error::new(ErrorKind::Unsupported, text)
            })?)
        })
    }

    fn lend(&self, operation: &'static str, handle: Handle) -> Result<*mut c_void> {
        self.share(operation, |it| Ok(it.pointer(handle)))
    }
}

impl ProtectionDomain {
    /// Works in a `struct ibv_pd *` that C code has made, and borrows its context with it. For
    /// several domains whose queues share a CQ, see [`Context::borrow_ibv_pd`].
    ///
    /// # Errors
    ///
    /// As for [`Context::borrow_ibv`].
    ///
    /// # Safety
    ///
    /// As for [`Context::borrow_ibv`] and [`Context::borrow_ibv_pd`]. `owner` stands for both.
    pub unsafe fn borrow_ibv(pd: *mut c_void, owner: impl Send + 'static) -> Result<Self> {
        // SAFETY: the contract is the same. The domain keeps the context, and so `owner`.
        unsafe {
            let context = shared::context_of_pd(pd);
            let context = context.map_err(|it| it.during("borrow the protection domain"))?;
            Context::borrow_ibv(context, owner)?.borrow_ibv_pd(pd, ())
        }
    }

    /// Its `struct ibv_pd *`, for C code to use on [the terms](crate::ibv).
    ///
    /// # Errors
    ///
    /// As for [`Context::as_ibv`].
    pub fn as_ibv(&self) -> Result<*mut c_void> {
        self.context().lend("lend the protection domain", self.0.handle())
    }
}

impl raw::MemoryRegion {
    /// Names a `struct ibv_mr *` that C code has registered in `pd`, by its `addr`. One that has
    /// another `iova` needs that. Dropping or deregistering the result only drops `owner`.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) for a null pointer or a region of another
    /// protection domain, and as [`Context::as_ibv`].
    ///
    /// # Safety
    ///
    /// `mr` must be null or live, and stay registered as it is until `owner` is dropped.
    pub unsafe fn borrow_ibv(
        pd: &ProtectionDomain,
        mr: *mut c_void,
        iova: Option<u64>,
        owner: impl Send + 'static,
    ) -> Result<Self> {
        // SAFETY: the contract is the same.
        let find = |it: Shared<'_>| unsafe { it.region(pd.0.handle(), mr) };
        let (region, address, len) = pd.context().share("borrow the registration", find)?;
        let object = borrowed(pd.child(ObjectKind::Mr, region.handle));
        object.keep(owner);
        Ok(Self::of(object, region, iova.unwrap_or(address as u64), len))
    }

    /// Its `struct ibv_mr *`, for C code to use on [the terms](crate::ibv).
    ///
    /// # Errors
    ///
    /// As for [`Context::as_ibv`].
    pub fn as_ibv(&self) -> Result<*mut c_void> {
        self.object.context.lend("lend the registration", self.handle())
    }
}

fn borrowed(mut object: Object) -> Object {
    object.is_borrowed = true;
    trace!(DEBUG, object = ?object, "borrowed");
    object
}
