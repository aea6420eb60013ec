#include <poll.h>

#include "rig.h"

void open_rig(struct rig *rig)
{
	struct ibv_device **list = ibv_get_device_list(NULL);

	CHECK(rig->context = ibv_open_device(list[0]));
	ibv_free_device_list(list);
	CHECK(rig->pd = ibv_alloc_pd(rig->context));
	CHECK(rig->channel = ibv_create_comp_channel(rig->context));
	CHECK(rig->cq = ibv_create_cq(rig->context, 2 * DEPTH, rig, rig->channel, 0));
	CHECK(rig->mr = ibv_reg_mr(rig->pd, rig->bytes, sizeof(rig->bytes), ALL_ACCESS));
	connect_qps(rig->a = new_qp(rig, IBV_QPT_RC, rig->cq, NULL), rig->b = new_qp(rig, IBV_QPT_RC, rig->cq, NULL));
}

void close_rig(struct rig *rig)
{
	CHECK(!ibv_destroy_qp(rig->a) && !ibv_destroy_qp(rig->b) && !ibv_dereg_mr(rig->mr) && !ibv_destroy_cq(rig->cq));
	CHECK(!ibv_destroy_comp_channel(rig->channel) && !ibv_dealloc_pd(rig->pd) && !ibv_close_device(rig->context));
}

struct ibv_qp *new_qp(struct rig *rig, enum ibv_qp_type type, struct ibv_cq *cq, struct ibv_srq *srq)
{
	struct ibv_qp *qp = ibv_create_qp_ex(rig->context, &(struct ibv_qp_init_attr_ex){
		.send_cq = cq, .recv_cq = cq, .srq = srq, .cap = { DEPTH, DEPTH, 2, 2, 64 }, .qp_type = type, .pd = rig->pd,
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS, .send_ops_flags = IBV_QP_EX_WITH_SEND,
	});
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_INIT, .port_num = 1, .qp_access_flags = ALL_ACCESS, .qkey = 7 };

	CHECK(qp);
	CHECK(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | (type == IBV_QPT_UD ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS)));
	return qp;
}

void connect_to(struct ibv_qp *qp, struct ibv_qp *peer)
{
	struct ibv_qp_attr attr = {
		.qp_state = IBV_QPS_RTR, .path_mtu = IBV_MTU_1024, .dest_qp_num = peer->qp_num, .ah_attr = { .is_global = 1, .port_num = 1 },
		.max_rd_atomic = 4, .max_dest_rd_atomic = 4, .min_rnr_timer = 12, .timeout = 18, .retry_cnt = 7, .rnr_retry = 7,
	};

	CHECK(!ibv_query_gid(qp->context, 1, 0, &attr.ah_attr.grh.dgid));
	CHECK(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
					IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER));
	attr.qp_state = IBV_QPS_RTS;
	CHECK(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC));
}

void connect_qps(struct ibv_qp *a, struct ibv_qp *b)
{
	connect_to(a, b);
	connect_to(b, a);
}

void move_to(struct ibv_qp *qp, enum ibv_qp_state state)
{
	CHECK(!ibv_modify_qp(qp, &(struct ibv_qp_attr){ .qp_state = state }, IBV_QP_STATE | (state == IBV_QPS_RTS ? IBV_QP_SQ_PSN : 0)));
}

struct ibv_wc expect(struct ibv_cq *cq, enum ibv_wc_status status)
{
	struct ibv_wc wc;
	int count;

	while (!(count = ibv_poll_cq(cq, 1, &wc))) {}
	if (count == 1 && wc.status != status)
		fprintf(stderr, "got %s, want %s\n", ibv_wc_status_str(wc.status), ibv_wc_status_str(status));
	CHECK(count == 1 && wc.status == status);
	return wc;
}

int post(struct ibv_qp *qp, enum ibv_wr_opcode op, const void *local, uint32_t length, uint32_t lkey, const void *remote, uint32_t rkey)
{
	struct ibv_send_wr *bad, wr = {
		.opcode = op, .send_flags = IBV_SEND_SIGNALED, .wr.rdma = { (uintptr_t)remote, rkey },
		.sg_list = &(struct ibv_sge){ (uintptr_t)local, length, lkey }, .num_sge = 1,
	};

	return ibv_post_send(qp, &wr, &bad);
}

void post_buffer(struct ibv_qp *qp, uint64_t id, void *buffer, uint32_t length, uint32_t lkey)
{
	struct ibv_recv_wr *bad, wr = { .wr_id = id, .sg_list = &(struct ibv_sge){ (uintptr_t)buffer, length, lkey }, .num_sge = 1 };

	CHECK(!(qp->srq ? ibv_post_srq_recv(qp->srq, &wr, &bad) : ibv_post_recv(qp, &wr, &bad)));
}

bool readable(int fd)
{
	return poll(&(struct pollfd){ .fd = fd, .events = POLLIN }, 1, 0) > 0;
}

#define ALONE(name) { #name, name, true }
#define DIRECTED(name) { #name, name, false }

static const struct {
	const char *name;
	void (*run)(struct rig *);
	bool alone; /* needs nothing from the test that runs it */
} scenarios[] = {
	ALONE(any_memory), ALONE(bad_memory), ALONE(lost_memory), ALONE(guarded_memory),
	ALONE(windows), ALONE(extended_posts), ALONE(refused_posts), ALONE(full_queues), ALONE(many_queues), ALONE(card_habits),
	ALONE(full_shared_queue), ALONE(abandoned_buffers),
	ALONE(datagrams), ALONE(threads), ALONE(completion_events), ALONE(stale_events), ALONE(async_events), ALONE(forks),
	ALONE(protected_memory), ALONE(main_thread_exits), ALONE(unpolled_payloads), ALONE(copied_requests),
	ALONE(on_demand_remapped), ALONE(on_demand_guarded), ALONE(on_demand_sparse), ALONE(on_demand_implicit),
	ALONE(on_demand_beside_shared_pages), ALONE(on_demand_advice), ALONE(on_demand_unreliable), ALONE(timestamps),
	DIRECTED(small_sends), DIRECTED(larger_sends), DIRECTED(unanswered_faults), DIRECTED(late_fault),
	DIRECTED(traced), DIRECTED(outliving), DIRECTED(silent_neighbour),
	ALONE(shared_while_threads_write), ALONE(shared_while_threads_wait), ALONE(shared_under_signals), ALONE(shared_stacks_of_threads),
	ALONE(shared_over_fork), ALONE(shared_over_fork_in_traffic), ALONE(shared_kinds), ALONE(shared_overlaps),
	ALONE(shared_beside_the_slower_way), ALONE(shared_and_remapped), ALONE(shared_and_remapped_without_queries),
	ALONE(shared_and_reallocated), ALONE(shared_and_reregistered), ALONE(shared_words), ALONE(shared_and_watched),
	ALONE(shared_unless_io_is_asynchronous), ALONE(shared_after_closing_descriptors),
	DIRECTED(unstoppable_threads), DIRECTED(unstoppable_fork), DIRECTED(shared_with_the_dead), DIRECTED(shared_large_region),
};

int main(int count, char **arguments)
{
	CHECK(count == 2);
	setlinebuf(stdout);
	for (size_t i = 0; i < sizeof(scenarios) / sizeof(*scenarios); i++) {
		if (!strcmp(arguments[1], "list") && scenarios[i].alone)
			puts(scenarios[i].name);
		if (!strcmp(arguments[1], scenarios[i].name)) {
			struct rig rig = { 0 };

			open_rig(&rig);
			scenarios[i].run(&rig);
			close_rig(&rig);
			puts("passed");
		}
	}
}
