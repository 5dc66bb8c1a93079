//! Further registrations of memory that is shared already.

use std::ops::Range;
use std::sync::Arc;

use super::exposed::Opening;
use super::window::WindowMemory;
use crate::abi::Access;
use crate::{Buffer, Failure, ProtectionDomain, RemoteBuffer, RemoteWritable, Result, raw};

impl Buffer {
    /// Lets [grants](WindowMemory::grant) be made of the buffer's bytes, on any device, and windows
    /// too on one that has them.
    pub fn expose_by_grant(self) -> Result<WindowMemory, Failure<Self>> {
        let access =
            if self.has_windows() == Some(true) { Access::MW_BIND } else { Access::empty() };
        RemoteWritable::with_access(self, access).map(|it| WindowMemory(Arc::new(it)))
    }
}

impl WindowMemory {
    /// Registers `range` once more, for the peers of `pd`, which may be another domain than the
    /// memory's. It does a window's job on any device, at the price of a registration.
    ///
    /// This is also how to publish a table that only its owner may change. A read that meets a
    /// change can return some of each, so give the entries a version or a checksum.
    ///
    /// ```
    /// use ib_verbs::Access;
    ///
    /// # let pd = ib_soft::Fabric::private()?.device().open()?.create_pd()?;
    /// let table = pd.buffer(4096)?.expose_by_grant()?;
    /// let readers = table.grant(&pd, 0..4096, Access::REMOTE_READ)?;
    /// println!("peers may read {}", readers.remote());
    /// table.write_at(64, b"a new value")?;
    /// # Ok::<(), ib_verbs::Error>(())
    /// ```
    pub fn grant(
        &self,
        pd: &ProtectionDomain,
        range: Range<usize>,
        access: Access,
    ) -> Result<Grant> {
        self.0.check_opening(&range, access)?;
        let registration = (!range.is_empty()).then(|| register_part(&self.0, pd, range, access));
        Ok(Grant(Opening(registration.transpose()?)))
    }
}

/// Registers `range`, which must lie within `memory`, once more.
pub(super) fn register_part(
    memory: &Arc<RemoteWritable>,
    pd: &ProtectionDomain,
    range: Range<usize>,
    access: Access,
) -> Result<raw::MemoryRegion> {
    let start = memory.bytes()[range.clone()].as_ptr().cast::<u8>().cast_mut();
    let access = access | Access::LOCAL_WRITE;
    // SAFETY: the range lies within the memory, which the registration keeps until it has been
    // destroyed. While anything keeps it, its bytes are reached only as atomics.
    let registration = unsafe { raw::MemoryRegion::new(pd, start, range.len(), access) }?;
    registration.object.keep(memory.clone());
    Ok(registration)
}

/// A remote key to part of a [`WindowMemory`], from [`WindowMemory::grant`]. Dropping it ends the
/// access.
#[derive(Debug)]
pub struct Grant(Opening);

impl Grant {
    /// What a peer needs in order to use it.
    pub fn remote(&self) -> RemoteBuffer {
        self.0.remote()
    }

    /// Ends the access. This fails as [`RemoteWritable::revoke`] does.
    pub fn revoke(mut self) -> Result<(), Failure<Self>> {
        self.0.revoke().map_err(|error| error.returning(self))
    }
}
