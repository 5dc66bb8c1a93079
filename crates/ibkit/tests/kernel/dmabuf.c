/*
 * A libibverbs.so.1 whose ibv_reg_dmabuf_mr takes any file, by mapping it and registering the
 * pages. Everything else comes from the real library, which this one depends on.
 */
#include <errno.h>
#include <sys/mman.h>

#include <infiniband/verbs.h>

struct ibv_mr *ibv_reg_dmabuf_mr(struct ibv_pd *pd, uint64_t offset, size_t length, uint64_t iova,
				 int fd, int access)
{
	char *file = mmap(NULL, offset + length, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

	if (file == MAP_FAILED) {
		errno = EINVAL;
		return NULL;
	}
	return ibv_reg_mr_iova2(pd, file + offset, length, iova, access);
}
