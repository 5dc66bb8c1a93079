/* A client of the address translation device, with the layouts of libibat's commands. */
#include "check.h"

#include <arpa/inet.h>
#include <infiniband/verbs.h>
#include <poll.h>
#include <rdma/ib_user_sa.h>

enum { ROUTE_BY_IP, PATHS_BY_ROUTE, IPS_BY_GID, IPS_BY_SUBNET, EVENT = 7 };

struct completion { void *function, *context; uint64_t request; };
struct route { union ibv_gid source, destination; void *device; int port; uint16_t qos, pkey, type; };
struct event { uint64_t function, context, request; int32_t count; };
struct by_ip {
	uint32_t destination, source; int tos; uint16_t flags;
	struct route *route; struct completion *completion;
};
struct by_route {
	struct route *route; uint32_t type; struct ib_user_path_rec *paths; int room;
	struct completion *completion; uint64_t *request;
};
struct by_subnet { uint32_t network, mask; uint32_t *addresses; int room; };

static int fd;

#define SEND(number, body) send_command(number, &body, sizeof(body))

static int send_command(uint32_t number, const void *body, uint16_t size)
{
	struct { uint32_t number; uint16_t in, out; char body[64]; } command = { number, size, 32 };

	memcpy(command.body, body, size);
	return write(fd, &command, 8 + size);
}

static void resolving(void)
{
	struct ibv_context *context = ibv_open_device(*ibv_get_device_list(NULL));
	struct completion completion = { &fd, &completion };
	struct ibv_port_attr port;
	union ibv_gid gid;
	struct route route;
	struct ib_user_path_rec paths[2];
	uint64_t request;
	uint32_t addresses[4];
	struct by_ip by_ip = { inet_addr("127.0.0.1"), .route = &route, .completion = &completion };
	struct by_route by_route = { &route, 0, paths, 2, &completion, &request };
	struct by_subnet by_subnet = { inet_addr("127.0.0.0"), inet_addr("255.0.0.0"), addresses, 4 };
	struct event event, *response = &event;

	CHECK(context && !ibv_query_gid(context, 1, 0, &gid) && !ibv_query_port(context, 1, &port));
	CHECK((fd = open("/dev/infiniband/uat", O_RDWR)) >= 0);
	CHECK(SEND(ROUTE_BY_IP, by_ip) == 1 && route.port == 1 && route.pkey == 0xffff);
	CHECK(!memcmp(&route.source, &gid, 16) && !memcmp(&route.destination, &gid, 16));
	/* The first event is polled for, and the others are waited for in the command. */
	for (int round = 0; round < 3; round++) {
		memset(paths, 0, sizeof(paths));
		CHECK(SEND(PATHS_BY_ROUTE, by_route) == 0 && request == completion.request);
		CHECK(round || poll(&(struct pollfd){ fd, POLLIN }, 1, PATIENCE_MS) == 1);
		CHECK(SEND(EVENT, response) == 0 && event.request == request && event.count == 1);
		CHECK(event.function == (uintptr_t)&fd && event.context == (uintptr_t)&completion);
		CHECK(ntohs(paths[0].dlid) == port.lid && paths[0].mtu == port.active_mtu);
	}
	by_route.completion = NULL;
	CHECK(SEND(PATHS_BY_ROUTE, by_route) == 1);
	CHECK(SEND(IPS_BY_SUBNET, by_subnet) == 1 && addresses[0] == by_ip.destination);

	by_ip.route = (void *)read_only_page();
	FAILS(SEND(ROUTE_BY_IP, by_ip), EFAULT);
	by_route.route = (void *)(read_only_page() + 4096);
	FAILS(SEND(PATHS_BY_ROUTE, by_route), EFAULT);
	FAILS(SEND(99, by_ip), EINVAL);

	/* No interface has this address. The resolver looks at their list, and sends nothing. */
	by_ip = (struct by_ip){ inet_addr("203.0.113.77"), .route = &route, .completion = &completion };
	FAILS(SEND(ROUTE_BY_IP, by_ip), ENETUNREACH);
	CHECK(!fcntl(fd, F_SETFL, O_NONBLOCK));
	FAILS(SEND(EVENT, response), EAGAIN);
}

int main(int argc, char **argv)
{
	return run_test(argc, argv, &(struct test)TEST(resolving), 1);
}
