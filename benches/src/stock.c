/* A C program's calls to the stock ipath provider, over rings that the caller has mapped. */

#include <infiniband/verbs.h>
#include <pthread.h>
#include <sched.h>
#include <stdbool.h>
#include <stdlib.h>

#define PASTE(a, b) a##b
#define PREFIXED(prefix, name) PASTE(prefix, name)
#define PROVIDER(name) PREFIXED(PREFIX, name)

int PROVIDER(ipath_poll_cq)(struct ibv_cq *, int, struct ibv_wc *);
int PROVIDER(ipath_post_recv)(struct ibv_qp *, struct ibv_recv_wr *, struct ibv_recv_wr **);
int PROVIDER(ipath_post_srq_recv)(struct ibv_srq *, struct ibv_recv_wr *, struct ibv_recv_wr **);
int PROVIDER(ibv_cmd_post_send)(struct ibv_qp *, struct ibv_send_wr *, struct ibv_send_wr **);

enum { MAX_POLL = 64, MAX_BATCH = 16, PATIENCE = 4096 };

/* Laid out as the provider's struct ipath_rq. */
struct rq {
	void *ring;
	pthread_spinlock_t lock;
	uint32_t slots;
	uint32_t max_sge;
};

/* Laid out as its struct ipath_qp. */
struct qp {
	struct ibv_qp public;
	struct rq rq;
};

/* Where one request goes. */
struct pick {
	uint16_t qp;
	bool is_send;
};

struct stock {
	struct ibv_context context;
	/* Laid out as the provider's struct ipath_cq. */
	struct {
		struct ibv_cq public;
		void *ring;
		pthread_spinlock_t lock;
	} cq;
	struct qp *qps;
	/* Laid out as its struct ipath_srq. */
	struct {
		struct ibv_srq public;
		struct rq rq;
	} srq;
	uint32_t depth;
	uint32_t sges;
	struct ibv_sge *lists;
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

/* `lists` holds `sges` entries for each of a round's `depth` requests. */
struct stock *stock_open(void *cq_ring, uint32_t depth, void **rq_rings, uint32_t queues,
			 uint32_t queue_depth, uint32_t sges, struct ibv_sge *lists,
			 void (*write)(const void *, size_t))
{
	struct stock *stock = calloc(1, sizeof(*stock));

	if (!stock || !(stock->qps = calloc(queues, sizeof(*stock->qps))))
		abort();
	__atomic_store_n(&write_command, write, __ATOMIC_RELAXED);
	stock->depth = depth;
	stock->sges = sges;
	stock->lists = lists;
	stock->context.ops.poll_cq = PROVIDER(ipath_poll_cq);
	stock->context.ops.post_recv = PROVIDER(ipath_post_recv);
	stock->context.ops.post_srq_recv = PROVIDER(ipath_post_srq_recv);
	stock->context.ops.post_send = PROVIDER(ibv_cmd_post_send);

	stock->cq.public.context = &stock->context;
	stock->cq.public.cqe = depth;
	stock->cq.ring = cq_ring;
	pthread_spin_init(&stock->cq.lock, PTHREAD_PROCESS_PRIVATE);

	for (uint32_t n = 0; n < queues; n++) {
		struct qp *qp = &stock->qps[n];

		qp->public.context = &stock->context;
		qp->public.qp_type = IBV_QPT_RC;
		qp->rq = (struct rq){ .ring = rq_rings[n], .slots = queue_depth + 1, .max_sge = sges };
		pthread_spin_init(&qp->rq.lock, PTHREAD_PROCESS_PRIVATE);
	}
	stock->srq.public.context = &stock->context;
	stock->srq.rq = stock->qps->rq;
	return stock;
}

void stock_close(struct stock *stock)
{
	free(stock->qps);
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

/* Builds the list of `batch` receives from the round's `first`th. */
static inline struct ibv_recv_wr *receives(struct stock *stock, struct ibv_recv_wr *list,
					   uint32_t first, uint32_t batch)
{
	for (uint32_t n = 0, sges = stock->sges; n < batch; n++)
		list[n] = (struct ibv_recv_wr){ first + n, &list[n + 1], &stock->lists[(first + n) * sges], sges };
	list[batch - 1].next = NULL;
	return list;
}

void stock_post(struct stock *stock, uint32_t batch, const struct pick *picks)
{
	struct ibv_recv_wr list[MAX_BATCH], *refused;
	uint32_t depth = stock->depth;

	if (batch > MAX_BATCH)
		abort();
	/* A program that posts singly has no loop to build a list. */
	for (uint32_t n = 0; n < depth && batch == 1; n++)
		if (ibv_post_recv(&stock->qps[picks[n].qp].public, receives(stock, list, n, 1), &refused))
			abort();
	for (uint32_t n = 0; n < depth && batch > 1; n += batch)
		if (ibv_post_recv(&stock->qps->public, receives(stock, list, n, batch), &refused))
			abort();
}

void stock_post_srq(struct stock *stock, uint32_t batch)
{
	struct ibv_recv_wr list[MAX_BATCH], *refused;
	uint32_t depth = stock->depth;

	if (batch > MAX_BATCH)
		abort();
	for (uint32_t n = 0; n < depth && batch == 1; n++)
		if (ibv_post_srq_recv(&stock->srq.public, receives(stock, list, n, 1), &refused))
			abort();
	for (uint32_t n = 0; n < depth && batch > 1; n += batch)
		if (ibv_post_srq_recv(&stock->srq.public, receives(stock, list, n, batch), &refused))
			abort();
}

void stock_post_send(struct stock *stock, uint32_t batch)
{
	/* It is cleared once, and then only the members that a send uses are set. */
	struct ibv_send_wr list[MAX_BATCH] = { 0 }, *refused;

	if (batch > MAX_BATCH)
		abort();
	for (uint32_t first = 0, depth = stock->depth; first < depth; first += batch) {
		for (uint32_t n = 0; n < batch; n++) {
			list[n].wr_id = first + n;
			list[n].next = &list[n + 1];
			list[n].sg_list = &stock->lists[first + n];
			list[n].num_sge = 1;
			list[n].opcode = IBV_WR_SEND;
			list[n].send_flags = IBV_SEND_SIGNALED;
		}
		list[batch - 1].next = NULL;
		if (ibv_post_send(&stock->qps->public, list, &refused))
			abort();
	}
}

/* Every request has been posted once. Returns the sum of the fields read. */
uint64_t stock_stream(struct stock *stock, uint32_t total, uint32_t max)
{
	struct ibv_recv_wr again[MAX_POLL], *refused;
	struct ibv_wc wcs[MAX_POLL];
	uint32_t unposted = total - stock->depth, idle = 0;
	uint64_t sum = 0;

	if (max > MAX_POLL)
		abort();
	while (total) {
		int count = ibv_poll_cq(&stock->cq.public, max, wcs);
		uint32_t posts = (uint32_t)count < unposted ? (uint32_t)count : unposted;

		if (count < 0)
			abort();
		for (int n = 0; n < count; n++) {
			sum += wcs[n].wr_id + wcs[n].status + wcs[n].byte_len;
			again[n] = (struct ibv_recv_wr){ wcs[n].wr_id, &again[n + 1], &stock->lists[wcs[n].wr_id], 1 };
		}
		if (posts) {
			again[posts - 1].next = NULL;
			if (ibv_post_recv(&stock->qps->public, again, &refused))
				abort();
		}
		total -= count;
		unposted -= posts;
		idle = count ? 0 : idle + 1;
		if (idle >= PATIENCE)
			sched_yield();
	}
	return sum;
}
