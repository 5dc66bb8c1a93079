//! Paths.

use ib_types::{Gid, Lid, Mtu, PKey, Rate, ServiceId};

use super::fields::{self, Stored, record};
use crate::abi::{UserPathRec, WirePath};

record! {
    /// One way through the fabric from a port to another: all that a queue pair needs to know.
    #[doc(alias = "ib_sa_path_rec", alias = "ibv_sa_path_rec", alias = "ib_path_rec_t")]
    pub struct PathRecord: PATH_REC as WirePath {
        /// The service that the path is for, which may decide its quality of service.
        service_id: ServiceId = 0b11, in service_id;
        /// The destination port.
        dgid: Gid = 1 << 2, in dgid;
        /// The source port.
        sgid: Gid = 1 << 3, in sgid;
        /// The destination's LID. With an LMC, each of a port's LIDs may take another way.
        dlid: Lid = 1 << 4, in dlid;
        /// The source's LID.
        slid: Lid = 1 << 5, in slid;
        /// Whether it is for raw packets, which have no transport header.
        raw_traffic: bool = 1 << 6, in flowlabel_hoplimit[31..32];
        /// The global route header's flow label, of 20 bits.
        flow_label: u32 = 1 << 8, in flowlabel_hoplimit[8..28];
        /// The global route header's hop limit. Up to 1, the path stays in the subnet.
        hop_limit: u8 = 1 << 9, in flowlabel_hoplimit[0..8];
        /// The global route header's traffic class.
        traffic_class: u8 = 1 << 10, in tclass;
        /// Whether it also works backwards.
        reversible: bool = 1 << 11, in reversible_numpath[7..8];
        /// In a query, the most paths to return for each pair of ports, up to 127.
        numb_path: u8 = 1 << 12, in reversible_numpath[0..7];
        /// The partition.
        pkey: PKey = 1 << 13, in pkey;
        /// The class of service, of 12 bits.
        qos_class: u16 = 1 << 14, in qosclass_sl[4..16];
        /// The service level, of 4 bits.
        sl: u8 = 1 << 15, in qosclass_sl[0..4];
        /// The largest payload.
        mtu: Mtu = 0b11 << 16, selected by mtu_selector, in mtu;
        /// The rate of the slowest link.
        rate: Rate = 0b11 << 18, selected by rate_selector, in rate;
        /// A packet takes at most 4.096 µs times 2 to this power.
        packet_life_time: u8 = 0b11 << 20, selected by packet_life_time_selector, in packetlifetime;
        /// Its rank among the paths of a reply. 0 is the best.
        preference: u8 = 1 << 22, in preference;
    }
}

impl PathRecord {
    /// The same path as the destination sees it.
    #[must_use]
    pub fn reversed(&self) -> Self {
        Self { dgid: self.sgid, sgid: self.dgid, dlid: self.slid, slid: self.dlid, ..*self }
    }
}

macro_rules! kernel_form {
    ($($field:ident),*) => {
        /// The kernel's form has no service ID and no QoS class.
        impl From<PathRecord> for UserPathRec {
            fn from(path: PathRecord) -> Self {
                Self { $($field: Stored::store(path.$field),)* }
            }
        }

        /// An MTU code beyond a byte becomes 255, which is no MTU either.
        impl From<UserPathRec> for PathRecord {
            fn from(path: UserPathRec) -> Self {
                Self { $($field: Stored::load(path.$field),)* ..Self::default() }
            }
        }
    };
}

kernel_form! {
    dgid, sgid, dlid, slid, raw_traffic, flow_label, reversible, mtu, pkey, hop_limit,
    traffic_class, numb_path, sl, mtu_selector, rate_selector, rate, packet_life_time_selector,
    packet_life_time, preference
}
