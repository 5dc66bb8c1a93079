//! A context that C code uses too. `ib-verbs` has these as `borrow_ibv` and `as_ibv` on its objects.
//!
//! A [`Handle`] of this provider is the library's own pointer.

use std::any::Any;
use std::ffi::c_void;
use std::ptr::NonNull;

use ib_provider::system::{KernelDevice, System};
use ib_provider::{
    Error, ErrorKind, Event, EventSource, Handle, NewMr, ObjectId, Provider, Result,
};

use crate::abi::prefix::Context;
use crate::abi::{AsyncEvent, Mr, Pd};
use crate::context::{DeviceList, Opened, pointer};
use crate::library::Library;
use crate::provider::{RdmaCore, new_mr};

/// The provider on a `struct ibv_context *` that the program has opened, and its device. It never
/// closes the context, and drops `owner` once it has made its last call on it.
///
/// # Errors
///
/// [`InvalidInput`](crate::ErrorKind::InvalidInput) for a null pointer.
/// [`NotFound`](crate::ErrorKind::NotFound) (`ENODEV`) for a context of another copy of libibverbs,
/// and if the device is gone. Otherwise as [`load`](crate::load).
///
/// # Safety
///
/// The context must be null or open in this process, and stay open until `owner` is dropped.
/// Whoever reads its asynchronous events must acknowledge them.
pub unsafe fn borrow(
    context: *mut c_void,
    owner: impl Send + 'static,
) -> Result<(KernelDevice, Box<dyn Provider>)> {
    let context = not_null(context.cast::<Context>(), "the ibv_context is null")?;
    // SAFETY: the context is open, and this member never changes.
    let entry = unsafe { (*context.as_ptr()).device };
    // The library keeps one entry for each device, however often it is asked for the list.
    let is_it = |device: &KernelDevice| {
        DeviceList::with(device, |_, listed| Ok(listed.addr() == entry)).unwrap_or(false)
    };
    let library = Library::get()?;
    let device = System::host().devices()?.into_iter().find(is_it).ok_or_else(|| {
        let text = "libibverbs.so.1 does not list the device of this ibv_context; either it has \
                    been removed, or the program has a libibverbs of its own, as when that is \
                    linked statically";
        Error::new(ErrorKind::NotFound, text).with_errno(libc::ENODEV)
    })?;
    // SAFETY: the contract is the same, and the context has just been shown to be this library's.
    let opened = unsafe { Opened::of(library, context, Some(Box::new(owner))) }?;
    Ok((device.clone(), Box::new(RdmaCore::new(opened, device)?)))
}

/// The library's `struct ibv_device *` for `device`, for C code to open.
///
/// It stays valid until the process ends, because each call leaks a list of the devices.
///
/// # Errors
///
/// As [`check`](crate::check).
#[doc(alias = "ibv_device")]
pub fn leak_device(device: &KernelDevice) -> Result<*mut c_void> {
    DeviceList::leak(device).map(<*mut _>::cast)
}

/// The `struct ibv_context *` of a `struct ibv_pd *`.
///
/// # Errors
///
/// [`InvalidInput`](crate::ErrorKind::InvalidInput) for a null pointer.
///
/// # Safety
///
/// `pd` must be null or live.
pub unsafe fn context_of_pd(pd: *mut c_void) -> Result<*mut c_void> {
    let pd = not_null(pd.cast::<Pd>(), "the ibv_pd is null")?;
    // SAFETY: it is live, and this member never changes.
    Ok(pointer(Handle(unsafe { (*pd.as_ptr()).context } as u64)))
}

fn not_null<T>(pointer: *mut T, text: &'static str) -> Result<NonNull<T>> {
    NonNull::new(pointer).ok_or_else(|| Error::invalid(text))
}

/// A provider that has been found to be this one.
///
/// ```
/// use ib_rdmacore::{shared::Shared, system::System};
///
/// for device in System::host().devices()? {
///     let Ok(provider) = ib_rdmacore::open(&device) else { continue };
///     let context = Shared::of(&*provider).unwrap().context();
///     assert!(!context.is_null()); // It is a `struct ibv_context *`, valid while `provider` lives.
/// }
/// # Ok::<(), ib_rdmacore::Error>(())
/// ```
#[derive(Clone, Copy)]
pub struct Shared<'a>(&'a Opened);

impl<'a> Shared<'a> {
    /// `provider`, if it is this one.
    pub fn of(provider: &'a dyn Provider) -> Option<Self> {
        (provider as &dyn Any).downcast_ref().map(|it: &RdmaCore| Self(&it.opened))
    }

    /// Its `struct ibv_context *`.
    pub fn context(self) -> *mut c_void {
        self.0.context().cast()
    }

    /// The `struct ibv_pd *`, the `struct ibv_mr *` or the like that one of its handles stands for.
    pub fn pointer(self, handle: Handle) -> *mut c_void {
        pointer(handle)
    }

    /// The handle for a `struct ibv_pd *` of the program's.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) for a null pointer, and for a domain of
    /// another context.
    ///
    /// # Safety
    ///
    /// `pd` must be null or live.
    pub unsafe fn pd(self, pd: *mut c_void) -> Result<Handle> {
        // SAFETY: the contract is the same.
        if unsafe { context_of_pd(pd) }? != self.context() {
            return Err(Error::invalid("the ibv_pd belongs to another ibv_context"));
        }
        Ok(Handle(pd.expose_provenance() as u64))
    }

    /// A `struct ibv_mr *` of the program's, with its `addr` and its `length`.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) for a null pointer, and for a region of
    /// another domain than `pd`.
    ///
    /// # Safety
    ///
    /// `mr` must be null or live, and not be registered again meanwhile.
    pub unsafe fn region(self, pd: Handle, mr: *mut c_void) -> Result<(NewMr, usize, usize)> {
        let mr = not_null(mr.cast::<Mr>(), "the ibv_mr is null")?;
        // SAFETY: it is live, and nothing changes it.
        let (Mr { pd: home, addr, length, .. }, region) = unsafe { (mr.read(), new_mr(mr)) };
        if Handle(home as u64) != pd {
            return Err(Error::invalid("the ibv_mr belongs to another ibv_pd"));
        }
        Ok((region, addr, length))
    }

    /// A `struct ibv_async_event` that the program has read, unless it is about an object that this
    /// provider has not made.
    ///
    /// # Safety
    ///
    /// `event` must be null, or point to an event that has not been acknowledged.
    pub unsafe fn event(self, event: *const c_void) -> Option<Event> {
        // SAFETY: the contract is the same.
        let event = unsafe { event.cast::<AsyncEvent>().as_ref() }?;
        let event = Event::from(self.0.sources.describe(event));
        (event.source != EventSource::Object(ObjectId::FOREIGN)).then_some(event)
    }
}

impl std::fmt::Debug for Shared<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Shared({:p})", self.context())
    }
}
