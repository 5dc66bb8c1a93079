//! A path as C programs have it, which is not as the device had it.

#![allow(missing_debug_implementations, reason = "zerocopy derives a marker type for each field")]

use ibkit::sa::abi::UserPathRec;
use ibkit::sa::{PathRecord, Selector};
use ibkit::{Gid, Rate};
use zerocopy::big_endian::{U16, U32};

ib_types::record! {
    /// A path, as `<infiniband/sa.h>` declares it.
    #[c("ibv_sa_path_rec", size = 64)]
    #[doc(alias = "ib_sa_path_rec")]
    pub struct SaPathRec {
        pub dgid: Gid,
        pub sgid: Gid,
        pub dlid: U16,
        pub slid: U16,
        pub raw_traffic: u32,
        pub flow_label: U32,
        pub hop_limit: u8,
        pub traffic_class: u8,
        pub pad0: [u8; 2],
        pub reversible: u32,
        pub numb_path: u8,
        pub pad1: u8,
        pub pkey: U16,
        pub sl: u8,
        pub mtu_selector: Selector,
        pub mtu: u8,
        pub rate_selector: Selector,
        pub rate: Rate,
        pub packet_life_time_selector: Selector,
        pub packet_life_time: u8,
        pub preference: u8,
    }
}

impl From<PathRecord> for SaPathRec {
    fn from(path: PathRecord) -> Self {
        let path = UserPathRec::from(path);
        macro_rules! copy {
            ($($field:ident)*) => {
                Self { $($field: path.$field,)* mtu: path.mtu as u8, ..Self::default() }
            };
        }
        copy!(
            dgid sgid dlid slid raw_traffic flow_label hop_limit traffic_class reversible numb_path
            pkey sl mtu_selector rate_selector rate packet_life_time_selector packet_life_time
            preference
        )
    }
}
