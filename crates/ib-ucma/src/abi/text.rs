//! Addresses as text.

use core::fmt;
use core::str::FromStr;

use ib_types::{PKey, ServiceId};

use super::{Address, PortSpace, SockaddrIb};

/// Why a text is not an [`Address`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct AddressError(&'static str);

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let address = match self {
            Self::Ip(address) => return address.fmt(f),
            Self::Ib(address) => address,
        };
        write!(f, "gid:[{:#}", address.sib_addr)?;
        if address.sib_pkey.get() != PKey::DEFAULT.get() {
            write!(f, "%{:#06x}", address.sib_pkey.get())?;
        }
        match address.sib_sid {
            id if id == PortSpace::TCP.service_id(id.port()) => write!(f, "]:{}", id.port()),
            id => write!(f, "]:{id}"),
        }
    }
}

impl FromStr for Address {
    type Err = AddressError;

    fn from_str(text: &str) -> Result<Self, AddressError> {
        let forms = AddressError("write IP:PORT, [IPv6]:PORT or gid:[GID]:PORT");
        let Some(rest) = text.strip_prefix("gid:") else {
            return text.parse().map(Self::Ip).map_err(|_| forms);
        };
        let parts = rest.strip_prefix('[').and_then(|it| it.split_once("]:"));
        let (host, service) = parts.ok_or(forms)?;
        let (gid, pkey) = host.split_once('%').unwrap_or((host, "0xffff"));
        let gid =
            gid.parse().map_err(|_| AddressError("the GID must look like fe80::2:c903:1:1"))?;
        let pkey: PKey =
            pkey.parse().map_err(|_| AddressError("the P_Key must look like 0x8001"))?;
        let id = match service.starts_with("0x") {
            true => service.parse::<ServiceId>().ok(),
            false => service.parse().ok().map(|port| PortSpace::TCP.service_id(port)),
        };
        let id = id.ok_or(AddressError("end with a port, or a service ID that starts with 0x"))?;
        Ok(Self::Ib(SockaddrIb { sib_pkey: pkey.get().into(), ..SockaddrIb::service(gid, id) }))
    }
}
