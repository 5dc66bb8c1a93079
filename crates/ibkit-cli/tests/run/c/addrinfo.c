/* rdma_resolve_addrinfo and rdma_write_cm_event, which need the newest librdmacm. */
#include "check.h"
#include <arpa/inet.h>
#include <infiniband/ib.h>
#include <poll.h>
#include <rdma/rdma_cma.h>

static const struct rdma_addrinfo by_sa = { .ai_flags = RAI_SA };
static struct rdma_event_channel *channel;
static struct rdma_cm_event last;

static struct rdma_cm_id *new_id(void)
{
	struct rdma_cm_id *id;

	CHECK(channel || (channel = rdma_create_event_channel()));
	CHECK(!rdma_create_id(channel, &id, NULL, RDMA_PS_IB));
	return id;
}

static void expect(enum rdma_cm_event_type type, int status)
{
	struct pollfd ready = { channel->fd, POLLIN };
	struct rdma_cm_event *event;

	CHECK(poll(&ready, 1, PATIENCE_MS) == 1 && !rdma_get_cm_event(channel, &event));
	last = *event;
	CHECK(!rdma_ack_cm_event(event) && last.event == type && last.status == status);
}

/* librdmacm reports a refused command as errno -1, so the kernel's own shows only in a trace. */
#define REFUSED(call) CHECK((call) == -1)

static void names(void)
{
	struct rdma_addrinfo hints = { .ai_flags = RAI_DNS, .ai_port_space = RDMA_PS_TCP }, *found;
	struct rdma_cm_id *id = new_id();
	struct sockaddr_in *address;

	FAILS(rdma_query_addrinfo(id, &found), ENOENT);
	CHECK(!rdma_resolve_addrinfo(id, argument, "7471", &hints));
	expect(RDMA_CM_EVENT_ADDRINFO_RESOLVED, 0);
	CHECK(last.id == id && !rdma_query_addrinfo(id, &found));
	address = (struct sockaddr_in *)found->ai_dst_addr;
	CHECK(address->sin_addr.s_addr == inet_addr(argument) && address->sin_port == htons(7471));
	CHECK(!rdma_resolve_addr(id, NULL, found->ai_dst_addr, PATIENCE_MS));
	expect(RDMA_CM_EVENT_ADDR_RESOLVED, 0);
	CHECK(!rdma_destroy_id(id));
}

static void own_events(void)
{
	struct rdma_cm_id *id = new_id();

	CHECK(!rdma_write_cm_event(id, RDMA_CM_EVENT_USER, -7, 0x1122334455667788));
	CHECK(!rdma_write_cm_event(id, RDMA_CM_EVENT_USER, 0, 2));
	expect(RDMA_CM_EVENT_USER, -7);
	CHECK(last.id == id && last.param.arg == 0x1122334455667788);
	/* This waits for every event that the device counts as read, and drops the second. */
	CHECK(!rdma_destroy_id(id) && poll(&(struct pollfd){ channel->fd, POLLIN }, 1, 0) == 0);
}

/* The errno of RESOLVE_IB_SERVICE or of QUERY_IB_SERVICE, as commands 23 and 19. */
static int command(uint32_t number, uint32_t id)
{
	static char response[4096];
	uint32_t words[24] = { number, 88 | sizeof(response) << 16, id };

	if (number == 19) {
		memcpy(&words[2], &(uint64_t){ (uintptr_t)response }, 8);
		words[4] = id, words[5] = 3;
	}
	return write(channel->fd, words, sizeof(words)) < 0 ? errno : 0;
}

static void services_on_roce(void)
{
	struct sockaddr_in at = { AF_INET, 0, { inet_addr(argument) } };
	struct rdma_cm_id *id = new_id();
	struct rdma_addrinfo *found;
	uint32_t handle = 0;

	while (command(19, handle) != ENODATA)
		CHECK(++handle < 100);
	CHECK(command(23, handle) == EINVAL);
	CHECK(!rdma_bind_addr(id, (struct sockaddr *)&at) && command(23, handle) == EOPNOTSUPP);
	REFUSED(rdma_resolve_addrinfo(id, NULL, "store", &by_sa));
	FAILS(rdma_getaddrinfo(NULL, "store", &by_sa, &found), ENOENT);
}

static struct rdma_cm_id *on_the_port(uint64_t sid)
{
	struct sockaddr_ib at = { AF_IB, 0xffff, .sib_sid = htobe64(sid), .sib_sid_mask = sid ? ~0ULL : 0 };
	struct rdma_cm_id *id = new_id();

	CHECK(!ibv_query_gid(rdma_get_devices(NULL)[0], 1, 0, (union ibv_gid *)&at.sib_addr));
	CHECK(!rdma_bind_addr(id, (struct sockaddr *)&at));
	return id;
}

static uint64_t service_id(struct rdma_addrinfo *it)
{
	return be64toh(((struct sockaddr_ib *)it->ai_dst_addr)->sib_sid);
}

/* The subnet has "store" at the ports 7471 to 7477, which is more than librdmacm first asks for. */
static void services_on_infiniband(void)
{
	const uint64_t first = 0x01060000 + 7471;
	struct rdma_cm_id *listener = on_the_port(first), *id = on_the_port(0);
	struct rdma_addrinfo *found, *it;
	uint64_t next = first;

	CHECK(!rdma_listen(listener, 1));
	REFUSED(rdma_resolve_addrinfo(new_id(), NULL, "store", &by_sa));
	CHECK(!rdma_resolve_addrinfo(id, NULL, "stor", &by_sa));
	expect(RDMA_CM_EVENT_ADDRINFO_ERROR, -ENODATA);
	CHECK(!rdma_resolve_addrinfo(id, NULL, "store", &by_sa));
	expect(RDMA_CM_EVENT_ADDRINFO_RESOLVED, 0);
	CHECK(!rdma_query_addrinfo(id, &found));
	for (it = found; it; it = it->ai_next)
		CHECK(it->ai_family == AF_IB && service_id(it) == next++);
	CHECK(next == first + 7);
	REFUSED(rdma_resolve_addrinfo(id, NULL, "store", &by_sa));

	CHECK(!rdma_resolve_route(id, PATIENCE_MS));
	expect(RDMA_CM_EVENT_ROUTE_RESOLVED, 0);
	CHECK(!rdma_connect(id, &(struct rdma_conn_param){ .qp_num = 100 }));
	expect(RDMA_CM_EVENT_CONNECT_REQUEST, 0);
	CHECK(last.listen_id == listener);

	CHECK(!rdma_getaddrinfo(NULL, "0x1061d30", &by_sa, &found));
	CHECK(service_id(found) == first + 1 && !found->ai_next);
}

int main(int argc, char **argv)
{
	const struct test tests[] = {
		TEST(names), TEST(own_events), TEST(services_on_roce), TEST(services_on_infiniband),
	};

	return run_test(argc, argv, tests, COUNT(tests));
}
