/* Shared receive queues. */
#include "objects.h"

static void describe(const struct srq *srq, struct ibv_srq_attr *attr)
{
	attr->max_wr = srq->ring.depth;
	attr->max_sge = (srq->ring.stride - sizeof(struct receive_entry)) / sizeof(struct ibv_sge);
}

struct ibv_srq *ibv_create_srq(struct ibv_pd *pd, struct ibv_srq_init_attr *attr)
{
	struct ibv_context *context = pd->context;
	struct roced_create_srq request = { pd->handle, attr->attr.max_wr, attr->attr.max_sge };
	struct roced_queue reply;
	struct srq *srq = calloc(1, sizeof(*srq));
	int error;

	if (!srq || ASK(context, ROCED_CALL_CREATE_SRQ, &request, &reply))
		return abandon(srq, errno);
	srq->verbs = (struct ibv_srq){ .context = context, .srq_context = attr->srq_context, .pd = pd, .handle = reply.number };
	if ((error = ring_map(context, &srq->ring, reply.ring)) || (error = subject_add(context, &srq->subject, ROCED_KIND_SRQ, reply.number))) {
		ibv_destroy_srq(&srq->verbs);
		return fail_null(error);
	}
	describe(srq, &attr->attr);
	return &srq->verbs;
}

int ibv_modify_srq(struct ibv_srq *srq, struct ibv_srq_attr *attr, int mask)
{
	struct roced_setting request = { .number = srq->handle, .value = attr->srq_limit };

	if (mask & ~IBV_SRQ_LIMIT)
		return fail(EOPNOTSUPP);
	return mask ? TELL(srq->context, ROCED_CALL_SET_SRQ_LIMIT, &request) : 0;
}

int ibv_query_srq(struct ibv_srq *verbs, struct ibv_srq_attr *attr)
{
	struct srq *srq = (struct srq *)verbs;
	struct roced_setting reply;

	if (ASK(verbs->context, ROCED_CALL_SRQ_LIMIT, &srq->subject.name, &reply))
		return errno;
	describe(srq, attr);
	attr->srq_limit = reply.value;
	return 0;
}

int ibv_destroy_srq(struct ibv_srq *verbs)
{
	struct srq *srq = (struct srq *)verbs;

	if (close_object(verbs->context, ROCED_KIND_SRQ, verbs->handle))
		return errno;
	subject_remove(verbs->context, &srq->subject, NULL);
	await_acks(&verbs->mutex, &verbs->cond, &verbs->events_completed, srq->subject.async_events);
	ring_unmap(&srq->ring);
	free(srq);
	return 0;
}
