/* Prints the route and a path to an IPv4 address: `cc path.c -libat -o path && ./path 192.0.2.7` */
#include <arpa/inet.h>
#include <infiniband/at.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void ended(uint64_t req_id, void *count, int rec_num)
{
	(void)req_id;
	*(int *)count = rec_num;
}

/* Waits for a request if it was left pending, and exits unless it found something. */
static void finish(const char *what, int returned, int *count)
{
	if (returned == 0 && (returned = ib_at_callback_get()) == 0)
		returned = *count;
	if (returned <= 0) {
		fprintf(stderr, "no %s: %s\n", what, returned ? strerror(-returned) : "not found");
		exit(1);
	}
}

int main(int argc, char **argv)
{
	char sgid[INET6_ADDRSTRLEN], dgid[INET6_ADDRSTRLEN];
	int count = 0;
	struct ib_at_completion completion = { ended, &count, 0 };
	struct ib_at_ib_route route;
	struct ib_sa_path_rec path;
	uint64_t req_id;
	uint32_t ip;

	if (argc != 2 || inet_pton(AF_INET, argv[1], &ip) != 1) {
		fprintf(stderr, "usage: %s IPV4-ADDRESS\n", argv[0]);
		return 2;
	}
	finish("route", ib_at_route_by_ip(ip, 0, 0, 0, &route, &completion), &count);
	finish("path", ib_at_paths_by_route(&route, 0, &path, 1, &completion, &req_id), &count);
	printf("%s to %s by %s port %d: LID %d to %d, MTU %d\n",
	       inet_ntop(AF_INET6, &route.sgid, sgid, sizeof(sgid)),
	       inet_ntop(AF_INET6, &route.dgid, dgid, sizeof(dgid)),
	       route.out_dev ? route.out_dev->name : "an unlisted device", route.out_port,
	       ntohs(path.slid), ntohs(path.dlid), 128 << path.mtu);
	return 0;
}
