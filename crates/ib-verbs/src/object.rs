//! The lifetime of a provider's object, which makes any drop order safe.

use std::any::Any;
use std::mem::ManuallyDrop;
use std::sync::Mutex;
use std::time::Duration;
use std::{fmt, thread};

use ib_provider::{Handle, ObjectKind, Provider};
use ib_sys::{Pinned, lock, spawn_service, trace};

use crate::{Context, Error, ErrorKind, Result};

/// Owns one handle, and whatever must outlive it: its parents, and memory that the device may use.
///
/// Those are dropped only once the provider has destroyed the object: the latest first, and the
/// context last. So the owner of a borrowed object can destroy it while its parents live.
pub(crate) struct Object {
    pub(crate) context: Context,
    kind: ObjectKind,
    handle: Handle,
    destroyed: bool,
    /// Whether it is C code's, which destroys it once what this keeps has been dropped.
    pub(crate) is_borrowed: bool,
    /// A region's memory, where forks must be kept from it. Its owner may unmap it after `destroy`.
    pub(crate) pinned: Option<Pinned>,
    kept: Mutex<Vec<Box<dyn Any + Send>>>,
}

impl Object {
    /// `handle` must be new, of this kind, and from this context's provider.
    pub(crate) fn new(context: &Context, kind: ObjectKind, handle: Handle) -> Self {
        Self {
            context: context.clone(),
            kind,
            handle,
            destroyed: false,
            is_borrowed: false,
            pinned: None,
            kept: Mutex::default(),
        }
    }

    /// The handle, which is live for as long as `self` is borrowed.
    pub(crate) fn handle(&self) -> Handle {
        self.handle
    }

    /// Calls the provider with the handle.
    pub(crate) fn call<T>(
        &self,
        operation: &'static str,
        call: impl FnOnce(&dyn Provider, Handle) -> Result<T>,
    ) -> Result<T> {
        self.context.call(operation, |provider| call(provider, self.handle))
    }

    /// Holds `value` until the object has been destroyed.
    pub(crate) fn keep(&self, value: impl Any + Send) {
        if self.context.process().is_current() {
            lock(&self.kept).push(Box::new(value));
        } else {
            std::mem::forget(value);
        }
    }

    /// Destroys the object now. After a success it may only be dropped.
    pub(crate) fn destroy(&mut self, operation: &'static str) -> Result<()> {
        if !self.destroyed {
            // SAFETY: the handle is live, and any dependant would still be keeping this object,
            // which is borrowed uniquely.
            self.call(operation, |provider, handle| unsafe {
                if self.is_borrowed { Ok(()) } else { provider.destroy(self.kind, handle) }
            })?;
            (self.destroyed, self.pinned) = (true, None);
            match self.kind {
                _ if self.is_borrowed => trace!(DEBUG, object = ?self, "gave back"),
                ObjectKind::Mr => trace!(DEBUG, object = ?self, "deregistered memory"),
                _ => trace!(DEBUG, object = ?self, "destroyed"),
            }
        }
        Ok(())
    }

    /// Lets the object go after `destroy` has failed with `error`, with `memory` that it may use.
    ///
    /// A timeout may pass, as when a stopped peer continues or dies, so a thread goes on trying.
    /// After any other failure, the object and all that it keeps leak.
    pub(crate) fn abandon(&mut self, error: &Error, memory: impl Any + Send) {
        const PAUSE: Duration = Duration::from_millis(500);
        self.keep(memory);
        if self.context.process().is_current() {
            trace!(WARN, object = ?self, error = %error, "not destroyed; its memory is kept");
        }
        let mut rest = ManuallyDrop::new(Self::new(&self.context, self.kind, self.handle));
        (rest.pinned, rest.kept) = (self.pinned.take(), std::mem::take(&mut self.kept));
        self.destroyed = true;
        let may_pass = |error: &Error| error.kind() == ErrorKind::TimedOut;
        if may_pass(error) {
            let _ = spawn_service("ib-destroy", move || {
                while rest.destroy("").is_err_and(|error| may_pass(&error)) {
                    thread::sleep(PAUSE);
                }
                if rest.destroyed {
                    drop(ManuallyDrop::into_inner(rest));
                }
            });
        }
    }
}

impl Drop for Object {
    fn drop(&mut self) {
        if let Err(error) = self.destroy("") {
            return self.abandon(&error, ());
        }
        std::mem::take(&mut *lock(&self.kept)).into_iter().rev().for_each(drop);
    }
}

impl fmt::Debug for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} {} of {}", self.kind, self.handle.0, self.context.device().name())
    }
}
