/* Stock libmlx5's objects, made as any program makes them. */

#define _GNU_SOURCE
#include <dlfcn.h>

#include "stock.h"

/* The program is linked to the static libibverbs for ipath.c, and that has no libmlx5. */
#define SHARED_AT(version, name) ((__typeof__(&name))dlvsym(dlopen("libibverbs.so.1", RTLD_NOW), #name, version))
#define SHARED(name) SHARED_AT("IBVERBS_1.1", name)

static void close_mlx5(struct stock *stock)
{
	struct ibv_pd *pd = stock->qps[0]->pd;
	struct ibv_context *context = pd->context;

	for (uint32_t n = 0; n < stock->shape.queues; n++)
		MUST(!SHARED(ibv_destroy_qp)(stock->qps[n]));
	MUST(!stock->srq || !SHARED(ibv_destroy_srq)(stock->srq));
	MUST(!SHARED(ibv_destroy_cq)(stock->cq) && !SHARED(ibv_dealloc_pd)(pd));
	SHARED(ibv_close_device)(context);
	free(stock->qps);
	free(stock->qps_ex);
	free(stock);
}

static struct ibv_qp *make_qp(struct stock *stock, struct ibv_pd *pd)
{
	const struct shape *shape = &stock->shape;
	struct ibv_qp_init_attr_ex init = {
		.send_cq = stock->cq, .recv_cq = stock->cq, .srq = stock->srq, .qp_type = IBV_QPT_RC,
		.cap = { shape->queue_depth, shape->queue_depth, shape->sges, shape->sges, shape->max_inline },
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS, .pd = pd,
		.send_ops_flags = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_READ,
	};
	struct ibv_qp *qp = stock->qps_ex ? ibv_create_qp_ex(pd->context, &init) :
					    SHARED(ibv_create_qp)(pd, (struct ibv_qp_init_attr *)&init);

	for (int state = IBV_QPS_INIT; state <= IBV_QPS_RTS; state++)
		MUST(qp && !SHARED(ibv_modify_qp)(qp, &(struct ibv_qp_attr){ .qp_state = state }, IBV_QP_STATE));
	return qp;
}

/* Opens the first device. The result is null if libibverbs finds none. */
struct stock *stock_open_mlx5(const struct shape *shape, bool is_extended)
{
	struct ibv_device **devices = SHARED(ibv_get_device_list)(NULL);
	struct ibv_context *context = devices && *devices ? SHARED(ibv_open_device)(*devices) : NULL;
	struct ibv_cq_init_attr_ex cq = { .cqe = shape->depth, .wc_flags = IBV_WC_EX_WITH_BYTE_LEN };
	struct ibv_srq_init_attr srq = { .attr = { shape->queue_depth, shape->sges, 0 } };
	struct stock *stock;
	struct ibv_pd *pd;

	if (devices)
		SHARED(ibv_free_device_list)(devices);
	if (!context)
		return NULL;
	MUST((stock = malloc(sizeof(*stock))) && (pd = SHARED(ibv_alloc_pd)(context)));
	*stock = (struct stock){ *shape, .close = close_mlx5 };
	MUST(stock->qps = calloc(shape->queues, sizeof(*stock->qps)));
	if (is_extended) {
		MUST(stock->qps_ex = calloc(shape->queues, sizeof(*stock->qps_ex)));
		MUST(stock->cq_ex = ibv_create_cq_ex(context, &cq));
		stock->cq = ibv_cq_ex_to_cq(stock->cq_ex);
	} else {
		MUST(stock->cq = SHARED(ibv_create_cq)(context, shape->depth, NULL, NULL, 0));
	}
	MUST(!shape->is_shared || (stock->srq = SHARED(ibv_create_srq)(pd, &srq)));
	for (uint32_t n = 0; n < shape->queues; n++) {
		stock->qps[n] = make_qp(stock, pd);
		if (is_extended)
			stock->qps_ex[n] = SHARED_AT("IBVERBS_1.6", ibv_qp_to_qp_ex)(stock->qps[n]);
	}
	return stock;
}
