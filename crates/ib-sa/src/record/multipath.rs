//! Requests for paths between sets of ports.

use ib_types::{Gid, Mtu, PKey, Rate, ServiceId};

use super::{FieldError, PathRecord, Record, at_most, bits};
use crate::abi::{MULTIPATH_MAX_GIDS, WireMultiPath, WirePath};
use crate::query::host_form;
use crate::{Attribute, Query};

host_form! {
    /// A request for paths from any of several ports to any of several others. The answer is a
    /// table of [`PathRecord`]s, whose fields of the same name these constrain.
    pub struct MultiPathRecord {
        /// Whether the paths are for raw packets.
        raw_traffic: bool = 1;
        /// The flow label, of 20 bits.
        flow_label: u32 = 1 << 2;
        /// The hop limit.
        hop_limit: u8 = 1 << 3;
        /// The traffic class.
        traffic_class: u8 = 1 << 4;
        /// Whether the paths must also work backwards.
        reversible: bool = 1 << 5;
        /// The most paths to return in all, up to 127.
        numb_path: u8 = 1 << 6;
        /// The partition.
        pkey: PKey = 1 << 7;
        /// The class of service, of 12 bits.
        qos_class: u16 = 1 << 8;
        /// The service level, of 4 bits.
        sl: u8 = 1 << 9;
        /// The largest payload.
        mtu: Mtu = 0b11 << 10, selected by mtu_selector;
        /// The rate.
        rate: Rate = 0b11 << 12, selected by rate_selector;
        /// The packet lifetime.
        packet_life_time: u8 = 0b11 << 14, selected by packet_life_time_selector;
        /// The service that the paths are for.
        service_id: ServiceId = 1 << 16 | 1 << 21;
        /// 1 asks for paths that share as little as possible, and 0 for any.
        independence_selector: u8 = 1 << 17;
        /// How many of `gids` are sources.
        sgid_count: u8;
        /// How many destinations follow them.
        dgid_count: u8;
        /// The sources, and then the destinations.
        gids: [Gid; MULTIPATH_MAX_GIDS];
    }
}

impl Query<MultiPathRecord> {
    /// Sets the ports. There is room for 11 in all.
    pub fn between(self, sources: &[Gid], destinations: &[Gid]) -> Result<Self, FieldError> {
        check_counts(sources.len(), destinations.len())?;
        Ok(self.set(0b11 << 19, |record| {
            let mut gids = sources.iter().chain(destinations).copied();
            record.gids = core::array::from_fn(|_| gids.next().unwrap_or_default());
            record.sgid_count = sources.len() as u8;
            record.dgid_count = destinations.len() as u8;
        }))
    }
}

fn check_counts(sources: usize, destinations: usize) -> Result<(), FieldError> {
    let count = (sources + destinations) as u64;
    at_most("the number of GIDs", count, MULTIPATH_MAX_GIDS as u64)
}

// The bit-fields are packed as a path's are, so both directions go through a path.
impl Record for MultiPathRecord {
    const ATTRIBUTE: Attribute = Attribute::MULTI_PATH_REC;
    type Wire = WireMultiPath;

    fn from_wire(wire: &WireMultiPath) -> Self {
        let mut id = [wire.service_id_8msb; 8];
        id[1..].copy_from_slice(&wire.service_id_56lsb);
        let path = PathRecord::from_wire(&WirePath {
            flowlabel_hoplimit: wire.hop_flow_raw,
            reversible_numpath: wire.num_path,
            qosclass_sl: wire.qos_class_sl,
            mtu: wire.mtu,
            rate: wire.rate,
            packetlifetime: wire.pkt_life,
            ..WirePath::default()
        });
        Self {
            raw_traffic: path.raw_traffic,
            flow_label: path.flow_label,
            hop_limit: path.hop_limit,
            traffic_class: wire.tclass,
            reversible: path.reversible,
            numb_path: path.numb_path,
            pkey: PKey::new(wire.pkey.get()),
            qos_class: path.qos_class,
            sl: path.sl,
            mtu_selector: path.mtu_selector,
            mtu: path.mtu,
            rate_selector: path.rate_selector,
            rate: path.rate,
            packet_life_time_selector: path.packet_life_time_selector,
            packet_life_time: path.packet_life_time,
            service_id: ServiceId::new(u64::from_be_bytes(id)),
            independence_selector: wire.independence >> 6,
            sgid_count: wire.sgid_count,
            dgid_count: wire.dgid_count,
            gids: wire.gids,
        }
    }

    fn to_wire(&self) -> Result<WireMultiPath, FieldError> {
        check_counts(self.sgid_count.into(), self.dgid_count.into())?;
        let [service_id_8msb, service_id_56lsb @ ..] = self.service_id.get().to_be_bytes();
        let path = PathRecord {
            raw_traffic: self.raw_traffic,
            flow_label: self.flow_label,
            hop_limit: self.hop_limit,
            reversible: self.reversible,
            numb_path: self.numb_path,
            qos_class: self.qos_class,
            sl: self.sl,
            mtu_selector: self.mtu_selector,
            mtu: self.mtu,
            rate_selector: self.rate_selector,
            rate: self.rate,
            packet_life_time_selector: self.packet_life_time_selector,
            packet_life_time: self.packet_life_time,
            ..PathRecord::default()
        }
        .to_wire()?;
        Ok(WireMultiPath {
            hop_flow_raw: path.flowlabel_hoplimit,
            tclass: self.traffic_class,
            num_path: path.reversible_numpath,
            pkey: self.pkey.get().into(),
            qos_class_sl: path.qosclass_sl,
            mtu: path.mtu,
            rate: path.rate,
            pkt_life: path.packetlifetime,
            service_id_8msb,
            independence: bits("independence_selector", self.independence_selector, 2)? << 6,
            sgid_count: self.sgid_count,
            dgid_count: self.dgid_count,
            service_id_56lsb,
            gids: self.gids,
        })
    }
}
