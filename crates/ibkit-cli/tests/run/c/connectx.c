/* What a ConnectX has and does, as stock libmlx5 shows it. `--fault memlock` is set. */
#include "pair.h"

#include <infiniband/mlx5dv.h>
#include <stdatomic.h>
#include <sys/resource.h>

static uint64_t device_clock(struct end *end)
{
	struct ibv_values_ex values = { .comp_mask = IBV_VALUES_MASK_RAW_CLOCK };

	CHECK(!ibv_query_rt_values_ex(end->context, &values) && values.comp_mask);
	return values.raw_clock.tv_sec * 1000000000ULL + values.raw_clock.tv_nsec;
}

static void timestamps(void)
{
	struct end a = open_end(0), b = open_end(0);
	struct ibv_cq_init_attr_ex shape = {
		.cqe = 16,
		.wc_flags = IBV_WC_STANDARD_FLAGS | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP |
			    IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK,
	};
	struct ibv_cq_ex *cq = ibv_create_cq_ex(b.context, &shape);
	struct ibv_device_attr_ex device;
	uint64_t stamps[2];
	int64_t start = now_ns(CLOCK_MONOTONIC);

	CHECK(cq && !ibv_query_device_ex(b.context, NULL, &device) && device.hca_core_clock);
	b.cq = ibv_cq_ex_to_cq(cq);
	connect_ends(&a, &b);
	for (int round = 0; round < 2; round++) {
		struct ibv_send_wr send = SEND(part(&a, 0, 100));
		uint64_t before = device_clock(&b);

		send.opcode = IBV_WR_SEND_WITH_IMM;
		send.imm_data = 7 + round;
		receive(&b, 0, 200);
		perform(&a, send, IBV_WC_SUCCESS);
		AWAIT(!ibv_start_poll(cq, &(struct ibv_poll_cq_attr){}));
		CHECK(cq->status == IBV_WC_SUCCESS && ibv_wc_read_opcode(cq) == IBV_WC_RECV);
		CHECK(ibv_wc_read_byte_len(cq) == 100 && ibv_wc_read_imm_data(cq) == 7 + round);
		CHECK(ibv_wc_read_qp_num(cq) == b.qp->qp_num);
		CHECK((stamps[round] = ibv_wc_read_completion_ts(cq)) >= before);
		CHECK(llabs((int64_t)ibv_wc_read_completion_wallclock_ns(cq) - now_ns(CLOCK_REALTIME)) <
		      PATIENCE_MS * 1000000LL);
		CHECK(ibv_next_poll(cq) == ENOENT);
		ibv_end_poll(cq);
		usleep(50000);
		CHECK(device_clock(&b) >= stamps[round]);
	}
	/* The clock's rate is in kHz. */
	int64_t between = (stamps[1] - stamps[0]) * 1000000 / device.hca_core_clock;

	CHECK(between >= 49000000 && between <= now_ns(CLOCK_MONOTONIC) - start);
}

static void work_request_builders(void)
{
	struct end a = open_end(0), b = open_end(0);
	struct ibv_qp_init_attr_ex shape = shape_of(&a);
	uint64_t *words = (uint64_t *)(b.bytes + 512), *fetched = (uint64_t *)(a.bytes + 512);
	struct ibv_qp_ex *qp;

	shape.comp_mask |= IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
	shape.send_ops_flags = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM |
			       IBV_QP_EX_WITH_RDMA_READ | IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP |
			       IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD;
	CHECK((a.qp = ibv_create_qp_ex(a.context, &shape)) && (qp = ibv_qp_to_qp_ex(a.qp)));
	connect_ends(&a, &b);
	/* Enough rounds for the send queue to wrap, with WQEs of one block and of two. */
	for (int round = 0; round < 40; round++) {
		char text[60];

		memset(text, 'a' + round, sizeof(text));
		sprintf(a.bytes, "round %2d", round);
		receive(&b, 0, 100);
		receive(&b, 0, 0);
		ibv_wr_start(qp);
		ibv_wr_send(qp);
		ibv_wr_set_inline_data(qp, "never sent", 10);
		ibv_wr_abort(qp);

		ibv_wr_start(qp);
		qp->wr_flags = 0;
		ibv_wr_send(qp);
		ibv_wr_set_inline_data(qp, text, sizeof(text));
		ibv_wr_rdma_write_imm(qp, b.mr->rkey, (uintptr_t)b.bytes + 200, round);
		ibv_wr_set_sge_list(qp, 2, (struct ibv_sge[]){ part(&a, 0, 3), part(&a, 3, 6) });
		ibv_wr_rdma_read(qp, b.mr->rkey, (uintptr_t)b.bytes + 200);
		ibv_wr_set_sge(qp, a.mr->lkey, (uintptr_t)a.bytes + 100, 9);
		ibv_wr_atomic_fetch_add(qp, b.mr->rkey, (uintptr_t)&words[0], 3);
		ibv_wr_set_sge(qp, a.mr->lkey, (uintptr_t)&fetched[0], 8);
		qp->wr_id = round;
		qp->wr_flags = IBV_SEND_SIGNALED;
		ibv_wr_atomic_cmp_swp(qp, b.mr->rkey, (uintptr_t)&words[1], round, round + 1);
		ibv_wr_set_sge(qp, a.mr->lkey, (uintptr_t)&fetched[1], 8);
		CHECK(!ibv_wr_complete(qp));

		CHECK(completion(&a, IBV_WC_SUCCESS).wr_id == round);
		CHECK(completion(&b, IBV_WC_SUCCESS).byte_len == 60 && !memcmp(b.bytes, text, 60));
		CHECK(completion(&b, IBV_WC_SUCCESS).imm_data == round && !strcmp(a.bytes + 100, a.bytes));
		CHECK(fetched[0] == 3 * round && fetched[1] == round && words[1] == round + 1);
	}
}

static struct ibv_wc write_through(struct end *from, char *to, uint32_t key, enum ibv_wc_status status)
{
	return perform(from, RDMA(WRITE, part(from, 0, 100), to, key), status);
}

static void windows(void)
{
	struct end a = open_end(0), b = open_end(0);
	struct ibv_mr *mr = ibv_reg_mr(b.pd, b.bytes, LEN, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND);
	struct ibv_mw_bind_info range = { mr, (uintptr_t)b.bytes + 100, 100, IBV_ACCESS_REMOTE_WRITE };
	struct ibv_mw *first = ibv_alloc_mw(b.pd, IBV_MW_TYPE_1), *second = ibv_alloc_mw(b.pd, IBV_MW_TYPE_2);
	struct ibv_mw_bind bind = { .send_flags = IBV_SEND_SIGNALED, .bind_info = range };
	uint32_t key;

	CHECK(mr && first && second);
	connect_ends(&a, &b);
	CHECK(!ibv_bind_mw(b.qp, first, &bind) && completion(&b, IBV_WC_SUCCESS).opcode == IBV_WC_BIND_MW);
	strcpy(a.bytes, "type 1");
	write_through(&a, b.bytes + 100, first->rkey, IBV_WC_SUCCESS);
	CHECK(!strcmp(b.bytes + 100, "type 1"));
	write_through(&a, b.bytes + 101, first->rkey, IBV_WC_REM_ACCESS_ERR);
	reconnect(&a, &b);
	perform(&a, RDMA(READ, part(&a, 0, 8), b.bytes + 100, first->rkey), IBV_WC_REM_ACCESS_ERR);

	key = second->rkey;
	for (int by_peer = 0; by_peer < 2; by_peer++) {
		key = ibv_inc_rkey(key);
		reconnect(&a, &b);
		perform(&b, (struct ibv_send_wr){ .opcode = IBV_WR_BIND_MW, .bind_mw = { second, key, range } },
			IBV_WC_SUCCESS);
		sprintf(a.bytes, "type 2, %d", by_peer);
		write_through(&a, b.bytes + 100, key, IBV_WC_SUCCESS);
		CHECK(!strcmp(b.bytes + 100, a.bytes));
		if (by_peer) {
			struct ibv_wc wc;

			receive(&b, 0, 8);
			perform(&a, (struct ibv_send_wr){ .opcode = IBV_WR_SEND_WITH_INV, .invalidate_rkey = key },
				IBV_WC_SUCCESS);
			wc = completion(&b, IBV_WC_SUCCESS);
			CHECK(wc.wc_flags & IBV_WC_WITH_INV && wc.invalidated_rkey == key);
		} else {
			perform(&b, (struct ibv_send_wr){ .opcode = IBV_WR_LOCAL_INV, .invalidate_rkey = key },
				IBV_WC_SUCCESS);
		}
		write_through(&a, b.bytes + 100, key, IBV_WC_REM_ACCESS_ERR);
	}
	CHECK(!ibv_dealloc_mw(first) && !ibv_dealloc_mw(second) && !ibv_dereg_mr(mr));
}

static char *fresh_pages(void *at, size_t len)
{
	int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (at ? MAP_FIXED : 0);
	char *pages = mmap(at, len, PROT_READ | PROT_WRITE, flags, -1, 0);

	CHECK(pages != MAP_FAILED);
	return pages;
}

static void limit_locked_memory(rlim_t bytes)
{
	CHECK(!setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){ bytes, bytes }));
}

/* The region is far past the limit of locked memory, and follows the process's mappings. */
static void on_demand_paging(void)
{
	struct end a = open_end(0), b = open_end(0);
	size_t len = 1 << 30;
	char *pages = fresh_pages(NULL, len), *far = pages + len / 2;
	struct ibv_device_attr_ex device;
	struct ibv_mr *mr;

	CHECK(!ibv_query_device_ex(b.context, NULL, &device));
	CHECK(device.odp_caps.general_caps & IBV_ODP_SUPPORT);
	CHECK(device.odp_caps.per_transport_caps.rc_odp_caps & IBV_ODP_SUPPORT_WRITE);
	limit_locked_memory(1 << 20);
	CHECK(!ibv_reg_mr(b.pd, pages, len, ALL_ACCESS) && errno == ENOMEM);
	CHECK(mr = ibv_reg_mr(b.pd, pages, len, ALL_ACCESS | IBV_ACCESS_ON_DEMAND));
	connect_ends(&a, &b);
	for (int mapping = 0; mapping < 2; mapping++) {
		sprintf(a.bytes, "mapping %d", mapping);
		write_through(&a, far, mr->rkey, IBV_WC_SUCCESS);
		CHECK(!strcmp(far, a.bytes) && !*fresh_pages(far, 4096));
	}
	CHECK(!munmap(far, 4096));
	write_through(&a, far, mr->rkey, IBV_WC_REM_ACCESS_ERR);
}

/* Whether a message of `len` bytes is in its receive's buffer before the program has polled. */
static int arrives_unpolled(uint32_t create_flags, uint32_t len)
{
	struct end a = open_end(0), b = open_end(0);
	struct ibv_qp_init_attr_ex shape = shape_of(&b);
	struct mlx5dv_qp_init_attr extra = { MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS, create_flags };
	struct mlx5dv_cq ring = {};
	int arrived;

	CHECK(b.qp = mlx5dv_create_qp(b.context, &shape, &extra));
	CHECK(!mlx5dv_init_obj(&(struct mlx5dv_obj){ .cq = { b.cq, &ring } }, MLX5DV_OBJ_CQ));
	connect_ends(&a, &b);
	memset(a.bytes, 'x', len);
	receive(&b, 0, 100);
	perform(&a, SEND(part(&a, 0, len)), IBV_WC_SUCCESS);
	AWAIT(mlx5dv_get_cqe_opcode(ring.buf) == MLX5_CQE_RESP_SEND);
	atomic_thread_fence(memory_order_acquire);
	arrived = b.bytes[0] == 'x';
	CHECK(completion(&b, IBV_WC_SUCCESS).byte_len == len && !memcmp(a.bytes, b.bytes, 100));
	return arrived;
}

static void scatter_to_cqe(void)
{
	CHECK(!arrives_unpolled(0, 32) && arrives_unpolled(0, 33));
	CHECK(arrives_unpolled(MLX5DV_QP_CREATE_DISABLE_SCATTER_TO_CQE, 32));
}

static void rounded_sizes(void)
{
	struct end a = open_end(0), b = open_end(0);
	struct ibv_qp_init_attr_ex shape;
	struct ibv_srq_init_attr shared = { .attr = { .max_wr = 100, .max_sge = 1 } };

	CHECK((b.cq = ibv_create_cq(b.context, 100, NULL, NULL, 0)) && b.cq->cqe == 127);
	CHECK(ibv_create_srq(b.pd, &shared) && shared.attr.max_wr >= 127);
	shape = shape_of(&b);
	shape.cap = (struct ibv_qp_cap){ 100, 100, 1, 1, 0 };
	CHECK((b.qp = ibv_create_qp_ex(b.context, &shape)) && shape.cap.max_recv_wr == 128);
	CHECK(shape.cap.max_send_wr >= 128 && shape.cap.max_inline_data > 0);

	/* All of what was granted can be used. */
	connect_ends(&a, &b);
	for (int i = 0; i < 127; i++)
		receive(&b, i, 1);
	for (int i = 0; i < 127; i++) {
		a.bytes[i] = i + 1;
		perform(&a, SEND(part(&a, i, 1)), IBV_WC_SUCCESS);
	}
	for (int i = 0; i < 127; i++)
		completion(&b, IBV_WC_SUCCESS);
	CHECK(!memcmp(a.bytes, b.bytes, 127));
}

/* The numbers are those that programs print as `vendor_err` on the adapter. */
static void syndromes(void)
{
	struct end a = open_end(0), b = open_end(0);
	struct ibv_sge unregistered = part(&a, LEN - 50, 100);

	a.rnr_retry = 0;
	connect_ends(&a, &b);
	CHECK(perform(&a, SEND(part(&a, 0, 8)), IBV_WC_RNR_RETRY_EXC_ERR).vendor_err == 0x87);
	CHECK(perform(&a, SEND(part(&a, 0, 8)), IBV_WC_WR_FLUSH_ERR).vendor_err);
	reconnect(&a, &b);
	CHECK(write_through(&a, b.bytes, b.mr->rkey + 1, IBV_WC_REM_ACCESS_ERR).vendor_err == 0x88);
	reconnect(&a, &b);
	receive(&b, 0, 50);
	CHECK(perform(&a, SEND(part(&a, 0, 100)), IBV_WC_REM_INV_REQ_ERR).vendor_err == 0x8a);
	completion(&b, IBV_WC_LOC_LEN_ERR);
	reconnect(&a, &b);
	CHECK(perform(&a, RDMA(WRITE, unregistered, b.bytes, b.mr->rkey), IBV_WC_LOC_PROT_ERR).vendor_err);
	reconnect(&a, &b);
	CHECK(!ibv_destroy_qp(b.qp));
	CHECK(write_through(&a, b.bytes, b.mr->rkey, IBV_WC_RETRY_EXC_ERR).vendor_err == 0x81);
}

/* Writes the first WQE of a send queue as UCX does, and rings the doorbell. */
static void post_raw(struct end *a, struct end *b, uint8_t opcode, uint8_t segments, uint32_t len)
{
	struct mlx5dv_qp qp = {};
	struct {
		struct mlx5_wqe_ctrl_seg control;
		struct mlx5_wqe_raddr_seg remote;
		struct mlx5_wqe_data_seg data;
	} wqe = { .remote = { htobe64((uintptr_t)b->bytes), htobe32(b->mr->rkey) } };
	uint64_t doorbell;

	CHECK(!mlx5dv_init_obj(&(struct mlx5dv_obj){ .qp = { a->qp, &qp } }, MLX5DV_OBJ_QP));
	mlx5dv_set_ctrl_seg(&wqe.control, 0, opcode, 0, a->qp->qp_num, MLX5_WQE_CTRL_CQ_UPDATE, segments, 0, 0);
	mlx5dv_set_data_seg(&wqe.data, len, a->mr->lkey, (uintptr_t)a->bytes);
	memcpy(qp.sq.buf, &wqe, sizeof(wqe));
	memcpy(&doorbell, &wqe, sizeof(doorbell));
	atomic_store((_Atomic uint32_t *)&qp.dbrec[MLX5_SND_DBR], htobe32(1));
	atomic_store((_Atomic uint64_t *)qp.bf.reg, doorbell);
}

static void malformed_wqes(void)
{
	struct end a = open_end(0), b = open_end(0);
	const struct { uint8_t opcode, segments; uint32_t len; } wrong[] = {
		{ 0x7f, 3, 8 },
		{ MLX5_OPCODE_RDMA_WRITE, 0, 8 },
		{ MLX5_OPCODE_RDMA_WRITE, 1, 8 },
		{ MLX5_OPCODE_RDMA_WRITE, 3, MLX5_INLINE_SEG | 500 },
	};

	connect_ends(&a, &b);
	strcpy(a.bytes, "by hand");
	for (size_t i = 0; i < COUNT(wrong); i++) {
		struct ibv_qp_attr attr;
		struct ibv_wc wc;

		post_raw(&a, &b, wrong[i].opcode, wrong[i].segments, wrong[i].len);
		AWAIT(ibv_poll_cq(a.cq, 1, &wc));
		CHECK(wc.status == IBV_WC_LOC_QP_OP_ERR || wc.status == IBV_WC_LOC_LEN_ERR);
		CHECK(!ibv_query_qp(a.qp, &attr, IBV_QP_STATE, &(struct ibv_qp_init_attr){}));
		CHECK(attr.qp_state == IBV_QPS_ERR && !*b.bytes);
		reconnect(&a, &b);
	}
	post_raw(&a, &b, MLX5_OPCODE_RDMA_WRITE, 3, 8);
	CHECK(completion(&a, IBV_WC_SUCCESS).opcode == IBV_WC_RDMA_WRITE && !strcmp(b.bytes, "by hand"));
}

/* Each of these queues takes 256 KiB, so a fourth is past the limit. */
static void queues_are_locked_memory(void)
{
	struct end end = open_end(0);
	struct ibv_qp_init_attr_ex shape = shape_of(&end);
	struct ibv_srq_init_attr shared = { .attr = { .max_wr = 4095, .max_sge = 1 } };
	struct ibv_cq *cqs[3];

	limit_locked_memory(1 << 20);
	shape.cap = (struct ibv_qp_cap){ 0, 16384, 0, 1, 0 };
	for (int i = 0; i < 3; i++)
		CHECK(cqs[i] = ibv_create_cq(end.context, 4095, NULL, NULL, 0));
	CHECK(!ibv_create_cq(end.context, 4095, NULL, NULL, 0) && errno == ENOMEM);
	CHECK(!ibv_create_qp_ex(end.context, &shape) && errno == ENOMEM);
	CHECK(!ibv_create_srq(end.pd, &shared) && errno == ENOMEM);
	CHECK(!ibv_destroy_cq(cqs[0]) && ibv_create_qp_ex(end.context, &shape));
	/* libmlx5 leaves its own, doubled depth there after a failure. */
	shared.attr.max_wr = 4095;
	CHECK(!ibv_destroy_cq(cqs[1]) && ibv_create_srq(end.pd, &shared));
}

/* Posts eight reads at once, and returns the status of the first that fails. */
static enum ibv_wc_status read_with_depths(uint8_t requester, uint8_t responder)
{
	struct end a = open_end(0), b = open_end(0);
	struct ibv_sge sge = part(&a, 0, LEN);
	struct ibv_send_wr reads[8], *bad;
	struct ibv_wc wc = {};

	a.reads_out = requester;
	b.reads_in = responder;
	connect_ends(&a, &b);
	for (size_t i = 0; i < COUNT(reads); i++)
		reads[i] = (struct ibv_send_wr){
			.next = i + 1 < COUNT(reads) ? &reads[i + 1] : NULL, .sg_list = &sge, .num_sge = 1,
			.opcode = IBV_WR_RDMA_READ, .send_flags = IBV_SEND_SIGNALED,
			.wr.rdma = { (uintptr_t)b.bytes, b.mr->rkey },
		};
	CHECK(!ibv_post_send(a.qp, reads, &bad));
	for (size_t i = 0; i < COUNT(reads) && !wc.status; i++)
		AWAIT(ibv_poll_cq(a.cq, 1, &wc));
	return wc.status;
}

static void more_reads_than_the_responder_allows(void)
{
	CHECK(read_with_depths(1, 1) == IBV_WC_SUCCESS && read_with_depths(8, 8) == IBV_WC_SUCCESS);
	CHECK(read_with_depths(8, 1) == IBV_WC_REM_INV_REQ_ERR);
}

/* A program that asks for one of these must hear so at once, and can then do without. */
static void what_it_lacks_is_refused(void)
{
	struct end end = open_end(0);
	struct ibv_qp_init_attr_ex shape = shape_of(&end);
	struct mlx5dv_qp_init_attr dc = {
		.comp_mask = MLX5DV_QP_INIT_ATTR_MASK_DC, .dc_init_attr.dc_type = MLX5DV_DCTYPE_DCI,
	};
	struct mlx5dv_context_attr devx = { .flags = MLX5DV_CONTEXT_FLAGS_DEVX };

	CHECK(mlx5dv_is_supported(end.context->device) && !mlx5dv_open_device(end.context->device, &devx));
	shape.qp_type = IBV_QPT_RAW_PACKET;
	CHECK(!ibv_create_qp_ex(end.context, &shape));
	shape.qp_type = IBV_QPT_DRIVER;
	CHECK(!mlx5dv_create_qp(end.context, &shape, &dc));
}

int main(int argc, char **argv)
{
	static const struct test tests[] = {
		TEST(timestamps), TEST(work_request_builders), TEST(windows), TEST(on_demand_paging),
		TEST(scatter_to_cqe), TEST(rounded_sizes), TEST(syndromes), TEST(malformed_wqes),
		TEST(queues_are_locked_memory), TEST(more_reads_than_the_responder_allows),
		TEST(what_it_lacks_is_refused),
	};

	return run_test(argc, argv, tests, COUNT(tests));
}
