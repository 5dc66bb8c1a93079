//! The enums and flags as text. They serialise as numbers, and deserialise from either.

use core::fmt;
use core::str::FromStr;

use ib_types::ParseError;
use ib_types::layout::Named;
use ib_types::text::Words;

use super::{Attribute, JoinState, Method, NodeType, Selector, SmState, Status};

ib_types::words! {
    Selector("selector", ">, <, = or best") {
        GREATER_THAN = "GREATER_THAN" | ">",
        LESS_THAN = "LESS_THAN" | "<",
        EXACTLY = "EXACTLY" | "=",
    }
    NodeType("node type", "CA, Switch or Router") {
        CA = "CA" | "Channel Adapter" | "HCA",
        SWITCH = "Switch" | "SW",
        ROUTER = "Router" | "RT",
    }
    SmState("manager state", "MASTER, STANDBY, DISCOVERING or NOTACTIVE") {
        NOT_ACTIVE = "NOTACTIVE" | "SMINFO_NOTACT",
        DISCOVERING = "DISCOVERING" | "SMINFO_DISCOVER",
        STANDBY = "STANDBY" | "SMINFO_STANDBY",
        MASTER = "MASTER" | "SMINFO_MASTER",
    }
    Method("method", "a name such as GET_TABLE, or a number") {}
    Attribute("attribute", "a name such as PATH_REC, or a number") {}
}

/// Reads the name of one of `T`'s constants, or a number.
fn constant<T: Named, N: TryFrom<u64>>(text: &str, error: ParseError) -> Result<N, ParseError> {
    Words { constants: T::NAMES, spellings: &[], error }.parse(text)
}

/// Reads what it prints, a constant's name, or a number.
impl FromStr for Status {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let printed = text.trim().strip_suffix(')').and_then(|it| it.rsplit_once("(status "));
        let error = ParseError::new("status", "a name such as NO_RECORDS, or a number");
        constant::<Self, _>(printed.map_or(text, |it| it.1), error).map(Self)
    }
}

/// As `FULL_MEMBER|NON_MEMBER`, or `0` for none.
impl fmt::Display for JoinState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (mut names, mut bar) = (self.iter_names(), "");
        for (name, _) in names.by_ref() {
            write!(f, "{bar}{name}")?;
            bar = "|";
        }
        match names.remaining().bits() {
            0 if self.is_empty() => f.write_str("0"),
            0 => Ok(()),
            unnamed => write!(f, "{bar}{unnamed:#x}"),
        }
    }
}

/// Reads names and numbers, such as `saquery`'s `0x1`, between bars or commas.
impl FromStr for JoinState {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let error = ParseError::new("join state", "names such as FULL_MEMBER, or a number");
        let states = text.split(['|', ',']).map(|it| constant::<Self, _>(it, error));
        states.map(|bits| bits.map(Self::from_bits_retain)).collect()
    }
}

#[cfg(feature = "serde")]
macro_rules! serde_as_number {
    ($($name:ident($to_raw:expr, $from_raw:expr)),*) => {$(
        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                $to_raw(*self).serialize(serializer)
            }
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                ib_types::text::from_string_or_number(deserializer, $from_raw)
            }
        }
    )*};
}

#[cfg(feature = "serde")]
serde_as_number! {
    Selector(|Selector(code)| code, Selector),
    NodeType(|NodeType(code)| code, NodeType),
    SmState(|SmState(code)| code, SmState),
    Method(|Method(code)| code, Method),
    Attribute(|Attribute(code)| code, Attribute),
    Status(|Status(code)| code, Status),
    JoinState(|it: JoinState| it.bits(), JoinState::from_bits_retain)
}
