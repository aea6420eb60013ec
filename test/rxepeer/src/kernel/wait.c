/* Sleeping, on one futex. */
#include <linux/futex.h>
#include <sys/syscall.h>
#include <time.h>

static u32 wake_ups;
static int sleepers, calls;
static pid_t exiting_thread;

void wake_sleepers(void)
{
	wake_ups++;
	if (sleepers)
		syscall(SYS_futex, &wake_ups, FUTEX_WAKE_PRIVATE, INT_MAX);
}

static int sleep_on_futex(const struct timespec *limit)
{
	u32 seen = wake_ups;

	sleepers++;
	int err = UNLOCKED(syscall(SYS_futex, &wake_ups, FUTEX_WAIT_PRIVATE, seen, limit) ? -errno : 0);

	sleepers--;
	return err;
}

void sleep_once(unsigned long ms)
{
	sleep_on_futex(&(struct timespec){ ms / 1000, ms % 1000 * 1000000 });
}

static void stop_if_exiting(void)
{
	if (!exiting_thread || exiting_thread == gettid())
		return;
	big_unlock();
	for (;;)
		pause();
}

/* A futex with no time limit obeys SA_RESTART, as the system call that it stands for would. */
int sleep_interruptibly(void)
{
	calls--;
	if (exiting_thread)
		wake_sleepers();
	int err = sleep_on_futex(NULL);

	stop_if_exiting();
	calls++;
	return err == -EINTR ? err : 0;
}

void mdelay(unsigned int ms)
{
	UNLOCKED(usleep(ms * 1000));
}

void mutex_lock(struct mutex *mutex)
{
	sleep_until(!mutex->held);
	mutex->held = true;
}

void mutex_unlock(struct mutex *mutex)
{
	mutex->held = false;
	wake_sleepers();
}

void complete(struct completion *c)
{
	c->done = true;
	wake_sleepers();
}

bool wait_for_completion_timeout(struct completion *c, unsigned long timeout)
{
	for (unsigned long now = jiffies, end = now + timeout; !c->done && now < end; now = jiffies)
		sleep_once(end - now);
	return c->done;
}

void begin_call(void)
{
	big_lock();
	stop_if_exiting();
	calls++;
}

void end_call(void)
{
	calls--;
	wake_sleepers();
	big_unlock();
}

void begin_exit(void)
{
	stop_if_exiting();
	exiting_thread = gettid();
	sleep_until(calls == 0);
}
