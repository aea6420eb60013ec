/*
 * Changes what lies behind pages, and keeps their bytes. All calls go straight to the kernel: middleware hooks libc's
 * mmap, and would take a move for a release, or wait for a frozen thread's lock.
 */
#include <fcntl.h>
#if __has_include(<sys/rseq.h>)
#include <sys/rseq.h>
#endif

#include "sharing.h"

/* So much at most exists twice during a move. */
#define CHUNK (2 << 20)
#define READ_WRITE (PROT_READ | PROT_WRITE)

static bool is_near(struct range addresses, const void *pointer, size_t margin)
{
	return (uintptr_t)pointer + margin >= addresses.start && (uintptr_t)pointer < addresses.end + margin;
}

/* Reports whether the calling thread, or the kernel for it, needs the pages even while it moves them. */
bool used_by_caller(struct range addresses, size_t margin)
{
#ifdef RSEQ_SIG
	if (is_near(addresses, (char *)__builtin_thread_pointer() + __rseq_offset, 0))
		return true;
#endif
	return is_near(addresses, __builtin_frame_address(0), margin + 4096) || is_near(addresses, (void *)pthread_self(), 0) ||
	       is_near(addresses, &errno, 0);
}

static bool map(struct mapping pages, int protection, int flags, int fd)
{
	return syscall(SYS_mmap, pages.addresses.start, length_of(pages.addresses), protection, flags | MAP_FIXED, fd,
		       fd < 0 ? 0 : pages.offset) != -1;
}

static bool transfer(long call, struct mapping pages, int fd)
{
	long length = length_of(pages.addresses);

	return syscall(call, fd, pages.addresses.start, length, pages.offset) == length;
}

static bool is_locked(struct mapping pages)
{
	return syscall(SYS_msync, pages.addresses.start, length_of(pages.addresses), MS_ASYNC | MS_INVALIDATE) && errno == EBUSY;
}

static void restore(struct mapping pages, bool locked)
{
	if (locked)
		syscall(SYS_mlock, pages.addresses.start, length_of(pages.addresses));
	if (pages.protection != READ_WRITE)
		syscall(SYS_mprotect, pages.addresses.start, length_of(pages.addresses), pages.protection);
}

void punch_hole(int fd, struct range offsets)
{
	syscall(SYS_fallocate, fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, offsets.start, length_of(offsets));
}

static bool in_chunks(bool (*move)(struct mapping, int), struct mapping pages, int fd)
{
	bool locked = is_locked(pages);

	if (used_by_caller(pages.addresses, 0))
		return false;
	for (uint64_t at = pages.addresses.start; at < pages.addresses.end; at += CHUNK) {
		struct mapping chunk = part_at(pages, (struct range){ at, at + CHUNK });

		if (!move(chunk, fd))
			return false;
		restore(chunk, locked);
	}
	return true;
}

static bool chunk_to_file(struct mapping chunk, int fd)
{
	if (!(chunk.protection & PROT_READ))
		syscall(SYS_mprotect, chunk.addresses.start, length_of(chunk.addresses), PROT_READ);
	return transfer(SYS_pwrite64, chunk, fd) && map(chunk, READ_WRITE, MAP_SHARED | MAP_POPULATE, fd);
}

/* Needs a frozen program. After a failure the first pages may have moved. */
bool move_to_file(struct mapping pages, int fd)
{
	return in_chunks(chunk_to_file, pages, fd);
}

/* The pages may hold a sanitizer's red zones. */
__attribute__((no_sanitize_address)) static bool is_zero(struct range addresses)
{
	for (const uint64_t *words = (const uint64_t *)addresses.start; (uintptr_t)words < addresses.end; words += 4)
		if (words[0] | words[1] | words[2] | words[3])
			return false;
	return true;
}

static bool chunk_to_hole(struct mapping chunk, int fd)
{
	bool readable = !syscall(SYS_madvise, chunk.addresses.start, length_of(chunk.addresses), MADV_POPULATE_READ);

	return readable && is_zero(chunk.addresses) ? map(chunk, READ_WRITE, MAP_SHARED, fd) : chunk_to_file(chunk, fd);
}

/* As move_to_file, where the file is empty. Zeros get no pages yet, which keeps the freeze short for a new buffer. */
bool move_to_hole(struct mapping pages, int fd)
{
	return in_chunks(chunk_to_hole, pages, fd);
}

/* Mapped in place, unlike by mremap, the pages become one mapping with their neighbours again. */
static bool chunk_from_file(struct mapping chunk, int fd)
{
	if (!map(chunk, READ_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1) || !transfer(SYS_pread64, chunk, fd)) {
		map(chunk, chunk.protection, MAP_SHARED, fd);
		return false;
	}
	punch_hole(fd, offsets_of(&chunk));
	return true;
}

/* Needs a frozen program. After a failure the first pages may have moved. */
bool move_from_file(struct mapping pages, int fd)
{
	return in_chunks(chunk_from_file, pages, fd);
}

/* Another thread's fault that ended after a hole was punched would give the file a page again. A change of flags waits for it. */
static void await_faults(struct range addresses)
{
	syscall(SYS_madvise, addresses.start, length_of(addresses), MADV_RANDOM);
	syscall(SYS_madvise, addresses.start, length_of(addresses), MADV_NORMAL);
}

/* Makes shared pages private while the program runs on. They remain a mapping of the file, but need its bytes no more. */
bool copy_on_write(struct mapping pages, int fd)
{
	bool locked = is_locked(pages);

	if (!map(pages, READ_WRITE, MAP_PRIVATE, fd))
		return false;
	bool copied = !syscall(SYS_madvise, pages.addresses.start, length_of(pages.addresses), MADV_POPULATE_WRITE);

	await_faults(pages.addresses);
	restore(pages, locked);
	return copied;
}

static bool chunk_through_file(struct mapping chunk, int fd)
{
	chunk.offset = 0;
	return chunk_to_file(chunk, fd) && chunk_from_file(chunk, fd);
}

/* Parts private pages from their file, whose bytes MADV_DONTNEED would bring back. Needs a frozen program. */
void make_anonymous(struct mapping pages)
{
	int fd = memfd_create("roced-scratch", MFD_CLOEXEC);

	if (fd < 0)
		return;
	in_chunks(chunk_through_file, pages, fd);
	close(fd);
}
