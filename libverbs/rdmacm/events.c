/* Taking and acknowledging events. */
#include <fcntl.h>
#include <unistd.h>

#include "objects.h"

struct event {
	struct rdma_cm_event public;
	/* The ID that cannot be destroyed before the acknowledgement: for a request, its listener. */
	struct id *holder;
	struct roced_cm_event taken;
};

static void fail_event(struct event *event, enum rdma_cm_event_type type, int error)
{
	event->public.event = type;
	event->public.status = -error;
}

static void describe_offer(struct event *event, struct id *id)
{
	const struct roced_cm_params *p = &event->taken.params;
	const void *private = p->private_length ? p->private : NULL;

	if (id->public.qp_type == IBV_QPT_UD) {
		event->public.param.ud = (struct rdma_ud_param){
			.private_data = private, .private_data_len = p->private_length, .qp_num = p->qpn, .qkey = p->qkey,
		};
		return;
	}
	event->public.param.conn = (struct rdma_conn_param){
		.private_data = private, .private_data_len = p->private_length,
		.responder_resources = p->max_dest_rd_atomic, .initiator_depth = p->max_rd_atomic, .flow_control = p->flow_control,
		.retry_count = p->retry, .rnr_retry_count = p->rnr_retry, .srq = p->srq, .qp_num = p->qpn,
	};
}

static struct id *adopt_request(struct channel *channel, struct event *event, struct id *listener)
{
	const struct roced_cm_event *taken = &event->taken;
	struct id *id = id_new(channel, taken->number, listener->public.ps, listener->public.qp_type, listener->public.context);

	if (!id)
		return NULL;
	id->passive = true;
	id->settings = listener->settings;
	id->settings.number = taken->number;
	id->max_rd_atomic = taken->description.attributes.max_rd_atomic;
	id->max_dest_rd_atomic = taken->description.attributes.max_dest_rd_atomic;
	event->public.listen_id = &listener->public;
	return id;
}

/* Returns false for a group that the program has left meanwhile. */
static bool complete_join(struct event *event, struct id *id)
{
	struct membership *membership = find_membership(id, event->taken.group);
	struct rdma_ud_param *ud = &event->public.param.ud;
	struct roced_address address = { .traffic_class = id->settings.traffic_class };

	if (!membership)
		return false;
	ud->private_data = membership->context;
	memcpy(address.source, event->taken.description.local.address, sizeof(address.source));
	memcpy(address.destination, &membership->group, sizeof(address.destination));
	int error = describe_address(id, &address, &ud->ah_attr) ?: attach_membership(id, membership);

	if (error)
		fail_event(event, RDMA_CM_EVENT_MULTICAST_ERROR, error);
	return true;
}

/* Returns the ID that the event is for, or NULL if nobody is to see it. */
static struct id *interpret(struct channel *channel, struct event *event)
{
	const struct roced_cm_event *taken = &event->taken;
	struct id *id = event->holder = channel_find(channel, taken->listener ?: taken->number);

	if (!id || id->failed || (taken->listener && !(id = adopt_request(channel, event, id))))
		return NULL;
	event->public.event = taken->kind;
	event->public.status = taken->status;
	if (taken->kind == RDMA_CM_EVENT_DISCONNECTED || taken->kind == RDMA_CM_EVENT_REJECTED || taken->kind == RDMA_CM_EVENT_UNREACHABLE)
		id->ended = true;
	if (taken->kind != RDMA_CM_EVENT_ADDR_ERROR)
		describe_offer(event, id);
	if (taken->kind == RDMA_CM_EVENT_ADDR_RESOLVED || taken->listener)
		adopt_description(id, &taken->description);
	if (taken->kind == RDMA_CM_EVENT_ROUTE_RESOLVED || taken->listener)
		adopt_path(id, &taken->description.attributes);
	return taken->kind != RDMA_CM_EVENT_MULTICAST_JOIN || complete_join(event, id) ? id : NULL;
}

/* Once the daemon has gone, each of the channel's IDs hears so once. */
static struct id *report_removal(struct channel *channel, struct event *event)
{
	if (!channel->ids)
		return NULL;
	event->holder = *(struct id **)channel->ids;
	event->public.event = RDMA_CM_EVENT_DEVICE_REMOVAL;
	channel_remove(event->holder, (struct roced_cm_settled){ 0 });
	return event->holder;
}

/* Returns EAGAIN if there was nothing for the program. The caller holds the lock. */
static int take(struct channel *channel, struct event *event)
{
	struct id *id;

	*event = (struct event){ 0 };
	int error = ASK(channel->device, ROCED_CALL_CM_TAKE, &channel->queue, &event->taken);

	if (!error) {
		channel_settle(channel, event->taken.cm_settled);
		if (!(id = interpret(channel, event)))
			return EAGAIN;
	} else if (!(id = report_removal(channel, event))) {
		return ENODEV;
	}
	channel->reader = gettid();
	announce_change();
	event->public.id = &id->public;
	event->holder->unacknowledged++;
	return 0;
}

/* With a queue pair on the ID, the peer's acceptance is confirmed here and shown as established. */
static void complete_connection(struct event *event, struct id *id)
{
	int error = qp_make_ready(id, &event->taken.description.attributes);

	event->public.event = RDMA_CM_EVENT_ESTABLISHED;
	if (error) {
		id->failed = id->ended = true;
		rdma_reject(&id->public, NULL, 0);
		qp_stop(id);
		fail_event(event, RDMA_CM_EVENT_CONNECT_ERROR, error);
		return;
	}
	/* This fails only if the peer has withdrawn or the daemon has gone, and the next event says so. */
	TELL(id->device, ROCED_CALL_CM_ESTABLISH, &id->name);
}

/* The part that may wait for a neighbour, and so runs without the lock. */
static int act_on(struct event *event)
{
	struct id *id = id_of(event->public.id);
	int error;

	switch (event->public.event) {
	case RDMA_CM_EVENT_CONNECT_REQUEST:
		if (event->holder->synchronous && rdma_migrate_id(&id->public, NULL)) {
			error = errno;
			rdma_destroy_id(&id->public);
			return error;
		}
		break;
	case RDMA_CM_EVENT_CONNECT_RESPONSE:
		if (id->public.qp)
			complete_connection(event, id);
		break;
	case RDMA_CM_EVENT_ESTABLISHED:
		if (id->public.qp_type == IBV_QPT_UD &&
		    (error = describe_address(id, &event->taken.description.attributes.address, &event->public.param.ud.ah_attr)))
			fail_event(event, RDMA_CM_EVENT_ADDR_ERROR, error);
		break;
	case RDMA_CM_EVENT_REJECTED:
		qp_stop(id);
		break;
	default:
		break;
	}
	return 0;
}

static void release(void *channel)
{
	lock();
	channel_release(channel);
	unlock();
}

/*
 * The peek blocks, restarts and can be cancelled just as a read of the kernel's device would. Such a read
 * also goes on for ever if another thread destroys the channel, and rping exits on an error instead.
 */
static int await_event(struct channel *channel, struct event *event)
{
	int error = EAGAIN;
	char byte;

	while (error == EAGAIN) {
		if (recv(channel->public.fd, &byte, 1, MSG_PEEK) < 0 && errno != ECONNRESET)
			return errno;
		lock();
		bool destroyed = channel->destroyed;

		if (!destroyed)
			error = take(channel, event);
		unlock();
		while (destroyed && !(fcntl(channel->public.fd, F_GETFL) & O_NONBLOCK))
			pause();
		if (destroyed)
			return EBADF;
	}
	return error;
}

int rdma_get_cm_event(struct rdma_event_channel *public, struct rdma_cm_event **taken)
{
	if (!public || !taken)
		return result(EINVAL);
	struct event *event = malloc(sizeof(*event));
	int error, cancel_state;

	if (!event)
		return -1;
	lock();
	((struct channel *)public)->holders++;
	unlock();
	pthread_cleanup_push(free, event);
	pthread_cleanup_push(release, public);
	error = await_event((struct channel *)public, event);
	pthread_cleanup_pop(true);
	pthread_cleanup_pop(error != 0);
	if (error)
		return result(error);

	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	if ((error = act_on(event)))
		rdma_ack_cm_event(&event->public);
	else
		*taken = &event->public;
	pthread_setcancelstate(cancel_state, NULL);
	return result(error);
}

int rdma_ack_cm_event(struct rdma_cm_event *public)
{
	struct event *event = (struct event *)public;

	if (!event)
		return result(EINVAL);
	lock();
	if (!--event->holder->unacknowledged)
		announce_change();
	unlock();
	free(event);
	return 0;
}

void hand_over(struct rdma_cm_event *public)
{
	struct event *event = (struct event *)public;

	lock();
	event->holder->unacknowledged--;
	event->holder = id_of(public->id);
	event->holder->unacknowledged++;
	announce_change();
	unlock();
}

int await_outcome(struct id *id)
{
	struct rdma_cm_event **event = &id->public.event;

	drop_held_event(&id->public);
	if (rdma_get_cm_event(id->public.channel, event))
		return errno;
	if ((*event)->event == RDMA_CM_EVENT_DEVICE_REMOVAL)
		return ENODEV;
	return (*event)->status > 0 ? ECONNREFUSED : -(*event)->status;
}

int call_and_await(struct id *id, uint16_t call, const void *request, size_t size)
{
	bool synchronous = id->synchronous; /* or else another thread may take the event, and destroy the ID */

	return roced_call(id->device->context, call, request, size, NULL, 0, NULL) ?: synchronous ? await_outcome(id) : 0;
}

const char *rdma_event_str(enum rdma_cm_event_type event)
{
#define NAME(event) [RDMA_CM_EVENT_##event] = "RDMA_CM_EVENT_" #event
	static const char *const names[] = {
		NAME(ADDR_RESOLVED), NAME(ADDR_ERROR), NAME(ROUTE_RESOLVED), NAME(ROUTE_ERROR), NAME(CONNECT_REQUEST),
		NAME(CONNECT_RESPONSE), NAME(CONNECT_ERROR), NAME(UNREACHABLE), NAME(REJECTED), NAME(ESTABLISHED),
		NAME(DISCONNECTED), NAME(DEVICE_REMOVAL), NAME(MULTICAST_JOIN), NAME(MULTICAST_ERROR), NAME(ADDR_CHANGE),
		NAME(TIMEWAIT_EXIT),
	};

	return (unsigned)event < sizeof(names) / sizeof(*names) ? names[event] : "UNKNOWN EVENT";
}
