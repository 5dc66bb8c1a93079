//! Queue pairs.

use ib_types::{Gid, Lid, Mtu, Psn, QKey, Qpn, Rate, record};

use super::{Access, AhAttr, CreateQpMask, MigState, QpAttrMask, QpState, QpType};

record! {
    /// Creates a queue pair.
    #[c("ib_uverbs_create_qp", size = 56, align = 8)]
    pub struct CreateQp {
        /// Where the response goes. The encoder fills it in.
        pub response: u64,
        /// The caller's own name for the object, which its events carry.
        pub user_handle: u64,
        pub pd_handle: u32,
        pub send_cq_handle: u32,
        pub recv_cq_handle: u32,
        pub srq_handle: u32,
        pub max_send_wr: u32,
        pub max_recv_wr: u32,
        pub max_send_sge: u32,
        pub max_recv_sge: u32,
        pub max_inline_data: u32,
        /// Non-zero if every send completes, signalled or not.
        pub sq_sig_all: u8,
        pub qp_type: QpType,
        /// Non-zero if `srq_handle` counts.
        pub is_srq: u8,
        pub reserved: u8,
    }

    /// The response to [`CreateQp`] and [`OpenQp`], with the capacities that were granted.
    #[c("ib_uverbs_create_qp_resp", size = 32)]
    pub struct CreateQpResp {
        pub qp_handle: u32,
        pub qpn: Qpn,
        pub max_send_wr: u32,
        pub max_recv_wr: u32,
        pub max_send_sge: u32,
        pub max_recv_sge: u32,
        pub max_inline_data: u32,
        pub reserved: u32,
    }

    /// Creates a queue pair, with flags or an indirection table.
    #[c("ib_uverbs_ex_create_qp", size = 64, align = 8)]
    pub struct ExCreateQp {
        /// The caller's own name for the object, which its events carry.
        pub user_handle: u64,
        pub pd_handle: u32,
        pub send_cq_handle: u32,
        pub recv_cq_handle: u32,
        pub srq_handle: u32,
        pub max_send_wr: u32,
        pub max_recv_wr: u32,
        pub max_send_sge: u32,
        pub max_recv_sge: u32,
        pub max_inline_data: u32,
        /// Non-zero if every send completes, signalled or not.
        pub sq_sig_all: u8,
        pub qp_type: QpType,
        /// Non-zero if `srq_handle` counts.
        pub is_srq: u8,
        pub reserved: u8,
        pub comp_mask: CreateQpMask,
        pub create_flags: u32,
        pub rwq_ind_tbl_handle: u32,
        pub source_qpn: Qpn,
    }

    /// The response to [`ExCreateQp`].
    #[c("ib_uverbs_ex_create_qp_resp", size = 40)]
    pub struct ExCreateQpResp {
        pub base: CreateQpResp,
        pub comp_mask: u32,
        /// How many bytes of this response the device filled.
        pub response_length: u32,
    }

    /// Opens an XRC target queue pair by its number.
    #[c("ib_uverbs_open_qp", size = 32, align = 8)]
    pub struct OpenQp {
        /// Where the response goes. The encoder fills it in.
        pub response: u64,
        /// The caller's own name for the object, which its events carry.
        pub user_handle: u64,
        /// Despite its name, the handle of the XRC domain.
        pub pd_handle: u32,
        pub qpn: Qpn,
        pub qp_type: QpType,
        pub reserved: [u8; 7],
    }

    /// A queue pair's path to its peer.
    #[c("ib_uverbs_qp_dest", size = 32)]
    pub struct QpDest {
        pub dgid: Gid,
        pub flow_label: u32,
        pub dlid: Lid,
        pub reserved: u16,
        pub sgid_index: u8,
        pub hop_limit: u8,
        pub traffic_class: u8,
        pub sl: u8,
        pub src_path_bits: u8,
        pub static_rate: Rate,
        /// Non-zero if packets carry a global route header, as they must on RoCE.
        pub is_global: u8,
        pub port_num: u8,
    }

    /// Asks for a queue pair's attributes.
    #[c("ib_uverbs_query_qp", size = 16, align = 8)]
    pub struct QueryQp {
        /// Where the response goes. The encoder fills it in.
        pub response: u64,
        pub qp_handle: u32,
        pub attr_mask: QpAttrMask,
    }

    /// The response to [`QueryQp`].
    #[c("ib_uverbs_query_qp_resp", size = 128, align = 8)]
    pub struct QueryQpResp {
        pub dest: QpDest,
        pub alt_dest: QpDest,
        pub max_send_wr: u32,
        pub max_recv_wr: u32,
        pub max_send_sge: u32,
        pub max_recv_sge: u32,
        pub max_inline_data: u32,
        pub qkey: QKey,
        pub rq_psn: Psn,
        pub sq_psn: Psn,
        pub dest_qp_num: Qpn,
        pub qp_access_flags: Access,
        pub pkey_index: u16,
        pub alt_pkey_index: u16,
        pub qp_state: QpState,
        pub cur_qp_state: QpState,
        pub path_mtu: Mtu,
        pub path_mig_state: MigState,
        pub sq_draining: u8,
        /// Reads and atomics outstanding as the requester.
        pub max_rd_atomic: u8,
        /// Reads and atomics outstanding as the responder.
        pub max_dest_rd_atomic: u8,
        /// The code of the delay asked of a sender that finds no receive posted.
        pub min_rnr_timer: u8,
        pub port_num: u8,
        /// The wait for an acknowledgement: 4.096 µs × 2^`timeout`, or for ever if 0.
        pub timeout: u8,
        pub retry_cnt: u8,
        /// Retries after "receiver not ready"; 7 means for ever.
        pub rnr_retry: u8,
        pub alt_port_num: u8,
        pub alt_timeout: u8,
        /// Non-zero if every send completes, signalled or not.
        pub sq_sig_all: u8,
        pub reserved: [u8; 5],
    }

    /// Sets the attributes that `attr_mask` names, the state among them.
    #[c("ib_uverbs_modify_qp", size = 112, align = 8)]
    pub struct ModifyQp {
        pub dest: QpDest,
        pub alt_dest: QpDest,
        pub qp_handle: u32,
        pub attr_mask: QpAttrMask,
        pub qkey: QKey,
        pub rq_psn: Psn,
        pub sq_psn: Psn,
        pub dest_qp_num: Qpn,
        pub qp_access_flags: Access,
        pub pkey_index: u16,
        pub alt_pkey_index: u16,
        pub qp_state: QpState,
        pub cur_qp_state: QpState,
        pub path_mtu: Mtu,
        pub path_mig_state: MigState,
        pub en_sqd_async_notify: u8,
        /// Reads and atomics outstanding as the requester.
        pub max_rd_atomic: u8,
        /// Reads and atomics outstanding as the responder.
        pub max_dest_rd_atomic: u8,
        /// The code of the delay asked of a sender that finds no receive posted.
        pub min_rnr_timer: u8,
        pub port_num: u8,
        /// The wait for an acknowledgement: 4.096 µs × 2^`timeout`, or for ever if 0.
        pub timeout: u8,
        pub retry_cnt: u8,
        /// Retries after "receiver not ready"; 7 means for ever.
        pub rnr_retry: u8,
        pub alt_port_num: u8,
        pub alt_timeout: u8,
        pub reserved: [u8; 2],
    }

    /// [`ModifyQp`] with a rate limit.
    #[c("ib_uverbs_ex_modify_qp", size = 120)]
    pub struct ExModifyQp {
        pub base: ModifyQp,
        /// In kb/s.
        pub rate_limit: u32,
        pub reserved: u32,
    }

    /// The response to [`ExModifyQp`].
    #[c("ib_uverbs_ex_modify_qp_resp", size = 8)]
    pub struct ExModifyQpResp {
        pub comp_mask: u32,
        /// How many bytes of this response the device filled.
        pub response_length: u32,
    }

    /// Destroys a queue pair.
    #[c("ib_uverbs_destroy_qp", size = 16, align = 8)]
    pub struct DestroyQp {
        /// Where the response goes. The encoder fills it in.
        pub response: u64,
        pub qp_handle: u32,
        pub reserved: u32,
    }

    /// The response to [`DestroyQp`].
    #[c("ib_uverbs_destroy_qp_resp", size = 4)]
    pub struct DestroyQpResp {
        /// How many of its events were read before it went.
        pub events_reported: u32,
    }

    /// The attributes that the connection manager works out for a change of state.
    #[c("ib_uverbs_qp_attr", size = 144)]
    pub struct QpAttr {
        pub qp_attr_mask: QpAttrMask,
        pub qp_state: u32,
        pub cur_qp_state: u32,
        pub path_mtu: u32,
        pub path_mig_state: u32,
        pub qkey: QKey,
        pub rq_psn: Psn,
        pub sq_psn: Psn,
        pub dest_qp_num: Qpn,
        pub qp_access_flags: Access,
        pub ah_attr: AhAttr,
        pub alt_ah_attr: AhAttr,
        pub max_send_wr: u32,
        pub max_recv_wr: u32,
        pub max_send_sge: u32,
        pub max_recv_sge: u32,
        pub max_inline_data: u32,
        pub pkey_index: u16,
        pub alt_pkey_index: u16,
        pub en_sqd_async_notify: u8,
        pub sq_draining: u8,
        /// Reads and atomics outstanding as the requester.
        pub max_rd_atomic: u8,
        /// Reads and atomics outstanding as the responder.
        pub max_dest_rd_atomic: u8,
        /// The code of the delay asked of a sender that finds no receive posted.
        pub min_rnr_timer: u8,
        pub port_num: u8,
        /// The wait for an acknowledgement: 4.096 µs × 2^`timeout`, or for ever if 0.
        pub timeout: u8,
        pub retry_cnt: u8,
        /// Retries after "receiver not ready"; 7 means for ever.
        pub rnr_retry: u8,
        pub alt_port_num: u8,
        pub alt_timeout: u8,
        pub reserved: [u8; 5],
    }
}
