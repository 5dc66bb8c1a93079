/*
 * An LD_PRELOAD library that prints each uverbs command before the kernel gets it:
 *
 *   sent write BYTES
 *   sent tunnel COMMAND CORE_IN DRIVER_IN CORE_OUT_LEN DRIVER_OUT_LEN
 *
 * Bytes are an x and then hex. Only commands that have a write() form can be compared, so it
 * refuses the other ioctl methods as an older kernel would, and libibverbs falls back. With NO_IOCTL
 * set it refuses them all.
 */
#define _GNU_SOURCE
#include <errno.h>
#include <rdma/ib_user_ioctl_cmds.h>
#include <rdma/rdma_user_ioctl_cmds.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static int is_uverbs(int fd)
{
	char link[32], path[64] = "";

	snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
	return readlink(link, path, sizeof path - 1) > 0 && strstr(path, "/infiniband/uverbs");
}

static void print_bytes(const void *bytes, size_t len)
{
	printf(" x");
	for (size_t i = 0; i < len; i++)
		printf("%02x", ((const unsigned char *)bytes)[i]);
}

ssize_t write(int fd, const void *bytes, size_t len)
{
	if (is_uverbs(fd)) {
		printf("\nsent write");
		print_bytes(bytes, len);
		printf("\n");
		fflush(stdout);
	}
	return syscall(SYS_write, fd, bytes, len);
}

static struct ib_uverbs_attr find(const struct ib_uverbs_ioctl_hdr *call, int id)
{
	for (int i = 0; i < call->num_attrs; i++)
		if (call->attrs[i].attr_id == id)
			return call->attrs[i];
	return (struct ib_uverbs_attr){ 0 };
}

static void print_input(struct ib_uverbs_attr input)
{
	int is_inline = input.len <= sizeof input.data;

	print_bytes(is_inline ? (void *)&input.data : (void *)(uintptr_t)input.data, input.len);
}

int ioctl(int fd, unsigned long request, ...)
{
	va_list args;

	va_start(args, request);
	struct ib_uverbs_ioctl_hdr *call = va_arg(args, void *);
	va_end(args);

	if (request == RDMA_VERBS_IOCTL) {
		if (getenv("NO_IOCTL"))
			return errno = ENOTTY, -1;
		if (call->object_id != UVERBS_OBJECT_DEVICE || call->method_id != UVERBS_METHOD_INVOKE_WRITE)
			return errno = EPROTONOSUPPORT, -1;
		printf("\nsent tunnel %u", (unsigned)find(call, UVERBS_ATTR_WRITE_CMD).data);
		print_input(find(call, UVERBS_ATTR_CORE_IN));
		print_input(find(call, UVERBS_ATTR_UHW_IN));
		printf(" %u %u\n", find(call, UVERBS_ATTR_CORE_OUT).len, find(call, UVERBS_ATTR_UHW_OUT).len);
		fflush(stdout);
	}
	return syscall(SYS_ioctl, fd, request, call);
}
