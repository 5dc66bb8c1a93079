//! What a record is, and how one is declared: each field once, with its bits in the component mask
//! and its place in the wire form.

use core::ops::Range;

use ib_types::{Lid, LinkWidth, Mtu, PKey, PhysState, PortState, QKey, Rate};
use zerocopy::big_endian::{U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::abi::{Attribute, JoinState, Selector, SmState};
use crate::query::Query;

/// A kind of record that the administrator keeps. Implement it to ask for further kinds.
///
/// ```
/// use ib_sa::{PathRecord, Record};
///
/// let path = PathRecord { sl: 3, ..PathRecord::default() };
/// assert_eq!(PathRecord::from_wire(&path.to_wire()?), path);
/// assert_eq!(PathRecord { sl: 16, ..path }.to_wire().unwrap_err().field, "sl");
/// # Ok::<(), ib_sa::FieldError>(())
/// ```
pub trait Record: Copy + Default {
    /// Its number in a MAD.
    const ATTRIBUTE: Attribute;

    /// Its form on the wire, of at most 200 bytes.
    type Wire: FromBytes + IntoBytes + Immutable + KnownLayout;

    /// Unpacks it. Reserved bits are ignored.
    fn from_wire(wire: &Self::Wire) -> Self;

    /// Packs it.
    ///
    /// # Errors
    ///
    /// If a value is too large for its bit-field, with that field's name.
    fn to_wire(&self) -> Result<Self::Wire, FieldError>;

    /// A query with no field set, which matches every record.
    fn query() -> Query<Self> {
        Query::default()
    }
}

/// A value that is too large for its field.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[error("{field} is {value}, and can be at most {max}")]
pub struct FieldError {
    /// The field's name.
    pub field: &'static str,
    /// The value.
    pub value: u64,
    /// The largest that fits.
    pub max: u64,
}

pub(super) fn at_most(field: &'static str, value: u64, max: u64) -> Result<(), FieldError> {
    if value > max {
        return Err(FieldError { field, value, max });
    }
    Ok(())
}

/// A value that is kept as a `W`.
pub(super) trait Stored<W> {
    fn load(stored: W) -> Self;
    fn store(self) -> W;
}

macro_rules! stored {
    ($($value:ty as $stored:ty: $load:expr, $store:expr;)*) => {$(
        impl Stored<$stored> for $value {
            #[inline]
            fn load(stored: $stored) -> Self {
                ($load as fn($stored) -> Self)(stored)
            }

            #[inline]
            fn store(self) -> $stored {
                ($store as fn(Self) -> $stored)(self)
            }
        }
    )*};
}
pub(super) use stored;

impl<T> Stored<T> for T {
    fn load(stored: T) -> T {
        stored
    }

    fn store(self) -> T {
        self
    }
}

stored! {
    u16 as U16: U16::get, U16::new;
    u32 as U32: U32::get, U32::new;
    u64 as U64: U64::get, U64::new;
    Lid as U16: |it| Lid::new(it.get()), |it| it.get().into();
    PKey as U16: |it| PKey::new(it.get()), |it| it.get().into();
    QKey as U32: |it| QKey::new(it.get()), |it| it.get().into();
    [u16; 8] as [U16; 8]: |it| it.map(U16::get), |it| it.map(U16::new);
    [u32; 4] as [U32; 4]: |it| it.map(U32::get), |it| it.map(U32::new);
    [u64; 2] as [U64; 2]: |it| it.map(U64::get), |it| it.map(U64::new);
    // Bit-fields, and the words that hold them.
    bool as u32: |it| it != 0, u32::from;
    u8 as u32: |it| it as u8, u32::from;
    u16 as u32: |it| it as u16, u32::from;
    U16 as u32: |it| U16::new(it as u16), u32::from;
    U32 as u32: U32::new, U32::get;
    Mtu as u32: |it| Mtu(it.try_into().unwrap_or(u8::MAX)), |it| it.0.into();
    Rate as u32: |it| Rate(it as u8), |it| it.0.into();
    LinkWidth as u32: |it| LinkWidth(it as u8), |it| it.0.into();
    PortState as u32: |it| PortState(it as u8), |it| it.0.into();
    PhysState as u32: |it| PhysState(it as u8), |it| it.0.into();
    SmState as u32: |it| SmState(it as u8), |it| it.0.into();
    Selector as u32: |it| Selector(it as u8), |it| it.0.into();
    JoinState as u32: |it| JoinState::from_bits_retain(it as u8), |it| it.bits().into();
}

/// The value in these `bits` of `word`, counted from the least significant.
#[inline]
pub(super) fn get<T: Stored<u32>>(word: impl Stored<u32>, bits: Range<u32>) -> T {
    T::load(word.store() >> bits.start & ((1 << bits.len()) - 1))
}

/// Puts the value of `field` there, if it fits. The bits must be zero before.
#[inline]
pub(super) fn put<W: Stored<u32> + Copy>(
    word: &mut W,
    bits: Range<u32>,
    field: &'static str,
    value: impl Stored<u32>,
) -> Result<(), FieldError> {
    let value = value.store();
    at_most(field, value.into(), (1 << bits.len()) - 1)?;
    *word = W::load(W::store(*word) | value << bits.start);
    Ok(())
}

/// Declares a record's host form, and makes it a [`Record`].
///
/// A field with `= BITS` gets a setter on the [`Query`], which also sets the selector
/// that it is `selected by`. `in` names its field in the wire form, and the bits of that if it does
/// not have all. A selector has the top two bits of its value's byte. The functions after `with`
/// unpack and pack what has no `in`.
macro_rules! record {
    (
        $(#[$attr:meta])*
        pub struct $name:ident: $attribute:ident as $wire:ty {$(
            $(#[doc = $doc:expr])*
            $field:ident: $ty:ty $(= $mask:expr $(, selected by $selector:ident)?)?
                $(, in $($place:ident).+ $([$bits:expr])?)?;
        )*}
        $(with $unpack:ident, $pack:ident)?
    ) => {
        $(#[$attr])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
        #[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
        pub struct $name {$(
            $($(
                #[doc = concat!("How `", stringify!($field), "` is meant.")]
                pub $selector: $crate::Selector,
            )?)?
            $(#[doc = $doc])*
            pub $field: $ty,
        )*}

        impl $crate::Query<$name> {$($(
            #[doc = concat!("Sets [`", stringify!($name), "::", stringify!($field), "`].")]
            pub fn $field(self, $($selector: $crate::Selector,)? $field: $ty) -> Self {
                self.set($mask, |record| {
                    $(record.$selector = $selector;)?
                    record.$field = $field;
                })
            }
        )?)*}

        impl $crate::Record for $name {
            const ATTRIBUTE: $crate::Attribute = $crate::Attribute::$attribute;
            type Wire = $wire;

            #[inline]
            fn from_wire(wire: &$wire) -> Self {
                let mut it = Self::default();
                $(record!(@get it.$field $($($selector)?)? $(, wire.$($place).+ $(, $bits)?)?);)*
                $($unpack(&mut it, wire);)?
                it
            }

            fn to_wire(&self) -> Result<$wire, $crate::FieldError> {
                let (it, mut wire) = (self, <$wire>::default());
                $(record!(@put it.$field $($($selector)?)? $(, wire.$($place).+ $(, $bits)?)?);)*
                $($pack(it, &mut wire)?;)?
                Ok(wire)
            }
        }
    };
    (@$either:ident $it:ident.$field:ident) => {};
    (@$either:ident $it:ident.$field:ident $selector:ident, $byte:expr) => {
        record!(@$either $it.$selector, $byte, 6..8);
        record!(@$either $it.$field, $byte, 0..6);
    };
    (@get $it:ident.$field:ident, $place:expr) => { $it.$field = fields::Stored::load($place) };
    (@put $it:ident.$field:ident, $place:expr) => { $place = fields::Stored::store($it.$field) };
    (@get $it:ident.$field:ident, $word:expr, $bits:expr) => {
        $it.$field = fields::get($word, $bits)
    };
    (@put $it:ident.$field:ident, $word:expr, $bits:expr) => {
        fields::put(&mut $word, $bits, stringify!($field), $it.$field)?
    };
}
pub(super) use record;
