//! Protection zones.

use ib_verbs::{ProtectionDomain, Receive};

use crate::{Adapter, Buffer, Dispatcher, Dispatchers, Endpoint, EndpointAttributes, Error};
use crate::{Failure, Privileges, Region, Result, ReturnType, SharedQueue};

/// Memory and endpoints that may be used together.
#[derive(Clone, Debug)]
#[doc(alias = "DAT_PZ_HANDLE")]
pub struct Zone {
    pub(crate) pd: ProtectionDomain,
    pub(crate) adapter: Adapter,
}

impl Zone {
    /// The adapter that it belongs to.
    pub fn adapter(&self) -> &Adapter {
        &self.adapter
    }

    /// Allocates and registers `len` zeroed bytes, which no peer can reach.
    ///
    /// Registering is slow, so do it once and [split](Buffer::split_off) the buffer.
    #[doc(alias = "dat_lmr_create")]
    pub fn allocate(&self, len: usize) -> Result<Buffer> {
        Ok(self.pd.buffer(len)?)
    }

    /// Registers the bytes of `memory` where they lie. [`Buffer::into_vec`] gives them back.
    #[doc(alias = "DAT_MEM_TYPE_VIRTUAL")]
    pub fn register(&self, memory: Vec<u8>) -> Result<Buffer, Failure<Vec<u8>>> {
        Ok(self.pd.register(memory).map_err(|it| it.map(|memory| memory))?)
    }

    /// Opens a buffer of this zone to the peers of its endpoints. With no privileges, they reach it
    /// only through [windows](Region::create_window).
    pub fn expose(
        &self,
        buffer: Buffer,
        privileges: Privileges,
    ) -> Result<Region, Failure<Buffer>> {
        Region::new(self, buffer, privileges)
    }

    /// Registers the memory of `region`, which may be another zone's, once more with `privileges`.
    /// Each of the two outlives the other.
    #[doc(alias = "DAT_MEM_TYPE_LMR")]
    pub fn register_over(&self, region: &Region, privileges: Privileges) -> Result<Region> {
        region.again(self, privileges)
    }

    /// The `len` bytes that this adapter's users know by `cookie`. The first to ask allocates them,
    /// zeroed, and they last while anyone holds them.
    ///
    /// Those who ask in the same zone for the same privileges share the registration too.
    #[doc(alias = "DAT_MEM_TYPE_SHARED_VIRTUAL")]
    pub fn share(&self, cookie: &[u8; 40], len: usize, privileges: Privileges) -> Result<Region> {
        Region::shared(self, cookie, len, privileges)
    }

    /// Makes an unconnected endpoint. Give it one `&mut Dispatcher` for all its events, or several
    /// as [`Dispatchers`].
    #[doc(alias = "dat_ep_create")]
    pub fn create_endpoint<'a>(
        &self,
        attributes: &EndpointAttributes,
        dispatchers: impl Into<Dispatchers<'a>>,
    ) -> Result<Endpoint> {
        Endpoint::new(self, None, attributes, dispatchers.into())
    }

    /// Makes a shared queue for `capacity` receives of up to `segments` chained buffers each, all
    /// of which complete on `receives`.
    #[doc(alias = "dat_srq_create")]
    pub fn create_shared_queue(
        &self,
        capacity: u32,
        segments: u32,
        receives: &mut Dispatcher,
    ) -> Result<SharedQueue> {
        SharedQueue::new(self, capacity, segments, receives)
    }

    /// Whether `other` is a clone of this.
    pub(crate) fn is(&self, other: &Self) -> bool {
        self.pd.is(&other.pd)
    }

    pub(crate) fn check_owns(&self, buffer: &Buffer) -> Result<()> {
        if buffer.is_in(&self.pd) { Ok(()) } else { Err(foreign_memory()) }
    }

    /// Why a queue of this zone has refused `buffer`.
    #[cold]
    pub(crate) fn refusal(&self, error: Error, buffer: Buffer) -> Failure<Buffer> {
        self.check_owns(&buffer).err().unwrap_or(error).returning(buffer)
    }

    #[cold]
    pub(crate) fn refused_receive(&self, failure: ib_verbs::Failure<Receive>) -> Failure<Buffer> {
        let (error, receive) = failure.into_parts();
        self.refusal(error.into(), receive.into_buffer())
    }
}

pub(crate) fn foreign_memory() -> Error {
    Error::new(ReturnType::PROTECTION_VIOLATION, "the memory belongs to another zone")
}
