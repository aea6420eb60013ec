/* The one device, and the library's lock. */
#include <poll.h>

#include "objects.h"

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static __thread int cancel_state;
static struct device *latest;

/* Programs cancel the thread that waits for their events, which must not take the lock with it. */
void lock(void)
{
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	pthread_mutex_lock(&mutex);
}

void unlock(void)
{
	pthread_mutex_unlock(&mutex);
	pthread_setcancelstate(cancel_state, NULL);
}

void await_change(void)
{
	pthread_cond_wait(&changed, &mutex);
}

/* Returns false once the monotonic clock has passed the deadline. */
bool await_change_until(const struct timespec *deadline)
{
	return !pthread_cond_clockwait(&changed, &mutex, CLOCK_MONOTONIC, deadline);
}

void announce_change(void)
{
	pthread_cond_broadcast(&changed);
}

static void resume_child(void)
{
	changed = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
	unlock();
}

__attribute__((constructor)) static void watch_forks(void)
{
	pthread_atfork(lock, unlock, resume_child);
}

/* A session ends with its daemon, and a child of fork has none. */
static bool has_ended(const struct device *device)
{
	struct pollfd session = { .fd = device->context->cmd_fd, .events = POLLRDHUP };

	return session.fd < 0 || poll(&session, 1, 0) > 0;
}

static struct device *open_device(void)
{
	struct ibv_device **list = ibv_get_device_list(NULL);
	struct device *device = calloc(1, sizeof(*device));

	if (list && !list[0])
		errno = ENODEV;
	else if (list && device && (device->context = ibv_open_device(list[0])))
		device->pd = ibv_alloc_pd(device->context);
	int error = errno;

	if (list)
		ibv_free_device_list(list);
	if (device && device->pd)
		return device;
	if (device && device->context)
		ibv_close_device(device->context);
	free(device);
	errno = error;
	return NULL;
}

/* A former device stays open, since the program may still hold its context. */
struct device *current_device(void)
{
	lock();
	struct device *device = latest;

	if ((!device || has_ended(device)) && (device = open_device())) {
		device->former = latest;
		latest = device;
	}
	unlock();
	return device;
}

struct ibv_context **rdma_get_devices(int *count)
{
	struct device *device = current_device();
	struct ibv_context **list = device ? calloc(2, sizeof(*list)) : NULL;

	if (list)
		list[0] = device->context;
	if (count)
		*count = list != NULL;
	return list;
}

void rdma_free_devices(struct ibv_context **list)
{
	free(list);
}
