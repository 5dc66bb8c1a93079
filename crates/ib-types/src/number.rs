//! The identifiers that are numbers.

use core::fmt;
use core::str::FromStr;

use zerocopy::big_endian::U64;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use crate::layout::Notation::{Groups, Hex, Plain};
use crate::text::{self, Pairs, ParseError};

const MAX_24_BITS: u32 = 0xff_ffff;
const HEX_64: &str = "up to 16 hex digits, or four groups of four between colons";

/// Declares identifiers that keep an `$int` as a `$stored`. One in network order names the type
/// whose `new` and `get` swap its bytes.
macro_rules! numbers {
    ($(
        $(#[$attr:meta])*
        $name:ident($stored:ty) as $int:ty $(, by $swapped:ident)? {
            print: $notation:expr, parse: $parse:expr, error: $error:expr
        }
    )*) => {$(
        $(#[$attr])*
        #[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
        #[repr(transparent)]
        pub struct $name($stored);

        impl $name {
            /// Wraps a number, which is in host order, as it is.
            #[inline]
            pub const fn new(value: $int) -> Self {
                Self($($swapped::new)?(value))
            }

            /// The number, in host order.
            #[inline]
            pub const fn get(self) -> $int {
                $($swapped::get)?(self.0)
            }
        }

        impl From<$int> for $name {
            #[inline]
            fn from(value: $int) -> Self {
                Self::new(value)
            }
        }

        impl From<$name> for $int {
            #[inline]
            fn from(value: $name) -> Self {
                value.get()
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                match $notation {
                    Hex(digits) => text::pad(f, format_args!("0x{self:0digits$x}")),
                    Groups => text::pad(f, Pairs(self.as_bytes())),
                    _ => text::pad(f, self.get()),
                }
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
                let (what, expected) = $error;
                let value = $parse(text, what)?.and_then(|value| value.try_into().ok());
                value.map(Self::new).ok_or(ParseError::new(what, expected))
            }
        }

        text::debug_as_display!($name);
        crate::describe!($name($stored) as $notation);
    )*};
}

numbers! {
    /// A local identifier: a port's address within its InfiniBand subnet. It is 0 on RoCE.
    ///
    /// It prints in decimal, as in `ibstat`, and parses from that, from sysfs's `0x1a` and
    /// OpenSM's `LID:001A`. Digits after a zero, as in `0014`, are refused unless hex is their only
    /// reading.
    ///
    /// ```
    /// let lid: ib_types::Lid = "0x1a".parse()?;
    /// assert!(lid.is_unicast() && lid.to_string() == "26");
    /// # Ok::<(), ib_types::ParseError>(())
    /// ```
    Lid(u16) as u16 {
        print: Plain, parse: lid,
        error: ("LID", "a number up to 65535, or hex after 0x")
    }
    /// A partition key: 15 bits name the partition, and the top bit marks a full member.
    ///
    /// It prints as in sysfs (`0xffff`), and parses as hex with or without `0x`.
    ///
    /// ```
    /// let limited: ib_types::PKey = "0x7fff".parse()?;
    /// assert!(limited.matches(ib_types::PKey::DEFAULT) && !limited.matches(limited));
    /// # Ok::<(), ib_types::ParseError>(())
    /// ```
    #[doc(alias = "P_Key")]
    PKey(u16) as u16 {
        print: Hex(4), parse: in_hex,
        error: ("P_Key", "up to 4 hex digits")
    }
    /// The key that a datagram must carry for a UD queue pair to accept it.
    ///
    /// It prints as `0x11111111`, and parses as hex with or without `0x`.
    #[doc(alias = "Q_Key")]
    QKey(u32) as u32 {
        print: Hex(8), parse: in_hex,
        error: ("Q_Key", "up to 8 hex digits")
    }
    /// The 24-bit number of a queue pair.
    ///
    /// It prints as the pingpong programs do (`0x000011`), and parses from that or from the decimal
    /// of `rdma resource`.
    #[doc(alias = "qp_num")]
    Qpn(u32) as u32 {
        print: Hex(6), parse: in_24_bits,
        error: ("QP number", "a 24-bit number, in decimal or in hex after 0x")
    }
    /// A 24-bit packet sequence number. It prints and parses as a [`Qpn`] does.
    Psn(u32) as u32 {
        print: Hex(6), parse: in_24_bits,
        error: ("PSN", "a 24-bit number, in decimal or in hex after 0x")
    }
    /// A globally unique identifier: the 64-bit name of a node, a port or a system.
    ///
    /// It prints as in sysfs and `ibv_devinfo` (`0002:c903:00a1:b2c3`), and with `{:#018x}` as in
    /// `ibstat`.
    ///
    /// ```
    /// let guid: ib_types::Guid = "0x0002c90300a1b2c3".parse()?;
    /// assert_eq!(guid.to_string(), "0002:c903:00a1:b2c3");
    /// # Ok::<(), ib_types::ParseError>(())
    /// ```
    #[derive(Unaligned)]
    Guid(U64) as u64, by U64 {
        print: Groups, parse: in_64_bits, error: ("GUID", HEX_64)
    }
    /// What a listener waits on in the connection manager, as a port number is in TCP. It prints
    /// and parses as hex.
    #[derive(Unaligned)]
    ServiceId(U64) as u64, by U64 {
        print: Hex(16), parse: in_64_bits, error: ("service ID", HEX_64)
    }
}

/// A number, none if the text is not one, or an error if it could be either of two.
type Parsed = Result<Option<u128>, ParseError>;

/// Decimal, or hex after `0x`. Tools pad only hex with zeroes, and people decimal too.
pub(crate) fn in_decimal(text: &str, what: &'static str) -> Parsed {
    let text = text.trim();
    let padded_hex = text::digits(text, 16).filter(|_| text.starts_with('0'));
    match (text::number(text, 10), padded_hex) {
        (Some(decimal), Some(hex)) if decimal != hex => Err(ParseError::ambiguous(
            what,
            "digits after a zero may be hex, as in OpenSM's dumps, or decimal; put 0x before hex, \
             or leave the zeroes out",
        )),
        (number, hex) => Ok(number.or(hex)),
    }
}

fn in_hex(text: &str, _: &str) -> Parsed {
    Ok(text::number(text, 16))
}

fn lid(text: &str, what: &'static str) -> Parsed {
    match text.trim().strip_prefix("LID:") {
        Some(hex) if hex.len() == 4 => Ok(text::digits(hex, 16)),
        _ => in_decimal(text, what),
    }
}

fn in_24_bits(text: &str, what: &'static str) -> Parsed {
    Ok(in_decimal(text, what)?.filter(|value| *value <= MAX_24_BITS.into()))
}

fn in_64_bits(text: &str, _: &str) -> Parsed {
    Ok(text::number(text, 16).or_else(|| text::colon_groups(text.trim(), 8)))
}

impl Lid {
    /// The address that any port accepts, used before LIDs are assigned.
    pub const PERMISSIVE: Self = Self(0xffff);
    /// The first multicast address.
    pub const MULTICAST_BASE: Self = Self(0xc000);

    /// Whether it can be a port's address.
    pub const fn is_unicast(self) -> bool {
        self.0 != 0 && self.0 < Self::MULTICAST_BASE.0
    }

    /// Whether it can be a multicast group's address.
    pub const fn is_multicast(self) -> bool {
        self.0 >= Self::MULTICAST_BASE.0 && self.0 != Self::PERMISSIVE.0
    }
}

impl PKey {
    /// Full membership of the default partition.
    pub const DEFAULT: Self = Self(0xffff);

    /// The partition, without the membership bit. Partition 0 is invalid.
    pub const fn partition(self) -> u16 {
        self.0 & 0x7fff
    }

    /// Whether the membership bit is set.
    pub const fn is_full_member(self) -> bool {
        self.0 & 0x8000 != 0
    }

    /// Whether holders of the two keys may talk: the partition is the same and valid, and one is a
    /// full member.
    pub const fn matches(self, other: Self) -> bool {
        self.partition() == other.partition()
            && self.partition() != 0
            && (self.is_full_member() || other.is_full_member())
    }
}

impl QKey {
    /// The key of the general services queue pair, [`Qpn::GSI`].
    pub const GSI: Self = Self(0x8001_0000);

    /// Whether the top bit is set. Giving a queue pair such a key takes privilege; in a send it
    /// means "my own key".
    pub const fn is_controlled(self) -> bool {
        self.0 >> 31 != 0
    }
}

impl Qpn {
    /// The subnet management queue pair.
    pub const SMI: Self = Self(0);
    /// The general services queue pair.
    pub const GSI: Self = Self(1);
    /// The destination of every multicast send, and the largest number.
    pub const MULTICAST: Self = Self(MAX_24_BITS);
}

impl Psn {
    /// The largest number, after which a sequence starts again from 0.
    pub const MAX: Self = Self(MAX_24_BITS);

    /// The number `packets` later, modulo 2²⁴.
    pub const fn wrapping_add(self, packets: u32) -> Self {
        Self(self.0.wrapping_add(packets) & MAX_24_BITS)
    }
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
