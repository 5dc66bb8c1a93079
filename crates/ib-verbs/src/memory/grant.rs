//! Memory that peers reach only through grants and windows.

use std::ops::{Deref, Range};
use std::sync::Arc;

use super::exposed::Opening;
use crate::abi::Access;
use crate::{
    Buffer, Error, ErrorKind, Failure, ProtectionDomain, RemoteBuffer, RemoteWritable, Result, raw,
};

/// Memory that peers reach only through a [`Window`](crate::Window), which a send queue opens and closes far
/// more cheaply than memory is registered.
///
/// It is a [`RemoteWritable`] whose own key opens nothing. Closing a window does not stop a write
/// that is under way, so it lends no `&[u8]` until its windows are dropped and it is [revoked](Self::revoke).
///
/// ```no_run
/// use ib_verbs::{Access, MwType};
/// use std::time::Duration;
///
/// # use ib_verbs::{Connection, ProtectionDomain, Result};
/// # fn serve(pd: ProtectionDomain, mut link: Connection) -> Result<()> {
/// let memory = pd.buffer(4096)?.expose_by_window()?;
/// let mut window = memory.window(MwType::TYPE_2)?;
///
/// let remote = link.send.bind(&mut window, 0..512, Access::REMOTE_WRITE, 0)?;
/// link.send.wait(Duration::from_secs(5))?.finish()?;
/// println!("the peer may now write to {remote}");
///
/// link.send.unbind(&mut window, 0)?;
/// link.send.wait(Duration::from_secs(5))?.finish()?;
/// let mut request = [0; 512];
/// memory.read_at(0, &mut request)?;
/// # Ok(()) }
/// ```
#[derive(Debug)]
pub struct WindowMemory(pub(crate) Arc<RemoteWritable>);

impl Deref for WindowMemory {
    type Target = RemoteWritable;

    fn deref(&self) -> &RemoteWritable {
        &self.0
    }
}

impl Buffer {
    /// Lets windows be opened onto the buffer's bytes.
    ///
    /// # Errors
    ///
    /// [`Unsupported`](crate::ErrorKind::Unsupported) on a device whose
    /// [`max_mw`](crate::DeviceAttributes::max_mw) is 0, and as
    /// [`expose_readable`](Self::expose_readable).
    #[doc(alias = "IBV_ACCESS_MW_BIND")]
    pub fn expose_by_window(self) -> Result<WindowMemory, Failure<Self>> {
        if self.has_windows() == Some(false) {
            let text = "the device has no memory windows";
            return Err(Error::new(ErrorKind::Unsupported, text).returning(self));
        }
        RemoteWritable::with_access(self, Access::MW_BIND).map(|it| WindowMemory(Arc::new(it)))
    }

    /// Lets [grants](WindowMemory::grant) be made of the buffer's bytes, on any device, and windows
    /// too on one that has them.
    ///
    /// # Errors
    ///
    /// As [`expose_readable`](Self::expose_readable).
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
    /// # let pd = ib_soft::Fabric::private()?.device().open()?.create_pd()?;
    /// let table = pd.buffer(4096)?.expose_by_grant()?;
    /// let readers = table.grant(&pd, 0..4096, Access::REMOTE_READ)?;
    /// assert_eq!(readers.remote().len, 4096);
    /// table.write_at(64, b"a new value")?;
    /// # Ok::<(), ib_verbs::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) if `range` does not lie within, or `access`
    /// has other rights than remote reads, writes and atomics.
    /// [`Unsupported`](crate::ErrorKind::Unsupported) if the device refuses the right to atomics.
    /// Otherwise as [`ProtectionDomain::buffer`].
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

    /// Ends all access and returns the buffer, as [`RemoteWritable::revoke`] does.
    ///
    /// # Errors
    ///
    /// [`Busy`](crate::ErrorKind::Busy) until its windows and grants have been dropped, and as
    /// [`RemoteWritable::revoke`].
    pub fn revoke(self) -> Result<Buffer, Failure<Self>> {
        let memory = Arc::try_unwrap(self.0).map_err(|memory| {
            let text = "there are still windows onto this memory; drop them first";
            Error::new(ErrorKind::Busy, text).returning(Self(memory))
        })?;
        memory.revoke().map_err(|failure| {
            let (error, memory) = failure.into_parts();
            error.returning(Self(Arc::new(memory)))
        })
    }
}

/// Registers `range`, which must lie within `memory`, once more.
pub(crate) fn register_part(
    memory: &Arc<RemoteWritable>,
    pd: &ProtectionDomain,
    range: Range<usize>,
    access: Access,
) -> Result<raw::MemoryRegion> {
    let start = memory.bytes().as_ptr().wrapping_add(range.start);
    let access = access | Access::LOCAL_WRITE;
    // SAFETY: the range lies within the memory, which the registration keeps until it has been
    // destroyed. While anything keeps it, its bytes are reached only as atomics.
    let registration = unsafe { raw::MemoryRegion::new(pd, start, range.len(), access) }?;
    registration.object.keep(memory.clone());
    Ok(registration)
}

/// A remote key to part of a [`WindowMemory`], from [`WindowMemory::grant`]. Dropping it ends the
/// access.
///
/// ```
/// use ib_verbs::{Access, QpOptions, Request};
/// # let pd = ib_soft::Fabric::private()?.device().open()?.create_pd()?;
/// # let wait = std::time::Duration::from_secs(30);
/// let mut link = pd.create_connection(&QpOptions::rc())?;
/// link.connect(&link.address()?)?; // to itself
/// let memory = pd.buffer(4096)?.expose_by_grant()?;
/// let grant = memory.grant(&pd, 512..1024, Access::REMOTE_WRITE)?;
/// link.send.post(Request::write(pd.register(b"hello".to_vec())?, grant.remote()))?;
/// link.send.wait(wait)?.finish()?;
/// grant.revoke()?;
/// assert_eq!(&memory.revoke()?[512..517], b"hello");
/// # Ok::<(), ib_verbs::Error>(())
/// ```
#[derive(Debug)]
pub struct Grant(Opening);

impl Grant {
    /// What a peer needs in order to use it.
    pub fn remote(&self) -> RemoteBuffer {
        self.0.remote()
    }

    /// Ends the access.
    ///
    /// # Errors
    ///
    /// As [`RemoteWritable::revoke`].
    pub fn revoke(mut self) -> Result<(), Failure<Self>> {
        self.0.revoke().map_err(|error| error.returning(self))
    }
}
