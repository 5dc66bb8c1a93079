//! Memory that peers can reach.

use std::ops::{Deref, Range};
use std::ptr::NonNull;
use std::sync::atomic::AtomicU64;

use super::{ExposedBytes, SharedBuffer};
use crate::abi::Access;
use crate::{Buffer, Error, ErrorKind, Failure, ProtectionDomain, RemoteBuffer, Result, raw};

/// A further registration, which opens some bytes to peers. Some adapters register no empty region,
/// so no bytes have none: a request that moves nothing has its key ignored, and any other finds
/// that this one opens nothing.
#[derive(Debug)]
pub(super) struct Opening(pub(super) Option<raw::MemoryRegion>);

impl Opening {
    /// Registers `len` bytes from a buffer's place, if it has one.
    ///
    /// # Safety
    ///
    /// It must go into an [`Exposed`] with that buffer, which lends only the references that
    /// `access` leaves sound.
    unsafe fn new(
        place: Option<(&ProtectionDomain, NonNull<u8>)>,
        len: usize,
        access: Access,
    ) -> Result<Self> {
        let register = |(pd, start): (_, NonNull<u8>)| {
            // SAFETY: `Exposed` keeps the buffer until this is deregistered.
            unsafe { raw::MemoryRegion::new(pd, start.as_ptr(), len, access) }
        };
        place.map(register).transpose().map(Self)
    }

    pub(super) fn remote(&self) -> RemoteBuffer {
        let nothing = RemoteBuffer { address: 0, len: 0, rkey: 0 };
        self.0.as_ref().map_or(nothing, raw::MemoryRegion::remote)
    }

    /// After a success, `self` may only be dropped.
    pub(super) fn revoke(&mut self) -> Result<()> {
        self.0.as_mut().map_or(Ok(()), |region| region.object.destroy("revoke remote access"))
    }
}

/// A buffer under a second registration, which covers just its bytes and gives peers `access`.
#[derive(Debug)]
struct Exposed<B: Default + Send + 'static = Buffer> {
    opening: Opening,
    buffer: B,
}

impl Exposed {
    fn new(buffer: Buffer, access: Access) -> Result<Self, Failure<Buffer>> {
        // SAFETY: the two wrappers lend only the references that `access` leaves sound.
        let open = |place| unsafe { Opening::new(place, buffer.len(), access) };
        Self::of(buffer.place().and_then(open), buffer)
    }
}

impl<B: Default + Send> Exposed<B> {
    fn of(opening: Result<Opening>, buffer: B) -> Result<Self, Failure<B>> {
        match opening {
            Ok(opening) => Ok(Self { opening, buffer }),
            Err(error) => Err(error.returning(buffer)),
        }
    }

    /// After a success, `self` may only be dropped.
    fn revoke(&mut self) -> Result<B> {
        self.opening.revoke().map(|()| std::mem::take(&mut self.buffer))
    }
}

impl<B: Default + Send> Drop for Exposed<B> {
    fn drop(&mut self) {
        if let (Err(error), Some(region)) = (self.revoke(), &mut self.opening.0) {
            region.object.abandon(&error, std::mem::take(&mut self.buffer));
        }
    }
}

impl Buffer {
    /// Lets peers read the buffer's bytes, which can then no longer be changed.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) if other buffers are chained to it.
    /// Otherwise as [`ProtectionDomain::buffer`], since the bytes are registered once more. The
    /// failure hands the buffer back.
    #[doc(alias = "IBV_ACCESS_REMOTE_READ")]
    pub fn expose_readable(self) -> Result<RemoteReadable, Failure<Self>> {
        Exposed::new(self, Access::REMOTE_READ).map(RemoteReadable)
    }

    /// Lets peers read and write the buffer's bytes, and use atomics on them if the device has any.
    ///
    /// # Errors
    ///
    /// As [`expose_readable`](Self::expose_readable).
    #[doc(alias = "IBV_ACCESS_REMOTE_WRITE", alias = "IBV_ACCESS_REMOTE_ATOMIC")]
    pub fn expose_writable(self) -> Result<RemoteWritable, Failure<Self>> {
        RemoteWritable::new(self)
    }
}

impl SharedBuffer {
    /// Lets peers read its bytes, under a key that opens no others. Its clones can still be sent.
    ///
    /// ```
    /// # let pd = ib_soft::Fabric::private()?.device().open()?.create_pd()?;
    /// let text = pd.register_shared("secret, public")?;
    /// let public = text.slice(8..)?.expose_readable()?;
    /// assert_eq!((public.remote().len, &public[..]), (6, &b"public"[..]));
    /// # Ok::<(), ib_verbs::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// As [`ProtectionDomain::buffer`], since the bytes are registered once more. The failure hands
    /// them back.
    pub fn expose_readable(self) -> Result<RemoteReadable<Self>, Failure<Self>> {
        // SAFETY: peers only read, and so does every holder of these bytes.
        let opening = unsafe { Opening::new(self.place(), self.len(), Access::REMOTE_READ) };
        Exposed::of(opening, self).map(RemoteReadable)
    }
}

/// Memory that peers may read. It dereferences to its bytes, but lends no `&mut`.
///
/// Made by [`Buffer::expose_readable`] or [`SharedBuffer::expose_readable`], and `B` is which of the
/// two it holds. Dropping it ends the access. For memory that goes on changing while peers read it,
/// see [`WindowMemory::grant`](crate::WindowMemory::grant).
///
/// ```
/// use ib_verbs::{QpOptions, Request};
/// # let pd = ib_soft::Fabric::private()?.device().open()?.create_pd()?;
/// # let wait = std::time::Duration::from_secs(30);
/// let mut link = pd.create_connection(&QpOptions::rc())?;
/// link.connect(&link.address()?)?; // to itself
/// let page = pd.register(b"hello, world".to_vec())?.expose_readable()?;
/// link.send.post(Request::read(pd.buffer(5)?, page.remote().slice(7..)?))?;
/// assert_eq!(&link.send.wait(wait)?.finish()?[..], b"world");
/// # Ok::<(), ib_verbs::Error>(())
/// ```
#[derive(Debug)]
pub struct RemoteReadable<B: Default + Send + 'static = Buffer>(Exposed<B>);

impl<B: Default + Send> RemoteReadable<B> {
    /// What a peer needs in order to read it.
    pub fn remote(&self) -> RemoteBuffer {
        self.0.opening.remote()
    }

    #[cfg(feature = "rdmacore")]
    pub(super) fn registration(&self) -> Option<&raw::MemoryRegion> {
        self.0.opening.0.as_ref()
    }

    /// Ends the peers' access and returns the buffer.
    ///
    /// # Errors
    ///
    /// As [`RemoteWritable::revoke`].
    #[doc(alias = "ibv_dereg_mr")]
    pub fn revoke(mut self) -> Result<B, Failure<Self>> {
        self.0.revoke().map_err(|error| error.returning(self))
    }
}

impl<B: Default + Send + Deref<Target = [u8]>> Deref for RemoteReadable<B> {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0.buffer
    }
}

/// Memory that peers may read, write and use atomics on.
///
/// Its bytes can change at any moment, so it offers copies and atomics and lends no `&[u8]` until
/// the access is [revoked](Self::revoke). A copy taken during a peer's write may hold part of it.
///
/// Made by [`Buffer::expose_writable`]. Dropping it ends the access.
///
/// ```
/// use ib_verbs::{QpOptions, Request};
/// # let pd = ib_soft::Fabric::private()?.device().open()?.create_pd()?;
/// # let wait = std::time::Duration::from_secs(30);
/// let mut link = pd.create_connection(&QpOptions::rc())?;
/// link.connect(&link.address()?)?; // to itself
/// let inbox = pd.buffer(8)?.expose_writable()?;
/// inbox.write_at(0, b"got ")?;
/// link.send.post(Request::write(pd.register(b"mail".to_vec())?, inbox.remote().slice(4..)?))?;
/// link.send.wait(wait)?.finish()?;
/// assert_eq!(&inbox.revoke()?[..], b"got mail");
/// # Ok::<(), ib_verbs::Error>(())
/// ```
#[derive(Debug)]
pub struct RemoteWritable {
    exposed: Exposed,
    start: NonNull<u8>,
    len: usize,
}

// SAFETY: the pointer is into the owned buffer, whose bytes are reached only as atomics.
unsafe impl Send for RemoteWritable {}
// SAFETY: as for `Send`.
unsafe impl Sync for RemoteWritable {}

impl RemoteWritable {
    fn new(buffer: Buffer) -> Result<Self, Failure<Buffer>> {
        let plain = Access::REMOTE_READ | Access::REMOTE_WRITE;
        match Self::with_access(buffer, plain | Access::REMOTE_ATOMIC) {
            // Some devices without atomics refuse the right to them, and the others ignore it.
            Err(refused) if refused.kind() == ErrorKind::Unsupported => {
                Self::with_access(refused.into_inner(), plain)
            }
            outcome => outcome,
        }
    }

    pub(crate) fn with_access(buffer: Buffer, remote: Access) -> Result<Self, Failure<Buffer>> {
        let start = buffer.place().ok().flatten().map_or(NonNull::dangling(), |(_, start)| start);
        let len = buffer.len();
        let exposed = Exposed::new(buffer, Access::LOCAL_WRITE | remote)?;
        Ok(Self { exposed, start, len })
    }

    pub(crate) fn registration(&self) -> Result<&raw::MemoryRegion> {
        self.exposed.opening.0.as_ref().ok_or_else(nothing_to_open)
    }

    pub(crate) fn pd(&self) -> Result<&ProtectionDomain> {
        self.exposed.buffer.place()?.map(|(pd, _)| pd).ok_or_else(nothing_to_open)
    }

    /// What a peer needs in order to reach it.
    pub fn remote(&self) -> RemoteBuffer {
        self.exposed.opening.remote()
    }

    /// The length in bytes.
    pub fn size(&self) -> usize {
        self.len
    }

    /// Copies the bytes from `offset` into `out`.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) if the range does not lie within.
    pub fn read_at(&self, offset: usize, out: &mut [u8]) -> Result<()> {
        self.bytes().read_at(offset, out)
    }

    /// Copies `bytes` in at `offset`, leaving all others as they are.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) if the range does not lie within.
    pub fn write_at(&self, offset: usize, bytes: &[u8]) -> Result<()> {
        self.bytes().write_at(offset, bytes)
    }

    /// The word at `offset`.
    ///
    /// Its operations are atomic against a peer's only if the device's
    /// [`atomics`](crate::DeviceAttributes::atomics) are `GLOB`.
    ///
    /// # Errors
    ///
    /// As [`ExposedBytes::atomic`].
    #[inline]
    pub fn atomic(&self, offset: usize) -> Result<&AtomicU64> {
        self.bytes().atomic(offset)
    }

    /// Ends the peers' access and returns the buffer, none of whose bytes change from then on.
    ///
    /// # Errors
    ///
    /// As [`raw::MemoryRegion::deregister`], if a peer's transfer cannot be shown to have ended.
    /// The failure hands the memory back. Try again, or drop it: it is freed only once the transfer
    /// has ended.
    #[doc(alias = "ibv_dereg_mr")]
    pub fn revoke(mut self) -> Result<Buffer, Failure<Self>> {
        self.exposed.revoke().map_err(|error| error.returning(self))
    }

    /// Checks what a window or a grant is to open.
    pub(crate) fn check_opening(&self, range: &Range<usize>, access: Access) -> Result<()> {
        let rights = Access::REMOTE_READ | Access::REMOTE_WRITE | Access::REMOTE_ATOMIC;
        self.bytes().check_range(range.end, 0)?;
        if range.start > range.end {
            return Err(Error::invalid("the range ends before it starts"));
        } else if !rights.contains(access) {
            return Err(Error::invalid("a window grants only remote reads, writes and atomics"));
        }
        Ok(())
    }

    #[inline]
    pub(super) fn bytes(&self) -> &ExposedBytes {
        // SAFETY: this is the buffer's range, which `self` keeps and reaches only so.
        unsafe { ExposedBytes::from_raw_parts(self.start, self.len) }
    }
}

pub(crate) fn nothing_to_open() -> Error {
    Error::invalid(
        "the range is empty, and a window opens at least one byte; a grant may open none",
    )
}
