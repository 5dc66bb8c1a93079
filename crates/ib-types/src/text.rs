//! What the parsers and printers share.

use core::fmt::{self, Write};

/// Text that is not a value of the type asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ParseError {
    what: &'static str,
    expected: &'static str,
}

impl ParseError {
    pub(crate) const fn new(what: &'static str, expected: &'static str) -> Self {
        Self { what, expected }
    }
}

impl fmt::Display for ParseError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "invalid {}: expected {}", self.what, self.expected)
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

/// Writes `text` with the formatter's width and alignment, so that values line up in tables.
pub(crate) fn pad(f: &mut fmt::Formatter<'_>, text: impl fmt::Display) -> fmt::Result {
    let mut line = Line { bytes: [0; 48], len: 0 };
    write!(line, "{text}")?;
    f.pad(str::from_utf8(&line.bytes[..line.len]).map_err(|_| fmt::Error)?)
}

/// A buffer for the longest text of any type here, a GID's 39 bytes.
struct Line {
    bytes: [u8; 48],
    len: usize,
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
