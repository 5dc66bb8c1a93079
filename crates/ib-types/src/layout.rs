//! What a record's declaration says of itself, for comparison with C and for printing.
//!
//! [`record!`](crate::record), [`open_enum!`](crate::open_enum) and [`flags!`](crate::flags)
//! implement these traits. `compat-harness` and the embedded device's trace read them, and a program
//! that does not use them carries none of it.

use zerocopy::byteorder::{BigEndian, LittleEndian, U16, U32, U64};

/// The byte order that a type declares.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ByteOrder {
    /// That of the target.
    Host,
    /// Big-endian on every target, as `__be32` is.
    Big,
    /// Little-endian on every target, as `__le32` is.
    Little,
}

/// How a type lies in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    /// An integer, or a newtype of one.
    Int {
        /// The width in bytes.
        size: usize,
        /// Whether it has a sign.
        signed: bool,
        /// Its byte order.
        order: ByteOrder,
    },
    /// A floating-point number. [`Describe::update_ints`] sees its bits.
    Float {
        /// The width in bytes.
        size: usize,
    },
    /// An array.
    Array {
        /// The shape of each element.
        element: &'static Shape,
        /// The number of elements.
        len: usize,
    },
    /// A `repr(C)` struct.
    Record {
        /// The tag of the C struct.
        c_name: &'static str,
        /// The size in bytes.
        size: usize,
        /// The alignment in bytes.
        align: usize,
        /// The fields, in the order of their declaration.
        fields: &'static [Field],
    },
}

impl Shape {
    /// The size in bytes.
    pub const fn size(&self) -> usize {
        match *self {
            Self::Int { size, .. } | Self::Float { size } | Self::Record { size, .. } => size,
            Self::Array { element, len } => element.size() * len,
        }
    }
}

/// How the values of a type are written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Notation {
    /// As its [`Shape`] suggests: the type adds no meaning.
    Plain,
    /// In hex, with at least this many digits.
    Hex(usize),
    /// In groups of four hex digits between colons, as a GID or a GUID is.
    Groups,
    /// As the one of these [names](Named::NAMES) that has the value.
    Enum(&'static [(&'static str, u64)]),
    /// As those of these [names](Named::NAMES) whose bits are set.
    Flags(&'static [(&'static str, u64)]),
}

/// A field of a [`Shape::Record`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Field {
    /// The name as Rust spells it, with any `r#`.
    pub name: &'static str,
    /// The offset in bytes.
    pub offset: usize,
    /// The shape of the field's type.
    pub shape: &'static Shape,
    /// The notation of the field's type.
    pub notation: Notation,
}

/// A type that can be a field of a record.
pub trait Describe {
    /// How it lies in memory.
    const SHAPE: Shape;
    /// How it is written, or for an array how each element is.
    const NOTATION: Notation = Notation::Plain;

    /// Replaces each integer in `self` by what `update` makes of it, in the order of
    /// [`SHAPE`](Self::SHAPE).
    ///
    /// Fields are reached by name and values are in host order, so this knows nothing of offsets.
    fn update_ints(&mut self, update: &mut dyn FnMut(u64) -> u64);
}

/// An enum or a set of flags whose values have names.
pub trait Named {
    /// Each name with its value.
    const NAMES: &'static [(&'static str, u64)];
}

/// Each type has its shape, and a way to update a value `it` through `f`.
macro_rules! scalars {
    ($($($type:ty),+ => $shape:expr, |$it:ident, $f:ident| $updated:expr;)*) => {$($(
        #[allow(clippy::unnecessary_cast, reason = "the narrower types need it")]
        impl Describe for $type {
            const SHAPE: Shape = $shape;

            fn update_ints(&mut self, $f: &mut dyn FnMut(u64) -> u64) {
                let $it = *self;
                *self = $updated;
            }
        }
    )+)*};
}

const fn int<T>(signed: bool, order: ByteOrder) -> Shape {
    Shape::Int { size: size_of::<T>(), signed, order }
}

scalars! {
    u8, u16, u32, u64, usize, i8, i16, i32, i64, isize =>
        int::<Self>(Self::MIN != 0, ByteOrder::Host), |it, f| f(it as u64) as Self;
    U16<BigEndian>, U32<BigEndian>, U64<BigEndian> =>
        int::<Self>(false, ByteOrder::Big), |it, f| Self::new(f(it.get() as u64) as _);
    U16<LittleEndian>, U32<LittleEndian>, U64<LittleEndian> =>
        int::<Self>(false, ByteOrder::Little), |it, f| Self::new(f(it.get() as u64) as _);
    f32, f64 => Shape::Float { size: size_of::<Self>() },
        |it, f| Self::from_bits(f(it.to_bits() as u64) as _);
}

macro_rules! pointers {
    ($($pointer:ty),*) => {$(
        impl<T> Describe for $pointer {
            const SHAPE: Shape = usize::SHAPE;

            fn update_ints(&mut self, update: &mut dyn FnMut(u64) -> u64) {
                *self = self.map_addr(|addr| update(addr as u64) as usize);
            }
        }
    )*};
}
pointers!(*const T, *mut T);

impl Describe for () {
    const SHAPE: Shape = <[u8; 0]>::SHAPE;

    fn update_ints(&mut self, _: &mut dyn FnMut(u64) -> u64) {}
}

impl<T: Describe, const N: usize> Describe for [T; N] {
    const SHAPE: Shape = Shape::Array { element: &T::SHAPE, len: N };
    const NOTATION: Notation = T::NOTATION;

    fn update_ints(&mut self, update: &mut dyn FnMut(u64) -> u64) {
        self.iter_mut().for_each(|element| element.update_ints(update));
    }
}
