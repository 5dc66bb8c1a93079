/* SPDX-License-Identifier: GPL-2.0 OR MIT */
#ifndef RVTLO_H
#define RVTLO_H

#include <rdma/rdma_vt.h>
#include <rdma/rdmavt_qp.h>

/* Each device is a subnet of its own, with one port. */
#define RVTLO_PORT 1
#define RVTLO_LID 1
#define RVTLO_MTU IB_MTU_4096
#define RVTLO_GID_PREFIX cpu_to_be64(0xfe80000000000000ULL)

int rvtlo_check_ah(struct ib_device *ibdev, struct rdma_ah_attr *attr);
void rvtlo_init_ah(struct ib_device *ibdev, struct rdma_ah_attr *attr, struct rvt_ah *ah);
static inline bool rvtlo_is_datagram(const struct rvt_qp *qp)
{
	return qp->ibqp.qp_type == IB_QPT_UD || qp->ibqp.qp_type == IB_QPT_GSI;
}

void rvtlo_send_datagrams(struct rvt_qp *qp);

#endif
