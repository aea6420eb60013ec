/* Registered pages behind userfaultfd, whose faults the program answers as late as it likes. These need root. */
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "rig.h"

enum { NOBODY = 65534, LENGTH = 512 /* too long for the library to copy */ };

/* A context with a registered page that is missing. */
struct trap {
	struct rig rig;
	int faults;
	char *page;
	struct ibv_mr *mr;
};

static void set_trap(struct trap *trap, int sharing)
{
	size_t size = getpagesize();

	trap->page = mmap(NULL, size, PROT_READ | PROT_WRITE, sharing | MAP_ANONYMOUS, -1, 0);
	CHECK(trap->page != MAP_FAILED);
	CHECK(trap->mr = ibv_reg_mr(trap->rig.pd, trap->page, size, ALL_ACCESS));
	struct uffdio_register watch = { .range = { (uintptr_t)trap->page, size }, .mode = UFFDIO_REGISTER_MODE_MISSING };

	CHECK(!ioctl(trap->faults, UFFDIO_REGISTER, &watch) && !madvise(trap->page, size, MADV_REMOVE));
}

static int open_faults(void)
{
	int fd = syscall(SYS_userfaultfd, O_CLOEXEC | O_NONBLOCK);

	if (fd < 0) {
		puts("no userfaultfd");
		_exit(0);
	}
	CHECK(!ioctl(fd, UFFDIO_API, &(struct uffdio_api){ .api = UFFD_API }));
	return fd;
}

static void spring(struct trap *trap)
{
	CHECK(!post(trap->rig.a, IBV_WR_RDMA_WRITE, trap->page, LENGTH, trap->mr->lkey, trap->page + LENGTH, trap->mr->rkey));
}

static void works(struct rig *bystander)
{
	for (int i = 1; i < 100; i++) {
		bystander->bytes[0] = i;
		CHECK(!post(bystander->a, IBV_WR_RDMA_WRITE, bystander->bytes, 1, bystander->mr->lkey, bystander->bytes + 8, bystander->mr->rkey));
		expect(bystander->cq, IBV_WC_SUCCESS);
		CHECK(bystander->bytes[8] == i);
	}
}

/* The daemon's mapping of a shared page has no userfaultfd, and /proc/self/mem does not wait for one. */
void unanswered_faults(struct rig *bystander)
{
	for (int shared_with_daemon = 0; shared_with_daemon < 2; shared_with_daemon++) {
		struct trap trap = { .faults = open_faults() };

		open_rig(&trap.rig);
		set_trap(&trap, shared_with_daemon ? MAP_PRIVATE : MAP_SHARED);
		spring(&trap);
		works(bystander);
		expect(trap.rig.cq, shared_with_daemon ? IBV_WC_SUCCESS : IBV_WC_LOC_PROT_ERR);
		CHECK(!close(trap.faults) && !ibv_dereg_mr(trap.mr));
		close_rig(&trap.rig);
	}
}

/* A service that has dropped root makes the daemon's accesses itself, and those do wait. */
void late_fault(struct rig *bystander)
{
	struct trap trap = { .faults = open_faults() };
	struct ibv_wc wc;

	CHECK(!setuid(NOBODY));
	open_rig(&trap.rig);
	set_trap(&trap, MAP_SHARED);
	spring(&trap);
	CHECK(poll(&(struct pollfd){ .fd = trap.faults, .events = POLLIN }, 1, -1) == 1);
	works(bystander);
	CHECK(!ibv_poll_cq(trap.rig.cq, 1, &wc));

	char *answer = calloc(1, getpagesize());

	memset(answer, 'x', LENGTH);
	CHECK(!ioctl(trap.faults, UFFDIO_COPY, &(struct uffdio_copy){ .dst = (uintptr_t)trap.page, .src = (uintptr_t)answer, .len = getpagesize() }));
	expect(trap.rig.cq, IBV_WC_SUCCESS);
	CHECK(!memcmp(trap.page + LENGTH, answer, LENGTH));
	free(answer);
	CHECK(!close(trap.faults) && !ibv_dereg_mr(trap.mr));
	close_rig(&trap.rig);
}
