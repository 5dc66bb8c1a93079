//! Regions, which may overlap and be shared.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::atomic::{Ordering::SeqCst, fence};
use std::sync::{Arc, Weak};

use ib_verbs::abi::DeviceCaps;
use ib_verbs::{Access, DeviceAttributes, Grant, ProtectionDomain, WindowMemory};

use crate::{Buffer, Error, Failure, Privileges, RemoteBuffer, Result, ReturnSubtype, ReturnType};

/// An adapter's registrations of the memory that goes by each cookie.
pub(crate) type SharedRegions = HashMap<[u8; 40], Vec<Weak<Registration>>>;

/// Memory that peers can reach: an LMR with remote privileges. A clone is the same registration,
/// and the drop of the last ends the access.
///
/// Its bytes can change at any moment, so it offers copies, and cannot be posted. When it is
/// [freed](Self::free), it is a [`Buffer`] again.
///
/// ```
#[doc = include_str!("doctest_adapter.txt")]
#[doc = include_str!("doctest_endpoints.txt")]
#[doc = include_str!("doctest_connected.txt")]
/// let region = zone.expose(zone.allocate(5)?, Privileges::REMOTE_READ)?;
/// region.write_at(0, b"hello")?;
///
/// client.post(&mut client_events, Transfer::read(zone.allocate(5)?, region.remote()), 1)?;
/// assert_eq!(&client_events.wait(WAIT)?.into_completion()?.finish()?[..], b"hello");
/// # Ok::<(), ib_dapl::Error>(())
/// ```
#[derive(Clone, Debug)]
#[doc(alias = "DAT_LMR_HANDLE")]
pub struct Region(pub(crate) Arc<Registration>);

#[derive(Debug)]
pub(crate) struct Registration {
    /// There is none without privileges.
    grant: Option<Grant>,
    privileges: Privileges,
    pub(crate) memory: Arc<Memory>,
    pub(crate) pd: ProtectionDomain,
}

#[derive(Debug)]
pub(crate) struct Memory {
    pub(crate) bytes: WindowMemory,
    /// The zone of the buffer that it was.
    pub(crate) home: ProtectionDomain,
}

impl Region {
    pub(crate) fn new(
        pd: &ProtectionDomain,
        buffer: Buffer,
        privileges: Privileges,
    ) -> Result<Self, Failure<Buffer>> {
        let bytes = buffer.expose_by_grant().map_err(Failure::convert)?;
        match grant(&bytes, pd, privileges) {
            Ok(grant) => Ok(Self::of(grant, privileges, Memory { bytes, home: pd.clone() }, pd)),
            // A device that will not let go of the buffer keeps it.
            Err(error) => Err(error.returning(bytes.revoke().unwrap_or_default())),
        }
    }

    /// Another registration of its memory.
    pub(crate) fn again(&self, pd: &ProtectionDomain, privileges: Privileges) -> Result<Self> {
        if !pd.context().is(self.0.pd.context()) {
            let text = "the region belongs to another adapter";
            return Err(Error::new(ReturnType::INVALID_HANDLE, text));
        }
        let memory = self.0.memory.clone();
        Ok(Self::of(grant(&memory.bytes, pd, privileges)?, privileges, memory, pd))
    }

    fn of(
        grant: Option<Grant>,
        privileges: Privileges,
        memory: impl Into<Arc<Memory>>,
        pd: &ProtectionDomain,
    ) -> Self {
        Self(Arc::new(Registration { grant, privileges, memory: memory.into(), pd: pd.clone() }))
    }

    /// What a peer needs in order to reach it. Without privileges, the key opens nothing.
    #[doc(alias = "DAT_RMR_TRIPLET", alias = "rmr_context")]
    pub fn remote(&self) -> RemoteBuffer {
        self.0.grant.as_ref().map_or_else(|| self.0.memory.bytes.remote(), Grant::remote)
    }

    /// What peers may do with that.
    pub fn privileges(&self) -> Privileges {
        self.0.privileges
    }

    /// Its length in bytes.
    pub fn size(&self) -> usize {
        self.0.memory.bytes.size()
    }

    /// Copies the bytes from `offset` into `out`. During a peer's write, it may get part of that.
    ///
    /// # Errors
    ///
    /// `INVALID_PARAMETER` if they do not lie within it.
    pub fn read_at(&self, offset: usize, out: &mut [u8]) -> Result<()> {
        Ok(self.0.memory.bytes.read_at(offset, out)?)
    }

    /// Copies `bytes` in at `offset`.
    ///
    /// # Errors
    ///
    /// `INVALID_PARAMETER` if they do not lie within it.
    pub fn write_at(&self, offset: usize, bytes: &[u8]) -> Result<()> {
        Ok(self.0.memory.bytes.write_at(offset, bytes)?)
    }

    /// Checks that `segments` lie within it, and makes them coherent: after a peer's write, or
    /// before its read. Linux keeps registered memory coherent, so that takes only a fence.
    ///
    /// # Errors
    ///
    /// `INVALID_PARAMETER` if one does not.
    #[doc(
        alias = "dat_lmr_sync_rdma_read",
        alias = "dat_lmr_sync_rdma_write",
        alias = "dapls_ib_lmr_sync_rdma_common"
    )]
    pub fn sync(&self, segments: impl IntoIterator<Item = Range<usize>>) -> Result<()> {
        let size = self.size();
        if let Some(it) = segments.into_iter().find(|it| it.start > it.end || it.end > size) {
            let text = format!("the segment {it:?} does not lie within the region's {size} bytes");
            return Err(Error::new(ReturnType::INVALID_PARAMETER, text));
        }
        fence(SeqCst);
        Ok(())
    }

    /// Ends the peers' access and returns the buffer, none of whose bytes change from then on.
    ///
    /// # Errors
    ///
    /// `INVALID_STATE` while the memory has another region, a clone, a window or a bind that has
    /// not been dequeued. `TIMEOUT_EXPIRED` if a peer's transfer cannot be shown to have ended.
    #[doc(alias = "dat_lmr_free", alias = "dapls_ib_mr_deregister")]
    pub fn free(self) -> Result<Buffer, Failure<Self>> {
        let Registration { grant, privileges, memory, pd } =
            Arc::try_unwrap(self.check_unshared()?.0).map_err(|it| in_use().returning(Self(it)))?;
        if let Some(Err(failure)) = grant.map(Grant::revoke) {
            return Err(failure.map(|it| Self::of(Some(it), privileges, memory, &pd)));
        }
        let closed = |memory| Self::of(None, Privileges::empty(), memory, &pd);
        let Memory { bytes, home } =
            Arc::try_unwrap(memory).map_err(|it| in_use().returning(closed(it)))?;
        let restore = |bytes| closed(Arc::new(Memory { bytes, home }));
        bytes.revoke().map_err(|failure| failure.map(restore))
    }

    /// Refuses before anything has been undone.
    fn check_unshared(self) -> Result<Self, Failure<Self>> {
        match Arc::strong_count(&self.0.memory) {
            1 => Ok(self),
            _ => Err(in_use().returning(self)),
        }
    }
}

fn grant(
    bytes: &WindowMemory,
    pd: &ProtectionDomain,
    privileges: Privileges,
) -> Result<Option<Grant>> {
    let grant = || bytes.grant(pd, 0..bytes.size(), access(privileges));
    Ok((!privileges.is_empty()).then(grant).transpose()?)
}

fn in_use() -> Error {
    let text = "the memory still has other regions or windows; drop them first";
    Error::new(ReturnType::INVALID_STATE, text).detailed(ReturnSubtype::INVALID_STATE_LMR_IN_USE)
}

/// Whether the device has windows of type 1, which serve a whole zone as DAT's do.
pub(crate) fn has_windows(device: &DeviceAttributes) -> bool {
    device.max_mw > 0 && device.capabilities.contains(DeviceCaps::MEM_WINDOW)
}

pub(crate) fn access(privileges: Privileges) -> Access {
    let mut access = Access::empty();
    access.set(Access::REMOTE_READ, privileges.contains(Privileges::REMOTE_READ));
    access.set(Access::REMOTE_WRITE, privileges.contains(Privileges::REMOTE_WRITE));
    access
}

/// A registration that stands in for a bound window.
#[derive(Debug)]
pub(crate) struct BoundRange {
    pub(crate) grant: Grant,
    /// Shows the memory to be in use.
    pub(crate) _region: Region,
}

impl BoundRange {
    /// Whether the access has ended.
    pub(crate) fn close(self) -> bool {
        self.grant.revoke().is_ok()
    }
}
