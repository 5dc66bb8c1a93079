/*
 * Makes ibsim's preload library look enough like Linux for a program that does not use libibumad.
 * It is preloaded ahead of that library.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/netlink.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#define NEXT(name) ((__typeof__(name) *)dlsym(RTLD_NEXT, #name))

/* The simulator's descriptors are made-up numbers from here on. */
enum { SIMULATED_FD = 1024, UMAD_HEADER = 64 };

/* It asks libibumad which header is in use, and would be told the one without a P_Key index. */
size_t umad_size(void) { return UMAD_HEADER; }
void *umad_get_mad(void *umad) { return (char *)umad + UMAD_HEADER; }

/*
 * It hooks open alone. And it gives every reply to the latest opening of the device, so all share
 * the first: a test may have several clients, if they take turns.
 */
int open64(const char *path, int flags, ...)
{
	va_list rest;
	va_start(rest, flags);
	mode_t mode = va_arg(rest, mode_t);
	va_end(rest);
	static int umad = -1;
	if (strcmp(path, "/dev/infiniband/umad0"))
		return open(path, flags, mode);
	return umad < 0 ? (umad = open(path, flags, mode)) : umad;
}

int close(int fd) { return fd >= SIMULATED_FD ? 0 : NEXT(close)(fd); }

/* It keeps its sysfs under the working directory. */
int statx(int dir, const char *path, int flags, unsigned mask, struct statx *out)
{
	static const char sysfs[] = "/sys/class/infiniband";
	char moved[PATH_MAX];
	/* Rust tests for the call with a null path, which the prototype lets the compiler rule out. */
	const char *volatile given = path;
	if (given && !strncmp(path, sysfs, strlen(sysfs))) {
		snprintf(moved, sizeof moved, "./sys-%d%s", getpid(), path);
		path = moved;
	}
	return NEXT(statx)(dir, path, flags, mask, out);
}

/* The real kernel knows nothing of simulated devices, and being asked could load a module. */
int socket(int domain, int type, int protocol)
{
	if (domain == AF_NETLINK && protocol == NETLINK_RDMA) {
		errno = EPROTONOSUPPORT;
		return -1;
	}
	return NEXT(socket)(domain, type, protocol);
}

/* A debug build of Rust checks that a descriptor is open before it closes it. */
int fcntl(int fd, int command, ...)
{
	va_list rest;
	va_start(rest, command);
	void *argument = va_arg(rest, void *);
	va_end(rest);
	return fd >= SIMULATED_FD && command == F_GETFD ? 0 : NEXT(fcntl)(fd, command, argument);
}
