//! Numbers of bytes, as people type and read them.

use std::fmt::{self, Display};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

pub(super) const KIB: usize = 1 << 10;
pub(super) const MIB: usize = 1 << 20;
const GIB: usize = 1 << 30;

/// Any number of bytes. Its suffixes are binary.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Bytes(pub(super) u64);

impl FromStr for Bytes {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let digits = text.trim_end_matches(|c: char| !c.is_ascii_digit());
        let unit = match &*text[digits.len()..].trim().to_ascii_lowercase() {
            "" | "b" => Some(1),
            "k" | "kb" | "kib" => Some(KIB),
            "m" | "mb" | "mib" => Some(MIB),
            "g" | "gb" | "gib" => Some(GIB),
            _ => None,
        };
        match (digits.parse::<u64>(), unit) {
            (Ok(count), Some(unit)) => Ok(Self(count.saturating_mul(unit as u64))),
            _ => Err("expected a whole number of bytes, such as 100, 64K or 1MiB".into()),
        }
    }
}

impl Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let units = [(GIB as u64, "GiB"), (MIB as u64, "MiB"), (KIB as u64, "KiB")];
        let exact = units.into_iter().find(|it| self.0 > 0 && self.0.is_multiple_of(it.0));
        let (unit, name) = exact.unwrap_or((1, "B"));
        f.pad(&format!("{} {name}", self.0 / unit))
    }
}

/// The length of a message in bytes, from 1 to [`Size::MAX`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "u64")]
pub(crate) struct Size(usize);

impl Size {
    pub(super) const WORD: Self = Self(8);
    pub(super) const PAGE: Self = Self(64 * KIB);
    pub(super) const LARGE: Self = Self(MIB);
    const MAX: Self = Self(256 * MIB);

    /// Those of perftest's `-a`.
    pub(super) fn all() -> impl Iterator<Item = Self> {
        (1..=23).map(|power| Self(1 << power))
    }

    pub(crate) fn bytes(self) -> usize {
        self.0
    }

    pub(super) fn at_most(self, bytes: u32) -> Self {
        Self(self.0.min(bytes.max(1) as usize))
    }
}

impl TryFrom<u64> for Size {
    type Error = String;

    fn try_from(bytes: u64) -> Result<Self, String> {
        let fits = (1..=Self::MAX.0 as u64).contains(&bytes);
        let size = fits.then_some(Self(bytes as usize));
        size.ok_or_else(|| format!("a size is from 1 B to {}", Self::MAX))
    }
}

impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text.parse::<Bytes>()?.0.try_into()
    }
}

impl Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Bytes(self.0 as u64).fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_take_binary_suffixes() {
        let bytes = |text: &str| text.parse().map(Size::bytes).ok();
        assert_eq!(bytes("100"), Some(100));
        assert_eq!(bytes("64K"), Some(65_536));
        assert_eq!(bytes(" 64 kb "), Some(65_536));
        assert_eq!(bytes("1MiB"), Some(1_048_576));
        assert_eq!(bytes("256M"), Some(268_435_456));
        for wrong in ["", "0", "K", "-1", "1.5M", "257M", "8é", "18446744073709551615G"] {
            assert_eq!(bytes(wrong), None, "{wrong}");
        }
    }
}
