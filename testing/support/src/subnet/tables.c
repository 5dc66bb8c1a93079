/*
 * Stands in for the kernel's multi-packet transfers, which ibsim lacks: it cuts a table after one
 * MAD. So the manager also leaves each table in a file under $SIM_TABLES, and the program that gets
 * the first MAD reads the rest there. It is preloaded ahead of ibsim's library, in both.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <poll.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define NEXT(name) ((__typeof__(name) *)dlsym(RTLD_NEXT, #name))

/* LENGTH is the place of that field in the umad header. */
enum { SIMULATED_FD = 1024, SA_HEADERS = 56, LENGTH = 16 };

/* A reply that waits for a larger buffer, as it would in the kernel. */
static char *held;
static uint32_t held_len;

static size_t header_size(void) { return ((size_t (*)(void))dlsym(RTLD_DEFAULT, "umad_size"))(); }

/* Whether the message is the administrator's GetTableResp or GetMultiResp, and then its file. */
static int is_table(const void *message, ssize_t len, char path[PATH_MAX])
{
	const unsigned char *mad = (const unsigned char *)message + header_size();
	unsigned long long tid;
	if (len < (ssize_t)header_size() + SA_HEADERS || mad[1] != 3 || (mad[3] != 0x92 && mad[3] != 0x94))
		return 0;
	/* The simulator puts the client's number in the transaction ID. */
	memcpy(&tid, mad + 8, sizeof tid);
	return snprintf(path, PATH_MAX, "%s/table-%016llx", getenv("SIM_TABLES"), tid) < PATH_MAX;
}

ssize_t write(int fd, const void *buffer, size_t size)
{
	char path[PATH_MAX], part[PATH_MAX + 16];
	if (fd >= SIMULATED_FD && is_table(buffer, size, path)) {
		/* Renamed into place, since the reply to an earlier attempt may be being read. */
		snprintf(part, sizeof part, "%s.%d", path, gettid());
		FILE *file = fopen(part, "w");
		if (!file || !fwrite((const char *)buffer + header_size(), size - header_size(), 1, file) ||
		    fclose(file) || rename(part, path))
			return -1;
	}
	return NEXT(write)(fd, buffer, size);
}

/* Holds the umad header of `first`, and after it the table in the file. */
static int hold(const void *first, const char *path)
{
	FILE *file = fopen(path, "r");
	if (!file || fseek(file, 0, SEEK_END) || !(held = malloc(held_len = header_size() + ftell(file))))
		return -1;
	rewind(file);
	memcpy(held, first, header_size());
	memcpy(held + LENGTH, &held_len, sizeof held_len);
	held_len = header_size() + fread(held + header_size(), 1, held_len - header_size(), file);
	return fclose(file);
}

ssize_t read(int fd, void *buffer, size_t size)
{
	char path[PATH_MAX];
	if (fd < SIMULATED_FD)
		return NEXT(read)(fd, buffer, size);
	if (!held) {
		ssize_t len = NEXT(read)(fd, buffer, size);
		/* The simulator returns -errno. */
		if (len < -1)
			return errno = -len, -1;
		if (!is_table(buffer, len, path))
			return len;
		if (hold(buffer, path))
			return -1;
	}
	memcpy(buffer, held, size < held_len ? size : held_len);
	if (size < held_len)
		return errno = ENOSPC, -1;
	free(held);
	held = NULL;
	return held_len;
}

int poll(struct pollfd *fds, nfds_t count, int timeout)
{
	if (held && count == 1 && fds->fd >= SIMULATED_FD)
		return fds->revents = POLLIN, 1;
	return NEXT(poll)(fds, count, timeout);
}
