/*
 * What uverbs ABI versions 1 to 5 had and version 6 has not, in the manner of today's
 * <rdma/ib_user_verbs.h>: the command header is a struct of its own, and 64-bit fields are aligned.
 * A name ends in the last version that used it.
 */
#include <rdma/ib_user_verbs.h>

enum ib_uverbs_write_cmds_v2 {
	IB_USER_VERBS_CMD_QUERY_PARAMS_V2,
	IB_USER_VERBS_CMD_GET_CONTEXT_V2,
	IB_USER_VERBS_CMD_QUERY_DEVICE_V2,
	IB_USER_VERBS_CMD_QUERY_PORT_V2,
	IB_USER_VERBS_CMD_QUERY_GID_V2,
	IB_USER_VERBS_CMD_QUERY_PKEY_V2,
	IB_USER_VERBS_CMD_ALLOC_PD_V2,
	IB_USER_VERBS_CMD_DEALLOC_PD_V2,
	IB_USER_VERBS_CMD_CREATE_AH_V2,
	IB_USER_VERBS_CMD_MODIFY_AH_V2,
	IB_USER_VERBS_CMD_QUERY_AH_V2,
	IB_USER_VERBS_CMD_DESTROY_AH_V2,
	IB_USER_VERBS_CMD_REG_MR_V2,
	IB_USER_VERBS_CMD_REG_SMR_V2,
	IB_USER_VERBS_CMD_REREG_MR_V2,
	IB_USER_VERBS_CMD_QUERY_MR_V2,
	IB_USER_VERBS_CMD_DEREG_MR_V2,
	IB_USER_VERBS_CMD_ALLOC_MW_V2,
	IB_USER_VERBS_CMD_BIND_MW_V2,
	IB_USER_VERBS_CMD_DEALLOC_MW_V2,
	IB_USER_VERBS_CMD_CREATE_CQ_V2,
	IB_USER_VERBS_CMD_RESIZE_CQ_V2,
	IB_USER_VERBS_CMD_DESTROY_CQ_V2,
	IB_USER_VERBS_CMD_POLL_CQ_V2,
	IB_USER_VERBS_CMD_PEEK_CQ_V2,
	IB_USER_VERBS_CMD_REQ_NOTIFY_CQ_V2,
	IB_USER_VERBS_CMD_CREATE_QP_V2,
	IB_USER_VERBS_CMD_QUERY_QP_V2,
	IB_USER_VERBS_CMD_MODIFY_QP_V2,
	IB_USER_VERBS_CMD_DESTROY_QP_V2,
	IB_USER_VERBS_CMD_POST_SEND_V2,
	IB_USER_VERBS_CMD_POST_RECV_V2,
	IB_USER_VERBS_CMD_ATTACH_MCAST_V2,
	IB_USER_VERBS_CMD_DETACH_MCAST_V2,
	IB_USER_VERBS_CMD_CREATE_SRQ_V2,
	IB_USER_VERBS_CMD_MODIFY_SRQ_V2,
	IB_USER_VERBS_CMD_QUERY_SRQ_V2,
	IB_USER_VERBS_CMD_DESTROY_SRQ_V2,
	IB_USER_VERBS_CMD_POST_SRQ_RECV_V2,
};

struct ib_uverbs_destroy_cq_v1 {
	__u32 cq_handle;
};

struct ib_uverbs_destroy_qp_v1 {
	__u32 qp_handle;
};

struct ib_uverbs_destroy_srq_v1 {
	__u32 srq_handle;
};

struct ib_uverbs_query_params_v2 {
	__aligned_u64 response;
};

struct ib_uverbs_query_params_resp_v2 {
	__u32 num_cq_events;
};

struct ib_uverbs_get_context_v2 {
	__aligned_u64 response;
	__aligned_u64 cq_fd_tab;
	__aligned_u64 driver_data[];
};

struct ib_uverbs_query_gid_v2 {
	__aligned_u64 response;
	__u8 port_num;
	__u8 index;
	__u8 reserved[6];
};

struct ib_uverbs_query_gid_resp_v2 {
	__u8 gid[16];
};

struct ib_uverbs_query_pkey_v2 {
	__aligned_u64 response;
	__u8 port_num;
	__u8 index;
	__u8 reserved[6];
};

struct ib_uverbs_query_pkey_resp_v2 {
	__u16 pkey;
	__u16 reserved;
};

struct ib_uverbs_create_cq_v2 {
	__aligned_u64 response;
	__aligned_u64 user_handle;
	__u32 cqe;
	__u32 event_handler;
	__aligned_u64 driver_data[];
};

struct ib_uverbs_modify_srq_v3 {
	__u32 srq_handle;
	__u32 attr_mask;
	__u32 max_wr;
	__u32 max_sge;
	__u32 srq_limit;
	__u32 reserved;
	__aligned_u64 driver_data[];
};

struct ib_uverbs_create_qp_resp_v3 {
	__u32 qp_handle;
	__u32 qpn;
};

struct ib_uverbs_create_qp_resp_v4 {
	__u32 qp_handle;
	__u32 qpn;
	__u32 max_send_wr;
	__u32 max_recv_wr;
	__u32 max_send_sge;
	__u32 max_recv_sge;
	__u32 max_inline_data;
};

struct ib_uverbs_create_srq_resp_v5 {
	__u32 srq_handle;
};
