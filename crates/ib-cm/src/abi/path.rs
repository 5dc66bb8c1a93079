//! Paths, in the two forms of `<rdma/ib_user_sa.h>`.

use ib_types::{Gid, Rate, flags, record};
use zerocopy::big_endian::{U16, U32};

flags! {
    /// What a [`PathRecData`] may be used for.
    pub struct PathFlags(u32) {
        /// Management traffic.
        GMP = 1 << 0,
        /// The primary path.
        PRIMARY = 1 << 1,
        /// The alternate path.
        ALTERNATE = 1 << 2,
        /// Traffic to the peer.
        OUTBOUND = 1 << 3,
        /// Traffic from the peer.
        INBOUND = 1 << 4,
        /// Traffic from the peer, once reversed.
        INBOUND_REVERSE = 1 << 5,
        /// Traffic both ways.
        BIDIRECTIONAL = (1 << 3) | (1 << 5),
    }
}

record! {
    /// A path as the subnet administrator sends it.
    #[c("ib_path_rec_data", size = 72)]
    pub struct PathRecData {
        pub flags: PathFlags,
        pub reserved: u32,
        /// The 64 bytes of a PathRecord, in wire order.
        pub path_rec: [u32; 16],
    }

    /// A path, unpacked.
    #[c("ib_user_path_rec", size = 64)]
    pub struct UserPathRec {
        pub dgid: Gid,
        pub sgid: Gid,
        pub dlid: U16,
        pub slid: U16,
        pub raw_traffic: u32,
        pub flow_label: U32,
        pub reversible: u32,
        pub mtu: u32,
        pub pkey: U16,
        pub hop_limit: u8,
        pub traffic_class: u8,
        pub numb_path: u8,
        pub sl: u8,
        pub mtu_selector: u8,
        pub rate_selector: u8,
        pub rate: Rate,
        pub packet_life_time_selector: u8,
        pub packet_life_time: u8,
        pub preference: u8,
    }
}
