/* The C code that the tests share objects with. */

#include <fcntl.h>
#include <infiniband/verbs.h>
#include <stdlib.h>

#define CHECK(holds) ((holds) ? (void)0 : abort())

struct ibv_context *open_context(void)
{
	struct ibv_device **list = ibv_get_device_list(NULL);
	CHECK(list && list[0]);
	struct ibv_context *context = ibv_open_device(list[0]);
	ibv_free_device_list(list);
	return context;
}

int close_context(struct ibv_context *context) { return ibv_close_device(context); }
struct ibv_pd *alloc_pd(struct ibv_context *context) { return ibv_alloc_pd(context); }
int dealloc_pd(struct ibv_pd *pd) { return ibv_dealloc_pd(pd); }
int dereg_mr(struct ibv_mr *mr) { return ibv_dereg_mr(mr); }
uint32_t rkey_of(struct ibv_mr *mr) { return mr->rkey; }
int blocks(struct ibv_context *context) { return !(fcntl(context->async_fd, F_GETFL) & O_NONBLOCK); }

struct ibv_mr *reg_mr(struct ibv_pd *pd, void *address, size_t length)
{
	return ibv_reg_mr(pd, address, length, IBV_ACCESS_LOCAL_WRITE);
}

/* Another copy of the library has its own entry for the same device. */
struct ibv_context *as_of_another_library(struct ibv_context *context)
{
	static struct ibv_context copy;
	static struct ibv_device device;
	copy = *context, device = *context->device;
	copy.device = &device;
	return &copy;
}

/* Waits for the next event of this type, and gives the context of its SRQ or its queue pair. */
struct ibv_async_event *read_event(struct ibv_context *context, int type, void **object_context)
{
	static struct ibv_async_event event;
	for (;;) {
		CHECK(!ibv_get_async_event(context, &event));
		if ((int)event.event_type == type)
			break;
		ibv_ack_async_event(&event);
	}
	*object_context = type == IBV_EVENT_SRQ_LIMIT_REACHED ? event.element.srq->srq_context
							      : event.element.qp->qp_context;
	return &event;
}

void ack_event(struct ibv_async_event *event) { ibv_ack_async_event(event); }

/* Sends to itself through an SRQ, which then reports its limit. The SRQ's context is `number`. */
struct ibv_qp *copy(struct ibv_mr *from_mr, void *from, struct ibv_mr *to_mr, void *to,
		    uint32_t length, uint8_t gid_index, uint64_t number)
{
	struct ibv_pd *pd = from_mr->pd;
	struct ibv_cq *cq = ibv_create_cq(pd->context, 4, NULL, NULL, 0);
	struct ibv_srq_init_attr shared = { (void *)(uintptr_t)number, { 4, 1, 0 } };
	struct ibv_srq *srq = ibv_create_srq(pd, &shared);
	struct ibv_qp_init_attr init = {
		.send_cq = cq, .recv_cq = cq, .srq = srq, .cap = { 1, 0, 1, 0, 0 }, .qp_type = IBV_QPT_RC,
	};
	CHECK(cq && srq);
	struct ibv_qp *qp = ibv_create_qp(pd, &init);
	struct ibv_port_attr port;
	CHECK(qp && !ibv_query_port(pd->context, 1, &port));

	struct ibv_qp_attr attr = {
		.qp_state = IBV_QPS_INIT, .port_num = 1, .path_mtu = port.active_mtu,
		.dest_qp_num = qp->qp_num, .timeout = 18, .retry_cnt = 7, .rnr_retry = 7,
		.ah_attr = { .dlid = port.lid, .port_num = 1, .is_global = 1,
			     .grh = { .sgid_index = gid_index, .hop_limit = 1 } },
	};
	CHECK(!ibv_query_gid(pd->context, 1, gid_index, &attr.ah_attr.grh.dgid));
	CHECK(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT |
			     IBV_QP_ACCESS_FLAGS));
	attr.qp_state = IBV_QPS_RTR;
	CHECK(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
			     IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER));
	attr.qp_state = IBV_QPS_RTS;
	CHECK(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT |
			     IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC));

	struct ibv_sge source = { (uintptr_t)from, length, from_mr->lkey };
	struct ibv_sge sink = { (uintptr_t)to, length, to_mr->lkey };
	struct ibv_recv_wr receive = { .sg_list = &sink, .num_sge = 1 }, *bad_receive;
	struct ibv_send_wr send = {
		.sg_list = &source, .num_sge = 1, .opcode = IBV_WR_SEND, .send_flags = IBV_SEND_SIGNALED,
	}, *bad_send;
	struct ibv_srq_attr limit = { .srq_limit = 1 };
	CHECK(!ibv_post_srq_recv(srq, &receive, &bad_receive));
	CHECK(!ibv_modify_srq(srq, &limit, IBV_SRQ_LIMIT));
	CHECK(!ibv_post_send(qp, &send, &bad_send));
	struct ibv_wc wc;
	for (int left = 2; left > 0;)
		if (ibv_poll_cq(cq, 1, &wc))
			CHECK(wc.status == IBV_WC_SUCCESS), left--;
	return qp;
}

/* Destroys what `copy` has made. It waits until their events have been acknowledged. */
void destroy_copier(struct ibv_qp *qp)
{
	struct ibv_cq *cq = qp->send_cq;
	struct ibv_srq *srq = qp->srq;
	CHECK(!ibv_destroy_qp(qp) && !ibv_destroy_srq(srq) && !ibv_destroy_cq(cq));
}
