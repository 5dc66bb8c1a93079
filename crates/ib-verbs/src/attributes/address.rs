//! How to reach a port, a queue pair and a peer's memory.

use std::fmt;
use std::ops::{Bound, RangeBounds};
use std::str::FromStr;

use ib_types::{Gid, Lid, Mtu, Psn, Qpn, Rate};
use zerocopy::big_endian::{U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::abi::{self, AhAttr, QpDest};
use crate::{Error, ErrorKind, Result};

/// The way from a local port to a remote one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[doc(alias = "ibv_ah_attr")]
#[non_exhaustive]
pub struct Path {
    /// The local port.
    pub port: u8,
    /// The remote port's LID; unused on Ethernet.
    pub dlid: Lid,
    /// The service level.
    pub sl: u8,
    /// The low bits of the source LID.
    pub source_path_bits: u8,
    /// The most that the sender may send.
    pub rate: Rate,
    /// The route by GID, which Ethernet, routers and multicast need.
    pub global: Option<GlobalRoute>,
}

/// The part of a [`Path`] that goes by GID.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[doc(alias = "ibv_global_route")]
#[non_exhaustive]
pub struct GlobalRoute {
    /// The remote port's or the group's GID.
    pub dgid: Gid,
    /// The source's index in the local port's GID table.
    pub sgid_index: u8,
    /// The flow label, of 20 bits.
    pub flow_label: u32,
    /// How many routers a packet may cross.
    pub hop_limit: u8,
    /// The traffic class.
    pub traffic_class: u8,
}

impl GlobalRoute {
    /// The route to `dgid` from the local GID at `sgid_index`.
    pub fn new(dgid: Gid, sgid_index: u8) -> Self {
        Self { dgid, sgid_index, flow_label: 0, hop_limit: 64, traffic_class: 0 }
    }
}

impl Path {
    /// The path from `port` to `dlid` within one InfiniBand subnet.
    pub fn new(port: u8, dlid: Lid) -> Self {
        Self { port, dlid, sl: 0, source_path_bits: 0, rate: Rate::MAX, global: None }
    }

    /// Adds a route by GID.
    #[must_use]
    pub fn via(self, route: GlobalRoute) -> Self {
        Self { global: Some(route), ..self }
    }
}

impl From<Path> for AhAttr {
    fn from(path: Path) -> Self {
        let grh = path.global.map(|route| abi::GlobalRoute {
            dgid: route.dgid,
            flow_label: route.flow_label,
            sgid_index: route.sgid_index,
            hop_limit: route.hop_limit,
            traffic_class: route.traffic_class,
            reserved: 0,
        });
        Self {
            grh: grh.unwrap_or_default(),
            dlid: path.dlid,
            sl: path.sl,
            src_path_bits: path.source_path_bits,
            static_rate: path.rate,
            is_global: grh.is_some().into(),
            port_num: path.port,
            reserved: 0,
        }
    }
}

impl From<AhAttr> for Path {
    fn from(attr: AhAttr) -> Self {
        let abi::GlobalRoute { dgid, flow_label, sgid_index, hop_limit, traffic_class, .. } =
            attr.grh;
        let route = GlobalRoute { dgid, sgid_index, flow_label, hop_limit, traffic_class };
        Self {
            port: attr.port_num,
            dlid: attr.dlid,
            sl: attr.sl,
            source_path_bits: attr.src_path_bits,
            rate: attr.static_rate,
            global: (attr.is_global != 0).then_some(route),
        }
    }
}

impl From<Path> for QpDest {
    fn from(path: Path) -> Self {
        let AhAttr { grh, dlid, sl, src_path_bits, static_rate, is_global, port_num, .. } =
            path.into();
        Self {
            dgid: grh.dgid,
            flow_label: grh.flow_label,
            dlid,
            reserved: 0,
            sgid_index: grh.sgid_index,
            hop_limit: grh.hop_limit,
            traffic_class: grh.traffic_class,
            sl,
            src_path_bits,
            static_rate,
            is_global,
            port_num,
        }
    }
}

impl From<QpDest> for Path {
    fn from(dest: QpDest) -> Self {
        let QpDest { dgid, flow_label, sgid_index, hop_limit, traffic_class, .. } = dest;
        let QpDest { dlid, sl, src_path_bits, static_rate, is_global, port_num, .. } = dest;
        let grh = abi::GlobalRoute {
            dgid,
            flow_label,
            sgid_index,
            hop_limit,
            traffic_class,
            reserved: 0,
        };
        AhAttr { grh, dlid, sl, src_path_bits, static_rate, is_global, port_num, reserved: 0 }
            .into()
    }
}

/// What a peer must know to connect to a queue pair.
///
/// It prints as one word, `LID/QPN/PSN/MTU/GID`, and parses back, so any channel can carry it. It
/// has a binary form too.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct QpAddress {
    /// The port's LID; 0 on Ethernet.
    pub lid: Lid,
    /// The port's GID.
    pub gid: Gid,
    /// The queue pair's number.
    pub qpn: Qpn,
    /// The number of the first packet that it will send.
    pub psn: Psn,
    /// The largest MTU that it will use.
    pub mtu: Mtu,
}

impl QpAddress {
    /// The length of its binary form.
    pub const LEN: usize = size_of::<PackedAddress>();

    /// An address learnt in some other form.
    pub fn new(lid: Lid, gid: Gid, qpn: Qpn, psn: Psn, mtu: Mtu) -> Self {
        Self { lid, gid, qpn, psn, mtu }
    }

    /// The GID, the QPN, the PSN, the LID and the MTU's code, each big-endian, and a zero.
    pub fn to_bytes(self) -> [u8; Self::LEN] {
        zerocopy::transmute!(PackedAddress {
            gid: self.gid,
            qpn: self.qpn.get().into(),
            psn: self.psn.get().into(),
            lid: self.lid.get().into(),
            mtu: self.mtu,
            reserved: 0,
        })
    }

    /// Reads what [`to_bytes`](Self::to_bytes) wrote. Further bytes are ignored, since private data
    /// arrives padded.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let PackedAddress { gid, qpn, psn, lid, mtu, .. } =
            prefix(bytes, "got {} bytes, but a queue pair's address has {}")?;
        Ok(Self::new(Lid::new(lid.get()), gid, Qpn::new(qpn.get()), Psn::new(psn.get()), mtu))
    }
}

#[derive(FromBytes, IntoBytes)]
#[repr(C)]
struct PackedAddress {
    gid: Gid,
    qpn: U32,
    psn: U32,
    lid: U16,
    mtu: Mtu,
    reserved: u8,
}

#[derive(FromBytes, IntoBytes)]
#[repr(C)]
struct PackedBuffer {
    address: U64,
    len: U64,
    rkey: U32,
}

fn prefix<T: FromBytes>(bytes: &[u8], too_short: &'static str) -> Result<T> {
    let read = T::read_from_prefix(bytes).map(|(value, _)| value);
    read.map_err(|_| Error::out_of_bounds(too_short, bytes.len(), size_of::<T>()))
}

impl fmt::Display for QpAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { lid, gid, qpn, psn, mtu } = self;
        write!(f, "{lid}/{qpn}/{psn}/{mtu}/{gid:#}")
    }
}

impl FromStr for QpAddress {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let [lid, qpn, psn, mtu, gid] = parts(text, "LID/QPN/PSN/MTU/GID")?;
        Ok(Self::new(part(lid)?, part(gid)?, part(qpn)?, part(psn)?, part(mtu)?))
    }
}

/// A range of a peer's memory, with the key that opens it.
///
/// It prints as one word, `ADDRESS/LENGTH/KEY` in hex, and parses back. It has a binary form too.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct RemoteBuffer {
    /// The address of the first byte, as the peer registered it.
    pub address: u64,
    /// The length in bytes.
    pub len: u64,
    /// The region's remote key.
    pub rkey: u32,
}

impl RemoteBuffer {
    /// The length of its binary form.
    pub const LEN: usize = size_of::<PackedBuffer>();

    /// A part of the range, if it lies within.
    pub fn slice(self, range: impl RangeBounds<u64>) -> Result<Self> {
        let start = match range.start_bound() {
            Bound::Included(&start) => start,
            Bound::Excluded(&start) => start.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(&end) => end.saturating_add(1),
            Bound::Excluded(&end) => end,
            Bound::Unbounded => self.len,
        };
        let (text, numbers) = if end > self.len {
            ("the range ends at {}, but the remote buffer has {} bytes", [end, self.len])
        } else if start > end {
            ("the range starts at {}, after its end at {}", [start, end])
        } else {
            return Ok(Self {
                address: self.address.wrapping_add(start),
                len: end - start,
                ..self
            });
        };
        Err(Error::with_numbers(ErrorKind::InvalidInput, text, numbers))
    }

    /// The address, the length and the key, each big-endian.
    pub fn to_bytes(self) -> [u8; Self::LEN] {
        let (address, len, rkey) = (self.address.into(), self.len.into(), self.rkey.into());
        zerocopy::transmute!(PackedBuffer { address, len, rkey })
    }

    /// Reads what [`to_bytes`](Self::to_bytes) wrote. Further bytes are ignored, since private data
    /// arrives padded.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let PackedBuffer { address, len, rkey } =
            prefix(bytes, "got {} bytes, but a remote buffer has {}")?;
        Ok(Self { address: address.get(), len: len.get(), rkey: rkey.get() })
    }
}

impl fmt::Display for RemoteBuffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#x}/{:#x}/{:#x}", self.address, self.len, self.rkey)
    }
}

impl FromStr for RemoteBuffer {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        fn hex<T: TryFrom<u64>>(text: &str) -> Result<T> {
            let digits = text.strip_prefix("0x").or(text.strip_prefix("0X")).unwrap_or(text);
            let number = u64::from_str_radix(digits, 16).ok().and_then(|n| n.try_into().ok());
            number.ok_or_else(|| unreadable(text, "expected a hex number that fits"))
        }
        let [address, len, rkey] = parts(text, "ADDRESS/LENGTH/KEY")?;
        Ok(Self { address: hex(address)?, len: hex(len)?, rkey: hex(rkey)? })
    }
}

fn parts<'a, const N: usize>(text: &'a str, form: &str) -> Result<[&'a str; N]> {
    let parts: Vec<_> = text.split('/').map(str::trim).collect();
    parts.try_into().map_err(|_| unreadable(text, format_args!("expected {form}")))
}

fn part<T: FromStr<Err: fmt::Display>>(text: &str) -> Result<T> {
    text.parse().map_err(|error| unreadable(text, error))
}

fn unreadable(text: &str, why: impl fmt::Display) -> Error {
    Error::new(ErrorKind::InvalidInput, format!("cannot read {text:?}: {why}"))
}

/// The global route header: the 40 bytes that begin every datagram received.
///
/// They mean something only if [`Completion::has_grh`](crate::Completion::has_grh). Over RoCE v2
/// with IPv4, the last 20 are the IP header instead.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[doc(alias = "ibv_grh")]
#[repr(C)]
pub struct Grh {
    /// The IP version (4 bits), the traffic class (8) and the flow label (20).
    pub version_tclass_flow: U32,
    /// The length of the packet after this header.
    pub paylen: U16,
    /// The next header's type: 0x1b for InfiniBand's transport.
    pub next_hdr: u8,
    /// How many more routers the packet could have crossed.
    pub hop_limit: u8,
    /// The sender.
    pub sgid: Gid,
    /// The receiving port or group.
    pub dgid: Gid,
}

impl Grh {
    /// Its length, by which a UD receive must exceed the payload.
    pub const LEN: usize = size_of::<Self>();

    /// Splits a received datagram into its header and its payload.
    pub fn split(datagram: &[u8]) -> Option<(&Self, &[u8])> {
        Self::ref_from_prefix(datagram).ok()
    }
}
