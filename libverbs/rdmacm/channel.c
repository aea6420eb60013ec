/*
 * Event channels. The events wait in the daemon. The descriptor holds a message for as long as there
 * are any, so that it polls readable exactly then, and it reads the end of the file once the daemon has gone.
 */
#include <search.h>
#include <unistd.h>

#include "objects.h"

struct rdma_event_channel *rdma_create_event_channel(void)
{
	struct channel *channel = calloc(1, sizeof(*channel));
	struct roced_object name;

	if (!channel || !(channel->device = current_device()) || open_channel(channel->device->context, &name, &channel->public.fd)) {
		free(channel);
		return NULL;
	}
	channel->number = name.number;
	channel->holders = 1;
	int error = ASK(channel->device, ROCED_CALL_CM_OPEN_QUEUE, &(struct roced_cm_number){ name.number }, &channel->queue);

	if (!error)
		return &channel->public;
	rdma_destroy_event_channel(&channel->public);
	errno = error;
	return NULL;
}

void channel_release(struct channel *channel)
{
	if (--channel->holders)
		return;
	close(channel->public.fd);
	free(channel);
}

static void orphan(void *id)
{
	((struct id *)id)->channel = NULL;
}

void rdma_destroy_event_channel(struct rdma_event_channel *public)
{
	struct channel *channel = (struct channel *)public;
	struct roced_object name = { ROCED_KIND_CHANNEL, channel->number };

	lock();
	channel->destroyed = true;
	if (channel->queue.number)
		TELL(channel->device, ROCED_CALL_CM_CLOSE_QUEUE, &channel->queue);
	TELL(channel->device, ROCED_CALL_CLOSE, &name);
	tdestroy(channel->ids, orphan);
	channel->ids = NULL;
	channel_release(channel);
	unlock();
}

static int by_number(const void *a, const void *b)
{
	uint32_t x = *(const uint32_t *)a, y = *(const uint32_t *)b;

	return (x > y) - (x < y);
}

int channel_add(struct channel *channel, struct id *id)
{
	if (!tsearch(id, &channel->ids, by_number))
		return ENOMEM;
	id->channel = channel;
	id->public.channel = &channel->public;
	return 0;
}

void channel_remove(struct id *id, struct roced_cm_settled settled)
{
	channel_settle(id->channel, settled);
	tdelete(id, &id->channel->ids, by_number);
	id->channel = NULL;
}

struct id *channel_find(struct channel *channel, uint32_t number)
{
	struct id **found = tfind(&number, &channel->ids, by_number);

	return found ? *found : NULL;
}

void channel_settle(struct channel *channel, struct roced_cm_settled settled)
{
	uint32_t message;

	if (settled.settled)
		recv(channel->public.fd, &message, sizeof(message), MSG_DONTWAIT);
}
