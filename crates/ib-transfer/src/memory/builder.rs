//! The choices made for a region, and the ways to give it memory.

use std::any::Any;
use std::marker::PhantomData;
use std::os::fd::BorrowedFd;
use std::sync::Arc;

use ib_verbs::raw::{Mapping, Owner};
use ib_verbs::{Access, Error, Failure, Result};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::kind::{DeviceMemory, Owned, PeerWritable, Shared};
use super::registration::Backing;
use super::{Region, Registration};
use crate::adapter::Adapters;
use crate::location::Location;

/// Makes a [`Region`]. It comes from [`Domain::region`](crate::Domain::region).
///
/// | The memory | Call |
/// |---|---|
/// | a `Vec`, a `Box`, a `BytesMut`, a memory map | [`register`](Self::register) |
/// | a `Bytes`, an `Arc`, a file that is mapped read-only | [`register_shared`](Self::register_shared) |
/// | new | [`allocate`](Self::allocate), [`allocate_huge`](Self::allocate_huge) |
/// | a GPU's | [`register_dmabuf`](Self::register_dmabuf), [`register_address`](Self::register_address) |
///
/// ```
/// # let domain = ib_transfer::Domain::open("", &ib_soft::Fabric::private()?.devices())?;
/// let inbox = domain.region().writable().relaxed_ordering().register(vec![0u8; 1 << 16])?;
/// let mut first = [1; 8];
/// inbox.read_at(0, &mut first)?;
/// assert_eq!(first, [0; 8]);
/// # Ok::<(), ib_transfer::Error>(())
/// ```
///
/// # Errors
///
/// Each adapter pins the memory, and counts it against `ulimit -l`. Past that limit the error is
/// `MemoryLock`. An adapter that has been removed is passed over, unless all have been. A failure
/// holds the memory's owner, unless an adapter that had taken it has not confirmed letting it go.
#[derive(derive_more::Debug)]
#[debug("RegionBuilder({access:?})")]
#[must_use]
pub struct RegionBuilder<K = Owned> {
    adapters: Arc<Adapters>,
    /// `REMOTE_WRITE` is set if and only if the kind is [`PeerWritable`].
    access: Access,
    location: Option<Location>,
    kind: PhantomData<fn() -> K>,
}

impl RegionBuilder {
    pub(crate) fn new(adapters: Arc<Adapters>) -> Self {
        Self { adapters, access: Access::LOCAL_WRITE, location: None, kind: PhantomData }
    }

    /// Lets every peer of the domain read all of it, at any time. A peer that reads a page while its
    /// owner changes it gets some old bytes and some new.
    #[doc(alias = "IBV_ACCESS_REMOTE_READ")]
    pub fn readable(self) -> Self {
        Self { access: self.access | Access::REMOTE_READ, ..self }
    }

    /// Lets every peer of the domain read and write all of it, at any time. So it lends no slice to
    /// safe code.
    #[doc(alias = "IBV_ACCESS_REMOTE_WRITE")]
    pub fn writable(self) -> RegionBuilder<PeerWritable> {
        let Self { adapters, access, location, .. } = self.readable();
        RegionBuilder {
            adapters,
            access: access | Access::REMOTE_WRITE,
            location,
            kind: PhantomData,
        }
    }

    /// Registers bytes that nobody writes, where they lie and without write access.
    ///
    /// # Errors
    ///
    /// As [any registration](Self#errors).
    pub fn register_shared<T, E>(self, owner: T) -> Result<Region<Shared>, Failure<Option<T>>>
    where
        T: AsRef<[E]> + Send + 'static,
        E: IntoBytes + Immutable,
    {
        let builder = Self { access: self.access - Access::LOCAL_WRITE, ..self };
        // SAFETY: nothing may write the bytes, and the kind lends no `&mut`.
        unsafe { builder.adopt(Owner::shared(owner)) }
    }
}

impl<K> RegionBuilder<K> {
    /// Lets an adapter reorder its accesses on PCIe, where it can. Some machines need that for full
    /// speed. The end of a transfer and its notice still come after its bytes, but a peer that
    /// watches the memory itself may see the last byte of a write before the first.
    #[doc(alias = "IBV_ACCESS_RELAXED_ORDERING")]
    pub fn relaxed_ordering(self) -> Self {
        Self { access: self.access | Access::RELAXED_ORDERING, ..self }
    }

    /// Has the adapters that can fault pages in when they are used, so that they pin none. The
    /// first use of a page is then slow. [`Region::is_on_demand`] tells whether all of them do.
    #[doc(alias = "IBV_ACCESS_ON_DEMAND")]
    pub fn on_demand(self) -> Self {
        Self { access: self.access | Access::ON_DEMAND, ..self }
    }

    /// Says where the memory is, as a GPU's needs. By default the kernel is asked for its NUMA node.
    pub fn at(self, location: Location) -> Self {
        Self { location: Some(location), ..self }
    }

    /// Registers the bytes of `owner` where they lie. Its elements may be any plain numbers.
    /// [`Region::into_owner`] gives it back.
    ///
    /// # Errors
    ///
    /// As [any registration](Self#errors).
    #[doc(alias = "ibv_reg_mr")]
    pub fn register<T, E>(self, owner: T) -> Result<Region<K>, Failure<Option<T>>>
    where
        T: AsMut<[E]> + Send + 'static,
        E: FromBytes + IntoBytes,
    {
        // SAFETY: the bytes may be written, and the kind is the one that goes with the access.
        unsafe { self.adopt(Owner::mutable(owner)) }
    }

    /// Allocates `len` zeroed bytes, of the memory that the first adapter moves best.
    ///
    /// # Errors
    ///
    /// As [any registration](Self#errors), and `Exhausted` if there is not so much memory.
    pub fn allocate(self, len: usize) -> Result<Region<K>> {
        let memory = self.adapters.list[0].context().allocate(len.max(1))?;
        self.adopt_new(memory, len)
    }

    /// Allocates `len` zeroed bytes in huge pages of 2 MiB, which must have been reserved.
    ///
    /// # Errors
    ///
    /// As [any registration](Self#errors), and `Exhausted` if too few huge pages are free.
    pub fn allocate_huge(self, len: usize) -> Result<Region<K>> {
        self.adopt_new(Mapping::huge(len.max(1))?, len)
    }

    /// Registers `len` bytes from `offset` of a dma-buf. The file may be closed afterwards.
    ///
    /// # Errors
    ///
    /// As [any registration](Self#errors), and `Unsupported` if an adapter takes no dma-buf.
    ///
    /// # Safety
    ///
    /// While the region, a clone or a page of it lives, transfers and peers may read and write those
    /// bytes as this builder allows. So no reference into a mapping of them may exist meanwhile.
    #[doc(alias = "ibv_reg_dmabuf_mr")]
    pub unsafe fn register_dmabuf(
        self,
        dmabuf: BorrowedFd<'_>,
        offset: usize,
        len: usize,
    ) -> Result<Region<DeviceMemory>> {
        let dmabuf = Some(dmabuf.try_clone_to_owned()?);
        // SAFETY: the kernel keeps the memory, the caller answers for references, and the kind lends none.
        unsafe { self.finish(Backing { address: offset, len, dmabuf, keeper: Arc::new(()) }) }
    }

    /// Registers the `len` bytes at `address`, such as a GPU's under `nvidia-peermem`. It drops
    /// `keeper` once the adapters are done with them, so that is the place to free them.
    ///
    /// # Errors
    ///
    /// As [any registration](Self#errors), and `InvalidInput` if the bytes run past the end of the
    /// address space or an adapter cannot pin them.
    ///
    /// # Safety
    ///
    /// The bytes must stay allocated until `keeper` is dropped. Until then transfers and peers may
    /// read and write them as this builder allows, so no reference may exist to bytes that they write.
    pub unsafe fn register_address(
        self,
        address: *mut u8,
        len: usize,
        keeper: impl Send + Sync + 'static,
    ) -> Result<Region<DeviceMemory>> {
        let (address, keeper) = (address.expose_provenance(), Arc::new(keeper));
        // SAFETY: the caller answers for the memory, and the kind lends no reference.
        unsafe { self.finish(Backing { address, len, dmabuf: None, keeper }) }
    }

    /// `memory` must be new, and have at least `len` bytes.
    fn adopt_new(self, memory: Mapping, len: usize) -> Result<Region<K>> {
        let address = memory.start().as_ptr().expose_provenance();
        // SAFETY: the mapping keeps its zeroed bytes, and the kind goes with the access.
        unsafe { self.finish(Backing { address, len, dmabuf: None, keeper: Arc::new(memory) }) }
    }

    /// # Safety
    ///
    /// The owner must be a mutable one, unless neither the access nor the kind `L` allows a write.
    unsafe fn adopt<T: Any, L>(self, mut owner: Owner) -> Result<Region<L>, Failure<Option<T>>> {
        let prepared = self.adapters.list.iter().try_for_each(|it| owner.prepare_for(it.context()));
        let (address, len) = (owner.start().as_ptr().expose_provenance(), owner.size());
        let owner = Arc::new(owner);
        let backing = Backing { address, len, dmabuf: None, keeper: owner.clone() };
        // SAFETY: the owner keeps the bytes, and the caller answers for the rest.
        prepared.and_then(|()| unsafe { self.finish(backing) }).map_err(|error| {
            let owner = Arc::into_inner(owner).and_then(|it| it.into_inner().ok());
            error.returning(owner)
        })
    }

    /// # Safety
    ///
    /// As for [`Registration::new`], given what the kind `L` lends.
    unsafe fn finish<L>(self, backing: Backing) -> Result<Region<L>> {
        self.adapters.process.check()?;
        if backing.address.checked_add(backing.len).is_none() {
            return Err(Error::invalid("the region runs past the end of the address space"));
        }
        let Self { adapters, access, location, .. } = self;
        // SAFETY: the contract is the same.
        let registration =
            unsafe { Registration::new(&adapters, backing, access, location.as_ref()) };
        Ok(Region::new(Arc::new(registration?)))
    }
}
