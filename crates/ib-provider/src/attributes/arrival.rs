//! What the network header of a received datagram says, on each kind of link.

use std::net::Ipv4Addr;

use ib_types::{Gid, Grh, Lid, Qpn};
use zerocopy::IntoBytes;

use super::device::{GidEntry, is_link_local};
use super::gid_kind::GidKind;
use super::path::GlobalRoute;
use crate::{Error, ErrorKind, Result};
use ib_uverbs::abi::{LinkLayer, Wc, WcFlags};

/// The two bits of an IP header's traffic class that report congestion.
const ECN: u8 = 3;

/// Where a datagram came from. `QpControl::reply_ah` leads back there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Origin {
    /// The sender's queue pair.
    pub qpn: Qpn,
    /// The sender's LID, on InfiniBand.
    pub lid: Lid,
    /// The service level.
    pub sl: u8,
    /// The low bits of the LID that it was sent to.
    pub path_bits: u8,
    /// Whether its first 40 bytes hold a [`Grh`].
    pub has_grh: bool,
}

impl From<&Wc> for Origin {
    #[inline]
    fn from(wc: &Wc) -> Self {
        let (path_bits, has_grh) = (wc.dlid_path_bits, wc.wc_flags.contains(WcFlags::GRH));
        Self { qpn: wc.src_qp, lid: wc.slid, sl: wc.sl, path_bits, has_grh }
    }
}

impl GlobalRoute {
    /// The route back to the sender of `datagram`, which begins with its [`Grh`] and arrived at a
    /// port with this `link` layer and these `gids`. Among equal GIDs it takes the `preferred` one.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) if `datagram` begins with neither a GRH nor
    /// an IP header, and [`NotFound`](crate::ErrorKind::NotFound) (`ENODATA`) if none of the `gids`
    /// can answer it.
    pub fn back_from(
        datagram: &[u8],
        link: LinkLayer,
        gids: &[GidEntry],
        preferred: Option<u8>,
    ) -> Result<Self> {
        let arrival = Grh::split(datagram).and_then(|(grh, _)| Arrival::of(grh, link));
        let Arrival { kind, sender, receiver, traffic_class, flow_label } =
            arrival.ok_or_else(|| {
                Error::invalid("the bytes begin with no GRH; pass all that was received")
            })?;
        let is_group = receiver.to_ip().is_multicast();
        let fits = |entry: &&GidEntry| {
            let is_of_family = entry.gid.to_ip().is_ipv4() == sender.to_ip().is_ipv4();
            entry.kind == kind && if is_group { is_of_family } else { entry.gid == receiver }
        };
        // Several VLANs may have one link-local address, and a group's sender may have any scope.
        let order = |entry: &&GidEntry| {
            let is_of_other_scope = is_link_local(entry.gid) != is_link_local(sender);
            (Some(entry.index) != preferred, is_of_other_scope, entry.rank())
        };
        let source = gids.iter().filter(fits).min_by_key(order);
        let source = source.ok_or_else(|| {
            let text = format!("it was sent to {receiver:#}, and the port has no such {kind} GID");
            Error::new(ErrorKind::NotFound, text).with_errno(libc::ENODATA)
        })?;
        // The header has only the hops that were left, which may be too few for the way back.
        let route = GlobalRoute::new(sender, source.index);
        Ok(GlobalRoute { traffic_class, flow_label, hop_limit: u8::MAX, ..route })
    }
}

/// The way that a datagram came.
struct Arrival {
    kind: GidKind,
    sender: Gid,
    /// The local GID or the multicast group.
    receiver: Gid,
    traffic_class: u8,
    flow_label: u32,
}

impl Arrival {
    /// Reads the header, unless it is neither a GRH nor an IP header.
    fn of(grh: &Grh, link: LinkLayer) -> Option<Self> {
        let is_v6 = grh.version_tclass_flow.get() >> 28 == 6;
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
        let class = grh.traffic_class();
        let (kind, traffic_class) = match link {
            LinkLayer::ETHERNET if i32::from(grh.next_hdr) == libc::IPPROTO_UDP => {
                (GidKind::RoceV2, class & !ECN)
            }
            LinkLayer::ETHERNET => (GidKind::RoceV1, class),
            _ => (GidKind::InfiniBand, class),
        };
        let (sender, receiver, flow_label) = (grh.sgid, grh.dgid, grh.flow_label());
        is_v6.then_some(Self { kind, sender, receiver, traffic_class, flow_label })
    }
}

/// Whether the ones' complement sum of an IPv4 header's words is all ones.
fn has_right_checksum(header: &[u8]) -> bool {
    let words = header.chunks_exact(2).map(|it| u32::from(u16::from_be_bytes([it[0], it[1]])));
    words.sum::<u32>() % 0xffff == 0
}
