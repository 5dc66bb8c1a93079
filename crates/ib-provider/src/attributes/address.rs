//! What peers tell each other: how to reach a queue pair, and a range of memory.

#[cfg(feature = "serde")]
mod serde_impls;

use std::fmt;
use std::ops::{Bound, RangeBounds};
use std::str::FromStr;

use ib_types::{Gid, Lid, Mtu, Psn, Qpn};
use zerocopy::big_endian::{U16, U32, U64};
use zerocopy::{FromBytes, IntoBytes};

use crate::{Error, ErrorKind, Result};

/// What a peer must know to connect to a queue pair.
///
/// It prints as one word, `LID/QPN/PSN/MTU/GID`, and parses back, so any channel can carry it. A
/// read depth other than 16 follows as a sixth part. It has a binary form too.
///
/// ```
/// # use ib_provider::{Lid, QpAddress, Qpn};
/// let address: QpAddress = "3/0x48/0x1234/4096/fe80::2:c903:1:2".parse()?;
/// assert_eq!((address.lid, address.qpn), (Lid::new(3), Qpn::new(0x48)));
/// assert_eq!(address.to_string().parse::<QpAddress>()?, address);
/// assert_eq!(QpAddress::from_bytes(&address.to_bytes())?, address);
/// # Ok::<(), ib_provider::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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
    /// How many of the peer's reads and atomics it serves at once. Where a form does not say, 16.
    pub read_depth: u8,
}

fn is_usual(depth: &u8) -> bool {
    *depth == QpAddress::READ_DEPTH
}

impl QpAddress {
    /// The length of its binary form.
    pub const LEN: usize = size_of::<PackedAddress>();

    /// The default read depth.
    pub const READ_DEPTH: u8 = 16;

    /// An address learnt in some other form, with a [`read_depth`](Self::read_depth) of 16.
    pub fn new(lid: Lid, gid: Gid, qpn: Qpn, psn: Psn, mtu: Mtu) -> Self {
        Self { lid, gid, qpn, psn, mtu, read_depth: Self::READ_DEPTH }
    }

    /// The GID, the QPN, the PSN, the LID and the MTU's code, each big-endian, and the read depth
    /// XOR 16, which is a zero by default.
    pub fn to_bytes(self) -> [u8; Self::LEN] {
        zerocopy::transmute!(PackedAddress {
            gid: self.gid,
            qpn: self.qpn.get().into(),
            psn: self.psn.get().into(),
            lid: self.lid.get().into(),
            mtu: self.mtu,
            read_depth: self.read_depth ^ Self::READ_DEPTH,
        })
    }

    /// Reads what [`to_bytes`](Self::to_bytes) wrote. Further bytes are ignored, since private data
    /// arrives padded.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) for fewer than [`LEN`](Self::LEN) bytes.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let PackedAddress { gid, qpn, psn, lid, mtu, read_depth } =
            prefix(bytes, "got {} bytes, but a queue pair's address has {}")?;
        let (lid, qpn, psn) = (Lid::new(lid.get()), Qpn::new(qpn.get()), Psn::new(psn.get()));
        Ok(Self { lid, gid, qpn, psn, mtu, read_depth: read_depth ^ Self::READ_DEPTH })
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
    read_depth: u8,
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
        let Self { lid, gid, qpn, psn, mtu, read_depth } = self;
        write!(f, "{lid}/{qpn}/{psn}/{mtu}/{gid:#}")?;
        if is_usual(read_depth) { Ok(()) } else { write!(f, "/{read_depth}") }
    }
}

impl FromStr for QpAddress {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (text, read_depth) = match text.rsplit_once('/') {
            Some((rest, depth)) if rest.matches('/').count() == 4 => (rest, part(depth.trim())?),
            _ => (text, Self::READ_DEPTH),
        };
        let [lid, qpn, psn, mtu, gid] = parts(text, "LID/QPN/PSN/MTU/GID")?;
        let address = Self::new(part(lid)?, part(gid)?, part(qpn)?, part(psn)?, part(mtu)?);
        Ok(Self { read_depth, ..address })
    }
}

/// A range of a peer's memory, with the key that opens it.
///
/// It prints as one word, `ADDRESS/LENGTH/KEY` in hex, and parses back. It has a binary form too.
///
/// ```
/// # use ib_provider::RemoteBuffer;
/// let whole: RemoteBuffer = "0x7f0000/0x1000/0x2a".parse()?;
/// assert_eq!(whole.slice(0x100..0x180)?.to_string(), "0x7f0100/0x80/0x2a");
/// assert!(whole.slice(..0x1001).is_err());
/// # Ok::<(), ib_provider::Error>(())
/// ```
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

    /// A part of the range, under the same key.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) if `range` does not lie within, or starts
    /// after its end.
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
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) for fewer than [`LEN`](Self::LEN) bytes.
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
