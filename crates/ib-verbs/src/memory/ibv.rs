//! Buffers in C code's registrations, and the registrations of buffers for C code.

use std::ffi::c_void;
use std::ptr::NonNull;

use super::region::Region;
use super::{Buffer, RemoteReadable, RemoteWritable, SharedBuffer};
use crate::{Error, ErrorKind, ProtectionDomain, Result, raw};

/// The region of `mr`, if the bytes lie within it, and the first of them unless there are none.
///
/// # Safety
///
/// As for [`raw::MemoryRegion::borrow_ibv`].
unsafe fn borrow(
    pd: &ProtectionDomain,
    mr: *mut c_void,
    address: *mut u8,
    len: usize,
    owner: impl Send + 'static,
) -> Result<Option<(Region, NonNull<u8>)>> {
    // SAFETY: the contract is the same, and the region keeps `owner` for as long.
    let registration = unsafe { raw::MemoryRegion::borrow_ibv(pd, mr, None, ()) }?;
    if len == 0 {
        return Ok(None);
    }
    let whole = registration.remote();
    let offset = (address.addr() as u64).checked_sub(whole.address);
    let fits = offset.and_then(|it| whole.len.checked_sub(it)).is_some_and(|it| len as u64 <= it);
    let start = NonNull::new(address).filter(|_| fits).ok_or_else(|| {
        let text = format!(
            "the {len} bytes at {address:p} do not lie within the ibv_mr, which has {} at {:#x}",
            whole.len, whole.address
        );
        Error::new(ErrorKind::InvalidInput, text)
    })?;
    Ok(Some((Region::borrowed(pd, registration, Box::new(owner)), start)))
}

fn lend(registration: Option<&raw::MemoryRegion>) -> Result<*mut c_void> {
    registration.ok_or_else(|| Error::invalid("empty memory has no registration"))?.as_ibv()
}

impl Buffer {
    /// A buffer of the `len` bytes at `address`, under the `struct ibv_mr *` with which C code has
    /// registered them in `pd`. It registers nothing, and makes no system call.
    ///
    /// `owner` is dropped with the last buffer that is split from this one, and the bytes are then
    /// C's again. A panic in that drop aborts the process.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) unless the bytes lie within `mr`, and as
    /// [`raw::MemoryRegion::borrow_ibv`].
    ///
    /// # Safety
    ///
    /// Until `owner` is dropped:
    ///
    /// - `mr` must stay registered as it is, by the addresses of its memory, as `ibv_reg_mr` does.
    ///   Without `IBV_ACCESS_LOCAL_WRITE`, a receive or a read into the buffer fails;
    /// - the bytes must be initialised, writable and allocated;
    /// - nothing else may read or write them: not C, a request of C's, another buffer, or a peer
    ///   that has the region's `rkey`.
    pub unsafe fn borrow_ibv(
        pd: &ProtectionDomain,
        mr: *mut c_void,
        address: *mut u8,
        len: usize,
        owner: impl Send + 'static,
    ) -> Result<Self> {
        // SAFETY: the contract covers this one, and all that a buffer needs of its bytes.
        let found = unsafe { borrow(pd, mr, address, len, owner) }?;
        Ok(found.map_or_else(Self::default, |(region, start)| Self::whole(region, start, len)))
    }

    /// The `struct ibv_mr *` that covers its bytes, for C code to post them with its `lkey`. The
    /// region may cover other buffers too, so pass [`as_mut_ptr`](slice::as_mut_ptr) and the length
    /// with it.
    ///
    /// While C or a request of C's uses the bytes, keep the buffer, and neither post nor dereference
    /// it. See [the terms](crate::ibv).
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) if it has no memory, and as
    /// [`Context::as_ibv`](crate::Context::as_ibv).
    pub fn as_ibv(&self) -> Result<*mut c_void> {
        lend(self.region().map(|it| &it.registration))
    }
}

impl SharedBuffer {
    /// As [`Buffer::borrow_ibv`], for bytes that both sides may read and send at once.
    ///
    /// # Errors
    ///
    /// As for [`Buffer::borrow_ibv`].
    ///
    /// # Safety
    ///
    /// Until `owner` is dropped, `mr` must stay registered as it is, by the addresses of its memory.
    /// The bytes must be initialised and allocated, and nothing may write them, peers included.
    pub unsafe fn borrow_ibv(
        pd: &ProtectionDomain,
        mr: *mut c_void,
        address: *const u8,
        len: usize,
        owner: impl Send + 'static,
    ) -> Result<Self> {
        // SAFETY: the contract covers this one, and all that a shared buffer needs of its bytes.
        let found = unsafe { borrow(pd, mr, address.cast_mut(), len, owner) }?;
        Ok(found.map_or_else(Self::default, |(region, start)| Self::whole(region, start, len)))
    }

    /// As [`Buffer::as_ibv`]. C may only read and send the bytes, and Rust may go on doing both.
    ///
    /// # Errors
    ///
    /// As for [`Buffer::as_ibv`].
    pub fn as_ibv(&self) -> Result<*mut c_void> {
        lend(self.region().map(|it| &it.registration))
    }
}

impl<B: Default + Send> RemoteReadable<B> {
    /// The `struct ibv_mr *` of just its bytes, until they are revoked. C may only read and send them.
    ///
    /// # Errors
    ///
    /// As for [`Buffer::as_ibv`].
    pub fn as_ibv(&self) -> Result<*mut c_void> {
        lend(self.registration())
    }
}

impl RemoteWritable {
    /// The `struct ibv_mr *` of just its bytes, until they are revoked. C's requests may read and
    /// write them at any time, as a peer's do.
    ///
    /// # Errors
    ///
    /// As for [`Buffer::as_ibv`].
    pub fn as_ibv(&self) -> Result<*mut c_void> {
        lend(self.registration().ok())
    }
}
