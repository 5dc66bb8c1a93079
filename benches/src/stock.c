/* A C program's calls to the stock ipath provider, over rings that the caller has mapped. */

#include <infiniband/verbs.h>
#include <pthread.h>
#include <stdlib.h>

#define PASTE(a, b) a##b
#define PREFIXED(prefix, name) PASTE(prefix, name)
#define PROVIDER(name) PREFIXED(PREFIX, name)

int PROVIDER(ipath_poll_cq)(struct ibv_cq *, int, struct ibv_wc *);
int PROVIDER(ipath_post_recv)(struct ibv_qp *, struct ibv_recv_wr *, struct ibv_recv_wr **);

enum { MAX_POLL = 64 };

struct stock {
	struct ibv_context context;
	/* Laid out as the provider's struct ipath_cq. */
	struct {
		struct ibv_cq public;
		void *ring;
		pthread_spinlock_t lock;
	} cq;
	/* Laid out as its struct ipath_qp. */
	struct {
		struct ibv_qp public;
		void *ring;
		pthread_spinlock_t lock;
		uint32_t slots;
		uint32_t max_sge;
	} qp;
	struct ibv_recv_wr requests[];
};

/* `lists` holds `sges` entries for each of `depth` requests, which are linked `batch` at a time. */
struct stock *stock_open(void *cq_ring, void *rq_ring, uint32_t depth, uint32_t batch,
			 uint32_t sges, struct ibv_sge *lists)
{
	struct stock *stock = calloc(1, sizeof(*stock) + depth * sizeof(*stock->requests));

	if (!stock)
		abort();
	stock->context.ops.poll_cq = PROVIDER(ipath_poll_cq);
	stock->context.ops.post_recv = PROVIDER(ipath_post_recv);

	stock->cq.public.context = &stock->context;
	stock->cq.public.cqe = depth;
	stock->cq.ring = cq_ring;
	pthread_spin_init(&stock->cq.lock, PTHREAD_PROCESS_PRIVATE);

	stock->qp.public.context = &stock->context;
	stock->qp.ring = rq_ring;
	stock->qp.slots = depth + 1;
	stock->qp.max_sge = sges;
	pthread_spin_init(&stock->qp.lock, PTHREAD_PROCESS_PRIVATE);

	for (uint32_t n = 0; n < depth; n++)
		stock->requests[n] = (struct ibv_recv_wr){
			.wr_id = n,
			.next = (n + 1) % batch ? &stock->requests[n + 1] : NULL,
			.sg_list = &lists[n * sges],
			.num_sge = sges,
		};
	return stock;
}

void stock_close(struct stock *stock)
{
	free(stock);
}

/* Returns the sum of the fields read. */
uint64_t stock_poll(struct stock *stock, uint32_t calls, uint32_t max)
{
	struct ibv_wc wcs[MAX_POLL];
	uint64_t sum = 0;

	if (max > MAX_POLL)
		abort();
	while (calls--) {
		int count = ibv_poll_cq(&stock->cq.public, max, wcs);

		if (count < 0)
			abort();
		for (int n = 0; n < count; n++)
			sum += wcs[n].wr_id + wcs[n].status + wcs[n].byte_len;
	}
	return sum;
}

void stock_post(struct stock *stock, uint32_t calls, uint32_t batch)
{
	struct ibv_recv_wr *refused;

	for (uint32_t n = 0; n < calls; n++)
		if (ibv_post_recv(&stock->qp.public, &stock->requests[n * batch], &refused))
			abort();
}
