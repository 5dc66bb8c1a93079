//! Registered memory that nothing writes, so that any number of requests may use it at once.

use std::fmt;
use std::ops::{Deref, RangeBounds};
use std::ptr::NonNull;
use std::sync::Arc;

use zerocopy::{Immutable, IntoBytes};

use super::MAX_MESSAGE;
use super::region::Region;
use crate::abi::{Access, Sge};
use crate::raw::Owner;
use crate::{Error, Failure, ProtectionDomain, Result};

/// Read-only registered memory, which many sends, writes and datagrams may carry at once.
///
/// It is made by [`ProtectionDomain::register_shared`], and dereferences to its bytes. A clone or a
/// [slice](Self::slice) shares the registration, and fits any queue of the same protection domain.
///
/// A request takes a clone and keeps it until it has ended. So the [`Buffer`](crate::Buffer) in its
/// completion is an empty one, as with inline data. Nothing can be received or read into these
/// bytes, and peers can only be [let read](Self::expose_readable) them.
///
/// ```
/// use ib_verbs::{QpOptions, Request};
/// # let patience = std::time::Duration::from_secs(30);
/// # let pd = ib_soft::Fabric::private()?.device().open()?.create_pd()?;
/// # let mut alice = pd.create_connection(&QpOptions::rc())?;
/// # let mut bob = pd.create_connection(&QpOptions::rc())?;
/// # alice.connect(&bob.address()?)?;
/// # bob.connect(&alice.address()?)?;
///
/// let text = pd.register_shared(bytes::Bytes::from("hello, world"))?;
/// bob.recv.post(pd.buffer(64)?)?;
/// bob.recv.post(pd.buffer(64)?)?;
/// alice.send.post(text.clone())?;
/// alice.send.post(Request::send(text.slice(7..)?).tag(1))?;
///
/// assert_eq!(bob.recv.wait(patience)?.finish()?[..], text[..]);
/// assert_eq!(&bob.recv.wait(patience)?.finish()?[..], b"world");
/// # Ok::<(), ib_verbs::Error>(())
/// ```
// One word, so that it fits a request where inline data would be. No bytes have no view.
#[derive(Clone, Default)]
pub struct SharedBuffer(Option<Arc<View>>);

/// At least one initialised byte. They lie within `region`, and nothing writes them while it lives.
struct View {
    region: Arc<Region>,
    bytes: NonNull<[u8]>,
}

// SAFETY: the pointer stands for a `&[u8]`, and the region is `Send` and `Sync`.
unsafe impl Send for View {}
// SAFETY: as for `Send`.
unsafe impl Sync for View {}

impl ProtectionDomain {
    /// Registers the bytes of `owner` where they lie, without the right to write them. That may be
    /// a `Bytes`, an `Arc<[u8]>`, a `&'static [u8]` or a file that is mapped read-only.
    ///
    /// The owner is dropped once no clone, slice or request uses its bytes, which may be in a poll.
    /// A panic in that drop aborts the process.
    ///
    /// # Errors
    ///
    /// As [`buffer`](Self::buffer), and [`InvalidInput`](crate::ErrorKind::InvalidInput) (`EFAULT`)
    /// for memory that the kernel will not pin. The failure hands `owner` back.
    #[doc(alias = "ibv_reg_mr")]
    pub fn register_shared<T, E>(&self, owner: T) -> Result<SharedBuffer, Failure<T>>
    where
        T: AsRef<[E]> + Send + 'static,
        E: IntoBytes + Immutable,
    {
        let owner = Owner::shared(owner);
        let len = owner.size();
        if len == 0 {
            return Ok(SharedBuffer::default());
        }
        // SAFETY: the access is empty.
        let (region, start) = unsafe { Region::register(self, owner, Access::empty()) }?;
        Ok(SharedBuffer::whole(region, start, len))
    }
}

impl SharedBuffer {
    /// The `len` bytes from `start` must be as a [`View`]'s.
    pub(super) fn whole(region: Region, start: NonNull<u8>, len: usize) -> Self {
        let bytes = NonNull::slice_from_raw_parts(start, len);
        Self(Some(Arc::new(View { region: Arc::new(region), bytes })))
    }

    /// Its region, unless it is empty.
    #[cfg(feature = "rdmacore")]
    pub(super) fn region(&self) -> Option<&Region> {
        self.0.as_ref().map(|view| &*view.region)
    }

    /// A part of it, under the same registration. It takes a small allocation, and copies nothing.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) if the range does not lie within.
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Result<Self> {
        let bounds = (range.start_bound().cloned(), range.end_bound().cloned());
        let outside = || {
            let text = "the range does not lie within the {} bytes that are shared";
            Error::out_of_bounds(text, self.len(), 0)
        };
        let part = self.get(bounds).ok_or_else(outside)?;
        let view = self.0.as_ref().filter(|_| !part.is_empty());
        Ok(Self(view.map(|it| Arc::new(View { region: it.region.clone(), bytes: part.into() }))))
    }

    /// Whether it belongs to `pd`. An empty one belongs to any.
    pub fn is_in(&self, pd: &ProtectionDomain) -> bool {
        self.place().is_none_or(|(own, _)| own.is(pd))
    }

    /// The protection domain and the first byte, unless it is empty.
    pub(crate) fn place(&self) -> Option<(&ProtectionDomain, NonNull<u8>)> {
        self.0.as_ref().map(|view| (&view.region.pd, view.bytes.cast()))
    }

    /// The entry for its bytes, or for as many as a message can have.
    pub(crate) fn sge(&self) -> Sge {
        Sge {
            addr: self.as_ptr().expose_provenance() as u64,
            length: self.len().min(MAX_MESSAGE) as u32,
            lkey: self.0.as_ref().map_or(0, |view| view.region.lkey()),
        }
    }
}

impl Deref for SharedBuffer {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        let Some(view) = &self.0 else { return &[] };
        // SAFETY: the view keeps the region, whose owner has lent these bytes for reading. Neither
        // its registration nor one that exposes them lets the device write.
        unsafe { view.bytes.as_ref() }
    }
}

impl AsRef<[u8]> for SharedBuffer {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl fmt::Debug for SharedBuffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "SharedBuffer({} bytes)", self.len())
    }
}
