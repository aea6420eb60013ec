/* What fork does to shared pages. */
#include <sys/syscall.h>

#include "ways.h"

static atomic_bool done;

/* The region ends in the middle of the heap's pages. */
void shared_over_fork(struct rig *rig)
{
	size_t size = 3 * PAGE;
	char *bytes = memset(malloc(size), 1, size), *pages = memset(new_pages(PAGE), 1, PAGE), byte;
	struct ibv_mr *mr = register_as(SHARED, rig->pd, bytes, size, ALL_ACCESS), *other = register_as(SHARED, rig->pd, pages, PAGE, 0);
	int written[2];

	CHECK(!pipe(written));
	listen_to_library();
	pid_t child = fork();

	expect_reason(SHARED);
	if (!child) {
		CHECK(read(written[0], &byte, 1) == 1 && all_are(bytes, size, 1) && !bytes_shared(bytes, size));
		memset(bytes, 4, size);
		CHECK(!madvise(pages, PAGE, MADV_DONTNEED) && all_are(pages, PAGE, 0) && !ibv_dereg_mr(other));
		open_rig(rig);
		write_remotely(rig, bytes, register_as(SHARED, rig->pd, bytes, size, ALL_ACCESS)->rkey, 5, 8);
		_exit(!all_are(bytes, 8, 5));
	}
	CHECK(bytes_shared(bytes, size) == size);
	memset(bytes, 2, size);
	write_remotely(rig, bytes, mr->rkey, 3, 8);
	CHECK(write(written[1], "", 1) == 1);
	await_child(child);
	CHECK(all_are(bytes, 8, 3) && all_are(bytes + 8, size - 8, 2) && all_are(pages, PAGE, 1));
	CHECK(read_remotely(rig, bytes + 8, mr->rkey) == 2 && !ibv_dereg_mr(mr) && !ibv_dereg_mr(other) && !bytes_in_pool());
	free(bytes);
}

static volatile uint64_t *words;
static struct ibv_mr *region;

/* Each value goes from the program to the daemon and back, and none may be stale or lost. */
static void *echo(void *argument)
{
	struct rig *rig = argument;

	for (uint64_t value = 1; !done; value++) {
		words[0] = value;
		CHECK(!post(rig->a, value % 2 ? IBV_WR_RDMA_WRITE : IBV_WR_RDMA_READ, (void *)&words[!(value % 2)], 8, region->lkey,
			    (void *)&words[value % 2], region->rkey));
		expect(rig->cq, IBV_WC_SUCCESS);
		CHECK(words[1] == value);
	}
	return NULL;
}

void shared_over_fork_in_traffic(struct rig *rig)
{
	words = (uint64_t *)new_pages(PAGE);
	region = register_as(SHARED, rig->pd, (void *)words, PAGE, ALL_ACCESS);
	pthread_t thread = start_thread(echo, rig);

	for (int round = 0; round < 20; round++) {
		for (uint64_t seen = words[1]; words[1] < seen + 2;)
			sched_yield();
		pid_t child = fork();

		if (!child) {
			uint64_t sent = words[0], echoed = words[1];

			words[0] = words[1] = 0;
			_exit(sent - echoed > 1);
		}
		await_child(child);
		CHECK(bytes_shared((void *)words, PAGE) == PAGE);
	}
	done = true;
	CHECK(!pthread_join(thread, NULL) && !ibv_dereg_mr(region));
}

static void *idle(void *unused)
{
	while (!done)
		usleep(1000);
	return unused;
}

/* If the pages cannot be shared again, the region and its windows go on by the slower way. */
void unstoppable_fork(struct rig *rig)
{
	char *pages = new_pages(2 * PAGE), *inside = pages + PAGE + 8;
	struct ibv_mr *mr = register_as(SHARED, rig->pd, pages + 8, PAGE + 100, ALL_ACCESS);
	struct ibv_mw *mw = ibv_alloc_mw(rig->pd, IBV_MW_TYPE_1);

	CHECK(!ibv_bind_mw(rig->b, mw, &(struct ibv_mw_bind){ 0, IBV_SEND_SIGNALED, { mr, (uintptr_t)inside, 8, IBV_ACCESS_REMOTE_WRITE } }));
	expect(rig->cq, IBV_WC_SUCCESS);
	write_remotely(rig, inside, mw->rkey, 1, 8);
	CHECK(all_are(inside, 8, 1) && ibv_dereg_mr(mr) == EBUSY && bytes_shared(pages, 2 * PAGE) == 2 * PAGE);
	forbid_call(SYS_ptrace, EPERM);
	pthread_t thread = start_thread(idle, NULL);

	listen_to_library();
	pid_t child = fork();

	if (!child)
		_exit(!all_are(inside, 8, 1));
	expect_reason("ptrace is forbidden");
	await_child(child);
	write_remotely(rig, inside, mw->rkey, 2, 8);
	write_remotely(rig, pages + 8, mr->rkey, 3, 8);
	CHECK(all_are(inside, 8, 2) && all_are(pages + 8, 8, 3) && !ibv_dealloc_mw(mw) && !ibv_dereg_mr(mr) && !bytes_in_pool());
	done = true;
	CHECK(!pthread_join(thread, NULL) && all_are(inside, 8, 2));
}
