//! The identifiers that are kept in network order.

use core::fmt;
use core::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use core::str::FromStr;

use zerocopy::big_endian::U64;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use crate::layout::Notation;
use crate::text::{self, Pairs, ParseError};

/// A global identifier: the 128-bit address of a port or a multicast group. On RoCE it is an IP
/// address.
///
/// It prints in full, as in sysfs, and with `{:#}` as an IPv6 address, as `ibv_devinfo` prints a
/// RoCE v2 GID. It parses from both, from 32 hex digits, from 16 bytes between colons, and from an
/// IPv4 address.
///
/// ```
/// let gid: ib_types::Gid = "10.0.0.7".parse()?;
/// assert_eq!(format!("{gid}"), "0000:0000:0000:0000:0000:ffff:0a00:0007");
/// assert_eq!(format!("{gid:#}"), "::ffff:10.0.0.7");
/// # Ok::<(), ib_types::ParseError>(())
/// ```
#[derive(
    Clone,
    Copy,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    FromBytes,
    IntoBytes,
    Immutable,
    KnownLayout,
    Unaligned,
)]
#[doc(alias = "ibv_gid")]
#[repr(transparent)]
pub struct Gid([u8; 16]);

impl Gid {
    /// All zeroes, which marks an empty slot of a GID table.
    pub const ZERO: Self = Self([0; 16]);
    /// The subnet prefix of a port that no subnet manager has given another: `fe80::/64`.
    pub const DEFAULT_PREFIX: u64 = 0xfe80 << 48;

    /// The GID with these bytes, in network order.
    pub const fn new(bytes: [u8; 16]) -> Self {
        Self(bytes)
    }

    /// The GID of the port `guid` on the subnet `prefix`.
    pub const fn from_parts(prefix: u64, guid: Guid) -> Self {
        Self(((prefix as u128) << 64 | guid.get() as u128).to_be_bytes())
    }

    /// The GID of the port `guid` under the default prefix.
    pub const fn link_local(guid: Guid) -> Self {
        Self::from_parts(Self::DEFAULT_PREFIX, guid)
    }

    /// The bytes, in network order.
    pub const fn get(self) -> [u8; 16] {
        self.0
    }

    /// The upper half.
    pub const fn subnet_prefix(self) -> u64 {
        (u128::from_be_bytes(self.0) >> 64) as u64
    }

    /// The lower half, which on InfiniBand is the port's GUID.
    pub const fn interface_id(self) -> Guid {
        Guid::new(u128::from_be_bytes(self.0) as u64)
    }

    /// Whether this is [`Gid::ZERO`].
    pub const fn is_zero(self) -> bool {
        u128::from_be_bytes(self.0) == 0
    }

    /// Whether it has the default prefix, which routers do not forward.
    pub const fn is_link_local(self) -> bool {
        self.subnet_prefix() == Self::DEFAULT_PREFIX
    }

    /// Whether it names a multicast group: `ff00::/8`, or an IPv4 multicast address on RoCE.
    pub fn is_multicast(self) -> bool {
        self.to_ip().is_multicast()
    }

    /// The IP address that it stands for on RoCE: IPv4 if it is IPv4-mapped.
    pub fn to_ip(self) -> IpAddr {
        Ipv6Addr::from(self).to_canonical()
    }
}

impl From<[u8; 16]> for Gid {
    fn from(bytes: [u8; 16]) -> Self {
        Self(bytes)
    }
}

impl From<Ipv6Addr> for Gid {
    fn from(ip: Ipv6Addr) -> Self {
        Self(ip.octets())
    }
}

impl From<Ipv4Addr> for Gid {
    fn from(ip: Ipv4Addr) -> Self {
        ip.to_ipv6_mapped().into()
    }
}

impl From<IpAddr> for Gid {
    fn from(ip: IpAddr) -> Self {
        match ip {
            IpAddr::V4(ip) => ip.into(),
            IpAddr::V6(ip) => ip.into(),
        }
    }
}

impl From<Gid> for Ipv6Addr {
    fn from(gid: Gid) -> Self {
        gid.0.into()
    }
}

impl fmt::Display for Gid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if f.alternate() {
            text::pad(f, Ipv6Addr::from(*self))
        } else {
            text::pad(f, Pairs(&self.0))
        }
    }
}

impl FromStr for Gid {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let text = text.trim();
        if let Ok(ip) = text.parse::<IpAddr>() {
            return Ok(ip.into());
        }
        let hex = text::strip_0x(text).unwrap_or(text);
        let whole = || text::digits(hex, 16).filter(|_| hex.len() == 32);
        // The subnet administration tools print the prefix and the GUID as two numbers.
        let halves = || {
            let half = |half: &str| {
                let half = text::strip_0x(half.trim())?;
                text::digits(half, 16).filter(|_| half.len() == 16)
            };
            let (prefix, guid) = text.split_once(':')?;
            Some(half(prefix)? << 64 | half(guid)?)
        };
        let value = whole().or_else(|| text::colon_groups(hex, 16)).or_else(halves);
        let error = ParseError::new("GID", "an IPv6 or IPv4 address, or 32 hex digits");
        value.map(|value| Self(value.to_be_bytes())).ok_or(error)
    }
}

macro_rules! big_endian_id {
    ($($(#[$attr:meta])* $name:ident, $what:literal, $notation:expr;)*) => {$(
        $(#[$attr])*
        #[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
        #[repr(transparent)]
        pub struct $name(U64);

        impl $name {
            /// Wraps a number in host order.
            pub const fn new(value: u64) -> Self {
                Self(U64::new(value))
            }

            /// The number in host order.
            pub const fn get(self) -> u64 {
                self.0.get()
            }
        }

        impl From<u64> for $name {
            fn from(value: u64) -> Self {
                Self::new(value)
            }
        }

        impl From<$name> for u64 {
            fn from(id: $name) -> Self {
                id.get()
            }
        }

        impl fmt::LowerHex for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.get().fmt(f)
            }
        }

        impl FromStr for $name {
            type Err = ParseError;

            fn from_str(text: &str) -> Result<Self, ParseError> {
                let value = text::number(text, 16).or_else(|| text::colon_groups(text.trim(), 8));
                let expected = "up to 16 hex digits, or four groups of four between colons";
                let error = ParseError::new($what, expected);
                value.and_then(|value| value.try_into().ok()).map(Self::new).ok_or(error)
            }
        }

        crate::describe!($name(U64) as $notation);
    )*};
}

big_endian_id! {
    /// A globally unique identifier: the 64-bit name of a node, a port or a system.
    ///
    /// It prints as in sysfs and `ibv_devinfo` (`0002:c903:00a1:b2c3`), and with `{:#018x}` as in
    /// `ibstat`.
    Guid, "GUID", Notation::Groups;
    /// What a listener waits on in the connection manager, as a port number is in TCP. It prints
    /// and parses as hex.
    ServiceId, "service ID", Notation::Hex(16);
}

impl ServiceId {
    /// The ID that the RDMA connection manager gives to `port` in a port space, such as `0x0106`
    /// for TCP.
    pub const fn from_port(port_space: u16, port: u16) -> Self {
        Self::new((port_space as u64) << 16 | port as u64)
    }

    /// The port space, if [`from_port`](Self::from_port) made this ID.
    pub const fn port_space(self) -> u16 {
        (self.get() >> 16) as u16
    }

    /// The port, if [`from_port`](Self::from_port) made this ID.
    pub const fn port(self) -> u16 {
        self.get() as u16
    }
}

impl fmt::Display for Guid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        text::pad(f, Pairs(self.as_bytes()))
    }
}

impl fmt::Display for ServiceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        text::pad(f, format_args!("{self:#018x}"))
    }
}

text::debug_as_display!(Gid, Guid, ServiceId);
crate::describe!(Gid([u8; 16]) as Notation::Groups);
