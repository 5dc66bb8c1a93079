/* The stock ipath provider's objects, over rings that the caller has mapped. */

#include <pthread.h>

#include "stock.h"

#define PASTE(a, b) a##b
#define PREFIXED(prefix, name) PASTE(prefix, name)
#define PROVIDER(name) PREFIXED(PREFIX, name)

int PROVIDER(ipath_poll_cq)(struct ibv_cq *, int, struct ibv_wc *);
int PROVIDER(ipath_post_recv)(struct ibv_qp *, struct ibv_recv_wr *, struct ibv_recv_wr **);
int PROVIDER(ipath_post_srq_recv)(struct ibv_srq *, struct ibv_recv_wr *, struct ibv_recv_wr **);
int PROVIDER(ibv_cmd_post_send)(struct ibv_qp *, struct ibv_send_wr *, struct ibv_send_wr **);

/* Laid out as the provider's struct ipath_rq. */
struct rq {
	void *ring;
	pthread_spinlock_t lock;
	uint32_t slots;
	uint32_t max_sge;
};

struct ipath {
	struct stock stock;
	struct ibv_context context;
	/* These are laid out as the provider's struct ipath_cq, ipath_srq and ipath_qp. */
	struct {
		struct ibv_cq public;
		void *ring;
		pthread_spinlock_t lock;
	} cq;
	struct {
		struct ibv_srq public;
		struct rq rq;
	} srq;
	struct qp {
		struct ibv_qp public;
		struct rq rq;
	} qps[];
};

static void (*write_command)(const void *, size_t);

/* The linker puts this in place of the function that fills in the header and makes the system call. */
int PREFIXED(__wrap_, PROVIDER(_execute_cmd_write))(struct ibv_context *context, unsigned int opcode,
						    struct ib_uverbs_cmd_hdr *command, size_t core_size,
						    size_t size, void *response,
						    size_t core_response_size, size_t response_size)
{
	(void)context, (void)core_size, (void)response, (void)core_response_size;
	*command = (struct ib_uverbs_cmd_hdr){ opcode, size / 4, response_size / 4 };
	write_command(command, size);
	return 0;
}

static void close_ipath(struct stock *stock)
{
	free(stock->qps);
	free(stock);
}

struct stock *stock_open_ipath(const struct shape *shape, void *cq_ring, void **rq_rings,
			       void (*write)(const void *, size_t))
{
	struct ipath *it = calloc(1, sizeof(*it) + shape->queues * sizeof(struct qp));
	struct ibv_qp **qps = calloc(shape->queues, sizeof(*qps));

	MUST(it && qps);
	__atomic_store_n(&write_command, write, __ATOMIC_RELAXED);
	it->stock = (struct stock){ *shape, &it->cq.public, qps, &it->srq.public, .close = close_ipath };
	it->context.ops.poll_cq = PROVIDER(ipath_poll_cq);
	it->context.ops.post_recv = PROVIDER(ipath_post_recv);
	it->context.ops.post_srq_recv = PROVIDER(ipath_post_srq_recv);
	it->context.ops.post_send = PROVIDER(ibv_cmd_post_send);

	it->cq.public.context = &it->context;
	it->cq.public.cqe = shape->depth;
	it->cq.ring = cq_ring;
	pthread_spin_init(&it->cq.lock, PTHREAD_PROCESS_PRIVATE);

	for (uint32_t n = 0; n < shape->queues; n++) {
		struct qp *qp = &it->qps[n];

		qps[n] = &qp->public;
		qp->public.context = &it->context;
		qp->public.qp_type = IBV_QPT_RC;
		qp->rq = (struct rq){ rq_rings[n], .slots = shape->queue_depth + 1, .max_sge = shape->sges };
		pthread_spin_init(&qp->rq.lock, PTHREAD_PROCESS_PRIVATE);
	}
	it->srq.public.context = &it->context;
	it->srq.rq = it->qps->rq;
	return &it->stock;
}
