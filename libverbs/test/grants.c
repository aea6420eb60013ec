/* Memory that the daemon reaches by system calls. A mapping that is shared already always is. */
#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "rig.h"

enum { HALF = 3 << 16 };

static char *map(int sharing)
{
	char *memory = mmap(NULL, 2 * HALF, PROT_READ | PROT_WRITE, sharing | MAP_ANONYMOUS, -1, 0);

	CHECK(memory != MAP_FAILED);
	return memory;
}

static void copy_half(struct rig *rig, char *memory, struct ibv_mr *mr)
{
	for (int i = 0; i < HALF; i++)
		memory[i] = random();
	CHECK(!post(rig->a, IBV_WR_RDMA_WRITE, memory, HALF, mr->lkey, memory + HALF, mr->rkey));
	expect(rig->cq, IBV_WC_SUCCESS);
	CHECK(!memcmp(memory, memory + HALF, HALF));
}

/* A page that is made read-only after its registration is not written, and that fails one queue pair alone. */
void protected_memory(struct rig *rig)
{
	/* Executable pages are never shared with the daemon, and private ones are those that it could force. */
	char *memory = mmap(NULL, 2 * HALF, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct ibv_mr *mr = ibv_reg_mr(rig->pd, memory, 2 * HALF, ALL_ACCESS);
	struct ibv_qp *c = new_qp(rig, IBV_QPT_RC, rig->cq, NULL), *d = new_qp(rig, IBV_QPT_RC, rig->cq, NULL);

	connect_qps(c, d);
	CHECK(mr && !mprotect(memory + HALF, HALF, PROT_READ));
	memory[0] = 1;
	CHECK(!post(c, IBV_WR_RDMA_WRITE, memory, 8, mr->lkey, memory + HALF, mr->rkey));
	expect(rig->cq, IBV_WC_REM_OP_ERR);
	CHECK(!memory[HALF] && !mprotect(memory + HALF, HALF, PROT_READ | PROT_WRITE));
	copy_half(rig, memory, mr);
	CHECK(!ibv_dereg_mr(mr) && !ibv_destroy_qp(c) && !ibv_destroy_qp(d));
}

static void use_a_new_context(void)
{
	static struct rig rig;

	open_rig(&rig);
	for (int shared = 0; shared < 2; shared++) {
		char *memory = map(shared ? MAP_SHARED : MAP_PRIVATE);
		struct ibv_mr *mr = ibv_reg_mr(rig.pd, memory, 2 * HALF, ALL_ACCESS);

		CHECK(mr);
		copy_half(&rig, memory, mr);
		CHECK(!ibv_dereg_mr(mr));
	}
	protected_memory(&rig);
	close_rig(&rig);
}

/* A process that is not dumpable, as one is that has dropped root, registers memory and stays so. */
void guarded_memory(struct rig *rig)
{
	(void)rig;
	CHECK(!prctl(PR_SET_DUMPABLE, 0) && open("/proc/self/mem", O_RDWR) < 0);
	use_a_new_context();
	CHECK(prctl(PR_GET_DUMPABLE) == 0 && !prctl(PR_SET_DUMPABLE, 1));
}

static void *outlive(void *main_thread)
{
	char byte;

	CHECK(!pthread_join((pthread_t)main_thread, NULL));
	for (bool mapped = true; mapped;) {
		int fd = open("/proc/self/maps", O_RDONLY);

		mapped = read(fd, &byte, 1) == 1;
		close(fd);
	}
	use_a_new_context();
	puts("passed");
	_exit(0);
}

void main_thread_exits(struct rig *rig)
{
	pthread_t thread;

	close_rig(rig);
	CHECK(!pthread_create(&thread, NULL, outlive, (void *)pthread_self()));
	pthread_exit(NULL);
}
