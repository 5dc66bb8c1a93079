//! The lifetime of a provider's object, which makes any drop order safe.

use std::any::Any;
use std::fmt;
use std::sync::{Mutex, PoisonError};

use crate::provider::{Handle, ObjectKind, Provider};
use crate::sys::Pinned;
use crate::{Context, Result};

/// Owns one handle, and whatever must outlive it: its parents, and memory that the device may use.
///
/// Those are dropped only once the provider has destroyed the object. Otherwise they leak.
pub(crate) struct Object {
    pub(crate) context: Context,
    kind: ObjectKind,
    handle: Handle,
    destroyed: bool,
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
            self.kept.lock().unwrap_or_else(PoisonError::into_inner).push(Box::new(value));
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
                provider.destroy(self.kind, handle)
            })?;
            (self.destroyed, self.pinned) = (true, None);
        }
        Ok(())
    }

    /// Lets the object go without another attempt to destroy it.
    pub(crate) fn leak(&mut self) {
        std::mem::forget((std::mem::take(&mut self.kept), self.context.clone()));
        self.destroyed = true;
    }
}

impl Drop for Object {
    fn drop(&mut self) {
        if self.destroy("").is_err() {
            self.leak();
        }
    }
}

impl fmt::Debug for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} {} of {}", self.kind, self.handle.0, self.context.device().name())
    }
}
