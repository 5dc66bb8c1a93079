//! A registration together with the memory under it.

use std::any::Any;
use std::ptr::NonNull;

use ib_provider::Mapping;

use crate::abi::Access;
use crate::raw::Owner;
use crate::{Error, Failure, ProtectionDomain, Result, raw};

enum Storage {
    Mapped(#[expect(dead_code, reason = "it is held to be dropped")] Mapping),
    Owned(Owner),
    /// What keeps C code's registration and memory. The mutex only makes it `Sync`.
    #[cfg(feature = "rdmacore")]
    Borrowed(
        #[expect(dead_code, reason = "it is held to be dropped")] std::sync::Mutex<Box<dyn Send>>,
    ),
}

/// Local-only registered memory. The memory is freed only once it has been deregistered.
pub(super) struct Region {
    pub(super) registration: raw::MemoryRegion,
    /// It is there for as long as the registration lasts.
    storage: Option<Storage>,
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

    /// The bytes of an owner that holds a `T`, and the first of them.
    ///
    /// # Safety
    ///
    /// `access` must be empty, or else `LOCAL_WRITE` for a [mutable](Owner::mutable) owner.
    pub(super) unsafe fn register<T: Any>(
        pd: &ProtectionDomain,
        mut owner: Owner,
        access: Access,
    ) -> Result<(Self, NonNull<u8>), Failure<T>> {
        let registered = owner.prepare_for(pd.context()).and_then(|()| {
            // SAFETY: the region keeps the owner until it is deregistered, and moving that does not
            // move its bytes. They may be written if `access` says so, and no peer has any.
            unsafe { raw::MemoryRegion::new(pd, owner.start().as_ptr(), owner.size(), access) }
        });
        let start = owner.start();
        match registered {
            Ok(registration) => Ok((Self::new(registration, Storage::Owned(owner), pd), start)),
            Err(error) => Err(error.returning(owner.into_inner().expect("it holds that type"))),
        }
    }

    /// A registration of C code's, whose memory `owner` keeps.
    #[cfg(feature = "rdmacore")]
    pub(super) fn borrowed(
        pd: &ProtectionDomain,
        registration: raw::MemoryRegion,
        owner: Box<dyn Send>,
    ) -> Self {
        Self::new(registration, Storage::Borrowed(owner.into()), pd)
    }

    fn new(registration: raw::MemoryRegion, storage: Storage, pd: &ProtectionDomain) -> Self {
        Self { registration, storage: Some(storage), pd: pd.clone() }
    }

    pub(super) fn lkey(&self) -> u32 {
        self.registration.lkey()
    }

    /// Deregisters a region made by [`register`](Self::register) and takes its owner, if that is a
    /// `T`. After a success the region may only be dropped.
    pub(super) fn take_owner<T: Any>(&mut self) -> Result<T> {
        let Some(Storage::Owned(owner)) = &self.storage else {
            return Err(Error::invalid(
                "this memory was allocated by the device or is borrowed, and has no owner",
            ));
        };
        if !owner.is::<T>() {
            return Err(Error::invalid(
                "this memory's owner is of another type; ask for the type that was registered",
            ));
        }
        self.registration.object.destroy("deregister memory")?;
        let Some(Storage::Owned(owner)) = self.storage.take() else { unreachable!() };
        Ok(owner.into_inner().expect("the type has just been checked"))
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        match self.registration.object.destroy("") {
            Ok(()) => free(&mut self.storage),
            Err(error) => self.registration.object.abandon(&error, self.storage.take()),
        }
    }
}

/// It cannot unwind, since an owner's drop is any code, and may run in the middle of a poll.
extern "C" fn free(storage: &mut Option<Storage>) {
    *storage = None;
}
