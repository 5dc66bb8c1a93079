//! Services.

use ib_types::{Gid, PKey, ServiceId};

use super::{FieldError, Name, Record};
use crate::Attribute;
use crate::abi::WireService;
use crate::query::host_form;

host_form! {
    /// A service that a port offers. Its ID, GID and P_Key identify the record.
    ///
    /// Each element of the data has a bit in the mask. The setters mark them all;
    /// [`Query::with_mask`](crate::Query::with_mask) can match on fewer.
    #[doc(alias = "ib_sa_service_rec")]
    pub struct ServiceRecord {
        /// The service.
        id: ServiceId = 1;
        /// The port that offers it.
        gid: Gid = 1 << 1;
        /// The partition.
        pkey: PKey = 1 << 2;
        /// The seconds until the record expires, or [`FOREVER`](Self::FOREVER).
        lease: u32 = 1 << 4;
        /// The secret that guards the name. Only trusted requests get to read it.
        key: [u8; 16] = 1 << 5;
        /// The service's name.
        name: Name = 1 << 6;
        /// Whatever the service defines.
        data8: [u8; 16] = 0xffff << 7;
        /// Whatever the service defines.
        data16: [u16; 8] = 0xff << 23;
        /// Whatever the service defines.
        data32: [u32; 4] = 0xf << 31;
        /// Whatever the service defines.
        data64: [u64; 2] = 0x3 << 35;
    }
}

impl ServiceRecord {
    /// The lease that never ends.
    pub const FOREVER: u32 = u32::MAX;
}

impl Record for ServiceRecord {
    const ATTRIBUTE: Attribute = Attribute::SERVICE_REC;
    type Wire = WireService;

    fn from_wire(wire: &WireService) -> Self {
        Self {
            id: wire.service_id,
            gid: wire.service_gid,
            pkey: PKey::new(wire.service_pkey.get()),
            lease: wire.service_lease.get(),
            key: wire.service_key,
            name: Name(wire.service_name),
            data8: wire.service_data8,
            data16: wire.service_data16.map(Into::into),
            data32: wire.service_data32.map(Into::into),
            data64: wire.service_data64.map(Into::into),
        }
    }

    fn to_wire(&self) -> Result<WireService, FieldError> {
        Ok(WireService {
            service_id: self.id,
            service_gid: self.gid,
            service_pkey: self.pkey.get().into(),
            resv: 0.into(),
            service_lease: self.lease.into(),
            service_key: self.key,
            service_name: self.name.0,
            service_data8: self.data8,
            service_data16: self.data16.map(Into::into),
            service_data32: self.data32.map(Into::into),
            service_data64: self.data64.map(Into::into),
        })
    }
}
