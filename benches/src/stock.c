/* A C program's calls to the stock ipath provider, over rings that the caller has mapped. */

#include <infiniband/verbs.h>
#include <pthread.h>
#include <sched.h>
#include <stdlib.h>

#define PASTE(a, b) a##b
#define PREFIXED(prefix, name) PASTE(prefix, name)
#define PROVIDER(name) PREFIXED(PREFIX, name)

int PROVIDER(ipath_poll_cq)(struct ibv_cq *, int, struct ibv_wc *);
int PROVIDER(ipath_post_recv)(struct ibv_qp *, struct ibv_recv_wr *, struct ibv_recv_wr **);
int PROVIDER(ipath_post_srq_recv)(struct ibv_srq *, struct ibv_recv_wr *, struct ibv_recv_wr **);
int PROVIDER(ibv_cmd_post_send)(struct ibv_qp *, struct ibv_send_wr *, struct ibv_send_wr **);

enum { MAX_POLL = 64, MAX_DEPTH = 256, PATIENCE = 4096 };

/* Laid out as the provider's struct ipath_rq. */
struct rq {
	void *ring;
	pthread_spinlock_t lock;
	uint32_t slots;
	uint32_t max_sge;
};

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
		struct rq rq;
	} qp;
	/* Laid out as its struct ipath_srq. */
	struct {
		struct ibv_srq public;
		struct rq rq;
	} srq;
	uint32_t depth;
	struct ibv_sge *lists;
	struct ibv_recv_wr requests[MAX_DEPTH];
	struct ibv_send_wr sends[MAX_DEPTH];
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

/* `lists` holds `sges` entries for each of `depth` requests, which are linked `batch` at a time. */
struct stock *stock_open(void *cq_ring, void *rq_ring, uint32_t depth, uint32_t batch,
			 uint32_t sges, struct ibv_sge *lists, void (*write)(const void *, size_t))
{
	struct stock *stock = calloc(1, sizeof(*stock));

	if (!stock || depth > MAX_DEPTH || depth % batch)
		abort();
	__atomic_store_n(&write_command, write, __ATOMIC_RELAXED);
	stock->depth = depth;
	stock->lists = lists;
	stock->context.ops.poll_cq = PROVIDER(ipath_poll_cq);
	stock->context.ops.post_recv = PROVIDER(ipath_post_recv);
	stock->context.ops.post_srq_recv = PROVIDER(ipath_post_srq_recv);
	stock->context.ops.post_send = PROVIDER(ibv_cmd_post_send);

	stock->cq.public.context = &stock->context;
	stock->cq.public.cqe = depth;
	stock->cq.ring = cq_ring;
	pthread_spin_init(&stock->cq.lock, PTHREAD_PROCESS_PRIVATE);

	stock->qp.public.context = &stock->context;
	stock->qp.public.qp_type = IBV_QPT_RC;
	stock->srq.public.context = &stock->context;
	stock->srq.rq = stock->qp.rq = (struct rq){ .ring = rq_ring, .slots = depth + 1, .max_sge = sges };
	pthread_spin_init(&stock->qp.rq.lock, PTHREAD_PROCESS_PRIVATE);
	pthread_spin_init(&stock->srq.rq.lock, PTHREAD_PROCESS_PRIVATE);

	for (uint32_t n = 0; n < depth; n++) {
		stock->requests[n] = (struct ibv_recv_wr){
			.wr_id = n,
			.next = (n + 1) % batch ? &stock->requests[n + 1] : NULL,
			.sg_list = &lists[n * sges],
			.num_sge = sges,
		};
		stock->sends[n] = (struct ibv_send_wr){
			.wr_id = n,
			.next = (n + 1) % batch ? &stock->sends[n + 1] : NULL,
			.sg_list = &lists[n * sges],
			.num_sge = sges,
			.opcode = IBV_WR_SEND,
			.send_flags = IBV_SEND_SIGNALED,
		};
	}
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

void stock_post(struct stock *stock, uint32_t batch)
{
	struct ibv_recv_wr *refused;

	for (uint32_t n = 0, depth = stock->depth; n < depth; n += batch)
		if (ibv_post_recv(&stock->qp.public, &stock->requests[n], &refused))
			abort();
}

void stock_post_srq(struct stock *stock, uint32_t batch)
{
	struct ibv_recv_wr *refused;

	for (uint32_t n = 0, depth = stock->depth; n < depth; n += batch)
		if (ibv_post_srq_recv(&stock->srq.public, &stock->requests[n], &refused))
			abort();
}

void stock_post_send(struct stock *stock, uint32_t batch)
{
	struct ibv_send_wr *refused;

	for (uint32_t n = 0, depth = stock->depth; n < depth; n += batch)
		if (ibv_post_send(&stock->qp.public, &stock->sends[n], &refused))
			abort();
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
			if (ibv_post_recv(&stock->qp.public, again, &refused))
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
