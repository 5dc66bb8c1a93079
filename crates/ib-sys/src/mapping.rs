//! Owned ranges of address space.

use std::fmt;
use std::num::NonZeroUsize;
use std::os::fd::BorrowedFd;
use std::ptr::NonNull;
use std::sync::Arc;

use nix::sys::mman::{MapFlags, ProtFlags, mmap, mmap_anonymous, munmap};
use nix::unistd::{SysconfVar, sysconf};

use crate::error::{Error, Result};

const READ_WRITE: ProtFlags = ProtFlags::PROT_READ.union(ProtFlags::PROT_WRITE);

/// The bytes of a page of memory.
#[doc(alias = "getpagesize")]
pub fn page_size() -> usize {
    sysconf(SysconfVar::PAGE_SIZE).ok().flatten().map_or(4096, |size| size as usize)
}

/// Readable, writable, page-aligned memory that stays in place while a clone of this lives.
///
/// It lends no references, since a device may be writing to it.
///
/// ```
/// let memory = ib_sys::Mapping::anonymous(4096)?;
/// let clone = memory.clone();
/// // SAFETY: the byte lies within, and nothing else uses it.
/// unsafe { memory.start().write(7) };
/// drop(memory);
/// // SAFETY: the clone keeps it mapped.
/// assert_eq!(unsafe { clone.start().read() }, 7);
/// # Ok::<(), ib_sys::Error>(())
/// ```
#[derive(Clone)]
#[doc(alias = "mmap")]
pub struct Mapping {
    start: NonNull<u8>,
    len: usize,
    _owner: Arc<dyn Send + Sync>,
}

// SAFETY: a mapping only hands out a raw pointer, and its owner is `Send + Sync`.
unsafe impl Send for Mapping {}
// SAFETY: as for `Send`.
unsafe impl Sync for Mapping {}

impl Mapping {
    /// Maps `len` bytes of private, zeroed memory.
    ///
    /// # Errors
    ///
    /// `EINVAL` for a `len` of 0, and `ENOMEM` if there is no memory or address space.
    #[doc(alias = "MAP_ANONYMOUS")]
    pub fn anonymous(len: usize) -> Result<Self> {
        Self::zeroed(len, MapFlags::MAP_PRIVATE)
    }

    /// Maps `len` zeroed bytes for a queue whose address goes to an adapter. A `fork` shares the
    /// pages and copies none, so the process keeps those that the kernel has pinned.
    ///
    /// # Errors
    ///
    /// As [`anonymous`](Self::anonymous).
    pub fn for_queue(len: usize) -> Result<Self> {
        Self::zeroed(len, MapFlags::MAP_SHARED)
    }

    /// Maps at least `len` bytes of private, zeroed memory in huge pages of 2 MiB.
    ///
    /// # Errors
    ///
    /// `EINVAL` for a `len` of 0, and `ENOMEM` if too few such pages are free. The text says how to
    /// reserve them.
    #[doc(alias = "MAP_HUGETLB")]
    pub fn huge(len: usize) -> Result<Self> {
        const LACK: &str = "too few huge pages of 2 MiB are free; reserve more in \
                            /sys/kernel/mm/hugepages/hugepages-2048kB/nr_hugepages";
        let flags = MapFlags::MAP_PRIVATE | MapFlags::MAP_HUGETLB | MapFlags::MAP_HUGE_2MB;
        // Only whole pages can be unmapped.
        let len = len.checked_next_multiple_of(2 << 20).ok_or(nix::Error::ENOMEM)?;
        Self::zeroed(len, flags).map_err(|error| match len {
            0 => error,
            _ => Error::new(libc::ENOMEM, LACK),
        })
    }

    fn zeroed(len: usize, flags: MapFlags) -> Result<Self> {
        // SAFETY: the kernel chooses the address, so no existing memory is replaced.
        Self::mapped(len, |len| unsafe { mmap_anonymous(None, len, READ_WRITE, flags) })
    }

    /// Maps `len` bytes of `file` from `offset`, shared.
    ///
    /// # Errors
    ///
    /// `EINVAL` for a `len` of 0, `EOVERFLOW` for an offset beyond `off_t`, or the errno of `mmap`,
    /// such as `EACCES` unless the file is open for reading and writing.
    #[doc(alias = "MAP_SHARED")]
    pub fn shared(file: BorrowedFd<'_>, offset: u64, len: usize) -> Result<Self> {
        let offset = offset.try_into().map_err(|_| nix::Error::EOVERFLOW)?;
        // SAFETY: the kernel chooses the address, so no existing memory is replaced.
        Self::mapped(len, |len| unsafe {
            mmap(None, len, READ_WRITE, MapFlags::MAP_SHARED, file, offset)
        })
    }

    /// Wraps memory that `owner` keeps mapped.
    ///
    /// # Safety
    ///
    /// `start` must be page-aligned, and the `len` bytes from it must stay readable and writable
    /// until `owner` is dropped.
    pub unsafe fn from_owner(start: NonNull<u8>, len: usize, owner: Arc<dyn Send + Sync>) -> Self {
        Self { start, len, _owner: owner }
    }

    fn mapped(
        len: usize,
        map: impl FnOnce(NonZeroUsize) -> nix::Result<NonNull<libc::c_void>>,
    ) -> Result<Self> {
        let size =
            NonZeroUsize::new(len).ok_or_else(|| Error::new(libc::EINVAL, "the size is 0"))?;
        let start = map(size)?;
        Ok(Self { start: start.cast(), len, _owner: Arc::new(Pages { start, len }) })
    }

    /// The first byte.
    #[inline]
    pub fn start(&self) -> NonNull<u8> {
        self.start
    }

    /// The size in bytes.
    #[inline]
    pub fn size(&self) -> usize {
        self.len
    }
}

impl fmt::Debug for Mapping {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Mapping({} bytes at {:p})", self.len, self.start)
    }
}

/// What `mmap` returned, unmapped on drop.
struct Pages {
    start: NonNull<libc::c_void>,
    len: usize,
}

// SAFETY: any thread may unmap, and nothing else is done with the pointer.
unsafe impl Send for Pages {}
// SAFETY: a shared reference gives access to nothing.
unsafe impl Sync for Pages {}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: this is exactly the range that was mapped, and its last `Mapping` is gone.
        let _ = unsafe { munmap(self.start, self.len) };
    }
}
