//! An open `ibv_context`, and its two kinds of event stream.

use std::ffi::{CStr, c_int};
use std::os::fd::{AsFd, BorrowedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::ptr::{self, NonNull};
use std::sync::{Arc, Mutex};
use std::{io, mem, slice};

use ib_provider::system::KernelDevice;
use ib_provider::{Error, ErrorKind, ObjectId, Result};
use ib_provider::{Events, Handle};
use ib_uverbs::abi::{AsyncEventDesc, Wc};

use crate::abi::prefix::{Context, Cq, Device, Qp};
use crate::abi::{AsyncEvent, CompChannel, ContextOps, Mw, MwBind, RecvWr, SendWr};
use crate::events::Sources;
use crate::library::{Library, created, status, unavailable};

/// A [`Handle`] of this provider is the library's pointer.
pub(crate) fn handle<T>(object: NonNull<T>) -> Handle {
    Handle(object.as_ptr().expose_provenance() as u64)
}

#[inline]
pub(crate) fn pointer<T>(handle: Handle) -> *mut T {
    ptr::with_exposed_provenance_mut(handle.0 as usize)
}

/// The devices that the library has a driver for.
pub(crate) struct DeviceList(&'static Library, NonNull<*mut Device>);

impl DeviceList {
    /// Calls `then` with the library's entry for `device`, which lives as long as the call.
    pub(crate) fn with<T>(
        device: &KernelDevice,
        then: impl FnOnce(&'static Library, *mut Device) -> Result<T>,
    ) -> Result<T> {
        let (list, entry) = Self::find(device)?;
        then(list.0, entry)
    }

    /// The library's entry for `device`, in a list that is never freed.
    pub(crate) fn leak(device: &KernelDevice) -> Result<*mut Device> {
        let (list, entry) = Self::find(device)?;
        std::mem::forget(list);
        Ok(entry)
    }

    fn find(device: &KernelDevice) -> Result<(Self, *mut Device)> {
        // The library keeps a renamed device's old name, but the file's name never changes.
        let file = device.file()?.path().file_name().unwrap_or_default();
        let (library, mut count) = (Library::get()?, 0);
        // SAFETY: the count is ours to be written.
        let list = Self(library, created(|| unsafe { (library.ibv_get_device_list)(&mut count) })?);
        // SAFETY: the list has that many entries, which stay valid until it is dropped.
        let entries = unsafe { slice::from_raw_parts(list.1.as_ptr(), count as usize) };
        let found = entries.iter().find(|&&entry| {
            // SAFETY: as above.
            let name = unsafe { (*entry).dev_name };
            CStr::from_bytes_until_nul(&name).is_ok_and(|name| name.to_bytes() == file.as_bytes())
        });
        let found = found.ok_or_else(|| {
            unavailable(format!(
                "libibverbs has no driver for {} ({:?}); install ibverbs-providers, or the \
                 vendor's own package",
                device.name(),
                device.driver()
            ))
        })?;
        Ok((list, *found))
    }
}

impl Drop for DeviceList {
    fn drop(&mut self) {
        // SAFETY: the list came from the library, and is freed once.
        unsafe { (self.0.ibv_free_device_list)(self.1.as_ptr()) }
    }
}

/// Its first argument is the queue pair or the SRQ.
pub(crate) type Post<W> = unsafe extern "C" fn(*mut std::ffi::c_void, *mut W, *mut *mut W) -> c_int;
pub(crate) type Poll = unsafe extern "C" fn(*mut Cq, c_int, *mut Wc) -> c_int;
pub(crate) type Bind = unsafe extern "C" fn(*mut Qp, *mut Mw, *mut MwBind) -> c_int;

macro_rules! operations {
    ($($name:ident: $ty:ty,)*) => {
        /// The driver's functions, which the header calls inline. It sets them before the open
        /// returns.
        #[derive(Clone, Copy)]
        pub(crate) struct Operations {
            $(pub(crate) $name: $ty,)*
        }

        impl Operations {
            /// The library fills what a driver lacks with functions that fail, so none is null.
            unsafe fn read(table: &ContextOps) -> Result<Self> {
                let function = |address| {
                    let missing = || Error::new(ErrorKind::Protocol, "libibverbs left a verb out");
                    NonNull::new(ptr::with_exposed_provenance_mut(address)).ok_or_else(missing)
                };
                // SAFETY: the caller's table is a live context's, whose members have these types.
                unsafe {
                    Ok(Self {
                        $($name: mem::transmute::<NonNull<()>, $ty>(function(table.$name)?),)*
                    })
                }
            }
        }
    };
}

operations! {
    alloc_mw: unsafe extern "C" fn(*mut std::ffi::c_void, u32) -> *mut Mw,
    bind_mw: Bind,
    dealloc_mw: unsafe extern "C" fn(*mut Mw) -> c_int,
    poll_cq: Poll,
    req_notify_cq: unsafe extern "C" fn(*mut Cq, c_int) -> c_int,
    post_srq_recv: Post<RecvWr>,
    post_send: Post<SendWr>,
    post_recv: Post<RecvWr>,
}

/// Owns or borrows a context.
pub(crate) struct Opened {
    pub(crate) library: &'static Library,
    pub(crate) operations: Operations,
    pub(crate) command_fd: RawFd,
    pub(crate) vectors: u32,
    pub(crate) sources: Sources,
    event_fd: RawFd,
    context: Handle,
    /// What keeps a borrowed context open. The mutex only makes it `Sync`.
    owner: Option<Mutex<Box<dyn Send>>>,
}

impl Opened {
    pub(crate) fn new(device: &KernelDevice) -> Result<Arc<Self>> {
        DeviceList::with(device, |library, entry| {
            // SAFETY: the entry is live, and the new context is closed here only if nothing has it.
            let opened = unsafe {
                let context = created(|| (library.ibv_open_device)(entry))
                    // The file's own error says more than an errno.
                    .map_err(|error| {
                        device.file().and_then(|it| Ok(it.open()?)).err().unwrap_or(error)
                    })?;
                Self::of(library, context, None)
                    .inspect_err(|_| _ = (library.ibv_close_device)(context.as_ptr()))?
            };
            set_nonblocking(opened.event_fd).map(|()| opened)
        })
    }

    /// With an `owner`, it changes nothing about the context and never closes it.
    ///
    /// # Safety
    ///
    /// The context must be this library's, and open for as long as the result lives.
    pub(crate) unsafe fn of(
        library: &'static Library,
        context: NonNull<Context>,
        owner: Option<Box<dyn Send>>,
    ) -> Result<Arc<Self>> {
        // SAFETY: these members of a context are set as it is opened, and never change.
        let start = unsafe { context.read() };
        Ok(Arc::new(Self {
            library,
            // SAFETY: the table is this live context's.
            operations: unsafe { Operations::read(&start.ops) }?,
            command_fd: start.cmd_fd,
            vectors: start.num_comp_vectors as u32,
            sources: Sources::default(),
            event_fd: start.async_fd,
            context: handle(context),
            owner: owner.map(Mutex::new),
        }))
    }

    pub(crate) fn context(&self) -> *mut Context {
        pointer(self.context)
    }
}

impl Drop for Opened {
    fn drop(&mut self) {
        if self.owner.is_none() {
            // SAFETY: every object keeps the provider, and every channel keeps this, so none of
            // ours is left. C code that was lent the context must have done with it.
            unsafe { (self.library.ibv_close_device)(self.context()) };
        }
    }
}

fn set_nonblocking(fd: RawFd) -> Result<()> {
    // SAFETY: the call takes no pointer.
    match unsafe { libc::fcntl(fd, libc::F_SETFL, libc::O_NONBLOCK) } {
        -1 => Err(io::Error::last_os_error().into()),
        _ => Ok(()),
    }
}

/// Whether a read of a non-blocking stream gave an event.
fn arrived(code: c_int) -> Result<bool> {
    match status(code) {
        Err(error) if error.errno() == Some(libc::EAGAIN) => Ok(false),
        other => other.map(|()| true),
    }
}

impl AsFd for Opened {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the context keeps it open.
        unsafe { BorrowedFd::borrow_raw(self.event_fd) }
    }
}

impl Events<AsyncEventDesc> for Opened {
    fn next(&self) -> Result<Option<AsyncEventDesc>> {
        if self.owner.is_some() {
            let text = "the program that lent this context reads its events; have it pass them to \
                        `Context::ibv_event`";
            return Err(unavailable(text.into()));
        }
        let mut event = AsyncEvent::default();
        // SAFETY: the context is open, and the event is ours to be written.
        if !arrived(unsafe { (self.library.ibv_get_async_event)(self.context(), &mut event) })? {
            return Ok(None);
        }
        let described = self.sources.describe(&event);
        // SAFETY: the event has just been read. Destroying its object waits for this.
        unsafe { (self.library.ibv_ack_async_event)(&mut event) };
        Ok(Some(described))
    }
}

/// Owns a completion channel.
pub(crate) struct Channel {
    pub(crate) handle: Handle,
    fd: RawFd,
    opened: Arc<Opened>,
}

impl Channel {
    pub(crate) fn new(opened: &Arc<Opened>) -> Result<Self> {
        // SAFETY: the context is open.
        let channel =
            created(|| unsafe { (opened.library.ibv_create_comp_channel)(opened.context()) })?;
        let channel = Self {
            handle: handle(channel),
            // SAFETY: the channel has just been made.
            fd: unsafe { channel.read() }.fd,
            opened: opened.clone(),
        };
        set_nonblocking(channel.fd).map(|()| channel)
    }
}

impl Drop for Channel {
    fn drop(&mut self) {
        let channel = pointer::<CompChannel>(self.handle);
        // SAFETY: the channel is live. The library refuses if a CQ still uses it.
        unsafe { (self.opened.library.ibv_destroy_comp_channel)(channel) };
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the channel keeps it open.
        unsafe { BorrowedFd::borrow_raw(self.fd) }
    }
}

impl Events<ObjectId> for Channel {
    fn next(&self) -> Result<Option<ObjectId>> {
        let (library, mut cq, mut id) = (self.opened.library, ptr::null_mut(), ptr::null_mut());
        // SAFETY: the channel is live, and so is the CQ until its event is acknowledged.
        unsafe {
            if !arrived((library.ibv_get_cq_event)(pointer(self.handle), &mut cq, &mut id))? {
                return Ok(None);
            }
            (library.ibv_ack_cq_events)(cq, 1);
        }
        Ok(Some(ObjectId(id.addr() as u64)))
    }
}
