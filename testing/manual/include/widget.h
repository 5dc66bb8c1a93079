/* The header of the example in docs/harness.md. */
#include <linux/types.h>

#define WIDGET_VERSION 3

struct widget_listen {
	__u32 backlog;
	__be16 port;
	__u16 reserved;
};

struct widget_debug {
	int level;
};
