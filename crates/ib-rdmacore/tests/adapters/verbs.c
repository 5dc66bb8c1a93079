/*
 * A libibverbs.so.1 for adapters that are not at hand, and with -DLIBMLX5 a libmlx5.so.1 for it.
 *
 * Each queue pair is connected to itself, and carries out a request as it is posted. Each adapter
 * has the ways of its driver that are marked with its name below, as rdma-core 65 and Linux 6.12
 * have them. A context is for one thread.
 */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <unistd.h>

#include <infiniband/mlx5dv.h>

#undef ibv_query_port
#undef ibv_reg_mr

enum { DEPTH = 256, REGIONS = 64 };

struct receive {
	uint64_t id;
	struct ibv_sge sge;
};

struct qp {
	struct ibv_qp base;
	int scatters_to_cqe;
	struct receive receives[DEPTH];
	unsigned int head, tail;
};

#ifdef LIBMLX5

struct ibv_qp *mlx5dv_create_qp(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr,
				struct mlx5dv_qp_init_attr *own)
{
	struct qp *qp;

	if (attr->comp_mask != IBV_QP_INIT_ATTR_PD || attr->pd->context != context ||
	    own->comp_mask & ~MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS) {
		errno = EINVAL;
		return NULL;
	}
	qp = (struct qp *)ibv_create_qp(attr->pd, (struct ibv_qp_init_attr *)attr);
	if (qp && own->comp_mask && own->create_flags == MLX5DV_QP_CREATE_DISABLE_SCATTER_TO_CQE)
		qp->scatters_to_cqe = 0;
	return (struct ibv_qp *)qp;
}

#else

static struct ibv_device devices[] = {
	{ .name = "bnxt_re", .dev_name = "uverbs0" }, { .name = "erdma", .dev_name = "uverbs1" },
	{ .name = "irdma", .dev_name = "uverbs2" },   { .name = "mana", .dev_name = "uverbs3" },
	{ .name = "mlx5", .dev_name = "uverbs4" },
};

struct mr {
	struct ibv_mr base;
	uint64_t iova;
	unsigned int access;
};

struct context {
	struct ibv_context base;
	/* By key. */
	struct mr *regions[REGIONS];
	rlim_t pinned;
};

struct cq {
	struct ibv_cq base;
	struct ibv_wc wcs[DEPTH];
	unsigned int head, tail, room;
};

static int is(struct ibv_context *context, const char *name)
{
	return !strcmp(context->device->name, name);
}

static void *fail(int error)
{
	errno = error;
	return NULL;
}

/* mlx5: the kernel pins a queue and its doorbell record with ib_umem_get. */
static int pin(struct ibv_context *context, size_t size)
{
	rlim_t *pinned = &((struct context *)context)->pinned;
	struct rlimit limit;

	getrlimit(RLIMIT_MEMLOCK, &limit);
	if (is(context, "mlx5") && *pinned + size + 4096 > limit.rlim_cur)
		return 0;
	*pinned += size + 4096;
	return 1;
}

/* Where the bytes lie, if the key opens them with `access`. */
static char *reach(struct ibv_context *context, uint32_t key, uint64_t addr, uint32_t length,
		   unsigned int access)
{
	struct mr *mr = key < REGIONS ? ((struct context *)context)->regions[key] : NULL;

	if (!length)
		return "";
	if (!mr || access & ~mr->access || addr < mr->iova ||
	    addr - mr->iova + length > mr->base.length)
		return NULL;
	return (char *)mr->base.addr + (addr - mr->iova);
}

static void complete(struct ibv_cq *base, struct ibv_wc wc)
{
	struct cq *cq = (struct cq *)base;

	if (cq->head - cq->tail == cq->room)
		abort();
	cq->wcs[cq->head++ % DEPTH] = wc;
}

static int poll_cq(struct ibv_cq *base, int room, struct ibv_wc *wcs)
{
	struct cq *cq = (struct cq *)base;
	int count = 0;

	while (count < room && cq->tail != cq->head)
		wcs[count++] = cq->wcs[cq->tail++ % DEPTH];
	return count;
}

static int post_recv(struct ibv_qp *base, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
	struct qp *qp = (struct qp *)base;

	for (; wr; wr = wr->next) {
		struct receive receive = { wr->wr_id };

		/* So that a test can have a list refused part of the way through, as any driver may. */
		if (wr->num_sge && wr->sg_list->length == 13) {
			*bad = wr;
			return EINVAL;
		}
		/* irdma: irdma_uk_post_receive copies the first entry whatever the count. */
		if (wr->num_sge || is(base->context, "irdma"))
			receive.sge = wr->sg_list[0];
		qp->receives[qp->head++ % DEPTH] = receive;
	}
	return 0;
}

static enum ibv_wc_status deliver(struct qp *qp, const char *message, uint32_t length)
{
	struct receive receive = qp->receives[qp->tail++ % DEPTH];
	char *to = reach(qp->base.context, receive.sge.lkey, receive.sge.addr, length,
			 IBV_ACCESS_LOCAL_WRITE);
	struct ibv_wc wc = { .wr_id = receive.id, .opcode = IBV_WC_RECV, .byte_len = length };

	/* mlx5: copy_to_scat follows the entry's address. */
	if (qp->scatters_to_cqe && length <= 32)
		to = (char *)(uintptr_t)receive.sge.addr;
	if (length > receive.sge.length || !to)
		wc.status = IBV_WC_LOC_LEN_ERR;
	else if (length)
		memcpy(to, message, length);
	complete(qp->base.recv_cq, wc);
	return wc.status ? IBV_WC_REM_INV_REQ_ERR : IBV_WC_SUCCESS;
}

static int post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad)
{
	struct ibv_context *context = qp->context;
	int irdma = is(context, "irdma"), erdma = is(context, "erdma");

	for (; wr; wr = wr->next) {
		int reads = wr->opcode == IBV_WR_RDMA_READ, sends = wr->opcode == IBV_WR_SEND;
		struct ibv_wc wc = { .wr_id = wr->wr_id };
		unsigned int access = reads ? IBV_ACCESS_LOCAL_WRITE : 0;
		struct ibv_sge sge = {};
		char *local, *remote;

		if (!reads && !sends && wr->opcode != IBV_WR_RDMA_WRITE) {
			*bad = wr;
			return EINVAL;
		}
		/*
		 * irdma: irdma_uk_rdma_write and irdma_uk_rdma_read copy the first entry whatever the
		 * count. erdma: so does a read in erdma_push_one_sqe, and it ignores the others.
		 */
		if (wr->num_sge || (irdma && !sends) || (erdma && reads))
			sge = wr->sg_list[0];
		/* irdma, erdma: an RNIC places a read response as it does a write. */
		if (reads && (irdma || erdma))
			access |= IBV_ACCESS_REMOTE_WRITE;
		local = reach(context, sge.lkey, sge.addr, sge.length, access);
		remote = reach(context, wr->wr.rdma.rkey, wr->wr.rdma.remote_addr, sge.length,
			       reads ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_REMOTE_WRITE);
		if (!local)
			wc.status = IBV_WC_LOC_PROT_ERR;
		else if (sends)
			wc.status = deliver((struct qp *)qp, local, sge.length);
		else if (!remote)
			wc.status = IBV_WC_REM_ACCESS_ERR;
		else if (sge.length)
			memcpy(reads ? local : remote, reads ? remote : local, sge.length);
		if (wc.status || wr->send_flags & IBV_SEND_SIGNALED)
			complete(qp->send_cq, wc);
	}
	return 0;
}

struct ibv_device **ibv_get_device_list(int *count)
{
	struct ibv_device **list = calloc(sizeof(devices) / sizeof(*devices) + 1, sizeof(*list));

	for (*count = 0; *count < sizeof(devices) / sizeof(*devices); ++*count)
		list[*count] = &devices[*count];
	return list;
}

int ibv_fork_init(void)
{
	return 0;
}

void ibv_free_device_list(struct ibv_device **list)
{
	free(list);
}

struct ibv_context *ibv_open_device(struct ibv_device *device)
{
	struct ibv_context *context = calloc(1, sizeof(struct context));
	void *never = abort;

	*context = (struct ibv_context){ .device = device, .cmd_fd = -1, .async_fd = eventfd(0, 0),
					 .num_comp_vectors = 1 };
	context->ops = (struct ibv_context_ops){
		.poll_cq = poll_cq, .post_send = post_send, .post_recv = post_recv,
		.alloc_mw = never, .bind_mw = never, .dealloc_mw = never, .req_notify_cq = never,
		.post_srq_recv = never,
	};
	return context;
}

int ibv_close_device(struct ibv_context *context)
{
	close(context->async_fd);
	free(context);
	return 0;
}

int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *attr)
{
	*attr = (struct ibv_device_attr){
		.phys_port_cnt = 1, .max_qp_wr = DEPTH, .max_cqe = DEPTH, .max_sge = 2,
		/* erdma: ERDMA_MAX_SGE_RD. */
		.max_sge_rd = is(context, "erdma") ? 1 : 2,
		.atomic_cap = is(context, "mana") ? IBV_ATOMIC_NONE : IBV_ATOMIC_HCA,
	};
	return 0;
}

int ibv_query_port(struct ibv_context *context, uint8_t port, struct _compat_ibv_port_attr *attr)
{
	((struct ibv_port_attr *)attr)->max_msg_sz = 1 << 30;
	return 0;
}

struct ibv_pd *ibv_alloc_pd(struct ibv_context *context)
{
	struct ibv_pd *pd = calloc(1, sizeof(*pd));

	pd->context = context;
	return pd;
}

struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova,
				unsigned int access)
{
	struct mr **regions = ((struct context *)pd->context)->regions;
	uint32_t key = 1;

	/* mana: VALID_MR_FLAGS. And any adapter that pins: ib_umem_get takes no empty range. */
	if (!length || (is(pd->context, "mana") && access & IBV_ACCESS_REMOTE_ATOMIC))
		return fail(EINVAL);
	while (regions[key])
		if (++key == REGIONS)
			return fail(ENOMEM);
	regions[key] = malloc(sizeof(struct mr));
	*regions[key] = (struct mr){ { pd->context, pd, addr, length, 0, key, key }, iova, access };
	return &regions[key]->base;
}

int ibv_dereg_mr(struct ibv_mr *mr)
{
	((struct context *)mr->context)->regions[mr->lkey] = NULL;
	free(mr);
	return 0;
}

int ibv_resize_cq(struct ibv_cq *cq, int entries)
{
	if (!pin(cq->context, 64 * entries))
		return ENOMEM;
	((struct cq *)cq)->room = entries;
	/* bnxt_re: it asks the kernel for twice the entries, so that it can free them late. */
	cq->cqe = is(cq->context, "bnxt_re") ? 2 * entries : entries;
	return 0;
}

struct ibv_cq *ibv_create_cq(struct ibv_context *context, int entries, void *cq_context,
			     struct ibv_comp_channel *channel, int vector)
{
	struct ibv_cq *cq = calloc(1, sizeof(struct cq));

	cq->context = context;
	if (!ibv_resize_cq(cq, entries))
		return cq;
	free(cq);
	return fail(ENOMEM);
}

struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *attr)
{
	struct qp *qp;

	if (!pin(pd->context, 64 * attr->cap.max_send_wr + 16 * attr->cap.max_recv_wr))
		return fail(ENOMEM);
	qp = calloc(1, sizeof(*qp));
	qp->base = (struct ibv_qp){ pd->context, NULL, pd, attr->send_cq, attr->recv_cq };
	qp->scatters_to_cqe = is(pd->context, "mlx5");
	attr->cap.max_send_sge = 2;
	return &qp->base;
}

int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask)
{
	qp->state = attr->qp_state;
	return 0;
}

int ibv_query_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask,
		 struct ibv_qp_init_attr *init)
{
	attr->qp_state = qp->state;
	return 0;
}

#define DESTROYS(name, type) int name(struct type *object) { free(object); return 0; }
DESTROYS(ibv_dealloc_pd, ibv_pd)
DESTROYS(ibv_destroy_cq, ibv_cq)
DESTROYS(ibv_destroy_qp, ibv_qp)

/* The header declares these with other types, so the symbols are named apart from it. */
#define NEVER(name) void never_##name(void) __asm__(#name); void never_##name(void) { abort(); }
NEVER(ibv_create_comp_channel) NEVER(ibv_destroy_comp_channel) NEVER(ibv_get_async_event)
NEVER(ibv_ack_async_event) NEVER(ibv_reg_mr) NEVER(ibv_create_ah) NEVER(ibv_destroy_ah)
NEVER(ibv_get_cq_event) NEVER(ibv_ack_cq_events) NEVER(ibv_attach_mcast) NEVER(ibv_detach_mcast)
NEVER(ibv_create_srq) NEVER(ibv_modify_srq) NEVER(ibv_query_srq) NEVER(ibv_destroy_srq)

#endif
