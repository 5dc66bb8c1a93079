/* What both models do, on both links. There are two devices. */
#include "pair.h"

#include <arpa/inet.h>
#include <limits.h>
#include <net/if.h>
#include <stdarg.h>

static void two_devices(void)
{
	struct end a = open_end(0), b = open_end(1);

	CHECK(ibv_get_device_guid(a.context->device) != ibv_get_device_guid(b.context->device));
	connect_ends(&a, &b);
	strcpy(a.bytes, "there");
	strcpy(b.bytes + 100, "and back");
	receive(&b, 0, 100);
	perform(&a, SEND(part(&a, 0, 6)), IBV_WC_SUCCESS);
	CHECK(completion(&b, IBV_WC_SUCCESS).byte_len == 6 && !strcmp(b.bytes, "there"));
	perform(&a, RDMA(READ, part(&a, 0, 9), b.bytes + 100, b.mr->rkey), IBV_WC_SUCCESS);
	CHECK(!strcmp(a.bytes, "and back"));
}

/* The bytes need no key, and are taken before the post returns, though no receive awaits them. */
static void inline_data(void)
{
	struct end a = open_end(0), b = open_end(0);
	char first[] = "in the ", second[] = "request";
	struct ibv_sge parts[] = { { (uintptr_t)first, 7 }, { (uintptr_t)second, 8 } };
	struct ibv_send_wr *bad, send = {
		.opcode = IBV_WR_SEND, .send_flags = IBV_SEND_INLINE | IBV_SEND_SIGNALED,
		.sg_list = parts, .num_sge = 2,
	};

	connect_ends(&a, &b);
	CHECK(!ibv_post_send(a.qp, &send, &bad));
	explicit_bzero(first, sizeof(first));
	receive(&b, 0, 100);
	completion(&a, IBV_WC_SUCCESS);
	CHECK(completion(&b, IBV_WC_SUCCESS).byte_len == 15 && !strcmp(b.bytes, "in the request"));

	parts[1] = part(&a, 0, LEN);
	CHECK(ibv_post_send(a.qp, &send, &bad));
	/* Where a post is a command, a wild address is the device's to refuse. */
	if (strcmp(argument, "connectx")) {
		parts[1] = (struct ibv_sge){ (uintptr_t)read_only_page() + 4090, 8 };
		CHECK(ibv_post_send(a.qp, &send, &bad) == EFAULT);
	}
}

/* The time on a processor does not depend on how busy the machine is. */
static void idle(void)
{
	struct end a = open_end(0), b = open_end(0);
	int64_t start, used = INT64_MAX;

	connect_ends(&a, &b);
	receive(&b, 0, 8);
	receive(&b, 0, 8);
	perform(&a, SEND(part(&a, 0, 8)), IBV_WC_SUCCESS);
	CHECK(!ibv_req_notify_cq(b.cq, 0));
	for (int second = 0; second < 10 && used >= 10000000; second++) {
		start = now_ns(CLOCK_PROCESS_CPUTIME_ID);
		sleep(1);
		used = now_ns(CLOCK_PROCESS_CPUTIME_ID) - start;
		printf("%.3f%% of a core\n", used / 1e7);
	}
	CHECK(used < 10000000);
	perform(&a, SEND(part(&a, 0, 8)), IBV_WC_SUCCESS);
}

/* The line in `name` under `directory`, which is empty if it cannot be read. */
static const char *line(const char *directory, const char *name, ...)
{
	static char text[256];
	char path[PATH_MAX];
	va_list arguments;
	int fd;

	va_start(arguments, name);
	vsprintf(path + sprintf(path, "%s/", directory), name, arguments);
	va_end(arguments);
	CHECK((fd = open(path, O_RDONLY)) >= 0);
	memset(text, 0, sizeof(text));
	CHECK(read(fd, text, sizeof(text) - 1) > 0 || errno == EINVAL);
	CHECK(!close(fd));
	*strchrnul(text, '\n') = 0;
	return text;
}

#define NUMBER(...) strtol(line(__VA_ARGS__), NULL, 0)

static void sysfs_agrees_with_the_commands(void)
{
	for (int index = 0; index < 2; index++) {
		struct ibv_context *context = open_end(index).context;
		const char *home = context->device->ibdev_path;
		struct ibv_device_attr device;
		struct ibv_port_attr port;
		int roce, has_address = 0;

		CHECK(!ibv_query_device(context, &device) && !ibv_query_port(context, 1, &port));
		roce = port.link_layer == IBV_LINK_LAYER_ETHERNET;
		CHECK(device.node_guid == ibv_get_device_guid(context->device));
		CHECK(!strcmp(line(home, "ports/1/link_layer"), roce ? "Ethernet" : "InfiniBand"));
		CHECK(NUMBER(home, "ports/1/lid") == port.lid && (port.lid == 0) == roce);
		CHECK(NUMBER(home, "ports/1/cap_mask") == port.port_cap_flags);
		if (!strcmp(argument, "connectx")) {
			CHECK(NUMBER(home, "device/vendor") == 0x15b3 && device.vendor_id == 0x02c9);
			CHECK(NUMBER(home, "device/device") == device.vendor_part_id);
			CHECK(atoi(line(home, "hca_type") + 2) == device.vendor_part_id);
			CHECK(!strcmp(line(home, "fw_ver"), device.fw_ver));
		}
		for (int entry = 0; entry < port.gid_tbl_len; entry++) {
			struct ibv_gid_entry gid;
			int error = ibv_query_gid_ex(context, 1, entry, &gid, 0);
			char text[INET6_ADDRSTRLEN];

			if (error) {
				CHECK(error == ENODATA && entry);
				CHECK(!*line(home, "ports/1/gid_attrs/types/%d", entry));
				continue;
			}
			CHECK(gid.gid_type == (roce ? IBV_GID_TYPE_ROCE_V2 : IBV_GID_TYPE_IB));
			CHECK(!*line(home, "ports/1/gid_attrs/ndevs/%d", entry) == !roce);
			if (!strcmp(inet_ntop(AF_INET6, &gid.gid, text, sizeof(text)), "::ffff:192.0.2.1"))
				has_address = gid.ndev_ifindex == if_nametoindex("net0");
		}
		CHECK(has_address == roce);
	}
}

/* The ways in which UCX, libfabric, hwloc and NCCL go from a device to its PCI function. */
static void the_pci_function(void)
{
	char slots[2][16], function[PATH_MAX], path[2 * PATH_MAX];

	for (int index = 0; index < 2; index++) {
		struct ibv_device *device = open_end(index).context->device;
		char *slot = slots[index];
		unsigned domain, bus, unit, number;

		sprintf(path, "%s/device", device->ibdev_path);
		CHECK(realpath(path, function) && !strncmp(function, "/sys/devices/pci", 16));
		strcpy(slot, strrchr(function, '/') + 1);
		CHECK(sscanf(slot, "%4x:%2x:%2x.%1x", &domain, &bus, &unit, &number) == 4);
		sprintf(path, "%s/infiniband/%s", function, device->name);
		CHECK(!strcmp(realpath(device->ibdev_path, NULL), path));
		sprintf(path, "%s/device", device->dev_path);
		CHECK(!strcmp(realpath(path, NULL), function));
		sprintf(path, "/sys/bus/pci/devices/%s", slot);
		CHECK(!strcmp(realpath(path, NULL), function));
		sprintf(path, "/sys/class/pci_bus/%.7s/../../%s", slot, slot);
		CHECK(!strcmp(realpath(path, NULL), function));

		CHECK(NUMBER(function, "class") >> 16 == 2 && NUMBER(function, "numa_node") == -1);
		CHECK(NUMBER(function, "current_link_width") && strstr(line(function, "max_link_speed"), " GT/s"));
		sprintf(path, "pci:v%08lXd%08lX", NUMBER(function, "vendor"), NUMBER(function, "device"));
		CHECK(!strncmp(line(function, "modalias"), path, strlen(path)));
		number = 0;
		for (const char *digit = line(function, "local_cpus"); *digit; digit++)
			number += __builtin_popcount(strtol((char[]){ *digit, 0 }, NULL, 16));
		CHECK(number == sysconf(_SC_NPROCESSORS_CONF));
	}
	CHECK(strcmp(slots[0], slots[1]));
	CHECK(!faccessat(AT_FDCWD, "/sys/class/infiniband/soft0/device/net/net0", F_OK, AT_SYMLINK_NOFOLLOW));
}

int main(int argc, char **argv)
{
	static const struct test tests[] = {
		TEST(two_devices), TEST(inline_data), TEST(idle), TEST(sysfs_agrees_with_the_commands),
		TEST(the_pci_function),
	};

	return run_test(argc, argv, tests, COUNT(tests));
}
