/* What the C tests share. Each is run as `PROGRAM CASE [ARGUMENT]`, and lists its cases if run bare. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define VERBS "/dev/infiniband/uverbs0"
#define CM "/dev/infiniband/rdma_cm"
#define PATIENCE_MS 60000
#define COUNT(array) (sizeof(array) / sizeof(*(array)))

#define CHECK(condition)                                                                          \
	do {                                                                                      \
		if (!(condition)) {                                                               \
			fprintf(stderr, "%s:%d: %s (errno: %m)\n", __FILE__, __LINE__, #condition); \
			_exit(1);                                                                 \
		}                                                                                 \
	} while (0)
#define FAILS(call, expected) CHECK((long)(call) == -1 && errno == (expected))

struct test {
	const char *name;
	void (*run)(void);
};
#define TEST(name) { #name, name }

static const char *argument;

static inline int run_test(int argc, char **argv, const struct test *tests, size_t count)
{
	argument = argc > 2 ? argv[2] : "";
	for (size_t i = 0; i < count; i++) {
		if (argc == 1) {
			puts(tests[i].name);
		} else if (!strcmp(argv[1], tests[i].name)) {
			tests[i].run();
			return 0;
		}
	}
	return argc != 1;
}

/* A writable page, a read-only one and one that cannot be touched. Returns the second. */
static inline char *read_only_page(void)
{
	char *pages = mmap(NULL, 3 * 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	CHECK(pages != MAP_FAILED && !mprotect(pages, 4096, PROT_READ | PROT_WRITE));
	CHECK(!mprotect(pages + 4096, 4096, PROT_READ));
	return pages + 4096;
}

static inline void reap(pid_t child)
{
	int status;

	CHECK(waitpid(child, &status, 0) == child && status == 0);
}
