//! What a device and its ports report.

use ib_types::{Gid, Guid, Lid, LinkSpeed, LinkWidth, Mtu, PhysState, Rate};

use super::gid_kind::GidKind;
use crate::{Error, ErrorKind, Result};
use ib_uverbs::abi::{
    AtomicCap, DeviceCaps, LinkLayer, PortCaps, PortFlags, PortState, QueryDeviceResp,
    QueryPortResp,
};

/// A device's identity, limits and capabilities.
#[derive(Clone, Debug, PartialEq, Eq)]
#[doc(alias = "ibv_device_attr")]
#[non_exhaustive]
pub struct DeviceAttributes {
    /// The node's GUID.
    pub node_guid: Guid,
    /// The GUID that the devices of one system share.
    pub system_image_guid: Guid,
    /// The firmware's major, minor and patch numbers.
    pub firmware: [u16; 3],
    /// The vendor's IEEE id.
    pub vendor_id: u32,
    /// The vendor's part number.
    pub part_id: u32,
    /// The number of ports. They count from 1.
    pub ports: u8,
    /// Optional features.
    pub capabilities: DeviceCaps,
    /// Whether there are atomics, and against what they are atomic.
    pub atomics: AtomicCap,
    /// The largest region, in bytes.
    pub max_mr_size: u64,
    /// The most regions.
    pub max_mr: u32,
    /// The most memory windows; 0 if there are none.
    pub max_mw: u32,
    /// The most protection domains.
    pub max_pd: u32,
    /// The most address handles.
    pub max_ah: u32,
    /// The most completion queues.
    pub max_cq: u32,
    /// The most entries in one completion queue.
    pub max_cqe: u32,
    /// The most queue pairs.
    pub max_qp: u32,
    /// The most requests in one send or receive queue.
    pub max_qp_wr: u32,
    /// The most scatter entries in one request.
    pub max_sge: u32,
    /// The most reads and atomics that a queue pair serves at once.
    pub max_responder_resources: u32,
    /// The most reads and atomics that a queue pair has under way at once.
    pub max_initiator_depth: u32,
    /// The most shared receive queues.
    pub max_srq: u32,
    /// The most receives in one shared receive queue.
    pub max_srq_wr: u32,
    /// The most scatter entries in one of its receives.
    pub max_srq_sge: u32,
    /// The most multicast groups; 0 if there is no multicast.
    pub max_multicast_groups: u32,
}

impl From<&QueryDeviceResp> for DeviceAttributes {
    fn from(device: &QueryDeviceResp) -> Self {
        Self {
            node_guid: device.node_guid,
            system_image_guid: device.sys_image_guid,
            firmware: [32, 16, 0].map(|shift| (device.fw_ver >> shift) as u16),
            vendor_id: device.vendor_id,
            part_id: device.vendor_part_id,
            ports: device.phys_port_cnt,
            capabilities: device.device_cap_flags,
            atomics: device.atomic_cap,
            max_mr_size: device.max_mr_size,
            max_mr: device.max_mr,
            max_mw: device.max_mw,
            max_pd: device.max_pd,
            max_ah: device.max_ah,
            max_cq: device.max_cq,
            max_cqe: device.max_cqe,
            max_qp: device.max_qp,
            max_qp_wr: device.max_qp_wr,
            max_sge: device.max_sge,
            max_responder_resources: device.max_qp_rd_atom,
            max_initiator_depth: device.max_qp_init_rd_atom,
            max_srq: device.max_srq,
            max_srq_wr: device.max_srq_wr,
            max_srq_sge: device.max_srq_sge,
            max_multicast_groups: device.max_mcast_grp,
        }
    }
}

/// A port's state, addresses and counters.
#[derive(Clone, Debug, PartialEq, Eq)]
#[doc(alias = "ibv_port_attr")]
#[non_exhaustive]
pub struct PortAttributes {
    /// The logical state. Traffic flows when it is `ACTIVE`.
    pub state: PortState,
    /// The physical link's state.
    pub phys_state: PhysState,
    /// InfiniBand or Ethernet.
    pub link_layer: LinkLayer,
    /// The base LID; 0 on Ethernet.
    pub lid: Lid,
    /// How many low bits of the LID choose a path.
    pub lmc: u8,
    /// The subnet manager's LID.
    pub sm_lid: Lid,
    /// The service level on which to reach the subnet manager.
    pub sm_sl: u8,
    /// The MTU in use.
    pub mtu: Mtu,
    /// The largest MTU that the port can use.
    pub max_mtu: Mtu,
    /// The number of lanes.
    pub width: LinkWidth,
    /// The speed of a lane.
    pub speed: LinkSpeed,
    /// The longest message, in bytes.
    pub max_message: u32,
    /// Optional features.
    pub capabilities: PortCaps,
    /// Whether every path from this port needs a [`GlobalRoute`](crate::GlobalRoute).
    pub needs_global_route: bool,
    /// How many packets were dropped for a wrong P_Key.
    pub bad_pkeys: u32,
    /// How many datagrams were dropped for a wrong Q_Key.
    pub bad_qkeys: u32,
}

impl PortAttributes {
    /// The rate of the link, if its width and speed make a known one.
    pub fn rate(&self) -> Option<Rate> {
        Rate::of_link(self.width, self.speed)
    }
}

impl From<&QueryPortResp> for PortAttributes {
    fn from(port: &QueryPortResp) -> Self {
        let ethernet = port.link_layer == LinkLayer::ETHERNET;
        Self {
            state: port.state,
            phys_state: PhysState(port.phys_state),
            // Kernels from before RoCE leave the field at zero.
            link_layer: if ethernet { LinkLayer::ETHERNET } else { LinkLayer::INFINIBAND },
            lid: port.lid,
            lmc: port.lmc,
            sm_lid: port.sm_lid,
            sm_sl: port.sm_sl,
            mtu: port.active_mtu,
            max_mtu: port.max_mtu,
            width: port.active_width,
            speed: LinkSpeed(port.active_speed.into()),
            max_message: port.max_msg_sz,
            capabilities: port.port_cap_flags,
            needs_global_route: ethernet || port.flags.contains(PortFlags::GRH_REQUIRED),
            bad_pkeys: port.bad_pkey_cntr,
            bad_qkeys: port.qkey_viol_cntr,
        }
    }
}

/// Who has a GID's address. A RoCE port lists the addresses of every network namespace.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum GidOwner {
    /// An interface of the caller's network namespace, or on InfiniBand the port itself.
    Local,
    /// An interface of another network namespace, such as the host's or another container's.
    Foreign,
    /// The kernel made it from a local interface's MAC address, but the interface does not answer
    /// to it. RoCE v1 can do without that, and RoCE v2 cannot.
    Nobody,
}

/// An entry of a port's GID table.
#[derive(Clone, Debug, PartialEq, Eq)]
#[doc(alias = "ibv_gid_entry")]
#[non_exhaustive]
pub struct GidEntry {
    /// Its place in the table, which may have gaps.
    pub index: u8,
    /// The address.
    pub gid: Gid,
    /// Its protocol.
    pub kind: GidKind,
    /// The network interface that it belongs to, on RoCE, unless that is in another namespace.
    pub interface: Option<String>,
    /// Who has the address.
    pub owner: GidOwner,
}

impl GidEntry {
    /// An entry that belongs to no network interface.
    pub fn new(index: u8, gid: Gid, kind: GidKind) -> Self {
        Self { index, gid, kind, interface: None, owner: GidOwner::Local }
    }

    /// The one among the `gids` of `port` that is likeliest to reach a peer.
    ///
    /// # Errors
    ///
    /// [`NotFound`](crate::ErrorKind::NotFound) (`ENODATA`) if a peer could reach none.
    pub fn best(port: u8, gids: Vec<Self>) -> Result<Self> {
        gids.into_iter().filter(Self::is_reachable).min_by_key(Self::rank).ok_or_else(|| {
            let text = format!(
                "port {port} has no GID that a peer can reach; on RoCE, give its interface an IP \
                 address"
            );
            Error::new(ErrorKind::NotFound, text).with_errno(libc::ENODATA)
        })
    }

    /// Whether a peer could answer what is sent from it.
    fn is_reachable(&self) -> bool {
        (self.owner, self.kind) != (GidOwner::Nobody, GidKind::RoceV2)
    }

    /// Lower is likelier to reach a peer: this namespace's first, then routable RoCE v2, and IPv4
    /// before IPv6.
    pub(super) fn rank(&self) -> impl Ord + use<> {
        let is_foreign = self.owner == GidOwner::Foreign;
        let scope = match (self.kind, is_link_local(self.gid)) {
            (GidKind::InfiniBand, _) | (GidKind::RoceV2, false) => 0,
            (GidKind::RoceV2, true) if !is_foreign => 1,
            (GidKind::RoceV1, false) => 2,
            (GidKind::RoceV1, true) => 3,
            // Whether another namespace answers to it cannot be seen from here.
            (GidKind::RoceV2, true) => 4,
        };
        (!self.is_reachable(), is_foreign, scope, self.gid.to_ip().is_ipv6(), self.index)
    }
}

/// Whether a RoCE GID is an address that no router forwards.
pub(super) fn is_link_local(gid: Gid) -> bool {
    match gid.to_ip() {
        std::net::IpAddr::V4(ip) => ip.is_link_local(),
        std::net::IpAddr::V6(ip) => ip.is_unicast_link_local(),
    }
}
