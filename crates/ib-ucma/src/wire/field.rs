//! Values at bit positions, counted from the most significant bit of the first byte.

use ib_types::{Gid, Guid, Lid, Mtu, PKey, Psn, QKey, Qpn, Rate, ServiceId};

use super::error::Error;
use super::status::AprStatus;
use crate::abi::{RejectReason, SidrStatus};

/// The `bits` from bit `at`, which hold the field `name`.
#[derive(Clone, Copy)]
pub(super) struct Place {
    pub(super) name: &'static str,
    pub(super) at: usize,
    pub(super) bits: usize,
}

impl Place {
    pub(super) const START: Self = Self { name: "", at: 0, bits: 0 };
}

/// A value with a place. Arrays and structs know their own length, and start on a byte.
pub(super) trait Field: Sized {
    fn get(bytes: &[u8], place: Place) -> Self;

    /// The bits must be zero before.
    fn put(&self, bytes: &mut [u8], place: Place) -> Result<(), Error>;
}

impl Field for u64 {
    fn get(bytes: &[u8], Place { at, bits, .. }: Place) -> Self {
        let end = at + bits;
        let covering = &bytes[at / 8..end.div_ceil(8)];
        let word = covering.iter().fold(0, |word, &byte| word << 8 | u128::from(byte));
        (word >> (end.next_multiple_of(8) - end) & ((1 << bits) - 1)) as u64
    }

    fn put(&self, bytes: &mut [u8], Place { name, at, bits }: Place) -> Result<(), Error> {
        let (value, end) = (u128::from(*self), at + bits);
        if value >> bits != 0 {
            return Err(Error::TooLarge { field: name, value: *self, bits });
        }
        let word = (value << (end.next_multiple_of(8) - end)).to_le_bytes();
        let covering = bytes[at / 8..end.div_ceil(8)].iter_mut().rev();
        covering.zip(word).for_each(|(byte, part)| *byte |= part);
        Ok(())
    }
}

impl<const N: usize> Field for [u8; N] {
    fn get(bytes: &[u8], Place { at, .. }: Place) -> Self {
        core::array::from_fn(|index| bytes[at / 8 + index])
    }

    fn put(&self, bytes: &mut [u8], Place { at, .. }: Place) -> Result<(), Error> {
        bytes[at / 8..][..N].copy_from_slice(self);
        Ok(())
    }
}

macro_rules! by_way_of {
    ($($ty:ty: $inner:ty, $from:expr, $to:expr;)*) => {$(
        impl Field for $ty {
            fn get(bytes: &[u8], place: Place) -> Self {
                let from: fn($inner) -> Self = $from;
                from(Field::get(bytes, place))
            }

            fn put(&self, bytes: &mut [u8], place: Place) -> Result<(), Error> {
                let to: fn(Self) -> $inner = $to;
                to(*self).put(bytes, place)
            }
        }
    )*};
}

by_way_of! {
    bool: u64, |bit| bit != 0, u64::from;
    u8: u64, |it| it as u8, u64::from;
    u16: u64, |it| it as u16, u64::from;
    u32: u64, |it| it as u32, u64::from;
    Gid: [u8; 16], Gid::new, Gid::get;
    Guid: u64, Guid::new, Guid::get;
    ServiceId: u64, ServiceId::new, ServiceId::get;
    Lid: u16, Lid::new, Lid::get;
    PKey: u16, PKey::new, PKey::get;
    QKey: u32, QKey::new, QKey::get;
    Qpn: u32, Qpn::new, Qpn::get;
    Psn: u32, Psn::new, Psn::get;
    Mtu: u8, Mtu, |it| it.0;
    Rate: u8, Rate, |it| it.0;
    RejectReason: u16, RejectReason, |it| it.0;
    AprStatus: u8, AprStatus, |it| it.0;
    SidrStatus: u8, SidrStatus, |it| it.0;
}

/// Declares structs whose fields lie `at` a byte and a bit, `for` so many bits.
macro_rules! packed {
    ($(
        $(#[$attr:meta])*
        pub struct $name:ident {$(
            $(#[$doc:meta])*
            $field:ident: $ty:ty = $byte:literal $(+ $bit:literal)? $(, $bits:literal)?;
        )*}
    )*) => {$(
        $(#[$attr])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub struct $name {$(
            $(#[$doc])*
            #[doc = concat!("\n\n", "At byte ", $byte, $(", bit ", $bit,)? $(", for ", $bits, " bits",)? ".")]
            pub $field: $ty,
        )*}

        impl Default for $name {
            fn default() -> Self {
                Field::get(&[0; MAD_LEN], Place::START)
            }
        }

        impl Field for $name {
            fn get(bytes: &[u8], Place { at, .. }: Place) -> Self {
                Self {$(
                    $field: Field::get(bytes, packed!(@ $field, at + $byte * 8 $(+ $bit)?, $ty $(, $bits)?)),
                )*}
            }

            fn put(&self, bytes: &mut [u8], Place { at, .. }: Place) -> Result<(), Error> {
                $(self.$field.put(bytes, packed!(@ $field, at + $byte * 8 $(+ $bit)?, $ty $(, $bits)?))?;)*
                Ok(())
            }
        }
    )*};
    (@ $field:ident, $at:expr, $ty:ty) => { packed!(@ $field, $at, $ty, 8 * size_of::<$ty>()) };
    (@ $field:ident, $at:expr, $ty:ty, $bits:expr) => { Place { name: stringify!($field), at: $at, bits: $bits } };
}
pub(super) use packed;
