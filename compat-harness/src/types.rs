//! One model of a type, whether Rust described it or the C compiler did.

use std::fmt;

pub(crate) use ib_types::layout::ByteOrder;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Type {
    pub size: usize,
    pub kind: Kind,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    /// An enum, a pointer and a plain `char` have no sign that an ABI depends on.
    Int {
        signed: Option<bool>,
        order: ByteOrder,
    },
    Float,
    /// A field of which Rust has given only the size.
    Opaque,
    /// A flexible array has length 0.
    Array {
        element: Box<Type>,
        len: usize,
    },
    /// The members of anonymous members count as its own, as they do in C.
    Struct {
        tag: Option<String>,
        is_union: bool,
        fields: Vec<Field>,
    },
    /// A bit-field. Its size is that of the bytes that it touches.
    Bits {
        first: usize,
        len: usize,
    },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Field {
    pub name: String,
    pub offset: usize,
    pub ty: Type,
}

impl Type {
    pub(crate) fn array(element: Self, len: usize) -> Self {
        Self { size: element.size * len, kind: Kind::Array { element: element.into(), len } }
    }

    /// Its fields, or none if it is no struct or union.
    pub(crate) fn fields(&self) -> &[Field] {
        match &self.kind {
            Kind::Struct { fields, .. } => fields,
            _ => &[],
        }
    }

    pub(crate) fn field(&self, name: &str) -> Option<&Field> {
        self.fields().iter().find(|field| field.name == name)
    }

    pub(crate) fn tag(&self) -> Option<&str> {
        match &self.kind {
            Kind::Struct { tag, .. } => tag.as_deref(),
            _ => None,
        }
    }

    pub(crate) fn is_union(&self) -> bool {
        matches!(self.kind, Kind::Struct { is_union: true, .. })
    }

    /// The one field of a struct that only wraps it, as the kernel wraps an atomic index.
    pub(crate) fn wrapped(&self) -> Option<&Field> {
        match self.fields() {
            [only] if only.ty.size == self.size => Some(only),
            _ => None,
        }
    }

    /// This struct without the fields that come after those of `prefix`.
    pub(crate) fn cut_to(&self, prefix: &Self) -> Self {
        let end = prefix.fields().iter().map(Field::end).max().unwrap_or(0);
        let mut cut = Self { size: self.size.min(prefix.size), ..self.clone() };
        if let Kind::Struct { fields, .. } = &mut cut.kind {
            fields.retain(|field| field.offset < end || prefix.field(&field.name).is_some());
        }
        cut
    }

    /// The number of integers in a type that Rust described.
    pub(crate) fn count_ints(&self) -> usize {
        match &self.kind {
            Kind::Array { element, len } => element.count_ints() * len,
            Kind::Struct { fields, .. } => fields.iter().map(|field| field.ty.count_ints()).sum(),
            _ => 1,
        }
    }
}

impl Field {
    pub(crate) fn end(&self) -> usize {
        self.offset + self.ty.size
    }

    pub(crate) fn overlaps(&self, other: &Self) -> bool {
        self.offset < other.end() && other.offset < self.end()
    }

    /// Whether its name is one that headers give to unused space, such as `reserved2` or `_pad`.
    pub(crate) fn is_padding(&self) -> bool {
        let stem = self.name.trim_matches(|c: char| c == '_' || c.is_ascii_digit());
        ["reserved", "rsvd", "resv", "pad", "padding", "unused"].contains(&stem)
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let bits = 8 * self.size;
        match &self.kind {
            Kind::Int { order: ByteOrder::Big, .. } => write!(f, "big-endian u{bits}"),
            Kind::Int { order: ByteOrder::Little, .. } => write!(f, "little-endian u{bits}"),
            Kind::Int { signed: Some(true), .. } => write!(f, "i{bits}"),
            Kind::Int { .. } => write!(f, "u{bits}"),
            Kind::Opaque => write!(f, "{} bytes", self.size),
            Kind::Float => write!(f, "f{bits}"),
            Kind::Array { element, len: 0 } => write!(f, "[{element}]"),
            Kind::Array { element, len } => write!(f, "[{element}; {len}]"),
            Kind::Struct { is_union: true, .. } => write!(f, "union of {} bytes", self.size),
            Kind::Struct { .. } => write!(f, "struct of {} bytes", self.size),
            Kind::Bits { first, len } => write!(f, "{len} bits from bit {first}"),
        }
    }
}
