/*
 * The rings as the user-space ipath provider lays them out, which no package installs a header for.
 * <rdma/rvt-abi.h> is the kernel's view of the same bytes.
 */
#include <stdint.h>

struct ipath_wc {
	uint64_t wr_id;
	uint32_t status, opcode, vendor_err, byte_len;
	uint32_t imm_data; /* big-endian */
	uint32_t qp_num, src_qp, wc_flags;
	uint16_t pkey_index, slid;
	uint8_t sl, dlid_path_bits, port_num;
};

struct ipath_cq_wc {
	_Atomic uint32_t head, tail;
	struct ipath_wc queue[];
};

struct ipath_sge {
	uint64_t addr;
	uint32_t length, lkey;
};

struct ipath_rwqe {
	uint64_t wr_id;
	uint8_t num_sge, padding[7];
	struct ipath_sge sg_list[];
};

struct ipath_rwq {
	_Atomic uint32_t head, tail;
	struct ipath_rwqe wq[];
};
