/* Shared pages of each kind, and what the program may do to their mappings. */
#include <linux/aio_abi.h>
#include <linux/io_uring.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "ways.h"

#define READ_WRITE (PROT_READ | PROT_WRITE)

static void try_kind(struct rig *rig, const char *reason, char *bytes, size_t size)
{
	CHECK(bytes != MAP_FAILED);
	memset(bytes, 1, size);
	struct ibv_mr *mr = register_as(reason, rig->pd, bytes + 1, size - 2, ALL_ACCESS);

	CHECK(all_are(bytes, size, 1));
	write_remotely(rig, bytes + size - 9, mr->rkey, 2, 8);
	bytes[1] = 3;
	CHECK(read_remotely(rig, bytes + 1, mr->rkey) == 3 && !ibv_dereg_mr(mr) && !bytes_shared(bytes, size));
	CHECK(all_are(bytes + 2, size - 11, 1) && all_are(bytes + size - 9, 8, 2) && bytes[size - 1] == 1);
}

void shared_kinds(struct rig *rig)
{
	enum { SIZE = 20000, HUGE = 4 << 20 };
	static char zeroed[SIZE], initialised[SIZE] = { 1 };
	char stack[SIZE], *heap = malloc(SIZE), *transparent = new_pages(2 * HUGE), *locked = new_pages(PAGE), byte;
	char *hugetlb = mmap(NULL, HUGE, READ_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_HUGETLB, -1, 0);
	int file = fileno(tmpfile());

	CHECK(!ftruncate(file, SIZE));
	madvise(transparent, 2 * HUGE, MADV_HUGEPAGE);
	try_kind(rig, SHARED, zeroed, SIZE);
	try_kind(rig, SHARED, initialised, SIZE);
	try_kind(rig, SHARED, heap, SIZE);
	try_kind(rig, SHARED, transparent + PAGE, HUGE);
	try_kind(rig, SHARED, mmap(NULL, SIZE, READ_WRITE, MAP_PRIVATE, file, 0), SIZE);
	CHECK(pread(file, &byte, 1, 1) == 1 && byte == 0);
	try_kind(rig, "a shared mapping", mmap(NULL, SIZE, READ_WRITE, MAP_SHARED, file, 0), SIZE);
	CHECK(pread(file, &byte, 1, SIZE - 2) == 1 && byte == 2);
	try_kind(rig, "a shared mapping", mmap(NULL, SIZE, READ_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0), SIZE);
	try_kind(rig, "a stack", stack, SIZE);
	CHECK(!ibv_dereg_mr(register_as("read-only", rig->pd, "constant", 8, IBV_ACCESS_REMOTE_READ)));
	CHECK(!syscall(SYS_mlock, locked, PAGE)); /* the sanitizer's does nothing */
	try_kind(rig, SHARED, locked, PAGE);
	CHECK(msync(locked, PAGE, MS_INVALIDATE) && errno == EBUSY);
	if (hugetlb == MAP_FAILED)
		puts("the machine has no hugetlb pages to try");
	else
		try_kind(rig, "hugetlb", hugetlb, HUGE);

	CHECK(!setenv("ROCED_SHARE_PAGES", "0", true));
	try_kind(rig, "ROCED_SHARE_PAGES", heap, SIZE);
	CHECK(!unsetenv("ROCED_SHARE_PAGES") && !setrlimit(RLIMIT_FSIZE, &(struct rlimit){ 1 << 30, 1 << 30 }));
	try_kind(rig, "ulimit -f", heap, SIZE);
	free(heap);
}

/* Direct I/O that is in flight would land in the pages that a move leaves behind. */
void shared_unless_io_is_asynchronous(struct rig *rig)
{
	for (int as_text = 0; as_text < 2; as_text++) {
		aio_context_t aio = 0;
		int ring = syscall(SYS_io_uring_setup, 1, &(struct io_uring_params){ 0 });

		if (ring < 0) {
			puts("the machine has no io_uring to try");
		} else {
			void *queue = mmap(NULL, PAGE, READ_WRITE, MAP_SHARED, ring, IORING_OFF_SQ_RING);

			try_kind(rig, "io_uring", new_pages(PAGE), PAGE);
			CHECK(!munmap(queue, PAGE) && !close(ring));
		}
		if (syscall(SYS_io_setup, 1, &aio)) {
			puts("the machine has no AIO to try");
		} else {
			try_kind(rig, "AIO", new_pages(PAGE), PAGE);
			CHECK(!syscall(SYS_io_destroy, aio));
		}
		try_kind(rig, SHARED, new_pages(PAGE), PAGE);
		forbid_call(SYS_ioctl, ENOTTY);
	}
}

/* A service closes the device and every descriptor, and opens files of its own. */
void shared_after_closing_descriptors(struct rig *rig)
{
	struct stat status;

	try_kind(rig, SHARED, new_pages(PAGE), PAGE);
	close_rig(rig);
	int file = memfd_create("own", 0);

	for (int fd = 3; fd < 64; fd++)
		CHECK(dup2(file, fd) == fd);
	open_rig(rig);
	try_kind(rig, SHARED, new_pages(PAGE), PAGE);
	CHECK(!fstat(file, &status) && status.st_size == 0);
}

/* Regions come and go at random in two contexts. Exactly the pages that they touch are shared, and all see the same bytes. */
void shared_overlaps(struct rig *rig)
{
	enum { PAGES = 24, REGIONS = 8 };
	struct rig second = { 0 }, *rigs[] = { rig, &second };
	struct ibv_mr *regions[REGIONS] = { 0 };
	size_t size = PAGES * PAGE;
	char *pages = new_pages(size), *model = new_pages(size);

	open_rig(&second);
	srandom(1);
	for (int step = 0; step < 300; step++) {
		size_t i = random() % REGIONS, start = random() % size, length = 1 + random() % (size - start) / (1 + step % 4), held = 0;

		if (regions[i])
			CHECK(!ibv_dereg_mr(regions[i]));
		regions[i] = random() % 3 ? register_as(SHARED, rigs[i % 2]->pd, pages + start, length, ALL_ACCESS) : NULL;
		for (i = 0; i < REGIONS; i++) {
			if (!regions[i])
				continue;
			char *at = (char *)regions[i]->addr + random() % regions[i]->length;

			CHECK(read_remotely(rigs[i % 2], at, regions[i]->rkey) == model[at - pages]);
			write_remotely(rigs[i % 2], at, regions[i]->rkey, model[at - pages] = random(), 1);
		}
		for (char *page = pages; page < pages + size; page += PAGE) {
			bool touched = false;

			for (i = 0; i < REGIONS; i++)
				touched |= regions[i] && (char *)regions[i]->addr < page + PAGE && (char *)regions[i]->addr + regions[i]->length > page;
			held += touched * PAGE;
			page[step] = model[page - pages + step] = step;
		}
		CHECK(!memcmp(pages, model, size) && bytes_shared(pages, size) == held && bytes_in_pool() == held);
	}
	for (size_t i = 0; i < REGIONS; i++)
		CHECK(!regions[i] || !ibv_dereg_mr(regions[i]));
	close_rig(&second);
}

/* Pages never move under a region on the slower way, in either direction. */
void shared_beside_the_slower_way(struct rig *rig)
{
	char *pages = new_pages(3 * PAGE);

	CHECK(mmap(pages + 2 * PAGE, PAGE, READ_WRITE, MAP_SHARED | MAP_ANONYMOUS | MAP_FIXED, -1, 0) != MAP_FAILED);
	struct ibv_mr *first = register_as(SHARED, rig->pd, pages, PAGE, ALL_ACCESS);
	struct ibv_mr *all = register_as("a shared mapping", rig->pd, pages, 3 * PAGE, ALL_ACCESS);

	CHECK(!ibv_dereg_mr(register_as("overlap", rig->pd, pages + PAGE, PAGE, ALL_ACCESS)));
	write_remotely(rig, pages, all->rkey, 1, 8);
	CHECK(read_remotely(rig, pages, first->rkey) == 1 && !ibv_dereg_mr(first) && bytes_shared(pages, 3 * PAGE) == PAGE);
	CHECK(!ibv_dereg_mr(all) && !bytes_shared(pages, 3 * PAGE) && all_are(pages, 8, 1));
}

static void expect_ordinary(char *pages, size_t size)
{
	CHECK(!bytes_shared(pages, size) && !bytes_in_pool());
	CHECK(!madvise(pages, size, MADV_FREE) && !madvise(pages, size, MADV_DONTNEED) && all_are(pages, size, 0));
}

void shared_and_remapped(struct rig *rig)
{
	size_t size = 64 * PAGE;
	char *pages = memset(new_pages(size), 1, size);
	struct ibv_mr *mr = register_as(SHARED, rig->pd, pages, size, ALL_ACCESS);

	/* Something else takes the address, and is registered too. */
	CHECK(mmap(pages, size, READ_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == pages);
	struct ibv_mr *successor = register_as(SHARED, rig->pd, memset(pages, 2, size), size, ALL_ACCESS);

	write_remotely(rig, pages, mr->rkey, 3, 8);
	CHECK(read_remotely(rig, pages, mr->rkey) == 3 && read_remotely(rig, pages + 8, mr->rkey) == 1);
	CHECK(!ibv_dereg_mr(mr) && all_are(pages, size, 2) && bytes_shared(pages, size) == size && bytes_in_pool() == size);

	/* The pages move and grow, and the region follows them. */
	char *moved = mremap(pages, size, 2 * size, MREMAP_MAYMOVE | MREMAP_FIXED, new_pages(2 * size));

	CHECK(moved != MAP_FAILED && all_are(moved + size, size, 0));
	memset(moved + size, 4, size);
	write_remotely(rig, pages, successor->rkey, 5, 8);
	CHECK(!ibv_dereg_mr(successor) && all_are(moved, 8, 5) && all_are(moved + 8, size - 8, 2) && all_are(moved + size, size, 4));
	expect_ordinary(moved, 2 * size);

	/* Afterwards the parts are one mapping again, as mremap needs. */
	CHECK(!ibv_dereg_mr(register_as(SHARED, rig->pd, moved + PAGE, PAGE, ALL_ACCESS)));
	CHECK(mremap(moved, 2 * size, 4 * size, MREMAP_MAYMOVE) != MAP_FAILED);

	mr = register_as(SHARED, rig->pd, pages = memset(new_pages(size), 6, size), size, ALL_ACCESS);
	CHECK(!munmap(pages + PAGE, PAGE) && read_remotely(rig, pages + PAGE, mr->rkey) == 6 && !ibv_dereg_mr(mr));
	CHECK(all_are(pages, PAGE, 6) && msync(pages + PAGE, PAGE, MS_ASYNC) && errno == ENOMEM);
	expect_ordinary(pages + 2 * PAGE, size - 2 * PAGE);
}

/* Kernels before 6.11 give their mappings only as text. */
void shared_and_remapped_without_queries(struct rig *rig)
{
	forbid_call(SYS_ioctl, ENOTTY);
	shared_and_remapped(rig);
	shared_overlaps(rig);
}

void shared_and_reallocated(struct rig *rig)
{
	for (size_t size = 1000; size < 5000000; size *= 8) {
		char *bytes = memset(malloc(size), 1, size);
		struct ibv_mr *mr = register_as(SHARED, rig->pd, bytes, size, ALL_ACCESS);

		bytes = realloc(bytes, 3 * size);
		memset(bytes + size, 2, 2 * size);
		CHECK(!ibv_dereg_mr(mr) && all_are(bytes, size, 1) && all_are(bytes + size, 2 * size, 2) && !bytes_in_pool());
		mr = register_as(SHARED, rig->pd, bytes, 3 * size, ALL_ACCESS);
		free(bytes);
		bytes = calloc(3, size);
		CHECK(!ibv_dereg_mr(mr) && all_are(bytes, 3 * size, 0) && !bytes_in_pool());
		free(bytes);
	}
}

void shared_and_reregistered(struct rig *rig)
{
	char *pages = new_pages(3 * PAGE);
	struct ibv_mr *mr = register_as(SHARED, rig->pd, pages, 2 * PAGE, ALL_ACCESS);
	struct ibv_pd *other = ibv_alloc_pd(ibv_open_device(rig->context->device));

	write_remotely(rig, pages + PAGE, mr->rkey, 1, 8);
	CHECK(!ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, pages + PAGE, 2 * PAGE, 0));
	CHECK(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_TRANSLATION | IBV_REREG_MR_CHANGE_ACCESS, NULL, pages, PAGE, IBV_ACCESS_REMOTE_WRITE));
	CHECK(!bytes_shared(pages, PAGE) && bytes_in_pool() == 2 * PAGE);
	write_remotely(rig, pages + 2 * PAGE, mr->rkey, 2, 8);
	CHECK(read_remotely(rig, pages + PAGE, mr->rkey) == 1 && pages[2 * PAGE] == 2 && !ibv_dereg_mr(mr));
	expect_ordinary(pages, 3 * PAGE);

	/* Closing a device ends the regions that are left. */
	mr = register_as(SHARED, other, pages, PAGE, ALL_ACCESS);
	CHECK(!ibv_close_device(other->context));
	expect_ordinary(pages, 3 * PAGE);
	free(mr);
	free(other);
}

/* The last word is seen only whole, and only after all before it. */
void shared_words(struct rig *rig)
{
	enum { WORDS = 1000 };
	uint64_t *source = (uint64_t *)new_pages(16 * WORDS), *target = source + WORDS, seen;
	struct ibv_mr *mr = register_as(SHARED, rig->pd, source, 16 * WORDS, ALL_ACCESS);

	for (int round = 0; round < 400; round++) {
		size_t first = round % 4 < 2 ? 0 : WORDS - 1, size = 8 * (WORDS - first);
		uint64_t old = target[WORDS - 1];

		memset(source, 1 + round % 255, 8 * WORDS);
		CHECK(!post(rig->a, IBV_WR_RDMA_WRITE, source, size, mr->lkey, target + first, mr->rkey));
		do
			seen = __atomic_load_n(&target[WORDS - 1], __ATOMIC_ACQUIRE);
		while (seen == old);
		CHECK(seen == source[0] && !memcmp(target + first, source, size));
		expect(rig->cq, IBV_WC_SUCCESS);
	}
	CHECK(!ibv_dereg_mr(mr));
}

/* The test kills the daemon. */
void shared_with_the_dead(struct rig *rig)
{
	char *pages = memset(new_pages(PAGE), 1, PAGE);
	struct ibv_mr *mr = register_as(SHARED, rig->pd, pages, PAGE, ALL_ACCESS);

	puts("registered");
	CHECK(getchar() == '\n');
	pid_t child = fork();

	if (!child)
		_exit(!memset(pages, 2, PAGE));
	await_child(child);
	CHECK(!ibv_reg_mr(rig->pd, pages, PAGE, 0) && errno == EIO && !ibv_dereg_mr(mr) && all_are(pages, PAGE, 1));
	expect_ordinary(pages, PAGE);
}

/* Another client's requests go on meanwhile. The rig measures how long they take. */
void shared_large_region(struct rig *rig)
{
	CHECK(getenv("REGION_MIB"));
	const size_t size = (size_t)atoi(getenv("REGION_MIB")) << 20;
	struct { atomic_ulong requests; atomic_bool done; } *other = mmap(NULL, PAGE, READ_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	pid_t child = fork();

	if (!child) {
		for (open_rig(rig); !other->done; other->requests++) {
			write_remotely(rig, rig->bytes + 128, rig->mr->rkey, 1, 8);
			usleep(200);
		}
		_exit(0);
	}
	while (!other->requests)
		sched_yield();
	char *pages = new_pages(size);
	struct ibv_mr *mr = register_as(SHARED, rig->pd, pages, size, ALL_ACCESS);

	write_remotely(rig, pages + size - 8, mr->rkey, 1, 8);
	CHECK(!ibv_dereg_mr(mr) && all_are(pages + size - 8, 8, 1) && !bytes_in_pool());
	other->done = true;
	await_child(child);
}
