//! Nodes.

use ib_types::{Guid, Lid};

use super::{FieldError, Name, Record, bits};
use crate::abi::{WireNode, WireNodeInfo};
use crate::query::host_form;
use crate::{Attribute, NodeType};

host_form! {
    /// An adapter, switch or router, as seen through one of its ports.
    pub struct NodeRecord {
        /// The port's first LID.
        lid: Lid = 1;
        /// The version of MADs that it speaks.
        base_version: u8 = 1 << 2;
        /// The version of subnet management that it speaks.
        class_version: u8 = 1 << 3;
        /// What it is.
        node_type: NodeType = 1 << 4;
        /// How many ports it has.
        num_ports: u8 = 1 << 5;
        /// The system image, which the nodes of one chassis may share.
        sys_guid: Guid = 1 << 6;
        /// The node.
        node_guid: Guid = 1 << 7;
        /// The port.
        port_guid: Guid = 1 << 8;
        /// The size of a P_Key table.
        partition_cap: u16 = 1 << 9;
        /// The model.
        device_id: u16 = 1 << 10;
        /// The model's revision.
        revision: u32 = 1 << 11;
        /// The port's number.
        port_num: u8 = 1 << 12;
        /// The maker's OUI, of 24 bits.
        vendor_id: u32 = 1 << 13;
        /// Its description, which is usually the host's name and the device's.
        node_desc: Name = 1 << 14;
    }
}

impl Record for NodeRecord {
    const ATTRIBUTE: Attribute = Attribute::NODE_REC;
    type Wire = WireNode;

    fn from_wire(wire: &WireNode) -> Self {
        let info = &wire.node_info;
        Self {
            lid: Lid::new(wire.lid.get()),
            base_version: info.base_version,
            class_version: info.class_version,
            node_type: info.node_type,
            num_ports: info.num_ports,
            sys_guid: info.sys_guid,
            node_guid: info.node_guid,
            port_guid: info.port_guid,
            partition_cap: info.partition_cap.get(),
            device_id: info.device_id.get(),
            revision: info.revision.get(),
            port_num: (info.port_num_vendor_id.get() >> 24) as u8,
            vendor_id: info.port_num_vendor_id.get() & 0xff_ffff,
            node_desc: Name(wire.node_desc),
        }
    }

    fn to_wire(&self) -> Result<WireNode, FieldError> {
        let port_vendor = u32::from(self.port_num) << 24 | bits("vendor_id", self.vendor_id, 24)?;
        Ok(WireNode {
            lid: self.lid.get().into(),
            node_info: WireNodeInfo {
                base_version: self.base_version,
                class_version: self.class_version,
                node_type: self.node_type,
                num_ports: self.num_ports,
                sys_guid: self.sys_guid,
                node_guid: self.node_guid,
                port_guid: self.port_guid,
                partition_cap: self.partition_cap.into(),
                device_id: self.device_id.into(),
                revision: self.revision.into(),
                port_num_vendor_id: port_vendor.into(),
            },
            node_desc: self.node_desc.0,
            ..WireNode::default()
        })
    }
}
