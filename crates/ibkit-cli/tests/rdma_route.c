/* Prints, as JSON, the route that librdmacm finds to an address, from a second if that is given. */
#include <arpa/inet.h>
#include <netdb.h>
#include <rdma/rdma_cma.h>
#include <stdio.h>

static void print_gid(const char *name, const union ibv_gid *gid)
{
	printf("\"%s\": \"", name);
	for (int i = 0; i < 16; i += 2)
		printf("%02x%02x%s", gid->raw[i], gid->raw[i + 1], i < 14 ? ":" : "\", ");
}

int main(int argc, char **argv)
{
	struct addrinfo hints = { .ai_flags = AI_NUMERICHOST }, *address, *source = NULL;
	struct rdma_cm_id *id;
	if (argc < 2 || getaddrinfo(argv[1], NULL, &hints, &address) ||
	    (argc > 2 && getaddrinfo(argv[2], NULL, &hints, &source)) ||
	    rdma_create_id(NULL, &id, NULL, RDMA_PS_TCP) ||
	    rdma_resolve_addr(id, source ? source->ai_addr : NULL, address->ai_addr, 30000) ||
	    rdma_resolve_route(id, 30000)) {
		perror("cannot resolve");
		return 1;
	}
	const struct ibv_sa_path_rec *path = id->route.path_rec;
	printf("{");
	print_gid("sgid", &id->route.addr.addr.ibaddr.sgid);
	print_gid("dgid", &id->route.addr.addr.ibaddr.dgid);
	printf("\"device\": \"%s\", \"port\": %d, ", id->verbs->device->name, id->port_num);
	if (!id->route.num_paths)
		return puts("\"path\": null}") < 0;
	printf("\"path\": {\"mtu\": \"%d\", \"hop_limit\": %d, \"pkey\": %d}}\n", 128 << path->mtu,
	       path->hop_limit, ntohs(path->pkey));
}
