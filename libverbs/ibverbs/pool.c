/*
 * The pool is one sparse file with all of the process's shared pages. A page stays in it while any region holds it.
 * Where it is mapped is always asked of the kernel, since the program may have unmapped or moved it.
 */
#include <fcntl.h>
#include <search.h>
#include <sys/auxv.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "sharing.h"

/* Slots are far apart, because mremap grows a mapping into the offsets that follow. */
#define SLOT_SIZE (UINT64_C(1) << 40)
#define POOL_SIZE (UINT64_C(1) << 62)
/* More than the library's frames take between a check and the move. */
#define STACK_MARGIN (16 << 10)

/* A part of the pool, for pages that moved there together. */
struct slot {
	uint64_t offset;
	bool mapped_privately; /* by copy_on_write, so never to be used again */
	struct holds holds;
};

struct hold {
	struct slot *slot;
	struct range offsets;
	uint64_t address;
	LIST_ENTRY(hold) of_slot, of_region;
};

static int pool = -1;
static struct stat identity;
static void *slots; /* a tsearch tree */
static uint64_t slots_made;

/* The pool outlives the contexts, so a program that closes all its descriptors may have given the number to another file. */
int pool_descriptor(void)
{
	struct stat now;

	if (pool >= 0 && (fstat(pool, &now) || now.st_ino != identity.st_ino || now.st_dev != identity.st_dev))
		pool = -1;
	return pool;
}

uint64_t pool_inode(void)
{
	return identity.st_ino;
}

static obstacle open_pool(void)
{
	struct rlimit limit;

	if (getrlimit(RLIMIT_FSIZE, &limit) || limit.rlim_cur < POOL_SIZE)
		return "the size of files is limited (ulimit -f)";
	if (pool_descriptor() >= 0)
		return NULL;
	if (madvise(NULL, 0, MADV_POPULATE_WRITE))
		return "the kernel is older than Linux 5.14";
	pool = memfd_create("roced-pool", MFD_CLOEXEC | MFD_ALLOW_SEALING);
	if (pool >= 0 && !ftruncate(pool, POOL_SIZE) && !fcntl(pool, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) &&
	    !fstat(pool, &identity))
		return NULL;
	close(pool);
	pool = -1;
	return "no memfd can be made";
}

static bool maps_pool(const struct mapping *mapping)
{
	return pool >= 0 && mapping->inode == identity.st_ino && mapping->device == identity.st_dev;
}

static int compare_slots(const void *a, const void *b)
{
	uint64_t first = ((const struct slot *)a)->offset, second = ((const struct slot *)b)->offset;

	return (first > second) - (first < second);
}

static struct slot *slot_at(uint64_t offset)
{
	struct slot **found = tfind(&(struct slot){ .offset = offset - offset % SLOT_SIZE }, &slots, compare_slots);

	return found ? *found : NULL;
}

static struct slot *new_slot(void)
{
	for (uint64_t tried = 0; tried < POOL_SIZE / SLOT_SIZE; tried++) {
		uint64_t offset = slots_made++ * SLOT_SIZE % POOL_SIZE;

		/* Bytes in a free slot are those of a mapping that grew, and was then split. */
		if (slot_at(offset) || (uint64_t)lseek(pool, offset, SEEK_DATA) - offset < SLOT_SIZE)
			continue;
		struct slot *slot = malloc(sizeof(*slot));

		if (!slot)
			return NULL;
		*slot = (struct slot){ .offset = offset };
		return tsearch(slot, &slots, compare_slots) ? slot : abandon(slot, ENOMEM);
	}
	return NULL;
}

static void free_if_unused(struct slot *slot)
{
	if (!LIST_EMPTY(&slot->holds) || slot->mapped_privately)
		return;
	tdelete(slot, &slots, compare_slots);
	free(slot);
}

/* Returns the first run of offsets, from one on, that no region holds. */
static struct range next_unheld(const struct slot *slot, uint64_t from)
{
	struct range run = { .start = from };
	const struct hold *hold;

	do {
		from = run.start;
		run.end = slot->offset + SLOT_SIZE;
		LIST_FOREACH(hold, &slot->holds, of_slot) {
			if (hold->offsets.start <= run.start && run.start < hold->offsets.end)
				run.start = hold->offsets.end;
			else if (run.start < hold->offsets.start && hold->offsets.start < run.end)
				run.end = hold->offsets.start;
		}
	} while (run.start != from);
	return run;
}

static obstacle add_hold(struct holds *holds, struct slot *slot, const struct mapping *pages)
{
	struct hold *hold = slot ? malloc(sizeof(*hold)) : NULL;

	if (!hold)
		return "the pool has no place for the pages";
	*hold = (struct hold){ .slot = slot, .offsets = offsets_of(pages), .address = pages->addresses.start };
	LIST_INSERT_HEAD(&slot->holds, hold, of_slot);
	LIST_INSERT_HEAD(holds, hold, of_region);
	return NULL;
}

static obstacle why_immovable(const struct mapping *mapping, struct range pages)
{
	uint64_t on_main_stack = getauxval(AT_RANDOM);

	if (mapping->shared)
		return "the pages are in a shared mapping";
	if (mapping->huge)
		return "the pages are hugetlb pages";
	if (mapping->protection != (PROT_READ | PROT_WRITE))
		return "the pages are read-only or executable";
	if (length_of(intersect(mapping->addresses, (struct range){ on_main_stack, on_main_stack + 1 })) || used_by_caller(pages, STACK_MARGIN))
		return "the pages hold a stack, or the calling thread's own variables";
	return length_of(pages) > SLOT_SIZE / 2 ? "the region is too large" : NULL;
}

/* The parts of a region that are not in the pool yet. */
struct newcomers {
	size_t count;
	struct mapping parts[ROCED_MAX_EXTENTS];
};

/* Holds what is in the pool already, whatever the obstacle, and lists the rest. */
static obstacle survey(struct holds *holds, struct range pages, int protection, struct newcomers *new)
{
	obstacle first = NULL;
	uint64_t mapped = 0;
	struct mapping mapping;
	struct maps maps;

	for (maps_open(&maps, pages); maps_next(&maps, &mapping);) {
		struct mapping part = part_at(mapping, pages);
		obstacle found;

		mapped += length_of(part.addresses);
		if (maps_pool(&part) && part.shared) {
			found = add_hold(holds, slot_at(part.offset), &part);
			if (protection & ~part.protection)
				found = "the pages are protected";
		} else if (new->count == ROCED_MAX_EXTENTS) {
			found = "the region spans too many mappings";
		} else {
			found = why_immovable(&mapping, part.addresses);
			new->parts[new->count++] = part;
		}
		first = first ? first : found;
	}
	if (!maps_close(&maps))
		return "/proc/thread-self/maps cannot be read";
	return mapped < length_of(pages) ? "some pages are not mapped" : first;
}

static void drop_newest(struct holds *holds, size_t count)
{
	for (; count > 0; count--) {
		struct hold *hold = LIST_FIRST(holds);

		LIST_REMOVE(hold, of_region);
		LIST_REMOVE(hold, of_slot);
		free_if_unused(hold->slot);
		free(hold);
	}
}

static obstacle move_in(struct holds *holds, struct newcomers *new)
{
	obstacle failure = open_pool();
	struct freeze freeze;

	for (size_t i = 0; !failure && i < new->count; i++) {
		struct slot *slot = new_slot();

		new->parts[i].offset = slot ? slot->offset : 0;
		failure = add_hold(holds, slot, &new->parts[i]);
	}
	if (failure)
		return failure;
	freeze_program(&freeze);
	for (size_t i = 0; i < new->count; i++)
		stays_frozen_for(&freeze, new->parts[i].addresses);
	obstacle refusal = !freeze.failure && has_io_ring() ? "the program uses AIO or io_uring" : freeze.failure;

	failure = refusal;
	for (size_t i = 0; !failure && i < new->count; i++)
		if (!move_to_hole(new->parts[i], pool))
			failure = "the kernel has no memory or mappings to spare";
	thaw_program(&freeze);
	if (refusal)
		drop_newest(holds, new->count);
	/* A page counts against the memory limit of whoever touches it first, which must not be the daemon. */
	for (size_t i = 0; !failure && i < new->count; i++)
		if (syscall(SYS_madvise, new->parts[i].addresses.start, length_of(new->parts[i].addresses), MADV_POPULATE_READ))
			failure = "the kernel has no memory to spare";
	return failure;
}

/* Brings pages into the pool, unless there is an obstacle to moving them. Those that are there are held even after a failure. */
obstacle pool_hold(struct holds *holds, struct range pages, int protection, obstacle to_moving)
{
	struct newcomers new = { 0 };

	if (pool < 0 && to_moving)
		return to_moving;
	obstacle failure = survey(holds, pages, protection, &new);

	if (failure || !new.count)
		return failure;
	return to_moving ? to_moving : move_in(holds, &new);
}

obstacle pool_describe(const struct holds *holds, struct roced_register_pooled *request)
{
	const struct hold *hold, *other;

	LIST_FOREACH(hold, holds, of_region)
		if (++request->count > ROCED_MAX_EXTENTS)
			return "the region spans too many mappings";
	LIST_FOREACH(hold, holds, of_region) {
		size_t earlier = 0;

		LIST_FOREACH(other, holds, of_region)
			earlier += other->address < hold->address;
		request->extents[earlier] = (struct roced_extent){ hold->offsets.start, length_of(hold->offsets) };
	}
	return NULL;
}

/* Makes the mappings of some offsets private, as far as they overlap the addresses. Returns their size, or -1 if one still needs the pool. */
static int64_t move_out_within(struct range addresses, struct slot *slot, struct range offsets, struct freeze *freeze)
{
	int64_t moved = 0;
	struct mapping mapping;
	struct maps maps;

	for (maps_open(&maps, addresses); maps_next(&maps, &mapping);) {
		struct mapping part = part_of_file(mapping, offsets);

		if (!maps_pool(&mapping) || !length_of(part.addresses))
			continue;
		if (stays_frozen_for(freeze, part.addresses) && part.shared && !used_by_caller(part.addresses, STACK_MARGIN)) {
			maps.failed = !move_from_file(part, pool);
		} else {
			slot->mapped_privately = true;
			maps.failed = part.shared && !copy_on_write(part, pool);
			if (!maps.failed)
				punch_hole(pool, offsets_of(&part));
		}
		moved += length_of(intersect(part.addresses, addresses));
	}
	return maps_close(&maps) ? moved : -1;
}

/* Empties a run of offsets. Beyond the part that was held it has pages only if a mapping has grown. */
static void move_out(const struct hold *hold, struct range run, struct freeze *freeze)
{
	uint64_t address = hold->address + (run.start - hold->offsets.start), size = length_of(intersect(run, hold->offsets));
	int64_t moved = move_out_within((struct range){ address, address + size }, hold->slot, run, freeze);

	if (moved >= 0 && (uint64_t)moved < size && move_out_within(ALL_ADDRESSES, hold->slot, run, freeze) >= 0)
		punch_hole(pool, run);
}

void pool_release(struct holds *holds)
{
	struct freeze freeze;
	bool began = false;
	struct hold *hold;

	LIST_FOREACH(hold, holds, of_region) {
		LIST_REMOVE(hold, of_slot);
		for (struct range run = next_unheld(hold->slot, hold->offsets.start); run.start < hold->offsets.end;
		     run = next_unheld(hold->slot, run.end)) {
			if (!began)
				freeze_program(&freeze);
			began = true;
			move_out(hold, run, &freeze);
		}
	}
	if (began)
		thaw_program(&freeze);
	LIST_FOREACH(hold, holds, of_region) {
		/* Two of the holds may be in one slot. */
		struct slot *slot = slot_at(hold->offsets.start);

		if (slot)
			free_if_unused(slot);
	}
	pool_forget(holds);
}

void pool_forget(struct holds *holds)
{
	while (!LIST_EMPTY(holds)) {
		struct hold *hold = LIST_FIRST(holds);

		LIST_REMOVE(hold, of_region);
		free(hold);
	}
}

/* Before a fork, while the daemon is paused. The copy needs no freeze, but one keeps other threads from unmapping meanwhile. */
void pool_make_private(void)
{
	bool copied = true;
	struct freeze freeze;
	struct mapping mapping;
	struct maps maps;

	freeze_program(&freeze);
	for (maps_open(&maps, ALL_ADDRESSES); maps_next(&maps, &mapping);) {
		if (maps_pool(&mapping) && mapping.shared) {
			stays_frozen_for(&freeze, mapping.addresses);
			copied &= copy_on_write(mapping, pool);
		}
	}
	copied &= maps_close(&maps);
	thaw_program(&freeze);
	if (!copied)
		complain("the registered pages cannot be copied for fork, so the child may share them: set ROCED_SHARE_PAGES=0");
}

static bool share_held_parts(struct mapping mapping)
{
	struct slot *slot = slot_at(mapping.offset);

	for (uint64_t at = mapping.offset; slot && at < offsets_of(&mapping).end;) {
		struct range unheld = next_unheld(slot, at);

		if (unheld.start > at && !move_to_file(part_of_file(mapping, (struct range){ at, unheld.start }), pool))
			return false;
		slot->mapped_privately |= unheld.start < offsets_of(&mapping).end;
		at = unheld.end;
	}
	return true;
}

/* After a fork, in the parent, while the daemon is still paused. */
obstacle pool_share_again(void)
{
	struct freeze freeze;
	struct mapping mapping;
	struct maps maps;

	freeze_program(&freeze);
	for (maps_open(&maps, ALL_ADDRESSES); !freeze.failure && maps_next(&maps, &mapping);)
		if (maps_pool(&mapping) && !mapping.shared && stays_frozen_for(&freeze, mapping.addresses))
			maps.failed = !share_held_parts(mapping);
	bool shared = maps_close(&maps);

	thaw_program(&freeze);
	return freeze.failure || shared ? freeze.failure : "the pages could not be shared again";
}

/* After a fork, in the child. */
void pool_disinherit(void)
{
	struct freeze freeze;
	struct mapping mapping;
	struct maps maps;

	freeze_program(&freeze);
	for (maps_open(&maps, ALL_ADDRESSES); maps_next(&maps, &mapping);)
		if (maps_pool(&mapping))
			make_anonymous(mapping);
	maps_close(&maps);
	thaw_program(&freeze);
	tdestroy(slots, free);
	slots = NULL;
	close(pool);
	pool = -1;
}
