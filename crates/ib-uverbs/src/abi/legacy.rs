//! What uverbs ABI versions 1 to 5 had, and 6 has not. A name ends in the last version that used
//! it.
//!
//! The [`codec`](crate::codec) translates between these and today's records, so few callers need
//! them.

use ib_types::{Gid, PKey, Qpn, open_enum, record};

use super::SrqAttrMask;

open_enum! {
    /// The number of a command in versions 1 and 2.
    pub struct CmdV2(u32) {
        QUERY_PARAMS = 0,
        GET_CONTEXT = 1,
        QUERY_DEVICE = 2,
        QUERY_PORT = 3,
        QUERY_GID = 4,
        QUERY_PKEY = 5,
        ALLOC_PD = 6,
        DEALLOC_PD = 7,
        CREATE_AH = 8,
        MODIFY_AH = 9,
        QUERY_AH = 10,
        DESTROY_AH = 11,
        REG_MR = 12,
        REG_SMR = 13,
        REREG_MR = 14,
        QUERY_MR = 15,
        DEREG_MR = 16,
        ALLOC_MW = 17,
        BIND_MW = 18,
        DEALLOC_MW = 19,
        CREATE_CQ = 20,
        RESIZE_CQ = 21,
        DESTROY_CQ = 22,
        POLL_CQ = 23,
        PEEK_CQ = 24,
        REQ_NOTIFY_CQ = 25,
        CREATE_QP = 26,
        QUERY_QP = 27,
        MODIFY_QP = 28,
        DESTROY_QP = 29,
        POST_SEND = 30,
        POST_RECV = 31,
        ATTACH_MCAST = 32,
        DETACH_MCAST = 33,
        CREATE_SRQ = 34,
        MODIFY_SRQ = 35,
        QUERY_SRQ = 36,
        DESTROY_SRQ = 37,
        POST_SRQ_RECV = 38,
    }
}

record! {
    /// Asks how many completion files a context has.
    #[c("ib_uverbs_query_params_v2", size = 8, align = 8)]
    pub struct QueryParamsV2 {
        pub response: u64,
    }

    /// The response to [`QueryParamsV2`].
    #[c("ib_uverbs_query_params_resp_v2", size = 4)]
    pub struct QueryParamsRespV2 {
        pub num_cq_events: u32,
    }

    /// [`GetContext`](super::GetContext), from before there were completion channels.
    #[c("ib_uverbs_get_context_v2", size = 16, align = 8)]
    pub struct GetContextV2 {
        pub response: u64,
        /// Where the device stores the context's one completion file descriptor, in 32 bits.
        pub cq_fd_tab: u64,
    }

    /// Reads an entry of a port's GID table. Later versions leave that to sysfs.
    #[c("ib_uverbs_query_gid_v2", size = 16, align = 8)]
    pub struct QueryGidV2 {
        pub response: u64,
        pub port_num: u8,
        pub index: u8,
        pub reserved: [u8; 6],
    }

    /// The response to [`QueryGidV2`].
    #[c("ib_uverbs_query_gid_resp_v2", size = 16)]
    pub struct QueryGidRespV2 {
        pub gid: Gid,
    }

    /// Reads an entry of a port's P_Key table. Later versions leave that to sysfs.
    #[c("ib_uverbs_query_pkey_v2", size = 16, align = 8)]
    pub struct QueryPkeyV2 {
        pub response: u64,
        pub port_num: u8,
        pub index: u8,
        pub reserved: [u8; 6],
    }

    /// The response to [`QueryPkeyV2`].
    #[c("ib_uverbs_query_pkey_resp_v2", size = 4)]
    pub struct QueryPkeyRespV2 {
        pub pkey: PKey,
        pub reserved: u16,
    }

    /// [`CreateCq`](super::CreateCq), from before there were completion channels.
    #[c("ib_uverbs_create_cq_v2", size = 24, align = 8)]
    pub struct CreateCqV2 {
        pub response: u64,
        pub user_handle: u64,
        pub cqe: u32,
        /// The index of the context's completion file: always 0.
        pub event_handler: u32,
    }

    /// [`DestroyCq`](super::DestroyCq), without a response.
    #[c("ib_uverbs_destroy_cq_v1", size = 4)]
    pub struct DestroyCqV1 {
        pub cq_handle: u32,
    }

    /// [`DestroyQp`](super::DestroyQp), without a response.
    #[c("ib_uverbs_destroy_qp_v1", size = 4)]
    pub struct DestroyQpV1 {
        pub qp_handle: u32,
    }

    /// [`DestroySrq`](super::DestroySrq), without a response.
    #[c("ib_uverbs_destroy_srq_v1", size = 4)]
    pub struct DestroySrqV1 {
        pub srq_handle: u32,
    }

    /// [`ModifySrq`](super::ModifySrq), with a `max_sge` that could never be changed.
    #[c("ib_uverbs_modify_srq_v3", size = 24, align = 8)]
    pub struct ModifySrqV3 {
        pub srq_handle: u32,
        pub attr_mask: SrqAttrMask,
        pub max_wr: u32,
        pub max_sge: u32,
        pub srq_limit: u32,
        pub reserved: u32,
    }

    /// [`CreateQpResp`](super::CreateQpResp), without the capacities.
    #[c("ib_uverbs_create_qp_resp_v3", size = 8)]
    pub struct CreateQpRespV3 {
        pub qp_handle: u32,
        pub qpn: Qpn,
    }

    /// [`CreateQpResp`](super::CreateQpResp), without the padding.
    #[c("ib_uverbs_create_qp_resp_v4", size = 28)]
    pub struct CreateQpRespV4 {
        pub qp_handle: u32,
        pub qpn: Qpn,
        pub max_send_wr: u32,
        pub max_recv_wr: u32,
        pub max_send_sge: u32,
        pub max_recv_sge: u32,
        pub max_inline_data: u32,
    }

    /// [`CreateSrqResp`](super::CreateSrqResp), without the capacities.
    #[c("ib_uverbs_create_srq_resp_v5", size = 4)]
    pub struct CreateSrqRespV5 {
        pub srq_handle: u32,
    }
}
