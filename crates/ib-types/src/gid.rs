//! The global identifier.

use core::fmt;
use core::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use core::str::FromStr;

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use crate::layout::Notation;
use crate::number::Guid;
use crate::text::{self, Pairs, ParseError};

/// A global identifier: the 128-bit address of a port or a multicast group. On RoCE it is an IP
/// address.
///
/// It prints in full, as in sysfs, and with `{:#}` as an IPv6 address, as `ibv_devinfo` prints a
/// RoCE v2 GID. It parses from both, from 32 hex digits, from an IPv4 address, and from 16 bytes
/// between colons, in perftest's decimal or in hex. Bytes that could be either are refused.
///
/// ```
/// let gid: ib_types::Gid = "10.0.0.7".parse()?;
/// assert_eq!(format!("{gid}"), "0000:0000:0000:0000:0000:ffff:0a00:0007");
/// assert_eq!(format!("{gid:#}"), "::ffff:10.0.0.7");
/// assert_eq!("00:00:00:00:00:00:00:00:00:00:255:255:10:00:00:07".parse(), Ok(gid));
/// # Ok::<(), ib_types::ParseError>(())
/// ```
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[doc(alias = "ibv_gid", alias = "ib_gid", alias = "umad_gid")]
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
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
        // `ibv_devinfo` adds the type.
        let text = [", RoCE v1", ", RoCE v2"].into_iter().fold(text, str::trim_end_matches);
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
        match (value, decimal_bytes(text)) {
            (Some(hex), Some(decimal)) if hex != decimal => Err(ParseError::ambiguous(
                "GID",
                "these 16 bytes may be decimal, as perftest prints them, or hex; write it as an \
                 IPv6 address, or put 0x before hex",
            )),
            (Some(value), _) | (_, Some(value)) => Ok(Self(value.to_be_bytes())),
            (None, None) => Err(ParseError::new(
                "GID",
                "an IPv6 or IPv4 address, 32 hex digits, or 16 bytes between colons",
            )),
        }
    }
}

fn decimal_bytes(text: &str) -> Option<u128> {
    let mut bytes = text.split(':').map(text::decimal::<u8>);
    let value = (0..16).try_fold(0, |value, _| Some(value << 8 | u128::from(bytes.next()??)));
    value.filter(|_| bytes.next().is_none())
}

text::debug_as_display!(Gid);
crate::describe!(Gid([u8; 16]) as Notation::Groups);
