//! Any owner of bytes, held so that they stay in place.

use std::any::{Any, TypeId};
use std::fmt;
use std::mem::ManuallyDrop;
use std::ptr::NonNull;

use ib_sys::{Mapping, page_size};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::{Context, Result};

/// The most bytes that are copied, where a forked child is given registered pages only late.
const LONGEST_COPY: usize = 1 << 20;

/// A value that owns bytes, such as a `Box`, a `Bytes` or a memory map, and where those lie.
///
/// The value is asked for its bytes once, and is then neither moved nor touched. That is one long
/// borrow, so the bytes stay valid until this is dropped, whatever the value's type.
///
/// ```
/// let owner = ib_verbs::raw::Owner::mutable(vec![0.5f32; 4]);
/// assert_eq!(owner.size(), 16);
/// assert_eq!(owner.into_inner::<Vec<f32>>().unwrap(), [0.5; 4]);
/// ```
pub struct Owner {
    /// From a box. Moving a `Box` would assert that nothing borrows from it.
    value: NonNull<dyn Any + Send>,
    kind: TypeId,
    bytes: NonNull<[u8]>,
    is_mutable: bool,
    /// The memory that stands in for `bytes`.
    copy: Option<Mapping>,
}

// SAFETY: the value is `Send`, and the rest is a borrow of plain bytes.
unsafe impl Send for Owner {}
// SAFETY: a shared reference gives an address and a length, and does not reach the value.
unsafe impl Sync for Owner {}

impl Owner {
    /// Holds a value whose bytes may be read and written. Its elements may be any plain numbers.
    pub fn mutable<T, E>(value: T) -> Self
    where
        T: AsMut<[E]> + Send + 'static,
        E: FromBytes + IntoBytes,
    {
        let mut value = NonNull::from(Box::leak(Box::new(value)));
        // SAFETY: the pointer is new, and is not followed again while the borrow lasts.
        let bytes = unsafe { value.as_mut() }.as_mut().as_mut_bytes().into();
        Self { value, kind: TypeId::of::<T>(), bytes, is_mutable: true, copy: None }
    }

    /// Holds a value whose bytes may only be read.
    pub fn shared<T, E>(value: T) -> Self
    where
        T: AsRef<[E]> + Send + 'static,
        E: IntoBytes + Immutable,
    {
        let value = NonNull::from(Box::leak(Box::new(value)));
        // SAFETY: as in `mutable`.
        let bytes = unsafe { value.as_ref() }.as_ref().as_bytes().into();
        Self { value, kind: TypeId::of::<T>(), bytes, is_mutable: false, copy: None }
    }

    /// Prepares the bytes to be registered with `context`, which may move [`start`](Self::start).
    ///
    /// Before Linux 5.13, a forked child gets registered pages only after the C library has needed
    /// its own state, which may share a page with a small allocation. There a copy stands in for
    /// such bytes, and is copied back when the value is released.
    ///
    /// # Errors
    ///
    /// As [`Context::allocate`], where it makes a copy.
    pub fn prepare_for(&mut self, context: &Context) -> Result<()> {
        let is_small = (1..=LONGEST_COPY).contains(&self.size());
        let is_whole =
            [self.start().addr().get(), self.size()].map(|it| it % page_size()) == [0; 2];
        if is_small && !is_whole && self.copy.is_none() && !context.copies_on_fork() {
            let copy = context.allocate(self.size())?;
            // SAFETY: the new memory is as long as the bytes, which are readable.
            unsafe { copy.start().copy_from_nonoverlapping(self.bytes.cast(), self.size()) };
            self.copy = Some(copy);
        }
        Ok(())
    }

    /// The first byte. Only a [`mutable`](Self::mutable) value's may be written.
    pub fn start(&self) -> NonNull<u8> {
        self.copy.as_ref().map_or(self.bytes.cast(), Mapping::start)
    }

    /// The length in bytes.
    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    /// Whether the value is a `T`.
    pub fn is<T: Any>(&self) -> bool {
        self.kind == TypeId::of::<T>()
    }

    /// Gives the value back.
    ///
    /// # Errors
    ///
    /// The owner itself, if the value is of another type.
    #[allow(clippy::missing_panics_doc, reason = "the type is checked first")]
    pub fn into_inner<T: Any>(self) -> Result<T, Self> {
        if !self.is::<T>() {
            return Err(self);
        }
        // SAFETY: the owner is not dropped.
        let value = unsafe { ManuallyDrop::new(self).release() };
        Ok(*value.downcast().expect("the type has just been checked"))
    }

    /// # Safety
    ///
    /// The owner must not be used again.
    unsafe fn release(&mut self) -> Box<dyn Any + Send> {
        // SAFETY: a copy is as long as the bytes, which are written only if they were borrowed for
        // that. The borrow then ends, and the pointer came from a box.
        unsafe {
            if let Some(copy) = self.copy.take().filter(|_| self.is_mutable) {
                copy.start().copy_to_nonoverlapping(self.bytes.cast(), self.size());
            }
            Box::from_raw(self.value.as_ptr())
        }
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        // SAFETY: this is the last use.
        drop(unsafe { self.release() });
    }
}

impl fmt::Debug for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Owner({} bytes at {:p})", self.size(), self.start())
    }
}
