/* A writer of the example store in C, where nothing keeps a buffer from being reused too early. */
#include "pair.h"

#include <stdbool.h>

#define ROUNDS 40
#define VALUE_LEN 3000
/* Where things are in the server's memory, and in the client's. */
enum { HEADER = 0, VALUE = 8, READ_BACK = 4096 };

static struct end client, server;

static void post(struct ibv_send_wr request)
{
	struct ibv_send_wr *bad;

	request.send_flags = IBV_SEND_SIGNALED;
	CHECK(!ibv_post_send(client.qp, &request, &bad));
}

/* Waits for the request, and connects anew if that has failed. */
static bool succeeds(void)
{
	struct ibv_wc wc;

	AWAIT(ibv_poll_cq(client.cq, 1, &wc));
	CHECK(wc.status == IBV_WC_SUCCESS || wc.status == IBV_WC_RETRY_EXC_ERR);
	if (wc.status != IBV_WC_SUCCESS)
		reconnect(&client, &server);
	return wc.status == IBV_WC_SUCCESS;
}

/* If it finds the new header there already, an attempt that seemed to fail has stored it. */
static void change_header(uint64_t old, uint64_t new)
{
	struct ibv_sge sge = part(&client, HEADER, 8);
	uint64_t found;

	do
		post((struct ibv_send_wr){
			.opcode = IBV_WR_ATOMIC_CMP_AND_SWP, .sg_list = &sge, .num_sge = 1,
			.wr.atomic = { (uintptr_t)server.bytes + HEADER, old, new, server.mr->rkey },
		});
	while (!succeeds());
	memcpy(&found, client.bytes + HEADER, 8);
	CHECK(found == old || found == new);
}

static void run(bool reuses_buffer)
{
	client = open_end(0);
	server = open_end(0);
	connect_ends(&client, &server);
	for (uint64_t round = 1; round <= ROUNDS; round++) {
		uint64_t locked = (round - 1) << 8 | 1;

		change_header(locked - 1, locked);
		do {
			memset(client.bytes + VALUE, round, VALUE_LEN);
			post(RDMA(WRITE, part(&client, VALUE, VALUE_LEN), server.bytes + VALUE, server.mr->rkey));
			/* The bug: the adapter may not have read the buffer yet. */
			if (reuses_buffer)
				memset(client.bytes + VALUE, 0, VALUE_LEN);
		} while (!succeeds());
		change_header(locked, round << 8);

		do
			post(RDMA(READ, part(&client, READ_BACK, VALUE_LEN), server.bytes + VALUE, server.mr->rkey));
		while (!succeeds());
		for (int i = 0; i < VALUE_LEN; i++)
			CHECK("the stored value is intact" && client.bytes[READ_BACK + i] == (char)round);
	}
	puts("stored every value");
}

static void correct(void)
{
	run(false);
}

static void reused_buffer(void)
{
	run(true);
}

int main(int argc, char **argv)
{
	static const struct test tests[] = { TEST(correct), TEST(reused_buffer) };

	return run_test(argc, argv, tests, COUNT(tests));
}
