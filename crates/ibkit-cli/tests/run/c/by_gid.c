/*
 * Prints what the connection manager makes of addresses by GID, on the first device. The argument is
 * that device's IPv4 address. Nothing is expected here: the test compares two devices' reports.
 */
#include "check.h"
#include <arpa/inet.h>
#include <infiniband/ib.h>
#include <poll.h>
#include <rdma/rdma_cma.h>

#define SID(space, port) ((uint64_t)(space) << 16 | (port))

union address {
	struct sockaddr any;
	struct sockaddr_in in;
	struct sockaddr_ib ib;
};

static struct rdma_event_channel *channel;
static union ibv_gid own, zero, loopback = { .raw[15] = 1 };
static in_addr_t own_ip;

static union address by_gid(union ibv_gid gid, uint64_t sid)
{
	union address it = { .ib = { AF_IB, 0xffff, .sib_sid = htobe64(sid), .sib_sid_mask = ~0ULL } };

	memcpy(&it.ib.sib_addr, &gid, sizeof(gid));
	return it;
}

static union address by_ip(in_addr_t ip, uint16_t port)
{
	return (union address){ .in = { AF_INET, htons(port), { ip } } };
}

static struct rdma_cm_id *new_id(enum rdma_port_space space)
{
	struct rdma_cm_id *id;

	CHECK(!rdma_create_id(channel, &id, NULL, space));
	return id;
}

static int step(const char *name, int result)
{
	printf(" %s=%s", name, result ? strerrorname_np(errno) : "0");
	return !result;
}

static void show(const char *name, struct sockaddr *address)
{
	union address *it = (union address *)address;
	char text[INET6_ADDRSTRLEN];

	if (address->sa_family == AF_INET)
		printf(" %s=%s", name, it->in.sin_addr.s_addr == own_ip ? "ip" : inet_ntoa(it->in.sin_addr));
	else if (!memcmp(&it->ib.sib_addr, &own, sizeof(own)))
		printf(" %s=gid/%x", name, it->ib.sib_pkey);
	else
		printf(" %s=%s", name, inet_ntop(AF_INET6, &it->ib.sib_addr, text, sizeof(text)));
}

/* Prints the next event, and says whether it was of this type. A request is rejected. */
static int event(enum rdma_cm_event_type wanted)
{
	struct pollfd ready = { channel->fd, POLLIN };
	struct rdma_cm_event *it;
	enum rdma_cm_event_type type;
	struct rdma_cm_id *id;

	CHECK(poll(&ready, 1, PATIENCE_MS) == 1 && !rdma_get_cm_event(channel, &it));
	type = it->event, id = it->id;
	printf(" %s(%d)", rdma_event_str(type) + strlen("RDMA_CM_EVENT_"), it->status);
	if (type == RDMA_CM_EVENT_CONNECT_REQUEST) {
		const char *data = it->param.conn.private_data;
		int len = it->param.conn.private_data_len;

		printf(" len=%d mark=%td", len, (char *)memmem(data, len, "mark", 4) - data);
		show("at", rdma_get_local_addr(id));
		show("from", rdma_get_peer_addr(id));
		CHECK(!rdma_reject(id, NULL, 0));
	}
	CHECK(!rdma_ack_cm_event(it));
	if (type == RDMA_CM_EVENT_CONNECT_REQUEST)
		CHECK(!rdma_destroy_id(id));
	return type == wanted;
}

static void try_bind(const char *name, enum rdma_port_space space, union address at)
{
	struct rdma_cm_id *id = new_id(space);

	printf("bind %s:", name);
	if (step("bind", rdma_bind_addr(id, &at.any)))
		printf(" device=%d sid=%#lx", !!id->verbs,
		       be64toh(((struct sockaddr_ib *)rdma_get_local_addr(id))->sib_sid));
	puts("");
	CHECK(!rdma_destroy_id(id));
}

static void try_connect(const char *name, enum rdma_port_space space, union address to,
			const void *data, int len)
{
	static uint32_t qp_num = 100;
	struct rdma_conn_param param = { data, len, .qp_num = qp_num++ };
	struct rdma_cm_id *id = new_id(space);

	printf("  %s:", name);
	if (step("address", rdma_resolve_addr(id, NULL, &to.any, PATIENCE_MS)) &&
	    event(RDMA_CM_EVENT_ADDR_RESOLVED)) {
		show("source", rdma_get_local_addr(id));
		if (step("route", rdma_resolve_route(id, PATIENCE_MS)) &&
		    event(RDMA_CM_EVENT_ROUTE_RESOLVED) && step("connect", rdma_connect(id, &param)) &&
		    event(RDMA_CM_EVENT_CONNECT_REQUEST))
			event(RDMA_CM_EVENT_REJECTED);
	}
	puts("");
	CHECK(!rdma_destroy_id(id));
}

static void try_listener(const char *name, enum rdma_port_space space, union address at)
{
	uint16_t port = at.any.sa_family == AF_IB ? be64toh(at.ib.sib_sid) : ntohs(at.in.sin_port);
	union address gid = by_gid(own, SID(space, port));
	/* An ib_connect_hdr, and then the program's own data. */
	uint32_t data[10] = {};
	struct rdma_cm_id *id = new_id(space);

	memcpy(&data[9], "mark", 4);
	printf("listen %s:", name);
	if (step("bind", rdma_bind_addr(id, &at.any)) && step("listen", rdma_listen(id, 8))) {
		puts("");
		try_connect("by IP", space, by_ip(own_ip, port), "mark", 4);
		try_connect("no room for a header", space, gid, "mark", 4);
		try_connect("an empty header", space, gid, data, sizeof(data));
		data[0] = htonl(0x40 << 16 | 9), data[4] = data[8] = own_ip;
		try_connect("an IP header", space, gid, data, sizeof(data));
		try_bind("the same port", space, by_gid(zero, SID(space, port)));
	} else {
		puts("");
	}
	CHECK(!rdma_destroy_id(id));
}

int main(int argc, char **argv)
{
	const uint64_t tcp = SID(RDMA_PS_TCP, 7471);
	struct ibv_context **devices = rdma_get_devices(NULL);
	union ibv_gid neighbour, remote;
	union address address;
	static const char zeroes[93];

	CHECK(argc == 2 && devices && !ibv_query_gid(devices[0], 1, 0, &own));
	CHECK((channel = rdma_create_event_channel()));
	own_ip = inet_addr(argv[1]);
	neighbour = remote = own, neighbour.raw[9] ^= 0x55, remote.raw[7] ^= 0x55;

	try_bind("the wildcard", RDMA_PS_TCP, by_gid(zero, tcp));
	try_bind("its own GID", RDMA_PS_TCP, by_gid(own, tcp));
	try_bind("another's GID", RDMA_PS_TCP, by_gid(neighbour, tcp));
	try_bind("a TCP service in the IB space", RDMA_PS_IB, by_gid(zero, tcp));
	try_bind("a TCP service in the UDP space", RDMA_PS_UDP, by_gid(zero, tcp));
	try_bind("any other service", RDMA_PS_IB, by_gid(zero, 0x1234567800001d2f));
	address = by_gid(zero, 0x1234567800001d2f), address.ib.sib_sid_mask = htobe64(0xffff);
	try_bind("a port alone", RDMA_PS_IB, address);

	puts("no listener:");
	try_connect("its own GID", RDMA_PS_TCP, by_gid(own, tcp), zeroes, 92);
	try_connect("too much data", RDMA_PS_TCP, by_gid(own, tcp), zeroes, 93);
	try_connect("loopback", RDMA_PS_TCP, by_gid(loopback, tcp), NULL, 0);
	try_connect("a neighbour", RDMA_PS_TCP, by_gid(neighbour, tcp), NULL, 0);
	try_connect("another subnet", RDMA_PS_TCP, by_gid(remote, tcp), NULL, 0);
	address = by_gid(own, tcp), address.ib.sib_pkey = htons(0x8001);
	try_connect("another partition", RDMA_PS_TCP, address, NULL, 0);

	try_listener("on the wildcard GID", RDMA_PS_TCP, by_gid(zero, tcp + 1));
	try_listener("on its GID", RDMA_PS_TCP, by_gid(own, tcp + 2));
	try_listener("on the wildcard IP", RDMA_PS_TCP, by_ip(INADDR_ANY, 7474));
	try_listener("on its IP", RDMA_PS_TCP, by_ip(own_ip, 7475));
	try_listener("for datagrams on its GID", RDMA_PS_UDP, by_gid(own, SID(RDMA_PS_UDP, 7476)));
	try_listener("for datagrams on the wildcard GID", RDMA_PS_UDP, by_gid(zero, SID(RDMA_PS_UDP, 7478)));
	try_listener("for datagrams on its IP", RDMA_PS_UDP, by_ip(own_ip, 7477));
	return 0;
}
