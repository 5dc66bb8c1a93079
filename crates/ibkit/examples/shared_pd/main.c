/* A server on librdmacm and libibverbs, which shares its protection domain with a client that is
 * written in Rust on ibkit. lib.rs is that client, and says how to build the two. */

#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>
#include <rdma/rdma_verbs.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct memory {
	struct ibv_mr *mr;
	void *address;
	size_t length;
};

struct client *client_start(struct ibv_pd *pd, const struct memory *message, const char *host,
			    uint16_t port, struct memory *inbox);
bool client_finish(struct client *client);

#define CHECK(holds) ((holds) ? (void)0 : (perror(#holds), exit(1)))

int main(int argc, char **argv)
{
	if (argc != 2) {
		fprintf(stderr, "usage: %s ADDRESS_OF_AN_ADAPTER\n", argv[0]);
		return 2;
	}
	setvbuf(stdout, NULL, _IOLBF, 0);

	/* What the program had before: a listener, a protection domain and a registration. */
	struct rdma_addrinfo hints = { .ai_flags = RAI_PASSIVE, .ai_port_space = RDMA_PS_TCP }, *own;
	struct rdma_cm_id *listener, *id;
	CHECK(!rdma_getaddrinfo(argv[1], "0", &hints, &own));
	CHECK(!rdma_create_ep(&listener, own, NULL, NULL));
	CHECK(!rdma_listen(listener, 1));
	struct ibv_context **contexts = rdma_get_devices(NULL);
	CHECK(contexts);
	/* A loopback address is bound to no device. */
	struct ibv_pd *pd = ibv_alloc_pd(listener->verbs ? listener->verbs : contexts[0]);
	CHECK(pd);
	static char text[] = "hello from C's registration";
	struct memory message = { ibv_reg_mr(pd, text, sizeof(text), 0), text, strlen(text) }, inbox;
	CHECK(message.mr);

	/* Rust borrows the domain and the registration, and lends a registration of its own. */
	uint16_t port = be16toh(rdma_get_src_port(listener));
	struct client *client = client_start(pd, &message, argv[1], port, &inbox);
	if (!client)
		return 1;

	struct ibv_qp_init_attr attr = {
		.cap = { .max_send_wr = 1, .max_recv_wr = 1, .max_send_sge = 1, .max_recv_sge = 1 },
		.qp_type = IBV_QPT_RC,
	};
	struct ibv_wc wc;
	CHECK(!rdma_get_request(listener, &id));
	CHECK(!rdma_create_qp(id, pd, &attr));
	CHECK(!rdma_post_recv(id, NULL, inbox.address, inbox.length, inbox.mr));
	CHECK(!rdma_accept(id, NULL));
	CHECK(rdma_get_recv_comp(id, &wc) == 1);
	printf("C received %u bytes: %s\n", wc.byte_len, ibv_wc_status_str(wc.status));
	if (!client_finish(client) || wc.status != IBV_WC_SUCCESS)
		return 1;

	/* Each side destroys what it has made. The domain would be busy if Rust had left anything. */
	rdma_destroy_ep(id);
	CHECK(!ibv_dereg_mr(message.mr));
	CHECK(!ibv_dealloc_pd(pd));
	rdma_destroy_ep(listener);
	rdma_free_devices(contexts);
	rdma_freeaddrinfo(own);
	puts("C has deallocated its domain");
	return 0;
}
