/* An ID's queue pair, shared receive queue and completion queues. */
#include "objects.h"

static int mask_for(enum ibv_qp_type type, enum ibv_qp_state state)
{
	const int first = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT;
	const int peer = IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
	const int responder = IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
	const int requester = IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;

	switch (state) {
	case IBV_QPS_INIT:
		return first | (type == IBV_QPT_UD ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS);
	case IBV_QPS_RTR:
		return type == IBV_QPT_UD ? IBV_QP_STATE : peer | (type == IBV_QPT_RC ? responder : 0);
	case IBV_QPS_RTS:
		return IBV_QP_STATE | IBV_QP_SQ_PSN | (type == IBV_QPT_RC ? requester : 0);
	default:
		return 0;
	}
}

static struct ibv_qp_attr attr_from(const struct roced_attributes *a)
{
	return (struct ibv_qp_attr){
		.port_num = PORT, .qp_access_flags = a->access, .qkey = a->qkey, .path_mtu = mtu_code(a->mtu),
		.dest_qp_num = a->remote_qpn, .rq_psn = a->receive_psn, .sq_psn = a->send_psn,
		.max_rd_atomic = a->max_rd_atomic, .max_dest_rd_atomic = a->max_dest_rd_atomic, .min_rnr_timer = a->rnr_timer,
		.timeout = a->timeout, .retry_cnt = a->retry, .rnr_retry = a->rnr_retry,
	};
}

int rdma_init_qp_attr(struct rdma_cm_id *public, struct ibv_qp_attr *attr, int *mask)
{
	struct id *id = id_of(public);
	enum ibv_qp_state state = attr->qp_state;
	struct roced_cm_description description;

	if (id_describe(id, &description))
		return -1;
	*mask = mask_for(public->qp_type, state);
	if (!*mask || !public->verbs || (state != IBV_QPS_INIT && public->qp_type != IBV_QPT_UD && !description.agreed))
		return result(EINVAL);
	*attr = attr_from(&description.attributes);
	attr->qp_state = state;
	return result(*mask & IBV_QP_AV ? describe_address(id, &description.attributes.address, &attr->ah_attr) : 0);
}

static int advance(struct ibv_qp *qp, struct ibv_qp_attr *attr, enum ibv_qp_state last)
{
	int error = 0;

	for (attr->qp_state = IBV_QPS_INIT; !error && attr->qp_state <= last; attr->qp_state++)
		error = ibv_modify_qp(qp, attr, mask_for(qp->qp_type, attr->qp_state));
	return error;
}

int qp_make_ready(struct id *id, const struct roced_attributes *attributes)
{
	struct ibv_qp_attr attr = attr_from(attributes);

	return describe_address(id, &attributes->address, &attr.ah_attr) ?: advance(id->public.qp, &attr, IBV_QPS_RTS);
}

int qp_stop(struct id *id)
{
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_ERR };

	return id->public.qp ? ibv_modify_qp(id->public.qp, &attr, IBV_QP_STATE) : 0;
}

static void destroy_cq(struct ibv_cq **cq, struct ibv_comp_channel **channel)
{
	if (*cq)
		ibv_destroy_cq(*cq);
	if (*channel)
		ibv_destroy_comp_channel(*channel);
	*cq = NULL;
	*channel = NULL;
}

static void destroy_cqs(struct rdma_cm_id *id)
{
	destroy_cq(&id->send_cq, &id->send_cq_channel);
	destroy_cq(&id->recv_cq, &id->recv_cq_channel);
}

/* Gives a queue that the program has left out its own completion queue and channel, which rdma_verbs.h waits on. */
static int provide_cq(struct rdma_cm_id *id, struct ibv_cq **wanted, uint32_t depth, struct ibv_cq **cq, struct ibv_comp_channel **channel)
{
	if (*wanted)
		return 0;
	if (!*cq && (!(*channel = ibv_create_comp_channel(id->verbs)) || !(*cq = ibv_create_cq(id->verbs, depth ?: 1, id, *channel, 0))))
		return errno;
	*wanted = *cq;
	return 0;
}

static int create_qp(struct rdma_cm_id *id, struct ibv_qp_init_attr_ex *init)
{
	struct ibv_qp_attr attr = { .port_num = PORT, .qkey = RDMA_UDP_QKEY };
	struct ibv_srq_attr shared = { .max_wr = init->cap.max_recv_wr };

	if (!init->srq)
		init->srq = id->srq;
	if (init->srq && !init->recv_cq && ibv_query_srq(init->srq, &shared))
		return errno;
	int error = provide_cq(id, &init->send_cq, init->cap.max_send_wr, &id->send_cq, &id->send_cq_channel) ?:
		    provide_cq(id, &init->recv_cq, shared.max_wr, &id->recv_cq, &id->recv_cq_channel);

	if (error)
		return error;
	struct ibv_qp *qp = ibv_create_qp_ex(id->verbs, init);

	if (!qp)
		return errno;
	if ((error = advance(qp, &attr, qp->qp_type == IBV_QPT_UD ? IBV_QPS_RTS : IBV_QPS_INIT))) {
		ibv_destroy_qp(qp);
		return error;
	}
	id->qp = qp;
	id->pd = qp->pd;
	return 0;
}

int rdma_create_qp_ex(struct rdma_cm_id *id, struct ibv_qp_init_attr_ex *init)
{
	if (id->qp || !id->verbs)
		return result(EINVAL);
	if (!(init->comp_mask & IBV_QP_INIT_ATTR_PD) || !init->pd) {
		init->comp_mask |= IBV_QP_INIT_ATTR_PD;
		init->pd = id->pd;
	}
	if (init->pd->context != id->verbs)
		return result(EINVAL);
	struct ibv_cq *send_cq = init->send_cq, *recv_cq = init->recv_cq;
	int error = create_qp(id, init);

	if (error) {
		destroy_cqs(id);
		init->send_cq = send_cq;
		init->recv_cq = recv_cq;
	}
	return result(error);
}

/* The extended attributes begin with the classic ones. */
int rdma_create_qp(struct rdma_cm_id *id, struct ibv_pd *pd, struct ibv_qp_init_attr *init)
{
	struct ibv_qp_init_attr_ex extended = { 0 };

	memcpy(&extended, init, sizeof(*init));
	extended.comp_mask = IBV_QP_INIT_ATTR_PD;
	extended.pd = pd;
	int failed = rdma_create_qp_ex(id, &extended);

	memcpy(init, &extended, sizeof(*init));
	return failed;
}

void rdma_destroy_qp(struct rdma_cm_id *id)
{
	detach_memberships(id_of(id));
	if (id->qp)
		ibv_destroy_qp(id->qp);
	id->qp = NULL;
	destroy_cqs(id);
}

int rdma_create_srq(struct rdma_cm_id *id, struct ibv_pd *pd, struct ibv_srq_init_attr *init)
{
	if (!pd)
		pd = id->pd;
	if (id->srq || !id->verbs || pd->context != id->verbs)
		return result(EINVAL);
	if (!(id->srq = ibv_create_srq(pd, init)))
		return -1;
	id->pd = pd;
	return 0;
}

int rdma_create_srq_ex(struct rdma_cm_id *id, struct ibv_srq_init_attr_ex *extended)
{
	struct ibv_srq_init_attr init = { extended->srq_context, extended->attr };

	if (id->qp_type == IBV_QPT_XRC_RECV || (extended->comp_mask & IBV_SRQ_INIT_ATTR_TYPE && extended->srq_type != IBV_SRQT_BASIC))
		return result(EOPNOTSUPP);
	int failed = rdma_create_srq(id, extended->comp_mask & IBV_SRQ_INIT_ATTR_PD ? extended->pd : NULL, &init);

	extended->attr = init.attr;
	return failed;
}

void rdma_destroy_srq(struct rdma_cm_id *id)
{
	if (id->srq)
		ibv_destroy_srq(id->srq);
	id->srq = NULL;
}
