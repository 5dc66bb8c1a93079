//! Completion queues and their channels.

use ib_types::record;

use super::CqFlags;

record! {
    /// Creates a file from which completion events are read.
    #[c("ib_uverbs_create_comp_channel", size = 8, align = 8)]
    pub struct CreateCompChannel {
        /// Where the response goes. The encoder fills it in.
        pub response: u64,
    }

    /// The response to [`CreateCompChannel`].
    #[c("ib_uverbs_create_comp_channel_resp", size = 4)]
    pub struct CreateCompChannelResp {
        pub fd: u32,
    }

    /// Creates a completion queue.
    #[c("ib_uverbs_create_cq", size = 32, align = 8)]
    pub struct CreateCq {
        /// Where the response goes. The encoder fills it in.
        pub response: u64,
        /// The caller's own name for the object, which its events carry.
        pub user_handle: u64,
        /// The number of entries.
        pub cqe: u32,
        pub comp_vector: u32,
        /// The completion channel's file descriptor, or -1 for none.
        pub comp_channel: i32,
        pub reserved: u32,
    }

    /// The response to [`CreateCq`].
    #[c("ib_uverbs_create_cq_resp", size = 8, align = 8)]
    pub struct CreateCqResp {
        pub cq_handle: u32,
        /// The number of entries.
        pub cqe: u32,
    }

    /// Creates a completion queue, with flags.
    #[c("ib_uverbs_ex_create_cq", size = 32, align = 8)]
    pub struct ExCreateCq {
        /// The caller's own name for the object, which its events carry.
        pub user_handle: u64,
        /// The number of entries.
        pub cqe: u32,
        pub comp_vector: u32,
        /// The completion channel's file descriptor, or -1 for none.
        pub comp_channel: i32,
        pub comp_mask: u32,
        pub flags: CqFlags,
        pub reserved: u32,
    }

    /// The response to [`ExCreateCq`].
    #[c("ib_uverbs_ex_create_cq_resp", size = 16)]
    pub struct ExCreateCqResp {
        pub base: CreateCqResp,
        pub comp_mask: u32,
        /// How many bytes of this response the device filled.
        pub response_length: u32,
    }

    /// Resizes a completion queue.
    #[c("ib_uverbs_resize_cq", size = 16, align = 8)]
    pub struct ResizeCq {
        /// Where the response goes. The encoder fills it in.
        pub response: u64,
        pub cq_handle: u32,
        /// The number of entries.
        pub cqe: u32,
    }

    /// The response to [`ResizeCq`].
    #[c("ib_uverbs_resize_cq_resp", size = 8, align = 8)]
    pub struct ResizeCqResp {
        /// The number of entries.
        pub cqe: u32,
        pub reserved: u32,
    }

    /// How long a CQ may hold back an event.
    #[c("ib_uverbs_cq_moderation", size = 4)]
    pub struct CqModeration {
        pub cq_count: u16,
        /// In microseconds.
        pub cq_period: u16,
    }

    /// Sets a CQ's moderation.
    #[c("ib_uverbs_ex_modify_cq", size = 16)]
    pub struct ExModifyCq {
        pub cq_handle: u32,
        pub attr_mask: u32,
        pub attr: CqModeration,
        pub reserved: u32,
    }

    /// Takes completions from a CQ that has no mapped ring.
    #[c("ib_uverbs_poll_cq", size = 16, align = 8)]
    pub struct PollCq {
        /// Where the response goes. The encoder fills it in.
        pub response: u64,
        pub cq_handle: u32,
        /// The most completions to return.
        pub ne: u32,
    }

    /// The response to [`PollCq`]; `count` [`Wc`](super::Wc)s follow it.
    #[c("ib_uverbs_poll_cq_resp", size = 8, align = 8)]
    pub struct PollCqResp {
        pub count: u32,
        pub reserved: u32,
    }

    /// Arms a CQ for one event.
    #[c("ib_uverbs_req_notify_cq", size = 8)]
    pub struct ReqNotifyCq {
        pub cq_handle: u32,
        /// Non-zero to wake only for solicited receives and errors.
        pub solicited_only: u32,
    }

    /// Destroys a completion queue.
    #[c("ib_uverbs_destroy_cq", size = 16, align = 8)]
    pub struct DestroyCq {
        /// Where the response goes. The encoder fills it in.
        pub response: u64,
        pub cq_handle: u32,
        pub reserved: u32,
    }

    /// The response to [`DestroyCq`].
    #[c("ib_uverbs_destroy_cq_resp", size = 8)]
    pub struct DestroyCqResp {
        pub comp_events_reported: u32,
        pub async_events_reported: u32,
    }
}
