/* A C program's posts and polls. Each loop is compiled for the constants that a program would write. */

#include <sched.h>

#include "stock.h"

#define INLINED static inline __attribute__((always_inline))

enum { MAX_POLL = 64, MAX_BATCH = 16, PATIENCE = 4096, SIGNAL_EVERY = 16 };

void stock_close(struct stock *stock)
{
	stock->close(stock);
}

/* As Kind::has_length. */
INLINED bool has_length(enum kind kind, uint64_t id)
{
	return kind == RECEIVES || (kind == MIXED && id % 2 == 0);
}

/* As Kind::ended_by. */
INLINED uint64_t ended_by(enum kind kind, uint64_t id)
{
	uint64_t sum = id;

	for (int n = 1; kind == UNSIGNALLED && n < SIGNAL_EVERY; n++)
		sum += id - n;
	return sum;
}

INLINED uint64_t poll_cq(struct ibv_cq *cq, enum kind kind, uint32_t calls, uint32_t max)
{
	struct ibv_wc wcs[MAX_POLL];
	uint64_t sum = 0;

	while (calls--) {
		int count = ibv_poll_cq(cq, max, wcs);

		MUST(count >= 0);
		for (struct ibv_wc *wc = wcs; wc < wcs + count; wc++)
			sum += ended_by(kind, wc->wr_id) + wc->status + (has_length(kind, wc->wr_id) ? wc->byte_len : 0);
	}
	return sum;
}

INLINED uint64_t poll_cq_ex(struct ibv_cq_ex *cq, enum kind kind, uint32_t calls, uint32_t max)
{
	struct ibv_poll_cq_attr none = { 0 };
	uint64_t sum = 0;

	while (calls--) {
		uint32_t left = max;
		int error = ibv_start_poll(cq, &none);

		if (error == ENOENT)
			continue;
		do {
			MUST(!error);
			sum += ended_by(kind, cq->wr_id) + cq->status +
			       (has_length(kind, cq->wr_id) ? ibv_wc_read_byte_len(cq) : 0);
		} while (--left && (error = ibv_next_poll(cq)) != ENOENT);
		ibv_end_poll(cq);
	}
	return sum;
}

INLINED uint64_t poll_as(struct stock *stock, enum kind kind, uint32_t calls, uint32_t max)
{
	return stock->cq_ex ? poll_cq_ex(stock->cq_ex, kind, calls, max) : poll_cq(stock->cq, kind, calls, max);
}

/* Returns the sum of the fields read. */
uint64_t stock_poll(struct stock *stock, enum kind kind, uint32_t calls, uint32_t max)
{
	MUST(max <= MAX_POLL);
	switch (kind) {
	case RECEIVES: return poll_as(stock, RECEIVES, calls, max);
	case SENDS: return poll_as(stock, SENDS, calls, max);
	case MIXED: return poll_as(stock, MIXED, calls, max);
	default: return poll_as(stock, UNSIGNALLED, calls, max);
	}
}

/* Says whether there was a completion. */
bool stock_next_id(struct stock *stock, uint64_t *id)
{
	struct ibv_wc wc = { 0 };
	int count = ibv_poll_cq(stock->cq, 1, &wc);

	*id = wc.wr_id;
	return count > 0;
}

/* Posts `batch` receives from the round's `first`th. */
INLINED void post_receives(struct stock *stock, enum queue queue, uint32_t qp, uint32_t first, uint32_t batch)
{
	struct ibv_recv_wr list[MAX_BATCH], *refused;

	for (uint32_t n = 0, sges = stock->shape.sges; n < batch; n++)
		list[n] = (struct ibv_recv_wr){ first + n, &list[n + 1], &stock->shape.lists[(first + n) * sges], sges };
	list[batch - 1].next = NULL;
	MUST(!(queue == SHARED ? ibv_post_srq_recv(stock->srq, list, &refused) :
				 ibv_post_recv(stock->qps[qp], list, &refused)));
}

/* As the Rust function remote. */
#define REMOTE_ADDRESS(id) (0x100000 + 64 * (uint64_t)(id))
#define REMOTE_KEY(id) (0x5600 + (id))

/* The `list` has been cleared once, and only the members that a request uses are set. */
INLINED void post_sends(struct stock *stock, struct ibv_send_wr *list, enum queue queue, uint32_t qp, uint32_t first,
		  uint32_t batch, unsigned flags)
{
	struct ibv_send_wr *refused;

	for (uint32_t n = 0, sges = stock->shape.sges; n < batch; n++) {
		list[n].wr_id = first + n;
		list[n].next = &list[n + 1];
		list[n].sg_list = &stock->shape.lists[(first + n) * sges];
		list[n].num_sge = sges;
		list[n].opcode = queue == WRITE ? IBV_WR_RDMA_WRITE : queue == READ ? IBV_WR_RDMA_READ : IBV_WR_SEND;
		list[n].send_flags = flags | (queue == INLINE ? IBV_SEND_INLINE : 0);
		if (queue == WRITE || queue == READ) {
			list[n].wr.rdma.remote_addr = REMOTE_ADDRESS(first + n);
			list[n].wr.rdma.rkey = REMOTE_KEY(first + n);
		}
	}
	list[batch - 1].next = NULL;
	MUST(!ibv_post_send(stock->qps[qp], list, &refused));
}

INLINED void send_ex(struct stock *stock, enum queue queue, struct ibv_qp_ex *qp, uint32_t first, uint32_t batch)
{
	ibv_wr_start(qp);
	for (uint32_t id = first, sges = stock->shape.sges; id < first + batch; id++) {
		struct ibv_sge *list = &stock->shape.lists[id * sges];

		qp->wr_id = id;
		qp->wr_flags = IBV_SEND_SIGNALED;
		if (queue == WRITE)
			ibv_wr_rdma_write(qp, REMOTE_KEY(id), REMOTE_ADDRESS(id));
		else if (queue == READ)
			ibv_wr_rdma_read(qp, REMOTE_KEY(id), REMOTE_ADDRESS(id));
		else
			ibv_wr_send(qp);
		if (queue == INLINE)
			ibv_wr_set_inline_data(qp, (void *)list->addr, list->length);
		else if (sges == 1)
			ibv_wr_set_sge(qp, list->lkey, list->addr, list->length);
		else
			ibv_wr_set_sge_list(qp, sges, list);
	}
	MUST(!ibv_wr_complete(qp));
}

INLINED void post_round(struct stock *stock, enum queue queue, uint32_t batch, const struct pick *picks)
{
	struct ibv_send_wr list[MAX_BATCH] = { 0 };
	uint32_t depth = stock->shape.depth;

	if (queue == RECEIVE || queue == SHARED)
		for (uint32_t n = 0; n < depth; n += batch)
			post_receives(stock, queue, picks[n].qp, n, batch);
	else if (stock->qps_ex)
		for (uint32_t n = 0; n < depth; n += batch)
			send_ex(stock, queue, stock->qps_ex[picks[n].qp], n, batch);
	else
		for (uint32_t n = 0; n < depth; n += batch)
			post_sends(stock, list, queue, picks[n].qp, n, batch, IBV_SEND_SIGNALED);
}

/* A program that posts singly has no loop to build a list. */
#define POST_TO(queue) \
	case queue: batch == 1 ? post_round(stock, queue, 1, picks) : post_round(stock, queue, batch, picks); break

void stock_post(struct stock *stock, enum queue queue, uint32_t batch, const struct pick *picks)
{
	MUST(batch > 0 && batch <= MAX_BATCH);
	switch (queue) {
		POST_TO(RECEIVE);
		POST_TO(SHARED);
		POST_TO(SEND);
		POST_TO(INLINE);
		POST_TO(WRITE);
		POST_TO(READ);
	}
}

void stock_post_pick(struct stock *stock, uint32_t id, struct pick pick)
{
	struct ibv_send_wr list[1] = { 0 };

	if (pick.is_send)
		post_sends(stock, list, SEND, pick.qp, id, 1, pick.is_signalled ? IBV_SEND_SIGNALED : 0);
	else
		post_receives(stock, RECEIVE, pick.qp, id, 1);
}

/* Every request has been posted once. Returns the sum of the fields read. */
uint64_t stock_stream(struct stock *stock, uint32_t total, uint32_t max)
{
	struct ibv_recv_wr again[MAX_POLL], *refused;
	struct ibv_wc wcs[MAX_POLL];
	uint32_t unposted = total - stock->shape.depth, idle = 0;
	uint64_t sum = 0;

	MUST(max <= MAX_POLL);
	while (total) {
		int count = ibv_poll_cq(stock->cq, max, wcs);
		uint32_t posts = (uint32_t)count < unposted ? (uint32_t)count : unposted;

		MUST(count >= 0);
		for (int n = 0; n < count; n++) {
			sum += wcs[n].wr_id + wcs[n].status + wcs[n].byte_len;
			again[n] = (struct ibv_recv_wr){ wcs[n].wr_id, &again[n + 1], &stock->shape.lists[wcs[n].wr_id], 1 };
		}
		if (posts) {
			again[posts - 1].next = NULL;
			MUST(!ibv_post_recv(stock->qps[0], again, &refused));
		}
		total -= count;
		unposted -= posts;
		idle = count ? 0 : idle + 1;
		if (idle >= PATIENCE)
			sched_yield();
	}
	return sum;
}
