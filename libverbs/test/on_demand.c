/* Regions that are paged on demand. */
#include <sys/prctl.h>

#include "ways.h"

#define ON_DEMAND (ALL_ACCESS | IBV_ACCESS_ON_DEMAND)
#define RESERVED (MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE)

enum { SMALL = 64, LARGE = 3 << 16 };

static void map_at(char *at, size_t size, int protection)
{
	CHECK(mmap(at, size, protection, RESERVED | MAP_FIXED, -1, 0) == at);
}

static char *reserve(size_t size)
{
	char *start = mmap(NULL, size, PROT_NONE, RESERVED, -1, 0);

	CHECK(start != MAP_FAILED);
	return start;
}

static void scramble(char *bytes, size_t size)
{
	for (size_t i = 0; i < size; i++)
		bytes[i] = random();
}

static size_t resident_pages(char *start, size_t size)
{
	unsigned char states[size / PAGE];
	size_t count = 0;

	CHECK(!mincore(start, size, states));
	for (size_t i = 0; i < sizeof(states); i++)
		count += states[i] & 1;
	return count;
}

static void post_add(struct ibv_qp *qp, struct ibv_mr *mr, void *result, void *target)
{
	struct ibv_send_wr *bad, wr = {
		.opcode = IBV_WR_ATOMIC_FETCH_AND_ADD, .send_flags = IBV_SEND_SIGNALED, .wr.atomic = { (uintptr_t)target, 5, 0, mr->rkey },
		.sg_list = &(struct ibv_sge){ (uintptr_t)result, 8, mr->lkey }, .num_sge = 1,
	};

	CHECK(!ibv_post_send(qp, &wr, &bad));
}

/* Every operation between two buffers of one region, which serves as the local and as the remote key. */
static void exchange(struct rig *rig, struct ibv_mr *mr, char *here, char *there, size_t size)
{
	const enum ibv_wr_opcode ops[] = { IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ, IBV_WR_SEND };

	for (size_t i = 0; i < sizeof(ops) / sizeof(*ops); i++) {
		scramble(ops[i] == IBV_WR_RDMA_READ ? there : here, size);
		if (ops[i] == IBV_WR_SEND)
			post_buffer(rig->b, 0, there, size, mr->lkey);
		CHECK(!post(rig->a, ops[i], here, size, mr->lkey, there, mr->rkey));
		expect(rig->cq, IBV_WC_SUCCESS);
		if (ops[i] == IBV_WR_SEND)
			expect(rig->cq, IBV_WC_SUCCESS);
		CHECK(!memcmp(here, there, size));
	}
	*(uint64_t *)there = 37;
	post_add(rig->a, mr, here, there);
	expect(rig->cq, IBV_WC_SUCCESS);
	CHECK(*(uint64_t *)here == 37 && *(uint64_t *)there == 42);
}

/* On a connection of its own, which the failure ends. */
static void fails_with(struct rig *rig, struct ibv_mr *mr, enum ibv_wr_opcode op, char *here, char *there, size_t size, enum ibv_wc_status status)
{
	struct ibv_cq *cq = ibv_create_cq(rig->context, 4, NULL, NULL, 0);
	struct ibv_qp *c = new_qp(rig, IBV_QPT_RC, rig->cq, NULL), *d = new_qp(rig, IBV_QPT_RC, cq, NULL);

	connect_qps(c, d);
	if (op == IBV_WR_SEND)
		post_buffer(d, 0, there, size, mr->lkey);
	if (op == IBV_WR_ATOMIC_FETCH_AND_ADD)
		post_add(c, mr, here, there);
	else
		CHECK(!post(c, op, here, size, mr->lkey, there, mr->rkey));
	expect(rig->cq, status);
	if (status == IBV_WC_REM_OP_ERR)
		expect(cq, IBV_WC_LOC_PROT_ERR);
	CHECK(!ibv_destroy_qp(c) && !ibv_destroy_qp(d) && !ibv_destroy_cq(cq));
}

static void all_fail(struct rig *rig, struct ibv_mr *mr, char *good, char *bad, size_t size)
{
	fails_with(rig, mr, IBV_WR_RDMA_WRITE, good, bad, size, IBV_WC_REM_ACCESS_ERR);
	fails_with(rig, mr, IBV_WR_RDMA_READ, good, bad, size, IBV_WC_REM_ACCESS_ERR);
	fails_with(rig, mr, IBV_WR_ATOMIC_FETCH_AND_ADD, good, bad, 8, IBV_WC_REM_ACCESS_ERR);
	fails_with(rig, mr, IBV_WR_SEND, good, bad, size, IBV_WC_REM_OP_ERR);
	fails_with(rig, mr, IBV_WR_SEND, bad, good, size, IBV_WC_LOC_PROT_ERR);
	fails_with(rig, mr, IBV_WR_RDMA_WRITE, bad, good, size, IBV_WC_LOC_PROT_ERR);
	fails_with(rig, mr, IBV_WR_RDMA_READ, bad, good, size, IBV_WC_LOC_PROT_ERR);
}

/* A region follows mappings that come, change and go. A failure harms neither it nor another connection. */
void on_demand_remapped(struct rig *rig)
{
	char *here = reserve(2 * LARGE), *there = here + LARGE;
	struct ibv_mr *mr = ibv_reg_mr(rig->pd, here, 2 * LARGE, ON_DEMAND);

	CHECK(mr);
	map_at(here, LARGE, PROT_READ | PROT_WRITE);
	for (size_t size = SMALL; size <= LARGE; size += LARGE - SMALL) {
		map_at(there, LARGE, PROT_NONE);
		all_fail(rig, mr, here, there, size);
		map_at(there, LARGE, PROT_READ | PROT_WRITE);
		exchange(rig, mr, here, there, size);

		map_at(there, LARGE, PROT_READ);
		fails_with(rig, mr, IBV_WR_RDMA_WRITE, here, there, size, IBV_WC_REM_ACCESS_ERR);
		CHECK(!post(rig->a, IBV_WR_RDMA_READ, here, size, mr->lkey, there, mr->rkey));
		expect(rig->cq, IBV_WC_SUCCESS);
		CHECK(all_are(here, size, 0));
	}
	/* On the rig's connection, since a new one's rings might be mapped into the hole. */
	CHECK(!munmap(there, LARGE) && !post(rig->a, IBV_WR_RDMA_READ, here, SMALL, mr->lkey, there, mr->rkey));
	expect(rig->cq, IBV_WC_REM_ACCESS_ERR);
	CHECK(!ibv_dereg_mr(mr));
}

/* The library's thread makes the accesses of a program that is not dumpable. */
void on_demand_guarded(struct rig *rig)
{
	CHECK(!prctl(PR_SET_DUMPABLE, 0));
	close_rig(rig);
	open_rig(rig);
	on_demand_remapped(rig);
	CHECK(!prctl(PR_SET_DUMPABLE, 1));
}

void on_demand_sparse(struct rig *rig)
{
	size_t size = (size_t)1 << 40;
	char *first = reserve(size), *last = first + size - LARGE, *middle = first + size / 2;

	map_at(middle, LARGE, PROT_READ | PROT_WRITE);
	struct ibv_mr *mr = ibv_reg_mr(rig->pd, first, size, ON_DEMAND);

	CHECK(mr && !resident_pages(middle, LARGE));
	map_at(first, LARGE, PROT_READ | PROT_WRITE);
	map_at(last, LARGE, PROT_READ | PROT_WRITE);
	exchange(rig, mr, first, last, LARGE);
	write_remotely(rig, middle + PAGE, mr->rkey, 'm', 8);
	CHECK(resident_pages(middle, LARGE) == 1 && all_are(middle + PAGE, 8, 'm'));
	fails_with(rig, mr, IBV_WR_RDMA_WRITE, first, last + 1, LARGE, IBV_WC_REM_ACCESS_ERR);
	CHECK(!ibv_dereg_mr(mr) && !munmap(first, size));
}

void on_demand_implicit(struct rig *rig)
{
	static _Alignas(8) char data[LARGE];
	_Alignas(8) char stack[LARGE];
	struct ibv_mr *mr = ibv_reg_mr(rig->pd, NULL, SIZE_MAX, ON_DEMAND);
	struct ibv_mr *local = ibv_reg_mr(rig->pd, NULL, SIZE_MAX, IBV_ACCESS_ON_DEMAND | IBV_ACCESS_LOCAL_WRITE);
	char *heap = malloc(LARGE), *fenced = reserve(2 * PAGE), *edge = fenced + PAGE - SMALL;

	CHECK(mr && local && mr->length == SIZE_MAX);
	exchange(rig, mr, stack, heap, LARGE);
	exchange(rig, mr, data, stack, SMALL);
	all_fail(rig, mr, heap, NULL, SMALL);
	all_fail(rig, mr, heap, (char *)-PAGE, SMALL);
	fails_with(rig, local, IBV_WR_RDMA_READ, heap, data, SMALL, IBV_WC_REM_ACCESS_ERR);
	CHECK(!ibv_reg_mr_iova(rig->pd, NULL, SIZE_MAX, PAGE, ON_DEMAND) && errno == EINVAL);

	/* Reading ahead of a first segment meets a guard page, which is no fault of the request's. */
	struct ibv_sge segments[] = { { (uintptr_t)edge, SMALL, local->lkey }, { (uintptr_t)data, SMALL, local->lkey } };
	struct ibv_send_wr *bad, wr = {
		.opcode = IBV_WR_RDMA_WRITE, .send_flags = IBV_SEND_SIGNALED, .wr.rdma = { (uintptr_t)heap, mr->rkey }, .sg_list = segments, .num_sge = 2,
	};

	map_at(fenced, PAGE, PROT_READ | PROT_WRITE);
	scramble(edge, SMALL);
	CHECK(!ibv_post_send(rig->a, &wr, &bad));
	expect(rig->cq, IBV_WC_SUCCESS);
	CHECK(!memcmp(heap, edge, SMALL) && !memcmp(heap + SMALL, data, SMALL));
	CHECK(!ibv_dereg_mr(mr) && !ibv_dereg_mr(local));
	free(heap);
}

/* A WRITE on a UC queue pair that is connected to itself, and then a SEND to its shared receive queue. */
void on_demand_unreliable(struct rig *rig)
{
	struct ibv_srq *srq = ibv_create_srq(rig->pd, &(struct ibv_srq_init_attr){ .attr = { .max_wr = 1, .max_sge = 1 } });
	struct ibv_qp *qp = new_qp(rig, IBV_QPT_UC, rig->cq, srq);
	struct ibv_qp_attr attr = {
		.qp_state = IBV_QPS_RTR, .path_mtu = IBV_MTU_1024, .dest_qp_num = qp->qp_num, .ah_attr = { .is_global = 1, .port_num = 1 },
	};
	struct ibv_mr *mr = ibv_reg_mr(rig->pd, NULL, SIZE_MAX, ON_DEMAND);
	char *from = new_pages(PAGE), *written = new_pages(PAGE), *received = new_pages(PAGE);

	CHECK(mr && !ibv_query_gid(rig->context, 1, 0, &attr.ah_attr.grh.dgid));
	CHECK(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN));
	move_to(qp, IBV_QPS_RTS);
	scramble(from, PAGE);
	post_buffer(qp, 0, received, PAGE, mr->lkey);
	CHECK(!post(qp, IBV_WR_RDMA_WRITE, from, PAGE, mr->lkey, written, mr->rkey) && !post(qp, IBV_WR_SEND, from, PAGE, mr->lkey, NULL, 0));
	for (int i = 0; i < 3; i++)
		expect(rig->cq, IBV_WC_SUCCESS);
	CHECK(!memcmp(from, written, PAGE) && !memcmp(from, received, PAGE));
	CHECK(!ibv_destroy_qp(qp) && !ibv_destroy_srq(srq) && !ibv_dereg_mr(mr));
}

/* No page moves under an on-demand region, since the daemon may be writing to it. */
void on_demand_beside_shared_pages(struct rig *rig)
{
	char *early = new_pages(PAGE), *late = new_pages(PAGE);
	struct ibv_mr *before = register_as(SHARED, rig->pd, early, PAGE, ALL_ACCESS);
	struct ibv_mr *mr = ibv_reg_mr(rig->pd, NULL, SIZE_MAX, ON_DEMAND);
	struct ibv_mr *after = register_as("overlap a region on the slower way", rig->pd, late, PAGE, ALL_ACCESS);

	CHECK(mr);
	write_remotely(rig, early, mr->rkey, 'e', 8);
	CHECK(read_remotely(rig, early, before->rkey) == 'e');
	CHECK(!ibv_dereg_mr(before) && !ibv_dereg_mr(after) && bytes_shared(early, PAGE) == PAGE);
	pid_t child = fork();

	if (!child)
		_exit(early[0]++ != 'e');
	await_child(child);
	CHECK(read_remotely(rig, early, mr->rkey) == 'e');
	exchange(rig, mr, late, early, PAGE);
	CHECK(!ibv_dereg_mr(mr) && !bytes_shared(early, PAGE) && !memcmp(early + 8, late + 8, PAGE - 8));
}

static int advise(struct ibv_pd *pd, enum ibv_advise_mr_advice advice, uint32_t flags, char *start, uint32_t size, uint32_t key)
{
	return ibv_advise_mr(pd, advice, flags, &(struct ibv_sge){ (uintptr_t)start, size, key }, 1);
}

void on_demand_advice(struct rig *rig)
{
	enum { FLUSH = IBV_ADVISE_MR_FLAG_FLUSH };
	const enum ibv_advise_mr_advice to_read = IBV_ADVISE_MR_ADVICE_PREFETCH, to_write = IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE;
	char *pages = reserve(8 * PAGE);
	struct ibv_pd *pd = rig->pd, *other = ibv_alloc_pd(rig->context);
	struct ibv_mr *mr = ibv_reg_mr(pd, pages, 8 * PAGE, ON_DEMAND), *read_only = ibv_reg_mr(pd, pages, PAGE, IBV_ACCESS_ON_DEMAND);

	map_at(pages, 4 * PAGE, PROT_READ | PROT_WRITE);
	CHECK(!advise(pd, IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT, FLUSH, pages, 4 * PAGE, mr->lkey) && !resident_pages(pages, 4 * PAGE));
	CHECK(!advise(pd, to_write, FLUSH, pages + PAGE - 1, 2, mr->lkey) && resident_pages(pages, 4 * PAGE) == 2);
	CHECK(advise(pd, to_read, FLUSH, pages + 4 * PAGE, 1, mr->lkey) == EFAULT && !advise(pd, to_read, 0, pages + 4 * PAGE, 1, mr->lkey));
	CHECK(advise(pd, to_read, 0, pages, PAGE + 1, read_only->lkey) == EFAULT);
	CHECK(advise(pd, to_write, FLUSH, pages, 1, read_only->lkey) == EPERM && advise(other, to_read, FLUSH, pages, 1, mr->lkey) == EPERM);
	CHECK(advise(pd, to_read, FLUSH, rig->bytes, 1, rig->mr->lkey) == ENOENT);
	CHECK(advise(pd, to_read, 2, pages, 1, mr->lkey) == EINVAL && advise(pd, 9, 0, pages, 1, mr->lkey) == EOPNOTSUPP);
	CHECK(!ibv_dereg_mr(mr) && !ibv_dereg_mr(read_only) && !ibv_dealloc_pd(other));
}
