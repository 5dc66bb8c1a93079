/* SPDX-License-Identifier: MIT OR Apache-2.0 */
/*
 * InfiniBand address translation: from an IPv4 address to a route's two GIDs, from there to
 * paths, and back. Link with -libat.
 *
 * IP addresses are in network byte order. A call that fails returns a negated errno and sets
 * errno too. Every call can fail with ENODEV, if the machine has no RDMA device, and with EINVAL,
 * for a null pointer or a value out of range. Threads may share all calls. A child of fork()
 * starts afresh, with none of its parent's requests and a descriptor of its own. As with
 * libibverbs, do not fork while another thread is in its first call.
 */
#ifndef INFINIBAND_AT_H
#define INFINIBAND_AT_H

#include <stdint.h>

#include <infiniband/sa.h>
#include <infiniband/verbs.h>

#ifdef __cplusplus
extern "C" {
#endif

/* <infiniband/sa.h> has this record under its newer name. */
#ifndef ib_sa_path_rec
#define ib_sa_path_rec ibv_sa_path_rec
#endif

/* How the paths of one request differ. */
enum ib_at_multipathing_type {
	IB_AT_PATH_SAME_PORT,       /* in LIDs, between the route's two ports */
	IB_AT_PATH_SAME_HCA,        /* in ports, between the route's two adapters */
	IB_AT_PATH_SAME_SYSTEM,     /* in adapters and ports, between the two machines */
	IB_AT_PATH_INDEPENDENT_HCA, /* each leaves by another local adapter */
	IB_AT_PATH_SRC_ROUTE        /* as the subnet administrator lists them */
};

enum ib_at_route_flags {
	IB_AT_ROUTE_USE_DEFAULTS = 0,
	IB_AT_ROUTE_FORCE_ATS = 1 << 0,    /* ask only the administrator's service records */
	IB_AT_ROUTE_FORCE_ARP = 1 << 1,    /* ask only the neighbour table */
	IB_AT_ROUTE_FORCE_RESOLVE = 1 << 2 /* trust neither the cache nor a stale neighbour */
};

enum ib_at_op_status {
	IB_AT_STATUS_INVALID,
	IB_AT_STATUS_PENDING,
	IB_AT_STATUS_COMPLETED, /* also when nothing was found, which leaves the output as it was */
	IB_AT_STATUS_ERROR,
	IB_AT_STATUS_CANCELED
};

struct ib_at_path_attr {
	uint16_t qos_tag;        /* the type of service that was asked for */
	uint16_t pkey;           /* in network byte order; 0 means the default partition */
	uint8_t multi_path_type; /* unused */
};

struct ib_at_ib_route {
	union ibv_gid sgid;
	union ibv_gid dgid;
	struct ibv_device *out_dev; /* for ibv_open_device(); NULL if libibverbs does not list it */
	int out_port;
	struct ib_at_path_attr attr;
};

/*
 * How a request that has to wait ends. A call that takes one of these returns
 *
 *   a count       of the records that it has written. Nothing follows.
 *   0             having set req_id. The request ends once, within 10 seconds.
 *   -EWOULDBLOCK  if it has to wait and was given NULL. The lookup goes on, and a later call
 *                 finds its answer in the cache. A failure is not cached, and FORCE_RESOLVE skips
 *                 the cache, so give a completion to learn of those.
 *
 * The completion is copied, but the output must stay valid until ib_at_callback_get() runs fn or
 * ib_at_status() reports the end. Only those calls write it. A request whose fn is NULL has no
 * callback, and is kept until ib_at_status() has reported its end.
 *
 * rec_num is the count of records, 0 if nothing was found, or a negated errno: EINTR if the
 * request was cancelled, ETIMEDOUT, ENETUNREACH, or what the system gave, such as EACCES without
 * access to /dev/infiniband/umadN.
 */
struct ib_at_completion {
	void (*fn)(uint64_t req_id, void *context, int rec_num);
	void *context;
	uint64_t req_id;
};

/*
 * Finds the route to dst_ip, from src_ip unless that is 0. It does not wait for a local address or
 * a known neighbour, nor to fail with ENETUNREACH where no RDMA port leads to dst_ip.
 */
int ib_at_route_by_ip(uint32_t dst_ip, uint32_t src_ip, int tos, uint16_t flags,
		      struct ib_at_ib_route *ib_route, struct ib_at_completion *async_comp);

/*
 * Finds up to npath paths of a route, and at most 127. Given a completion, it always leaves a
 * request, whose ID also goes to *req_id; otherwise that is set to 0.
 */
int ib_at_paths_by_route(struct ib_at_ib_route *ib_route, uint32_t mpath_type,
			 struct ib_sa_path_rec *path_arr, int npath,
			 struct ib_at_completion *async_comp, uint64_t *req_id);

/* Finds up to nips addresses of the port with this GID. Given a completion, it leaves a request. */
int ib_at_ips_by_gid(union ibv_gid *gid, uint32_t *dst_ips, int nips,
		     struct ib_at_completion *async_comp);

/*
 * Lists up to nips addresses that the local RDMA ports have in a subnet, and returns their count.
 * A network and a netmask that are each 0 or all ones mean every subnet.
 */
int ib_at_ips_by_subnet(uint32_t network, uint32_t netmask, uint32_t *dst_ips, int nips);

/* Forgets a route and its paths, or for NULL the whole cache. Returns the count of paths. */
int ib_at_invalidate_paths(struct ib_at_ib_route *ib_route);

/* Ends a pending request, whose callback then gets -EINTR. Returns 0, or -1 and sets errno. */
int ib_at_cancel(uint64_t req_id);

/* Returns an enum ib_at_op_status, or -EINVAL. The last 65,536 requests that ended are known. */
int ib_at_status(uint64_t req_id);

/*
 * Waits for a callback to be due, runs it on this thread, and returns 0. The callback may
 * make any of these calls. Signals do not end the wait, but pthread_cancel() does.
 */
int ib_at_callback_get(void);

/* The same, but fails with ETIMEDOUT after timeout_ms, unless that is negative. */
int ib_at_callback_get_timed(int timeout_ms);

/* A descriptor that is readable while a callback is due. Only poll it. */
int ib_at_get_fd(void);

#ifdef __cplusplus
}
#endif

#endif /* INFINIBAND_AT_H */
