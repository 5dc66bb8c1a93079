/* One of each thing that is hard to mirror in Rust. */
#include <linux/ioctl.h>
#include <linux/types.h>
#include <stdbool.h>

#define WIDGET_MAX 16
#define WIDGET_NAME "widget"
#define WIDGET_PATH "/dev/widget"
#define WIDGET_RATE 2.5
#define WIDGET_NONE (~0u)
#define WIDGET_UNBOUND 7
#define WIDGET_GET _IOR('w', 1, struct widget_wc)

typedef __u16 widget_lid_t;

enum widget_mode { WIDGET_MODE_RC = 2, WIDGET_MODE_UD };
enum widget_state { WIDGET_RESET, WIDGET_READY };
enum widget_access { WIDGET_READ = 1, WIDGET_WRITE = 2 };
enum widget_status { WIDGET_FAILED = -1, WIDGET_OK };

struct widget_context;

struct widget_wc {
	__u64 id;
	__u32 lkey;
	__u32 rkey;
	union {
		__be32 imm;
		__u32 key;
	};
	__s16 type;
	bool solicited;
};

struct widget_wire {
	__u8 opcode;
	__u32 psn;
} __attribute__((packed));

union widget_gid {
	__u8 raw[16];
	struct {
		__u32 prefix, id;
	} global;
};

struct widget_flags {
	unsigned sl : 4;
	int credit : 3;
	unsigned : 1;
	unsigned pkey : 16;
};

struct widget_list {
	__u32 count;
	__u16 lids[];
};

struct widget_ops {
	int (*poll)(struct widget_context *, int, struct widget_wc *);
	const char *name;
};

#ifdef __SIZEOF_INT128__
struct widget_wide {
	__u8 tag;
	unsigned __int128 value;
};
#endif

int widget_post(struct widget_context *context, __u32 count);
int widget_log(const char *format, ...);
static inline int widget_next(int key) { return key + 1; }
int widget_open(void) __asm__("" "widget_open2");
extern __u32 widget_level;
