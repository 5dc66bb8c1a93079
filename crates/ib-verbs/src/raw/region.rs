//! Registered memory by address and key.

use std::os::fd::BorrowedFd;

use ib_provider::{Handle, MrSpec, NewMr, ObjectKind, memlock};
use ib_sys::trace;

use crate::abi::{Access, AtomicCap, Sge};
use crate::object::Object;
use crate::{Error, ErrorKind, Failure, ProtectionDomain, RemoteBuffer, Result};

/// A registration of memory that the caller owns.
///
/// ```
/// use ib_verbs::{Access, raw::MemoryRegion};
/// # let pd = ib_soft::Fabric::private()?.device().open()?.create_pd()?;
/// let memory = pd.context().allocate(4096)?;
/// let access = Access::LOCAL_WRITE | Access::REMOTE_WRITE;
/// // SAFETY: the region keeps the mapping, which lends no reference.
/// let region = unsafe { MemoryRegion::new(&pd, memory.start().as_ptr(), 4096, access) }?;
/// region.keep(memory);
/// assert_eq!(region.sge(64, 8).addr, region.remote().address + 64);
/// # Ok::<(), ib_verbs::Error>(())
/// ```
#[derive(Debug)]
#[doc(alias = "ibv_mr")]
pub struct MemoryRegion {
    pub(crate) object: Object,
    iova: u64,
    len: usize,
    lkey: u32,
    rkey: u32,
}

impl MemoryRegion {
    /// Registers the `len` bytes at `address`.
    ///
    /// # Errors
    ///
    /// - [`MemoryLock`](crate::ErrorKind::MemoryLock) if the bytes would pass the process's limit
    ///   on locked memory.
    /// - [`InvalidInput`](crate::ErrorKind::InvalidInput) if the device refuses a `len` of 0,
    ///   memory that is not mapped or not writable (`EFAULT`), or remote writes or atomics without
    ///   `LOCAL_WRITE`.
    /// - [`Unsupported`](crate::ErrorKind::Unsupported) if it refuses `REMOTE_ATOMIC` because it
    ///   has no atomics.
    /// - As [any command](crate::Error#commands).
    ///
    /// # Safety
    ///
    /// Until the region is [deregistered](Self::deregister), the memory must stay allocated, and
    /// the device may read and write it as requests and `access` allow: so no reference may exist
    /// to bytes that it could be changing. A drop cannot report that deregistering failed.
    #[doc(alias = "ibv_reg_mr")]
    pub unsafe fn new(
        pd: &ProtectionDomain,
        address: *mut u8,
        len: usize,
        access: Access,
    ) -> Result<Self> {
        // SAFETY: the contract is the same.
        unsafe { Self::with_iova(pd, address, len, address.addr() as u64, access) }
    }

    /// Registers memory that requests will name by addresses from `iova`, which must have the same
    /// offset within a page as `address`.
    ///
    /// # Errors
    ///
    /// As [`new`](Self::new), and [`InvalidInput`](crate::ErrorKind::InvalidInput) if the offsets
    /// differ.
    ///
    /// # Safety
    ///
    /// As for [`new`](Self::new). On HiSilicon's adapters (hns), post no receive into it unless
    /// `iova` is `address`: their driver copies a short message to the iova, and cannot be told not to.
    #[doc(alias = "ibv_reg_mr_iova", alias = "ibv_reg_mr_iova2")]
    pub unsafe fn with_iova(
        pd: &ProtectionDomain,
        address: *mut u8,
        len: usize,
        iova: u64,
        access: Access,
    ) -> Result<Self> {
        let address = address.expose_provenance();
        let pinned = (!pd.context().copies_on_fork()).then(|| ib_sys::Pinned::new(address, len));
        // SAFETY: the protection domain is live, and the caller keeps the memory valid.
        let created = pd.0.call("register memory", |provider, pd| unsafe {
            provider.register(&MrSpec { pd, address, len, iova, access })
        });
        let created = created.map_err(|error| explain(pd, error, len, access))?;
        let mut region = Self::adopt(pd, created, iova, len, access);
        region.object.pinned = pinned;
        Ok(region)
    }

    /// Registers `len` bytes from `offset` of a dma-buf, such as a GPU's memory. Requests name them
    /// by addresses from `iova`, which must have the same offset within a page as `offset`.
    ///
    /// # Errors
    ///
    /// [`Unsupported`](crate::ErrorKind::Unsupported) unless the provider is `rdmacore`, and both
    /// libibverbs and the driver have dma-buf support.
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) if the file is no dma-buf, the range lies
    /// outside it, or the offsets differ. Otherwise as [any command](crate::Error#commands).
    ///
    /// # Safety
    ///
    /// As for [`new`](Self::new), for any mapping of the dma-buf. The file may be closed. On hns, post no
    /// receive into it, as for [`with_iova`](Self::with_iova).
    #[doc(alias = "ibv_reg_dmabuf_mr")]
    pub unsafe fn from_dmabuf(
        pd: &ProtectionDomain,
        dmabuf: BorrowedFd<'_>,
        offset: usize,
        len: usize,
        iova: u64,
        access: Access,
    ) -> Result<Self> {
        let created = pd.0.call("register the dma-buf", |provider, pd| {
            let spec = MrSpec { pd, address: offset, len, iova, access };
            // SAFETY: the protection domain is live, and the caller answers for the memory.
            unsafe { provider.register_dmabuf(dmabuf, &spec) }
        });
        let created = created.map_err(|error| match error.kind() {
            kind @ ErrorKind::Unsupported if error.is_bare() => error.explained(
                kind,
                "the device's driver has no dma-buf support; map the memory and register its address",
            ),
            kind @ ErrorKind::InvalidInput if error.is_bare() => error.explained(
                kind,
                "the file is no dma-buf, the range lies outside it, or the offset and the iova \
                 differ within a page",
            ),
            _ => error,
        })?;
        Ok(Self::adopt(pd, created, iova, len, access))
    }

    fn adopt(pd: &ProtectionDomain, created: NewMr, iova: u64, len: usize, access: Access) -> Self {
        let object = pd.child(ObjectKind::Mr, created.handle);
        // No key is recorded: it opens the memory to whoever reads the log, and most drivers'
        // local key is the remote one.
        trace!(DEBUG, object = ?object, len = len, access = ?access, "registered memory");
        Self::of(object, created, iova, len)
    }

    /// `object` must be that of the `region`.
    pub(crate) fn of(object: Object, region: NewMr, iova: u64, len: usize) -> Self {
        Self { object, iova, len, lkey: region.lkey, rkey: region.rkey }
    }

    /// The provider's own name for it.
    pub fn handle(&self) -> Handle {
        self.object.handle()
    }

    /// The key for local requests.
    #[inline]
    pub fn lkey(&self) -> u32 {
        self.lkey
    }

    /// The whole region, as a peer names it.
    #[inline]
    pub fn remote(&self) -> RemoteBuffer {
        RemoteBuffer { address: self.iova, len: self.len as u64, rkey: self.rkey }
    }

    /// Names `length` bytes from `offset` in a request. The device checks the range.
    #[inline]
    pub fn sge(&self, offset: usize, length: u32) -> Sge {
        Sge { addr: self.iova.wrapping_add(offset as u64), length, lkey: self.lkey }
    }

    /// Holds `value`, such as the memory's owner, until the registration has ended. If that cannot
    /// be established, the value leaks.
    pub fn keep(&self, value: impl Send + 'static) {
        self.object.keep(value);
    }

    /// Ends the registration. Once this succeeds, the device no longer touches the memory.
    ///
    /// # Errors
    ///
    /// [`TimedOut`](crate::ErrorKind::TimedOut) on the embedded device while a stopped peer is in
    /// the middle of a transfer, and as [any command](crate::Error#commands). A driver may refuse
    /// while a window is bound to the region. The failure hands it back, still registered.
    #[doc(alias = "ibv_dereg_mr")]
    pub fn deregister(mut self) -> Result<(), Failure<Self>> {
        self.object.destroy("deregister memory").map_err(|error| error.returning(self))
    }
}

/// Finds out why a registration failed, where the device gave only an errno.
fn explain(pd: &ProtectionDomain, error: Error, len: usize, access: Access) -> Error {
    let writable = access.intersects(Access::REMOTE_WRITE | Access::REMOTE_ATOMIC);
    let error = memlock::explain_region(error, len);
    let invalid = match error.errno() {
        _ if !error.is_bare() => return error,
        _ if len == 0 => "the length is 0",
        Some(libc::EINVAL) if writable && !access.contains(Access::LOCAL_WRITE) => {
            "remote writes and atomics need LOCAL_WRITE too"
        }
        // mana gives the first, and EFA the second.
        Some(libc::EINVAL | libc::EOPNOTSUPP)
            if access.contains(Access::REMOTE_ATOMIC)
                && pd.context().attributes().is_ok_and(|it| it.atomics == AtomicCap::NONE) =>
        {
            let text = "the device has no atomics; leave REMOTE_ATOMIC out";
            return error.explained(ErrorKind::Unsupported, text);
        }
        Some(libc::EFAULT) => "the memory is not mapped, or not writable",
        _ => return error,
    };
    error.explained(ErrorKind::InvalidInput, invalid)
}
