/* Making, changing and destroying completion queues. */
#include "objects.h"

#define TIMESTAMPS (IBV_WC_EX_WITH_COMPLETION_TIMESTAMP | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK)

static struct cq *create_cq(struct ibv_context *context, int depth, void *cq_context, struct ibv_comp_channel *channel, int vector,
			    bool timestamps)
{
	struct roced_create_cq request = {
		.depth = depth, .channel = channel ? ((struct channel *)channel)->number : ROCED_NO_CHANNEL, .timestamps = timestamps,
	};
	struct roced_queue reply;
	int error;

	if (vector != 0 || (channel && channel->context != context))
		return fail_null(EINVAL);
	struct cq *cq = calloc(1, sizeof(*cq));
	if (!cq || ASK(context, ROCED_CALL_CREATE_CQ, &request, &reply))
		return abandon(cq, errno);
	cq->verbs = (struct ibv_cq){
		.context = context, .channel = channel, .cq_context = cq_context, .handle = reply.number, .cqe = reply.ring.depth,
	};
	if (channel)
		__atomic_add_fetch(&channel->refcnt, 1, __ATOMIC_RELAXED);
	if ((error = ring_map(context, &cq->ring, reply.ring)) || (error = subject_add(context, &cq->subject, ROCED_KIND_CQ, reply.number))) {
		ibv_destroy_cq(&cq->verbs);
		return fail_null(error);
	}
	watch_payloads(cq);
	return cq;
}

struct ibv_cq *ibv_create_cq(struct ibv_context *context, int depth, void *cq_context, struct ibv_comp_channel *channel, int vector)
{
	return (struct ibv_cq *)create_cq(context, depth, cq_context, channel, vector, false);
}

struct ibv_cq_ex *create_cq_ex(struct ibv_context *context, struct ibv_cq_init_attr_ex *attr)
{
	if (attr->wc_flags & ~(uint64_t)(IBV_WC_STANDARD_FLAGS | TIMESTAMPS) || attr->comp_mask & ~IBV_CQ_INIT_ATTR_MASK_FLAGS ||
	    (attr->comp_mask && attr->flags & ~IBV_CREATE_CQ_ATTR_SINGLE_THREADED))
		return fail_null(EOPNOTSUPP);
	struct cq *cq = create_cq(context, attr->cqe, attr->cq_context, attr->channel, attr->comp_vector, attr->wc_flags & TIMESTAMPS);
	if (!cq)
		return NULL;
	offer_extended_polls(&cq->extended);
	return &cq->extended;
}

int ibv_resize_cq(struct ibv_cq *verbs, int depth)
{
	struct cq *cq = (struct cq *)verbs;
	struct roced_setting request = { .number = verbs->handle, .value = depth };
	struct roced_queue reply;
	struct context *context = context_of(verbs->context);

	if (context->inherited)
		return fail(EIO);
	pthread_mutex_lock(&cq->ring.lock);
	pthread_mutex_lock(&context->payloads.lock);
	int error = ASK(verbs->context, ROCED_CALL_RESIZE_CQ, &request, &reply);
	if (!error) {
		ring_unmap(&cq->ring);
		error = ring_map(verbs->context, &cq->ring, reply.ring);
		verbs->cqe = reply.ring.depth;
	}
	pthread_mutex_unlock(&context->payloads.lock);
	pthread_mutex_unlock(&cq->ring.lock);
	return error;
}

int modify_cq(struct ibv_cq *cq, struct ibv_modify_cq_attr *attr)
{
	struct roced_moderation request = { cq->handle, attr->moderate.cq_count, attr->moderate.cq_period * INT64_C(1000) };

	return attr->attr_mask == IBV_CQ_ATTR_MODERATE ? TELL(cq->context, ROCED_CALL_MODERATE_CQ, &request) : fail(EINVAL);
}

int ibv_destroy_cq(struct ibv_cq *verbs)
{
	struct cq *cq = (struct cq *)verbs;

	if (close_object(verbs->context, ROCED_KIND_CQ, verbs->handle))
		return errno;
	subject_remove(verbs->context, &cq->subject, verbs->channel);
	await_acks(&verbs->mutex, &verbs->cond, &verbs->comp_events_completed, cq->subject.completion_events);
	await_acks(&verbs->mutex, &verbs->cond, &verbs->async_events_completed, cq->subject.async_events);
	if (verbs->channel)
		__atomic_sub_fetch(&verbs->channel->refcnt, 1, __ATOMIC_RELAXED);
	unwatch_payloads(cq);
	ring_unmap(&cq->ring);
	free(cq);
	return 0;
}
