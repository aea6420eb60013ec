/*
 * What a thread does while its polls find nothing. The daemon may need this core to make the completion,
 * so a spinning thread soon offers it to others, and then naps between polls.
 */
#include <sched.h>
#include <sys/param.h>
#include <time.h>

#include "objects.h"

/* In nanoseconds. */
enum {
	SPIN_FOR = 2000,
	YIELD_FOR = 100000,
	NAP = 50000,
	WORKING_GAP = 20000, /* a thread that stays away for longer has other work, and is not held up */
	CHECK_DAEMON_EVERY = 100000000,
};

/* The engine has work for a whole nap. Yielding would only make the scheduler share the core evenly. */
#define LONG_BACKLOG 64

static __thread struct {
	bool progressed;
	uint32_t backlog; /* in the send queue last posted to, less the completions since */
	int64_t spinning_since, left_at, checked_at;
} thread;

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

void note_sends(uint32_t outstanding)
{
	thread.progressed = true;
	thread.backlog = outstanding;
}

void note_completions(uint32_t count)
{
	thread.progressed = true;
	thread.backlog -= MIN(count, thread.backlog);
}

/* Returns EIO if no completion can come any more. */
int note_empty_poll(struct context *context)
{
	int64_t now = read_clock();

	if (thread.progressed)
		thread.checked_at = now;
	if (thread.progressed || now - thread.left_at > WORKING_GAP)
		thread.spinning_since = now;
	thread.progressed = false;
	if (now - thread.checked_at > CHECK_DAEMON_EVERY) {
		thread.checked_at = now;
		session_ended(context);
	}
	if (yields && now - thread.spinning_since > SPIN_FOR) {
		if (now - thread.spinning_since > YIELD_FOR || thread.backlog >= LONG_BACKLOG)
			nanosleep(&(struct timespec){ .tv_nsec = NAP }, NULL);
		else
			sched_yield();
		now = read_clock();
	}
	thread.left_at = now;
	return context->gone ? fail(EIO) : 0;
}
