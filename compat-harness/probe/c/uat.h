/*
 * The commands of the address translation device, which never reached mainline Linux, so that no
 * package installs a header for them. A path is laid out as in <rdma/ib_user_sa.h>.
 */
#include <linux/types.h>

enum { IB_USER_AT_ABI_VERSION = 1 };
enum {
	IB_USER_AT_CMD_ROUTE_BY_IP, IB_USER_AT_CMD_PATHS_BY_ROUTE, IB_USER_AT_CMD_IPS_BY_GID,
	IB_USER_AT_CMD_IPS_BY_SUBNET, IB_USER_AT_CMD_INVALIDATE_PATHS, IB_USER_AT_CMD_CANCEL,
	IB_USER_AT_CMD_STATUS, IB_USER_AT_CMD_EVENT
};
enum {
	IB_AT_PATH_SAME_PORT, IB_AT_PATH_SAME_HCA, IB_AT_PATH_SAME_SYSTEM,
	IB_AT_PATH_INDEPENDENT_HCA, IB_AT_PATH_SRC_ROUTE
};
enum {
	IB_AT_STATUS_INVALID, IB_AT_STATUS_PENDING, IB_AT_STATUS_COMPLETED, IB_AT_STATUS_ERROR,
	IB_AT_STATUS_CANCELED
};
enum { IB_AT_ROUTE_FORCE_ATS = 1, IB_AT_ROUTE_FORCE_ARP = 2, IB_AT_ROUTE_FORCE_RESOLVE = 4 };

struct at_abi_cmd_hdr { __u32 cmd; __u16 in, out; };
struct at_abi_completion { void (*fn)(__u64, void *, int); void *context; __u64 req_id; };
struct at_abi_path_attr { __u16 qos_tag; __be16 pkey; __u8 multi_path_type; };

struct at_abi_ib_route {
	/* Each is a union ibv_gid, which also has a view as two 64-bit halves. */
	_Alignas(__u64) __u8 sgid[16], dgid[16];
	void *out_dev;
	int out_port;
	struct at_abi_path_attr attr;
};

struct at_abi_route_by_ip {
	__be32 dst_ip, src_ip;
	int tos;
	__u16 flags;
	void *ib_route, *async_comp;
};

struct at_abi_paths_by_route {
	void *ib_route;
	__u32 mpath_type;
	void *path_arr;
	int npath;
	void *async_comp;
	__u64 response;
};

struct at_abi_paths_by_route_resp { __u64 req_id; };
struct at_abi_ips_by_gid { void *gid, *dst_ips; int nips; void *async_comp; };
struct at_abi_ips_by_subnet { __be32 network, netmask; void *dst_ips; int nips; };
struct at_abi_invalidate_paths { void *ib_route; };
struct at_abi_cancel { __u64 req_id; };
struct at_abi_status { __u64 req_id; };
struct at_abi_event_get { __u64 response; };
struct at_abi_event_resp { __u64 callback, context, req_id; int rec_num; };
