//! The text in records.

use core::fmt::{self, Write};
use core::hash::{Hash, Hasher};
use core::str::FromStr;

use super::fields::{FieldError, Stored, at_most, stored};

/// Up to 64 bytes of text, padded with zeroes.
///
/// Any node can choose its own, so it prints and serialises as `\xNN` each byte that could mislead
/// a terminal: control characters, marks of direction and invalid UTF-8. Parsing undoes that.
///
/// ```
/// let name: ib_sa::Name = "node7\u{1b}[2J".parse()?;
/// assert_eq!(name.to_string(), r"node7\x1b[2J");
/// assert_eq!(name.to_string().parse(), Ok(name));
/// # Ok::<(), ib_sa::FieldError>(())
/// ```
#[derive(Clone, Copy, Eq)]
#[doc(alias = "ib_node_desc_t", alias = "ib_svc_name_t")]
pub struct Name(pub [u8; 64]);

stored! { Name as [u8; 64]: Name, |it| it.0; }

impl Name {
    /// The bytes before the first zero, which are all that count.
    pub fn as_bytes(&self) -> &[u8] {
        self.0.split(|&byte| byte == 0).next().unwrap_or_default()
    }
}

impl Default for Name {
    fn default() -> Self {
        Self([0; 64])
    }
}

impl PartialEq for Name {
    fn eq(&self, other: &Self) -> bool {
        self.as_bytes() == other.as_bytes()
    }
}

impl Hash for Name {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.as_bytes().hash(state);
    }
}

/// The byte for which `text` starts with `\xNN`, and what follows that.
fn escaped(text: &[u8]) -> Option<(u8, &[u8])> {
    let [b'\\', b'x', high, low, rest @ ..] = text else { return None };
    let digit = |byte: &u8| char::from(*byte).to_digit(16);
    Some(((digit(high)? << 4 | digit(low)?) as u8, rest))
}

/// Whether it moves the cursor, starts a command, or reorders the rest of the line.
fn misleads(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}')
        || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

impl FromStr for Name {
    type Err = FieldError;

    fn from_str(text: &str) -> Result<Self, FieldError> {
        let (mut name, mut len, mut rest) = (Self::default(), 0, text.as_bytes());
        while let Some((byte, after)) = escaped(rest).or(rest.split_first().map(|it| (*it.0, it.1)))
        {
            if let Some(place) = name.0.get_mut(len) {
                *place = byte;
            }
            (len, rest) = (len + 1, after);
        }
        at_most("the name's length", len as u64, name.0.len() as u64).map(|()| name)
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let escape = |f: &mut fmt::Formatter<'_>, bytes: &[u8]| {
            bytes.iter().try_for_each(|byte| write!(f, "\\x{byte:02x}"))
        };
        for chunk in self.as_bytes().utf8_chunks() {
            for (at, c) in chunk.valid().char_indices() {
                let rest = &chunk.valid().as_bytes()[at..];
                match misleads(c) || escaped(rest).is_some() {
                    true => escape(f, &rest[..c.len_utf8()])?,
                    false => f.write_char(c)?,
                }
            }
            escape(f, chunk.invalid())?;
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

#[cfg(feature = "serde")]
impl<'de> serde::Deserialize<'de> for Name {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        ib_types::text::from_string(deserializer)
    }
}
