//! Memory windows, and the requests that open and close them.

mod fence;

use std::mem;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use ib_sys::lock;

use self::fence::Fence;
use crate::abi::{Access, MwType, QpState, QpType};
use crate::memory::{nothing_to_open, register_part};
use crate::raw::{self, Operation};
use crate::tracker::Attachment;
use crate::{Buffer, CompletionQueue, Error, ErrorKind, QpControl, RemoteBuffer, RemoteWritable};
use crate::{Request, Result, SendQueue, WindowMemory};

impl SendQueue {
    /// Posts a request that opens `window` onto `range` of its memory, and returns what a peer
    /// needs. A send posted after it may carry that. It completes with `tag` and an empty buffer.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) for a range that is empty or does not lie
    /// within, rights that are not remote ones, or a window of another protection domain or queue
    /// pair. [`InvalidState`](crate::ErrorKind::InvalidState) for a type 2 window that is bound
    /// already. Otherwise as [`post`](Self::post).
    #[doc(alias = "ibv_bind_mw")]
    pub fn bind(
        &mut self,
        cq: &mut CompletionQueue,
        window: &mut Window,
        range: Range<usize>,
        access: Access,
        tag: u64,
    ) -> Result<RemoteBuffer> {
        window.bind(&mut Binder { queue: self, cq, tag }, range, access)
    }

    /// Posts a request that closes `window`. Its key opens nothing once that has completed.
    ///
    /// # Errors
    ///
    /// [`InvalidState`](crate::ErrorKind::InvalidState) if it is not bound,
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) for a window of another protection domain
    /// or queue pair, and as [`post`](Self::post).
    #[doc(alias = "ibv_wr_local_inv")]
    pub fn unbind(
        &mut self,
        cq: &mut CompletionQueue,
        window: &mut Window,
        tag: u64,
    ) -> Result<()> {
        window.unbind(&mut Binder { queue: self, cq, tag })
    }
}

impl WindowMemory {
    /// Makes a closed window onto this memory.
    ///
    /// One of type 1 serves every queue pair of the protection domain. One of type 2 serves only
    /// the queue pair that first binds it, and keeps that alive until it is dropped.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) if the memory is empty, and as
    /// [`raw::MemoryWindow::new`].
    #[doc(alias = "ibv_alloc_mw")]
    pub fn window(&self, kind: MwType) -> Result<Window> {
        let (raw, memory) = (closed_window(&self.0, kind)?, self.0.clone());
        let fragile = memory.pd()?.context().quirks().windows_are_fragile;
        Ok(Window { raw, memory, open: None, qp: None, fragile, replaced: Vec::new() })
    }
}

fn closed_window(memory: &Arc<RemoteWritable>, kind: MwType) -> Result<raw::MemoryWindow> {
    let window = raw::MemoryWindow::new(memory.pd()?, kind)?;
    window.object.keep(memory.clone());
    Ok(window)
}

/// A remote key to part of a [`WindowMemory`]. The example there [binds](crate::SendQueue::bind)
/// one.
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
    /// Whether the device's [are](ib_provider::Quirks::windows_are_fragile). Then each request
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

    fn bind(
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

    fn unbind(&mut self, queue: &mut Binder<'_>) -> Result<()> {
        self.check_owner(queue.qp())?;
        let Some(RemoteBuffer { rkey, .. }) = self.open else {
            return Err(Error::new(ErrorKind::InvalidState, "the window is not bound"));
        };
        match self.kind() {
            MwType::TYPE_1 => self.rebind(0..0, Access::empty(), queue).map(drop),
            // The peer may have invalidated it. Destroying it is safe whether it has or not.
            _ if self.fragile => {
                let (fence, next) = (Fence::new(queue.qp())?, self.successor()?);
                queue.post(fence.operation())?;
                queue.attach(self.replace(next, fence));
                Ok(())
            }
            _ => queue.post(Operation::Invalidate { rkey }),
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
        let post = |queue: &mut Binder<'_>, window: &raw::MemoryWindow, binding: raw::Binding| {
            queue.post(Operation::Bind(&binding))?;
            window.commit(&binding);
            Ok::<_, Error>(binding.remote)
        };
        let (whole, len) = (self.memory.registration()?, range.len() as u64);
        if !self.fragile {
            return post(
                queue,
                &self.raw,
                self.raw.binding(whole, range.start as u64, len, access),
            );
        }
        // A region of just the range gives the window its bounds.
        let part = (len > 0)
            .then(|| register_part(&self.memory, self.memory.pd()?, range, Access::MW_BIND));
        let (part, next) = (part.transpose()?, self.successor()?);
        if queue.may_retry() {
            queue.cq.tracker.check_room_for_two(queue.queue.id)?;
            let fence = Fence::new(queue.qp())?;
            queue.post(fence.operation())?;
            queue.attach(Attachment::hiding(fence));
        }
        let remote =
            post(queue, &next, next.binding(part.as_ref().unwrap_or(whole), 0, len, access))?;
        next.object.keep(part);
        queue.attach(self.replace(next, ()));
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
            let take = |old: Arc<Replaced>| lock(&old).take();
            weak.upgrade().and_then(take).map_or(Ok(()), |mut old| old.object.destroy(""))
        })
    }

    fn check_owner(&self, qp: &Arc<QpControl>) -> Result<()> {
        if self.qp.as_ref().is_some_and(|own| !Arc::ptr_eq(own, qp)) {
            let text = "a type 2 window stays with the queue pair that first bound it";
            return Err(Error::invalid(text));
        } else if !self.memory.pd()?.is(qp.pd()) {
            return Err(Error::invalid("the window belongs to another protection domain"));
        }
        Ok(())
    }
}

/// The send queue on which a window is bound or unbound.
struct Binder<'a> {
    queue: &'a mut SendQueue,
    cq: &'a mut CompletionQueue,
    tag: u64,
}

impl Binder<'_> {
    fn qp(&self) -> &Arc<QpControl> {
        &self.queue.raw.control
    }

    /// Whether the device may yet send an earlier request again.
    fn may_retry(&self) -> bool {
        let active = self.qp().kind() == QpType::RC && self.qp().state.get() != QpState::ERR;
        active && self.queue.outstanding(self.cq) > 0
    }

    fn post(&mut self, operation: Operation<'_>) -> Result<()> {
        let mut request = Request::send(Buffer::default()).tag(self.tag);
        request.operation = operation;
        self.queue.post_unusual(self.cq, &mut [request])
    }

    /// Gives the last request what it must keep until it has ended.
    fn attach(&mut self, attachment: Attachment) {
        let newest = self.cq.tracker.newest(self.queue.id).expect("a request has just been posted");
        self.cq.tracker.attach(newest, attachment);
    }
}
