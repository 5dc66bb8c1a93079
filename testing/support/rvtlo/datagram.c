// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * The UD path, which rdmavt leaves to its drivers. Unicast behaves as hfi1's
 * loopback does. Multicast behaves as if a switch sent each packet back.
 */

#include <rdma/ib_hdrs.h>
#include <rdma/ib_sa.h>

#include "rvtlo.h"

/* A Q_Key with this bit asks for the sending QP's own. */
#define QKEY_FROM_QP BIT(31)
#define SA_NO_RECORDS 0x0300

static bool is_multicast(const struct rdma_ah_attr *attr)
{
	u32 lid = rdma_ah_get_dlid(attr);

	return lid >= be16_to_cpu(IB_MULTICAST_LID_BASE) && lid != be16_to_cpu(IB_LID_PERMISSIVE);
}

static bool has_grh(const struct rdma_ah_attr *attr)
{
	return rdma_ah_get_ah_flags(attr) & IB_AH_GRH;
}

int rvtlo_check_ah(struct ib_device *ibdev, struct rdma_ah_attr *attr)
{
	return is_multicast(attr) && !has_grh(attr) ? -EINVAL : 0;
}

void rvtlo_init_ah(struct ib_device *ibdev, struct rdma_ah_attr *attr, struct rvt_ah *ah)
{
	ah->log_pmtu = ilog2(ib_mtu_enum_to_int(RVTLO_MTU));
}

static void scatter_grh(struct rvt_qp *to, const struct ib_global_route *route)
{
	struct ib_device *ibdev = to->ibqp.device;
	/* The payload length stays 0, as in hfi1's loopback. */
	struct ib_grh grh = {
		.version_tclass_flow = cpu_to_be32(IB_GRH_VERSION << IB_GRH_VERSION_SHIFT |
						   route->traffic_class << IB_GRH_TCLASS_SHIFT |
						   (route->flow_label & IB_GRH_FLOW_MASK)),
		.next_hdr = IB_GRH_NEXT_HDR,
		.hop_limit = route->hop_limit,
		.sgid.global = { RVTLO_GID_PREFIX, ibdev->node_guid },
		.dgid = route->dgid,
	};

	rvt_copy_sge(to, &to->r_sge, &grh, sizeof(grh), true, false);
}

/* Stands in for the subnet administrator, which knows one path: from the port to itself. */
static void answer_path_query(struct ib_device *ibdev, struct ib_sa_mad *mad)
{
	union ib_gid own = { .global = { RVTLO_GID_PREFIX, ibdev->node_guid } };
	struct sa_path_rec path = { .rec_type = SA_PATH_REC_TYPE_IB };

	if (mad->mad_hdr.mgmt_class != IB_MGMT_CLASS_SUBN_ADM ||
	    mad->mad_hdr.method != IB_MGMT_METHOD_GET ||
	    mad->mad_hdr.attr_id != cpu_to_be16(IB_SA_ATTR_PATH_REC))
		return;
	mad->mad_hdr.method = IB_MGMT_METHOD_GET_RESP;
	ib_sa_unpack_path(mad->data, &path);
	if (memcmp(&path.dgid, &own, sizeof(own)))
		mad->mad_hdr.status = cpu_to_be16(SA_NO_RECORDS);
	path.ib.slid = path.ib.dlid = cpu_to_be16(RVTLO_LID);
	path.mtu = RVTLO_MTU;
	path.rate = IB_RATE_40_GBPS;
	path.packet_life_time = 16;
	ib_sa_pack_path(&path, mad->data);
}

/* The kernel's MADs lie in its own memory, so their segments can be read by address. */
static void scatter_mad(struct rvt_qp *to, struct rvt_swqe *wqe)
{
	struct ib_sa_mad mad = {};
	u32 at = 0, len;
	int i;

	for (i = 0; i < wqe->wr.num_sge; i++, at += len) {
		len = min_t(u32, wqe->sg_list[i].sge_length, sizeof(mad) - at);
		memcpy((u8 *)&mad + at, wqe->sg_list[i].vaddr, len);
	}
	answer_path_query(to->ibqp.device, &mad);
	rvt_copy_sge(to, &to->r_sge, &mad, at, true, false);
}

static void scatter_payload(struct rvt_qp *to, struct rvt_swqe *wqe)
{
	struct rvt_sge_state source = { .sg_list = wqe->sg_list + 1, .num_sge = wqe->wr.num_sge };
	u32 left, chunk;

	if (wqe->length)
		source.sge = wqe->sg_list[0];
	for (left = wqe->length; left; left -= chunk) {
		chunk = rvt_get_sge_length(&source.sge, left);
		rvt_copy_sge(to, &to->r_sge, source.sge.vaddr, chunk, true, false);
		rvt_update_sge(&source, chunk, false);
	}
}

/*
 * Makes a receive of at least @length bytes current, under the QP's r_lock.
 * One that is too small stays current, for the next datagram.
 */
static bool claim_receive(struct rvt_qp *qp, u32 length)
{
	if (!(qp->r_flags & RVT_R_REUSE_SGE)) {
		int found = rvt_get_rwqe(qp, false);

		if (found < 0)
			rvt_rc_error(qp, IB_WC_LOC_QP_OP_ERR);
		if (found <= 0)
			return false;
	}
	if (length > qp->r_len) {
		qp->r_flags |= RVT_R_REUSE_SGE;
		return false;
	}
	qp->r_flags &= ~RVT_R_REUSE_SGE;
	return true;
}

/* Gives a datagram to one QP, or drops it silently. */
static void deliver(struct rvt_qp *from, struct rvt_swqe *wqe, struct rvt_qp *to)
{
	const struct rdma_ah_attr *attr = rvt_get_swqe_ah_attr(wqe);
	u32 qkey = rvt_get_swqe_remote_qkey(wqe);
	struct ib_wc wc = {
		.status = IB_WC_SUCCESS,
		.opcode = IB_WC_RECV,
		.byte_len = sizeof(struct ib_grh) + wqe->length,
		.qp = &to->ibqp,
		.src_qp = from->ibqp.qp_num,
		.slid = RVTLO_LID,
		.sl = rdma_ah_get_sl(attr),
		.port_num = RVTLO_PORT,
	};
	unsigned long flags;

	if (qkey & QKEY_FROM_QP)
		qkey = from->qkey;

	spin_lock_irqsave(&to->r_lock, flags);
	if (to->ibqp.qp_type != from->ibqp.qp_type ||
	    !(ib_rvt_state_ops[to->state] & RVT_PROCESS_RECV_OK) ||
	    qkey != to->qkey || !claim_receive(to, wc.byte_len))
		goto unlock;

	if (has_grh(attr)) {
		scatter_grh(to, rdma_ah_read_grh(attr));
		wc.wc_flags |= IB_WC_GRH;
	} else {
		rvt_skip_sge(&to->r_sge, sizeof(struct ib_grh), true);
	}
	if (to->ibqp.qp_type == IB_QPT_GSI)
		scatter_mad(to, wqe);
	else
		scatter_payload(to, wqe);
	rvt_put_ss(&to->r_sge);

	if (wqe->wr.opcode == IB_WR_SEND_WITH_IMM) {
		wc.wc_flags |= IB_WC_WITH_IMM;
		wc.ex.imm_data = wqe->wr.ex.imm_data;
	}
	wc.wr_id = to->r_wr_id;
	clear_bit(RVT_R_WRID_VALID, &to->r_aflags);
	rvt_recv_cq(to, &wc, wqe->wr.send_flags & IB_SEND_SOLICITED);
unlock:
	spin_unlock_irqrestore(&to->r_lock, flags);
}

static void deliver_to_group(struct rvt_qp *from, struct rvt_swqe *wqe, struct rvt_ibport *port)
{
	const struct rdma_ah_attr *attr = rvt_get_swqe_ah_attr(wqe);
	union ib_gid mgid = rdma_ah_read_grh(attr)->dgid;
	struct rvt_mcast *group = rvt_mcast_find(port, &mgid, rdma_ah_get_dlid(attr));
	struct rvt_mcast_qp *member;

	if (!group)
		return;
	list_for_each_entry_rcu(member, &group->qp_list, list)
		deliver(from, wqe, member->qp);
	/* rvt_detach_mcast() waits for the reference that the search took. */
	if (atomic_dec_return(&group->refcount) <= 1)
		wake_up(&group->wait);
}

static void route(struct rvt_qp *from, struct rvt_swqe *wqe)
{
	struct rvt_dev_info *rdi = ib_to_rvt(from->ibqp.device);
	const struct rdma_ah_attr *attr = rvt_get_swqe_ah_attr(wqe);
	struct rvt_ibport *port = rdi->ports[0];
	struct rvt_qp *to;

	rcu_read_lock();
	if (is_multicast(attr)) {
		deliver_to_group(from, wqe, port);
	} else if (rdma_ah_get_dlid(attr) == RVTLO_LID) {
		to = rvt_lookup_qpn(rdi, port, rvt_get_swqe_remote_qpn(wqe));
		if (to)
			deliver(from, wqe, to);
	}
	rcu_read_unlock();
}

/* Sends the whole send queue, or flushes it if the QP is in error. */
void rvtlo_send_datagrams(struct rvt_qp *qp)
{
	unsigned long flags;

	spin_lock_irqsave(&qp->s_lock, flags);
	if (qp->s_flags & RVT_S_BUSY)
		goto unlock;
	qp->s_flags |= RVT_S_BUSY;

	/* The acquire pairs with the write barrier in rvt_post_one_wr(). */
	while (qp->s_last != smp_load_acquire(&qp->s_head)) {
		struct rvt_swqe *wqe = rvt_get_swqe_ptr(qp, qp->s_last);
		int allowed = ib_rvt_state_ops[qp->state];

		if (allowed & RVT_PROCESS_NEXT_SEND_OK) {
			/* r_lock comes before s_lock, and a QP may send to itself. */
			spin_unlock_irqrestore(&qp->s_lock, flags);
			route(qp, wqe);
			spin_lock_irqsave(&qp->s_lock, flags);
			rvt_send_complete(qp, wqe, IB_WC_SUCCESS);
		} else if (allowed & RVT_FLUSH_SEND) {
			rvt_send_complete(qp, wqe, IB_WC_WR_FLUSH_ERR);
		} else {
			break;
		}
	}
	qp->s_flags &= ~RVT_S_BUSY;
unlock:
	spin_unlock_irqrestore(&qp->s_lock, flags);
}
