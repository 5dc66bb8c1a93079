//! A [`QpAddress`] under serde, where one with the usual read depth has only the other five fields.

use ib_types::{Gid, Lid, Mtu, Psn, Qpn};
use serde::{Deserialize, Deserializer, Serialize, Serializer, ser};

use super::{QpAddress, is_usual};

/// In a human-readable format, which can leave a field out.
#[derive(Serialize, Deserialize)]
#[serde(remote = "QpAddress", rename = "QpAddress")]
struct Readable {
    lid: Lid,
    gid: Gid,
    qpn: Qpn,
    psn: Psn,
    mtu: Mtu,
    #[serde(default = "usual_depth", skip_serializing_if = "is_usual")]
    read_depth: u8,
}

fn usual_depth() -> u8 {
    QpAddress::READ_DEPTH
}

/// In any other, which may not tell how many fields there are.
#[derive(Serialize, Deserialize)]
#[serde(rename = "QpAddress")]
struct Compact {
    lid: Lid,
    gid: Gid,
    /// Above the number's 24 bits is the read depth XOR 16.
    qpn: u32,
    psn: Psn,
    mtu: Mtu,
}

impl Serialize for QpAddress {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if serializer.is_human_readable() {
            return Readable::serialize(self, serializer);
        }
        let Self { lid, gid, qpn, psn, mtu, read_depth } = *self;
        let [0, high, middle, low] = qpn.get().to_be_bytes() else {
            return Err(ser::Error::custom(format_args!("the QPN {qpn} has more than 24 bits")));
        };
        let qpn = u32::from_be_bytes([read_depth ^ Self::READ_DEPTH, high, middle, low]);
        Compact { lid, gid, qpn, psn, mtu }.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for QpAddress {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        if deserializer.is_human_readable() {
            return Readable::deserialize(deserializer);
        }
        let Compact { lid, gid, qpn, psn, mtu } = Compact::deserialize(deserializer)?;
        let [depth, high, middle, low] = qpn.to_be_bytes();
        let qpn = Qpn::new(u32::from_be_bytes([0, high, middle, low]));
        Ok(Self { lid, gid, qpn, psn, mtu, read_depth: depth ^ Self::READ_DEPTH })
    }
}
