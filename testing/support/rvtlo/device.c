// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * rvtlo: rdmavt devices with no hardware, for tests in a guest.
 *
 * The objects, the rings and the RC and UC paths are all rdmavt's own. This
 * file supplies the callbacks that rdmavt demands of a driver.
 *
 *	insmod rvtlo.ko driver=qib,hfi1,qib abi=2,2,1
 *
 * adds rvt_qib, rvt_hfi1 and rvt_qib_v1.
 */

#define pr_fmt(fmt) KBUILD_MODNAME ": " fmt

#include <linux/module.h>
#include <linux/pci.h>

#include "rvtlo.h"

#define MAX_DEVICES 4
#define MAX_MESSAGE SZ_2G
#define RING_ABI 2
/* Locally administered, so it belongs to no vendor. */
#define FIRST_GUID 0x0200000000000001ULL

static char *driver[MAX_DEVICES] = { "qib" };
static int device_count = 1;
module_param_array(driver, charp, &device_count, 0444);
MODULE_PARM_DESC(driver, "For each device, whose driver id it takes: qib or hfi1");

static int abi[MAX_DEVICES] = { [0 ... MAX_DEVICES - 1] = RING_ABI };
module_param_array(abi, int, NULL, 0444);
MODULE_PARM_DESC(abi, "For each device, the provider ABI that it reports: 2, or 1 (no rings)");

static bool cm;
module_param(cm, bool, 0444);
MODULE_PARM_DESC(cm, "Whether the ports carry MADs, and so have a connection manager");

struct rvtlo_device {
	struct rvt_dev_info rdi; /* first, for rvt_alloc_device() */
	struct rvt_ibport port;
	u16 pkey;
};

struct rvtlo_sender {
	struct work_struct work;
	struct rvt_qp *qp;
};

static struct rvt_dev_info *devices[MAX_DEVICES];

/* The send engine */

static void do_send(struct rvt_qp *qp)
{
	if (rvtlo_is_datagram(qp))
		rvtlo_send_datagrams(qp);
	else
		rvt_ruc_loopback(qp);
}

static void send_work(struct work_struct *work)
{
	do_send(container_of(work, struct rvtlo_sender, work)->qp);
}

/* rdmavt may hold the QP's spinlocks here, so the sending is deferred. */
static bool schedule_send(struct rvt_qp *qp)
{
	struct rvtlo_sender *sender = qp->priv;

	return schedule_work(&sender->work);
}

static void stop_sending(struct rvt_qp *qp)
{
	struct rvtlo_sender *sender = qp->priv;

	cancel_work_sync(&sender->work);
}

static void *alloc_sender(struct rvt_dev_info *rdi, struct rvt_qp *qp)
{
	struct rvtlo_sender *sender = kzalloc(sizeof(*sender), GFP_KERNEL);

	if (!sender)
		return ERR_PTR(-ENOMEM);
	INIT_WORK(&sender->work, send_work);
	sender->qp = qp;
	return sender;
}

static void free_sender(struct rvt_dev_info *rdi, struct rvt_qp *qp)
{
	stop_sending(qp);
	kfree(qp->priv);
}

static int check_length(struct rvt_qp *qp, struct rvt_swqe *wqe, bool *call_send)
{
	u32 limit = rvtlo_is_datagram(qp) ? ib_mtu_enum_to_int(RVTLO_MTU) : MAX_MESSAGE;

	return wqe->length > limit ? -EINVAL : 0;
}

/* The port */

static int query_port(struct rvt_dev_info *rdi, u32 port, struct ib_port_attr *attr)
{
	attr->state = IB_PORT_ACTIVE;
	attr->phys_state = IB_PORT_PHYS_STATE_LINK_UP;
	attr->lid = RVTLO_LID;
	attr->gid_tbl_len = 1;
	attr->max_mtu = RVTLO_MTU;
	attr->active_mtu = RVTLO_MTU;
	attr->max_vl_num = 1;
	attr->active_width = IB_WIDTH_4X;
	attr->active_speed = IB_SPEED_QDR;
	return 0;
}

static int query_guid(struct rvt_dev_info *rdi, struct rvt_ibport *port, int index, __be64 *guid)
{
	*guid = rdi->ibdev.node_guid;
	return index ? -EINVAL : 0;
}

static int check_path_mtu(struct rvt_dev_info *rdi, struct rvt_qp *qp, struct ib_qp_attr *attr)
{
	return ib_mtu_enum_to_int(attr->path_mtu) < 0 ? -EINVAL : attr->path_mtu;
}

static u32 mtu_to_bytes(struct rvt_dev_info *rdi, struct rvt_qp *qp, u32 mtu)
{
	return ib_mtu_enum_to_int(mtu);
}

static int mtu_from_bytes(u32 bytes)
{
	return ib_mtu_int_to_enum(bytes);
}

/* Callbacks that rdmavt requires, and that concern only hardware */

static void ignore_qp(struct rvt_qp *qp) {}
static void ignore_restart(struct rvt_qp *qp, u32 psn, int wait) {}
static void ignore_port(struct rvt_dev_info *rdi, u32 port) {}

static unsigned int count_special_qps(struct rvt_dev_info *rdi)
{
	return 0;
}

static int refuse_shutdown(struct rvt_dev_info *rdi, u32 port)
{
	return -EOPNOTSUPP;
}

static int refuse_modify(struct ib_device *ibdev, int mask, struct ib_device_modify *modify)
{
	return -EOPNOTSUPP;
}

static struct pci_dev *log_prefix(struct rvt_dev_info *rdi)
{
	/* rdmavt only prints this device's name. */
	static struct pci_dev name = { .dev.init_name = KBUILD_MODNAME };

	return &name;
}

static const struct rvt_driver_provided callbacks = {
	.do_send = do_send,
	.schedule_send = schedule_send,
	.schedule_send_no_lock = schedule_send,
	.stop_send_queue = stop_sending,
	.qp_priv_alloc = alloc_sender,
	.qp_priv_free = free_sender,
	.setup_wqe = check_length,
	.check_ah = rvtlo_check_ah,
	.notify_new_ah = rvtlo_init_ah,
	.query_port_state = query_port,
	.get_guid_be = query_guid,
	.get_pmtu_from_attr = check_path_mtu,
	.mtu_from_qp = mtu_to_bytes,
	.mtu_to_path_mtu = mtu_from_bytes,
	.notify_qp_reset = ignore_qp,
	.notify_error_qp = ignore_qp,
	.flush_qp_waiters = ignore_qp,
	.quiesce_qp = ignore_qp,
	.notify_restart_rc = ignore_restart,
	.free_all_qps = count_special_qps,
	.cap_mask_chg = ignore_port,
	.shut_down_port = refuse_shutdown,
	.get_pci_dev = log_prefix,
};

/* What the device can do */

static const struct rvt_driver_params limits = {
	.nports = 1,
	.npkeys = 1,
	.core_cap_flags = RDMA_CORE_CAP_PROT_IB,
	.lkey_table_size = 16, /* log2 */
	.qp_table_size = 256,
	.qpn_start = 1,
	.qpn_inc = 1,
	.qpn_res_end = 1,
	.psn_mask = 0xffffff,
	.psn_modify_mask = 0xffffff,
	.psn_shift = 8,
	.max_rdma_atomic = 16,
	.props = {
		.device_cap_flags = IB_DEVICE_SRQ_RESIZE | IB_DEVICE_RC_RNR_NAK_GEN |
				    IB_DEVICE_SYS_IMAGE_GUID,
		.atomic_cap = IB_ATOMIC_GLOB,
		.page_size_cap = PAGE_SIZE,
		.max_mr_size = U64_MAX,
		.max_pkeys = 1,
		.max_pd = 1024,
		.max_ah = 1024,
		.max_cq = 1024,
		.max_cqe = 0x2ffff,
		.max_qp = 1024,
		.max_qp_wr = 0x3fff,
		.max_qp_rd_atom = 16,
		.max_qp_init_rd_atom = 16,
		.max_send_sge = 32,
		.max_recv_sge = 32,
		.max_sge_rd = 32,
		.max_srq = 1024,
		.max_srq_wr = 0x1ffff,
		.max_srq_sge = 32,
		.max_mcast_grp = 64,
		.max_mcast_qp_attach = 16,
		.max_total_mcast_qp_attach = 64 * 16,
	},
};

#define RELIABLE BIT(IB_QPT_RC)
#define CONNECTED (RELIABLE | BIT(IB_QPT_UC))
#define ANY_QP (CONNECTED | BIT(IB_QPT_UD) | BIT(IB_QPT_GSI))
#define EIGHT_BYTE_REPLY (RVT_OPERATION_ATOMIC | RVT_OPERATION_ATOMIC_SGE)

static const struct rvt_operation_params operations[RVT_OPERATION_MAX] = {
	[IB_WR_SEND] = { sizeof(struct ib_send_wr), ANY_QP },
	[IB_WR_SEND_WITH_IMM] = { sizeof(struct ib_send_wr), ANY_QP },
	[IB_WR_RDMA_WRITE] = { sizeof(struct ib_rdma_wr), CONNECTED },
	[IB_WR_RDMA_WRITE_WITH_IMM] = { sizeof(struct ib_rdma_wr), CONNECTED },
	[IB_WR_RDMA_READ] = { sizeof(struct ib_rdma_wr), RELIABLE, RVT_OPERATION_ATOMIC },
	[IB_WR_ATOMIC_CMP_AND_SWP] = { sizeof(struct ib_atomic_wr), RELIABLE, EIGHT_BYTE_REPLY },
	[IB_WR_ATOMIC_FETCH_AND_ADD] = { sizeof(struct ib_atomic_wr), RELIABLE, EIGHT_BYTE_REPLY },
};

static const enum ib_wc_opcode completions[RVT_OPERATION_MAX] = {
	[IB_WR_SEND] = IB_WC_SEND,
	[IB_WR_SEND_WITH_IMM] = IB_WC_SEND,
	[IB_WR_RDMA_WRITE] = IB_WC_RDMA_WRITE,
	[IB_WR_RDMA_WRITE_WITH_IMM] = IB_WC_RDMA_WRITE,
	[IB_WR_RDMA_READ] = IB_WC_RDMA_READ,
	[IB_WR_ATOMIC_CMP_AND_SWP] = IB_WC_COMP_SWAP,
	[IB_WR_ATOMIC_FETCH_AND_ADD] = IB_WC_FETCH_ADD,
};

/* Loading */

static enum rdma_driver_id driver_id(const char *name)
{
	if (!strcmp(name, "qib"))
		return RDMA_DRIVER_QIB;
	if (!strcmp(name, "hfi1"))
		return RDMA_DRIVER_HFI1;
	return RDMA_DRIVER_UNKNOWN;
}

static int add_device(int index)
{
	static const struct attribute_group *no_groups[] = { NULL };
	struct rvtlo_device *device;
	struct rvt_dev_info *rdi;
	int err;

	if (driver_id(driver[index]) == RDMA_DRIVER_UNKNOWN ||
	    (abi[index] != 1 && abi[index] != RING_ABI)) {
		pr_err("driver must be qib or hfi1, and abi 1 or 2\n");
		return -EINVAL;
	}
	rdi = rvt_alloc_device(sizeof(*device), limits.nports);
	if (!rdi)
		return -ENOMEM;
	device = container_of(rdi, struct rvtlo_device, rdi);

	rdi->driver_f = callbacks;
	rdi->dparms = limits;
	if (cm) {
		/* No subnet management: the port is active from the start. */
		rdi->dparms.core_cap_flags = RDMA_CORE_PORT_IBA_IB & ~RDMA_CORE_CAP_IB_SMI;
		rdi->dparms.max_mad_size = IB_MGMT_MAD_SIZE;
		device->port.sm_lid = RVTLO_LID;
	}
	rdi->post_parms = operations;
	rdi->wc_opcode = completions;
	rdi->ibdev.phys_port_cnt = limits.nports;
	rdi->ibdev.node_guid = cpu_to_be64(FIRST_GUID + index);
	rdi->dparms.props.sys_image_guid = rdi->ibdev.node_guid;
	rdi->ibdev.ops.owner = THIS_MODULE;
	rdi->ibdev.ops.driver_id = driver_id(driver[index]);
	rdi->ibdev.ops.port_groups = no_groups;
	rdi->ibdev.ops.modify_device = refuse_modify;
	strscpy(rdi->ibdev.node_desc, "rdmavt loopback", sizeof(rdi->ibdev.node_desc));
	rvt_set_ibdev_name(rdi, abi[index] == RING_ABI ? "rvt_%s" : "rvt_%s_v%d", driver[index],
			   abi[index]);

	spin_lock_init(&device->port.lock);
	device->port.gid_prefix = RVTLO_GID_PREFIX;
	device->pkey = IB_DEFAULT_PKEY_FULL;
	rvt_init_port(rdi, &device->port, 0, &device->pkey);

	err = rvt_register_device(rdi);
	if (err) {
		rvt_dealloc_device(rdi);
		return err;
	}
	/* Registration sets rdmavt's own version, so this has to follow it. */
	rdi->ibdev.ops.uverbs_abi_ver = abi[index];
	devices[index] = rdi;
	return 0;
}

static void remove_devices(void)
{
	int i;

	for (i = 0; i < MAX_DEVICES && devices[i]; i++) {
		rvt_unregister_device(devices[i]);
		rvt_dealloc_device(devices[i]);
	}
}

static int __init rvtlo_init(void)
{
	int i, err = 0;

	for (i = 0; i < device_count && !err; i++)
		err = add_device(i);
	if (err)
		remove_devices();
	return err;
}

static void __exit rvtlo_exit(void)
{
	remove_devices();
}

module_init(rvtlo_init);
module_exit(rvtlo_exit);
MODULE_DESCRIPTION("Loopback rdmavt devices for tests");
MODULE_LICENSE("Dual MIT/GPL");
