/* The loopback device's UD path, seen through stock libibverbs. Usage: datagrams DEVICE */

#include <assert.h>
#include <errno.h>
#include <infiniband/verbs.h>
#include <string.h>

enum { GRH = 40, MTU = 4096, QKEY = 0x1234, MLID = 0xc001, DIRT = 0xee };

struct end {
	struct ibv_qp *qp;
	struct ibv_cq *sent, *received;
	unsigned char *inbox;
};

static struct ibv_pd *pd;
static struct ibv_mr *mr;
static struct { unsigned char outbox[MTU + 1], inboxes[3][GRH + MTU]; } memory;

static void move(struct end *end, enum ibv_qp_state state, int mask)
{
	struct ibv_qp_attr attr = { .qp_state = state, .port_num = 1, .qkey = QKEY };

	assert(!ibv_modify_qp(end->qp, &attr, IBV_QP_STATE | mask));
}

static struct end ready_end(int index)
{
	struct end end = {
		.sent = ibv_create_cq(pd->context, 8, NULL, NULL, 0),
		.received = ibv_create_cq(pd->context, 8, NULL, NULL, 0),
		.inbox = memory.inboxes[index],
	};
	struct ibv_qp_init_attr init = {
		.send_cq = end.sent, .recv_cq = end.received, .qp_type = IBV_QPT_UD, .sq_sig_all = 1,
		.cap = { .max_send_wr = 4, .max_recv_wr = 4, .max_send_sge = 2, .max_recv_sge = 1 },
	};

	end.qp = ibv_create_qp(pd, &init);
	assert(end.qp);
	move(&end, IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY);
	move(&end, IBV_QPS_RTR, 0);
	move(&end, IBV_QPS_RTS, IBV_QP_SQ_PSN);
	return end;
}

static struct ibv_ah *address(uint16_t lid, const union ibv_gid *gid)
{
	struct ibv_ah_attr attr = { .dlid = lid, .sl = 3, .port_num = 1, .is_global = !!gid };

	if (gid)
		attr.grh = (struct ibv_global_route){ *gid, 0x12345, 0, 7, 0xab };
	return ibv_create_ah(pd, &attr);
}

static void offer(struct end *end, uint32_t room)
{
	struct ibv_sge sge = { (uintptr_t)end->inbox, room, mr->lkey };
	struct ibv_recv_wr wr = { .wr_id = room, .sg_list = &sge, .num_sge = 1 }, *bad;

	memset(end->inbox, DIRT, GRH + MTU);
	assert(!ibv_post_recv(end->qp, &wr, &bad));
}

/* Returns the completion's status, or a negative errno. Delivery precedes the completion. */
static int post(struct end *from, struct ibv_ah *ah, uint32_t qpn, uint32_t qkey, uint32_t length)
{
	struct ibv_sge halves[] = {
		{ (uintptr_t)memory.outbox, length / 2, mr->lkey },
		{ (uintptr_t)memory.outbox + length / 2, length - length / 2, mr->lkey },
	};
	struct ibv_send_wr wr = {
		.opcode = IBV_WR_SEND_WITH_IMM, .imm_data = 0xfeed, .sg_list = halves, .num_sge = 2,
		.wr.ud = { ah, qpn, qkey },
	}, *bad;
	struct ibv_wc wc;
	int err = ibv_post_send(from->qp, &wr, &bad);

	if (err)
		return -err;
	while (!ibv_poll_cq(from->sent, 1, &wc))
		;
	return wc.status;
}

static struct ibv_wc expect(struct end *end, uint32_t length)
{
	struct ibv_wc wc;

	assert(ibv_poll_cq(end->received, 1, &wc) == 1);
	assert(wc.status == IBV_WC_SUCCESS && wc.opcode == IBV_WC_RECV);
	assert(wc.byte_len == GRH + length && wc.slid == 1 && wc.sl == 3);
	assert(wc.wc_flags & IBV_WC_WITH_IMM && wc.imm_data == 0xfeed);
	assert(!memcmp(end->inbox + GRH, memory.outbox, length));
	return wc;
}

static int is_quiet(struct end *end)
{
	struct ibv_wc wc;

	return ibv_poll_cq(end->received, 1, &wc) == 0;
}

static void unicast(struct end *a, struct end *b)
{
	struct ibv_ah *local = address(1, NULL);
	uint32_t qpn = b->qp->qp_num;
	struct ibv_wc wc;

	/* With no receive posted it is lost, and does not wait for one. */
	assert(!post(a, local, qpn, QKEY, 8));
	offer(b, GRH + MTU);
	assert(!post(a, local, qpn, QKEY + 1, 8));
	assert(!post(a, local, qpn + 100, QKEY, 8));
	assert(!post(a, address(2, NULL), qpn, QKEY, 8));
	assert(post(a, local, qpn, QKEY, MTU + 1) == -EINVAL);
	assert(is_quiet(b));

	assert(!post(a, local, qpn, QKEY, MTU));
	wc = expect(b, MTU);
	assert(wc.src_qp == a->qp->qp_num && !(wc.wc_flags & IBV_WC_GRH) && b->inbox[0] == DIRT);

	/* A receive that is too small is kept. The high bit selects the sender's own Q_Key. */
	offer(b, GRH + 8);
	assert(!post(a, local, qpn, QKEY, 9) && is_quiet(b));
	assert(!post(a, local, qpn, 0x80000000, 8));
	assert(expect(b, 8).wr_id == GRH + 8);

	offer(a, GRH);
	assert(!post(a, local, a->qp->qp_num, QKEY, 0));
	expect(a, 0);
}

static void multicast(struct end *a, struct end *b, struct end *c)
{
	static const unsigned char route[] = { 0x6a, 0xb1, 0x23, 0x45, 0, 0, 0x1b, 7 };
	union ibv_gid own, mgid = { .raw = { 0xff, 0x12, [15] = 1 } };
	struct ibv_ah *group = address(MLID, &mgid);

	assert(!ibv_query_gid(pd->context, 1, 0, &own));
	assert(!address(MLID, NULL) && errno == EINVAL);
	assert(!ibv_attach_mcast(b->qp, &mgid, MLID) && !ibv_attach_mcast(c->qp, &mgid, MLID));
	offer(a, GRH + MTU), offer(b, GRH + MTU), offer(c, GRH + MTU);
	assert(!post(a, group, 0xffffff, QKEY, 100) && is_quiet(a));
	expect(b, 100);
	assert(expect(c, 100).wc_flags & IBV_WC_GRH);
	assert(!memcmp(c->inbox, route, 8));
	assert(!memcmp(c->inbox + 8, &own, 16) && !memcmp(c->inbox + 24, &mgid, 16));

	assert(!ibv_detach_mcast(b->qp, &mgid, MLID));
	offer(b, GRH + MTU), offer(c, GRH + MTU);
	assert(!post(a, group, 0xffffff, QKEY, 5) && is_quiet(b));
	expect(c, 5);
	assert(!ibv_detach_mcast(c->qp, &mgid, MLID));
	assert(!post(a, group, 0xffffff, QKEY, 5));
}

static void flush(struct end *ready)
{
	move(ready, IBV_QPS_ERR, 0);
	assert(post(ready, address(1, NULL), 2, QKEY, 8) == IBV_WC_WR_FLUSH_ERR);
}

int main(int argc, char **argv)
{
	struct ibv_device **device = ibv_get_device_list(NULL);

	assert(argc == 2 && device);
	while (*device && strcmp(ibv_get_device_name(*device), argv[1]))
		device++;
	assert(*device);
	pd = ibv_alloc_pd(ibv_open_device(*device));
	mr = ibv_reg_mr(pd, &memory, sizeof(memory), IBV_ACCESS_LOCAL_WRITE);
	assert(mr);
	for (unsigned i = 0; i < sizeof(memory.outbox); i++)
		memory.outbox[i] = i % 199;

	struct end a = ready_end(0), b = ready_end(1), c = ready_end(2);

	unicast(&a, &b);
	multicast(&a, &b, &c);
	flush(&a);
	return 0;
}
