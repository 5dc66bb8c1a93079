//! What there is to measure.

use std::fmt::{self, Display};
use std::hash::{BuildHasher, RandomState};
use std::str::FromStr;
use std::time::Duration;

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

/// How long to wait for a peer that is there but does nothing.
pub(super) const PATIENCE: Duration = Duration::from_secs(20);

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Test {
    /// Half a round trip of sends
    SendLat,
    /// A stream of sends
    SendBw,
    /// Half a round trip of RDMA writes
    WriteLat,
    /// A stream of RDMA writes
    WriteBw,
    /// One whole RDMA read
    ReadLat,
    /// A stream of RDMA reads
    ReadBw,
    /// One whole fetch-and-add, of 8 bytes
    AtomicLat,
}

impl Test {
    pub(super) fn is_stream(self) -> bool {
        matches!(self, Self::SendBw | Self::WriteBw | Self::ReadBw)
    }
}

impl Display for Test {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let value = self.to_possible_value().ok_or(fmt::Error)?;
        f.pad(value.get_name())
    }
}

/// The length of a message in bytes, from 1 to [`Size::MAX`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "usize")]
pub(crate) struct Size(usize);

impl Size {
    pub(super) const WORD: Self = Self(8);
    const LARGE: Self = Self(MIB);
    const MAX: Self = Self(256 * MIB);

    pub(crate) fn bytes(self) -> usize {
        self.0
    }
}

impl TryFrom<usize> for Size {
    type Error = String;

    fn try_from(bytes: usize) -> Result<Self, String> {
        let fits = (1..=Self::MAX.0).contains(&bytes);
        fits.then_some(Self(bytes)).ok_or_else(|| format!("a size is from 1 B to {}", Self::MAX))
    }
}

impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let digits = text.trim_end_matches(|c: char| !c.is_ascii_digit());
        let unit = match &*text[digits.len()..].trim().to_ascii_lowercase() {
            "" | "b" => Some(1),
            "k" | "kb" | "kib" => Some(KIB),
            "m" | "mb" | "mib" => Some(MIB),
            "g" | "gb" | "gib" => Some(KIB * MIB),
            _ => None,
        };
        match (digits.parse::<usize>(), unit) {
            (Ok(count), Some(unit)) => count.saturating_mul(unit).try_into(),
            _ => Err("expected a whole number of bytes, such as 100, 64K or 1MiB".into()),
        }
    }
}

impl Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&match self.0 {
            bytes if bytes.is_multiple_of(MIB) => format!("{} MiB", bytes / MIB),
            bytes if bytes.is_multiple_of(KIB) => format!("{} KiB", bytes / KIB),
            bytes => format!("{bytes} B"),
        })
    }
}

/// One test at one size.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Run {
    pub(super) test: Test,
    pub(super) size: Size,
    /// Decides the payloads, so that memory left by another run cannot pass for them.
    pub(super) seed: u64,
    /// Whether a stream posts each request by a call of its own.
    pub(super) one_by_one: bool,
}

impl Run {
    /// The runs that the arguments ask for.
    pub(super) fn list(only: Option<Test>, size: Option<Size>, one_by_one: bool) -> Vec<Self> {
        let mut runs = Vec::new();
        for test in only.map_or(Test::value_variants().to_vec(), |test| vec![test]) {
            let sizes = match (test, size) {
                (Test::AtomicLat, _) => vec![Size::WORD],
                (_, Some(size)) => vec![size],
                (_, None) => vec![Size::WORD, Size::LARGE],
            };
            for size in sizes {
                runs.push(Self { test, size, seed: RandomState::new().hash_one(()), one_by_one });
            }
        }
        runs
    }

    /// How many buffers take turns, which is a power of two. A stream has them all in flight.
    /// Large ones keep within a default memlock limit.
    pub(super) fn window(self) -> usize {
        let (bytes, most) = match self.test {
            Test::SendBw | Test::WriteBw | Test::ReadBw => (MIB, 128),
            Test::SendLat | Test::WriteLat => (4 * KIB, 64),
            Test::ReadLat | Test::AtomicLat => return 1,
        };
        1 << (bytes / self.size.0).clamp(2, most).ilog2()
    }

    /// The part of the window that completes or changes hands at once, while the rest is in use.
    pub(super) fn step(self) -> usize {
        (self.window() / 4).max(1)
    }

    /// The most requests in one post of a stream.
    pub(super) fn batch(self) -> usize {
        if self.one_by_one { 1 } else { self.step() }
    }

    /// The distance between the places of two messages in exposed memory, in whole words.
    pub(super) fn stride(self) -> usize {
        self.size.0.next_multiple_of(8)
    }
}

impl Display for Run {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} at {}", self.test, self.size)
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
