/* IDs: making, moving, setting and ending them. */
#include <fcntl.h>
#include <signal.h>
#include <unistd.h>

#include "compat.h"
#include "objects.h"

enum { NANOSECONDS = 1000000000, READER_PATIENCE = NANOSECONDS / 10 };

/* The caller holds the lock. */
struct id *id_new(struct channel *channel, uint32_t number, enum rdma_port_space space, enum ibv_qp_type type, void *context)
{
	struct id *id = calloc(1, sizeof(*id));
	struct roced_cm_settled settled = { 0 };

	if (id) {
		id->name.number = id->settings.number = number;
		id->device = channel->device;
		id->public = (struct rdma_cm_id){ .context = context, .ps = space, .qp_type = type };
		if (!channel_add(channel, id))
			return id;
	}
	free(id);
	ASK(channel->device, ROCED_CALL_CM_CLOSE, &(struct roced_cm_number){ number }, &settled);
	channel_settle(channel, settled);
	errno = ENOMEM;
	return NULL;
}

/* With no channel the ID gets its own, and each call waits for its outcome. */
int id_create(struct rdma_event_channel *given, struct rdma_cm_id **made, void *context, enum rdma_port_space space, enum ibv_qp_type type)
{
	struct roced_cm_create request = { .space = space, .transport = transport_of(type) };
	struct roced_cm_number name;
	struct id *id = NULL;
	int error;

	if (type == IBV_QPT_XRC_SEND || type == IBV_QPT_XRC_RECV)
		SAY_ONCE(NO_XRC);
	if (type != IBV_QPT_RC && type != IBV_QPT_UC && type != IBV_QPT_UD)
		return EOPNOTSUPP;
	struct channel *channel = (struct channel *)(given ? given : rdma_create_event_channel());

	if (!channel)
		return errno;
	request.queue = channel->queue.number;
	lock();
	if (!(error = ASK(channel->device, ROCED_CALL_CM_CREATE, &request, &name)) && !(id = id_new(channel, name.number, space, type, context)))
		error = ENOMEM;
	unlock();
	if (id) {
		id->synchronous = !given;
		*made = &id->public;
	} else if (!given) {
		rdma_destroy_event_channel(&channel->public);
	}
	return error;
}

int rdma_create_id(struct rdma_event_channel *channel, struct rdma_cm_id **id, void *context, enum rdma_port_space space)
{
	return result(id_create(channel, id, context, space, space == RDMA_PS_UDP ? IBV_QPT_UD : IBV_QPT_RC));
}

void drop_held_event(struct rdma_cm_id *id)
{
	if (id->event)
		rdma_ack_cm_event(id->event);
	id->event = NULL;
}

static bool has_blocking_reader(const struct id *id)
{
	const struct channel *channel = id->channel;

	return !id->synchronous && channel->reader && channel->reader != gettid() && !tgkill(getpid(), channel->reader, 0) &&
	       !(fcntl(channel->public.fd, F_GETFL) & O_NONBLOCK);
}

/*
 * Closing takes the ID's unread events away. A thread that has just polled the channel would then block in its read
 * for ever, as rping's does at exit, so it gets a moment to take them. The caller holds the lock.
 */
static void close_id(struct id *id)
{
	struct roced_cm_settled settled = { 0 };
	struct timespec deadline;

	clock_gettime(CLOCK_MONOTONIC, &deadline);
	deadline.tv_nsec += READER_PATIENCE;
	deadline.tv_sec += deadline.tv_nsec / NANOSECONDS;
	deadline.tv_nsec %= NANOSECONDS;
	while (id->channel) {
		uint16_t call = has_blocking_reader(id) ? ROCED_CALL_CM_CLOSE_IF_READ : ROCED_CALL_CM_CLOSE;

		if (ASK(id->device, call, &id->name, &settled) != EBUSY)
			channel_remove(id, settled);
		else if (!await_change_until(&deadline) && id->channel)
			id->channel->reader = 0;
	}
}

/* An ID whose daemon has gone counts as closed, so that a program can clean up. */
int rdma_destroy_id(struct rdma_cm_id *public)
{
	struct id *id = id_of(public);

	drop_held_event(public);
	lock();
	close_id(id);
	while (id->unacknowledged)
		await_change();
	unlock();
	forget_memberships(id);
	if (id->synchronous)
		rdma_destroy_event_channel(public->channel);
	free(id->qp_pattern);
	free(id);
	return 0;
}

static int move(struct id *id, struct channel *to)
{
	struct channel *from = id->channel;
	struct roced_cm_migrate request = { id->name.number, to->queue.number };
	struct roced_cm_settled settled;

	if (!from || to->device != id->device)
		return EINVAL;
	if (from == to)
		return 0;
	if (channel_add(to, id))
		return ENOMEM;
	int error = ASK(id->device, ROCED_CALL_CM_MIGRATE, &request, &settled);

	/* The ID is in both trees, and leaves one. */
	id->channel = error ? to : from;
	channel_remove(id, error ? (struct roced_cm_settled){ 0 } : settled);
	id->channel = error ? from : to;
	id->public.channel = &id->channel->public;
	return error;
}

int rdma_migrate_id(struct rdma_cm_id *public, struct rdma_event_channel *given)
{
	struct id *id = id_of(public);
	struct rdma_event_channel *former = public->channel;

	if (id->synchronous && (!given || given == former))
		return result(EINVAL);
	struct rdma_event_channel *channel = given ? given : rdma_create_event_channel();

	if (!channel)
		return -1;
	lock();
	int error = move(id, (struct channel *)channel);

	unlock();
	if (error) {
		if (!given)
			rdma_destroy_event_channel(channel);
		return result(error);
	}
	if (id->synchronous) {
		drop_held_event(public);
		rdma_destroy_event_channel(former);
	}
	id->synchronous = !given;
	return 0;
}

int id_describe(struct id *id, struct roced_cm_description *description)
{
	return ASK(id->device, ROCED_CALL_CM_DESCRIBE, &id->name, description);
}

int rdma_set_option(struct rdma_cm_id *public, int level, int name, void *value, size_t size)
{
	struct id *id = id_of(public);
	struct roced_cm_settings settings = id->settings;
	bool is_flag = name == RDMA_OPTION_ID_REUSEADDR || name == RDMA_OPTION_ID_AFONLY;
	int flag = 0;

	if (level == RDMA_OPTION_IB && name == RDMA_OPTION_IB_PATH)
		return result(EOPNOTSUPP);
	if (level != RDMA_OPTION_ID || name < RDMA_OPTION_ID_TOS || name > RDMA_OPTION_ID_ACK_TIMEOUT)
		return result(ENOSYS);
	if (!value || size != (is_flag ? sizeof(int) : sizeof(uint8_t)))
		return result(EINVAL);
	if (is_flag)
		memcpy(&flag, value, sizeof(flag));
	switch (name) {
	case RDMA_OPTION_ID_TOS:
		settings.traffic_class = *(uint8_t *)value;
		break;
	case RDMA_OPTION_ID_REUSEADDR:
		settings.reuse_address = flag != 0;
		break;
	case RDMA_OPTION_ID_AFONLY:
		settings.only_ipv6 = flag != 0;
		break;
	default:
		settings.ack_timeout = *(uint8_t *)value;
		settings.has_ack_timeout = true;
	}
	int error = TELL(id->device, ROCED_CALL_CM_CONFIGURE, &settings);

	if (!error)
		id->settings = settings;
	return result(error);
}
