//! A registration together with the memory under it.

use std::mem::ManuallyDrop;
use std::ptr::NonNull;

use ib_provider::Mapping;

use crate::abi::Access;
use crate::{Error, Failure, ProtectionDomain, Result, raw};

/// The longest vector that is copied, where a forked child is given registered pages only late.
const LONGEST_COPY: usize = 1 << 20;

enum Storage {
    Mapped(Mapping),
    Heap(Vec<u8>),
    /// A vector, and the memory that is registered in its place.
    Copied(Vec<u8>, Mapping),
}

/// Local-only registered memory. The memory is freed only once it has been deregistered.
pub(super) struct Region {
    registration: raw::MemoryRegion,
    storage: ManuallyDrop<Storage>,
    pub(super) pd: ProtectionDomain,
}

impl Region {
    /// New, zeroed memory, and its first byte.
    pub(super) fn allocate(pd: &ProtectionDomain, len: usize) -> Result<(Self, NonNull<u8>)> {
        let memory = pd.context().allocate(len)?;
        Self::of_mapping(pd, memory, len)
    }

    /// The same in huge pages.
    pub(super) fn allocate_huge(pd: &ProtectionDomain, len: usize) -> Result<(Self, NonNull<u8>)> {
        let memory = pd.context().call("allocate memory", |_| Ok(Mapping::huge(len)?))?;
        Self::of_mapping(pd, memory, len)
    }

    /// `memory` must be new, and have at least `len` bytes.
    fn of_mapping(
        pd: &ProtectionDomain,
        memory: Mapping,
        len: usize,
    ) -> Result<(Self, NonNull<u8>)> {
        let start = memory.start();
        // SAFETY: the region keeps the mapping until it is deregistered, and gives no peer access.
        let registration =
            unsafe { raw::MemoryRegion::new(pd, start.as_ptr(), len, Access::LOCAL_WRITE) }?;
        Ok((Self::new(registration, Storage::Mapped(memory), pd), start))
    }

    /// The caller's memory, and its first byte.
    pub(super) fn register(
        pd: &ProtectionDomain,
        mut memory: Vec<u8>,
    ) -> Result<(Self, NonNull<u8>), Failure<Vec<u8>>> {
        // A short vector may share a page with the C library's own state, which `fork` needs first.
        if memory.len() <= LONGEST_COPY && !pd.context().copies_on_fork() {
            return Self::copy(pd, memory);
        }
        let start = NonNull::new(memory.as_mut_ptr()).unwrap_or(NonNull::dangling());
        // SAFETY: as in `allocate`. Moving a vector does not move its bytes.
        match unsafe {
            raw::MemoryRegion::new(pd, start.as_ptr(), memory.len(), Access::LOCAL_WRITE)
        } {
            Ok(registration) => Ok((Self::new(registration, Storage::Heap(memory), pd), start)),
            Err(error) => Err(error.returning(memory)),
        }
    }

    fn copy(
        pd: &ProtectionDomain,
        memory: Vec<u8>,
    ) -> Result<(Self, NonNull<u8>), Failure<Vec<u8>>> {
        let (mut region, start) = match Self::allocate(pd, memory.len()) {
            Ok(allocated) => allocated,
            Err(error) => return Err(error.returning(memory)),
        };
        // SAFETY: the new memory is as long as the vector, and no request names it yet.
        unsafe { start.as_ptr().copy_from_nonoverlapping(memory.as_ptr(), memory.len()) };
        if let Storage::Mapped(mapping) = &*region.storage {
            *region.storage = Storage::Copied(memory, mapping.clone());
        }
        Ok((region, start))
    }

    fn new(registration: raw::MemoryRegion, storage: Storage, pd: &ProtectionDomain) -> Self {
        Self { registration, storage: ManuallyDrop::new(storage), pd: pd.clone() }
    }

    pub(super) fn lkey(&self) -> u32 {
        self.registration.lkey()
    }

    /// Deregisters a region made by [`register`](Self::register) and takes its vector. After a
    /// success the region may only be dropped.
    pub(super) fn take_vec(&mut self) -> Result<Vec<u8>> {
        let (memory, copy) = match &mut *self.storage {
            Storage::Heap(memory) => (memory, None),
            Storage::Copied(memory, copy) => (memory, Some(copy.start())),
            Storage::Mapped(_) => {
                let text = "this memory was allocated by the device, not as a vector";
                return Err(Error::invalid(text));
            }
        };
        self.registration.object.destroy("deregister memory")?;
        if let Some(copy) = copy {
            // SAFETY: the copy is as long as the vector, and the device is done with it.
            unsafe { memory.as_mut_ptr().copy_from_nonoverlapping(copy.as_ptr(), memory.len()) };
        }
        Ok(std::mem::take(memory))
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        let destroyed = self.registration.object.destroy("");
        // SAFETY: this is the only place that takes the storage.
        let storage = unsafe { ManuallyDrop::take(&mut self.storage) };
        if let Err(error) = destroyed {
            self.registration.object.abandon(&error, storage);
        }
    }
}
