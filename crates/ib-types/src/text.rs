//! What the parsers and printers share, for crates that declare values of their own.

use core::fmt::{self, Write};

#[cfg(feature = "serde")]
pub use crate::serde_impls::{from_string, from_string_or_number};
pub use crate::words::Words;

/// Text that is not a value of the type asked for, or that could be either of two.
///
/// ```
/// let error = "5".parse::<ib_types::Mtu>().unwrap_err();
/// assert!(error.is_ambiguous() && error.to_string().contains("give the bytes"));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ParseError {
    what: &'static str,
    detail: &'static str,
    is_ambiguous: bool,
}

impl ParseError {
    /// Prints as "invalid `what`: expected `expected`".
    pub const fn new(what: &'static str, expected: &'static str) -> Self {
        Self { what, detail: expected, is_ambiguous: false }
    }

    /// Prints as "ambiguous `what`: `why`", which should also say what to write instead.
    pub const fn ambiguous(what: &'static str, why: &'static str) -> Self {
        Self { what, detail: why, is_ambiguous: true }
    }

    /// Whether the text has more than one reading.
    pub const fn is_ambiguous(&self) -> bool {
        self.is_ambiguous
    }
}

impl fmt::Display for ParseError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.is_ambiguous {
            true => write!(f, "ambiguous {}: {}", self.what, self.detail),
            false => write!(f, "invalid {}: expected {}", self.what, self.detail),
        }
    }
}

impl core::error::Error for ParseError {}

pub(crate) fn strip_0x(text: &str) -> Option<&str> {
    text.strip_prefix("0x").or_else(|| text.strip_prefix("0X"))
}

/// Digits alone: `from_str_radix` would also take a sign.
pub(crate) fn digits(text: &str, radix: u32) -> Option<u128> {
    u128::from_str_radix(text, radix).ok().filter(|_| !text.starts_with('+'))
}

pub(crate) fn decimal<T: TryFrom<u128>>(text: &str) -> Option<T> {
    digits(text, 10)?.try_into().ok()
}

/// A number that is hexadecimal after `0x`, and in `bare_radix` without it.
pub(crate) fn number(text: &str, bare_radix: u32) -> Option<u128> {
    let text = text.trim();
    strip_0x(text).map_or_else(|| digits(text, bare_radix), |hex| digits(hex, 16))
}

/// A number of `len` bytes, written between colons as single bytes or as pairs of them.
pub(crate) fn colon_groups(text: &str, len: usize) -> Option<u128> {
    let groups = text.split(':').count();
    let width = [2, 4].into_iter().find(|width| groups * width == 2 * len)?;
    text.split(':').try_fold(0, |value, group| {
        let group = digits(group, 16).filter(|_| group.len() <= width)?;
        Some(value << (4 * width) | group)
    })
}

/// Splits `4X (2)` into `4X` and `2`.
pub(crate) fn split_note(text: &str) -> (&str, Option<&str>) {
    let text = text.trim();
    match text.trim_end_matches('?').strip_suffix(')').and_then(|text| text.split_once('(')) {
        Some((value, note)) => (value.trim_end(), Some(note)),
        None => (text, None),
    }
}

/// Whether a tool prints `word` beside a code that it does not know.
pub(crate) fn is_unknown(word: &str) -> bool {
    let first = word.trim_start_matches('<').split([' ', '>']).next().unwrap_or_default();
    ["unknown", "invalid", "undefined", "?"].iter().any(|it| it.eq_ignore_ascii_case(first))
}

/// Parses a value that may have its code beside it, as in `4X (2)` or `4: ACTIVE`, and returns the
/// code. The two must mean the same, unless the tool that printed them did not know the code.
pub(crate) fn coded<T: TryFrom<u128> + Copy>(
    text: &str,
    code_of: impl Fn(&str) -> Option<T>,
    same: impl Fn(T, T) -> bool,
) -> Option<T> {
    let (value, code) = match (split_note(text), text.trim().split_once(':')) {
        ((value, Some(code)), _) => (value, code),
        (_, Some((code, value))) => (value.trim_start(), code),
        ((value, None), None) => return code_of(value),
    };
    let code = decimal(code)?;
    (code_of(value).is_some_and(|it| same(it, code)) || is_unknown(value)).then_some(code)
}

/// Writes `text` with the formatter's width and alignment, so that values line up in tables.
pub(crate) fn pad(f: &mut fmt::Formatter<'_>, text: impl fmt::Display) -> fmt::Result {
    f.pad(Line::of(text)?.as_str())
}

/// A buffer for the longest text of any type here, a GID's 39 bytes.
pub(crate) struct Line {
    bytes: [u8; 48],
    len: usize,
}

impl Line {
    pub(crate) fn of(text: impl fmt::Display) -> Result<Self, fmt::Error> {
        let mut line = Self { bytes: [0; 48], len: 0 };
        write!(line, "{text}").map(|()| line)
    }

    pub(crate) fn as_str(&self) -> &str {
        str::from_utf8(&self.bytes[..self.len]).unwrap_or_default()
    }
}

impl Write for Line {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let free = self.bytes.get_mut(self.len..self.len + text.len()).ok_or(fmt::Error)?;
        free.copy_from_slice(text.as_bytes());
        self.len += text.len();
        Ok(())
    }
}

/// Prints bytes as sysfs prints a GUID or a GID: in pairs, between colons.
pub(crate) struct Pairs<'a>(pub(crate) &'a [u8]);

impl fmt::Display for Pairs<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().enumerate().try_for_each(|(i, byte)| {
            let colon = if i > 0 && i % 2 == 0 { ":" } else { "" };
            write!(f, "{colon}{byte:02x}")
        })
    }
}

/// Implements `Debug` as the type's name around its `Display`.
macro_rules! debug_as_display {
    ($($name:ident),*) => {$(
        impl core::fmt::Debug for $name {
            fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
                write!(f, concat!(stringify!($name), "({})"), self)
            }
        }
    )*};
}
pub(crate) use debug_as_display;
