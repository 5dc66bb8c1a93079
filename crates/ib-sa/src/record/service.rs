//! Services.

use ib_types::{Gid, PKey, ServiceId};

use super::fields::{self, Record, record};
use super::name::Name;
use crate::abi::{UserServiceRec, WireService};

record! {
    /// A service that a port offers. Its ID, GID and P_Key identify the record.
    ///
    /// Each element of the data has a bit in the mask. The setters mark them all;
    /// [`Query::with_mask`](crate::Query::with_mask) can match on fewer.
    #[doc(alias = "ib_sa_service_rec", alias = "ibv_sa_service_rec")]
    pub struct ServiceRecord: SERVICE_REC as WireService {
        /// The service.
        id: ServiceId = 1, in service_id;
        /// The port that offers it.
        gid: Gid = 1 << 1, in service_gid;
        /// The partition.
        pkey: PKey = 1 << 2, in service_pkey;
        /// The seconds until the record expires, or [`FOREVER`](Self::FOREVER).
        lease: u32 = 1 << 4, in service_lease;
        /// The secret that guards the name. Only trusted requests get to read it.
        key: [u8; 16] = 1 << 5, in service_key;
        /// The service's name.
        name: Name = 1 << 6, in service_name;
        /// Whatever the service defines.
        data8: [u8; 16] = 0xffff << 7, in service_data8;
        /// Whatever the service defines.
        data16: [u16; 8] = 0xff << 23, in service_data16;
        /// Whatever the service defines.
        data32: [u32; 4] = 0xf << 31, in service_data32;
        /// Whatever the service defines.
        data64: [u64; 2] = 0x3 << 35, in service_data64;
    }
}

impl ServiceRecord {
    /// The lease that never ends.
    pub const FOREVER: u32 = u32::MAX;
}

impl From<UserServiceRec> for ServiceRecord {
    fn from(record: UserServiceRec) -> Self {
        Self::from_wire(&zerocopy::transmute!(record))
    }
}
