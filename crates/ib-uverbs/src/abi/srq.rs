//! Shared receive queues.

use ib_types::record;

use super::{SrqAttrMask, SrqType};

record! {
    /// Creates a shared receive queue.
    #[c("ib_uverbs_create_srq", size = 32, align = 8)]
    pub struct CreateSrq {
        /// Where the response goes. The encoder fills it in.
        pub response: u64,
        /// The caller's own name for the object, which its events carry.
        pub user_handle: u64,
        pub pd_handle: u32,
        pub max_wr: u32,
        pub max_sge: u32,
        /// An event fires when fewer receives than this remain; 0 disarms it.
        pub srq_limit: u32,
    }

    /// Creates a shared receive queue for XRC or tag matching.
    #[c("ib_uverbs_create_xsrq", size = 48, align = 8)]
    pub struct CreateXsrq {
        /// Where the response goes. The encoder fills it in.
        pub response: u64,
        /// The caller's own name for the object, which its events carry.
        pub user_handle: u64,
        pub srq_type: SrqType,
        pub pd_handle: u32,
        pub max_wr: u32,
        pub max_sge: u32,
        /// An event fires when fewer receives than this remain; 0 disarms it.
        pub srq_limit: u32,
        pub max_num_tags: u32,
        pub xrcd_handle: u32,
        pub cq_handle: u32,
    }

    /// The response to [`CreateSrq`] and [`CreateXsrq`].
    #[c("ib_uverbs_create_srq_resp", size = 16)]
    pub struct CreateSrqResp {
        pub srq_handle: u32,
        pub max_wr: u32,
        pub max_sge: u32,
        pub srqn: u32,
    }

    /// Resizes a shared receive queue or arms its limit.
    #[c("ib_uverbs_modify_srq", size = 16, align = 8)]
    pub struct ModifySrq {
        pub srq_handle: u32,
        pub attr_mask: SrqAttrMask,
        pub max_wr: u32,
        /// An event fires when fewer receives than this remain; 0 disarms it.
        pub srq_limit: u32,
    }

    /// Asks for a shared receive queue's attributes.
    #[c("ib_uverbs_query_srq", size = 16, align = 8)]
    pub struct QuerySrq {
        /// Where the response goes. The encoder fills it in.
        pub response: u64,
        pub srq_handle: u32,
        pub reserved: u32,
    }

    /// The response to [`QuerySrq`].
    #[c("ib_uverbs_query_srq_resp", size = 16)]
    pub struct QuerySrqResp {
        pub max_wr: u32,
        pub max_sge: u32,
        /// An event fires when fewer receives than this remain; 0 disarms it.
        pub srq_limit: u32,
        pub reserved: u32,
    }

    /// Destroys a shared receive queue.
    #[c("ib_uverbs_destroy_srq", size = 16, align = 8)]
    pub struct DestroySrq {
        /// Where the response goes. The encoder fills it in.
        pub response: u64,
        pub srq_handle: u32,
        pub reserved: u32,
    }

    /// The response to [`DestroySrq`].
    #[c("ib_uverbs_destroy_srq_resp", size = 4)]
    pub struct DestroySrqResp {
        /// How many of its events were read before it went.
        pub events_reported: u32,
    }
}
