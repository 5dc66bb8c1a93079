/* A program for sanitizers and valgrind. It is correct, unless its ARGUMENT names a bug to plant. */
#include "pair.h"

#include <arpa/inet.h>
#include <pthread.h>
#include <rdma/rdma_cma.h>
#include <signal.h>

#define HAS_BUG(name) (!strcmp(argument, name))
#define ROUNDS 8
#define TEXT "a message that is too long to be scattered to a CQE, even to one of 128 bytes"

/* Programs send their structs whole, with padding and fields that they never set. */
struct message {
	char text[sizeof(TEXT)];
	uint64_t address, counter;
	uint32_t key;
	char unset[100];
};

static pthread_t start(void *(*body)(void *), void *data)
{
	pthread_t thread;

	CHECK(!pthread_create(&thread, NULL, body, data));
	return thread;
}

/* Its bytes are as `malloc` left them. */
static void add_memory(struct end *end)
{
	CHECK((end->pd = ibv_alloc_pd(end->context)) && (end->bytes = malloc(LEN)));
	CHECK(end->mr = ibv_reg_mr(end->pd, end->bytes, LEN, ALL_ACCESS));
}

static struct end fresh_end(void)
{
	struct end end = { .reads_out = 4, .reads_in = 4, .rnr_retry = 7 };
	struct ibv_device **devices = ibv_get_device_list(NULL);

	CHECK(devices && *devices && (end.context = ibv_open_device(*devices)));
	ibv_free_device_list(devices);
	add_memory(&end);
	CHECK(end.cq = ibv_create_cq(end.context, 64, NULL, NULL, 0));
	return end;
}

static void release(struct end *end)
{
	CHECK(!ibv_destroy_cq(end->cq) && !ibv_dereg_mr(end->mr) && !ibv_dealloc_pd(end->pd));
	free(end->bytes);
}

static void close_end(struct end *end)
{
	CHECK(!ibv_destroy_qp(end->qp));
	release(end);
	CHECK(!ibv_close_device(end->context));
}

/* Sends the address of the message itself. */
static void offer(struct end *end)
{
	struct message *message = (void *)end->bytes;

	strcpy(message->text, TEXT);
	message->address = (uintptr_t)message;
	message->counter = 40;
	message->key = end->mr->rkey;
	perform(end, SEND(part(end, 0, sizeof(*message))), IBV_WC_SUCCESS);
}

/* Reads, changes and writes what an offer at the start of the buffer names. */
static void use_offer(struct end *end)
{
	struct message *offer = (void *)end->bytes, *copy = offer + 1;
	struct ibv_sge whole = part(end, sizeof(*offer), sizeof(*offer)), word = part(end, 4096, 8);
	struct ibv_send_wr add = { .opcode = IBV_WR_ATOMIC_FETCH_AND_ADD, .sg_list = &word, .num_sge = 1 };

	CHECK(!strcmp(offer->text, TEXT));
	add.wr.atomic.remote_addr = offer->address + offsetof(struct message, counter);
	add.wr.atomic.rkey = offer->key;
	add.wr.atomic.compare_add = 2;
	perform(end, add, IBV_WC_SUCCESS);
	CHECK(*(uint64_t *)(end->bytes + 4096) == 40);
	perform(end, RDMA(READ, whole, offer->address, offer->key), IBV_WC_SUCCESS);
	CHECK(copy->counter == 42 && !strcmp(copy->text, TEXT));
	perform(end, RDMA(WRITE, whole, offer->address + sizeof(*offer), offer->key), IBV_WC_SUCCESS);
}

static void *exchange(void *unused)
{
	struct end a = fresh_end(), b = fresh_end();
	/* Only the fields that a send uses are set. */
	struct ibv_send_wr request, *bad;
	struct ibv_sge inlined = part(&a, 0, 60);

	connect_ends(&a, &b);
	receive(&b, 0, LEN);
	offer(&a);
	completion(&b, IBV_WC_SUCCESS);
	use_offer(&b);
	CHECK(((struct message *)a.bytes)[1].counter == 42);

	receive(&b, 6000, 100);
	request.next = NULL, request.sg_list = &inlined, request.num_sge = 1;
	request.opcode = IBV_WR_SEND, request.send_flags = IBV_SEND_INLINE | IBV_SEND_SIGNALED;
	CHECK(!ibv_post_send(a.qp, &request, &bad));
	completion(&a, IBV_WC_SUCCESS);
	CHECK(completion(&b, IBV_WC_SUCCESS).byte_len == 60 && !memcmp(b.bytes + 6000, TEXT, 60));

	if (HAS_BUG("overflow"))
		((volatile char *)b.bytes)[LEN] = 0;
	close_end(&a);
	close_end(&b);
	return NULL;
}

static void verbs(void)
{
	static struct ibv_pd *volatile pd;
	/* It is still open at the exit, as are the device's threads. */
	static struct end kept;

	exchange(NULL);
	kept = fresh_end();
	for (int i = 0; i < 10 && HAS_BUG("leak"); i++)
		CHECK(pd = ibv_alloc_pd(kept.context));
}

static int shared_count;

/* The two threads meet by a means that orders nothing. */
static void *exchange_and_count(void *unused)
{
	static int arrivals;

	exchange(NULL);
	__atomic_fetch_add(&arrivals, 1, __ATOMIC_RELAXED);
	AWAIT(__atomic_load_n(&arrivals, __ATOMIC_RELAXED) % 2 == 0);
	if (HAS_BUG("race"))
		shared_count++;
	return NULL;
}

static void threads(void)
{
	pthread_t other = start(exchange_and_count, NULL);

	exchange_and_count(NULL);
	CHECK(!pthread_join(other, NULL));
}

/* Takes each request's record from its `wr_id`, which only the device has handed over. */
static void *take_records(void *cq)
{
	struct ibv_wc wc;

	for (int round = 0; round < ROUNDS; round++) {
		AWAIT(ibv_poll_cq(cq, 1, &wc));
		CHECK(!wc.status && *(int *)wc.wr_id == round);
		free((void *)wc.wr_id);
	}
	return NULL;
}

static uint64_t record(int round)
{
	int *record = malloc(sizeof(*record));

	*record = round;
	return (uintptr_t)record;
}

static void pollers(void)
{
	struct end a = fresh_end(), b = fresh_end();
	pthread_t sends = start(take_records, a.cq), receives = start(take_records, b.cq);

	connect_ends(&a, &b);
	for (int round = 0; round < ROUNDS; round++) {
		struct ibv_recv_wr receive = { .wr_id = record(round) }, *bad_receive;
		struct ibv_send_wr send = { .opcode = IBV_WR_SEND, .send_flags = IBV_SEND_SIGNALED }, *bad;

		CHECK(!ibv_post_recv(b.qp, &receive, &bad_receive));
		send.wr_id = record(round);
		CHECK(!ibv_post_send(a.qp, &send, &bad));
		if (HAS_BUG("early") && round == ROUNDS - 1)
			*(volatile int *)send.wr_id;
	}
	CHECK(!pthread_join(sends, NULL) && !pthread_join(receives, NULL));
	close_end(&a);
	close_end(&b);
}

static int announced;

static void *take_announcement(void *cq)
{
	take_records(cq);
	CHECK(announced);
	return NULL;
}

static void *announce(void *end)
{
	announced = 1;
	for (int round = 0; round < ROUNDS; round++)
		perform(end, (struct ibv_send_wr){ .opcode = IBV_WR_SEND }, IBV_WC_SUCCESS);
	return NULL;
}

/* One thread fills an SRQ, one sends, and a third hears from both only through the device. */
static void messages(void)
{
	struct end a = fresh_end(), b = fresh_end();
	struct ibv_qp_init_attr_ex shape = shape_of(&b);
	pthread_t sender, receiver;

	CHECK(shape.srq = ibv_create_srq(b.pd, &(struct ibv_srq_init_attr){ .attr = { 16, 1 } }));
	CHECK(b.qp = ibv_create_qp_ex(b.context, &shape));
	connect_ends(&a, &b);
	sender = start(announce, &a), receiver = start(take_announcement, b.cq);
	for (int round = 0; round < ROUNDS; round++) {
		struct ibv_recv_wr receive = { .wr_id = record(round) }, *bad;

		CHECK(!ibv_post_srq_recv(shape.srq, &receive, &bad));
	}
	CHECK(!pthread_join(sender, NULL) && !pthread_join(receiver, NULL));
	close_end(&a);
	CHECK(!ibv_destroy_qp(b.qp) && !ibv_destroy_srq(shape.srq));
	release(&b);
	CHECK(!ibv_close_device(b.context));
}

static void *take_extended_records(void *data)
{
	struct ibv_cq_ex *cq = data;

	for (int round = 0; round < ROUNDS;) {
		AWAIT(!ibv_start_poll(cq, &(struct ibv_poll_cq_attr){}));
		do {
			CHECK(!cq->status && *(int *)cq->wr_id == round++);
			free((void *)cq->wr_id);
		} while (!ibv_next_poll(cq));
		ibv_end_poll(cq);
	}
	return NULL;
}

static void builders(void)
{
	struct end a = fresh_end(), b = fresh_end();
	struct ibv_cq_ex *cq = ibv_create_cq_ex(a.context, &(struct ibv_cq_init_attr_ex){ .cqe = 64 });
	struct ibv_qp_init_attr_ex shape;
	struct ibv_qp_ex *qp;
	pthread_t poller;

	CHECK(cq && !ibv_destroy_cq(a.cq));
	a.cq = ibv_cq_ex_to_cq(cq);
	shape = shape_of(&a);
	shape.comp_mask |= IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
	shape.send_ops_flags = IBV_QP_EX_WITH_RDMA_WRITE;
	CHECK((a.qp = ibv_create_qp_ex(a.context, &shape)) && (qp = ibv_qp_to_qp_ex(a.qp)));
	connect_ends(&a, &b);
	poller = start(take_extended_records, cq);
	for (int round = 0; round < ROUNDS; round++) {
		ibv_wr_start(qp);
		qp->wr_id = record(round), qp->wr_flags = IBV_SEND_SIGNALED;
		ibv_wr_rdma_write(qp, b.mr->rkey, (uintptr_t)b.bytes);
		ibv_wr_set_sge(qp, a.mr->lkey, (uintptr_t)a.bytes, 100);
		CHECK(!ibv_wr_complete(qp));
	}
	CHECK(!pthread_join(poller, NULL));
	close_end(&a);
	close_end(&b);
}

/* The parent has one thread of its own and an open device. Only the child has the bug. */
static void forks(void)
{
	static struct end inherited;
	pid_t child;
	int status;

	inherited = fresh_end();
	if (!(child = fork())) {
		threads();
		verbs();
		exit(0);
	}
	CHECK(waitpid(child, &status, 0) == child && WIFEXITED(status));
	release(&inherited);
	CHECK(!ibv_close_device(inherited.context));
	exit(WEXITSTATUS(status));
}

#include "checked_cm.h"

int main(int argc, char **argv)
{
	const struct test tests[] = {
		TEST(verbs), TEST(threads), TEST(pollers), TEST(messages), TEST(builders),
		TEST(forks), TEST(server), TEST(client), TEST(refused), TEST(signals),
	};

	return run_test(argc, argv, tests, COUNT(tests));
}
