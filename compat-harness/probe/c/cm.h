/* What the connection manager's interface has in no kernel header that is installed. */

#include <linux/types.h>

/* The kernel's include/rdma/ib.h, with the GID as plain bytes. */
struct sockaddr_ib {
	unsigned short sib_family;
	__be16 sib_pkey;
	__be32 sib_flowinfo;
	__u8 sib_addr[16];
	__be64 sib_sid;
	__be64 sib_sid_mask;
	__u64 sib_scope_id;
};

/* librdmacm's private cma.h, which declares the port and the addresses as plain integers. */
struct ib_connect_hdr {
	__u8 cma_version;
	__u8 ip_version;
	__be16 port;
	__be32 src_addr[4];
	__be32 dst_addr[4];
};
