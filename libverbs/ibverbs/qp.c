/* Making and destroying queue pairs, and their multicast groups. */
#include <sys/param.h>

#include "objects.h"

/* A ConnectX has room for about this much unasked, and programs have come to rely on it. */
#define LEAST_INLINE 64

static int check(struct ibv_context *context, const struct ibv_qp_init_attr_ex *attr)
{
	const uint32_t known = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_CREATE_FLAGS | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
	uint64_t operations = operations_of(attr->qp_type);

	if (!operations || attr->comp_mask & ~known || (attr->comp_mask & IBV_QP_INIT_ATTR_CREATE_FLAGS && attr->create_flags) ||
	    (attr->comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS && attr->send_ops_flags & ~operations))
		return EOPNOTSUPP;
	if (!(attr->comp_mask & IBV_QP_INIT_ATTR_PD) || !attr->pd || !attr->send_cq || !attr->recv_cq || attr->pd->context != context ||
	    attr->send_cq->context != context || attr->recv_cq->context != context || (attr->srq && attr->srq->context != context))
		return EINVAL;
	return 0;
}

static struct roced_create_qp request_for(const struct ibv_qp_init_attr_ex *attr)
{
	return (struct roced_create_qp){
		.domain = attr->pd->handle,
		.send_cq = attr->send_cq->handle,
		.receive_cq = attr->recv_cq->handle,
		.srq = attr->srq ? attr->srq->handle : 0,
		.send_depth = attr->cap.max_send_wr,
		.receive_depth = attr->srq ? 0 : attr->cap.max_recv_wr,
		.segments = MAX(attr->cap.max_send_sge, attr->srq ? 0 : attr->cap.max_recv_sge),
		.inline_bytes = MAX(attr->cap.max_inline_data, LEAST_INLINE),
		.transport = transport_of(attr->qp_type),
		.signal_all = attr->sq_sig_all != 0,
	};
}

static struct ibv_qp_cap capacity(const struct qp *qp)
{
	uint32_t room = qp->sends.stride - sizeof(struct send_entry);

	return (struct ibv_qp_cap){
		.max_send_wr = qp->sends.depth,
		.max_recv_wr = qp->receives.depth,
		.max_send_sge = MIN(room / sizeof(struct ibv_sge), ROCED_MAX_SEGMENTS),
		.max_recv_sge = qp->receives.depth ? (qp->receives.stride - sizeof(struct receive_entry)) / sizeof(struct ibv_sge) : 0,
		.max_inline_data = room,
	};
}

struct ibv_qp *create_qp_ex(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr)
{
	if (attr->qp_type == IBV_QPT_XRC_SEND || attr->qp_type == IBV_QPT_XRC_RECV)
		return refuse_xrc();
	int error = check(context, attr);

	if (error)
		return fail_null(error);
	struct roced_create_qp request = request_for(attr);
	struct roced_qp reply;
	struct qp *qp = calloc(1, sizeof(*qp));
	if (!qp || ASK(context, ROCED_CALL_CREATE_QP, &request, &reply))
		return abandon(qp, errno);
	qp->verbs = (struct ibv_qp){
		.context = context, .qp_context = attr->qp_context, .pd = attr->pd, .send_cq = attr->send_cq, .recv_cq = attr->recv_cq,
		.srq = attr->srq, .handle = reply.number, .qp_num = reply.number, .state = IBV_QPS_RESET, .qp_type = attr->qp_type,
	};
	if ((error = ring_map(context, &qp->sends, reply.sends)) || (!attr->srq && (error = ring_map(context, &qp->receives, reply.receives))) ||
	    (error = subject_add(context, &qp->subject, ROCED_KIND_QP, reply.number)) || (error = watch_slots(qp))) {
		ibv_destroy_qp(&qp->verbs);
		return fail_null(error);
	}
	qp->slot = reply.slot;
	qp->signal_all = request.signal_all;
	attr->cap = qp->cap = capacity(qp);
	if ((qp->is_extended = attr->comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS))
		offer_extended_posts(&qp->extended);
	return &qp->verbs;
}

struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *attr)
{
	struct ibv_qp_init_attr_ex extended = {
		.qp_context = attr->qp_context, .send_cq = attr->send_cq, .recv_cq = attr->recv_cq, .srq = attr->srq, .cap = attr->cap,
		.qp_type = attr->qp_type, .sq_sig_all = attr->sq_sig_all, .comp_mask = IBV_QP_INIT_ATTR_PD, .pd = pd,
	};
	struct ibv_qp *qp = create_qp_ex(pd->context, &extended);

	attr->cap = extended.cap;
	return qp;
}

struct ibv_qp_ex *ibv_qp_to_qp_ex(struct ibv_qp *verbs)
{
	struct qp *qp = (struct qp *)verbs;

	return qp->is_extended ? &qp->extended : NULL;
}

int ibv_destroy_qp(struct ibv_qp *verbs)
{
	struct qp *qp = (struct qp *)verbs;

	if (close_object(verbs->context, ROCED_KIND_QP, verbs->handle))
		return errno;
	discard_completions(verbs);
	free_abandoned_slot(qp, verbs->state);
	unwatch_slots(qp);
	subject_remove(verbs->context, &qp->subject, NULL);
	await_acks(&verbs->mutex, &verbs->cond, &verbs->events_completed, qp->subject.async_events);
	ring_unmap(&qp->sends);
	ring_unmap(&qp->receives);
	free(qp);
	return 0;
}

static int change_membership(struct ibv_qp *qp, uint16_t call, const union ibv_gid *group)
{
	struct roced_membership request = { .number = qp->handle };

	memcpy(request.group, group, sizeof(request.group));
	return TELL(qp->context, call, &request);
}

int ibv_attach_mcast(struct ibv_qp *qp, const union ibv_gid *group, UNUSED uint16_t lid)
{
	return change_membership(qp, ROCED_CALL_JOIN, group);
}

int ibv_detach_mcast(struct ibv_qp *qp, const union ibv_gid *group, UNUSED uint16_t lid)
{
	return change_membership(qp, ROCED_CALL_LEAVE, group);
}

/* Only a message's last byte is placed after the others. */
int ibv_query_qp_data_in_order(UNUSED struct ibv_qp *qp, UNUSED enum ibv_wr_opcode op, UNUSED uint32_t flags)
{
	return 0;
}
