/* Completion channels and asynchronous events. */
#include <search.h>
#include <sys/socket.h>
#include <unistd.h>

#include "objects.h"

static int compare(const void *a, const void *b)
{
	return memcmp(a, b, sizeof(struct roced_object));
}

int subject_add(struct ibv_context *verbs, struct subject *subject, uint32_t kind, uint32_t number)
{
	struct context *context = context_of(verbs);

	subject->name = (struct roced_object){ kind, number };
	pthread_mutex_lock(&context->events_lock);
	void *node = tsearch(subject, &context->subjects, compare);
	pthread_mutex_unlock(&context->events_lock);
	return node ? 0 : ENOMEM;
}

/* Returns ROCED_KINDS for an event about the port or the device. */
static uint32_t kind_concerned(uint32_t event)
{
	switch (event) {
	case IBV_EVENT_CQ_ERR:
	case ROCED_EVENT_COMPLETION:
		return ROCED_KIND_CQ;
	case IBV_EVENT_SRQ_LIMIT_REACHED:
		return ROCED_KIND_SRQ;
	case IBV_EVENT_PORT_ACTIVE:
	case IBV_EVENT_PORT_ERR:
	case IBV_EVENT_GID_CHANGE:
	case IBV_EVENT_DEVICE_FATAL:
		return ROCED_KINDS;
	default:
		return ROCED_KIND_QP;
	}
}

/* Reports whether an event's subject, if it has one, still exists. */
static bool find_subject(struct context *context, const struct roced_event *event, struct subject **subject)
{
	struct roced_object name = { kind_concerned(event->kind), event->number };
	struct subject **node = tfind(&name, &context->subjects, compare);

	*subject = node ? *node : NULL;
	return node || name.kind == ROCED_KINDS;
}

/* Keeps events about destroyed objects from the head of an inbox, so that a readable one has an event. */
static void skip_stale(struct context *context, struct inbox *inbox)
{
	struct roced_event event;
	struct subject *subject;

	while (inbox->may_be_stale) {
		if (recv(inbox->fd, &event, sizeof(event), MSG_PEEK | MSG_DONTWAIT) != sizeof(event))
			inbox->may_be_stale = false;
		else if (find_subject(context, &event, &subject))
			return;
		else
			recv(inbox->fd, &event, sizeof(event), MSG_DONTWAIT);
	}
}

void subject_remove(struct ibv_context *verbs, struct subject *subject, struct ibv_comp_channel *channel)
{
	struct context *context = context_of(verbs);
	struct inbox *inboxes[] = { &context->events, channel ? &((struct channel *)channel)->inbox : NULL };

	pthread_mutex_lock(&context->events_lock);
	tdelete(subject, &context->subjects, compare);
	for (int i = 0; i < 2 && inboxes[i] && !context->inherited; i++) {
		inboxes[i]->may_be_stale = true;
		skip_stale(context, inboxes[i]);
	}
	if (context->inherited) /* the parent acknowledges its own */
		subject->async_events = subject->completion_events = 0;
	pthread_mutex_unlock(&context->events_lock);
}

void await_acks(pthread_mutex_t *mutex, pthread_cond_t *cond, const uint32_t *acked, uint32_t handed_out)
{
	if (!handed_out)
		return;
	pthread_mutex_lock(mutex);
	while ((int32_t)(handed_out - *acked) > 0)
		pthread_cond_wait(cond, mutex);
	pthread_mutex_unlock(mutex);
}

static void acknowledge(pthread_mutex_t *mutex, pthread_cond_t *cond, uint32_t *acked, unsigned count)
{
	pthread_mutex_lock(mutex);
	*acked += count;
	pthread_cond_broadcast(cond);
	pthread_mutex_unlock(mutex);
}

static int take_event(struct context *context, struct inbox *inbox, struct roced_event *event, struct subject **subject)
{
	ssize_t size;

	do
		size = recv(inbox->fd, event, sizeof(*event), MSG_DONTWAIT);
	while (size == sizeof(*event) && !find_subject(context, event, subject));
	if (size < 0 && errno == EAGAIN)
		return EAGAIN;
	if (size != sizeof(*event)) {
		context->gone = true;
		if (inbox != &context->events || context->told_fatal)
			return EIO;
		context->told_fatal = true;
		*event = (struct roced_event){ .kind = IBV_EVENT_DEVICE_FATAL };
		*subject = NULL;
		return 0;
	}
	if (*subject)
		++*(event->kind == ROCED_EVENT_COMPLETION ? &(*subject)->completion_events : &(*subject)->async_events);
	skip_stale(context, inbox);
	return 0;
}

/* Waits as a read of the descriptor would: not with O_NONBLOCK, and not past a signal. */
static int next_event(struct context *context, struct inbox *inbox, struct roced_event *event, struct subject **subject)
{
	if (context->inherited)
		return fail(EIO);
	for (;;) {
		int cancel_state;

		if (recv(inbox->fd, event, sizeof(*event), MSG_PEEK) < 0 && errno != ECONNRESET)
			return errno;
		pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
		pthread_mutex_lock(&context->events_lock);
		int error = take_event(context, inbox, event, subject);
		pthread_mutex_unlock(&context->events_lock);
		pthread_setcancelstate(cancel_state, NULL);
		if (error != EAGAIN) /* else another thread has taken it */
			return error ? fail(error) : 0;
	}
}

int ibv_get_async_event(struct ibv_context *verbs, struct ibv_async_event *into)
{
	struct context *context = context_of(verbs);
	struct roced_event event;
	struct subject *subject;

	if (next_event(context, &context->events, &event, &subject))
		return -1;
	*into = (struct ibv_async_event){ .event_type = event.kind };
	switch (kind_concerned(event.kind)) {
	case ROCED_KIND_CQ:
		into->element.cq = &OUTER(subject, struct cq, subject)->verbs;
		break;
	case ROCED_KIND_SRQ:
		into->element.srq = &OUTER(subject, struct srq, subject)->verbs;
		break;
	case ROCED_KIND_QP:
		into->element.qp = &OUTER(subject, struct qp, subject)->verbs;
		break;
	default:
		into->element.port_num = event.kind == IBV_EVENT_DEVICE_FATAL ? 0 : PORT;
	}
	return 0;
}

void ibv_ack_async_event(struct ibv_async_event *event)
{
	struct ibv_cq *cq = event->element.cq;
	struct ibv_srq *srq = event->element.srq;
	struct ibv_qp *qp = event->element.qp;

	switch (kind_concerned(event->event_type)) {
	case ROCED_KIND_CQ:
		acknowledge(&cq->mutex, &cq->cond, &cq->async_events_completed, 1);
		break;
	case ROCED_KIND_SRQ:
		acknowledge(&srq->mutex, &srq->cond, &srq->events_completed, 1);
		break;
	case ROCED_KIND_QP:
		acknowledge(&qp->mutex, &qp->cond, &qp->events_completed, 1);
	}
}

struct ibv_comp_channel *ibv_create_comp_channel(struct ibv_context *context)
{
	struct channel *channel = calloc(1, sizeof(*channel));
	struct roced_object name;

	if (!channel || open_channel(context, &name, &channel->inbox.fd))
		return abandon(channel, errno);
	channel->verbs = (struct ibv_comp_channel){ .context = context, .fd = channel->inbox.fd };
	channel->number = name.number;
	return &channel->verbs;
}

int ibv_destroy_comp_channel(struct ibv_comp_channel *verbs)
{
	struct channel *channel = (struct channel *)verbs;
	int error = verbs->refcnt ? fail(EBUSY) : close_object(verbs->context, ROCED_KIND_CHANNEL, channel->number);

	if (!error) {
		close(verbs->fd);
		free(channel);
	}
	return error;
}

int ibv_get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **cq, void **cq_context)
{
	struct roced_event event;
	struct subject *subject;

	if (next_event(context_of(channel->context), &((struct channel *)channel)->inbox, &event, &subject))
		return -1;
	*cq = &OUTER(subject, struct cq, subject)->verbs;
	*cq_context = (*cq)->cq_context;
	return 0;
}

void ibv_ack_cq_events(struct ibv_cq *cq, unsigned count)
{
	acknowledge(&cq->mutex, &cq->cond, &cq->comp_events_completed, count);
}
