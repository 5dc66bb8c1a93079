/* Uses <infiniband/at.h> as its comments allow, with libibverbs and librdmacm as the witnesses. */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <errno.h>
#include <infiniband/at.h>
#include <poll.h>
#include <pthread.h>
#include <rdma/rdma_cma.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define PATIENCE_MS 60000
#define CHECK(condition)                                                            \
	do {                                                                        \
		if (!(condition)) {                                                 \
			fprintf(stderr, "line %d: %s (%m)\n", __LINE__, #condition); \
			_exit(1);                                                   \
		}                                                                   \
	} while (0)
#define FAILS(call, expected) CHECK((errno = 0, (call) == -(expected)) && errno == (expected))

struct ending {
	uint64_t req_id;
	int rec_num, calls;
};

static void ended(uint64_t req_id, void *context, int rec_num)
{
	struct ending *ending = context;

	*ending = (struct ending){ req_id, rec_num, ending->calls + 1 };
}

/* Returns the rec_num of the one request that is outstanding. */
static int await(const struct ib_at_completion *completion)
{
	struct ending *ending = completion->context;

	ending->calls = 0;
	CHECK(ib_at_callback_get_timed(PATIENCE_MS) == 0);
	CHECK(ending->calls == 1 && ending->req_id == completion->req_id);
	return ending->rec_num;
}

static int is_due(int timeout_ms)
{
	return poll(&(struct pollfd){ .fd = ib_at_get_fd(), .events = POLLIN }, 1, timeout_ms);
}

static int poll_status(uint64_t req_id)
{
	int status;

	while ((status = ib_at_status(req_id)) == IB_AT_STATUS_PENDING)
		usleep(1000);
	return status;
}

/* The route and the path must be those that librdmacm finds. */
static void compare(uint32_t ip, struct ib_at_ib_route *route, const struct ib_sa_path_rec *path)
{
	struct sockaddr_in address = { .sin_family = AF_INET, .sin_addr = { ip } };
	struct ibv_sa_path_rec *theirs;
	struct ibv_port_attr port;
	struct rdma_cm_id *id;

	CHECK(!rdma_create_id(NULL, &id, NULL, RDMA_PS_TCP));
	CHECK(!rdma_resolve_addr(id, NULL, (struct sockaddr *)&address, PATIENCE_MS));
	CHECK(!rdma_resolve_route(id, PATIENCE_MS));
	theirs = id->route.path_rec;
	CHECK(route->out_dev == id->verbs->device && route->out_port == id->port_num);
	CHECK(!memcmp(&route->sgid, &theirs->sgid, 16) && !memcmp(&route->dgid, &theirs->dgid, 16));
	CHECK(!memcmp(&path->sgid, &theirs->sgid, 16) && !memcmp(&path->dgid, &theirs->dgid, 16));
	CHECK(route->attr.pkey == theirs->pkey && path->pkey == theirs->pkey);
	/* RoCE has no LIDs, and Linux leaves other bytes of its own in their place. */
	CHECK(!ibv_query_port(id->verbs, id->port_num, &port) && ntohs(path->slid) == port.lid);
	CHECK(port.link_layer == IBV_LINK_LAYER_ETHERNET || path->dlid == theirs->dlid);
	CHECK(path->mtu == theirs->mtu && path->hop_limit == theirs->hop_limit);
	CHECK(path->reversible == theirs->reversible);
	CHECK(!rdma_destroy_id(id));
}

static void local(uint32_t ip)
{
	struct ending ending;
	struct ib_at_completion completion = { ended, &ending, 0 }, polled = { 0 };
	struct ib_sa_path_rec paths[2] = { 0 }, none = { 0 };
	struct ib_at_ib_route route;
	uint32_t ips[64];
	uint64_t req_id;
	int count;

	CHECK(ib_at_route_by_ip(ip, 0, 0, 0, &route, &completion) == 1 && !is_due(0));
	CHECK(ib_at_route_by_ip(ip, ip, 0, IB_AT_ROUTE_FORCE_RESOLVE, &route, NULL) == 1);
	/* The original's sample program waits for a callback after each, cached or not. */
	for (int round = 0; round < 3; round++) {
		CHECK(ib_at_paths_by_route(&route, 0, paths, 2, &completion, &req_id) == 0);
		CHECK(req_id == completion.req_id && is_due(round ? 0 : PATIENCE_MS));
		CHECK(await(&completion) == 1);
		CHECK(ib_at_status(req_id) == IB_AT_STATUS_COMPLETED && !is_due(0));
	}
	compare(ip, &route, paths);
	CHECK(!memcmp(paths + 1, &none, sizeof(none)));
	CHECK(ib_at_paths_by_route(&route, 0, paths, 2, NULL, &req_id) == 1 && req_id == 0);
	CHECK(ib_at_invalidate_paths(&route) == 1 && ib_at_invalidate_paths(NULL) == 0);

	/* A program that only polls gets its answer, and leaves no callback behind. */
	paths[0] = none;
	CHECK(ib_at_paths_by_route(&route, 0, paths, 2, &polled, &req_id) == 0);
	CHECK(poll_status(req_id) == IB_AT_STATUS_COMPLETED && !is_due(0));
	compare(ip, &route, paths);
	CHECK(ib_at_paths_by_route(&route, 0, paths, 2, &polled, &req_id) == 0 && !is_due(20));
	CHECK(ib_at_status(req_id) == IB_AT_STATUS_COMPLETED);
	/* Once the end has been reported, the output is the program's again. */
	CHECK(ib_at_paths_by_route(&route, 0, paths, 2, &completion, &req_id) == 0);
	CHECK(poll_status(req_id) == IB_AT_STATUS_COMPLETED);
	paths[0] = none;
	CHECK(await(&completion) == 1 && !memcmp(paths, &none, sizeof(none)));

	CHECK(ib_at_ips_by_subnet(ip, ~0u, ips, 64) == 1 && ips[0] == ip);
	CHECK(ib_at_ips_by_gid(&route.sgid, ips, 64, &completion) == 0);
	count = await(&completion);
	CHECK(count > 0 && memmem(ips, count * sizeof(ip), &ip, sizeof(ip)));

	FAILS(ib_at_route_by_ip(inet_addr("224.0.0.1"), 0, 0, 0, &route, &completion), ENETUNREACH);
	FAILS(ib_at_route_by_ip(ip, 0, 0, 3, &route, NULL), EINVAL);
	FAILS(ib_at_route_by_ip(ip, 0, 0, 0, NULL, NULL), EINVAL);
	FAILS(ib_at_paths_by_route(&route, 0, paths, 0, NULL, &req_id), EINVAL);
	FAILS(ib_at_paths_by_route(&route, 0, paths, 1, NULL, NULL), EINVAL);
	FAILS(ib_at_ips_by_gid(NULL, ips, 1, NULL), EINVAL);
	FAILS(ib_at_status(1 << 30), EINVAL);
	FAILS(ib_at_callback_get_timed(5), ETIMEDOUT);
	CHECK(ib_at_cancel(req_id) == -1 && errno == EINVAL);
}

enum { REQUESTS = 2000 };
static struct ib_sa_path_rec many[REQUESTS];
static uint64_t ids[REQUESTS];
static int ends[2];

static void report(uint64_t req_id, void *path, int rec_num)
{
	CHECK(rec_num == 1 && ((struct ib_sa_path_rec *)path)->mtu);
	CHECK(ids[(struct ib_sa_path_rec *)path - many] == req_id);
	CHECK(write(ends[1], &req_id, sizeof(req_id)) == sizeof(req_id));
}

static void *run_callbacks(void *unused)
{
	while (!ib_at_callback_get())
		;
	return unused;
}

static void threads_and_a_child(uint32_t ip)
{
	struct ib_at_completion completion = { report, NULL, 0 };
	struct ib_at_ib_route route;
	uint64_t req_id, sum = 0;
	pthread_t threads[3];
	void *outcome;
	int status;

	CHECK(!pipe(ends) && ib_at_route_by_ip(ip, 0, 0, 0, &route, NULL) == 1);
	for (int i = 0; i < 3; i++)
		CHECK(!pthread_create(threads + i, NULL, run_callbacks, NULL));
	for (int i = 0; i < REQUESTS; sum += ids[i++]) {
		completion.context = many + i;
		CHECK(ib_at_paths_by_route(&route, 0, many + i, 1, &completion, ids + i) == 0);
	}
	for (int i = 0; i < REQUESTS; i++, sum -= req_id)
		CHECK(read(ends[0], &req_id, sizeof(req_id)) == sizeof(req_id));
	CHECK(sum == 0);
	for (int i = 0; i < 3; i++)
		CHECK(!pthread_cancel(threads[i]) && !pthread_join(threads[i], &outcome) &&
		      outcome == PTHREAD_CANCELED);

	if (fork() == 0) {
		FAILS(ib_at_status(completion.req_id), EINVAL);
		CHECK(ib_at_route_by_ip(ip, 0, 0, 0, &route, NULL) == 1);
		completion.context = many;
		CHECK(ib_at_paths_by_route(&route, 0, many, 1, &completion, ids) == 0);
		_exit(ib_at_callback_get());
	}
	CHECK(wait(&status) > 0 && status == 0);
	CHECK(ib_at_status(completion.req_id) == IB_AT_STATUS_COMPLETED);
}

/* Nobody has spoken to `ip` yet, and nobody has the address `absent`. */
static void remote(uint32_t ip, uint32_t absent)
{
	struct ending ending;
	struct ib_at_completion completion = { ended, &ending, 0 };
	struct ib_at_ib_route route = { 0 };
	struct ib_sa_path_rec path;
	uint64_t req_id;

	FAILS(ib_at_route_by_ip(absent, 0, 0, 0, &route, NULL), EWOULDBLOCK);
	CHECK(ib_at_route_by_ip(absent, 0, 0, 0, &route, &completion) == 0);
	CHECK(ib_at_status(completion.req_id) == IB_AT_STATUS_PENDING);
	CHECK(ib_at_cancel(completion.req_id) == 0 && await(&completion) == -EINTR);
	CHECK(ib_at_status(completion.req_id) == IB_AT_STATUS_CANCELED);
	CHECK(ib_at_route_by_ip(absent, 0, 0, 0, &route, &completion) == 0);
	CHECK(await(&completion) == 0 && !route.out_port);

	CHECK(ib_at_route_by_ip(ip, 0, 0, 0, &route, &completion) == 0 && await(&completion) == 1);
	CHECK(ib_at_paths_by_route(&route, 0, &path, 1, &completion, &req_id) == 0);
	CHECK(await(&completion) == 1);
	compare(ip, &route, &path);
	/* The kernel now knows the neighbour, so there is nothing to wait for. */
	CHECK(ib_at_invalidate_paths(NULL) == 1);
	CHECK(ib_at_route_by_ip(ip, 0, 0, 0, &route, &completion) == 1);
}

/* Prints two paths to an address in ATS, in saquery's words, and then the port's address. */
static void administrator(uint32_t ip)
{
	struct ending ending;
	struct ib_at_completion completion = { ended, &ending, 0 };
	struct ib_at_ib_route route;
	struct ib_sa_path_rec paths[2];
	char text[INET6_ADDRSTRLEN];
	uint64_t req_id;
	uint32_t back;

	CHECK(ib_at_route_by_ip(ip, 0, 0, IB_AT_ROUTE_FORCE_ATS, &route, &completion) == 0);
	CHECK(await(&completion) == 1);
	CHECK(!ib_at_paths_by_route(&route, IB_AT_PATH_SRC_ROUTE, paths, 2, &completion, &req_id));
	CHECK(await(&completion) == 2);
	CHECK(ib_at_ips_by_gid(&route.dgid, &back, 1, &completion) == 0);
	CHECK(await(&completion) == 1 && back == ip);
	for (struct ib_sa_path_rec *it = paths; it < paths + 2; it++) {
		printf("dgid %s\n", inet_ntop(AF_INET6, &it->dgid, text, sizeof(text)));
		printf("sgid %s\n", inet_ntop(AF_INET6, &it->sgid, text, sizeof(text)));
		printf("dlid %d\nslid %d\n", ntohs(it->dlid), ntohs(it->slid));
		printf("hop_flow_raw 0x%X\n",
		       (unsigned)it->raw_traffic << 31 | ntohl(it->flow_label) << 8 | it->hop_limit);
		printf("tclass 0x%X\n", it->traffic_class);
		printf("num_path_revers 0x%X\n", it->reversible << 7 | it->numb_path);
		printf("pkey 0x%X\nsl 0x%X\n", ntohs(it->pkey), it->sl);
		printf("mtu 0x%X\n", it->mtu_selector << 6 | it->mtu);
		printf("rate 0x%X\n", it->rate_selector << 6 | it->rate);
		printf("pkt_life 0x%X\n", it->packet_life_time_selector << 6 | it->packet_life_time);
		printf("preference 0x%X\n", it->preference);
	}
}

/* The route's device must be the new one once `reload` has made the device anew. */
static void reloaded(uint32_t ip, const char *reload)
{
	struct ib_at_ib_route before, after;

	CHECK(ib_at_route_by_ip(ip, 0, 0, 0, &before, NULL) == 1 && !system(reload));
	while (ib_at_route_by_ip(ip, 0, 0, IB_AT_ROUTE_FORCE_RESOLVE, &after, NULL) != 1)
		usleep(10000);
	CHECK(after.out_dev == *ibv_get_device_list(NULL) && ibv_open_device(after.out_dev));
}

int main(int argc, char **argv)
{
	CHECK(argc > 2);
	if (!strcmp(argv[1], "local")) {
		local(inet_addr(argv[2]));
		threads_and_a_child(inet_addr(argv[2]));
	} else if (!strcmp(argv[1], "remote") && argc == 4) {
		remote(inet_addr(argv[2]), inet_addr(argv[3]));
	} else if (!strcmp(argv[1], "reloaded") && argc == 4) {
		reloaded(inet_addr(argv[2]), argv[3]);
	} else {
		CHECK(!strcmp(argv[1], "administrator"));
		administrator(inet_addr(argv[2]));
	}
	return 0;
}
