/* A C program's queues. ipath.c and mlx5.c make them, and loops.c posts and polls. */

#include <infiniband/verbs.h>
#include <stdbool.h>
#include <stdlib.h>

/* These three are as the Rust types of their names. */
enum kind { RECEIVES, SENDS, MIXED, UNSIGNALLED };
enum queue { RECEIVE, SHARED, SEND, INLINE, WRITE, READ };
struct pick {
	uint16_t qp;
	bool is_send, is_signalled;
};

struct shape {
	/* `sges` entries for each of a round's `depth` requests. */
	struct ibv_sge *lists;
	uint32_t depth, sges;
	uint32_t queues, queue_depth, max_inline;
	bool is_shared;
};

struct stock {
	struct shape shape;
	struct ibv_cq *cq;
	struct ibv_qp **qps;
	struct ibv_srq *srq;
	/* If these are set, it calls ibv_start_poll and ibv_wr_*. */
	struct ibv_cq_ex *cq_ex;
	struct ibv_qp_ex **qps_ex;
	void (*close)(struct stock *);
};

#define MUST(condition) ((condition) ? (void)0 : abort())
