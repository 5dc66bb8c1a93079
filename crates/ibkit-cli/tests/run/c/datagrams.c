/* Sends 200 numbered datagrams to itself, and prints the numbers that arrive. */
#include "check.h"

#include <infiniband/verbs.h>

int main(void)
{
	static char room[40];
	struct ibv_context *context = ibv_open_device(*ibv_get_device_list(NULL));
	struct ibv_pd *pd = ibv_alloc_pd(context);
	struct ibv_cq *cq = ibv_create_cq(context, 512, NULL, NULL, 0);
	struct ibv_qp_init_attr shape = {
		.send_cq = cq, .recv_cq = cq, .qp_type = IBV_QPT_UD, .cap = { 1, 200, 1, 1 }, .sq_sig_all = 1,
	};
	struct ibv_qp *qp = ibv_create_qp(pd, &shape);
	struct ibv_ah *ah = ibv_create_ah(pd, &(struct ibv_ah_attr){ .dlid = 1, .port_num = 1 });
	struct ibv_mr *mr = ibv_reg_mr(pd, room, sizeof(room), IBV_ACCESS_LOCAL_WRITE);
	int masks[] = { IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY, 0, IBV_QP_SQ_PSN };

	CHECK(qp && ah && mr);
	for (int step = 0; step < 3; step++) {
		struct ibv_qp_attr attr = { .qp_state = IBV_QPS_INIT + step, .port_num = 1, .qkey = 5 };

		CHECK(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | masks[step]));
	}
	for (int number = 0; number < 200; number++) {
		struct ibv_sge sge = { (uintptr_t)room, sizeof(room), mr->lkey };
		struct ibv_recv_wr receive = { .sg_list = &sge, .num_sge = 1 }, *bad_receive;
		struct ibv_send_wr *bad_send, send = {
			.opcode = IBV_WR_SEND_WITH_IMM, .imm_data = number, .wr.ud = { ah, qp->qp_num, 5 },
		};
		struct ibv_wc wc;

		CHECK(!ibv_post_recv(qp, &receive, &bad_receive) && !ibv_post_send(qp, &send, &bad_send));
		/* On the embedded device a datagram arrives before its send completes. */
		do {
			while (!ibv_poll_cq(cq, 1, &wc))
				;
			CHECK(wc.status == IBV_WC_SUCCESS);
		} while (wc.opcode == IBV_WC_RECV && printf("%u\n", wc.imm_data));
	}
}
