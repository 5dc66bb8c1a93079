//! The identifiers that are small integers in host order.

use core::fmt;
use core::str::FromStr;

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::layout::Notation::{Hex, Plain};
use crate::text::{self, ParseError};

const MAX_24_BITS: u32 = 0xff_ffff;

macro_rules! numbers {
    ($(
        $(#[$attr:meta])*
        $name:ident($int:ty) {
            max: $max:expr, print: $notation:expr, bare_radix: $radix:literal, error: $error:expr
        }
    )*) => {$(
        $(#[$attr])*
        #[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
        #[repr(transparent)]
        pub struct $name($int);

        impl $name {
            /// Wraps a number as it is.
            #[inline]
            pub const fn new(value: $int) -> Self {
                Self(value)
            }

            /// The number.
            #[inline]
            pub const fn get(self) -> $int {
                self.0
            }
        }

        impl From<$int> for $name {
            #[inline]
            fn from(value: $int) -> Self {
                Self(value)
            }
        }

        impl From<$name> for $int {
            #[inline]
            fn from(value: $name) -> Self {
                value.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                match $notation {
                    Hex(digits) => text::pad(f, format_args!("0x{:0digits$x}", self.0)),
                    _ => text::pad(f, self.0),
                }
            }
        }

        impl fmt::LowerHex for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }

        impl FromStr for $name {
            type Err = ParseError;

            fn from_str(text: &str) -> Result<Self, ParseError> {
                let value = text::number(text, $radix).filter(|value| *value <= $max.into());
                value.map(|value| Self(value as $int)).ok_or($error)
            }
        }

        text::debug_as_display!($name);
        crate::describe!($name($int) as $notation);
    )*};
}

numbers! {
    /// A local identifier: a port's address within its InfiniBand subnet. It is 0 on RoCE.
    ///
    /// It prints in decimal, as in `ibstat`, and parses from that or from sysfs's `0x1a`.
    Lid(u16) {
        max: u16::MAX, print: Plain, bare_radix: 10,
        error: ParseError::new("LID", "a number up to 65535, or hex after 0x")
    }
    /// A partition key: 15 bits name the partition, and the top bit marks a full member.
    ///
    /// It prints as in sysfs (`0xffff`), and parses as hex with or without `0x`.
    PKey(u16) {
        max: u16::MAX, print: Hex(4), bare_radix: 16,
        error: ParseError::new("P_Key", "up to 4 hex digits")
    }
    /// The key that a datagram must carry for a UD queue pair to accept it.
    ///
    /// It prints as `0x11111111`, and parses as hex with or without `0x`.
    QKey(u32) {
        max: u32::MAX, print: Hex(8), bare_radix: 16,
        error: ParseError::new("Q_Key", "up to 8 hex digits")
    }
    /// The 24-bit number of a queue pair.
    ///
    /// It prints as the pingpong programs do (`0x000011`), and parses from that or from the decimal
    /// of `rdma resource`.
    Qpn(u32) {
        max: MAX_24_BITS, print: Hex(6), bare_radix: 10,
        error: ParseError::new("QP number", "a 24-bit number, in decimal or in hex after 0x")
    }
    /// A 24-bit packet sequence number. It prints and parses as a [`Qpn`] does.
    Psn(u32) {
        max: MAX_24_BITS, print: Hex(6), bare_radix: 10,
        error: ParseError::new("PSN", "a 24-bit number, in decimal or in hex after 0x")
    }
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
