//! Nodes.

use ib_types::{Guid, Lid};

use super::fields::{self, record};
use super::name::Name;
use crate::abi::{NodeType, WireNode};

record! {
    /// An adapter, switch or router, as seen through one of its ports.
    #[doc(alias = "ib_node_record_t")]
    pub struct NodeRecord: NODE_REC as WireNode {
        /// The port's first LID.
        lid: Lid = 1, in lid;
        /// The version of MADs that it speaks.
        base_version: u8 = 1 << 2, in node_info.base_version;
        /// The version of subnet management that it speaks.
        class_version: u8 = 1 << 3, in node_info.class_version;
        /// What it is.
        node_type: NodeType = 1 << 4, in node_info.node_type;
        /// How many ports it has.
        num_ports: u8 = 1 << 5, in node_info.num_ports;
        /// The system image, which the nodes of one chassis may share.
        sys_guid: Guid = 1 << 6, in node_info.sys_guid;
        /// The node.
        node_guid: Guid = 1 << 7, in node_info.node_guid;
        /// The port.
        port_guid: Guid = 1 << 8, in node_info.port_guid;
        /// The size of a P_Key table.
        partition_cap: u16 = 1 << 9, in node_info.partition_cap;
        /// The model.
        device_id: u16 = 1 << 10, in node_info.device_id;
        /// The model's revision.
        revision: u32 = 1 << 11, in node_info.revision;
        /// The port's number.
        port_num: u8 = 1 << 12, in node_info.port_num_vendor_id[24..32];
        /// The maker's OUI, of 24 bits.
        vendor_id: u32 = 1 << 13, in node_info.port_num_vendor_id[0..24];
        /// Its description, which is usually the host's name and the device's.
        node_desc: Name = 1 << 14, in node_desc;
    }
}
