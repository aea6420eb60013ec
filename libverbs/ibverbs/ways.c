/* Chooses how the daemon reaches each region, by shared pages or the slower way, and keeps that true over fork. */
#include "sharing.h"

struct placement {
	struct context *context;
	struct range pages;
	struct holds holds; /* a region on the slower way has them too, so that its pages stay where they are */
	atomic_bool shared;
	LIST_ENTRY(placement) siblings;
};

LIST_HEAD(placements, placement);
static struct placements shared_regions, slow_regions;
static pthread_mutex_t regions_lock = PTHREAD_MUTEX_INITIALIZER;
static int holder_cancel_state;

static void lock(void)
{
	int state;

	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &state);
	pthread_mutex_lock(&regions_lock);
	holder_cancel_state = state;
}

static void unlock(void)
{
	int state = holder_cancel_state;

	pthread_mutex_unlock(&regions_lock);
	pthread_setcancelstate(state, NULL);
}

static obstacle why_not_move(struct range pages)
{
	const char *setting = secure_getenv("ROCED_SHARE_PAGES");
	const struct placement *other;

	if (setting && !strcmp(setting, "0"))
		return "ROCED_SHARE_PAGES is 0";
	/* The daemon's writes to that region would race with the move. */
	LIST_FOREACH(other, &slow_regions, siblings)
		if (length_of(intersect(pages, other->pages)))
			return "the pages overlap a region on the slower way";
	return NULL;
}

static obstacle register_shared(struct placement *place, const struct roced_register *request, struct roced_region *reply)
{
	struct context *context = place->context;
	struct roced_register_pooled pooled = { .region = *request };
	int protection = request->access & IBV_ACCESS_LOCAL_WRITE ? PROT_READ | PROT_WRITE : PROT_READ;
	obstacle failure = pool_hold(&place->holds, place->pages, protection, why_not_move(place->pages));

	if (!failure)
		failure = pool_describe(&place->holds, &pooled);
	if (failure)
		return failure;
	if (!context->granted_pool && !session_pass(context, ROCED_CALL_GRANT_POOL, pool_descriptor()))
		context->granted_pool = pool_inode();
	if (context->granted_pool == pool_inode() && !ASK(&context->verbs.context, ROCED_CALL_REGISTER_POOLED, &pooled, reply))
		return NULL;
	pool_release(&place->holds);
	failure = "the daemon refused the pages";
	pool_hold(&place->holds, place->pages, protection, failure);
	return failure;
}

static void explain(struct range pages, obstacle why)
{
	if (secure_getenv("ROCED_DEBUG"))
		complain("the region in %#llx-%#llx takes the slower way: %s", (unsigned long long)pages.start, (unsigned long long)pages.end, why);
}

/*
 * Brings the pages in, as pinning would, so that the engine does not wait for them. It also checks that
 * they may be written.
 */
static bool populate(struct range pages, bool writable)
{
	int advice = writable ? MADV_POPULATE_WRITE : MADV_POPULATE_READ;
	void *first = (void *)(uintptr_t)pages.start;

	if (!length_of(pages) || !syscall(SYS_madvise, first, length_of(pages), advice))
		return true;
	/* Before Linux 5.14 one can learn only whether the pages are mapped. */
	return madvise(first, 0, advice) && !msync(first, length_of(pages), MS_ASYNC);
}

static struct range pages_of(uint64_t address, uint64_t length)
{
	uint64_t mask = getpagesize() - 1;

	return (struct range){ address & ~mask, length ? (address + length + mask) & ~mask : 0 };
}

bool prefetch(const char *address, size_t length, bool writable)
{
	return (uintptr_t)address <= INT64_MAX && populate(pages_of((uintptr_t)address, length), writable);
}

static int register_either_way(struct placement *place, const struct roced_register *request, struct roced_region *reply)
{
	bool on_demand = request->source == ROCED_SOURCE_ON_DEMAND;
	obstacle why = on_demand ? "it is paged on demand" : "it is empty";

	if (on_demand)
		pool_hold(&place->holds, place->pages, PROT_NONE, why);
	else if (request->length)
		why = register_shared(place, request, reply);
	place->shared = !why;
	if (!why)
		return 0;
	if (!on_demand && !populate(place->pages, request->access & IBV_ACCESS_LOCAL_WRITE))
		return EFAULT;
	int error = server_run(place->context->server);

	if (!error)
		error = ASK(&place->context->verbs.context, ROCED_CALL_REGISTER, request, reply);
	if (!error)
		explain(place->pages, why);
	return error;
}

/* Registers the program's memory. After the daemon has closed the region, release_placement must follow. */
int place_region(struct context *context, const struct roced_register *request, struct roced_region *reply, struct placement **made)
{
	uint64_t mask = getpagesize() - 1, end = request->address + request->length;
	struct range pages = pages_of(request->address, request->length);

	/* Now, because a fault may need another thread, which the move stops. */
	if (end > UINT64_MAX - mask || (request->source != ROCED_SOURCE_ON_DEMAND && !populate(pages, false)))
		return EFAULT;
	/* Shared regions need the grant as well: a fork may put them on the slower way. */
	int error = session_grant_memory(context);

	if (error)
		return error;
	struct placement *place = calloc(1, sizeof(*place));

	if (!place)
		return ENOMEM;
	place->context = context;
	place->pages = pages;
	lock();
	error = register_either_way(place, request, reply);
	if (error) {
		pool_release(&place->holds);
		free(place);
	} else {
		LIST_INSERT_HEAD(place->shared ? &shared_regions : &slow_regions, place, siblings);
		*made = place;
	}
	unlock();
	return error;
}

bool is_shared(const struct placement *place)
{
	return place->shared;
}

static void release(struct placement *place)
{
	if (place->siblings.le_prev)
		LIST_REMOVE(place, siblings);
	pool_release(&place->holds);
	free(place);
}

void release_placement(struct placement *place)
{
	lock();
	release(place);
	unlock();
}

static void release_all_in(struct placements *list, const struct context *context)
{
	for (struct placement *place = LIST_FIRST(list), *next; place; place = next) {
		next = LIST_NEXT(place, siblings);
		if (place->context == context)
			release(place);
	}
}

/* For the regions that were left when a session ended. */
void release_placements(const struct context *context)
{
	lock();
	release_all_in(&shared_regions, context);
	release_all_in(&slow_regions, context);
	unlock();
}

static bool holds_pages(const struct placements *list)
{
	const struct placement *place;

	LIST_FOREACH(place, list, siblings)
		if (!LIST_EMPTY(&place->holds))
			return true;
	return false;
}

static void set_memory_state(const struct placements *list, uint32_t state)
{
	const struct placement *place;

	LIST_FOREACH(place, list, siblings) {
		struct context *context = place->context;

		if (context->memory_state != state && !LIST_EMPTY(&place->holds)) {
			context->memory_state = state;
			TELL(&context->verbs.context, ROCED_CALL_SET_MEMORY_STATE, &(struct roced_setting){ .value = state });
		}
	}
}

static void tell_daemons(uint32_t state)
{
	set_memory_state(&shared_regions, state);
	set_memory_state(&slow_regions, state);
}

static bool forking_with_pages;

/* The child writes to the heap before any handler of its own runs, so the pages must be private by then. */
static void before_fork(void)
{
	lock();
	forking_with_pages = holds_pages(&shared_regions) || holds_pages(&slow_regions);
	if (forking_with_pages) {
		tell_daemons(ROCED_MEMORY_PAUSED);
		pool_make_private();
	}
}

static void after_fork_in_parent(void)
{
	int saved = errno;
	obstacle why = forking_with_pages ? pool_share_again() : NULL;

	if (forking_with_pages)
		tell_daemons(why ? ROCED_MEMORY_UNSHARED : ROCED_MEMORY_RUNNING);
	while (why && !LIST_EMPTY(&shared_regions)) {
		struct placement *place = LIST_FIRST(&shared_regions);

		place->shared = false;
		server_run(place->context->server);
		LIST_REMOVE(place, siblings);
		LIST_INSERT_HEAD(&slow_regions, place, siblings);
		explain(place->pages, why);
	}
	unlock();
	errno = saved;
}

static void disown(struct placements *list)
{
	while (!LIST_EMPTY(list)) {
		struct placement *place = LIST_FIRST(list);

		LIST_REMOVE(place, siblings);
		place->siblings.le_prev = NULL;
		pool_forget(&place->holds);
	}
}

static void after_fork_in_child(void)
{
	disown(&shared_regions);
	disown(&slow_regions);
	if (pool_descriptor() >= 0)
		pool_disinherit();
	unlock();
}

__attribute__((constructor)) static void watch_forks(void)
{
	pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
}
