//! Work queues, and the tables that spread received packets over them.

use ib_types::record;

record! {
    /// Creates a work queue.
    #[c("ib_uverbs_ex_create_wq", size = 40, align = 8)]
    pub struct ExCreateWq {
        pub comp_mask: u32,
        pub wq_type: u32,
        /// The caller's own name for the object, which its events carry.
        pub user_handle: u64,
        pub pd_handle: u32,
        pub cq_handle: u32,
        pub max_wr: u32,
        pub max_sge: u32,
        pub create_flags: u32,
        pub reserved: u32,
    }

    /// The response to [`ExCreateWq`].
    #[c("ib_uverbs_ex_create_wq_resp", size = 24)]
    pub struct ExCreateWqResp {
        pub comp_mask: u32,
        /// How many bytes of this response the device filled.
        pub response_length: u32,
        pub wq_handle: u32,
        pub max_wr: u32,
        pub max_sge: u32,
        pub wqn: u32,
    }

    /// Changes a work queue's state or flags.
    #[c("ib_uverbs_ex_modify_wq", size = 24)]
    pub struct ExModifyWq {
        pub attr_mask: u32,
        pub wq_handle: u32,
        pub wq_state: u32,
        pub curr_wq_state: u32,
        pub flags: u32,
        pub flags_mask: u32,
    }

    /// Destroys a work queue.
    #[c("ib_uverbs_ex_destroy_wq", size = 8)]
    pub struct ExDestroyWq {
        pub comp_mask: u32,
        pub wq_handle: u32,
    }

    /// The response to [`ExDestroyWq`].
    #[c("ib_uverbs_ex_destroy_wq_resp", size = 16)]
    pub struct ExDestroyWqResp {
        pub comp_mask: u32,
        /// How many bytes of this response the device filled.
        pub response_length: u32,
        /// How many of its events were read before it went.
        pub events_reported: u32,
        pub reserved: u32,
    }

    /// Creates an indirection table; 2^`log_ind_tbl_size` work queue handles follow.
    #[c("ib_uverbs_ex_create_rwq_ind_table", size = 8)]
    pub struct ExCreateRwqIndTable {
        pub comp_mask: u32,
        pub log_ind_tbl_size: u32,
    }

    /// The response to [`ExCreateRwqIndTable`].
    #[c("ib_uverbs_ex_create_rwq_ind_table_resp", size = 16)]
    pub struct ExCreateRwqIndTableResp {
        pub comp_mask: u32,
        /// How many bytes of this response the device filled.
        pub response_length: u32,
        pub ind_tbl_handle: u32,
        pub ind_tbl_num: u32,
    }

    /// Destroys an indirection table.
    #[c("ib_uverbs_ex_destroy_rwq_ind_table", size = 8)]
    pub struct ExDestroyRwqIndTable {
        pub comp_mask: u32,
        pub ind_tbl_handle: u32,
    }
}
