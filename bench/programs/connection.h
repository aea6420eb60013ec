/* Reliable connections on the first device, between queue pairs of one host. */
#pragma once

#include <infiniband/verbs.h>

#include "common.h"

enum { PORT = 1, DEPTH = 16 };

static inline struct ibv_pd *open_domain(void)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	REQUIRE(devices && devices[0]);
	struct ibv_context *context = ibv_open_device(devices[0]);
	REQUIRE(context);
	ibv_free_device_list(devices);
	struct ibv_pd *pd = ibv_alloc_pd(context);
	REQUIRE(pd);
	return pd;
}

static inline struct ibv_mr *register_words(struct ibv_pd *pd, uint64_t *words, size_t count)
{
	struct ibv_mr *mr = ibv_reg_mr(pd, words, count * sizeof(*words), IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);

	REQUIRE(mr);
	return mr;
}

/* The queue pair has one completion queue, which reports to the channel if there is one. */
static inline struct ibv_qp *new_qp(struct ibv_pd *pd, struct ibv_comp_channel *channel)
{
	struct ibv_cq *cq = ibv_create_cq(pd->context, 4 * DEPTH, NULL, channel, 0);
	REQUIRE(cq);
	struct ibv_qp *qp = ibv_create_qp(pd, &(struct ibv_qp_init_attr){
		.send_cq = cq, .recv_cq = cq, .qp_type = IBV_QPT_RC, .sq_sig_all = 1,
		.cap = { .max_send_wr = DEPTH, .max_recv_wr = 2 * DEPTH, .max_send_sge = 1, .max_recv_sge = 1 },
	});
	REQUIRE(qp);
	return qp;
}

static inline void connect_qp(struct ibv_qp *qp, uint32_t peer)
{
	struct ibv_port_attr port;
	struct ibv_qp_attr attr = {
		.port_num = PORT, .qp_access_flags = IBV_ACCESS_REMOTE_WRITE, .dest_qp_num = peer,
		.min_rnr_timer = 12, .timeout = 18, .retry_cnt = 7, .rnr_retry = 7,
		.ah_attr = { .is_global = 1, .port_num = PORT, .grh.hop_limit = 64 },
	};

	REQUIRE(!ibv_query_port(qp->context, PORT, &port));
	REQUIRE(!ibv_query_gid(qp->context, PORT, 0, &attr.ah_attr.grh.dgid));
	attr.path_mtu = port.active_mtu;
	attr.qp_state = IBV_QPS_INIT;
	REQUIRE(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
	attr.qp_state = IBV_QPS_RTR;
	REQUIRE(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
					  IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER));
	attr.qp_state = IBV_QPS_RTS;
	REQUIRE(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
					  IBV_QP_MAX_QP_RD_ATOMIC));
}

static inline struct ibv_sge all_of(const struct ibv_mr *mr)
{
	return (struct ibv_sge){ (uintptr_t)mr->addr, mr->length, mr->lkey };
}

/* Sends the whole region, by the request's opcode. */
static inline void post_send(struct ibv_qp *qp, const struct ibv_mr *mr, struct ibv_send_wr request)
{
	struct ibv_sge segment = all_of(mr);
	struct ibv_send_wr *refused;

	request.sg_list = &segment;
	request.num_sge = 1;
	REQUIRE(!ibv_post_send(qp, &request, &refused));
}

static inline void post_receive(struct ibv_qp *qp, const struct ibv_mr *mr)
{
	struct ibv_sge segment = all_of(mr);
	struct ibv_recv_wr request = { .sg_list = &segment, .num_sge = 1 }, *refused;

	REQUIRE(!ibv_post_recv(qp, &request, &refused));
}

static inline bool poll_one(struct ibv_cq *cq, struct ibv_wc *wc)
{
	int count = ibv_poll_cq(cq, 1, wc);

	REQUIRE(count >= 0);
	if (count && wc->status != IBV_WC_SUCCESS)
		errx(1, "a request failed: %s", ibv_wc_status_str(wc->status));
	return count;
}

/* Sleeps on the queue's channel if it has one, and otherwise polls. */
static inline struct ibv_wc next_completion(struct ibv_cq *cq)
{
	struct ibv_wc wc;
	void *context;

	while (!poll_one(cq, &wc)) {
		if (!cq->channel)
			continue;
		REQUIRE(!ibv_req_notify_cq(cq, 0));
		if (poll_one(cq, &wc))
			break;
		REQUIRE(!ibv_get_cq_event(cq->channel, &cq, &context));
		ibv_ack_cq_events(cq, 1);
	}
	return wc;
}
