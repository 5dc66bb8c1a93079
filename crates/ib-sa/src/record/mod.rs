//! The records in host form: a field for each bit-field, in host order.

mod member;
mod multipath;
mod name;
mod node;
mod path;
mod service;

use core::fmt;

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

pub use member::McMemberRecord;
pub use multipath::MultiPathRecord;
pub use name::Name;
pub use node::NodeRecord;
pub use path::PathRecord;
pub use service::ServiceRecord;

use crate::{Attribute, Query, Selector};

/// A kind of record that the administrator keeps. Implement it to ask for further kinds.
pub trait Record: Copy + Default {
    /// Its number in a MAD.
    const ATTRIBUTE: Attribute;

    /// Its form on the wire, of at most 200 bytes.
    type Wire: FromBytes + IntoBytes + Immutable + KnownLayout;

    /// Unpacks it. Reserved bits are ignored.
    fn from_wire(wire: &Self::Wire) -> Self;

    /// Packs it, unless a value is too large for its field.
    fn to_wire(&self) -> Result<Self::Wire, FieldError>;

    /// A query with no field set, which matches every record.
    fn query() -> Query<Self> {
        Query::default()
    }
}

/// A value that is too large for its field.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct FieldError {
    /// The field's name.
    pub field: &'static str,
    /// The value.
    pub value: u64,
    /// The largest that fits.
    pub max: u64,
}

impl fmt::Display for FieldError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { field, value, max } = self;
        write!(f, "{field} is {value}, and can be at most {max}")
    }
}

impl core::error::Error for FieldError {}

fn at_most(field: &'static str, value: u64, max: u64) -> Result<(), FieldError> {
    if value > max {
        return Err(FieldError { field, value, max });
    }
    Ok(())
}

/// `value`, if it fits in `width` bits.
fn bits<T: Copy + Into<u64>>(field: &'static str, value: T, width: u32) -> Result<T, FieldError> {
    at_most(field, value.into(), (1 << width) - 1).map(|()| value)
}

/// Packs a selector and its value into a byte.
fn select(field: &'static str, selector: Selector, value: u8) -> Result<u8, FieldError> {
    Ok(bits("a selector", selector.0, 2)? << 6 | bits(field, value, 6)?)
}

#[inline]
fn selector(byte: u8) -> Selector {
    Selector(byte >> 6)
}

#[inline]
fn selected(byte: u8) -> u8 {
    byte & 0x3f
}
