//! A packet, from its first header of InfiniBand's on.

use core::net::SocketAddr;

use ib_types::{Grh, Qpn};

use crate::error::{Error, Header, Result, take};
use crate::headers::{Aeth, AtomicEth, Bth, Deth, Feth, Lrh, Reth, bits};
use crate::mad::Mad;
use crate::opcode::Transport;

const ICRC_LEN: usize = 4;
/// The values of [`Lrh::next_header`] that lead to a BTH.
const LNH_LOCAL: u8 = 2;
const LNH_GLOBAL: u8 = 3;

/// What comes before a packet's BTH.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "each variant explains its fields")]
pub enum Network {
    /// Native InfiniBand. Within a subnet there is seldom a `grh`.
    InfiniBand { lrh: Lrh, grh: Option<Grh> },
    /// A `grh` straight after Ethernet's header.
    RoceV1 { grh: Grh },
    /// UDP from `source` to `destination`. Of the `traffic_class`, the low two bits are ECN's.
    RoceV2 { source: SocketAddr, destination: SocketAddr, traffic_class: u8 },
}

/// A packet of InfiniBand's transport. It has the extended headers that its opcode calls for.
///
/// ```
/// use ib_packet::{LinkType, Operation, Packet};
///
/// let bytes = [
///     0, 2, 0, 7, 0, 7, 0, 3, // LRH: from LID 3 to 7, of 7 words
///     4, 0x20, 0xff, 0xff, 0, 0, 0, 17, 0x80, 0, 0, 9, // BTH: with two bytes of padding
///     b'h', b'i', 0, 0, 0xde, 0xad, 0xbe, 0xef, // the payload and the ICRC
/// ];
/// let packet = Packet::parse(LinkType::INFINIBAND, &bytes)?.expect("it has a BTH");
/// assert_eq!(packet.bth.opcode.operation(), Some(Operation::SEND_ONLY));
/// assert_eq!((packet.bth.dest_qpn.get(), packet.payload), (17, &b"hi"[..]));
///
/// let error = Packet::parse(LinkType::INFINIBAND, &bytes[..13]).unwrap_err();
/// assert_eq!(error.to_string(), "the BTH is cut short: it has 5 bytes of 12");
/// # Ok::<(), ib_packet::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Packet<'a> {
    /// The ID in its outermost VLAN tag.
    pub vlan: Option<u16>,
    /// Its addresses.
    pub network: Network,
    /// Its base transport header.
    pub bth: Bth,
    /// On RD, the end-to-end context in its RDETH.
    pub ee_context: Option<u32>,
    /// On UD, and in a request on RD.
    pub deth: Option<Deth>,
    /// In a request on XRC, the shared receive queue in its XRCETH.
    pub xrc_srq: Option<u32>,
    /// In a flush.
    pub feth: Option<Feth>,
    /// In a read request, a flush, and the first packet of a write.
    pub reth: Option<Reth>,
    /// In an atomic request.
    pub atomic_eth: Option<AtomicEth>,
    /// In an acknowledgement, and in the first and last packets of a read's response.
    pub aeth: Option<Aeth>,
    /// In the response to an atomic, the word as it was: its AtomicAckETH.
    pub atomic_original: Option<u64>,
    /// Its immediate data, read as big-endian.
    pub immediate: Option<u32>,
    /// The key to invalidate, in its IETH.
    pub invalidate_rkey: Option<u32>,
    /// What was captured of its payload, without the padding. If the opcode is unknown, this starts
    /// right after the BTH.
    pub payload: &'a [u8],
    /// The payload's length on the wire, which is more if the capture kept only the packet's start.
    pub payload_len: usize,
    /// The bytes of its invariant CRC, if they were captured.
    pub icrc: Option<[u8; 4]>,
}

impl<'a> Packet<'a> {
    /// The management datagram in it, if it is a datagram to or from queue pair 0 or 1.
    ///
    /// # Errors
    ///
    /// As [`Mad::parse`].
    pub fn mad(&self) -> Result<Option<Mad<'a>>> {
        let is_special = |qpn| qpn == Qpn::SMI || qpn == Qpn::GSI;
        self.deth
            .filter(|_| self.bth.opcode.transport() == Transport::UD)
            .filter(|deth| is_special(self.bth.dest_qpn) || is_special(deth.source_qpn))
            .map(|_| Mad::parse(self.payload))
            .transpose()
    }

    /// From an LRH on. A raw packet has no BTH.
    pub(crate) fn from_lrh(mut bytes: &'a [u8]) -> Result<Option<Self>> {
        let lrh = Lrh::from(take(&mut bytes, Header::Lrh)?);
        let grh = match lrh.next_header {
            LNH_LOCAL => None,
            LNH_GLOBAL => Some(grh(&mut bytes)?),
            _ => return Ok(None),
        };
        if grh.is_some_and(|it| it.next_hdr != Grh::NEXT_HDR) {
            return Ok(None);
        }
        let routing = 8 + grh.map_or(0, |_| Grh::LEN);
        let len = (4 * usize::from(lrh.packet_length)).saturating_sub(routing);
        Self::from_bth(Network::InfiniBand { lrh, grh }, bytes, len).map(Some)
    }

    /// From the GRH of RoCE v1 on.
    pub(crate) fn from_grh(mut bytes: &'a [u8]) -> Result<Option<Self>> {
        let grh = grh(&mut bytes)?;
        (grh.next_hdr == Grh::NEXT_HDR)
            .then(|| Self::from_bth(Network::RoceV1 { grh }, bytes, grh.paylen.get().into()))
            .transpose()
    }

    /// From a BTH on. By the `network`'s header, `len` bytes lead from there to the ICRC's end.
    pub(crate) fn from_bth(network: Network, bytes: &'a [u8], len: usize) -> Result<Self> {
        let Some(len) = len.checked_sub(ICRC_LEN).filter(|&len| len >= 12) else {
            let header = match network {
                Network::InfiniBand { .. } => Header::Lrh,
                Network::RoceV1 { .. } => Header::Grh,
                Network::RoceV2 { .. } => Header::Udp,
            };
            let reason = "its length leaves no room for a BTH and an ICRC";
            return Err(Error::Malformed { header, reason });
        };
        let (captured, trailer) = bytes.split_at(len.min(bytes.len()));
        let mut rest = captured;
        let bth = Bth::from(take(&mut rest, Header::Bth)?);
        macro_rules! next {
            ($header:ident, $read:expr) => {
                match bth.opcode.has(Header::$header) {
                    true => Some($read(take(&mut rest, Header::$header)?)),
                    false => None,
                }
            };
        }
        let number = |bytes| bits(u32::from_be_bytes(bytes), 8, 24);
        // The fields are in the order of the wire.
        let mut packet = Self {
            vlan: None,
            network,
            bth,
            ee_context: next!(Rdeth, number),
            deth: next!(Deth, Deth::from),
            xrc_srq: next!(Xrceth, number),
            feth: next!(Feth, Feth::from),
            reth: next!(Reth, Reth::from),
            atomic_eth: next!(AtomicEth, AtomicEth::from),
            aeth: next!(Aeth, Aeth::from),
            atomic_original: next!(AtomicAckEth, u64::from_be_bytes),
            immediate: next!(ImmDt, u32::from_be_bytes),
            invalidate_rkey: next!(Ieth, u32::from_be_bytes),
            payload: &[],
            payload_len: 0,
            icrc: trailer.first_chunk().copied(),
        };
        let padded = len - (captured.len() - rest.len());
        packet.payload_len = padded.checked_sub(bth.pad_count.into()).ok_or(Error::Malformed {
            header: Header::Bth,
            reason: "it counts more padding than there is payload",
        })?;
        packet.payload = &rest[..packet.payload_len.min(rest.len())];
        Ok(packet)
    }
}

fn grh(bytes: &mut &[u8]) -> Result<Grh> {
    Ok(zerocopy::transmute!(take::<{ Grh::LEN }>(bytes, Header::Grh)?))
}
