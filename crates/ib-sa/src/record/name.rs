//! The text in records.

use core::fmt::{self, Write};
use core::str::FromStr;

use super::fields::{FieldError, Stored, at_most, stored};

/// Up to 64 bytes of text, padded with zeroes.
///
/// Any node can choose its own, so printing replaces control characters and invalid UTF-8.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Name(pub [u8; 64]);

stored! { Name as [u8; 64]: Name, |it| it.0; }

impl Name {
    /// The bytes before the first zero.
    pub fn as_bytes(&self) -> &[u8] {
        self.0.split(|&byte| byte == 0).next().unwrap_or_default()
    }
}

impl Default for Name {
    fn default() -> Self {
        Self([0; 64])
    }
}

impl FromStr for Name {
    type Err = FieldError;

    fn from_str(text: &str) -> Result<Self, FieldError> {
        let mut name = Self::default();
        at_most("the name's length", text.len() as u64, name.0.len() as u64)?;
        name.0[..text.len()].copy_from_slice(text.as_bytes());
        Ok(name)
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const REPLACED: char = char::REPLACEMENT_CHARACTER;
        for chunk in self.as_bytes().utf8_chunks() {
            for c in chunk.valid().chars() {
                f.write_char(if c.is_control() { REPLACED } else { c })?;
            }
            if !chunk.invalid().is_empty() {
                f.write_char(REPLACED)?;
            }
        }
        Ok(())
    }
}

impl fmt::Debug for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\"{self}\"")
    }
}

#[cfg(feature = "serde")]
impl serde::Serialize for Name {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
