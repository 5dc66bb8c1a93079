//! The records of a subnet's ports, links and managers, padded as those of `wire` are.

use ib_types::Guid;
use zerocopy::big_endian::{U16, U32, U64};

ib_types::record! {
    /// What a port says of itself. [`PortInfoRecord`](crate::PortInfoRecord) unpacks the bytes that
    /// hold several fields.
    #[c("_ib_port_info", size = 64)]
    pub struct WirePortInfo {
        pub m_key: U64,
        pub subnet_prefix: U64,
        pub base_lid: U16,
        pub master_sm_base_lid: U16,
        pub capability_mask: U32,
        pub diag_code: U16,
        pub m_key_lease_period: U16,
        pub local_port_num: u8,
        pub link_width_enabled: u8,
        pub link_width_supported: u8,
        pub link_width_active: u8,
        pub state_info1: u8,
        pub state_info2: u8,
        pub mkey_lmc: u8,
        pub link_speed: u8,
        pub mtu_smsl: u8,
        pub vl_cap: u8,
        pub vl_high_limit: u8,
        pub vl_arb_high_cap: u8,
        pub vl_arb_low_cap: u8,
        pub mtu_cap: u8,
        pub vl_stall_life: u8,
        pub vl_enforce: u8,
        pub m_key_violations: U16,
        pub p_key_violations: U16,
        pub q_key_violations: U16,
        pub guid_cap: u8,
        pub subnet_timeout: u8,
        pub resp_time_value: u8,
        pub error_threshold: u8,
        pub max_credit_hint: U16,
        pub link_rt_latency: U32,
        pub capability_mask2: U16,
        pub link_speed_ext: u8,
        pub link_speed_ext_enabled: u8,
    }

    /// The wire form of a [`PortInfoRecord`](crate::PortInfoRecord).
    #[c("_ib_portinfo_record", size = 72)]
    pub struct WirePortInfoRecord {
        pub lid: U16,
        pub port_num: u8,
        pub options: u8,
        pub port_info: WirePortInfo,
        pub pad: [u8; 4],
    }

    /// The wire form of a [`LinkRecord`](crate::LinkRecord).
    #[c("_ib_link_record", size = 8)]
    pub struct WireLink {
        pub from_lid: U16,
        pub from_port_num: u8,
        pub to_port_num: u8,
        pub to_lid: U16,
        pub pad: [u8; 2],
    }

    /// What a subnet manager says of itself.
    #[c("_ib_sm_info", size = 21)]
    pub struct WireSmInfo {
        pub guid: Guid,
        pub sm_key: U64,
        pub act_count: U32,
        /// Priority (4 bits) and state (4).
        pub pri_state: u8,
    }

    /// The wire form of an [`SmInfoRecord`](crate::SmInfoRecord).
    #[c("_ib_sminfo_record", size = 32)]
    pub struct WireSmInfoRecord {
        pub lid: U16,
        pub resv0: U16,
        pub sm_info: WireSmInfo,
        pub pad: [u8; 7],
    }
}

ib_types::open_enum! {
    /// The part that a subnet manager has.
    pub struct SmState(u8) {
        NOT_ACTIVE = 0,
        /// It looks for other managers.
        DISCOVERING = 1,
        /// It takes over if the master fails.
        STANDBY = 2,
        MASTER = 3,
    }
}
