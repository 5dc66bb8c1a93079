//! Requests for paths between sets of ports.

use ib_types::{Gid, Mtu, PKey, Rate, ServiceId};

use super::fields::{self, FieldError, at_most, record};
use crate::Query;
use crate::abi::{MULTIPATH_MAX_GIDS, WireMultiPath};

record! {
    /// A request for paths from any of several ports to any of several others. The answer is a
    /// table of [`PathRecord`](crate::PathRecord)s, whose fields of the same name these constrain.
    #[doc(alias = "ib_multipath_rec_t")]
    pub struct MultiPathRecord: MULTI_PATH_REC as WireMultiPath {
        /// Whether the paths are for raw packets.
        raw_traffic: bool = 1, in hop_flow_raw[31..32];
        /// The flow label, of 20 bits.
        flow_label: u32 = 1 << 2, in hop_flow_raw[8..28];
        /// The hop limit.
        hop_limit: u8 = 1 << 3, in hop_flow_raw[0..8];
        /// The traffic class.
        traffic_class: u8 = 1 << 4, in tclass;
        /// Whether the paths must also work backwards.
        reversible: bool = 1 << 5, in num_path[7..8];
        /// The most paths to return in all, up to 127.
        numb_path: u8 = 1 << 6, in num_path[0..7];
        /// The partition.
        pkey: PKey = 1 << 7, in pkey;
        /// The class of service, of 12 bits.
        qos_class: u16 = 1 << 8, in qos_class_sl[4..16];
        /// The service level, of 4 bits.
        sl: u8 = 1 << 9, in qos_class_sl[0..4];
        /// The largest payload.
        mtu: Mtu = 0b11 << 10, selected by mtu_selector, in mtu;
        /// The rate.
        rate: Rate = 0b11 << 12, selected by rate_selector, in rate;
        /// The packet lifetime.
        packet_life_time: u8 = 0b11 << 14, selected by packet_life_time_selector, in pkt_life;
        /// The service that the paths are for.
        service_id: ServiceId = 1 << 16 | 1 << 21;
        /// 1 asks for paths that share as little as possible, and 0 for any.
        independence_selector: u8 = 1 << 17, in independence[6..8];
        /// How many of `gids` are sources.
        sgid_count: u8, in sgid_count;
        /// How many destinations follow them.
        dgid_count: u8, in dgid_count;
        /// The sources, and then the destinations.
        gids: [Gid; MULTIPATH_MAX_GIDS], in gids;
    }
    with unpack_id, pack_id_and_check
}

impl Query<MultiPathRecord> {
    /// Sets the ports.
    ///
    /// # Errors
    ///
    /// If there are more than 11 in all.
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

/// The service ID lies in two parts.
fn unpack_id(record: &mut MultiPathRecord, wire: &WireMultiPath) {
    let mut id = [wire.service_id_8msb; 8];
    id[1..].copy_from_slice(&wire.service_id_56lsb);
    record.service_id = ServiceId::new(u64::from_be_bytes(id));
}

fn pack_id_and_check(record: &MultiPathRecord, wire: &mut WireMultiPath) -> Result<(), FieldError> {
    let [first, rest @ ..] = record.service_id.get().to_be_bytes();
    (wire.service_id_8msb, wire.service_id_56lsb) = (first, rest);
    check_counts(record.sgid_count.into(), record.dgid_count.into())
}
