//! One model of a type, whether Rust described it or the C compiler did.

use std::fmt;
use std::ops::Range;

pub(crate) use ib_types::layout::ByteOrder;

use crate::finding::count;

const PADDING: &str = "reserved rsvd rsv resv pad padding spare unused mbz rfu";

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Type {
    pub size: usize,
    pub kind: Kind,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    /// An enum and a plain `char` have no sign that an ABI depends on.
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
        signed: Option<bool>,
    },
    Pointer {
        to: Box<Type>,
        is_const: bool,
    },
    Function {
        parameters: Vec<Type>,
        result: Box<Type>,
        is_variadic: bool,
    },
    /// A struct or a union behind a pointer or in a signature, where it may refer to itself. Its
    /// size is 0 if it is incomplete.
    Named(String),
    Void,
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

    pub(crate) fn int(size: usize, signed: Option<bool>) -> Self {
        Self { size, kind: Kind::Int { signed, order: ByteOrder::Host } }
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
    /// A bit-field of `len` bits that starts `bit` bits into its struct, in the order of memory.
    pub(crate) fn bits(name: String, bit: usize, len: usize, of: &Type) -> Self {
        let signed = if let Kind::Int { signed, .. } = of.kind { signed } else { None };
        let kind = Kind::Bits { first: bit % 8, len, signed };
        Self { name, offset: bit / 8, ty: Type { size: (bit % 8 + len).div_ceil(8), kind } }
    }

    /// The fields of this one's type, with their offsets in the outer struct.
    pub(crate) fn members(&self) -> impl Iterator<Item = Self> {
        self.ty.fields().iter().map(|it| Self { offset: self.offset + it.offset, ..it.clone() })
    }

    pub(crate) fn end(&self) -> usize {
        self.offset + self.ty.size
    }

    pub(crate) fn overlaps(&self, other: &Self) -> bool {
        let (own, other) = (self.bit_range(), other.bit_range());
        own.start < other.end && other.start < own.end
    }

    fn bit_range(&self) -> Range<usize> {
        match self.ty.kind {
            Kind::Bits { first, len, .. } => 8 * self.offset + first..8 * self.offset + first + len,
            _ => 8 * self.offset..8 * self.end(),
        }
    }

    /// Whether its name is one that headers give to unused space, such as `reserved2` or `_pad`.
    pub(crate) fn is_padding(&self) -> bool {
        // A suffix such as `_at_20` or `_a0` gives the offset.
        let is_offset = |word: &str| {
            let is_hex = word.bytes().all(|it| it.is_ascii_hexdigit());
            ["", "at"].contains(&word) || (is_hex && word.bytes().any(|it| it.is_ascii_digit()))
        };
        let words: Vec<_> = self.name.split('_').filter(|word| !is_offset(word)).collect();
        let stem = |word: &str| word.trim_matches(|c: char| c.is_ascii_digit()).to_owned();
        match words[..] {
            // Without a number or an underscore, these are real fields.
            [word] if ["res", "align"].contains(&&*stem(word)) => self.name != stem(word),
            [word] => PADDING.split(' ').any(|it| it == stem(word)),
            [.., last] => ["rsvd", "resv", "rsv"].contains(&&*stem(last)),
            [] => false,
        }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (bits, bytes) = (8 * self.size, count(self.size, "byte"));
        match &self.kind {
            Kind::Int { order: ByteOrder::Big, .. } => write!(f, "big-endian u{bits}"),
            Kind::Int { order: ByteOrder::Little, .. } => write!(f, "little-endian u{bits}"),
            Kind::Int { signed: Some(true), .. } => write!(f, "i{bits}"),
            Kind::Int { signed: None, .. } if self.size == 1 => f.write_str("char"),
            Kind::Int { .. } => write!(f, "u{bits}"),
            Kind::Opaque => f.write_str(&bytes),
            Kind::Float => write!(f, "f{bits}"),
            Kind::Array { element, len: 0 } => write!(f, "[{element}]"),
            Kind::Array { element, len } => write!(f, "[{element}; {len}]"),
            Kind::Struct { is_union: true, .. } => write!(f, "union of {bytes}"),
            Kind::Struct { .. } => write!(f, "struct of {bytes}"),
            Kind::Bits { first, len, signed } => {
                let unit = if *signed == Some(true) { "signed bit" } else { "bit" };
                write!(f, "{} from bit {first}", count(*len, unit))
            }
            Kind::Pointer { to, .. } if matches!(to.kind, Kind::Function { .. }) => to.fmt(f),
            Kind::Pointer { to, is_const: true } => write!(f, "*const {to}"),
            Kind::Pointer { to, is_const: false } => write!(f, "*mut {to}"),
            Kind::Function { parameters, result, is_variadic } => {
                let parameters = parameters.iter().map(passed);
                let list: Vec<_> = parameters.chain(is_variadic.then(|| "...".into())).collect();
                write!(f, "fn({})", list.join(", "))?;
                if result.kind == Kind::Void { Ok(()) } else { write!(f, " -> {}", passed(result)) }
            }
            Kind::Named(name) => f.write_str(name),
            Kind::Void => f.write_str("void"),
        }
    }
}

/// A parameter or a result, with its size if it is a struct.
fn passed(ty: &Type) -> String {
    match ty.kind {
        Kind::Named(_) => format!("{ty} of {}", count(ty.size, "byte")),
        _ => ty.to_string(),
    }
}
