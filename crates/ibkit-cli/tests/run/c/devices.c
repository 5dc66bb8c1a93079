/* How the uverbs and rdma_cm files behave. Linux passes this too. The argument is a local address. */
#include "check.h"

#include <arpa/inet.h>
#include <infiniband/verbs.h>
#include <poll.h>
#include <pthread.h>
#include <rdma/ib_user_verbs.h>
#include <rdma/rdma_cma.h>
#include <rdma/rdma_cma_abi.h>
#include <rdma/rdma_user_ioctl_cmds.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <sys/uio.h>

struct query {
	struct ib_uverbs_cmd_hdr header;
	struct ib_uverbs_query_port body;
};

struct end {
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_comp_channel *channel;
	struct ibv_cq *cq;
};

static struct query port_query(void *response)
{
	return (struct query){
		{ IB_USER_VERBS_CMD_QUERY_PORT, sizeof(struct query) / 4,
		  sizeof(struct ib_uverbs_query_port_resp) / 4 },
		{ .response = (uintptr_t)response, .port_num = 1 },
	};
}

/* Returns 0 if `fd` answers as a context does. */
static int ask(int fd)
{
	struct ib_uverbs_query_port_resp port = {};
	struct query query = port_query(&port);

	if (write(fd, &query, sizeof(query)) == -1)
		return -1;
	return port.state != IBV_PORT_ACTIVE;
}

static struct ucma_abi_create_id id_creation(void *response)
{
	return (struct ucma_abi_create_id){
		UCMA_CMD_CREATE_ID, sizeof(struct ucma_abi_create_id) - 8, 4,
		.uid = 1, .response = (uintptr_t)response, .ps = RDMA_PS_TCP,
	};
}

static struct end open_end(void)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	struct end end;

	CHECK(devices && devices[0] && (end.context = ibv_open_device(devices[0])));
	ibv_free_device_list(devices);
	CHECK(end.pd = ibv_alloc_pd(end.context));
	CHECK(end.channel = ibv_create_comp_channel(end.context));
	CHECK(end.cq = ibv_create_cq(end.context, 4, NULL, end.channel, 0));
	return end;
}

/* Causes one completion, and so one event, by flushing a receive. */
static void complete(struct end *end, uint64_t id)
{
	struct ibv_qp_init_attr shape = {
		.send_cq = end->cq, .recv_cq = end->cq, .qp_type = IBV_QPT_UD, .cap = { 1, 1, 1, 1 },
	};
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_INIT, .port_num = 1 };
	struct ibv_recv_wr receive = { .wr_id = id }, *bad;
	struct ibv_qp *qp = ibv_create_qp(end->pd, &shape);

	CHECK(qp && !ibv_req_notify_cq(end->cq, 0));
	CHECK(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY));
	CHECK(!ibv_post_recv(qp, &receive, &bad));
	attr.qp_state = IBV_QPS_ERR;
	CHECK(!ibv_modify_qp(qp, &attr, IBV_QP_STATE));
}

static void take_event(struct end *end)
{
	struct ibv_cq *cq;
	void *unused;

	CHECK(!ibv_get_cq_event(end->channel, &cq, &unused) && cq == end->cq);
	ibv_ack_cq_events(cq, 1);
}

static void take_completion(struct end *end, uint64_t id)
{
	struct ibv_wc wc;

	CHECK(ibv_poll_cq(end->cq, 1, &wc) == 1 && wc.wr_id == id && wc.status == IBV_WC_WR_FLUSH_ERR);
}

static void round_trip(struct end *end, uint64_t id)
{
	complete(end, id);
	take_event(end);
	take_completion(end, id);
}

static void resolve(struct rdma_event_channel *channel, struct rdma_cm_id **id)
{
	struct sockaddr_in to = { AF_INET, htons(7000), { inet_addr(argument) } };

	CHECK(!rdma_create_id(channel, id, NULL, RDMA_PS_TCP));
	CHECK(!rdma_resolve_addr(*id, NULL, (struct sockaddr *)&to, PATIENCE_MS));
}

static int is_readable(int fd, int ms)
{
	return poll(&(struct pollfd){ fd, POLLIN }, 1, ms) == 1;
}

static void missing_commands(void)
{
	int fd = open_end().context->cmd_fd, bare = open(VERBS, O_RDWR), cm = open(CM, O_RDWR);
	char response[256];
	struct query query = port_query(response);
	struct ucma_abi_create_id create = id_creation(response);
	struct {
		struct ib_uverbs_cmd_hdr header;
		struct ib_uverbs_ex_cmd_hdr extension;
		struct ib_uverbs_ex_create_wq body;
	} work_queue = {
		{ IB_USER_VERBS_CMD_FLAG_EXTENDED | IB_USER_VERBS_EX_CMD_CREATE_WQ,
		  sizeof(work_queue.body) / 8, 3 },
		{ (uintptr_t)response },
	};
	struct ib_uverbs_ioctl_hdr unknown = { sizeof(unknown), .object_id = 99, .driver_id = RDMA_DRIVER_RXE };

	FAILS(write(fd, &work_queue, sizeof(work_queue)), EOPNOTSUPP);
	FAILS(ask(bare), EINVAL);
	FAILS(ask(open(VERBS, O_RDONLY)), EBADF);
	FAILS(write(fd, &query, 4), EINVAL);
	FAILS(write(fd, &query, sizeof(query) - 4), EINVAL);
	query.header.out_words = 1;
	FAILS(write(fd, &query, sizeof(query)), ENOSPC);
	query.header.command = IB_USER_VERBS_CMD_QUERY_AH;
	FAILS(write(fd, &query, sizeof(query)), EOPNOTSUPP);
	query.header.command = 200;
	FAILS(write(fd, &query, sizeof(query)), EOPNOTSUPP);
	query.header.command = 1 << 16;
	FAILS(write(fd, &query, sizeof(query)), EINVAL);
	FAILS(read(fd, response, 16), EINVAL);
	FAILS(ioctl(fd, RDMA_VERBS_IOCTL, &unknown), EPROTONOSUPPORT);
	FAILS(ioctl(fd, RDMA_VERBS_IOCTL, read_only_page() + 4096), EFAULT);
	FAILS(ioctl(fd, TIOCGWINSZ, response), ENOTTY);
	FAILS(mmap(NULL, 4096, PROT_READ, MAP_SHARED, fd, 1 << 30), EINVAL);

	create.cmd = UCMA_CMD_GET_OPTION;
	FAILS(write(cm, &create, sizeof(create)), ENOSYS);
	create.cmd = 200;
	FAILS(write(cm, &create, sizeof(create)), EINVAL);
	FAILS(ioctl(cm, 0xc0181b01, response), ENOTTY);
	FAILS(mmap(NULL, 4096, PROT_READ, MAP_SHARED, cm, 0), ENODEV);
}

static void wild_pointers(void)
{
	struct end end = open_end();
	int fd = end.context->cmd_fd, cm = open(CM, O_RDWR);
	char *read_only = read_only_page(), *nowhere = read_only + 4096;
	char *unwritable[] = { NULL, (char *)8, nowhere, read_only, read_only - 2, (char *)-2 };
	char *unreadable[] = { NULL, nowhere, nowhere - 2, (char *)-2 };
	uint32_t *id = malloc(sizeof(*id));
	struct ucma_abi_create_id create = id_creation(id);

	CHECK(write(cm, &create, sizeof(create)) == sizeof(create));
	for (size_t i = 0; i < COUNT(unwritable); i++) {
		struct query query = port_query(unwritable[i]);

		create = id_creation(unwritable[i]);
		FAILS(write(fd, &query, sizeof(query)), EFAULT);
		FAILS(write(cm, &create, sizeof(create)), EFAULT);
	}
	for (size_t i = 0; i < COUNT(unreadable); i++) {
		struct ucma_abi_set_option set = {
			UCMA_CMD_SET_OPTION, sizeof(set) - 8, 0,
			(uintptr_t)unreadable[i], *id, RDMA_OPTION_ID, RDMA_OPTION_ID_REUSEADDR, 4,
		};

		FAILS(write(fd, unreadable[i], sizeof(struct query)), EFAULT);
		FAILS(write(cm, unreadable[i], sizeof(create)), EFAULT);
		FAILS(write(cm, &set, sizeof(set)), EFAULT);
	}
	CHECK(!ibv_reg_mr(end.pd, nowhere, 64, 0) && errno == EFAULT);
	CHECK(!ibv_reg_mr(end.pd, read_only, 64, IBV_ACCESS_LOCAL_WRITE) && errno == EFAULT);
	CHECK(ibv_reg_mr(end.pd, read_only, 64, 0));
	complete(&end, 1);
	CHECK(is_readable(end.channel->fd, PATIENCE_MS));
	FAILS(read(end.channel->fd, read_only - 8, 4), EINVAL);
	FAILS(read(end.channel->fd, read_only, 8), EFAULT);
	CHECK(!ask(fd));
}

static void duplicates(void)
{
	struct end end = open_end();
	int fd = end.context->cmd_fd, ends[2];
	int copies[] = { dup(fd), dup2(fd, 40), dup3(fd, 41, O_CLOEXEC), fcntl(fd, F_DUPFD, 50),
			 fcntl(fd, F_DUPFD_CLOEXEC, 50), dup(fd) };
	struct ib_uverbs_query_port_resp ports[2] = {};
	struct query queries[] = { port_query(&ports[0]), port_query(&ports[1]) };
	struct iovec parts[] = { { &queries[0], sizeof(*queries) }, { &queries[1], sizeof(*queries) } };
	char echo[8];

	CHECK(writev(fd, parts, 2) == sizeof(queries) && ports[1].state == IBV_PORT_ACTIVE);
	CHECK(!pipe(ends) && !close(fd));
	FAILS(ask(fd), EBADF);
	for (size_t i = 0; i < COUNT(copies); i++)
		CHECK(!ask(copies[i]));

	/* However a number is given up, it is an ordinary one afterwards. */
	CHECK(!close(copies[0]) && !close_range(40, 40, 0) && !fclose(fdopen(41, "w")));
	CHECK(!syscall(SYS_close, copies[3]));
	for (size_t i = 0; i < 5; i++) {
		CHECK((i == 3 ? syscall(SYS_dup3, ends[1], copies[i], 0) : dup2(ends[1], copies[i])) > 0);
		CHECK(write(copies[i], "ordinary", 8) == 8 && read(ends[0], echo, 8) == 8);
	}

	/* The context lives as long as one copy does, and so does a channel. */
	end.context->cmd_fd = copies[5];
	CHECK(dup2(end.channel->fd, 60) == 60 && !close(end.channel->fd));
	end.channel->fd = 60;
	CHECK(end.cq = ibv_create_cq(end.context, 4, NULL, end.channel, 0));
	round_trip(&end, 1);
	end.channel->fd = ends[0];
	CHECK(!ibv_create_cq(end.context, 4, NULL, end.channel, 0) && errno == EBADF);
}

static void closing_everything(void)
{
	struct end end = open_end();

	CHECK(end.context->cmd_fd == 3 && end.context->async_fd == 4 && end.channel->fd == 5);
	CHECK(dup2(3, 900) == 900 && open(CM, O_RDWR) == 6);
	for (int fd = 3; fd < 900; fd++)
		close(fd);
	CHECK(!ask(900) && !close_range(3, 899, 0));
	end = open_end();
	round_trip(&end, 1);
	closefrom(3);
	FAILS(ask(900), EBADF);
	end = open_end();
	round_trip(&end, 2);
}

static void forks(void)
{
	struct end end = open_end();
	int fd = end.context->cmd_fd, cm = open(CM, O_RDWR);
	uint32_t id;
	struct ucma_abi_create_id create = id_creation(&id);
	pid_t child = fork();

	if (!child) {
		FAILS(ask(fd), EACCES);
		FAILS(write(cm, &create, sizeof(create)), EACCES);
		end = open_end();
		CHECK(!close(fd) && !close(cm));
		round_trip(&end, 1);
		_exit(0);
	}
	reap(child);
	if (!(child = vfork())) {
		closefrom(3);
		execlp("ibv_devinfo", "ibv_devinfo", "-l", NULL);
		_exit(1);
	}
	reap(child);
	CHECK(!ask(fd) && write(cm, &create, sizeof(create)) == sizeof(create));
	round_trip(&end, 2);
}

/* Each way to wait sees nothing before `cause`, and `fd` afterwards. */
#define WAKES(fd, cause)                                                                      \
	do {                                                                                  \
		struct epoll_event seen = { EPOLLIN | EPOLLET, { .u32 = 7 } };                \
		int epoll = epoll_create1(0);                                                 \
		fd_set set;                                                                   \
		CHECK(!epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &seen));                           \
		CHECK(!is_readable(fd, 0) && epoll_wait(epoll, &seen, 1, 0) == 0);            \
		cause;                                                                        \
		CHECK(epoll_wait(epoll, &seen, 1, PATIENCE_MS) == 1 && seen.data.u32 == 7);   \
		CHECK(is_readable(fd, 0) && !close(epoll));                                   \
		FD_ZERO(&set);                                                                \
		FD_SET(fd, &set);                                                             \
		CHECK(select(fd + 1, &set, NULL, NULL, &(struct timeval){}) == 1);            \
	} while (0)

static void polling(void)
{
	struct end end = open_end();
	struct rdma_event_channel *first = rdma_create_event_channel();
	struct rdma_event_channel *second = rdma_create_event_channel();
	struct rdma_cm_event *event;
	struct rdma_cm_id *id;
	char bytes[16];

	CHECK(first && second && !(fcntl(end.channel->fd, F_GETFL) & O_NONBLOCK));
	CHECK(fcntl(end.channel->fd, F_GETFD) == FD_CLOEXEC);
	CHECK(!fcntl(end.channel->fd, F_SETFL, O_NONBLOCK) && !fcntl(first->fd, F_SETFL, O_NONBLOCK));
	CHECK(!ioctl(end.context->async_fd, FIONBIO, &(int){ 1 }));
	FAILS(read(end.context->async_fd, bytes, 16), EAGAIN);
	for (int round = 0; round < 3; round++) {
		FAILS(read(end.channel->fd, bytes, 8), EAGAIN);
		WAKES(end.channel->fd, complete(&end, round));
		take_event(&end);
		take_completion(&end, round);

		FAILS(rdma_get_cm_event(first, &event), EAGAIN);
		WAKES(first->fd, resolve(first, &id));
		CHECK(!rdma_migrate_id(id, second) && !is_readable(first->fd, 0));
		CHECK(!rdma_get_cm_event(second, &event) && event->event == RDMA_CM_EVENT_ADDR_RESOLVED);
		CHECK(event->id == id && !rdma_ack_cm_event(event));
	}
}

static atomic_int handled, reader_id, outcome;
static struct end shared;

/* It may arrive in the middle of a command, and gives one itself. */
static void on_signal(int signal)
{
	int saved = errno;

	CHECK(!ask(shared.context->cmd_fd));
	if (++handled == 50)
		ualarm(0, 0);
	errno = saved;
}

static void *read_event(void *unused)
{
	struct ibv_cq *cq;

	reader_id = gettid();
	outcome = ibv_get_cq_event(shared.channel, &cq, &unused) ? errno : -1;
	return NULL;
}

static int reader_sleeps(void)
{
	char path[64];
	int call = -1;
	FILE *file;

	/* It has the number of the system call that the thread is blocked in. */
	sprintf(path, "/proc/self/task/%d/syscall", reader_id);
	if ((file = fopen(path, "r")))
		CHECK(fscanf(file, "%d", &call) <= 1 && !fclose(file));
	return call == SYS_read || call == SYS_ppoll;
}

static pthread_t start_reader(void)
{
	pthread_t reader;

	reader_id = outcome = 0;
	CHECK(!pthread_create(&reader, NULL, read_event, NULL));
	while (!reader_sleeps())
		usleep(1000);
	return reader;
}

static void interrupt(pthread_t reader, int signal)
{
	int before = handled;

	pthread_kill(reader, signal);
	while (!outcome && (handled == before || !reader_sleeps()))
		usleep(1000);
}

static void handle(int signal, int flags)
{
	CHECK(!sigaction(signal, &(struct sigaction){ .sa_handler = on_signal, .sa_flags = flags }, NULL));
}

static void signals(void)
{
	pthread_t reader;
	void *result;

	shared = open_end();
	handle(SIGUSR1, SA_RESTART);
	/* The second time there is also a handler that does not restart. */
	for (int round = 0; round < 2; round++) {
		reader = start_reader();
		for (int i = 0; i < 5; i++)
			interrupt(reader, SIGUSR1);
		CHECK(!outcome);
		complete(&shared, round);
		CHECK(!pthread_join(reader, NULL) && outcome == -1);
		take_completion(&shared, round);
		handle(SIGUSR2, 0);
	}
	for (reader = start_reader(); !outcome;)
		interrupt(reader, SIGUSR2);
	CHECK(!pthread_join(reader, NULL) && outcome == EINTR);

	reader = start_reader();
	CHECK(!pthread_cancel(reader) && !pthread_join(reader, &result) && result == PTHREAD_CANCELED);

	handle(SIGALRM, SA_RESTART);
	handled = 0;
	ualarm(2000, 2000);
	while (handled < 50)
		CHECK(!ask(shared.context->cmd_fd));
	round_trip(&shared, 3);
}

/* A call that is waiting is not disturbed when its descriptor is closed. */
static void closing_under_a_reader(void)
{
	pthread_t reader;
	int copy;

	shared = open_end();
	copy = dup(shared.channel->fd);
	reader = start_reader();
	CHECK(!close(shared.channel->fd));
	complete(&shared, 1);
	CHECK(!pthread_join(reader, NULL) && outcome == -1 && !close(copy));
}

static void *churn(void *unused)
{
	for (int round = 0; round < 10; round++) {
		struct end end = open_end();
		int copy = dup(shared.context->cmd_fd), plain = open("/dev/null", O_WRONLY);
		pid_t child = fork();

		/* Another thread may hold one of libibverbs's locks. */
		if (!child)
			_exit(close(copy) || open(VERBS, O_RDWR) == -1);
		round_trip(&end, round);
		CHECK(!ask(copy) && !close(copy) && write(plain, "x", 1) == 1 && !close(plain));
		CHECK(!close(end.channel->fd) && !ibv_close_device(end.context));
		reap(child);
	}
	return NULL;
}

static void threads(void)
{
	pthread_t all[4];

	shared = open_end();
	for (size_t i = 0; i < COUNT(all); i++)
		CHECK(!pthread_create(&all[i], NULL, churn, NULL));
	for (size_t i = 0; i < COUNT(all); i++)
		CHECK(!pthread_join(all[i], NULL));
}

static void resizing(void)
{
	struct end end = open_end();
	struct ibv_srq_init_attr shape = { .attr = { .max_wr = 1, .max_sge = 1 } };
	struct ibv_srq *srq = ibv_create_srq(end.pd, &shape);
	struct ibv_recv_wr receive = {}, *bad;
	struct ibv_device_attr device;

	complete(&end, 1);
	take_event(&end);
	CHECK(!ibv_resize_cq(end.cq, 1000));
	take_completion(&end, 1);
	round_trip(&end, 2);
	CHECK(srq && !ibv_query_device(end.pd->context, &device));
	int error = ibv_modify_srq(srq, &(struct ibv_srq_attr){ .max_wr = 500 }, IBV_SRQ_MAX_WR);

	CHECK(error == (device.device_cap_flags & IBV_DEVICE_SRQ_RESIZE ? 0 : EINVAL));
	for (int i = 0; !error && i < 500; i++)
		CHECK(!ibv_post_srq_recv(srq, &receive, &bad));
}

int main(int argc, char **argv)
{
	static const struct test tests[] = {
		TEST(missing_commands), TEST(wild_pointers), TEST(duplicates), TEST(closing_everything),
		TEST(forks), TEST(polling), TEST(signals), TEST(threads), TEST(resizing),
		TEST(closing_under_a_reader),
	};

	closefrom(3);
	return run_test(argc, argv, tests, COUNT(tests));
}
