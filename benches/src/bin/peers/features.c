/* The C side of features.rs, with the same arguments and the same output. It runs under `ibkit run`. */

#include <arpa/inet.h>
#include <rdma/rdma_cma.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define MUST(condition) ((condition) ? (void)0 : (perror(#condition), exit(1)))

enum { PORT = 7471, DEPTH = 64, SGES = 4, GRH = 40, QKEY = 7, PAUSE_NS = 200000 };

static const char *feature;
static bool is_server;
static struct rdma_event_channel *events;
static struct sockaddr_in address = { .sin_family = AF_INET };

static bool is(const char *name)
{
	return !strcmp(feature, name);
}

static double now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * 1e9 + time.tv_nsec;
}

/* A queue pair with a domain and two CQs of its own, as a connection of ibkit's has. */
struct end {
	struct rdma_cm_id *id;
	struct ibv_pd *pd;
	struct ibv_comp_channel *channel;
	struct ibv_cq *send_cq, *recv_cq;
	struct ibv_qp *qp;
};

static struct rdma_cm_id *expect(enum rdma_cm_event_type type)
{
	struct rdma_cm_event *event;
	struct rdma_cm_id *id;

	MUST(!rdma_get_cm_event(events, &event) && event->event == type);
	id = event->id;
	rdma_ack_cm_event(event);
	return id;
}

static struct end open_end(int depth)
{
	struct rdma_conn_param params = { .retry_count = 6, .rnr_retry_count = 7 };
	struct ibv_qp_init_attr init = { .cap = { depth, depth, 1, 1 }, .qp_type = IBV_QPT_RC };
	struct end end = { 0 };

	if (is_server) {
		end.id = expect(RDMA_CM_EVENT_CONNECT_REQUEST);
	} else {
		MUST(!rdma_create_id(events, &end.id, NULL, RDMA_PS_TCP));
		MUST(!rdma_resolve_addr(end.id, NULL, (struct sockaddr *)&address, 1000));
		MUST(!rdma_resolve_route(expect(RDMA_CM_EVENT_ADDR_RESOLVED), 1000));
		expect(RDMA_CM_EVENT_ROUTE_RESOLVED);
	}
	if (is("sges"))
		init.cap.max_send_sge = init.cap.max_recv_sge = SGES;
	if (is("tokio") || is("sleep"))
		MUST(end.channel = ibv_create_comp_channel(end.id->verbs));
	MUST(end.pd = ibv_alloc_pd(end.id->verbs));
	MUST(init.send_cq = end.send_cq = ibv_create_cq(end.id->verbs, depth, NULL, NULL, 0));
	MUST(init.recv_cq = end.recv_cq = ibv_create_cq(end.id->verbs, depth, NULL, end.channel, 0));
	MUST(!rdma_create_qp(end.id, end.pd, &init));
	end.qp = end.id->qp;
	MUST(!(is_server ? rdma_accept : rdma_connect)(end.id, &params));
	expect(RDMA_CM_EVENT_ESTABLISHED);
	return end;
}

/* The server hangs up first. */
static void close_end(struct end end)
{
	MUST(!is_server || !rdma_disconnect(end.id));
	if (!is_server)
		expect(RDMA_CM_EVENT_DISCONNECTED);
	rdma_destroy_qp(end.id);
	MUST(!ibv_destroy_cq(end.send_cq) && !ibv_destroy_cq(end.recv_cq) && !ibv_dealloc_pd(end.pd));
	MUST(!rdma_destroy_id(end.id));
}

static void *touched(size_t size)
{
	void *memory = malloc(size);

	MUST(memory);
	return memset(memory, 1, size);
}

/* Registers `size` bytes, and describes them in `count` equal entries. */
static void describe(struct ibv_pd *pd, size_t size, struct ibv_sge *list, int count)
{
	struct ibv_mr *mr = ibv_reg_mr(pd, touched(size), size, IBV_ACCESS_LOCAL_WRITE);

	MUST(mr);
	for (int n = 0; n < count; n++)
		list[n] = (struct ibv_sge){ (uintptr_t)mr->addr + n * size / count, size / count, mr->lkey };
}

/* Polls for a success, and returns its length. With a `channel` it sleeps while there is none. */
static uint32_t complete(struct ibv_cq *cq, struct ibv_comp_channel *channel)
{
	struct ibv_wc wc;
	void *context;

	for (bool is_armed = false; !ibv_poll_cq(cq, 1, &wc); is_armed = channel && !is_armed) {
		if (is_armed) {
			MUST(!ibv_get_cq_event(channel, &cq, &context));
			ibv_ack_cq_events(cq, 1);
		} else if (channel) {
			MUST(!ibv_req_notify_cq(cq, 0));
		}
	}
	MUST(wc.status == IBV_WC_SUCCESS);
	return wc.byte_len;
}

/* Replaces the end's queue pair with one for datagrams, and addresses `send` to the peer's. */
static void use_datagrams(struct end *end, struct ibv_send_wr *send, struct ibv_recv_wr *recv)
{
	struct ibv_qp_init_attr init = { 0, end->send_cq, end->recv_cq, 0, { DEPTH, DEPTH, 1, 1 }, IBV_QPT_UD };
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_INIT, .port_num = 1, .qkey = QKEY };
	struct ibv_qp *qp = ibv_create_qp(end->pd, &init);
	struct ibv_port_attr port;
	struct ibv_send_wr *bad_send;
	struct ibv_sge number;
	struct ibv_recv_wr recv_number = { 0, NULL, &number, 1 }, *bad_recv;

	describe(end->pd, send->sg_list->length, &number, 1);
	MUST(qp && !ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_PORT | IBV_QP_PKEY_INDEX | IBV_QP_QKEY));
	attr.qp_state = IBV_QPS_RTR;
	MUST(!ibv_modify_qp(qp, &attr, IBV_QP_STATE));
	attr.qp_state = IBV_QPS_RTS;
	MUST(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_SQ_PSN) && !ibv_query_port(qp->context, 1, &port));
	memcpy((void *)send->sg_list->addr, &qp->qp_num, 4);
	MUST(!ibv_post_recv(qp, recv, &bad_recv) && !ibv_post_recv(end->qp, &recv_number, &bad_recv));
	MUST(!ibv_post_send(end->qp, send, &bad_send));
	complete(end->send_cq, NULL), complete(end->recv_cq, NULL);
	memcpy(&send->wr.ud.remote_qpn, (void *)number.addr, 4);
	MUST(send->wr.ud.ah = ibv_create_ah(end->pd, &(struct ibv_ah_attr){ .dlid = port.lid, .port_num = 1 }));
	send->wr.ud.remote_qkey = QKEY;
	end->qp = qp;
}

static double ping_pong(size_t size, int count)
{
	int sges = is("sges") ? SGES : 1, header = is("datagram") ? GRH : 0, pause = is("sleep") ? PAUSE_NS : 0;
	struct ibv_sge source[SGES], sink[SGES];
	struct ibv_send_wr send = { 0, NULL, source, sges, IBV_WR_SEND, IBV_SEND_SIGNALED }, *bad_send;
	struct ibv_recv_wr recv = { 0, NULL, sink, sges }, *bad_recv;
	struct end end = open_end(DEPTH);
	double start = 0;

	describe(end.pd, size, source, sges);
	describe(end.pd, header + size, sink, sges);
	if (header)
		use_datagrams(&end, &send, &recv);
	else
		MUST(!ibv_post_recv(end.qp, &recv, &bad_recv));
	for (int turn = is_server - 2 * (count / 10 + 1); turn < 2 * count + is_server; turn++) {
		if (turn == 0)
			start = now();
		if (turn % 2) {
			MUST(complete(end.recv_cq, end.channel) == header + size);
			MUST(!ibv_post_recv(end.qp, &recv, &bad_recv));
			continue;
		}
		for (double since = pause ? now() : 0; pause && now() - since < pause;)
			;
		MUST(!ibv_post_send(end.qp, &send, &bad_send));
		complete(end.send_cq, NULL);
	}
	return (now() - start) / (2 * count) - pause;
}

static double registering(size_t size, int count)
{
	struct end end = open_end(DEPTH);
	void *memory = touched(size);
	double start = now();

	for (int n = 0; n < count && !is_server; n++) {
		struct ibv_mr *mr = ibv_reg_mr(end.pd, memory, size, IBV_ACCESS_LOCAL_WRITE);

		MUST(mr && !ibv_dereg_mr(mr));
	}
	return (now() - start) / count;
}

static double connecting(int depth, int count)
{
	double start;

	close_end(open_end(depth));
	start = now();
	for (int n = 0; n < count; n++)
		close_end(open_end(depth));
	return (now() - start) / count;
}

int main(int argc, char **argv)
{
	struct rdma_cm_id *listener;
	size_t size;
	int count;

	MUST(argc == 5 && (events = rdma_create_event_channel()));
	feature = argv[1], is_server = !strcmp(argv[2], "server"), size = atol(argv[3]), count = atoi(argv[4]);
	address.sin_port = htons(PORT), address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
	if (is_server) {
		MUST(!rdma_create_id(events, &listener, NULL, RDMA_PS_TCP));
		MUST(!rdma_bind_addr(listener, (struct sockaddr *)&address) && !rdma_listen(listener, 8));
		fputs("listening\n", stderr);
	}
	printf("%f\n", is("connect") ? connecting(size, count) : (is("register") ? registering : ping_pong)(size, count));
	return 0;
}
