/*
 * What a thread does while its polls find nothing. The daemon or the peer may need this core to make the completion.
 * So the thread keeps off the daemon's core, offers its own to others, and at last naps until the daemon wakes it.
 * It does so only when its polls have come round to the same queue, however many it sweeps.
 */
#include <linux/futex.h>
#include <sched.h>
#include <sys/param.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "objects.h"

/* In nanoseconds. */
enum {
	SPIN_FOR = 4000,   /* before a yield, which costs about as much if another thread takes the core */
	LONE_YIELD = 2000, /* a yield that takes longer has let another thread run */
	PATIENCE_EARNED = 4000,
	MOST_PATIENCE = 5000000,
	TIME_SLICE = 500000, /* at least */
	YIELD_FOR = 300000, /* after a post or a completion: enough for a message of some MiB */
	YIELD_ON_RETURN = 100000,
	NAP = 50000,
	LONGEST_BACKLOG_NAP = 250000,
	LONGEST_NAP = 5000000,
	WORKING_GAP = 20000, /* a thread that stays away for longer has other work, and is not held up */
	ONE_POLL = 100,
	MOVE_EVERY = 1000000,
	CHECK_DAEMON_EVERY = 100000000,
};

enum {
	CROWD = 2,	   /* napping clients for each core, from which on yields only go round among pollers */
	EXCHANGES = 2,	   /* after which a thread expects its next WRITE to be answered too */
	EXCHANGES_AFTER_SILENCE = 8,
	BYTES_PER_NS = 24, /* faster than the engine sends, so that a backlog outlasts its nap */
};

struct usage {
	int64_t at, ran;
	long sleeps;
};

struct poller {
	/* The sweep, found as in Brent's search for a cycle. */
	const struct cq *first;
	uint32_t polls, longest_sweep;

	bool progressed;
	bool posted;		/* since the last yield, so that it is another thread's turn */
	bool lone_write;	/* is all that the thread has outstanding */
	int exchanges;		/* lone WRITEs in a row that each followed one from a peer */
	uint32_t writes;	/* the doorbell's count at the last of them */
	uint32_t backlog;	/* in the send queue last posted to, less the completions since */
	uint32_t request_bytes; /* of the last request */
	uint32_t alike;		/* posts in a row of that size */
	uint32_t ticket; /* for a nap, or zero */
	/* For how long to go on yielding in vain. Yields that others take earn it; zero says that the core is not shared. */
	int64_t patience;
	struct usage usage;
	int64_t idle_since, nap_from, yielded_at, left_at, moved_at, checked_at;
};

static __thread struct poller thread;
static bool yields = true;

__attribute__((constructor)) static void read_setting(void)
{
	const char *setting = getenv("ROCED_POLL_YIELD");

	yields = !setting || strcmp(setting, "0");
}

static int64_t read_clock(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

static struct usage read_usage(int64_t now)
{
	struct rusage r = { 0 };

	getrusage(RUSAGE_THREAD, &r);
	int64_t ran = (r.ru_utime.tv_sec + r.ru_stime.tv_sec) * INT64_C(1000000000) + (r.ru_utime.tv_usec + r.ru_stime.tv_usec) * INT64_C(1000);

	return (struct usage){ .at = now, .ran = ran, .sleeps = r.ru_nvcsw };
}

/* A thread that was away for a time slice may have spun on memory while its peer waited for the core. */
static void note_return(int64_t now)
{
	if (now - thread.left_at < TIME_SLICE)
		return;
	struct usage before = thread.usage, after = read_usage(now);

	if (after.sleeps <= before.sleeps && after.ran - before.ran < (after.at - before.at) / 4 * 3)
		thread.patience = MOST_PATIENCE;
	thread.usage = after;
}

static void offer_core(int64_t now)
{
	sched_yield();
	thread.posted = false;
	thread.yielded_at = read_clock();
	int64_t took = thread.yielded_at - now;

	thread.patience = took > LONE_YIELD ? MIN(thread.patience + PATIENCE_EARNED, MOST_PATIENCE) : MAX(thread.patience - took, 0);
}

/*
 * Two programs that take turns on one core switch while the daemon works on another. On the daemon's core each
 * switch is time lost. The kernel sees only busy threads, and cannot tell which to keep apart.
 */
static void leave_daemons_core(const struct doorbell *doorbell, int64_t now)
{
	int cpu = sched_getcpu();
	cpu_set_t allowed, others;

	if (cpu < 0 || atomic_load(&doorbell->engine_cpu) != (uint32_t)cpu + 1 || now - thread.moved_at < MOVE_EVERY)
		return;
	thread.moved_at = now;
	if (sched_getaffinity(0, sizeof(allowed), &allowed))
		return;
	others = allowed;
	CPU_CLR(cpu, &others);
	if (CPU_COUNT(&others) && !sched_setaffinity(0, sizeof(others), &others)) {
		sched_setaffinity(0, sizeof(allowed), &allowed);
		thread.usage.sleeps++; /* as the kernel counts a move */
	}
	thread.patience = MAX(thread.patience, PATIENCE_EARNED);
}

/* A completion that came before the ticket was taken is found by the sweep between that and the nap. */
static void nap(struct doorbell *doorbell, uint32_t crowd)
{
	struct timespec longest = { .tv_nsec = MIN(MAX(crowd, 1) * (int64_t)NAP, LONGEST_NAP) };

	if (thread.ticket)
		syscall(SYS_futex, &doorbell->naps, FUTEX_WAIT, thread.ticket, &longest);
	thread.ticket = atomic_fetch_or(&doorbell->naps, 1) | 1;
}

static void give_way(struct doorbell *doorbell, int64_t now)
{
	int64_t backlog_lasts = (int64_t)thread.backlog * thread.request_bytes / BYTES_PER_NS;
	uint32_t crowd = atomic_load(&doorbell->crowd);

	if (crowd >= CROWD || now > thread.nap_from) {
		nap(doorbell, crowd);
	} else if (thread.backlog > 1 && backlog_lasts > NAP) {
		/* No wake-up, which would cost the engine a system call for each completion. */
		nanosleep(&(struct timespec){ .tv_nsec = MIN(backlog_lasts, LONGEST_BACKLOG_NAP) }, NULL);
	} else if ((thread.patience && thread.posted) || now - MAX(thread.idle_since, thread.yielded_at) > SPIN_FOR) {
		leave_daemons_core(doorbell, now);
		offer_core(now);
	}
}

void note_progress(void)
{
	thread.progressed = true;
	thread.first = NULL;
	thread.longest_sweep = thread.ticket = 0;
}

static uint32_t bytes_of(const struct send_entry *entry)
{
	uint32_t bytes = 0;

	if (entry->flags & IBV_SEND_INLINE)
		return entry->count;
	for (unsigned i = 0; i < entry->count && entry->op != IBV_WR_BIND_MW; i++)
		bytes += entry->segments[i].length;
	return bytes;
}

void note_sends(const struct doorbell *doorbell, uint32_t outstanding, const struct send_entry *last)
{
	note_progress();
	thread.posted = true;
	uint32_t bytes = bytes_of(last);

	/* Earlier requests of another size may be short, or done long ago and unsignaled. */
	thread.alike = bytes == thread.request_bytes ? thread.alike + 1 : 1;
	thread.backlog = MIN(outstanding, thread.alike);
	thread.request_bytes = bytes;
	thread.lone_write = outstanding == 1 && last->op == IBV_WR_RDMA_WRITE;
	if (!thread.lone_write)
		return;
	uint32_t writes = atomic_load(&doorbell->writes);

	thread.exchanges = writes == thread.writes ? MIN(thread.exchanges, 0) : MIN(thread.exchanges + 1, EXCHANGES);
	thread.writes = writes;
}

/*
 * A program that exchanges WRITEs spins on its memory for each answer, out of this library's reach, and would keep
 * the core from its peer for a whole time slice. So on a shared core it waits here instead.
 */
static void await_answer(const struct doorbell *doorbell)
{
	int64_t began = read_clock(), now = began;

	note_return(now);
	while (thread.patience && atomic_load(&doorbell->writes) == thread.writes) {
		if (now - began > MOST_PATIENCE) {
			thread.exchanges = -EXCHANGES_AFTER_SILENCE;
			break;
		}
		leave_daemons_core(doorbell, now);
		offer_core(now);
		now = thread.yielded_at;
	}
	thread.left_at = now;
}

void note_completions(const struct cq *cq, uint32_t count)
{
	note_progress();
	thread.backlog -= MIN(count, thread.backlog);
	if (!thread.lone_write || count > 1)
		thread.exchanges = MIN(thread.exchanges, 0);
	if (thread.exchanges == EXCHANGES && yields)
		await_answer(context_of(cq->verbs.context)->doorbell);
	thread.lone_write = false;
}

static bool sweep_ends(const struct cq *cq)
{
	thread.polls++;
	if (cq == thread.first)
		return true;
	if (thread.polls > thread.longest_sweep) {
		thread.first = cq;
		thread.longest_sweep = 2 * thread.longest_sweep + 2;
		thread.polls = 0;
	}
	return false;
}

static void end_sweep(struct context *context)
{
	int64_t now = read_clock();
	bool was_away = now - thread.left_at > WORKING_GAP + (int64_t)thread.polls * ONE_POLL;

	if (thread.progressed)
		thread.checked_at = now;
	if (now - thread.checked_at > CHECK_DAEMON_EVERY) {
		thread.checked_at = now;
		session_ended(context);
	}
	if (thread.progressed || was_away) {
		thread.idle_since = now;
		thread.nap_from = MAX(thread.nap_from, now + (thread.progressed ? YIELD_FOR : YIELD_ON_RETURN));
	}
	if (thread.exchanges == EXCHANGES)
		note_return(now);
	if (yields && !was_away)
		give_way(context->doorbell, now);
	thread.progressed = false;
	thread.polls = 0;
	thread.left_at = read_clock();
}

/* Returns EIO if no completion can come any more. */
int note_empty_poll(const struct cq *cq)
{
	struct context *context = context_of(cq->verbs.context);

	if (sweep_ends(cq))
		end_sweep(context);
	return context->gone ? fail(EIO) : 0;
}
