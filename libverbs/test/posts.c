#include <endian.h>
#include <pthread.h>
#include <unistd.h>

#include "rig.h"

void extended_posts(struct rig *rig)
{
	struct ibv_qp_ex *a = ibv_qp_to_qp_ex(rig->a);
	uint64_t value = 0x0102030405060708;

	post_buffer(rig->b, 1, rig->bytes + 100, 100, rig->mr->lkey);
	a->wr_flags = 0;
	/* Neither an aborted list nor one with a bad request posts anything. */
	ibv_wr_start(a);
	ibv_wr_send(a);
	ibv_wr_set_inline_data(a, "aborted", 8);
	ibv_wr_abort(a);
	ibv_wr_start(a);
	ibv_wr_send(a);
	ibv_wr_set_inline_data(a, "refused", 8);
	ibv_wr_send(a);
	ibv_wr_set_inline_data(a, rig->bytes, 65);
	CHECK(ibv_wr_complete(a) == EINVAL);

	ibv_wr_start(a);
	ibv_wr_atomic_write(a, rig->mr->rkey, (uintptr_t)rig->bytes, &value);
	ibv_wr_send_imm(a, htobe32(0x11223344));
	ibv_wr_set_inline_data_list(a, 2, (struct ibv_data_buf[]){ { "hel", 3 }, { "lo", 3 } });
	CHECK(!ibv_wr_complete(a));
	struct ibv_wc wc = expect(rig->cq, IBV_WC_SUCCESS);
	CHECK(wc.wr_id == 1 && wc.byte_len == 6 && wc.wc_flags == IBV_WC_WITH_IMM && wc.imm_data == htobe32(0x11223344));
	CHECK(!strcmp(rig->bytes + 100, "hello") && !memcmp(rig->bytes, &value, sizeof(value)));
}

void refused_posts(struct rig *rig)
{
	struct ibv_qp *idle = new_qp(rig, IBV_QPT_RC, rig->cq, NULL);
	struct ibv_sge segments[33] = { 0 };
	struct ibv_send_wr *bad, second = { .opcode = IBV_WR_SEND, .sg_list = segments, .num_sge = 33 }, first = { .opcode = IBV_WR_SEND, .next = &second };
	struct ibv_recv_wr *bad_receive, receive = { .sg_list = segments, .num_sge = -1 };

	CHECK(post(idle, IBV_WR_SEND, NULL, 0, 0, NULL, 0) == EINVAL);
	CHECK(post(rig->a, IBV_WR_TSO, NULL, 0, 0, NULL, 0) == EINVAL && post(rig->a, 200, NULL, 0, 0, NULL, 0) == EINVAL);
	CHECK(ibv_post_recv(rig->b, &receive, &bad_receive) == EINVAL && bad_receive == &receive);
	/* With no receive posted, no SEND ever leaves the queue. */
	CHECK(ibv_post_send(rig->a, &first, &bad) == EINVAL && bad == &second);
	for (int i = 1; i < DEPTH; i++)
		CHECK(!post(rig->a, IBV_WR_SEND, NULL, 0, 0, NULL, 0));
	CHECK(post(rig->a, IBV_WR_SEND, NULL, 0, 0, NULL, 0) == ENOMEM);

	/* A destroyed queue pair's completions go, and another's among them stay in order. */
	post_buffer(idle, 1, NULL, 0, 0);
	move_to(rig->a, IBV_QPS_ERR);
	move_to(idle, IBV_QPS_ERR);
	CHECK(!ibv_destroy_qp(idle));
	for (int i = 0; i < DEPTH; i++)
		CHECK(expect(rig->cq, IBV_WC_WR_FLUSH_ERR).qp_num == rig->a->qp_num);
	CHECK(!ibv_poll_cq(rig->cq, 1, &(struct ibv_wc){ 0 }));
}

static void send_datagram(struct ibv_qp *qp, struct ibv_ah *ah, uint32_t qpn, char *text)
{
	struct ibv_qp_ex *extended = ibv_qp_to_qp_ex(qp);

	ibv_wr_start(extended);
	ibv_wr_send(extended);
	ibv_wr_set_ud_addr(extended, ah, qpn, 7);
	ibv_wr_set_inline_data(extended, text, strlen(text) + 1);
	CHECK(!ibv_wr_complete(extended));
}

/* A reply finds its way from the received header, from each of the host's addresses to the first of its family. */
void datagrams(struct rig *rig)
{
	struct ibv_gid_entry gids[64];
	ssize_t count = ibv_query_gid_table(rig->context, gids, 64, 0);
	struct ibv_qp *qp = new_qp(rig, IBV_QPT_UD, rig->cq, NULL);

	move_to(qp, IBV_QPS_RTR);
	move_to(qp, IBV_QPS_RTS);
	CHECK(count >= 4);
	for (ssize_t i = 0, to; i < count; i++) {
		for (to = 0; (gids[to].gid.raw[10] == 0xff) != (gids[i].gid.raw[10] == 0xff); to++) {}
		struct ibv_ah_attr back, out = { .grh = { .dgid = gids[to].gid, .sgid_index = i, .traffic_class = 0x60 }, .is_global = 1, .port_num = 1 };
		struct ibv_ah *ah = ibv_create_ah(rig->pd, &out);

		CHECK(ah);
		post_buffer(qp, 0, rig->bytes, sizeof(rig->bytes), rig->mr->lkey);
		send_datagram(qp, ah, qp->qp_num, "ping");
		struct ibv_wc wc = expect(rig->cq, IBV_WC_SUCCESS);
		CHECK(wc.src_qp == qp->qp_num && !strcmp(rig->bytes + sizeof(struct ibv_grh), "ping"));
		CHECK(!ibv_init_ah_from_wc(rig->context, 1, &wc, (struct ibv_grh *)rig->bytes, &back));
		CHECK(!memcmp(&back.grh.dgid, &gids[i].gid, sizeof(union ibv_gid)) && back.grh.sgid_index == to && back.grh.traffic_class == 0x60);
		CHECK(!ibv_destroy_ah(ah));
	}
	CHECK(!ibv_destroy_qp(qp));
}

enum { THREADS = 4, ROUNDS = 200 };

static void *add_ones(void *argument)
{
	struct rig *rig = argument;
	uint64_t old;

	for (int i = 0; i < ROUNDS; i++) {
		struct ibv_mr *mr = ibv_reg_mr(rig->pd, &old, sizeof(old), ALL_ACCESS);
		struct ibv_send_wr *bad, wr = {
			.opcode = IBV_WR_ATOMIC_FETCH_AND_ADD, .send_flags = IBV_SEND_SIGNALED, .wr.atomic = { (uintptr_t)rig->bytes, 1, 0, rig->mr->rkey },
			.sg_list = &(struct ibv_sge){ (uintptr_t)rig->bytes + 8, 8, rig->mr->lkey }, .num_sge = 1,
		};

		CHECK(mr && !ibv_post_send(rig->a, &wr, &bad));
		expect(rig->cq, IBV_WC_SUCCESS);
		CHECK(!ibv_dereg_mr(mr));
	}
	return NULL;
}

void threads(struct rig *rig)
{
	pthread_t running[THREADS];

	for (int i = 0; i < THREADS; i++)
		CHECK(!pthread_create(&running[i], NULL, add_ones, rig));
	for (int i = 0; i < THREADS; i++)
		pthread_join(running[i], NULL);
	CHECK(!memcmp(rig->bytes, &(uint64_t){ THREADS * ROUNDS }, 8));
}

/* Runs under strace, where getppid marks the parts that count. It goes on at each line of input. */
void traced(struct rig *rig)
{
	struct ibv_wc wc;

	puts("connected");
	getchar();
	getppid();
	for (int i = 0; i < 1000; i++)
		CHECK(!post(rig->a, IBV_WR_RDMA_WRITE, rig->bytes, 8, rig->mr->lkey, rig->bytes + 8, rig->mr->rkey));
	for (int i = 0; i < 2000; i++)
		CHECK(!ibv_poll_cq(rig->cq, 1, &wc));
	getppid();
	puts("posted");
	getchar();
	getppid();
	for (int i = 0; i < 1000; i++)
		CHECK(ibv_poll_cq(rig->cq, 1, &wc) == 1 && wc.status == IBV_WC_SUCCESS);
	getppid();
}
