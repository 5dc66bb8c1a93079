//! The value of a constant, as either compiler stored it.

use std::fmt;

use crate::elf::{Address, Elf};
use crate::types::{Kind, Type};

/// A `size` is that of the constant's type, in bytes.
#[derive(Clone, Debug)]
pub(crate) enum Value {
    Int {
        value: i128,
        size: usize,
    },
    Float {
        value: f64,
        size: usize,
    },
    /// A string, without its terminator and with all but printable ASCII escaped.
    Text(String),
}

impl Value {
    /// Reads a `ty` at `at`, unless it is neither a number nor a string.
    pub(crate) fn read(elf: &Elf<'_>, at: Address, ty: &Type) -> Option<Self> {
        let size = ty.size;
        let text = |at, len: Option<usize>| {
            let bytes = elf.bytes(at)?;
            let bytes = bytes.get(..len.or_else(|| bytes.iter().position(|it| *it == 0))?)?;
            Some(Self::Text(bytes.strip_suffix(&[0]).unwrap_or(bytes).escape_ascii().to_string()))
        };
        match &ty.kind {
            Kind::Int { signed, .. } if size > 0 => {
                let (bits, unused) = (elf.integer(at, size)?, 128 - 8 * size);
                let extended = (bits << unused) as i128 >> unused;
                let value = if *signed == Some(true) { extended } else { bits as i128 };
                Some(Self::Int { value, size })
            }
            Kind::Float => {
                let value = match (size, elf.integer(at, size)?) {
                    (4, bits) => f32::from_bits(bits as u32).into(),
                    (8, bits) => f64::from_bits(bits as u64),
                    _ => return None,
                };
                Some(Self::Float { value, size })
            }
            Kind::Array { element, len } if element.size == 1 => text(at, Some(*len)),
            Kind::Pointer { to, .. } => match elf.pointer(at) {
                None => Some(Self::Int { value: elf.integer(at, size)? as i128, size }),
                Some(target) if to.size == 1 => text(target?, None),
                Some(target) => Self::read(elf, target?, to),
            },
            // Rust's `&str`, `&[u8]` and `&CStr`, and then its newtypes.
            Kind::Struct { .. } => match (ty.field("data_ptr"), ty.field("length")) {
                (Some(data), Some(len)) => {
                    let len = elf.integer(at.plus(len.offset), len.ty.size)? as usize;
                    text(elf.pointer(at.plus(data.offset))??, Some(len))
                }
                _ => Self::read(elf, at, &ty.wrapped()?.ty),
            },
            _ => None,
        }
    }

    pub(crate) fn integer(&self) -> Option<i128> {
        match self {
            Self::Int { value, .. } => Some(*value),
            _ => None,
        }
    }

    /// Whether the two are integers that differ only as `-1` and `~0u` do, in one of `sizes`.
    pub(crate) fn has_bits_of(&self, other: &Self, sizes: &[usize]) -> bool {
        self.integer().zip(other.integer()).is_some_and(|(a, b)| {
            let wraps = |size: &usize| Some(a.abs_diff(b)) == 1u128.checked_shl(8 * *size as u32);
            (a < 0) != (b < 0) && sizes.iter().any(wraps)
        })
    }

    /// Reads what `Display` writes. That leaves out the size.
    pub(crate) fn parse(text: &str) -> Option<Self> {
        if let Some(quoted) = text.strip_prefix('"') {
            return Some(Self::Text(quoted.strip_suffix('"')?.into()));
        }
        let (digits, radix) = text.strip_prefix("0x").map_or((text, 10), |hex| (hex, 16));
        let int = i128::from_str_radix(digits, radix).map(|value| Self::Int { value, size: 8 });
        int.or_else(|_| text.parse().map(|value| Self::Float { value, size: 8 })).ok()
    }
}

impl PartialEq for Value {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Int { value: a, .. }, Self::Int { value: b, .. }) => a == b,
            (Self::Float { value: a, size: m }, Self::Float { value: b, size: n }) => {
                let is_single = *m.min(n) == 4;
                a == b || (a.is_nan() && b.is_nan()) || (is_single && *a as f32 == *b as f32)
            }
            (Self::Int { value: a, .. }, Self::Float { value: b, .. })
            | (Self::Float { value: b, .. }, Self::Int { value: a, .. }) => *a as f64 == *b,
            (Self::Text(a), Self::Text(b)) => a == b,
            _ => false,
        }
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Int { value, .. } => f.write_str(&number(*value)),
            Self::Float { value, .. } => write!(f, "{value:?}"),
            Self::Text(text) => write!(f, "\"{text}\""),
        }
    }
}

/// Small numbers in decimal, and the large ones, which are mostly bits, in hex.
pub(crate) fn number(value: i128) -> String {
    if value < 256 { value.to_string() } else { format!("{value:#x}") }
}
