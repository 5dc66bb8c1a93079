//! What a capture has around a packet: ERF, Linux's cooked headers, Ethernet, IP and UDP.

use core::net::IpAddr;

use etherparse::err::{Layer, packet::SliceError};
use etherparse::{EtherType, LaxNetSlice, LaxSlicedPacket, TransportSlice, UdpHeader};

use crate::error::{Error, Header, Result, take};
use crate::packet::{Network, Packet};

const ETH_P_IBOE: u16 = 0x8915;
const ROCE_V2_UDP_DPORT: u16 = 4791;
const ERF_ETHERNET: u8 = 2;
const ERF_INFINIBAND: u8 = 21;

ib_types::open_enum! {
    /// What a frame starts with, by its number in pcap and pcapng files.
    #[doc(alias = "LINKTYPE", alias = "DLT")]
    pub struct LinkType(u32) {
        /// Ethernet's header, and any VLAN tags.
        ETHERNET = 1,
        /// The header of IPv4 or IPv6.
        RAW = 101,
        /// Linux's cooked header, as from `tcpdump -i any`.
        LINUX_SLL = 113,
        /// An ERF record of InfiniBand, as `ibdump` writes, or of Ethernet.
        ERF = 197,
        /// An LRH.
        INFINIBAND = 247,
        /// The second version of the cooked header.
        LINUX_SLL2 = 276,
    }
}

impl<'a> Packet<'a> {
    /// The packet in a `frame`, or `None` if it holds something else, or a fragment of IP.
    ///
    /// The frame may end anywhere after the headers, and may have more bytes after the packet.
    ///
    /// # Errors
    ///
    /// [`Error::Truncated`] or [`Error::Malformed`], with the header at fault, and
    /// [`Error::UnknownLink`] if `link` is none of [`LinkType`]'s constants.
    pub fn parse(link: LinkType, mut frame: &'a [u8]) -> Result<Option<Self>> {
        let ether_type = match link {
            LinkType::INFINIBAND => return Self::from_lrh(frame),
            LinkType::ERF => return Self::from_erf(frame),
            LinkType::ETHERNET => {
                let [.., high, low] = take::<14>(&mut frame, Header::Ethernet)?;
                u16::from_be_bytes([high, low])
            }
            LinkType::LINUX_SLL => {
                let [.., high, low] = take::<16>(&mut frame, Header::Cooked)?;
                u16::from_be_bytes([high, low])
            }
            LinkType::LINUX_SLL2 => {
                let [high, low, ..] = take::<20>(&mut frame, Header::Cooked)?;
                u16::from_be_bytes([high, low])
            }
            LinkType::RAW if frame.first().is_some_and(|it| it >> 4 == 6) => EtherType::IPV6.0,
            LinkType::RAW => EtherType::IPV4.0,
            LinkType(other) => return Err(Error::UnknownLink(other)),
        };
        let sliced = LaxSlicedPacket::from_ether_type(EtherType(ether_type), frame);
        if let Some(error) = sliced.stop_err.as_ref().and_then(error_of) {
            return Err(error);
        }
        let packet = match sliced.ether_payload() {
            Some(it) if it.ether_type.0 == ETH_P_IBOE => Self::from_grh(it.payload)?,
            _ => Self::from_udp(&sliced)?,
        };
        Ok(packet.map(|it| Self { vlan: sliced.vlan_ids().first().map(|id| id.value()), ..it }))
    }

    fn from_erf(mut record: &'a [u8]) -> Result<Option<Self>> {
        // The top bit of the type, and of each extension's, says that an extension follows.
        let kind = take::<16>(&mut record, Header::Erf)?[8];
        let mut last = kind;
        while last & 0x80 != 0 {
            last = take::<8>(&mut record, Header::Erf)?[0];
        }
        match kind & 0x7f {
            ERF_INFINIBAND => Self::from_lrh(record),
            ERF_ETHERNET => {
                take::<2>(&mut record, Header::Erf)?;
                Self::parse(LinkType::ETHERNET, record)
            }
            _ => Ok(None),
        }
    }

    fn from_udp(sliced: &LaxSlicedPacket<'a>) -> Result<Option<Self>> {
        let udp = match &sliced.transport {
            Some(TransportSlice::Udp(udp)) if udp.destination_port() == ROCE_V2_UDP_DPORT => udp,
            _ => return Ok(None),
        };
        let (from, to, traffic_class): (IpAddr, IpAddr, _) = match &sliced.net {
            Some(LaxNetSlice::Ipv4(ip)) => {
                let ip = ip.header();
                (ip.source().into(), ip.destination().into(), ip.slice()[1])
            }
            Some(LaxNetSlice::Ipv6(ip)) => {
                let ip = ip.header();
                (ip.source().into(), ip.destination().into(), ip.traffic_class())
            }
            _ => return Ok(None),
        };
        let (source, destination) =
            ((from, udp.source_port()).into(), (to, ROCE_V2_UDP_DPORT).into());
        let len = usize::from(udp.length()).saturating_sub(UdpHeader::LEN);
        let network = Network::RoceV2 { source, destination, traffic_class };
        Self::from_bth(network, udp.payload(), len).map(Some)
    }
}

/// Why `etherparse` stopped, unless it had by then reached another protocol.
fn error_of((error, layer): &(SliceError, Layer)) -> Option<Error> {
    use Layer::*;
    let header = match layer {
        VlanHeader => Header::Vlan,
        IpHeader
        | Ipv4Header
        | Ipv4Packet
        | IpAuthHeader
        | Ipv6Header
        | Ipv6Packet
        | Ipv6ExtHeader
        | Ipv6HopByHopHeader
        | Ipv6DestOptionsHeader
        | Ipv6RouteHeader
        | Ipv6FragHeader => Header::Ip,
        UdpHeader | UdpPayload => Header::Udp,
        _ => return None,
    };
    Some(match error {
        SliceError::Len(it) => Error::Truncated { header, len: it.len, needed: it.required_len },
        _ => {
            Error::Malformed { header, reason: "its version, length or extensions are impossible" }
        }
    })
}
