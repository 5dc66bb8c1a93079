/* The cases of checked.c that use librdmacm. */

static struct sockaddr *address(void)
{
	static struct sockaddr_in loopback = { .sin_family = AF_INET };

	loopback.sin_port = htons(7471);
	loopback.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
	return (struct sockaddr *)&loopback;
}

static struct rdma_cm_id *next_event(struct rdma_event_channel *events, enum rdma_cm_event_type type)
{
	struct rdma_cm_event *event;
	struct rdma_cm_id *id;

	CHECK(!rdma_get_cm_event(events, &event) && event->event == type);
	id = event->id;
	CHECK(!rdma_ack_cm_event(event));
	return id;
}

/* Its receive is posted, and its CQ is armed. */
static struct end end_of(struct rdma_cm_id *id)
{
	struct end end = { .context = id->verbs };
	struct ibv_comp_channel *channel = ibv_create_comp_channel(end.context);
	struct ibv_qp_init_attr_ex shape;

	add_memory(&end);
	CHECK(channel && (end.cq = ibv_create_cq(end.context, 64, NULL, channel, 0)));
	shape = shape_of(&end);
	CHECK(!rdma_create_qp_ex(id, &shape) && !ibv_req_notify_cq(end.cq, 0));
	end.qp = id->qp;
	receive(&end, 0, LEN);
	return end;
}

static void *sleep_until_received(void *data)
{
	struct end *end = data;
	struct ibv_cq *cq;
	void *context;

	CHECK(!ibv_get_cq_event(end->cq->channel, &cq, &context));
	ibv_ack_cq_events(cq, 1);
	CHECK(completion(end, IBV_WC_SUCCESS).byte_len == sizeof(struct message));
	return NULL;
}

static void hang_up(struct rdma_cm_id *id, struct end *end)
{
	struct ibv_comp_channel *channel = end->cq->channel;

	rdma_destroy_qp(id);
	release(end);
	CHECK(!ibv_destroy_comp_channel(channel) && !rdma_destroy_id(id));
}

static struct rdma_conn_param parameters = {
	.responder_resources = 1, .initiator_depth = 1, .retry_count = 7, .rnr_retry_count = 7,
};

static void server(void)
{
	struct rdma_event_channel *events = rdma_create_event_channel();
	struct rdma_cm_id *listener, *id;
	struct end end;

	CHECK(events && !rdma_create_id(events, &listener, NULL, RDMA_PS_TCP));
	CHECK(!rdma_bind_addr(listener, address()) && !rdma_listen(listener, 1));
	fputs("listening\n", stderr);
	end = end_of(id = next_event(events, RDMA_CM_EVENT_CONNECT_REQUEST));
	if (HAS_BUG("freed"))
		free(end.bytes), end.bytes = NULL;
	CHECK(!rdma_accept(id, &parameters));
	next_event(events, RDMA_CM_EVENT_ESTABLISHED);
	CHECK(!pthread_join(start(sleep_until_received, &end), NULL));
	if (HAS_BUG("unreceived") && end.bytes[sizeof(struct message)])
		fputs("there is more\n", stderr);
	if (!HAS_BUG("freed"))
		use_offer(&end);
	perform(&end, SEND(part(&end, 0, 0)), IBV_WC_SUCCESS);
	next_event(events, RDMA_CM_EVENT_DISCONNECTED);
	hang_up(id, &end);
	CHECK(!rdma_destroy_id(listener));
	rdma_destroy_event_channel(events);
}

/* It knows of the id, and of its context, only from the events. */
static void *follow_events(void *events)
{
	struct rdma_cm_id *id = next_event(events, RDMA_CM_EVENT_ADDR_RESOLVED);
	struct end end;

	CHECK(!rdma_resolve_route(id, *(int *)id->context));
	next_event(events, RDMA_CM_EVENT_ROUTE_RESOLVED);
	end = end_of(id);
	CHECK(!rdma_connect(id, &parameters));
	next_event(events, RDMA_CM_EVENT_ESTABLISHED);
	offer(&end);
	completion(&end, IBV_WC_SUCCESS);
	CHECK(HAS_BUG("freed") || ((struct message *)end.bytes)[1].counter == 42);
	CHECK(!rdma_disconnect(id));
	next_event(events, RDMA_CM_EVENT_DISCONNECTED);
	hang_up(id, &end);
	return NULL;
}

static void client(void)
{
	struct rdma_event_channel *events = rdma_create_event_channel();
	pthread_t follower = start(follow_events, events);
	static int timeout_ms;
	struct rdma_cm_id *id;

	timeout_ms = PATIENCE_MS;
	CHECK(events && !rdma_create_id(events, &id, &timeout_ms, RDMA_PS_TCP));
	CHECK(!rdma_resolve_addr(id, NULL, address(), PATIENCE_MS));
	CHECK(!pthread_join(follower, NULL));
	rdma_destroy_event_channel(events);
}

/* No one listens. A thread of the device's first looks in /proc whether the busy child is about to. */
static void refused(void)
{
	struct rdma_cm_id *id;
	int ready[2];
	pid_t child;

	CHECK(!pipe(ready) && (child = fork()) >= 0);
	CHECK(!rdma_create_id(NULL, &id, NULL, RDMA_PS_TCP));
	if (!child) {
		CHECK(write(ready[1], "", 1) == 1);
		for (alarm(PATIENCE_MS / 1000);;)
			;
	}
	CHECK(read(ready[0], &(char){ 0 }, 1) == 1);
	CHECK(!rdma_resolve_addr(id, NULL, address(), PATIENCE_MS) && !rdma_resolve_route(id, PATIENCE_MS));
	FAILS(rdma_connect(id, &parameters), ECONNREFUSED);
	CHECK(!rdma_destroy_id(id) && !kill(child, SIGKILL) && waitpid(child, NULL, 0) == child);
}

static void leave(int signal)
{
	_exit(signal != SIGALRM);
}

/* The handler must run although the wait would be restarted. */
static void signals(void)
{
	struct rdma_event_channel *events = rdma_create_event_channel();
	struct sigaction action = { .sa_handler = leave, .sa_flags = SA_RESTART };

	CHECK(events && !sigaction(SIGALRM, &action, NULL) && !ualarm(50000, 0));
	next_event(events, RDMA_CM_EVENT_ESTABLISHED);
}
