/*
 * Preloaded, this makes Soft-RoCE behave as physical adapters do. Each departure is marked with the
 * providers that have it in rdma-core 65. With ADAPTER_FAULT set, the adapter is broken too.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include <infiniband/verbs.h>

enum { RING = 256, INLINE = 44, QKEY = 0x11223344, REMEMBERED = 64 };

static struct ibv_context_ops rxe;
static typeof(ibv_open_device) *real_open_device;
static typeof(ibv_create_cq) *real_create_cq;
static typeof(ibv_create_qp) *real_create_qp;
static typeof(ibv_modify_qp) *real_modify_qp;
static typeof(ibv_query_qp) *real_query_qp;
static typeof(ibv_destroy_qp) *real_destroy_qp;

static uint32_t destroyed[REMEMBERED];
static unsigned int destructions;

static int has_fault(const char *name)
{
	const char *fault = getenv("ADAPTER_FAULT");

	return fault && !strcmp(fault, name);
}

static int is_destroyed(uint32_t qpn)
{
	for (int i = 0; i < REMEMBERED; i++)
		if (destroyed[i] == qpn)
			return 1;
	return 0;
}

static int poll_cq(struct ibv_cq *cq, int most, struct ibv_wc *out)
{
	int count = 0;

	while (count < most && rxe.poll_cq(cq, 1, out + count) == 1) {
		struct ibv_wc *wc = out + count;

		/* mlx5, irdma, bnxt_re: a queue pair takes its completions with it. */
		if (is_destroyed(wc->qp_num))
			continue;
		/* mlx5, bnxt_re: only what fetches data reports a length. */
		if (wc->opcode == IBV_WC_SEND || wc->opcode == IBV_WC_RDMA_WRITE)
			wc->byte_len = 0xdeadbeef;
		/* irdma: a cause that has no code of its own is a fatal error. */
		if (wc->status == IBV_WC_LOC_QP_OP_ERR)
			wc->status = IBV_WC_FATAL_ERR;

		if (has_fault("denial-succeeds") && wc->status == IBV_WC_REM_ACCESS_ERR)
			wc->status = IBV_WC_SUCCESS;
		if (has_fault("short-receive") && wc->opcode == IBV_WC_RECV)
			wc->byte_len--;
		if (has_fault("short-id"))
			wc->wr_id = (uint32_t)wc->wr_id;
		count++;
	}
	return count;
}

static int post_send(struct ibv_qp *qp, struct ibv_send_wr *first, struct ibv_send_wr **bad)
{
	for (struct ibv_send_wr *wr = first; wr; wr = wr->next) {
		/* Fixes literal-qkey. */
		if (qp->qp_type == IBV_QPT_UD && wr->wr.ud.remote_qkey >> 31)
			wr->wr.ud.remote_qkey = QKEY;

		if (has_fault("misplaced-write") && wr->opcode == IBV_WR_RDMA_WRITE)
			wr->wr.rdma.remote_addr++;
	}
	return rxe.post_send(qp, first, bad);
}

static struct ibv_context *open_device(struct ibv_device *device)
{
	struct ibv_context *context = real_open_device(device);

	if (context) {
		rxe = context->ops;
		context->ops.poll_cq = poll_cq;
		context->ops.post_send = post_send;
	}
	return context;
}

static struct ibv_cq *create_cq(struct ibv_context *context, int entries, void *cookie,
				struct ibv_comp_channel *channel, int vector)
{
	/* mlx5, irdma, bnxt_re: a CQ is rounded up. irdma: even one of no entries. */
	return real_create_cq(context, entries < RING ? RING : entries, cookie, channel, vector);
}

static struct ibv_qp *create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *attr)
{
	struct ibv_qp_cap asked = attr->cap;
	struct ibv_qp *qp;

	/* irdma, bnxt_re: there is no UC. */
	if (attr->qp_type == IBV_QPT_UC) {
		errno = EOPNOTSUPP;
		return NULL;
	}
	/* mlx5: whatever a WQE has left over is inline data. */
	if (attr->cap.max_inline_data < INLINE)
		attr->cap.max_inline_data = INLINE;
	/* irdma: a ring is far larger than a small queue, and takes more than it reports. */
	if (asked.max_send_wr < RING / 2)
		attr->cap.max_send_wr = RING / 2;
	if (asked.max_recv_wr < RING / 2)
		attr->cap.max_recv_wr = RING / 2;
	qp = real_create_qp(pd, attr);
	if (qp && asked.max_send_wr < RING / 2)
		attr->cap.max_send_wr = RING / 2;

	if (has_fault("small-queue"))
		attr->cap.max_recv_wr = asked.max_recv_wr / 2;
	return qp;
}

static int modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *given, int mask)
{
	struct ibv_qp_attr attr = *given;
	struct ibv_wc wc;

	/* mlx5: there is no move from RTS to SQD. */
	if (mask & IBV_QP_STATE && attr.qp_state == IBV_QPS_SQD)
		return EINVAL;
	/* mlx5, bnxt_re: RESET empties the CQ. */
	if (mask & IBV_QP_STATE && attr.qp_state == IBV_QPS_RESET)
		while (rxe.poll_cq(qp->recv_cq, 1, &wc) == 1)
			;
	/* irdma: reads and writes are always on. */
	attr.qp_access_flags |= IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE;
	/* Fixes seven-retries-are-endless and rnr-wait-uses-retries. */
	if (attr.retry_cnt == 7)
		attr.retry_cnt = 6;
	if (attr.rnr_retry == 7 && attr.timeout < 19)
		attr.timeout = 19;
	return real_modify_qp(qp, &attr, mask);
}

static int query_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask,
		    struct ibv_qp_init_attr *init)
{
	int error = real_query_qp(qp, attr, mask, init);

	/* irdma: the timers are not reported. */
	attr->timeout = attr->min_rnr_timer = 0;
	return error;
}

static int destroy_qp(struct ibv_qp *qp)
{
	destroyed[destructions++ % REMEMBERED] = qp->qp_num;
	return real_destroy_qp(qp);
}

void *dlvsym(void *library, const char *name, const char *version)
{
	typeof(dlvsym) *real_dlvsym = dlsym(RTLD_NEXT, "dlvsym");
	void *found = real_dlvsym(library, name, version);

#define WRAP(verb)                                 \
	if (found && !strcmp(name, "ibv_" #verb)) { \
		real_##verb = found;               \
		return verb;                       \
	}
	WRAP(open_device)
	WRAP(create_cq)
	WRAP(create_qp)
	WRAP(modify_qp)
	WRAP(query_qp)
	WRAP(destroy_qp)
	return found;
}
