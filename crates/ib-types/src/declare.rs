//! The macros that declare ABI types, and builders' setters. A crate that declares ABI types must
//! depend on `zerocopy`.

/// Declares structs that mirror C structs.
///
/// Each is `repr(C)`, has the zerocopy traits, defaults to zeroes and
/// [describes](crate::layout::Describe) itself. A wrong size or implicit padding fails to compile.
/// `align` raises the alignment, which C's `__aligned_u64` and zerocopy's unaligned big-endian
/// integers call for.
///
/// ```
/// use zerocopy::{IntoBytes, big_endian::U32};
///
/// ib_types::record! {
///     /// A key and where it applies.
///     #[c("my_key", size = 16, align = 8)]
///     pub struct Key {
///         pub addr: u64,
///         pub key: U32,
///         pub reserved: u32,
///     }
/// }
///
/// assert_eq!(Key { key: 1.into(), ..Key::default() }.as_bytes()[8..12], [0, 0, 0, 1]);
/// ```
#[macro_export]
macro_rules! record {
    ($(
        $(#[doc = $doc:expr])*
        #[c($c_name:literal, size = $size:expr $(, align = $align:literal)?)]
        $(#[$attr:meta])*
        $vis:vis struct $name:ident {
            $($(#[$field_attr:meta])* $field_vis:vis $field:ident: $ty:ty),* $(,)?
        }
    )*) => {$(
        $(#[doc = $doc])*
        #[doc(alias = $c_name)]
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[derive(::zerocopy::FromBytes, ::zerocopy::IntoBytes)]
        #[derive(::zerocopy::Immutable, ::zerocopy::KnownLayout)]
        #[repr(C $(, align($align))?)]
        $(#[$attr])*
        $vis struct $name {$(
            $(#[$field_attr])*
            #[doc = concat!("\n\n", "The member of this name in `struct ", $c_name, "`.")]
            $field_vis $field: $ty,
        )*}

        const _: () =
            assert!(::core::mem::size_of::<$name>() == $size, concat!("wrong size for ", $c_name));

        impl ::core::default::Default for $name {
            #[inline]
            fn default() -> Self {
                ::zerocopy::FromZeros::new_zeroed()
            }
        }

        $crate::describe!($name = $c_name { $($field: $ty),* });
    )*};
}

/// Implements [`Describe`](crate::layout::Describe) for a `repr(C)` struct that is declared
/// elsewhere, or for a `repr(transparent)` newtype, which may have a
/// [`Notation`](crate::layout::Notation) of its own. `named Enum[A, B]` or `named Flags[A, B]`
/// gives it one from those of its constants, and implements [`Named`](crate::layout::Named).
///
/// ```
/// #[repr(transparent)]
/// struct Handle(u32);
/// ib_types::describe!(Handle(u32) as ib_types::layout::Notation::Hex(8));
///
/// #[repr(C)]
/// struct Close { handle: Handle, force: u8 }
/// ib_types::describe!(Close = "my_close" { handle: Handle, force: u8 });
/// ```
#[macro_export]
macro_rules! describe {
    ($name:ident($inner:ty)) => {
        $crate::describe!($name($inner) as <$inner as $crate::layout::Describe>::NOTATION);
    };
    ($name:ident($inner:ty) named $notation:ident[$($constant:ident),*]) => {
        impl $crate::layout::Named for $name {
            const NAMES: &'static [(&'static str, u64)] =
                &[$((stringify!($constant), Self::$constant.0 as u64)),*];
        }

        $crate::describe!($name($inner) as
            $crate::layout::Notation::$notation(<Self as $crate::layout::Named>::NAMES));
    };
    ($name:ident($inner:ty) as $notation:expr) => {
        impl $crate::layout::Describe for $name {
            const SHAPE: $crate::layout::Shape = <$inner as $crate::layout::Describe>::SHAPE;
            const NOTATION: $crate::layout::Notation = $notation;

            fn update_ints(&mut self, update: &mut dyn FnMut(u64) -> u64) {
                <$inner as $crate::layout::Describe>::update_ints(&mut self.0, update);
            }
        }
    };
    ($name:ident = $c_name:literal { $($field:ident: $ty:ty),* $(,)? }) => {
        impl $crate::layout::Describe for $name {
            const SHAPE: $crate::layout::Shape = $crate::layout::Shape::Record {
                c_name: $c_name,
                size: ::core::mem::size_of::<Self>(),
                align: ::core::mem::align_of::<Self>(),
                fields: &[$($crate::layout::Field {
                    name: stringify!($field),
                    offset: ::core::mem::offset_of!(Self, $field),
                    shape: &<$ty as $crate::layout::Describe>::SHAPE,
                    notation: <$ty as $crate::layout::Describe>::NOTATION,
                }),*],
            };

            #[inline]
            fn update_ints(&mut self, update: &mut dyn FnMut(u64) -> u64) {
                $(<$ty as $crate::layout::Describe>::update_ints(&mut self.$field, update);)*
            }
        }
    };
}

/// Declares enums that keep the numbers they do not know: integer newtypes whose constants work in
/// a `match`.
///
/// ```
/// ib_types::open_enum! {
///     /// A colour.
///     pub struct Colour(u8) {
///         /// Red.
///         RED = 1,
///     }
/// }
///
/// assert_eq!(format!("{:?} {:?}", Colour(1), Colour(7)), "RED Colour(7)");
/// ```
#[macro_export]
macro_rules! open_enum {
    ($(
        $(#[$attr:meta])*
        $vis:vis struct $name:ident($int:ty) {
            $($(#[$value_attr:meta])* $value:ident = $number:expr),* $(,)?
        }
    )*) => {$(
        $(#[$attr])*
        #[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
        #[derive(::zerocopy::FromBytes, ::zerocopy::IntoBytes)]
        #[derive(::zerocopy::Immutable, ::zerocopy::KnownLayout)]
        #[repr(transparent)]
        $vis struct $name(pub $int);

        impl $name {
            $(
                $(#[$value_attr])*
                #[doc = concat!("\n\n", "Number `", stringify!($number), "`.")]
                pub const $value: Self = Self($number);
            )*

            /// The name of the constant with this number, if there is one.
            pub fn name(self) -> Option<&'static str> {
                let mut names = <Self as $crate::layout::Named>::NAMES.iter();
                names.find(|(_, number)| *number == self.0 as u64).map(|(name, _)| *name)
            }
        }

        impl ::core::fmt::Debug for $name {
            fn fmt(&self, f: &mut ::core::fmt::Formatter<'_>) -> ::core::fmt::Result {
                match self.name() {
                    Some(name) => f.pad(name),
                    None => write!(f, concat!(stringify!($name), "({})"), self.0),
                }
            }
        }

        $crate::describe!($name($int) named Enum[$($value),*]);
    )*};
}

/// Declares sets of flags that keep the bits they do not know, with the API of the `bitflags`
/// crate.
///
/// ```
/// ib_types::flags! {
///     /// What may be done.
///     pub struct Rights(u32) {
///         /// Reading.
///         READ = 1 << 0,
///     }
/// }
///
/// assert_eq!(format!("{:?}", Rights::from_bits_retain(5)), "Rights(READ | 0x4)");
/// ```
#[macro_export]
macro_rules! flags {
    ($(
        $(#[$attr:meta])*
        $vis:vis struct $name:ident($int:ty) {
            $($(#[doc = $doc:expr])* $flag:ident = $bits:expr),* $(,)?
        }
    )*) => {$(
        $(#[$attr])*
        #[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
        #[derive(::zerocopy::FromBytes, ::zerocopy::IntoBytes)]
        #[derive(::zerocopy::Immutable, ::zerocopy::KnownLayout)]
        #[repr(transparent)]
        $vis struct $name($int);

        $crate::bitflags::bitflags! {
            impl $name: $int {$(
                $(#[doc = $doc])*
                #[doc = concat!("\n\n", "Bits `", stringify!($bits), "`.")]
                const $flag = $bits;
            )*}
        }

        impl ::core::fmt::Debug for $name {
            fn fmt(&self, f: &mut ::core::fmt::Formatter<'_>) -> ::core::fmt::Result {
                f.write_str(concat!(stringify!($name), "("))?;
                $crate::bitflags::parser::to_writer(self, &mut *f)?;
                f.write_str(")")
            }
        }

        $crate::describe!($name($int) named Flags[$($flag),*]);
    )*};
}

/// Writes the methods of a builder that each set one field, through [`Into`].
///
/// ```
/// struct Options { depth: Option<u32> }
///
/// impl Options {
///     ib_types::setters! {
///         /// Sets the number of entries.
///         depth(u32) => depth;
///     }
/// }
///
/// assert_eq!(Options { depth: None }.depth(8).depth, Some(8));
/// ```
#[macro_export]
macro_rules! setters {
    ($($(#[$doc:meta])* $name:ident($ty:ty) => $($field:ident).+;)*) => {$(
        $(#[$doc])*
        pub fn $name(mut self, value: $ty) -> Self {
            self.$($field).+ = value.into();
            self
        }
    )*};
}
