//! Protection zones.

use std::sync::{Arc, Weak};

use ib_verbs::{ProtectionDomain, Receive};

use crate::{Adapter, Buffer, Error, Failure, Privileges, Region, Result, ReturnType};

/// Memory and endpoints that may be used together.
///
/// ```
#[doc = include_str!("doctest_adapter.txt")]
/// let (zone, other) = (adapter.create_zone()?, adapter.create_zone()?);
/// let refusal = other.expose(zone.allocate(64)?, Privileges::REMOTE_READ).unwrap_err();
/// assert_eq!(Error::from(refusal).kind(), ReturnType::PROTECTION_VIOLATION);
/// # Ok::<(), ib_dapl::Error>(())
/// ```
#[derive(Clone, Debug)]
#[doc(alias = "DAT_PZ_HANDLE")]
pub struct Zone {
    pub(crate) pd: ProtectionDomain,
    pub(crate) adapter: Adapter,
}

impl Adapter {
    /// Makes a protection zone.
    ///
    /// # Errors
    ///
    /// `INSUFFICIENT_RESOURCES` if the device has no protection domain left.
    #[doc(alias = "dat_pz_create", alias = "dapls_ib_pd_alloc")]
    pub fn create_zone(&self) -> Result<Zone> {
        Ok(Zone { pd: self.0.context.create_pd()?, adapter: self.clone() })
    }
}

impl Zone {
    /// The adapter that it belongs to.
    pub fn adapter(&self) -> &Adapter {
        &self.adapter
    }

    /// Allocates and registers `len` zeroed bytes, which no peer can reach.
    ///
    /// Registering is slow, so do it once and [split](Buffer::split_off) the buffer.
    ///
    /// # Errors
    ///
    /// `INSUFFICIENT_RESOURCES` if there is not so much memory, or with `RESOURCE_MEMORY` past
    /// `ulimit -l`.
    #[doc(alias = "dat_lmr_create", alias = "dapls_ib_mr_register")]
    pub fn allocate(&self, len: usize) -> Result<Buffer> {
        Ok(self.pd.buffer(len)?)
    }

    /// Registers the bytes of `memory` where they lie. [`Buffer::into_vec`] gives them back.
    ///
    /// # Errors
    ///
    /// As [`allocate`](Self::allocate).
    #[doc(alias = "DAT_MEM_TYPE_VIRTUAL")]
    pub fn register(&self, memory: Vec<u8>) -> Result<Buffer, Failure<Vec<u8>>> {
        self.pd.register(memory).map_err(Failure::convert)
    }

    /// Opens a buffer of this zone to the peers of its endpoints. With no privileges, they reach it
    /// only through [windows](Region::create_window).
    ///
    /// # Errors
    ///
    /// `PROTECTION_VIOLATION` for another zone's buffer, and `INVALID_PARAMETER` for a chain.
    /// Otherwise as [`allocate`](Self::allocate).
    pub fn expose(
        &self,
        buffer: Buffer,
        privileges: Privileges,
    ) -> Result<Region, Failure<Buffer>> {
        match self.check_owns(&buffer) {
            Ok(()) => Region::new(&self.pd, buffer, privileges),
            Err(error) => Err(error.returning(buffer)),
        }
    }

    /// Registers the memory of `region`, which may be another zone's, once more with `privileges`.
    /// Each of the two outlives the other.
    ///
    /// # Errors
    ///
    /// `INVALID_HANDLE` for another adapter's region, and otherwise as
    /// [`allocate`](Self::allocate).
    #[doc(alias = "DAT_MEM_TYPE_LMR", alias = "dapls_ib_mr_register_lmr")]
    pub fn register_over(&self, region: &Region, privileges: Privileges) -> Result<Region> {
        region.again(&self.pd, privileges)
    }

    /// The `len` bytes that this adapter's users know by `cookie`. The first to ask allocates them,
    /// zeroed, and they last while anyone holds them.
    ///
    /// Those who ask in the same zone for the same privileges share the registration too.
    ///
    /// # Errors
    ///
    /// `INVALID_PARAMETER` if the cookie has memory of another length, and otherwise as
    /// [`allocate`](Self::allocate).
    #[doc(alias = "DAT_MEM_TYPE_SHARED_VIRTUAL", alias = "dapls_ib_mr_register_shared")]
    pub fn share(&self, cookie: &[u8; 40], len: usize, privileges: Privileges) -> Result<Region> {
        let mut table = self.adapter.0.shared_regions.lock()?;
        table.retain(|_, users| {
            users.retain(|it| it.strong_count() > 0);
            !users.is_empty()
        });
        let users = table.entry(*cookie).or_default();
        let known: Vec<_> = users.iter().filter_map(Weak::upgrade).map(Region).collect();
        let same = known.iter().find(|it| it.0.pd.is(&self.pd) && it.privileges() == privileges);
        let region = match (known.first(), same) {
            (Some(first), _) if first.size() != len => {
                let text = "the memory of this cookie has {} bytes, not {}";
                let sizes = [first.size() as u64, len as u64];
                return Err(Error::with_numbers(ReturnType::INVALID_PARAMETER, text, sizes));
            }
            (_, Some(same)) => return Ok(same.clone()),
            (Some(first), None) => self.register_over(first, privileges)?,
            (None, None) => self.expose(self.allocate(len)?, privileges)?,
        };
        users.push(Arc::downgrade(&region.0));
        Ok(region)
    }

    fn check_owns(&self, buffer: &Buffer) -> Result<()> {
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
