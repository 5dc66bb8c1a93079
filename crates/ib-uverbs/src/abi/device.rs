//! Contexts, devices and ports.

use ib_types::{Guid, Lid, LinkWidth, Mtu, record};

use super::{
    AtomicCap, DeviceCaps, DeviceCapsEx, LinkLayer, PortCaps, PortFlags, PortState, RawPacketCaps,
};

record! {
    /// Turns an open device file into a context.
    #[c("ib_uverbs_get_context", size = 8, align = 8)]
    pub struct GetContext {
        /// Where the response goes. The encoder fills it in.
        pub response: u64,
    }

    /// The response to [`GetContext`].
    #[c("ib_uverbs_get_context_resp", size = 8, align = 8)]
    pub struct GetContextResp {
        pub async_fd: u32,
        pub num_comp_vectors: u32,
    }

    /// Asks for the device's limits.
    #[c("ib_uverbs_query_device", size = 8, align = 8)]
    pub struct QueryDevice {
        /// Where the response goes. The encoder fills it in.
        pub response: u64,
    }

    /// The response to [`QueryDevice`].
    #[c("ib_uverbs_query_device_resp", size = 176, align = 8)]
    pub struct QueryDeviceResp {
        pub fw_ver: u64,
        pub node_guid: Guid,
        pub sys_image_guid: Guid,
        pub max_mr_size: u64,
        pub page_size_cap: u64,
        pub vendor_id: u32,
        pub vendor_part_id: u32,
        pub hw_ver: u32,
        pub max_qp: u32,
        pub max_qp_wr: u32,
        pub device_cap_flags: DeviceCaps,
        pub max_sge: u32,
        pub max_sge_rd: u32,
        pub max_cq: u32,
        pub max_cqe: u32,
        pub max_mr: u32,
        pub max_pd: u32,
        pub max_qp_rd_atom: u32,
        pub max_ee_rd_atom: u32,
        pub max_res_rd_atom: u32,
        pub max_qp_init_rd_atom: u32,
        pub max_ee_init_rd_atom: u32,
        pub atomic_cap: AtomicCap,
        pub max_ee: u32,
        pub max_rdd: u32,
        pub max_mw: u32,
        pub max_raw_ipv6_qp: u32,
        pub max_raw_ethy_qp: u32,
        pub max_mcast_grp: u32,
        pub max_mcast_qp_attach: u32,
        pub max_total_mcast_qp_attach: u32,
        pub max_ah: u32,
        pub max_fmr: u32,
        pub max_map_per_fmr: u32,
        pub max_srq: u32,
        pub max_srq_wr: u32,
        pub max_srq_sge: u32,
        pub max_pkeys: u16,
        pub local_ca_ack_delay: u8,
        pub phys_port_cnt: u8,
        pub reserved: [u8; 4],
    }

    /// Asks for the device's limits, with those added since Linux 3.19.
    #[c("ib_uverbs_ex_query_device", size = 8)]
    pub struct ExQueryDevice {
        pub comp_mask: u32,
        pub reserved: u32,
    }

    /// What on-demand paging can do on each transport.
    #[c("ib_uverbs_odp_caps.per_transport_caps", size = 12)]
    pub struct OdpTransportCaps {
        pub rc_odp_caps: u32,
        pub uc_odp_caps: u32,
        pub ud_odp_caps: u32,
    }

    /// What on-demand paging can do.
    #[c("ib_uverbs_odp_caps", size = 24, align = 8)]
    pub struct OdpCaps {
        pub general_caps: u64,
        pub per_transport_caps: OdpTransportCaps,
        pub reserved: u32,
    }

    /// The limits of receive-side scaling.
    #[c("ib_uverbs_rss_caps", size = 16)]
    pub struct RssCaps {
        /// One bit for each [`QpType`](super::QpType), by its number.
        pub supported_qpts: u32,
        pub max_rwq_indirection_tables: u32,
        pub max_rwq_indirection_table_size: u32,
        pub reserved: u32,
    }

    /// The limits of tag matching.
    #[c("ib_uverbs_tm_caps", size = 24)]
    pub struct TmCaps {
        pub max_rndv_hdr_size: u32,
        pub max_num_tags: u32,
        pub flags: u32,
        pub max_ops: u32,
        pub max_sge: u32,
        pub reserved: u32,
    }

    /// The limits of CQ moderation.
    #[c("ib_uverbs_cq_moderation_caps", size = 8)]
    pub struct CqModerationCaps {
        pub max_cq_moderation_count: u16,
        pub max_cq_moderation_period: u16,
        pub reserved: u32,
    }

    /// The response to [`ExQueryDevice`].
    #[c("ib_uverbs_ex_query_device_resp", size = 304)]
    pub struct ExQueryDeviceResp {
        pub base: QueryDeviceResp,
        pub comp_mask: u32,
        /// How many bytes of this response the device filled.
        pub response_length: u32,
        pub odp_caps: OdpCaps,
        pub timestamp_mask: u64,
        /// In kHz.
        pub hca_core_clock: u64,
        pub device_cap_flags_ex: DeviceCapsEx,
        pub rss_caps: RssCaps,
        pub max_wq_type_rq: u32,
        pub raw_packet_caps: RawPacketCaps,
        pub tm_caps: TmCaps,
        pub cq_moderation_caps: CqModerationCaps,
        pub max_dm_size: u64,
        pub xrc_odp_caps: u32,
        pub reserved: u32,
    }

    /// The page in which a driver shows how its cycle counter maps to the system's time.
    #[c("ib_uverbs_clock_info", size = 56, align = 8)]
    pub struct ClockInfo {
        /// A sequence counter, which is odd during an update.
        pub sign: u32,
        pub resv: u32,
        pub nsec: u64,
        pub cycles: u64,
        pub frac: u64,
        pub mult: u32,
        pub shift: u32,
        pub mask: u64,
        /// In nanoseconds.
        pub overflow_period: u64,
    }

    /// Asks for a port's state. Ports count from 1.
    #[c("ib_uverbs_query_port", size = 16, align = 8)]
    pub struct QueryPort {
        /// Where the response goes. The encoder fills it in.
        pub response: u64,
        pub port_num: u8,
        pub reserved: [u8; 7],
    }

    /// The response to [`QueryPort`].
    #[c("ib_uverbs_query_port_resp", size = 40)]
    pub struct QueryPortResp {
        pub port_cap_flags: PortCaps,
        pub max_msg_sz: u32,
        pub bad_pkey_cntr: u32,
        pub qkey_viol_cntr: u32,
        pub gid_tbl_len: u32,
        pub pkey_tbl_len: u16,
        pub lid: Lid,
        pub sm_lid: Lid,
        pub state: PortState,
        pub max_mtu: Mtu,
        pub active_mtu: Mtu,
        /// The port answers to 2^`lmc` LIDs.
        pub lmc: u8,
        pub max_vl_num: u8,
        pub sm_sl: u8,
        pub subnet_timeout: u8,
        pub init_type_reply: u8,
        pub active_width: LinkWidth,
        /// A [`LinkSpeed`](ib_types::LinkSpeed) code. XDR does not fit and reads as NDR.
        pub active_speed: u8,
        /// A [`PhysState`](ib_types::PhysState) code.
        pub phys_state: u8,
        pub link_layer: LinkLayer,
        pub flags: PortFlags,
        pub reserved: u8,
    }
}
