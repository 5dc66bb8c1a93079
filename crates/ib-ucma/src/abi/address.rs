//! Socket addresses.

use core::net::{Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV6};

use ib_types::{Gid, PKey, ServiceId, open_enum, record};
use zerocopy::big_endian::{U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::PortSpace;

open_enum! {
    /// The family of a socket address.
    pub struct Family(u16) {
        /// No address.
        UNSPEC = 0,
        /// IPv4.
        INET = 2,
        /// IPv6.
        INET6 = 10,
        /// A GID and a service ID.
        IB = 27,
    }
}

impl Family {
    /// The size of this family's socket address, or 0 if the connection manager does not know it.
    #[doc(alias = "ucma_addrlen")]
    pub const fn address_len(self) -> usize {
        match self {
            Self::INET => size_of::<SockaddrIn>(),
            Self::INET6 => size_of::<SockaddrIn6>(),
            Self::IB => size_of::<SockaddrIb>(),
            _ => 0,
        }
    }
}

record! {
    /// An IPv4 address and a port.
    #[c("sockaddr_in", size = 16, align = 4)]
    pub struct SockaddrIn {
        pub sin_family: Family,
        pub sin_port: U16,
        pub sin_addr: U32,
        pub __pad: [u8; 8],
    }

    /// An IPv6 address and a port. Commands also use it as room for a [`SockaddrIn`].
    #[c("sockaddr_in6", size = 28)]
    pub struct SockaddrIn6 {
        pub sin6_family: Family,
        pub sin6_port: U16,
        pub sin6_flowinfo: U32,
        pub sin6_addr: [u8; 16],
        pub sin6_scope_id: u32,
    }

    /// An InfiniBand port and a service on it.
    #[c("sockaddr_ib", size = 48)]
    pub struct SockaddrIb {
        pub sib_family: Family,
        pub sib_pkey: U16,
        pub sib_flowinfo: U32,
        pub sib_addr: Gid,
        pub sib_sid: ServiceId,
        /// The bits of the service ID that are given. A bind chooses the others.
        pub sib_sid_mask: U64,
        pub sib_scope_id: u64,
    }

    /// Room for a socket address of any family.
    #[c("__kernel_sockaddr_storage", size = 128)]
    #[cfg_attr(target_pointer_width = "64", repr(align(8)))]
    #[cfg_attr(target_pointer_width = "32", repr(align(4)))]
    pub struct SockaddrStorage {
        pub ss_family: Family,
        pub __data: [u8; 126],
    }
}

impl SockaddrIb {
    /// The address of `port` in `space` at `gid`, in the default partition. Port 0 leaves the
    /// choice to the bind.
    #[doc(alias = "ucma_set_sid")]
    pub fn new(gid: Gid, space: PortSpace, port: u16) -> Self {
        Self::service(gid, space.service_id(port))
    }

    /// As [`new`](Self::new), for a whole service ID.
    pub fn service(gid: Gid, id: ServiceId) -> Self {
        let mask = if id.port() == 0 { !0xffff } else { !0 };
        Self {
            sib_family: Family::IB,
            sib_pkey: PKey::DEFAULT.get().into(),
            sib_addr: gid,
            sib_sid: id,
            sib_sid_mask: U64::new(mask),
            ..Self::default()
        }
    }
}

/// An address of any family that the connection manager knows.
///
/// It reads what it prints. An address by GID starts with `gid:`, and ends in a port of the
/// [TCP](PortSpace::TCP) port space or in a whole service ID. A P_Key may follow the GID, after `%`.
///
/// ```
/// use ib_ucma::abi::{Address, Family};
///
/// let address: Address = "gid:[fe80::2:c903:1:1]:7471".parse()?;
/// assert_eq!((address.family(), address.port()), (Family::IB, 7471));
/// assert_eq!(address, "gid:[fe80::2:c903:1:1%0xffff]:0x1061d2f".parse()?);
/// # Ok::<(), ib_ucma::abi::AddressError>(())
/// ```
#[doc(alias = "sockaddr")]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Address {
    /// An IP address and a port.
    Ip(SocketAddr),
    /// A GID and a service ID.
    Ib(SockaddrIb),
}

impl Address {
    /// Reads the socket address at the start of `bytes`, if its family is known and it is whole.
    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        fn read<T: FromBytes>(bytes: &[u8]) -> Option<T> {
            Some(T::read_from_prefix(bytes).ok()?.0)
        }
        Some(match read(bytes)? {
            Family::INET => {
                let SockaddrIn { sin_addr, sin_port, .. } = read(bytes)?;
                Self::Ip((Ipv4Addr::from(sin_addr.get()), sin_port.get()).into())
            }
            Family::INET6 => {
                let it: SockaddrIn6 = read(bytes)?;
                let (port, flow) = (it.sin6_port.get(), it.sin6_flowinfo.get());
                Self::Ip(
                    SocketAddrV6::new(it.sin6_addr.into(), port, flow, it.sin6_scope_id).into(),
                )
            }
            Family::IB => Self::Ib(read(bytes)?),
            _ => return None,
        })
    }

    /// Its family.
    pub const fn family(&self) -> Family {
        match self {
            Self::Ip(SocketAddr::V4(_)) => Family::INET,
            Self::Ip(SocketAddr::V6(_)) => Family::INET6,
            Self::Ib(_) => Family::IB,
        }
    }

    /// The port, which a service ID has in its low 16 bits.
    #[doc(alias = "ucma_get_port")]
    pub const fn port(&self) -> u16 {
        match self {
            Self::Ip(address) => address.port(),
            Self::Ib(address) => address.sib_sid.port(),
        }
    }

    /// The same with another port. Port 0 leaves the choice to a bind.
    #[must_use]
    pub fn with_port(mut self, port: u16) -> Self {
        match &mut self {
            Self::Ip(address) => address.set_port(port),
            Self::Ib(it) => {
                let id = ServiceId::new(it.sib_sid.get() & !0xffff | u64::from(port));
                let SockaddrIb { sib_sid, sib_sid_mask, .. } = SockaddrIb::service(it.sib_addr, id);
                (it.sib_sid, it.sib_sid_mask) = (sib_sid, sib_sid_mask);
            }
        }
        self
    }

    /// The host and the port, with a GID in the form of an IPv6 address.
    pub fn socket_addr(self) -> SocketAddr {
        match self {
            Self::Ip(address) => address,
            Self::Ib(address) => (Ipv6Addr::from(address.sib_addr), self.port()).into(),
        }
    }

    /// The GID and service ID, if it is one.
    pub const fn to_ib(self) -> Option<SockaddrIb> {
        match self {
            Self::Ip(_) => None,
            Self::Ib(address) => Some(address),
        }
    }

    /// The IP address and port, if it is one.
    pub const fn to_ip(self) -> Option<SocketAddr> {
        match self {
            Self::Ip(address) => Some(address),
            Self::Ib(_) => None,
        }
    }
}

impl From<SocketAddr> for Address {
    fn from(address: SocketAddr) -> Self {
        Self::Ip(address)
    }
}

impl From<SockaddrIb> for Address {
    fn from(address: SockaddrIb) -> Self {
        Self::Ib(address)
    }
}

/// `inner`, followed by zeroes.
fn widen<T: Default + FromBytes + IntoBytes>(inner: &(impl IntoBytes + Immutable)) -> T {
    let mut outer = T::default();
    outer.as_mut_bytes()[..size_of_val(inner)].copy_from_slice(inner.as_bytes());
    outer
}

impl From<SocketAddr> for SockaddrIn6 {
    fn from(address: SocketAddr) -> Self {
        match address {
            SocketAddr::V4(address) => widen(&SockaddrIn {
                sin_family: Family::INET,
                sin_port: address.port().into(),
                sin_addr: address.ip().to_bits().into(),
                __pad: [0; 8],
            }),
            SocketAddr::V6(address) => Self {
                sin6_family: Family::INET6,
                sin6_port: address.port().into(),
                sin6_flowinfo: address.flowinfo().into(),
                sin6_addr: address.ip().octets(),
                sin6_scope_id: address.scope_id(),
            },
        }
    }
}

impl From<SocketAddr> for SockaddrStorage {
    fn from(address: SocketAddr) -> Self {
        widen(&SockaddrIn6::from(address))
    }
}

impl From<Address> for SockaddrStorage {
    fn from(address: Address) -> Self {
        match address {
            Address::Ip(address) => address.into(),
            Address::Ib(address) => widen(&address),
        }
    }
}

impl SockaddrIn6 {
    /// The IPv4 or IPv6 address that it holds.
    pub fn get(&self) -> Option<SocketAddr> {
        Address::from_bytes(self.as_bytes())?.to_ip()
    }
}

impl SockaddrStorage {
    /// The address that it holds.
    pub fn get(&self) -> Option<Address> {
        Address::from_bytes(self.as_bytes())
    }
}
