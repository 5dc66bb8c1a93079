//! The records in a MAD. Each is padded to a multiple of 8 bytes, as it is in a table.

use ib_types::{Gid, Guid, ServiceId};
use zerocopy::big_endian::{U16, U32, U64};

/// The GIDs that a multipath request of one MAD has room for.
pub const MULTIPATH_MAX_GIDS: usize = 11;

ib_types::record! {
    /// The wire form of a [`PathRecord`](crate::PathRecord).
    #[c("ibv_path_record", size = 64)]
    pub struct WirePath {
        pub service_id: ServiceId,
        pub dgid: Gid,
        pub sgid: Gid,
        pub dlid: U16,
        pub slid: U16,
        /// Raw traffic (1 bit), reserved (3), flow label (20) and hop limit (8).
        pub flowlabel_hoplimit: U32,
        pub tclass: u8,
        /// Reversible (1 bit) and the number of paths (7).
        pub reversible_numpath: u8,
        pub pkey: U16,
        /// QoS class (12 bits) and service level (4).
        pub qosclass_sl: U16,
        /// Selector (2 bits) and value (6), as in the next two.
        pub mtu: u8,
        pub rate: u8,
        pub packetlifetime: u8,
        pub preference: u8,
        pub reserved: [u8; 6],
    }

    /// The wire form of a [`MultiPathRecord`](crate::MultiPathRecord). Fields are packed as in
    /// [`WirePath`].
    #[c("_ib_multipath_rec_t", size = 200)]
    pub struct WireMultiPath {
        pub hop_flow_raw: U32,
        pub tclass: u8,
        pub num_path: u8,
        pub pkey: U16,
        pub qos_class_sl: U16,
        pub mtu: u8,
        pub rate: u8,
        pub pkt_life: u8,
        pub service_id_8msb: u8,
        /// Selector (2 bits) and reserved (6).
        pub independence: u8,
        pub sgid_count: u8,
        pub dgid_count: u8,
        pub service_id_56lsb: [u8; 7],
        /// The sources, and then the destinations.
        pub gids: [Gid; MULTIPATH_MAX_GIDS],
    }

    /// The wire form of an [`McMemberRecord`](crate::McMemberRecord).
    #[c("umad_sa_mcmember_record", size = 56)]
    pub struct WireMcMember {
        pub mgid: Gid,
        pub portgid: Gid,
        pub qkey: U32,
        pub mlid: U16,
        pub mtu: u8,
        pub tclass: u8,
        pub pkey: U16,
        pub rate: u8,
        pub pkt_life: u8,
        /// Service level (4 bits), flow label (20) and hop limit (8).
        pub sl_flow_hop: U32,
        /// Scope (4 bits) and join state (4).
        pub scope_state: u8,
        /// The top bit.
        pub proxy_join: u8,
        pub reserved: [u8; 2],
        pub pad: [u8; 4],
    }

    /// The wire form of a [`ServiceRecord`](crate::ServiceRecord).
    #[c("_ib_service_record", size = 176)]
    pub struct WireService {
        pub service_id: ServiceId,
        pub service_gid: Gid,
        pub service_pkey: U16,
        pub resv: U16,
        pub service_lease: U32,
        pub service_key: [u8; 16],
        pub service_name: [u8; 64],
        pub service_data8: [u8; 16],
        pub service_data16: [U16; 8],
        pub service_data32: [U32; 4],
        pub service_data64: [U64; 2],
    }

    /// What a node says of itself and of one port.
    #[c("_ib_node_info", size = 40)]
    pub struct WireNodeInfo {
        pub base_version: u8,
        pub class_version: u8,
        pub node_type: NodeType,
        pub num_ports: u8,
        pub sys_guid: Guid,
        pub node_guid: Guid,
        pub port_guid: Guid,
        pub partition_cap: U16,
        pub device_id: U16,
        pub revision: U32,
        /// Port number (8 bits) and vendor (24).
        pub port_num_vendor_id: U32,
    }

    /// The wire form of a [`NodeRecord`](crate::NodeRecord).
    #[c("_ib_node_record_t", size = 112)]
    pub struct WireNode {
        pub lid: U16,
        pub resv: U16,
        pub node_info: WireNodeInfo,
        pub node_desc: [u8; 64],
        pub pad: [u8; 4],
    }
}

ib_types::open_enum! {
    /// How a query's MTU, rate or packet lifetime bounds the answer's.
    pub struct Selector(u8) {
        GREATER_THAN = 0,
        LESS_THAN = 1,
        EXACTLY = 2,
        /// The largest MTU or rate there is, or the shortest lifetime. The value is ignored.
        BEST = 3,
    }

    /// What kind of device a node is.
    #[doc(alias = "ibv_node_type")]
    pub struct NodeType(u8) {
        /// A channel adapter.
        CA = 1,
        SWITCH = 2,
        ROUTER = 3,
    }
}

ib_types::flags! {
    /// The ways in which a port belongs to a multicast group.
    pub struct JoinState(u8) {
        /// It sends and receives, and keeps the group alive.
        FULL_MEMBER = 1,
        /// It sends and receives.
        NON_MEMBER = 1 << 1,
        /// It sends.
        SEND_ONLY_NON_MEMBER = 1 << 2,
        /// It sends, and keeps the group alive.
        SEND_ONLY_FULL_MEMBER = 1 << 3,
    }
}
