//! Regions, which may overlap and be shared.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::atomic::{Ordering::SeqCst, fence};
use std::sync::{Arc, Weak};

use ib_verbs::{Grant, WindowMemory};

use super::access;
use crate::{Buffer, Error, Failure, Privileges, RemoteBuffer, Result, ReturnSubtype, ReturnType};
use crate::{Window, Zone};

/// An adapter's registrations of the memory that goes by each cookie.
pub(crate) type SharedRegions = HashMap<[u8; 40], Vec<Weak<Registration>>>;

/// Memory that peers can reach: an LMR with remote privileges. A clone is the same registration,
/// and the drop of the last ends the access.
///
/// Its bytes can change at any moment, so it offers copies, and cannot be posted. When it is
/// [freed](Self::free), it is a [`Buffer`] again.
#[derive(Clone, Debug)]
#[doc(alias = "DAT_LMR_HANDLE")]
pub struct Region(pub(super) Arc<Registration>);

#[derive(Debug)]
pub(crate) struct Registration {
    /// There is none without privileges.
    grant: Option<Grant>,
    privileges: Privileges,
    pub(super) memory: Arc<Memory>,
    pub(super) zone: Zone,
}

#[derive(Debug)]
pub(super) struct Memory {
    pub(super) bytes: WindowMemory,
    /// The zone of the buffer that it was.
    pub(super) home: Zone,
}

impl Region {
    pub(crate) fn new(
        zone: &Zone,
        buffer: Buffer,
        privileges: Privileges,
    ) -> Result<Self, Failure<Buffer>> {
        if let Err(error) = zone.check_owns(&buffer) {
            return Err(error.returning(buffer));
        }
        let bytes = buffer.expose_by_grant().map_err(|it| it.map(|buffer| buffer))?;
        match grant(&bytes, zone, privileges) {
            Ok(grant) => {
                Ok(Self::of(grant, privileges, Memory { bytes, home: zone.clone() }, zone))
            }
            // A device that will not let go of the buffer keeps it.
            Err(error) => Err(error.returning(bytes.revoke().unwrap_or_default())),
        }
    }

    fn of(
        grant: Option<Grant>,
        privileges: Privileges,
        memory: impl Into<Arc<Memory>>,
        zone: &Zone,
    ) -> Self {
        let (memory, zone) = (memory.into(), zone.clone());
        Self(Arc::new(Registration { grant, privileges, memory, zone }))
    }

    pub(crate) fn again(&self, zone: &Zone, privileges: Privileges) -> Result<Self> {
        if !zone.adapter.is(&self.0.zone.adapter) {
            let text = "the region belongs to another adapter";
            return Err(Error::new(ReturnType::INVALID_HANDLE, text));
        }
        let memory = self.0.memory.clone();
        Ok(Self::of(grant(&memory.bytes, zone, privileges)?, privileges, memory, zone))
    }

    pub(crate) fn shared(
        zone: &Zone,
        cookie: &[u8; 40],
        len: usize,
        privileges: Privileges,
    ) -> Result<Self> {
        let mut table = zone.adapter.0.shared_regions.lock()?;
        table.retain(|_, users| {
            users.retain(|it| it.strong_count() > 0);
            !users.is_empty()
        });
        let users = table.entry(*cookie).or_default();
        let known: Vec<_> = users.iter().filter_map(Weak::upgrade).map(Self).collect();
        let same = known.iter().find(|it| it.0.zone.is(zone) && it.privileges() == privileges);
        let region = match (known.first(), same) {
            (Some(first), _) if first.size() != len => {
                let text = "the memory of this cookie has {} bytes, not {}";
                let sizes = [first.size() as u64, len as u64];
                return Err(Error::with_numbers(ReturnType::INVALID_PARAMETER, text, sizes));
            }
            (_, Some(same)) => return Ok(same.clone()),
            (Some(first), None) => first.again(zone, privileges)?,
            (None, None) => Self::new(zone, zone.allocate(len)?, privileges)?,
        };
        users.push(Arc::downgrade(&region.0));
        Ok(region)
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

    /// Its length in bytes, which is never 0.
    pub fn size(&self) -> usize {
        self.0.memory.bytes.size()
    }

    /// Copies the bytes from `offset` into `out`. During a peer's write, it may get part of that.
    pub fn read_at(&self, offset: usize, out: &mut [u8]) -> Result<()> {
        Ok(self.0.memory.bytes.read_at(offset, out)?)
    }

    /// Copies `bytes` in at `offset`.
    pub fn write_at(&self, offset: usize, bytes: &[u8]) -> Result<()> {
        Ok(self.0.memory.bytes.write_at(offset, bytes)?)
    }

    /// Checks that `segments` lie within it, and makes them coherent: after a peer's write, or
    /// before its read. Linux keeps registered memory coherent, so that takes only a fence.
    #[doc(alias = "dat_lmr_sync_rdma_read", alias = "dat_lmr_sync_rdma_write")]
    pub fn sync(&self, segments: impl IntoIterator<Item = Range<usize>>) -> Result<()> {
        let size = self.size();
        if let Some(it) = segments.into_iter().find(|it| it.start > it.end || it.end > size) {
            let text = format!("the segment {it:?} does not lie within the region's {size} bytes");
            return Err(Error::new(ReturnType::INVALID_PARAMETER, text));
        }
        fence(SeqCst);
        Ok(())
    }

    /// Makes an unbound window onto it.
    #[doc(alias = "dat_rmr_create")]
    pub fn create_window(&self) -> Result<Window> {
        Window::new(self)
    }

    /// Ends the peers' access and returns the buffer, none of whose bytes change from then on.
    ///
    /// It fails while the memory has another region, a clone, a window or a bind that has not been
    /// dequeued, and if a peer's transfer cannot be shown to have ended.
    #[doc(alias = "dat_lmr_free")]
    pub fn free(self) -> Result<Buffer, Failure<Self>> {
        let Registration { grant, privileges, memory, zone } =
            Arc::try_unwrap(self.check_unshared()?.0).map_err(|it| in_use().returning(Self(it)))?;
        if let Some(Err(failure)) = grant.map(Grant::revoke) {
            return Err(failure.map(|it| Self::of(Some(it), privileges, memory, &zone)));
        }
        let closed = |memory| Self::of(None, Privileges::empty(), memory, &zone);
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

fn grant(bytes: &WindowMemory, zone: &Zone, privileges: Privileges) -> Result<Option<Grant>> {
    let grant = || bytes.grant(&zone.pd, 0..bytes.size(), access(privileges));
    Ok((!privileges.is_empty()).then(grant).transpose()?)
}

fn in_use() -> Error {
    let text = "the memory still has other regions or windows; drop them first";
    Error::new(ReturnType::INVALID_STATE, text).detailed(ReturnSubtype::INVALID_STATE_LMR_IN_USE)
}
