/* A C program that moves a list of pages, with as few doorbells and completions as ib-transfer has. */

#include "stock.h"

enum { BATCH = 64 };

struct page {
	struct ibv_sge local, remote;
};

static inline __attribute__((always_inline)) void post(struct stock *stock, bool is_read, struct page *page,
						       uint32_t count)
{
	static struct ibv_send_wr list[BATCH];
	struct ibv_send_wr *refused;

	if (stock->qps_ex) {
		struct ibv_qp_ex *qp = stock->qps_ex[0];

		ibv_wr_start(qp);
		for (; count--; page++) {
			qp->wr_flags = count ? 0 : IBV_SEND_SIGNALED;
			(is_read ? ibv_wr_rdma_read : ibv_wr_rdma_write)(qp, page->remote.lkey, page->remote.addr);
			ibv_wr_set_sge(qp, page->local.lkey, page->local.addr, page->local.length);
		}
		MUST(!ibv_wr_complete(qp));
		return;
	}
	for (struct ibv_send_wr *wr = list; count--; wr++, page++) {
		wr->next = count ? wr + 1 : NULL;
		wr->sg_list = &page->local;
		wr->num_sge = 1;
		wr->opcode = is_read ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE;
		wr->send_flags = count ? 0 : IBV_SEND_SIGNALED;
		wr->wr.rdma.remote_addr = page->remote.addr;
		wr->wr.rdma.rkey = page->remote.lkey;
	}
	MUST(!ibv_post_send(stock->qps[0], list, &refused));
}

void stock_post_pages(struct stock *stock, bool is_read, struct page *pages, uint32_t count)
{
	for (uint32_t n = 0; n < count; n += BATCH) {
		uint32_t batch = count - n < BATCH ? count - n : BATCH;

		is_read ? post(stock, true, pages + n, batch) : post(stock, false, pages + n, batch);
	}
}
