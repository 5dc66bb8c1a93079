/*
 * The simulator has MADs and no verbs. This gives ibacm a device with the simulated port's
 * attributes, whose queues take every request and complete none. So the daemon's own multicast
 * protocol is silent, and all else runs.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <ifaddrs.h>
#include <infiniband/umad.h>
#include <infiniband/verbs.h>
#include <linux/netlink.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <unistd.h>

#undef ibv_query_port
#undef ibv_reg_mr
#define NEW(type) ((struct type *)calloc(1, sizeof(struct type)))

static struct ibv_device device = { .name = "ibsim0" }, *devices[] = { &device, NULL };
static umad_port_t port;

static int arm(struct ibv_cq *cq, int solicited) { return 0; }
static int post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad) { return 0; }
static int post_recv(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad) { return 0; }

static struct ibv_context context = {
	.device = &device,
	.ops = { .req_notify_cq = arm, .post_send = post_send, .post_recv = post_recv },
};

struct ibv_device **ibv_get_device_list(int *count)
{
	*count = umad_get_port(device.name, 1, &port) ? 0 : 1;
	context.async_fd = eventfd(0, 0);
	return devices;
}

void ibv_free_device_list(struct ibv_device **list) {}
__be64 ibv_get_device_guid(struct ibv_device *it) { return port.port_guid; }
struct ibv_context *ibv_open_device(struct ibv_device *it) { return &context; }

int ibv_query_device(struct ibv_context *it, struct ibv_device_attr *attr)
{
	*attr = (struct ibv_device_attr){ .phys_port_cnt = 1 };
	return 0;
}

/* The caller has zeroed the whole of today's structure. */
int ibv_query_port(struct ibv_context *it, uint8_t number, struct _compat_ibv_port_attr *compat)
{
	struct ibv_port_attr *attr = (struct ibv_port_attr *)compat;

	attr->state = port.state, attr->link_layer = IBV_LINK_LAYER_INFINIBAND;
	attr->lid = port.base_lid, attr->lmc = port.lmc, attr->sm_lid = port.sm_lid;
	attr->gid_tbl_len = attr->pkey_tbl_len = 1;
	attr->active_mtu = IBV_MTU_2048, attr->active_width = 2, attr->active_speed = 1;
	return 0;
}

int ibv_query_gid(struct ibv_context *it, uint8_t number, int index, union ibv_gid *gid)
{
	gid->global.subnet_prefix = port.gid_prefix, gid->global.interface_id = port.port_guid;
	return index;
}

int ibv_query_pkey(struct ibv_context *it, uint8_t number, int index, __be16 *pkey)
{
	*pkey = 0xffff;
	return index;
}

int ibv_get_pkey_index(struct ibv_context *it, uint8_t number, __be16 pkey) { return 0; }
struct ibv_pd *ibv_alloc_pd(struct ibv_context *it) { return NEW(ibv_pd); }
struct ibv_comp_channel *ibv_create_comp_channel(struct ibv_context *it) { return NEW(ibv_comp_channel); }
struct ibv_mr *ibv_reg_mr(struct ibv_pd *pd, void *at, size_t len, int access) { return NEW(ibv_mr); }
struct ibv_ah *ibv_create_ah(struct ibv_pd *pd, struct ibv_ah_attr *attr) { return NEW(ibv_ah); }
int ibv_dereg_mr(struct ibv_mr *mr) { return 0; }
int ibv_destroy_ah(struct ibv_ah *ah) { return 0; }
int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask) { return 0; }
int ibv_attach_mcast(struct ibv_qp *qp, const union ibv_gid *gid, uint16_t lid) { return 0; }

struct ibv_cq *ibv_create_cq(struct ibv_context *it, int entries, void *user,
			     struct ibv_comp_channel *channel, int vector)
{
	return memcpy(NEW(ibv_cq), &(struct ibv_cq){ it }, sizeof(struct ibv_cq));
}

struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *attr)
{
	return memcpy(NEW(ibv_qp), &(struct ibv_qp){ &context }, sizeof(struct ibv_qp));
}

int ibv_get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **cq, void **user)
{
	for (;;)
		pause();
}

/* It would take the Ethernet address of the source's interface for an IPoIB one, with a GID in it. */
int getifaddrs(struct ifaddrs **all)
{
	*all = NULL;
	return 0;
}

/* It must not offer the real kernel its simulated paths. */
int socket(int domain, int type, int protocol)
{
	if (domain == AF_NETLINK && protocol == NETLINK_RDMA) {
		errno = EPROTONOSUPPORT;
		return -1;
	}
	return ((__typeof__(socket) *)dlsym(RTLD_NEXT, "socket"))(domain, type, protocol);
}
