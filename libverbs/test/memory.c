#include <sys/mman.h>
#include <unistd.h>

#include "rig.h"

enum { SIZE = 200003 };

static char *map(size_t size, int protection, int flags, int fd)
{
	char *memory = mmap(NULL, size, protection, flags, fd, 0);

	CHECK(memory != MAP_FAILED);
	return memory;
}

/* Copies one kind of memory to the next, at odd addresses and with the neighbouring bytes left alone. */
void any_memory(struct rig *rig)
{
	static char data[SIZE + 2];
	char stack[SIZE + 2], *heap = malloc(SIZE + 2);
	int file = fileno(tmpfile());

	CHECK(!ftruncate(file, SIZE + 2));
	char *kinds[] = {
		data, stack, heap, map(SIZE + 2, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1),
		map(SIZE + 2, PROT_READ | PROT_WRITE, MAP_SHARED, file), map(SIZE + 2, PROT_READ | PROT_WRITE, MAP_PRIVATE, file),
	};
	for (int i = 0; i < SIZE; i++)
		data[i + 1] = random();
	for (size_t i = 1; i < sizeof(kinds) / sizeof(*kinds); i++) {
		char *from = kinds[i - 1] + 1, *to = (char *)memset(kinds[i], 'x', SIZE + 2) + 1;
		struct ibv_mr *source = ibv_reg_mr(rig->pd, from, SIZE, 0), *target = ibv_reg_mr_iova(rig->pd, to, SIZE, 0x1000, ALL_ACCESS);

		CHECK(source && target);
		CHECK(!post(rig->a, IBV_WR_RDMA_WRITE, from, SIZE, source->lkey, (void *)0x1000, target->rkey));
		expect(rig->cq, IBV_WC_SUCCESS);
		CHECK(!memcmp(to, data + 1, SIZE) && to[-1] == 'x' && to[SIZE] == 'x');
		CHECK(!ibv_dereg_mr(source) && !ibv_dereg_mr(target));
	}
	free(heap);
}

void bad_memory(struct rig *rig)
{
	size_t page = getpagesize();
	char *pages = map(3 * page, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1);
	struct ibv_mr *mr = ibv_reg_mr(rig->pd, pages, page, IBV_ACCESS_REMOTE_READ);

	CHECK(mr && !munmap(pages + page, page));
	CHECK(!ibv_reg_mr(rig->pd, pages, page, IBV_ACCESS_LOCAL_WRITE) && errno == EFAULT);
	CHECK(!ibv_reg_mr(rig->pd, pages, 3 * page, 0) && errno == EFAULT);
	CHECK(!ibv_reg_mr(rig->pd, pages, SIZE_MAX, 0) && errno == EINVAL);
	CHECK(!ibv_reg_mr(rig->pd, rig->bytes, 1, IBV_ACCESS_REMOTE_WRITE) && errno == EINVAL);
	CHECK(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, ALL_ACCESS) == IBV_REREG_MR_ERR_CMD);
	CHECK(ibv_dealloc_pd(rig->pd) == EBUSY && ibv_destroy_cq(rig->cq) == EBUSY && ibv_destroy_comp_channel(rig->channel) == EBUSY);
	CHECK(!post(rig->a, IBV_WR_RDMA_WRITE, rig->bytes, 1, rig->mr->lkey, pages, mr->rkey));
	expect(rig->cq, IBV_WC_REM_ACCESS_ERR);
	CHECK(!ibv_dereg_mr(mr));
}

/* On the slower way, a hole in the middle of a registered range fails the request, as its target and as its source. */
void lost_memory(struct rig *rig)
{
	enum { PART = 1 << 16 };
	char *whole = map(3 * PART, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1);
	char *holed = map(3 * PART, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1);
	struct ibv_mr *good = ibv_reg_mr(rig->pd, whole, 3 * PART, ALL_ACCESS), *bad = ibv_reg_mr(rig->pd, holed, 3 * PART, ALL_ACCESS);
	struct ibv_qp *c = new_qp(rig, IBV_QPT_RC, rig->cq, NULL), *d = new_qp(rig, IBV_QPT_RC, rig->cq, NULL);

	connect_qps(c, d);
	CHECK(good && bad && !munmap(holed + PART, PART));
	CHECK(!post(c, IBV_WR_RDMA_WRITE, holed, 3 * PART, bad->lkey, whole, good->rkey));
	expect(rig->cq, IBV_WC_LOC_PROT_ERR);
	CHECK(!post(rig->a, IBV_WR_RDMA_WRITE, whole, 3 * PART, good->lkey, holed, bad->rkey));
	expect(rig->cq, IBV_WC_REM_OP_ERR);
	CHECK(!ibv_dereg_mr(good) && !ibv_dereg_mr(bad) && !ibv_destroy_qp(c) && !ibv_destroy_qp(d));
}

/* A type 2 window can be bound again and again, and serves only its latest key. */
void windows(struct rig *rig)
{
	struct ibv_mw *mw = ibv_alloc_mw(rig->pd, IBV_MW_TYPE_2);
	struct ibv_qp_ex *b = ibv_qp_to_qp_ex(rig->b);
	uint32_t key = mw->rkey;

	b->wr_flags = IBV_SEND_SIGNALED;
	for (int round = 1; round <= 3; round++) {
		ibv_wr_start(b);
		ibv_wr_bind_mw(b, mw, key = ibv_inc_rkey(key), &(struct ibv_mw_bind_info){ rig->mr, (uintptr_t)rig->bytes + 8, 1, IBV_ACCESS_REMOTE_WRITE });
		CHECK(!ibv_wr_complete(b) && expect(rig->cq, IBV_WC_SUCCESS).opcode == IBV_WC_BIND_MW);
		CHECK(ibv_dereg_mr(rig->mr) == EBUSY);
		rig->bytes[0] = round;
		CHECK(!post(rig->a, IBV_WR_RDMA_WRITE, rig->bytes, 1, rig->mr->lkey, rig->bytes + 8, key));
		expect(rig->cq, IBV_WC_SUCCESS);
		CHECK(rig->bytes[8] == round);
		ibv_wr_start(b);
		ibv_wr_local_inv(b, key);
		CHECK(!ibv_wr_complete(b) && expect(rig->cq, IBV_WC_SUCCESS).opcode == IBV_WC_LOCAL_INV);
	}
	CHECK(!post(rig->a, IBV_WR_RDMA_WRITE, rig->bytes, 1, rig->mr->lkey, rig->bytes + 8, key));
	expect(rig->cq, IBV_WC_REM_ACCESS_ERR);
	CHECK(!ibv_dealloc_mw(mw));
}
