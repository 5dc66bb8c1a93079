//! The types of GID.

use ib_types::ParseError;

/// The protocol that a GID belongs to.
///
/// It prints and serialises as `RoCE v2`, and parses from that or from `show_gids`' `v2`. Sysfs's
/// `IB/RoCE v1` is an error, since only the port's link layer tells which it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[doc(alias = "ibv_gid_type")]
#[non_exhaustive]
pub enum GidKind {
    /// InfiniBand.
    InfiniBand,
    /// RoCE v1, which stays on one Ethernet segment.
    RoceV1,
    /// RoCE v2, over UDP.
    RoceV2,
}

impl std::fmt::Display for GidKind {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(match self {
            Self::InfiniBand => "InfiniBand",
            Self::RoceV1 => "RoCE v1",
            Self::RoceV2 => "RoCE v2",
        })
    }
}

impl std::str::FromStr for GidKind {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        match &*text.trim().to_lowercase().replace([' ', '_', '-'], "") {
            "infiniband" | "ib" => Ok(Self::InfiniBand),
            "rocev1" | "v1" => Ok(Self::RoceV1),
            "rocev2" | "v2" => Ok(Self::RoceV2),
            "ib/rocev1" => Err(ParseError::ambiguous(
                "GID type",
                "it is RoCE v1 if the port's link layer is Ethernet, and otherwise InfiniBand",
            )),
            _ => Err(ParseError::new("GID type", "InfiniBand, RoCE v1 or RoCE v2")),
        }
    }
}

#[cfg(feature = "serde")]
impl serde::Serialize for GidKind {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

#[cfg(feature = "serde")]
impl<'de> serde::Deserialize<'de> for GidKind {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        ib_types::text::from_string(deserializer)
    }
}
