/* Connecting, accepting, rejecting and disconnecting. */
#include "objects.h"

enum { MOST_RETRIES = 7 };

static int add_private(struct roced_cm_params *params, const void *data, uint8_t size)
{
	if (size && !data)
		return EINVAL;
	if ((params->private_length = size))
		memcpy(params->private, data, size);
	return 0;
}

/* The depths stand where the program gives none, or asks for the most. */
static int make_offer(struct id *id, const struct rdma_conn_param *given, uint8_t max_rd_atomic, uint8_t max_dest_rd_atomic, struct roced_cm_offer *offer)
{
	static const struct rdma_conn_param defaults = {
		.responder_resources = RDMA_MAX_RESP_RES, .initiator_depth = RDMA_MAX_INIT_DEPTH,
		.retry_count = MOST_RETRIES, .rnr_retry_count = MOST_RETRIES,
	};
	const struct rdma_conn_param *p = given ?: &defaults;
	const struct ibv_qp *qp = id->public.qp;

	*offer = (struct roced_cm_offer){ id->name.number, { .qpn = qp ? qp->qp_num : p->qp_num, .srq = qp ? qp->srq != NULL : p->srq != 0 } };
	if (id->public.qp_type != IBV_QPT_UD) {
		offer->params.max_rd_atomic = p->initiator_depth == RDMA_MAX_INIT_DEPTH ? max_rd_atomic : p->initiator_depth;
		offer->params.max_dest_rd_atomic = p->responder_resources == RDMA_MAX_RESP_RES ? max_dest_rd_atomic : p->responder_resources;
		offer->params.retry = p->retry_count;
		offer->params.rnr_retry = p->rnr_retry_count;
		offer->params.flow_control = p->flow_control != 0;
	}
	return id->public.verbs ? add_private(&offer->params, p->private_data, p->private_data_len) : EINVAL;
}

int rdma_connect(struct rdma_cm_id *public, struct rdma_conn_param *param)
{
	struct id *id = id_of(public);
	struct roced_cm_offer offer;

	return result(make_offer(id, param, ROCED_MAX_RD_ATOMIC, ROCED_MAX_RD_ATOMIC, &offer) ?:
		      call_and_await(id, ROCED_CALL_CM_CONNECT, &offer, sizeof(offer)));
}

static int ready_for_offer(struct id *id, const struct roced_cm_params *params)
{
	struct roced_cm_description description;

	if (id_describe(id, &description))
		return errno;
	description.attributes.max_rd_atomic = params->max_rd_atomic;
	description.attributes.max_dest_rd_atomic = params->max_dest_rd_atomic;
	return description.agreed ? qp_make_ready(id, &description.attributes) : EINVAL;
}

/* As with Linux, a failure in the library leaves the request open for another try, and one in the daemon rejects it. */
int rdma_accept(struct rdma_cm_id *public, struct rdma_conn_param *param)
{
	struct id *id = id_of(public);
	struct roced_cm_offer offer;
	int error = make_offer(id, param, id->max_rd_atomic, id->max_dest_rd_atomic, &offer);

	if (error)
		return result(error);
	if (public->qp_type == IBV_QPT_UD)
		return result(TELL(id->device, ROCED_CALL_CM_ACCEPT, &offer));
	if (!id->passive) /* older programs confirm a response so */
		return rdma_establish(public);
	if (offer.params.max_rd_atomic > ROCED_MAX_RD_ATOMIC || offer.params.max_dest_rd_atomic > ROCED_MAX_RD_ATOMIC)
		return result(EINVAL);
	if (public->qp && (error = ready_for_offer(id, &offer.params)))
		return result(error);
	if ((error = call_and_await(id, ROCED_CALL_CM_ACCEPT, &offer, sizeof(offer))))
		qp_stop(id);
	return result(error);
}

int rdma_reject(struct rdma_cm_id *public, const void *data, uint8_t size)
{
	struct id *id = id_of(public);
	struct roced_cm_offer offer = { .number = id->name.number };

	return result(add_private(&offer.params, data, size) ?: TELL(id->device, ROCED_CALL_CM_REJECT, &offer));
}

int rdma_establish(struct rdma_cm_id *public)
{
	struct id *id = id_of(public);

	return result(public->qp ? EINVAL : TELL(id->device, ROCED_CALL_CM_ESTABLISH, &id->name));
}

int rdma_notify(struct rdma_cm_id *public, enum ibv_event_type event)
{
	struct id *id = id_of(public);

	return result(event != IBV_EVENT_COMM_EST ? EINVAL : TELL(id->device, ROCED_CALL_CM_NOTIFY, &id->name));
}

/* A synchronous ID that has seen its connection end has no event left to wait for. */
int rdma_disconnect(struct rdma_cm_id *public)
{
	struct id *id = id_of(public);
	int error = public->qp_type == IBV_QPT_UD ? EINVAL : qp_stop(id);

	if (error)
		return result(error);
	if (id->synchronous && id->ended)
		return result(TELL(id->device, ROCED_CALL_CM_DISCONNECT, &id->name));
	return result(call_and_await(id, ROCED_CALL_CM_DISCONNECT, &id->name, sizeof(id->name)));
}
