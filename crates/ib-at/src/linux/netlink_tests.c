/*
 * Plays the kernel on standard input, for the netlink requests of netlink_tests.rs in their order.
 * It builds each request that it expects from Linux's headers, and fails unless the same bytes come.
 */
#include <arpa/inet.h>
#include <net/if_arp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include <errno.h>
#include <linux/if.h>
#include <linux/rtnetlink.h>
#include <rdma/ib_user_ioctl_verbs.h>
#include <rdma/rdma_netlink.h>

/* The datagram that is being built, and its last message. */
static _Alignas(8) unsigned char datagram[4096];
static struct nlmsghdr *last;

static void start(int type, int flags, const void *header, size_t len)
{
	last = (void *)(last ? (unsigned char *)last + NLMSG_ALIGN(last->nlmsg_len) : datagram);
	*last = (struct nlmsghdr){ NLMSG_LENGTH(len), type, flags };
	memcpy(NLMSG_DATA(last), header, len);
}

#define START(type, flags, tag, ...) \
	start(type, flags, &(struct tag){ __VA_ARGS__ }, sizeof(struct tag))
#define START_NLDEV(command, flags) \
	start(RDMA_NL_GET_TYPE(RDMA_NL_NLDEV, RDMA_NLDEV_CMD_##command), flags, "", 0)
#define DUMP (NLM_F_REQUEST | NLM_F_DUMP)

static void put(int type, const void *value, size_t len)
{
	struct rtattr *attribute = (void *)((unsigned char *)last + last->nlmsg_len);

	*attribute = (struct rtattr){ RTA_LENGTH(len), type };
	memcpy(RTA_DATA(attribute), value, len);
	last->nlmsg_len += RTA_SPACE(len);
}

#define PUT(type, scalar, value) put(type, &(scalar){ value }, sizeof(scalar))
#define PUT_TEXT(type, text) put(type, text, sizeof(text))
#define PUT_BYTES(type, text) put(type, text, sizeof(text) - 1)

static void put_ip(int type, const char *text)
{
	struct in6_addr ip;
	int is_v4 = inet_pton(AF_INET, text, &ip);

	if (!is_v4)
		inet_pton(AF_INET6, text, &ip);
	put(type, &ip, is_v4 ? sizeof(struct in_addr) : sizeof(ip));
}

static size_t length(void)
{
	return (unsigned char *)last + last->nlmsg_len - datagram;
}

static void clear(void)
{
	memset(datagram, 0, sizeof(datagram));
	last = NULL;
}

static void print(const char *side, const unsigned char *bytes, ssize_t len)
{
	fprintf(stderr, "%s:", side);
	for (ssize_t i = 0; i < len; i++)
		fprintf(stderr, " %02x", bytes[i]);
	fprintf(stderr, "\n");
}

static void expect(void)
{
	unsigned char request[sizeof(datagram)];
	ssize_t len = recv(0, request, sizeof(request), 0);

	if (len != (ssize_t)length() || memcmp(request, datagram, len)) {
		print("Rust", request, len);
		print("   C", datagram, length());
		exit(1);
	}
	clear();
}

static void reply(void)
{
	if (send(0, datagram, length(), 0) < 0)
		exit(1);
	clear();
}

static void end_dump(void)
{
	start(NLMSG_DONE, NLM_F_MULTI, &(int){ 0 }, sizeof(int));
	reply();
}

static void refuse(int error)
{
	START(NLMSG_ERROR, 0, nlmsgerr, .error = -error);
	reply();
}

static void expect_route(int family, int bits, const char *to)
{
	START(RTM_GETROUTE, NLM_F_REQUEST, rtmsg, .rtm_family = family, .rtm_dst_len = bits);
	put_ip(RTA_DST, to);
	expect();
}

static void start_route(int family, int type, int interface, const char *source)
{
	START(RTM_NEWROUTE, 0, rtmsg, .rtm_family = family, .rtm_table = RT_TABLE_MAIN,
	      .rtm_type = type);
	PUT(RTA_TABLE, __u32, RT_TABLE_MAIN);
	PUT(RTA_OIF, __u32, interface);
	put_ip(RTA_PREFSRC, source);
}

static void routes(void)
{
	_Alignas(struct rtvia) char room[sizeof(struct rtvia) + sizeof(struct in6_addr)];
	struct rtvia *via = (void *)room;

	START(RTM_GETROUTE, NLM_F_REQUEST, rtmsg, .rtm_family = AF_INET, .rtm_dst_len = 32,
	      .rtm_src_len = 32, .rtm_tos = 0x68);
	put_ip(RTA_DST, "198.51.100.4");
	put_ip(RTA_SRC, "192.0.2.1");
	PUT(RTA_OIF, __u32, 7);
	expect();
	start_route(AF_INET, RTN_UNICAST, 7, "192.0.2.9");
	put_ip(RTA_GATEWAY, "192.0.2.2");
	reply();

	expect_route(AF_INET, 32, "198.51.100.5");
	start_route(AF_INET, RTN_UNICAST, 8, "192.0.2.9");
	via->rtvia_family = AF_INET6;
	inet_pton(AF_INET6, "fe80::2", via->rtvia_addr);
	put(RTA_VIA, via, sizeof(room));
	reply();

	expect_route(AF_INET6, 128, "2001:db8::1");
	start_route(AF_INET6, RTN_LOCAL, 1, "2001:db8::1");
	reply();

	expect_route(AF_INET6, 128, "2001:db8::2");
	refuse(ENETUNREACH);
}

static void start_link(int index, int type, int flags, int mtu)
{
	START(RTM_NEWLINK, NLM_F_MULTI, ifinfomsg, .ifi_type = type, .ifi_index = index,
	      .ifi_flags = IFF_UP | flags);
	PUT(IFLA_MTU, __u32, mtu);
}

static void start_neighbour(int index, int state, const char *ip)
{
	START(RTM_NEWNEIGH, NLM_F_MULTI, ndmsg, .ndm_family = AF_INET, .ndm_ifindex = index,
	      .ndm_state = state);
	put_ip(NDA_DST, ip);
}

static void links(void)
{
	START(RTM_GETLINK, DUMP, ifinfomsg, 0);
	expect();
	start_link(1, ARPHRD_LOOPBACK, IFF_LOOPBACK, 65536);
	PUT_TEXT(IFLA_IFNAME, "lo");
	start_link(2, ARPHRD_NONE, IFF_NOARP, 1420);
	PUT_TEXT(IFLA_IFNAME, "tun0");
	reply();
	start_link(4, ARPHRD_INFINIBAND, IFF_BROADCAST, 2044);
	PUT_TEXT(IFLA_IFNAME, "ib0.8005");
	PUT_BYTES(IFLA_ADDRESS, "\x80\0\2\x48" "a port's own GID");
	PUT_BYTES(IFLA_BROADCAST, "\0\xff\xff\xff\xff\x12\x40\x1b\x80\5\0\0\0\0\0\0\xff\xff\xff\xff");
	end_dump();

	START(RTM_GETNEIGH, DUMP, ndmsg, .ndm_family = AF_INET);
	PUT(NDA_IFINDEX, __u32, 4);
	expect();
	start_neighbour(2, NUD_FAILED, "192.0.2.2");
	start_neighbour(4, NUD_INCOMPLETE, "192.0.2.3");
	start_neighbour(4, NUD_STALE, "192.0.2.2");
	PUT_BYTES(NDA_LLADDR, "its hardware address");
	end_dump();
}

static void addresses(void)
{
	/* The first dump is marked as inconsistent, so that it must be made again. */
	START(RTM_GETADDR, DUMP, ifaddrmsg, 0);
	expect();
	START(RTM_NEWADDR, NLM_F_MULTI | NLM_F_DUMP_INTR, ifaddrmsg, .ifa_index = 9);
	put_ip(IFA_ADDRESS, "192.0.2.9");
	end_dump();

	START(RTM_GETADDR, DUMP, ifaddrmsg, 0);
	expect();
	START(RTM_NEWADDR, NLM_F_MULTI, ifaddrmsg, .ifa_family = AF_INET, .ifa_index = 2);
	put_ip(IFA_ADDRESS, "192.0.2.2");
	put_ip(IFA_LOCAL, "192.0.2.1");
	START(RTM_NEWADDR, NLM_F_MULTI, ifaddrmsg, .ifa_family = AF_INET6, .ifa_index = 4);
	put_ip(IFA_ADDRESS, "2001:db8::1");
	end_dump();
}

static void expect_uverbs(int index)
{
	START_NLDEV(GET_CHARDEV, NLM_F_REQUEST);
	PUT_TEXT(RDMA_NLDEV_ATTR_CHARDEV_TYPE, "uverbs");
	PUT(RDMA_NLDEV_ATTR_DEV_INDEX, __u32, index);
	expect();
}

static void rdma(void)
{
	START_NLDEV(GET, DUMP);
	expect();
	START_NLDEV(GET, NLM_F_MULTI);
	PUT(RDMA_NLDEV_ATTR_DEV_INDEX, __u32, 3);
	PUT_TEXT(RDMA_NLDEV_ATTR_DEV_NAME, "mlx5_0");
	PUT(RDMA_NLDEV_ATTR_NODE_GUID, __u64, 1);
	START_NLDEV(GET, NLM_F_MULTI);
	PUT_TEXT(RDMA_NLDEV_ATTR_DEV_NAME, "rxe0");
	PUT(RDMA_NLDEV_ATTR_DEV_INDEX, __u32, 5);
	end_dump();

	expect_uverbs(3);
	START_NLDEV(GET_CHARDEV, 0);
	PUT(RDMA_NLDEV_ATTR_CHARDEV_ABI, __u64, 6);
	PUT(RDMA_NLDEV_ATTR_UVERBS_DRIVER_ID, __u32, RDMA_DRIVER_MLX5);
	reply();
	expect_uverbs(5);
	refuse(EOPNOTSUPP);

	for (int copies = 0; copies < 2; copies++) {
		START_NLDEV(SYS_GET, NLM_F_REQUEST);
		expect();
		START_NLDEV(SYS_GET, 0);
		PUT(RDMA_NLDEV_SYS_ATTR_NETNS_MODE, __u8, !copies);
		PUT(RDMA_NLDEV_SYS_ATTR_COPY_ON_FORK, __u8, copies);
		reply();
	}

	START_NLDEV(GET_CHARDEV, NLM_F_REQUEST);
	PUT_TEXT(RDMA_NLDEV_ATTR_CHARDEV_TYPE, "rdma_cm");
	expect();
	refuse(ENOENT);
}

int main(void)
{
	routes();
	links();
	addresses();
	rdma();
	return 0;
}
