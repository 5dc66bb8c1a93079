//! The headers of the link and of the transport, with a field for each bit-field. Reserved bits are
//! ignored.

use ib_types::{Lid, PKey, Psn, QKey, Qpn};
use zerocopy::big_endian::U32;

use crate::opcode::Opcode;

/// The 32-bit words of a header.
macro_rules! words {
    ($bytes:ident, $count:literal) => {{
        let words: [U32; $count] = zerocopy::transmute!($bytes);
        words.map(U32::get)
    }};
}

/// The `count` bits of `word` from bit `at`, counted from the most significant as the
/// specification does.
pub(crate) const fn bits(word: u32, at: u32, count: u32) -> u32 {
    word << at >> (32 - count)
}

fn join(high: u32, low: u32) -> u64 {
    u64::from(high) << 32 | u64::from(low)
}

/// The local route header, which starts each packet on InfiniBand.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[doc(alias = "ib_unpacked_lrh")]
#[non_exhaustive]
pub struct Lrh {
    /// The virtual lane. Subnet management has 15.
    pub vl: u8,
    /// The link's version, which is 0.
    pub version: u8,
    /// The service level.
    pub sl: u8,
    /// What follows: 0 and 1 for a raw packet, 2 for a BTH, 3 for a GRH.
    pub next_header: u8,
    /// The destination.
    pub dlid: Lid,
    /// The length from this header to the end of the ICRC, in units of 4 bytes.
    pub packet_length: u16,
    /// The source.
    pub slid: Lid,
}

impl From<[u8; 8]> for Lrh {
    #[inline]
    fn from(bytes: [u8; 8]) -> Self {
        let [first, second] = words!(bytes, 2);
        Self {
            vl: bits(first, 0, 4) as u8,
            version: bits(first, 4, 4) as u8,
            sl: bits(first, 8, 4) as u8,
            next_header: bits(first, 14, 2) as u8,
            dlid: Lid::new(first as u16),
            packet_length: bits(second, 5, 11) as u16,
            slid: Lid::new(second as u16),
        }
    }
}

/// The base transport header.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[doc(alias = "ib_unpacked_bth")]
#[non_exhaustive]
pub struct Bth {
    /// The transport and the operation, which decide the headers that follow.
    pub opcode: Opcode,
    /// Whether the receiver is to raise an event.
    pub solicited: bool,
    /// Whether the connection has no alternate path armed, or has moved to it.
    pub migrated: bool,
    /// How many bytes pad the payload to a multiple of 4.
    pub pad_count: u8,
    /// The transport's version, which is 0.
    pub version: u8,
    /// The partition.
    pub pkey: PKey,
    /// Whether the packet met congestion.
    pub fecn: bool,
    /// Whether one in the other direction did.
    pub becn: bool,
    /// The receiving queue pair.
    pub dest_qpn: Qpn,
    /// Whether the responder is to acknowledge it.
    pub ack_request: bool,
    /// The packet's sequence number.
    pub psn: Psn,
}

impl From<[u8; 12]> for Bth {
    #[inline]
    fn from(bytes: [u8; 12]) -> Self {
        let [first, second, third] = words!(bytes, 3);
        Self {
            opcode: Opcode(bits(first, 0, 8) as u8),
            solicited: bits(first, 8, 1) != 0,
            migrated: bits(first, 9, 1) != 0,
            pad_count: bits(first, 10, 2) as u8,
            version: bits(first, 12, 4) as u8,
            pkey: PKey::new(first as u16),
            fecn: bits(second, 0, 1) != 0,
            becn: bits(second, 1, 1) != 0,
            dest_qpn: Qpn::new(bits(second, 8, 24)),
            ack_request: bits(third, 0, 1) != 0,
            psn: Psn::new(bits(third, 8, 24)),
        }
    }
}

/// The datagram extended transport header.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[doc(alias = "ib_unpacked_deth")]
#[non_exhaustive]
pub struct Deth {
    /// The key that the receiver must have.
    pub qkey: QKey,
    /// The sending queue pair.
    pub source_qpn: Qpn,
}

impl From<[u8; 8]> for Deth {
    #[inline]
    fn from(bytes: [u8; 8]) -> Self {
        let [qkey, source] = words!(bytes, 2);
        Self { qkey: QKey::new(qkey), source_qpn: Qpn::new(bits(source, 8, 24)) }
    }
}

/// The RDMA extended transport header: the memory that a read, a write or a flush is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[doc(alias = "ib_reth")]
#[non_exhaustive]
pub struct Reth {
    /// Where it starts.
    pub address: u64,
    /// The key to it.
    pub rkey: u32,
    /// The length of the whole message.
    pub length: u32,
}

impl From<[u8; 16]> for Reth {
    #[inline]
    fn from(bytes: [u8; 16]) -> Self {
        let [high, low, rkey, length] = words!(bytes, 4);
        Self { address: join(high, low), rkey, length }
    }
}

/// The atomic extended transport header.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[doc(alias = "ib_atomic_eth")]
#[non_exhaustive]
pub struct AtomicEth {
    /// Where the word is.
    pub address: u64,
    /// The key to it.
    pub rkey: u32,
    /// What to swap in, or to add.
    pub swap_or_add: u64,
    /// What a swap compares with.
    pub compare: u64,
}

impl From<[u8; 28]> for AtomicEth {
    #[inline]
    fn from(bytes: [u8; 28]) -> Self {
        let [a, b, rkey, c, d, e, f] = words!(bytes, 7);
        Self { address: join(a, b), rkey, swap_or_add: join(c, d), compare: join(e, f) }
    }
}

/// The acknowledgement extended transport header.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Aeth {
    /// The top three bits are 0 for an ACK, 1 for an RNR NAK and 3 for a NAK. The low five are the
    /// code of its credits, its timer or its error.
    pub syndrome: u8,
    /// The sequence number of the last message that the responder has completed.
    pub msn: u32,
}

impl From<[u8; 4]> for Aeth {
    #[inline]
    fn from(bytes: [u8; 4]) -> Self {
        Self { syndrome: bytes[0], msn: bits(u32::from_be_bytes(bytes), 8, 24) }
    }
}

/// The flush extended transport header.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Feth {
    /// 0 for the range in the [`Reth`], and 1 for the whole region.
    pub selectivity: u8,
    /// Bit 0 asks for global visibility, and bit 1 for persistence.
    pub placement: u8,
}

impl From<[u8; 4]> for Feth {
    #[inline]
    fn from(bytes: [u8; 4]) -> Self {
        let word = u32::from_be_bytes(bytes);
        Self { selectivity: bits(word, 26, 2) as u8, placement: bits(word, 28, 4) as u8 }
    }
}
