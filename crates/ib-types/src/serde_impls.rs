//! Serialisation. Values that people read as text are text in human-readable formats, and raw in
//! the others.

use core::fmt;
use core::marker::PhantomData;
use core::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::{
    Gid, Guid, Lid, LinkSpeed, LinkWidth, Mtu, PKey, ParseError, Psn, QKey, Qpn, Rate, ServiceId,
};

/// Reads a value from its text.
struct Parse<T>(PhantomData<T>);

impl<T: FromStr<Err = ParseError>> de::Visitor<'_> for Parse<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
        text.parse().map_err(E::custom)
    }
}

macro_rules! serde_as {
    (text: $text:literal, $($name:ident($to_raw:expr, $from_raw:expr)),*) => {$(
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
                if $text && deserializer.is_human_readable() {
                    deserializer.deserialize_str(Parse(PhantomData))
                } else {
                    Deserialize::deserialize(deserializer).map($from_raw)
                }
            }
        }
    )*};
}

serde_as! {
    text: true,
    Gid(Gid::get, Gid::new),
    Guid(Guid::get, Guid::new),
    ServiceId(ServiceId::get, ServiceId::new),
    Mtu(|Mtu(code)| code, Mtu),
    Rate(|Rate(code)| code, Rate),
    LinkWidth(|LinkWidth(code)| code, LinkWidth),
    LinkSpeed(|LinkSpeed(code)| code, LinkSpeed)
}

serde_as! {
    text: false,
    Lid(Lid::get, Lid::new),
    PKey(PKey::get, PKey::new),
    QKey(QKey::get, QKey::new),
    Qpn(Qpn::get, Qpn::new),
    Psn(Psn::get, Psn::new)
}
