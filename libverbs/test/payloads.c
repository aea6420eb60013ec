/* Small messages in memory that the daemon reaches by system calls, as it does a mapping that is shared already. */
#include <sys/mman.h>

#include "rig.h"

enum { SIZE = 1 << 16, SMALL = 256, TO = 1024 };

static struct ibv_mr *unshared(struct ibv_pd *pd)
{
	char *memory = mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	struct ibv_mr *mr = ibv_reg_mr(pd, memory, SIZE, ALL_ACCESS);

	CHECK(mr);
	for (int i = 0; i < TO; i++)
		memory[i] = random() | 1;
	return mr;
}

static void exchange_in(struct rig *rig, struct ibv_mr *mr, uint32_t length)
{
	CHECK(mr);
	char *memory = mr->addr;

	for (int i = 0; i < 200; i++) {
		memory[0] = i;
		post_buffer(rig->b, i, memory + TO, TO, mr->lkey);
		CHECK(!post(rig->a, IBV_WR_SEND, memory, length, mr->lkey, NULL, 0));
		CHECK(expect(rig->cq, IBV_WC_SUCCESS).byte_len == length);
		CHECK(!memcmp(memory, memory + TO, length) && !memory[TO + length]);
		expect(rig->cq, IBV_WC_SUCCESS);
	}
	CHECK(!ibv_dereg_mr(mr));
}

static void exchange(struct rig *rig, uint32_t length)
{
	static char data[2 * TO];
	char stack[2 * TO] = { 0 }, *heap = calloc(2, TO);
	char *kinds[] = { data, stack, heap };

	exchange_in(rig, unshared(rig->pd), length);
	for (size_t i = 0; i < sizeof(kinds) / sizeof(*kinds); i++)
		exchange_in(rig, ibv_reg_mr(rig->pd, memset(kinds[i], 'x', TO), 2 * TO, ALL_ACCESS), length);
	free(heap);
}

/* The test that runs these two counts the daemon's accesses. */
void small_sends(struct rig *rig)
{
	exchange(rig, SMALL);
}

void larger_sends(struct rig *rig)
{
	exchange(rig, 2 * SMALL);
}

/* Sends count messages, the first from the region's first byte and so on, and leaves their receives unpolled. */
static void send_unpolled(struct rig *rig, struct ibv_qp *from, struct ibv_qp *to, struct ibv_mr *mr, int count)
{
	char *memory = mr->addr;

	memset(memory + TO, 0, count);
	for (int i = 0; i < count; i++) {
		post_buffer(to, i, memory + TO + i, 1, mr->lkey);
		CHECK(!post(from, IBV_WR_SEND, memory + i, 1, mr->lkey, NULL, 0));
	}
	for (int i = 0; i < count; i++)
		expect(rig->cq, IBV_WC_SUCCESS);
}

static void poll_received(struct ibv_cq *cq, char *memory, int count)
{
	for (int i = 0; i < count; i++)
		CHECK(expect(cq, IBV_WC_SUCCESS).wr_id == (uint64_t)i && memory[TO + i] == memory[i]);
}

/* A message survives a backlog, a resized queue, a neighbour's end and its region's end. */
void unpolled_payloads(struct rig *rig)
{
	struct ibv_cq *cq = ibv_create_cq(rig->context, DEPTH, NULL, NULL, 0);
	struct ibv_qp *from[2], *to[2];
	struct ibv_mr *mr = unshared(rig->pd), *other = unshared(rig->pd);
	char *memory = mr->addr;

	for (int i = 0; i < 2; i++)
		connect_qps(from[i] = new_qp(rig, IBV_QPT_RC, rig->cq, NULL), to[i] = new_qp(rig, IBV_QPT_RC, cq, NULL));
	send_unpolled(rig, from[0], to[0], mr, 300);
	poll_received(cq, memory, 300);

	send_unpolled(rig, from[0], to[0], mr, 10);
	CHECK(!ibv_resize_cq(cq, 32));
	poll_received(cq, memory, 10);

	send_unpolled(rig, from[0], to[0], mr, 10);
	send_unpolled(rig, from[1], to[1], other, 3);
	CHECK(!ibv_destroy_qp(to[1]));
	poll_received(cq, memory, 10);

	send_unpolled(rig, from[0], to[0], mr, 10);
	CHECK(!ibv_dereg_mr(mr) && !memcmp(memory, memory + TO, 10) && !munmap(memory, SIZE));
	for (int i = 0; i < 10; i++)
		expect(cq, IBV_WC_SUCCESS);
	CHECK(!ibv_destroy_qp(from[0]) && !ibv_destroy_qp(from[1]) && !ibv_destroy_qp(to[0]) && !ibv_destroy_cq(cq) && !ibv_dereg_mr(other));
}

/* What follows a fenced READ sends the bytes that were read, and a bad segment fails as any does. */
void copied_requests(struct rig *rig)
{
	struct ibv_pd *foreign_pd = ibv_alloc_pd(rig->context);
	struct ibv_mr *mr = unshared(rig->pd), *foreign = unshared(foreign_pd);
	char *memory = mr->addr;
	struct ibv_sge relay = { (uintptr_t)memory + TO, 8, mr->lkey };
	struct ibv_send_wr *bad, chain[] = {
		{ .opcode = IBV_WR_RDMA_READ, .wr.rdma.remote_addr = (uintptr_t)memory },
		{ .opcode = IBV_WR_RDMA_WRITE, .wr.rdma.remote_addr = (uintptr_t)memory + TO + 8, .send_flags = IBV_SEND_FENCE },
		{ .opcode = IBV_WR_RDMA_WRITE, .wr.rdma.remote_addr = (uintptr_t)memory + TO + 16, .send_flags = IBV_SEND_SIGNALED },
	};

	for (int i = 0; i < 3; i++) {
		chain[i].next = i < 2 ? &chain[i + 1] : NULL;
		chain[i].sg_list = &relay;
		chain[i].num_sge = 1;
		chain[i].wr.rdma.rkey = mr->rkey;
	}
	CHECK(!ibv_post_send(rig->a, chain, &bad));
	expect(rig->cq, IBV_WC_SUCCESS);
	CHECK(!memcmp(memory, memory + TO + 8, 8) && !memcmp(memory, memory + TO + 16, 8));

	const struct ibv_sge wrong[] = {
		{ (uintptr_t)memory + SIZE - 4, 8, mr->lkey }, { 8, 8, mr->lkey }, { (uintptr_t)memory, 8, mr->lkey ^ 1 },
		{ (uintptr_t)foreign->addr, 8, foreign->lkey },
	};
	for (size_t i = 0; i < sizeof(wrong) / sizeof(*wrong); i++) {
		struct ibv_qp *c = new_qp(rig, IBV_QPT_RC, rig->cq, NULL), *d = new_qp(rig, IBV_QPT_RC, rig->cq, NULL);

		connect_qps(c, d);
		CHECK(!post(c, IBV_WR_RDMA_WRITE, (void *)(uintptr_t)wrong[i].addr, 8, wrong[i].lkey, memory, mr->rkey));
		expect(rig->cq, IBV_WC_LOC_PROT_ERR);
		CHECK(!ibv_destroy_qp(c) && !ibv_destroy_qp(d));
	}
	CHECK(!ibv_dereg_mr(mr) && !ibv_dereg_mr(foreign) && !ibv_dealloc_pd(foreign_pd));
}
