//! Some memory's registrations: one on each adapter, for each piece.

use std::any::Any;
use std::os::fd::{AsFd, OwnedFd};
use std::ptr;
use std::sync::Arc;

use ib_verbs::raw::{MemoryRegion, Owner};
use ib_verbs::{Access, Error, ErrorKind, Result};

use crate::adapter::{Adapter, Adapters, on};
use crate::location::Location;
use crate::remote::{Keys, Layout, RemoteRegion, Rights};

/// The memory to register.
pub(super) struct Backing {
    /// With exposed provenance. For a dma-buf it is the offset in that.
    pub(super) address: usize,
    pub(super) len: usize,
    pub(super) dmabuf: Option<OwnedFd>,
    /// Keeps the memory. Each registration has a clone until it has ended.
    pub(super) keeper: Arc<dyn Any + Send + Sync>,
}

pub(crate) struct Registration {
    pub(super) backing: Backing,
    regions: Vec<MemoryRegion>,
    /// What the adapters have granted.
    access: Access,
    /// With the local keys.
    pub(crate) layout: Layout,
    pub(super) remote: RemoteRegion,
    pub(super) is_on_demand: bool,
    pub(crate) adapters: Arc<Adapters>,
}

impl Registration {
    /// # Safety
    ///
    /// The `backing` must stay valid while its keeper lives. No reference may exist to bytes that
    /// `access` lets a peer write, or that a request is filling.
    pub(super) unsafe fn new(
        adapters: &Arc<Adapters>,
        backing: Backing,
        access: Access,
        location: Option<&Location>,
    ) -> Result<Self> {
        let (address, len) = (backing.address as u64, backing.len as u64);
        let largest = adapters.largest_mr;
        let shift = if len <= largest { 63 } else { largest.ilog2().max(12) as u8 };
        let rights = match (access & Access::REMOTE_READ, access & Access::REMOTE_WRITE) {
            (_, Access::REMOTE_WRITE) => Rights::ReadAndWrite,
            (Access::REMOTE_READ, _) => Rights::Read,
            _ => Rights::Nothing,
        };
        let mut layout =
            Layout { domain: adapters.id, address, len, shift, rights, adapters: vec![] };
        let (mut by_adapter, mut is_on_demand) = (Vec::new(), true);
        for adapter in &adapters.list {
            // SAFETY: the contract is the same.
            by_adapter.push(match unsafe { backing.register_with_hints(adapter, shift, access) } {
                Ok((regions, granted)) => {
                    is_on_demand &= granted.contains(Access::ON_DEMAND);
                    Some(regions)
                }
                Err(error) if error.kind() == ErrorKind::DeviceRemoved => None,
                Err(error) => return Err(on(adapter.name(), error)),
            });
        }
        if by_adapter.iter().all(Option::is_none) {
            return Err(Error::new(ErrorKind::DeviceRemoved, "every adapter has been removed"));
        }
        // The pages have been faulted in by now.
        let location = location.cloned().unwrap_or_else(|| backing.locate(adapters));
        let keys = |key: &dyn Fn(&MemoryRegion) -> u32| {
            let keys = |(regions, adapter): (&Option<Vec<_>>, &Adapter)| {
                let distance = location.distance_to(&adapter.location) as u8;
                Some(Keys { distance, by_piece: regions.as_ref()?.iter().map(key).collect() })
            };
            by_adapter.iter().zip(&adapters.list).map(keys).collect()
        };
        let rkeys = keys(&|it| if rights == Rights::Nothing { 0 } else { it.remote().rkey });
        let remote = RemoteRegion(Arc::new(Layout { adapters: rkeys, ..layout.clone() }));
        layout.adapters = keys(&MemoryRegion::lkey);
        let (regions, adapters) =
            (by_adapter.into_iter().flatten().flatten().collect(), adapters.clone());
        Ok(Self { backing, regions, access, layout, remote, is_on_demand, adapters })
    }

    /// A registration for one read to fill, on an adapter that places a response as it does a
    /// peer's write. Memory that peers may write anyway needs none.
    ///
    /// # Safety
    ///
    /// The range must lie within. No reference to it may exist until the result is deregistered.
    pub(crate) unsafe fn sink(
        &self,
        adapter: &Adapter,
        offset: u64,
        len: u32,
    ) -> Result<MemoryRegion> {
        let access = Access::LOCAL_WRITE | Access::REMOTE_WRITE;
        // SAFETY: the contract is the same.
        unsafe { self.backing.register(adapter, offset as usize, len as usize, access) }
    }

    pub(crate) fn needs_sinks_on(&self, adapter: &Adapter) -> bool {
        adapter.quirks.reads_need_remote_write && !self.access.contains(Access::REMOTE_WRITE)
    }

    /// Whether the memory's owner is a `T`.
    pub(super) fn is_owned_by<T: Any>(&self) -> bool {
        self.backing.keeper.downcast_ref().is_some_and(Owner::is::<T>)
    }

    /// Ends every registration. After a failure some are left, and it can be called again.
    pub(super) fn deregister(&mut self) -> Result<()> {
        while let Some(region) = self.regions.pop() {
            if let Err(failure) = region.deregister() {
                let (error, region) = failure.into_parts();
                self.regions.push(region);
                return Err(error);
            }
        }
        match Arc::get_mut(&mut self.backing.keeper) {
            Some(_) => Ok(()),
            None => Err(Error::new(ErrorKind::Busy, "an adapter has not yet let the memory go")),
        }
    }
}

impl Backing {
    /// Registers each piece, without those of the hints in `access` that the adapter refuses.
    ///
    /// # Safety
    ///
    /// As for [`Registration::new`].
    unsafe fn register_with_hints(
        &self,
        adapter: &Adapter,
        shift: u8,
        access: Access,
    ) -> Result<(Vec<MemoryRegion>, Access)> {
        let piece = usize::try_from(1u64 << shift).unwrap_or(usize::MAX);
        let register = |offset: usize| {
            // SAFETY: the contract is the same, and the piece lies within.
            unsafe { self.register(adapter, offset, piece.min(self.len - offset), access) }
        };
        // Linux knows the second since 5.6, and from then on a driver may ignore it.
        let hint = [Access::ON_DEMAND, Access::RELAXED_ORDERING]
            .into_iter()
            .find(|&it| access.contains(it));
        let is_refusal =
            |it: &Error| matches!(it.kind(), ErrorKind::Unsupported | ErrorKind::InvalidInput);
        match ((0..self.len).step_by(piece).map(register).collect(), hint) {
            (Err(error), Some(hint)) if is_refusal(&error) => {
                // SAFETY: the contract is the same.
                unsafe { self.register_with_hints(adapter, shift, access - hint) }
            }
            (regions, _) => Ok((regions?, access)),
        }
    }

    /// # Safety
    ///
    /// As for [`Registration::new`], and the range must lie within.
    unsafe fn register(
        &self,
        adapter: &Adapter,
        offset: usize,
        len: usize,
        access: Access,
    ) -> Result<MemoryRegion> {
        let (pd, at) = (&adapter.pd, self.address + offset);
        // SAFETY: the registration gets the keeper, and the caller answers for references.
        let region = unsafe {
            match &self.dmabuf {
                Some(file) => {
                    MemoryRegion::from_dmabuf(pd, file.as_fd(), at, len, at as u64, access)
                }
                None => MemoryRegion::new(pd, ptr::with_exposed_provenance_mut(at), len, access),
            }
        }?;
        region.keep(self.keeper.clone());
        Ok(region)
    }

    /// It asks the kernel only where the answer could matter.
    fn locate(&self, adapters: &Adapters) -> Location {
        let differ = adapters.list.windows(2).any(|it| it[0].location.node != it[1].location.node);
        match self.dmabuf {
            None if differ => Location::of_memory(self.address, self.len),
            _ => Location::default(),
        }
    }
}
