//! Memory that peers reach only through windows.

use std::mem;
use std::ops::{Deref, Range};
use std::sync::{Arc, Mutex, PoisonError};

use super::exposed::nothing_to_open;
use super::grant::register_part;
use super::latch::Latch;
use crate::abi::{Access, MwType};
use crate::queue::{Attachment, Binder};
use crate::raw::{self, Operation};
use crate::{Buffer, Error, ErrorKind, Failure, QpControl, RemoteBuffer, RemoteWritable, Result};

/// Memory that peers reach only through a [`Window`], which a send queue opens and closes far
/// more cheaply than memory is registered.
///
/// It is a [`RemoteWritable`] whose own key opens nothing. Closing a window does not stop a write
/// that is under way, so it lends no `&[u8]` until its windows are dropped and it is [revoked](Self::revoke).
///
/// ```no_run
/// use ib_verbs::{Access, MwType};
/// use std::time::Duration;
///
/// # use ib_verbs::{Connection, ProtectionDomain, Result};
/// # fn serve(pd: ProtectionDomain, mut link: Connection) -> Result<()> {
/// let memory = pd.buffer(4096)?.expose_by_window()?;
/// let mut window = memory.window(MwType::TYPE_2)?;
///
/// let remote = link.send.bind(&mut window, 0..512, Access::REMOTE_WRITE, 0)?;
/// link.send.wait(Duration::from_secs(5))?.finish()?;
/// println!("the peer may now write to {remote}");
///
/// link.send.unbind(&mut window, 0)?;
/// link.send.wait(Duration::from_secs(5))?.finish()?;
/// let mut request = [0; 512];
/// memory.read_at(0, &mut request)?;
/// # Ok(()) }
/// ```
#[derive(Debug)]
pub struct WindowMemory(pub(super) Arc<RemoteWritable>);

impl Buffer {
    /// Lets windows be opened onto the buffer's bytes. It fails on a device whose
    /// [`max_mw`](crate::DeviceAttributes::max_mw) is 0.
    pub fn expose_by_window(self) -> Result<WindowMemory, Failure<Self>> {
        if self.has_windows() == Some(false) {
            let text = "the device has no memory windows";
            return Err(Error::new(ErrorKind::Unsupported, text).returning(self));
        }
        RemoteWritable::with_access(self, Access::MW_BIND).map(|it| WindowMemory(Arc::new(it)))
    }
}

impl WindowMemory {
    /// Makes a closed window onto this memory.
    ///
    /// One of type 1 serves every queue pair of the protection domain. One of type 2 serves only
    /// the queue pair that first binds it, and keeps that alive until it is dropped.
    #[doc(alias = "ibv_alloc_mw")]
    pub fn window(&self, kind: MwType) -> Result<Window> {
        let (raw, memory) = (closed_window(&self.0, kind)?, self.0.clone());
        let fragile = memory.pd()?.context().quirks().windows_are_fragile;
        Ok(Window { raw, memory, open: None, qp: None, fragile, replaced: Vec::new() })
    }

    /// Ends all access and returns the buffer, as [`RemoteWritable::revoke`] does. Its windows and
    /// grants must have been dropped.
    pub fn revoke(self) -> Result<Buffer, Failure<Self>> {
        let memory = Arc::try_unwrap(self.0).map_err(|memory| {
            let text = "there are still windows onto this memory; drop them first";
            Error::new(ErrorKind::Busy, text).returning(Self(memory))
        })?;
        memory.revoke().map_err(|failure| {
            let (error, memory) = failure.into_parts();
            error.returning(Self(Arc::new(memory)))
        })
    }
}

fn closed_window(memory: &Arc<RemoteWritable>, kind: MwType) -> Result<raw::MemoryWindow> {
    let window = raw::MemoryWindow::new(memory.pd()?, kind)?;
    window.object.keep(memory.clone());
    Ok(window)
}

impl Deref for WindowMemory {
    type Target = RemoteWritable;

    fn deref(&self) -> &RemoteWritable {
        &self.0
    }
}

/// A remote key to part of a [`WindowMemory`]. See [`SendQueue::bind`](crate::SendQueue::bind).
///
/// Each binding has a new key, and a key may come round again after 256. Dropping the window closes
/// it; a request for it that has yet to be carried out then fails, and its queue pair with it.
#[derive(Debug)]
#[doc(alias = "ibv_mw")]
pub struct Window {
    raw: raw::MemoryWindow,
    memory: Arc<RemoteWritable>,
    open: Option<RemoteBuffer>,
    /// The queue pair of a type 2 window, which a device will not destroy while that is bound.
    qp: Option<Arc<QpControl>>,
    /// Whether the device's [are](crate::provider::Quirks::windows_are_fragile). Then each request
    /// replaces `raw`, and its completion destroys the one before, which waits here until then.
    fragile: bool,
    replaced: Vec<Arc<Replaced>>,
}

type Replaced = Mutex<Option<raw::MemoryWindow>>;

impl Window {
    /// Its type.
    pub fn kind(&self) -> MwType {
        self.raw.kind()
    }

    /// What it opens once the requests posted so far have succeeded.
    pub fn remote(&self) -> Option<RemoteBuffer> {
        self.open
    }

    pub(crate) fn bind(
        &mut self,
        queue: &mut Binder<'_>,
        range: Range<usize>,
        access: Access,
    ) -> Result<RemoteBuffer> {
        self.check_owner(queue.qp())?;
        self.memory.check_opening(&range, access)?;
        if range.is_empty() {
            return Err(nothing_to_open());
        } else if self.kind() == MwType::TYPE_2 && self.open.is_some() {
            let text = "a type 2 window must be unbound before it is bound again";
            return Err(Error::new(ErrorKind::InvalidState, text));
        }
        let remote = self.rebind(range, access, queue)?;
        if self.kind() == MwType::TYPE_2 && (self.qp.is_none() || self.fragile) {
            self.raw.object.keep(queue.qp().clone());
            self.qp = Some(queue.qp().clone());
        }
        self.open = Some(remote);
        Ok(remote)
    }

    pub(crate) fn unbind(&mut self, queue: &mut Binder<'_>) -> Result<()> {
        self.check_owner(queue.qp())?;
        let Some(RemoteBuffer { rkey, .. }) = self.open else {
            return Err(Error::new(ErrorKind::InvalidState, "the window is not bound"));
        };
        match self.kind() {
            MwType::TYPE_1 => self.rebind(0..0, Access::empty(), queue).map(drop),
            // The peer may have invalidated it. Destroying it is safe whether it has or not.
            _ if self.fragile => {
                let (latch, next) = (Latch::new(queue.qp())?, self.successor()?);
                let id = queue.post(latch.operation())?;
                queue.attach(id, self.replace(next, latch));
                Ok(())
            }
            _ => queue.post(Operation::Invalidate { rkey }).map(drop),
        }?;
        self.open = None;
        Ok(())
    }

    /// The request outlives this call, and perhaps the window, but names both by key. Should the
    /// keys be used again, it can open only memory with `MW_BIND`, which lends no `&[u8]` either.
    fn rebind(
        &mut self,
        range: Range<usize>,
        access: Access,
        queue: &mut Binder<'_>,
    ) -> Result<RemoteBuffer> {
        let post = |queue: &mut Binder<'_>, binding: raw::Binding<'_>| -> Result<_> {
            let id = queue.post(Operation::Bind(&binding))?;
            binding.commit();
            Ok((id, binding.remote))
        };
        let (whole, len) = (self.memory.registration()?, range.len() as u64);
        if !self.fragile {
            return Ok(post(queue, self.raw.binding(whole, range.start as u64, len, access))?.1);
        }
        // A region of just the range gives the window its bounds.
        let part = (len > 0)
            .then(|| register_part(&self.memory, self.memory.pd()?, range, Access::MW_BIND));
        let (part, next) = (part.transpose()?, self.successor()?);
        if queue.may_retry()? {
            queue.check_room_for_two()?;
            let latch = Latch::new(queue.qp())?;
            let id = queue.post(latch.operation())?;
            queue.attach(id, Attachment::hiding(latch));
        }
        let (id, remote) =
            post(queue, next.binding(part.as_ref().unwrap_or(whole), 0, len, access))?;
        next.object.keep(part);
        queue.attach(id, self.replace(next, ()));
        Ok(remote)
    }

    fn successor(&self) -> Result<raw::MemoryWindow> {
        closed_window(&self.memory, self.kind())
    }

    /// Goes on with `next`. The attachment holds `kept`, and its release destroys the old window,
    /// unless dropping this one has.
    fn replace(&mut self, next: raw::MemoryWindow, kept: impl Send + Sync + 'static) -> Attachment {
        let old = Arc::new(Mutex::new(Some(mem::replace(&mut self.raw, next))));
        let weak = Arc::downgrade(&old);
        self.replaced.retain(|it| Arc::weak_count(it) > 0);
        self.replaced.push(old);
        Attachment::new(move || {
            drop(kept);
            let take =
                |old: Arc<Replaced>| old.lock().unwrap_or_else(PoisonError::into_inner).take();
            weak.upgrade().and_then(take).map_or(Ok(()), |mut old| old.object.destroy(""))
        })
    }

    fn check_owner(&self, qp: &Arc<QpControl>) -> Result<()> {
        if self.qp.as_ref().is_some_and(|own| !Arc::ptr_eq(own, qp)) {
            let text = "a type 2 window stays with the queue pair that first bound it";
            return Err(Error::invalid(text));
        }
        Ok(())
    }
}
