//! Serialisation. Values that people read as text are text in human-readable formats, and raw in
//! the others.

use core::fmt::{self, Display};
use core::marker::PhantomData;
use core::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::text::{self, Line};
use crate::{Gid, Guid, Lid, PKey, ParseError, Psn, QKey, Qpn, ServiceId};
use crate::{LinkLayer, LinkSpeed, LinkWidth, Mtu, PhysState, PortState, Rate};

/// Deserialises a value from a string, through its `FromStr`.
///
/// # Errors
///
/// The deserializer's, with the parser's message if the text is no such value.
pub fn from_string<'de, T, D>(deserializer: D) -> Result<T, D::Error>
where
    T: FromStr<Err: Display>,
    D: Deserializer<'de>,
{
    deserializer.deserialize_str(Parse { takes_numbers: false, value: PhantomData })
}

/// As [`from_string`] in a human-readable format, where a number counts as its digits. Any other
/// format holds what `from_raw` takes.
///
/// # Errors
///
/// As [`from_string`].
pub fn from_string_or_number<'de, T, Raw, D>(
    deserializer: D,
    from_raw: fn(Raw) -> T,
) -> Result<T, D::Error>
where
    T: FromStr<Err: Display>,
    Raw: Deserialize<'de>,
    D: Deserializer<'de>,
{
    match deserializer.is_human_readable() {
        true => deserializer.deserialize_any(Parse { takes_numbers: true, value: PhantomData }),
        false => Raw::deserialize(deserializer).map(from_raw),
    }
}

/// Reads a value from its text.
struct Parse<T> {
    takes_numbers: bool,
    value: PhantomData<T>,
}

impl<T: FromStr<Err: Display>> Parse<T> {
    fn number<E: de::Error>(self, number: impl Display, kind: de::Unexpected<'_>) -> Result<T, E> {
        match Line::of(number) {
            Ok(line) if self.takes_numbers => line.as_str().parse().map_err(E::custom),
            _ => Err(E::invalid_type(kind, &self)),
        }
    }
}

impl<T: FromStr<Err: Display>> de::Visitor<'_> for Parse<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.takes_numbers { "a string or a number" } else { "a string" })
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
        text.parse().map_err(E::custom)
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<T, E> {
        self.number(number, de::Unexpected::Unsigned(number))
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<T, E> {
        self.number(number, de::Unexpected::Signed(number))
    }

    fn visit_f64<E: de::Error>(self, number: f64) -> Result<T, E> {
        self.number(number, de::Unexpected::Float(number))
    }
}

/// Reads an identifier from its number, which is decimal even where its bare text is hex, or from
/// its text.
struct Identifier<T, Raw> {
    from_raw: fn(Raw) -> T,
    is_map_key: bool,
}

impl<T, Raw> Identifier<T, Raw> {
    /// JSON puts a map's keys in quotes, so the P_Key 8001 as a key looks like the 0x8001 that people
    /// type. Only the deserializer's name tells them apart. If that fails to, both are refused.
    fn new<D>(from_raw: fn(Raw) -> T) -> Self {
        Self { from_raw, is_map_key: core::any::type_name::<D>().contains("::MapKey") }
    }
}

impl<T: FromStr<Err = ParseError> + PartialEq, Raw: TryFrom<u128>> de::Visitor<'_>
    for Identifier<T, Raw>
{
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a whole number of up to {} bits, or a string", 8 * size_of::<Raw>())
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
        let number = text::decimal(text).filter(|_| !text.starts_with('0')).map(self.from_raw);
        match (text.parse(), number) {
            (Ok(value), Some(number)) if value != number && !self.is_map_key => {
                let why = "digits in quotes may be decimal or hex; put 0x before hex, or leave \
                           the quotes out";
                Err(E::custom(ParseError::ambiguous("key", why)))
            }
            (parsed, number) => number.map_or(parsed, Ok).map_err(E::custom),
        }
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<T, E> {
        let raw = u128::from(number).try_into();
        raw.map(self.from_raw)
            .map_err(|_| E::invalid_value(de::Unexpected::Unsigned(number), &self))
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<T, E> {
        match number.try_into() {
            Ok(number) => self.visit_u64(number),
            Err(_) => Err(E::invalid_value(de::Unexpected::Signed(number), &self)),
        }
    }
}

/// Each group says whether it is written as text, and how a human-readable format is read.
macro_rules! serde_as {
    ($(
        text: $text:literal, read: $read:expr,
        $($name:ident($to_raw:expr, $from_raw:expr)),*;
    )*) => {$($(
        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                if $text && serializer.is_human_readable() {
                    serializer.collect_str(self)
                } else {
                    $to_raw(*self).serialize(serializer)
                }
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                if deserializer.is_human_readable() {
                    $read(deserializer, $from_raw)
                } else {
                    Deserialize::deserialize(deserializer).map($from_raw)
                }
            }
        }
    )*)*};
}

serde_as! {
    // Their text is hex, so a format that guesses at types would take some of it for decimal.
    text: true, read: |it, _| from_string(it),
    Gid(Gid::get, Gid::new),
    Guid(Guid::get, Guid::new),
    ServiceId(ServiceId::get, ServiceId::new);

    text: true, read: from_string_or_number,
    Mtu(|Mtu(code)| code, Mtu),
    Rate(|Rate(code)| code, Rate),
    LinkWidth(|LinkWidth(code)| code, LinkWidth),
    LinkSpeed(|LinkSpeed(code)| code, LinkSpeed),
    PortState(|PortState(code)| code, PortState),
    PhysState(|PhysState(code)| code, PhysState),
    LinkLayer(|LinkLayer(code)| code, LinkLayer);

    text: false, read: |it, from_raw| D::deserialize_any(it, Identifier::new::<D>(from_raw)),
    Lid(Lid::get, Lid::new),
    PKey(PKey::get, PKey::new),
    QKey(QKey::get, QKey::new),
    Qpn(Qpn::get, Qpn::new),
    Psn(Psn::get, Psn::new);
}
