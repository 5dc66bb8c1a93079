//! What the network header of a received datagram says, on each kind of link.

use std::net::Ipv4Addr;

use ib_types::Gid;
use zerocopy::IntoBytes;

use crate::{GidKind, Grh, LinkLayer};

/// The two bits of an IP header's traffic class that report congestion.
const ECN: u8 = 3;

/// The way that a datagram came.
pub(crate) struct Arrival {
    pub(crate) kind: GidKind,
    pub(crate) sender: Gid,
    /// The local GID or the multicast group.
    pub(crate) receiver: Gid,
    pub(crate) traffic_class: u8,
    pub(crate) flow_label: u32,
}

impl Arrival {
    /// Reads the header, unless it is neither a GRH nor an IP header.
    pub(crate) fn of(grh: &Grh, link: LinkLayer) -> Option<Self> {
        let first = grh.version_tclass_flow.get();
        let is_v6 = first >> 28 == 6;
        // Under an IPv4 header the first 20 bytes are undefined, and may be left from an earlier
        // datagram. Only the checksum then tells the two apart.
        let ip = &grh.as_bytes()[20..];
        if link == LinkLayer::ETHERNET && ip[0] == 0x45 && (!is_v6 || has_right_checksum(ip)) {
            let gid = |at: usize| Ipv4Addr::new(ip[at], ip[at + 1], ip[at + 2], ip[at + 3]).into();
            return Some(Self {
                kind: GidKind::RoceV2,
                sender: gid(12),
                receiver: gid(16),
                traffic_class: ip[1] & !ECN,
                flow_label: 0,
            });
        }
        let class = (first >> 20) as u8;
        let (kind, traffic_class) = match link {
            LinkLayer::ETHERNET if i32::from(grh.next_hdr) == libc::IPPROTO_UDP => {
                (GidKind::RoceV2, class & !ECN)
            }
            LinkLayer::ETHERNET => (GidKind::RoceV1, class),
            _ => (GidKind::InfiniBand, class),
        };
        let (sender, receiver, flow_label) = (grh.sgid, grh.dgid, first & 0xf_ffff);
        is_v6.then_some(Self { kind, sender, receiver, traffic_class, flow_label })
    }
}

/// Whether the ones' complement sum of an IPv4 header's words is all ones.
fn has_right_checksum(header: &[u8]) -> bool {
    let words = header.chunks_exact(2).map(|it| u32::from(u16::from_be_bytes([it[0], it[1]])));
    words.sum::<u32>() % 0xffff == 0
}
