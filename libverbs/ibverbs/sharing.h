/* Sharing registered pages with the daemon, which docs/memory.md describes. The lock in ways.c covers all of it. */
#pragma once

#include <signal.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "objects.h"

/* Why pages cannot be shared, or NULL. */
typedef const char *obstacle;

/* Addresses, or offsets in the pool. */
struct range {
	uint64_t start, end;
};

static inline uint64_t length_of(struct range range)
{
	return range.end > range.start ? range.end - range.start : 0;
}

static inline struct range intersect(struct range a, struct range b)
{
	return (struct range){ a.start > b.start ? a.start : b.start, a.end < b.end ? a.end : b.end };
}

/* mappings.c */
struct mapping {
	struct range addresses;
	uint64_t offset, inode;
	dev_t device;
	int protection;
	bool shared, huge;
	bool io_ring; /* of AIO or io_uring; known only with named_shared */
};

struct maps {
	struct range rest; /* still to be visited */
	bool named_shared; /* private mappings may be skipped */
	bool failed;
	int fd;
	bool as_text;
	size_t taken, filled;
	char text[1024];
};

static inline struct range offsets_of(const struct mapping *mapping)
{
	return (struct range){ mapping->offset, mapping->offset + length_of(mapping->addresses) };
}

#define ALL_ADDRESSES ((struct range){ 0, UINT64_MAX })
void maps_open(struct maps *maps, struct range addresses);
bool maps_next(struct maps *maps, struct mapping *mapping);
bool maps_close(struct maps *maps);
bool has_io_ring(void);
struct mapping part_at(struct mapping mapping, struct range addresses);
struct mapping part_of_file(struct mapping mapping, struct range offsets);

/* freeze.c */
struct freeze {
	obstacle failure;
	uint64_t signals;
	pid_t tracer;
};

void freeze_program(struct freeze *freeze);
bool stays_frozen_for(struct freeze *freeze, struct range pages);
void thaw_program(struct freeze *freeze);

/* pages.c */
bool used_by_caller(struct range addresses, size_t margin);
bool move_to_file(struct mapping pages, int fd);
bool move_to_hole(struct mapping pages, int fd);
bool move_from_file(struct mapping pages, int fd);
bool copy_on_write(struct mapping pages, int fd);
void make_anonymous(struct mapping pages);
void punch_hole(int fd, struct range offsets);

/* pool.c */
LIST_HEAD(holds, hold);
int pool_descriptor(void);
uint64_t pool_inode(void);
obstacle pool_hold(struct holds *holds, struct range pages, int protection, obstacle to_moving);
obstacle pool_describe(const struct holds *holds, struct roced_register_pooled *request);
void pool_release(struct holds *holds);
void pool_make_private(void);
obstacle pool_share_again(void);
void pool_disinherit(void);
void pool_forget(struct holds *holds);
