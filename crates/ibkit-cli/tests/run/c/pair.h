/* Two RC queue pairs that are connected to each other, on either link. */
#include "check.h"

#include <infiniband/verbs.h>
#include <time.h>

#define LEN 8192
#define REMOTE (IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC)
#define ALL_ACCESS (IBV_ACCESS_LOCAL_WRITE | REMOTE)

struct end {
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_cq *cq;
	struct ibv_qp *qp;
	struct ibv_mr *mr;
	char *bytes;
	/* What `connect_ends` gives the queue pair. */
	uint8_t reads_out, reads_in, rnr_retry;
};

static inline int64_t now_ns(clockid_t clock)
{
	struct timespec time;

	CHECK(!clock_gettime(clock, &time));
	return time.tv_sec * 1000000000LL + time.tv_nsec;
}

#define AWAIT(condition)                                                                    \
	for (int64_t start = now_ns(CLOCK_MONOTONIC); !(condition); usleep(100))            \
		CHECK(#condition && now_ns(CLOCK_MONOTONIC) - start < PATIENCE_MS * 1000000LL)

/* It has no queue pair yet. */
static inline struct end open_end(int device)
{
	struct end end = { .reads_out = 4, .reads_in = 4, .rnr_retry = 7 };
	int count;
	struct ibv_device **devices = ibv_get_device_list(&count);

	CHECK(devices && device < count && (end.context = ibv_open_device(devices[device])));
	CHECK((end.pd = ibv_alloc_pd(end.context)) && (end.bytes = aligned_alloc(4096, LEN)));
	CHECK(end.cq = ibv_create_cq(end.context, 64, NULL, NULL, 0));
	CHECK(end.mr = ibv_reg_mr(end.pd, memset(end.bytes, 0, LEN), LEN, ALL_ACCESS));
	return end;
}

static inline struct ibv_qp_init_attr_ex shape_of(struct end *end)
{
	return (struct ibv_qp_init_attr_ex){
		.send_cq = end->cq, .recv_cq = end->cq, .cap = { 16, 16, 2, 2, 64 },
		.qp_type = IBV_QPT_RC, .comp_mask = IBV_QP_INIT_ATTR_PD, .pd = end->pd,
	};
}

static inline void connect_to(struct end *end, struct end *peer)
{
	struct ibv_port_attr port;
	struct ibv_qp_attr attr = {
		.qp_state = IBV_QPS_INIT, .port_num = 1, .qp_access_flags = REMOTE,
		.path_mtu = IBV_MTU_1024, .dest_qp_num = peer->qp->qp_num, .min_rnr_timer = 1,
		.max_dest_rd_atomic = end->reads_in, .max_rd_atomic = end->reads_out,
		.timeout = 14, .retry_cnt = 2, .rnr_retry = end->rnr_retry,
		.ah_attr = { .port_num = 1, .grh.hop_limit = 1 },
	};

	CHECK(!ibv_query_port(peer->context, 1, &port));
	CHECK(!ibv_query_gid(peer->context, 1, 0, &attr.ah_attr.grh.dgid));
	attr.ah_attr.dlid = port.lid;
	attr.ah_attr.is_global = port.link_layer == IBV_LINK_LAYER_ETHERNET;
	CHECK(!ibv_modify_qp(end->qp, &attr,
			     IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
	attr.qp_state = IBV_QPS_RTR;
	CHECK(!ibv_modify_qp(end->qp, &attr,
			     IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
				     IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER));
	attr.qp_state = IBV_QPS_RTS;
	CHECK(!ibv_modify_qp(end->qp, &attr,
			     IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
				     IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC));
}

/* An end that has no queue pair is given an ordinary one. */
static inline void connect_ends(struct end *a, struct end *b)
{
	for (struct end **end = (struct end *[]){ a, b, NULL }; *end; end++) {
		struct ibv_qp_init_attr_ex shape = shape_of(*end);

		CHECK((*end)->qp || ((*end)->qp = ibv_create_qp_ex((*end)->context, &shape)));
	}
	connect_to(a, b);
	connect_to(b, a);
}

/* For a connection that has failed. */
static inline void reconnect(struct end *a, struct end *b)
{
	CHECK(!ibv_destroy_qp(a->qp) && !ibv_destroy_qp(b->qp));
	a->qp = b->qp = NULL;
	connect_ends(a, b);
}

static inline struct ibv_sge part(struct end *end, size_t offset, uint32_t len)
{
	return (struct ibv_sge){ (uintptr_t)end->bytes + offset, len, end->mr->lkey };
}

static inline void receive(struct end *end, size_t offset, uint32_t len)
{
	struct ibv_sge sge = part(end, offset, len);
	struct ibv_recv_wr request = { .sg_list = &sge, .num_sge = 1 }, *bad;

	CHECK(!ibv_post_recv(end->qp, &request, &bad));
}

static inline struct ibv_wc completion(struct end *end, enum ibv_wc_status status)
{
	struct ibv_wc wc;

	AWAIT(ibv_poll_cq(end->cq, 1, &wc));
	if (wc.status != status)
		fprintf(stderr, "%s, not %s\n", ibv_wc_status_str(wc.status), ibv_wc_status_str(status));
	CHECK(wc.status == status);
	return wc;
}

/* Posts it as a signalled request, and waits for it to end with `status`. */
static inline struct ibv_wc perform(struct end *end, struct ibv_send_wr request,
				    enum ibv_wc_status status)
{
	struct ibv_send_wr *bad;

	request.send_flags |= IBV_SEND_SIGNALED;
	CHECK(!ibv_post_send(end->qp, &request, &bad));
	return completion(end, status);
}

#define SEND(sge) ((struct ibv_send_wr){ .opcode = IBV_WR_SEND, .sg_list = (struct ibv_sge[]){ sge }, .num_sge = 1 })
#define RDMA(verb, sge, address, key)                                                       \
	((struct ibv_send_wr){ .opcode = IBV_WR_RDMA_##verb, .sg_list = (struct ibv_sge[]){ sge }, \
			       .num_sge = 1, .wr.rdma = { (uintptr_t)(address), key } })
