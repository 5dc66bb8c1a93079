//! Memory windows by address and key.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use ib_provider::{Binding, ObjectKind};
use ib_sys::trace;

use super::MemoryRegion;
use crate::abi::{Access, MwType};
use crate::object::Object;
use crate::{Error, ErrorKind, ProtectionDomain, RemoteBuffer, Result};

/// A remote key that a send queue can point at part of a region, with no system call of its own.
///
/// A type 1 window serves every queue pair of its protection domain, and is closed by a binding of
/// no bytes. A type 2 window serves only the queue pair that bound it, and must be
/// [invalidated](super::Operation::Invalidate) before it is bound again.
///
/// Drop it before its region and, if it is of type 2, before its queue pair. A device may refuse
/// to destroy them while it is bound, and then they leak.
///
/// ```no_run
/// use ib_verbs::raw::{self, Operation, SendRequest};
/// use ib_verbs::{Access, MwType};
///
/// # fn open(qp: &mut raw::QueuePair, region: &raw::MemoryRegion) -> ib_verbs::Result<()> {
/// let window = raw::MemoryWindow::new(qp.pd(), MwType::TYPE_2)?;
/// let binding = window.binding(region, 0, 512, Access::REMOTE_READ);
/// // SAFETY: the window and the region are live, and of the queue pair's domain.
/// unsafe { qp.send.post(&[SendRequest::new(1, Operation::Bind(&binding), &[])]) }?;
/// window.commit(&binding);
/// assert_eq!(window.rkey(), binding.remote.rkey);
/// # Ok(()) }
/// ```
#[derive(Debug)]
#[doc(alias = "ibv_mw")]
pub struct MemoryWindow {
    pub(crate) object: Object,
    kind: MwType,
    rkey: AtomicU32,
}

impl MemoryWindow {
    /// Makes a window that opens nothing yet.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) for a type other than 1 or 2,
    /// [`Unsupported`](crate::ErrorKind::Unsupported) if the device has none of that type, and as
    /// [any command](crate::Error#commands).
    #[doc(alias = "ibv_alloc_mw")]
    pub fn new(pd: &ProtectionDomain, kind: MwType) -> Result<Self> {
        let created = pd.0.call("create a memory window", |provider, pd| {
            if !matches!(kind, MwType::TYPE_1 | MwType::TYPE_2) {
                return Err(Error::invalid("a window is of type 1 or 2"));
            }
            // SAFETY: the protection domain is live.
            unsafe { provider.create_window(pd, kind) }
        });
        let (handle, rkey) = created.map_err(|error| match error.kind() {
            kind @ ErrorKind::Unsupported => {
                error.explained(kind, "the device has no memory windows of this type")
            }
            _ => error,
        })?;
        let object = pd.child(ObjectKind::Mw, handle);
        trace!(DEBUG, object = ?object, kind = ?kind, "created a memory window");
        Ok(Self { object, kind, rkey: rkey.into() })
    }

    /// Its type.
    pub fn kind(&self) -> MwType {
        self.kind
    }

    /// Its key, as of the last [committed](Self::commit) binding.
    pub fn rkey(&self) -> u32 {
        self.rkey.load(Relaxed)
    }

    /// Describes opening `len` bytes from `offset` of a region that has [`Access::MW_BIND`], under
    /// the window's next key. The device checks the range and the rights.
    #[doc(alias = "ibv_inc_rkey")]
    pub fn binding(&self, region: &MemoryRegion, offset: u64, len: u64, access: Access) -> Binding {
        let (window, kind, old_rkey) = (self.object.handle(), self.kind, self.rkey());
        // The low byte of a key is its owner's to choose, as in the kernel's `ib_inc_rkey`.
        let rkey = old_rkey & !0xff | old_rkey.wrapping_add(1) & 0xff;
        let remote =
            RemoteBuffer { address: region.remote().address.wrapping_add(offset), len, rkey };
        Binding {
            window,
            kind,
            old_rkey,
            region: region.handle(),
            lkey: region.lkey(),
            remote,
            access,
        }
    }

    /// Takes the new key of a `binding`. Call it once the request has been accepted.
    pub fn commit(&self, binding: &Binding) {
        self.rkey.store(binding.remote.rkey, Relaxed);
    }
}
