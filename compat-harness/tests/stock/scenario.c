/* The scenario of scenario.rs, through stock libibverbs. Arguments: the device and a GID index. */
#include <arpa/inet.h>
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define NEED(ok) ((ok) ? (void)0 : (fprintf(stderr, "line %d: %m\n", __LINE__), exit(1)))
#define PAGE 0x10000000
#define QKEY 0x1234

static void await(struct ibv_cq *cq, int count)
{
	struct ibv_wc wc;

	while (count) {
		int polled = ibv_poll_cq(cq, 1, &wc);

		NEED(polled == 0 || (polled == 1 && wc.status == IBV_WC_SUCCESS));
		count -= polled;
	}
}

static void modify(struct ibv_qp *qp, struct ibv_qp_attr attr, int mask)
{
	NEED(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | mask));
}

int main(int argc, char **argv)
{
	struct ibv_device **device = ibv_get_device_list(NULL);

	NEED(argc == 3 && device);
	while (*device && strcmp(ibv_get_device_name(*device), argv[1]))
		device++;
	NEED(*device);
	struct ibv_context *context = ibv_open_device(*device);
	NEED(context);

	struct ibv_port_attr port;
	struct ibv_ah_attr path = {
		.grh = { .flow_label = 5, .sgid_index = atoi(argv[2]), .hop_limit = 6, .traffic_class = 8 },
		.sl = 3, .static_rate = IBV_RATE_10_GBPS, .is_global = 1, .port_num = 1,
	};
	NEED(!ibv_query_port(context, 1, &port));
	NEED(!ibv_query_gid(context, 1, path.grh.sgid_index, &path.grh.dgid));
	path.dlid = port.lid;

	struct ibv_pd *pd = ibv_alloc_pd(context);
	struct ibv_comp_channel *channel = ibv_create_comp_channel(context);
	NEED(pd && channel);
	struct ibv_cq *cq = ibv_create_cq(context, 40, NULL, channel, 0);
	NEED(cq && !ibv_resize_cq(cq, 70) && !ibv_req_notify_cq(cq, 1));

	int remote = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC;
	void *memory = mmap((void *)PAGE, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	NEED(memory == (void *)PAGE);
	struct ibv_mr *mr = ibv_reg_mr(pd, memory, 4096, IBV_ACCESS_LOCAL_WRITE | remote);
	NEED(mr);
	struct ibv_sge inbox = { PAGE + 1024, 512, mr->lkey }, word = { PAGE + 512, 8, mr->lkey };
	struct ibv_sge parts[] = { { PAGE, 10, mr->lkey }, { PAGE + 100, 20, mr->lkey } };
	struct ibv_recv_wr receive = { .wr_id = 9, .sg_list = &inbox, .num_sge = 1 }, *bad_receive;
	struct ibv_send_wr *bad_send;

	/* A reliable connection to itself, with every operation in one chain. */
	struct ibv_qp_init_attr init = {
		.send_cq = cq, .recv_cq = cq, .qp_type = IBV_QPT_RC,
		.cap = { .max_send_wr = 17, .max_recv_wr = 19, .max_send_sge = 2, .max_recv_sge = 3 },
	};
	struct ibv_qp *rc = ibv_create_qp(pd, &init);
	NEED(rc);
	modify(rc, (struct ibv_qp_attr){ .qp_state = IBV_QPS_INIT, .port_num = 1, .qp_access_flags = remote },
	       IBV_QP_PORT | IBV_QP_PKEY_INDEX | IBV_QP_ACCESS_FLAGS);
	modify(rc, (struct ibv_qp_attr){ .qp_state = IBV_QPS_RTR, .ah_attr = path, .path_mtu = IBV_MTU_512,
		.dest_qp_num = rc->qp_num, .rq_psn = 0xabcde, .max_dest_rd_atomic = 4, .min_rnr_timer = 12 },
	       IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
		       IBV_QP_MIN_RNR_TIMER);
	modify(rc, (struct ibv_qp_attr){ .qp_state = IBV_QPS_RTS, .sq_psn = 0xabcde, .max_rd_atomic = 2,
		.timeout = 20, .retry_cnt = 5, .rnr_retry = 6 },
	       IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY);
	NEED(!ibv_post_recv(rc, &receive, &bad_receive));

	struct ibv_send_wr chain[] = {
		{ .opcode = IBV_WR_SEND_WITH_IMM, .sg_list = parts, .num_sge = 2, .imm_data = htonl(0x01020304),
		  .send_flags = IBV_SEND_SOLICITED },
		{ .opcode = IBV_WR_RDMA_WRITE, .sg_list = parts, .num_sge = 2, .wr.rdma = { PAGE + 2048, mr->rkey } },
		{ .opcode = IBV_WR_RDMA_READ, .sg_list = &word, .num_sge = 1, .wr.rdma = { PAGE + 2056, mr->rkey } },
		{ .opcode = IBV_WR_ATOMIC_FETCH_AND_ADD, .sg_list = &word, .num_sge = 1,
		  .wr.atomic = { .remote_addr = PAGE + 3072, .compare_add = 11, .rkey = mr->rkey } },
		{ .opcode = IBV_WR_ATOMIC_CMP_AND_SWP, .sg_list = &word, .num_sge = 1,
		  .wr.atomic = { .remote_addr = PAGE + 3072, .compare_add = 11, .swap = 12, .rkey = mr->rkey },
		  .send_flags = IBV_SEND_FENCE | IBV_SEND_SIGNALED },
	};
	for (int i = 0; i < 5; i++) {
		chain[i].wr_id = i;
		chain[i].next = i < 4 ? &chain[i + 1] : NULL;
	}
	NEED(!ibv_post_send(rc, chain, &bad_send));
	await(cq, 2);

	/* A datagram to itself, received through a shared queue. */
	struct ibv_srq *srq = ibv_create_srq(pd, &(struct ibv_srq_init_attr){ .attr = { .max_wr = 20, .max_sge = 2 } });
	NEED(srq);
	if (!strstr(argv[1], "_v1"))
		NEED(!ibv_modify_srq(srq, &(struct ibv_srq_attr){ .max_wr = 40 }, IBV_SRQ_MAX_WR));
	NEED(!ibv_modify_srq(srq, &(struct ibv_srq_attr){ .srq_limit = 3 }, IBV_SRQ_LIMIT));
	NEED(!ibv_query_srq(srq, &(struct ibv_srq_attr){ 0 }) && !ibv_post_srq_recv(srq, &receive, &bad_receive));
	init = (struct ibv_qp_init_attr){
		.send_cq = cq, .recv_cq = cq, .srq = srq, .qp_type = IBV_QPT_UD,
		.cap = { .max_send_wr = 7, .max_send_sge = 1 },
	};
	struct ibv_qp *ud = ibv_create_qp(pd, &init);
	NEED(ud);
	modify(ud, (struct ibv_qp_attr){ .qp_state = IBV_QPS_INIT, .port_num = 1, .qkey = QKEY },
	       IBV_QP_PORT | IBV_QP_PKEY_INDEX | IBV_QP_QKEY);
	modify(ud, (struct ibv_qp_attr){ .qp_state = IBV_QPS_RTR }, 0);
	modify(ud, (struct ibv_qp_attr){ .qp_state = IBV_QPS_RTS, .sq_psn = 77 }, IBV_QP_SQ_PSN);
	struct ibv_ah *ah = ibv_create_ah(pd, &path);
	NEED(ah);
	struct ibv_send_wr datagram = {
		.wr_id = 100, .opcode = IBV_WR_SEND, .sg_list = parts, .num_sge = 1,
		.send_flags = IBV_SEND_SIGNALED, .wr.ud = { ah, ud->qp_num, QKEY },
	};
	NEED(!ibv_post_send(ud, &datagram, &bad_send));
	await(cq, 2);
	union ibv_gid group = { .raw = { 0xff, 0x0e, [15] = 0x42 } };
	NEED(!ibv_attach_mcast(ud, &group, 0xc001) && !ibv_detach_mcast(ud, &group, 0xc001));

	printf("chosen key %u\n", mr->lkey);
	printf("chosen rc %u\nchosen ud %u\n", rc->qp_num, ud->qp_num);
	NEED(!ibv_destroy_ah(ah) && !ibv_destroy_qp(ud) && !ibv_destroy_srq(srq) && !ibv_destroy_qp(rc));
	NEED(!ibv_dereg_mr(mr) && !ibv_destroy_cq(cq) && !ibv_dealloc_pd(pd));
}
