/* Changing and reading a queue pair's attributes. The daemon knows the transitions. */
#include <sys/param.h>

#include "objects.h"

#define PSN_MASK 0xffffff

/* The attributes that can have only one value here, and those that have a call of their own. */
enum { SETTLED_HERE = IBV_QP_CUR_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_PATH_MIG_STATE | IBV_QP_RATE_LIMIT };

static int check(const struct qp *qp, const struct ibv_qp_attr *attr, int mask)
{
	const int placed = IBV_QP_PKEY_INDEX | IBV_QP_PORT;
	bool initialises = mask & IBV_QP_STATE && attr->qp_state == IBV_QPS_INIT && atomic_load(&qp->sends.control->signal) == IBV_QPS_RESET;

	if (mask & (IBV_QP_ALT_PATH | IBV_QP_CAP) || (mask & IBV_QP_PATH_MIG_STATE && attr->path_mig_state != IBV_MIG_MIGRATED))
		return EOPNOTSUPP;
	if ((initialises && (mask & placed) != placed) || (mask & IBV_QP_PKEY_INDEX && attr->pkey_index) ||
	    (mask & IBV_QP_PORT && attr->port_num != PORT) || (mask & IBV_QP_STATE && attr->qp_state > IBV_QPS_ERR) ||
	    (mask & IBV_QP_PATH_MTU && (attr->path_mtu < IBV_MTU_256 || attr->path_mtu > IBV_MTU_4096)))
		return EINVAL;
	return 0;
}

/* The lower of the two binds: the limit in kbit/s, and the address's static rate. Zero is none. */
static int set_rates(struct qp *qp, uint32_t kbit, uint8_t static_rate)
{
	uint64_t limit = kbit * UINT64_C(1000), fixed = static_rate ? ibv_rate_to_mbps(static_rate) * UINT64_C(1000000) : 0;
	struct roced_setting request = { .number = qp->verbs.handle, .value = limit && fixed ? MIN(limit, fixed) : limit ?: fixed };

	if (TELL(qp->verbs.context, ROCED_CALL_SET_RATE_LIMIT, &request))
		return errno;
	qp->rate_limit = kbit;
	qp->static_rate = static_rate;
	return 0;
}

int modify_qp_rate_limit(struct ibv_qp *qp, struct ibv_qp_rate_limit_attr *attr)
{
	return attr->comp_mask ? fail(EINVAL) : set_rates((struct qp *)qp, attr->rate_limit, ((struct qp *)qp)->static_rate);
}

int ibv_modify_qp(struct ibv_qp *verbs, struct ibv_qp_attr *attr, int mask)
{
	struct qp *qp = (struct qp *)verbs;
	struct roced_modify_qp request = { verbs->handle, mask & ~SETTLED_HERE, {
		.access = attr->qp_access_flags,
		.qkey = attr->qkey,
		.remote_qpn = attr->dest_qp_num,
		.receive_psn = attr->rq_psn & PSN_MASK,
		.send_psn = attr->sq_psn & PSN_MASK,
		.mtu = 128 << (attr->path_mtu & 7),
		.state = attr->qp_state,
		.notify_drain = attr->en_sqd_async_notify,
		.timeout = attr->timeout,
		.retry = attr->retry_cnt,
		.rnr_retry = attr->rnr_retry,
		.rnr_timer = attr->min_rnr_timer,
		/* perftest passes what the peer can serve, and asking for less than that is safe. */
		.max_rd_atomic = MIN(attr->max_rd_atomic, ROCED_MAX_RD_ATOMIC),
		.max_dest_rd_atomic = attr->max_dest_rd_atomic,
	} };
	int error = check(qp, attr, mask);

	if (error)
		return fail(error);
	if ((mask & IBV_QP_AV && address_from(verbs->context, &attr->ah_attr, &request.attributes.address)) ||
	    (request.mask && call_towards(verbs->context, &request.attributes.address, ROCED_CALL_MODIFY_QP, &request, sizeof(request), NULL, 0)))
		return errno;
	if (mask & IBV_QP_STATE && attr->qp_state == IBV_QPS_RESET) {
		discard_completions(verbs);
		free_all_slots(qp);
		free_abandoned_slot(qp, verbs->state);
	}
	if (mask & IBV_QP_STATE)
		verbs->state = attr->qp_state;
	uint8_t static_rate = qp->static_rate;

	if (mask & IBV_QP_AV) {
		qp->service_level = attr->ah_attr.sl;
		static_rate = ibv_rate_to_mbps(attr->ah_attr.static_rate) > 0 ? attr->ah_attr.static_rate : IBV_RATE_MAX;
	}
	if (mask & IBV_QP_RATE_LIMIT)
		return set_rates(qp, attr->rate_limit, static_rate);
	return static_rate == qp->static_rate ? 0 : set_rates(qp, qp->rate_limit, static_rate);
}

int ibv_query_qp(struct ibv_qp *verbs, struct ibv_qp_attr *attr, UNUSED int mask, struct ibv_qp_init_attr *init)
{
	struct qp *qp = (struct qp *)verbs;
	struct roced_attributes reply;

	if (ASK(verbs->context, ROCED_CALL_QUERY_QP, &qp->subject.name, &reply))
		return errno;
	*attr = (struct ibv_qp_attr){
		.qp_state = reply.state,
		.cur_qp_state = reply.state,
		.path_mtu = mtu_code(reply.mtu),
		.qkey = reply.qkey,
		.rq_psn = reply.receive_psn,
		.sq_psn = reply.send_psn,
		.dest_qp_num = reply.remote_qpn,
		.qp_access_flags = reply.access,
		.cap = qp->cap,
		.en_sqd_async_notify = reply.notify_drain,
		.sq_draining = reply.state == IBV_QPS_SQD && reply.notify_drain,
		.max_rd_atomic = reply.max_rd_atomic,
		.max_dest_rd_atomic = reply.max_dest_rd_atomic,
		.min_rnr_timer = reply.rnr_timer,
		.port_num = PORT,
		.timeout = reply.timeout,
		.retry_cnt = reply.retry,
		.rnr_retry = reply.rnr_retry,
		.rate_limit = qp->rate_limit,
	};
	*init = (struct ibv_qp_init_attr){
		verbs->qp_context, verbs->send_cq, verbs->recv_cq, verbs->srq, qp->cap, verbs->qp_type, qp->signal_all,
	};
	verbs->state = reply.state;
	if (reply.address.hop_limit && address_to(verbs->context, &reply.address, &attr->ah_attr))
		return errno;
	attr->ah_attr.sl = qp->service_level;
	attr->ah_attr.static_rate = qp->static_rate;
	return 0;
}
