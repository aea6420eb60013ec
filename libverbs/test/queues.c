/* When a queue is full, and how many queues a process can have. */
#include <string.h>

#include "rig.h"

enum { SHALLOW = 16 };

static struct ibv_qp *shallow_qp(struct rig *rig, struct ibv_cq *sends, struct ibv_cq *receives)
{
	struct ibv_qp *qp = ibv_create_qp(rig->pd, &(struct ibv_qp_init_attr){
		.send_cq = sends, .recv_cq = receives, .cap = { SHALLOW, SHALLOW, 1, 1, 0 }, .qp_type = IBV_QPT_RC,
	});

	CHECK(qp);
	return qp;
}

static void initialise(struct ibv_qp *qp)
{
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_INIT, .port_num = 1, .qp_access_flags = ALL_ACCESS };

	CHECK(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
}

static int send_nothing(struct ibv_qp *qp, unsigned flags)
{
	struct ibv_send_wr *bad;

	return ibv_post_send(qp, &(struct ibv_send_wr){ .opcode = IBV_WR_SEND, .send_flags = flags }, &bad);
}

static int receive_nothing(struct ibv_qp *qp)
{
	struct ibv_recv_wr *bad;

	return ibv_post_recv(qp, &(struct ibv_recv_wr){ 0 }, &bad);
}

/* Gives the engine some turns, in which it finishes what else is posted. */
static void settle(struct rig *rig)
{
	for (int i = 0; i < 4; i++) {
		CHECK(!post(rig->a, IBV_WR_RDMA_WRITE, NULL, 0, 0, NULL, 0));
		expect(rig->cq, IBV_WC_SUCCESS);
	}
}

/* Each completion queue is just deep enough on a card. */
static void fill_and_poll(struct rig *rig, int signal_every)
{
	struct ibv_cq *sends = ibv_create_cq(rig->context, SHALLOW / signal_every, NULL, NULL, 0);
	struct ibv_cq *receives = ibv_create_cq(rig->context, SHALLOW, NULL, NULL, 0);
	struct ibv_qp *qp = shallow_qp(rig, sends, receives);

	/* A reset frees the slots whose completions it discards. */
	for (int life = 0; life < 3; life++) {
		initialise(qp);
		connect_to(qp, qp);
		for (int round = 0, sent = 0; round < 50; round++) {
			int room = 0;

			while (!receive_nothing(qp))
				room++;
			CHECK(errno == ENOMEM && room == (round ? signal_every : SHALLOW));
			for (int i = 0; i < room; i++, sent++)
				while (send_nothing(qp, sent % signal_every ? 0 : IBV_SEND_SIGNALED)) /* until the unsignalled have finished */
					CHECK(errno == ENOMEM);
			settle(rig);
			CHECK(send_nothing(qp, 0) == ENOMEM && receive_nothing(qp) == ENOMEM);
			expect(sends, IBV_WC_SUCCESS);
			for (int i = 0; i < signal_every; i++)
				expect(receives, IBV_WC_SUCCESS);
		}
		move_to(qp, IBV_QPS_RESET);
	}
	CHECK(!ibv_destroy_qp(qp) && !ibv_destroy_cq(sends) && !ibv_destroy_cq(receives));
}

void full_queues(struct rig *rig)
{
	fill_and_poll(rig, 1);
	fill_and_poll(rig, 4);

	/* A request that makes no completion needs no poll. */
	for (int i = 0; i < 3 * DEPTH; i++) {
		struct ibv_send_wr *bad;

		while (ibv_post_send(rig->a, &(struct ibv_send_wr){ .opcode = IBV_WR_RDMA_WRITE }, &bad))
			CHECK(errno == ENOMEM);
	}
}

static int refill(struct ibv_srq *srq)
{
	struct ibv_recv_wr *bad;
	int room = 0;

	while (!ibv_post_srq_recv(srq, &(struct ibv_recv_wr){ 0 }, &bad))
		room++;
	CHECK(errno == ENOMEM);
	return room;
}

static struct ibv_qp *sharing_qp(struct rig *rig, struct ibv_cq *receives, struct ibv_srq *srq)
{
	struct ibv_qp *qp = ibv_create_qp(rig->pd, &(struct ibv_qp_init_attr){
		.send_cq = rig->cq, .recv_cq = receives, .srq = srq, .cap = { SHALLOW, 0, 1, 0, 0 }, .qp_type = IBV_QPT_RC,
	});

	CHECK(qp);
	initialise(qp);
	connect_to(qp, qp);
	return qp;
}

static void use_buffers(struct rig *rig, struct ibv_qp *qp, int count)
{
	while (count--) {
		CHECK(!send_nothing(qp, IBV_SEND_SIGNALED));
		expect(rig->cq, IBV_WC_SUCCESS);
	}
	settle(rig);
}

void full_shared_queue(struct rig *rig)
{
	struct ibv_srq *srq = ibv_create_srq(rig->pd, &(struct ibv_srq_init_attr){ .attr = { SHALLOW, 1, 0 } });
	struct ibv_cq *cqs[2];
	struct ibv_qp *qps[2];

	CHECK(srq && refill(srq) == SHALLOW);
	for (int i = 0; i < 2; i++)
		qps[i] = sharing_qp(rig, cqs[i] = ibv_create_cq(rig->context, SHALLOW, NULL, NULL, 0), srq);
	for (int round = 0; round < 3 * SHALLOW; round++) {
		use_buffers(rig, qps[0], 1);
		use_buffers(rig, qps[1], 1);
		for (int i = 0; i < 2; i++) {
			CHECK(refill(srq) == 0);
			expect(cqs[i], IBV_WC_SUCCESS);
			CHECK(refill(srq) == 1);
		}
	}

	/* A queue pair's end frees the slots of its own completions. */
	use_buffers(rig, qps[0], 3);
	use_buffers(rig, qps[1], 5);
	move_to(qps[0], IBV_QPS_ERR);
	CHECK(!ibv_destroy_qp(qps[0]) && refill(srq) == 3);
	move_to(qps[1], IBV_QPS_RESET);
	CHECK(refill(srq) == 5);
	CHECK(!ibv_destroy_qp(qps[1]) && !ibv_destroy_srq(srq) && !ibv_destroy_cq(cqs[0]) && !ibv_destroy_cq(cqs[1]));
}

/* A rate limit keeps each message unfinished until its queue pair ends. */
void abandoned_buffers(struct rig *rig)
{
	static char bytes[1 << 20];
	struct ibv_mr *mr = ibv_reg_mr(rig->pd, bytes, sizeof(bytes), ALL_ACCESS);
	struct ibv_srq *srq = ibv_create_srq(rig->pd, &(struct ibv_srq_init_attr){ .attr = { SHALLOW, 1, 0 } });

	CHECK(mr && srq);
	for (int destroy = 0; destroy < 2; destroy++) {
		struct ibv_recv_wr *bad, wr = { .sg_list = &(struct ibv_sge){ (uintptr_t)bytes, sizeof(bytes), mr->lkey }, .num_sge = 1 };
		struct ibv_qp *qp = sharing_qp(rig, rig->cq, srq);
		struct ibv_async_event event;

		CHECK(!ibv_post_srq_recv(srq, &wr, &bad) && !ibv_modify_srq(srq, &(struct ibv_srq_attr){ .srq_limit = 1 }, IBV_SRQ_LIMIT));
		CHECK(!ibv_modify_qp_rate_limit(qp, &(struct ibv_qp_rate_limit_attr){ .rate_limit = 100 }));
		CHECK(!post(qp, IBV_WR_SEND, bytes, sizeof(bytes), mr->lkey, NULL, 0));
		do {
			CHECK(!ibv_get_async_event(rig->context, &event));
			ibv_ack_async_event(&event);
		} while (event.event_type != IBV_EVENT_SRQ_LIMIT_REACHED);
		if (!destroy)
			move_to(qp, IBV_QPS_RESET);
		CHECK(!ibv_destroy_qp(qp));
	}
	CHECK(refill(srq) == SHALLOW && !ibv_destroy_srq(srq) && !ibv_dereg_mr(mr));
}

static int count_mappings(void)
{
	FILE *file = fopen("/proc/self/maps", "r");
	char line[512];
	int count = 0;

	while (fgets(line, sizeof(line), file))
		count += strstr(line, "roced-rings") != NULL;
	fclose(file);
	return count;
}

/* Linux limits a process's mappings, so queues must not take one each. */
void many_queues(struct rig *rig)
{
	enum { QPS = 1000 };
	static struct ibv_qp *qps[QPS];

	for (int i = 0; i < QPS; i++)
		initialise(qps[i] = shallow_qp(rig, rig->cq, rig->cq));
	CHECK(count_mappings() < QPS / 20);
	for (int i = 0; i < QPS; i++) {
		post_buffer(qps[i], i, NULL, 0, 0);
		for (int j = 1; j < SHALLOW; j++)
			CHECK(!receive_nothing(qps[i]));
		move_to(qps[i], IBV_QPS_ERR);
		CHECK(receive_nothing(qps[i]) == ENOMEM);
		struct ibv_wc wc = expect(rig->cq, IBV_WC_WR_FLUSH_ERR);

		CHECK(wc.wr_id == (uint64_t)i && wc.qp_num == qps[i]->qp_num && !receive_nothing(qps[i]) && !ibv_destroy_qp(qps[i]));
	}
}

/* What programs that grew up on a ConnectX take for granted. */
void card_habits(struct rig *rig)
{
	struct ibv_qp *qp = shallow_qp(rig, rig->cq, rig->cq);
	struct ibv_mr *mr = ibv_reg_mr(rig->pd, rig->bytes, 64, ALL_ACCESS | IBV_ACCESS_HUGETLB);
	char text[64] = "inline, though the queue pair asked for no room";

	CHECK(mr);
	struct ibv_send_wr *bad, wr = {
		.opcode = IBV_WR_RDMA_WRITE, .send_flags = IBV_SEND_INLINE | IBV_SEND_SIGNALED, .wr.rdma = { (uintptr_t)rig->bytes, mr->rkey },
		.sg_list = &(struct ibv_sge){ (uintptr_t)text, sizeof(text), 0 }, .num_sge = 1,
	};

	initialise(qp);
	connect_to(qp, qp);
	CHECK(!ibv_post_send(qp, &wr, &bad));
	expect(rig->cq, IBV_WC_SUCCESS);
	CHECK(!memcmp(rig->bytes, text, sizeof(text)) && !ibv_dereg_mr(mr));

	struct ibv_qp_attr attr;
	struct ibv_qp_init_attr init;

	CHECK(!ibv_query_qp(qp, &attr, IBV_QP_AV, &init) && attr.ah_attr.static_rate == IBV_RATE_MAX);
	move_to(qp, IBV_QPS_RESET);
	initialise(qp);
	attr.qp_state = IBV_QPS_RTR;
	attr.ah_attr.static_rate = IBV_RATE_10_GBPS;
	CHECK(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
					IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER));
	CHECK(!ibv_query_qp(qp, &attr, IBV_QP_AV, &init) && attr.ah_attr.static_rate == IBV_RATE_10_GBPS && !ibv_destroy_qp(qp));
}
