/* Event channels under polling, threads, fork and the death of a peer or the daemon. */
#include <dirent.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "rig.h"

/* The sanitizer's, which GCC has no header for. */
size_t __sanitizer_get_current_allocated_bytes(void);

enum { PATIENCE = 30000, MOMENT = 50000 };

void descriptors(void)
{
	struct rig rig;
	struct rdma_cm_event *event;

	open_rig(&rig, RDMA_PS_TCP);
	int fd = rig.dialling->fd;
	struct rdma_cm_id *id = resolve(rig.dialling, RDMA_PS_TCP, SERVICE);

	CHECK(!readable(fd, 0) && !fcntl(fd, F_SETFL, O_NONBLOCK));
	FAILS(rdma_get_cm_event(rig.dialling, &event), EAGAIN);
	CHECK(!rdma_resolve_route(id, 1) && !rdma_resolve_route(id, 1));
	for (int i = 0; i < 2; i++)
		CHECK(readable(fd, 0) && expect(rig.dialling, RDMA_CM_EVENT_ROUTE_RESOLVED) == id);
	CHECK(!readable(fd, 0) && !rdma_resolve_route(id, 1) && readable(fd, 0) && !rdma_destroy_id(id) && !readable(fd, 0));

	/* A listener takes its waiting requests with it. */
	CHECK(!fcntl(fd, F_SETFL, 0) && (id = dial(rig.dialling)) && readable(rig.serving->fd, PATIENCE));
	CHECK(!rdma_destroy_id(rig.listener) && !readable(rig.serving->fd, 0));
	expect(rig.dialling, RDMA_CM_EVENT_REJECTED);

	/* A channel takes its IDs. */
	rig.listener = listen_on(rig.serving, RDMA_PS_TCP);
	rdma_destroy_event_channel(rig.serving);
	CHECK(!rdma_destroy_id(listen_on(rig.dialling, RDMA_PS_TCP)) && !rdma_destroy_id(rig.listener));
	rdma_destroy_ep(id);
	rdma_destroy_event_channel(rig.dialling);
}

void migration(void)
{
	struct rig rig;
	struct rdma_event_channel *other = rdma_create_event_channel();

	open_rig(&rig, RDMA_PS_TCP);
	struct rdma_cm_id *active = dial(rig.dialling);

	CHECK(readable(rig.serving->fd, PATIENCE) && !rdma_migrate_id(rig.listener, other) && rig.listener->channel == other);
	CHECK(!readable(rig.serving->fd, 0) && readable(other->fd, 0));
	struct rdma_cm_id *passive = answer(other);

	expect(rig.dialling, RDMA_CM_EVENT_ESTABLISHED);
	CHECK(readable(other->fd, PATIENCE) && !rdma_migrate_id(passive, rig.serving) && !readable(other->fd, 0));
	expect(rig.serving, RDMA_CM_EVENT_ESTABLISHED);
	CHECK(!rdma_migrate_id(active, NULL) && !rdma_disconnect(passive) && !rdma_disconnect(active));
	CHECK(active->event->event == RDMA_CM_EVENT_DISCONNECTED && !rdma_migrate_id(active, other) && !active->event);
	rdma_destroy_ep(active);
	rdma_destroy_ep(passive);
	close_rig(&rig);
	rdma_destroy_event_channel(other);
}

static atomic_int returned;

static void *take_one(void *channel)
{
	expect(channel, RDMA_CM_EVENT_ROUTE_RESOLVED);
	returned++;
	return NULL;
}

static void *destroy(void *id)
{
	CHECK(!rdma_destroy_id(id));
	returned++;
	return NULL;
}

/* Returns once a new thread sleeps in recv, which is where it waits for an event. */
static pthread_t start_waiter(struct rdma_event_channel *channel, int waiting)
{
	pthread_t thread;

	CHECK(!pthread_create(&thread, NULL, take_one, channel));
	for (int found = 0; found < waiting; usleep(1000)) {
		DIR *tasks = opendir("/proc/self/task");
		char path[300];
		long call;

		found = 0;
		for (struct dirent *task; (task = readdir(tasks));) {
			snprintf(path, sizeof(path), "/proc/self/task/%s/syscall", task->d_name);
			FILE *file = fopen(path, "r");

			found += file && fscanf(file, "%ld", &call) == 1 && call == SYS_recvfrom;
			CHECK(!file || !fclose(file));
		}
		closedir(tasks);
	}
	return thread;
}

void waiters(void)
{
	struct rdma_event_channel *channel = rdma_create_event_channel();
	struct rdma_cm_id *id = resolve(channel, RDMA_PS_TCP, SERVICE);
	pthread_t threads[4];

	for (int i = 0; i < 4; i++)
		threads[i] = start_waiter(channel, i + 1);
	CHECK(!pthread_cancel(threads[0]) && !pthread_join(threads[0], NULL));
	for (int i = 1; i < 4; i++)
		CHECK(!rdma_resolve_route(id, 1));
	for (int i = 1; i < 4; i++)
		CHECK(!pthread_join(threads[i], NULL));

	/* An ID outlives its unacknowledged event. */
	CHECK(returned == 3 && !rdma_resolve_route(id, 1));
	struct rdma_cm_event *event = next(channel, RDMA_CM_EVENT_ROUTE_RESOLVED);

	CHECK(!pthread_create(threads, NULL, destroy, id) && !usleep(MOMENT) && returned == 3 && event->id->verbs);
	CHECK(!rdma_ack_cm_event(event) && !pthread_join(threads[0], NULL));

	/* rping destroys the channel on which its other thread still waits. */
	threads[0] = start_waiter(channel, 1);
	rdma_destroy_event_channel(channel);
	CHECK(!usleep(MOMENT) && returned == 4 && !pthread_cancel(threads[0]) && !pthread_join(threads[0], NULL));
}

void forks(void)
{
	struct rig rig;
	int status;

	open_rig(&rig, RDMA_PS_TCP);
	pid_t child = fork();

	if (!child) {
		close_rig(&rig); /* which leaves the parent's alone */
		struct rdma_event_channel *channel = rdma_create_event_channel();

		dial(channel);
		expect(channel, RDMA_CM_EVENT_ESTABLISHED);
		_exit(0);
	}
	struct rdma_cm_id *passive = answer(rig.serving);

	expect(rig.serving, RDMA_CM_EVENT_ESTABLISHED);
	expect(rig.serving, RDMA_CM_EVENT_DISCONNECTED);
	CHECK(waitpid(child, &status, 0) == child && !status);
	rdma_destroy_ep(passive);
	close_rig(&rig);
}

static int count_lines(const char *path)
{
	FILE *file = fopen(path, "r");
	int lines = 0;

	for (int c; (c = getc(file)) != EOF;)
		lines += c == '\n';
	fclose(file);
	return lines;
}

static int count_descriptors(void)
{
	DIR *directory = opendir("/proc/self/fd");
	int count = 0;

	while (readdir(directory))
		count++;
	closedir(directory);
	return count;
}

/* The ends take turns to go first, by disconnecting or by just going. One cycle in nine also moves data. */
static void cycle(struct rig *rig, struct ibv_cq *cq, int i)
{
	shared_cq = i % 9 ? cq : NULL;
	struct rdma_cm_id *active = dial(rig->dialling), *passive = answer(rig->serving);
	struct rdma_cm_id *first = i % 2 ? active : passive, *second = i % 2 ? passive : active;

	expect(rig->dialling, RDMA_CM_EVENT_ESTABLISHED);
	expect(rig->serving, RDMA_CM_EVENT_ESTABLISHED);
	if (!shared_cq)
		transfer(first, second, i);
	if (i % 4 < 2)
		rdma_destroy_ep(first);
	else
		CHECK(!rdma_disconnect(first));
	CHECK(!rdma_disconnect(expect(second->channel, RDMA_CM_EVENT_DISCONNECTED)));
	rdma_destroy_ep(second);
	if (i % 4 >= 2)
		rdma_destroy_ep(expect(first->channel, RDMA_CM_EVENT_DISCONNECTED));
}

/* Stops before and after the cycles, until a line of input, so that its caller can weigh the daemon. */
void cycles(void)
{
	struct rig rig;

	open_rig(&rig, RDMA_PS_TCP);
	struct ibv_context **devices = rdma_get_devices(NULL);
	struct ibv_cq *cq = ibv_create_cq(devices[0], 1, NULL, NULL, 0);

	for (int i = 0; i < repeats / 10; i++)
		cycle(&rig, cq, i);
	CHECK(puts("warm") > 0 && getchar() == '\n');
	int open = count_descriptors(), mappings = count_lines("/proc/self/maps");
	size_t heap = __sanitizer_get_current_allocated_bytes();

	for (int i = 0; i < repeats; i++)
		cycle(&rig, cq, i);
	CHECK(heap == __sanitizer_get_current_allocated_bytes() && open == count_descriptors());
	CHECK(count_lines("/proc/self/maps") < mappings + 20); /* the sanitizer's own come and go */
	CHECK(puts("done") > 0 && getchar() == '\n' && !ibv_destroy_cq(cq));
	rdma_free_devices(devices);
	close_rig(&rig);
}

static void report_the_end(struct rdma_event_channel *channel, struct rdma_cm_id *id)
{
	struct rdma_cm_event *event;

	expect(channel, RDMA_CM_EVENT_ESTABLISHED);
	puts("connected");
	CHECK(!rdma_get_cm_event(channel, &event) && event->id == id && puts(rdma_event_str(event->event)) > 0);
	bool removed = event->event == RDMA_CM_EVENT_DEVICE_REMOVAL;

	CHECK(!rdma_ack_cm_event(event));
	if (removed) {
		FAILS(rdma_get_cm_event(channel, &event), ENODEV);
		CHECK(rdma_disconnect(id));
	}
	rdma_destroy_ep(id);
	rdma_destroy_event_channel(channel);
}

/* These two hold one connection until something ends it, and say what did. */
void serving(void)
{
	struct rdma_event_channel *channel = rdma_create_event_channel();
	struct rdma_cm_id *listener = listen_on(channel, RDMA_PS_TCP);

	puts("listening");
	struct rdma_cm_id *id = answer(channel);

	CHECK(!rdma_destroy_id(listener));
	report_the_end(channel, id);
}

void dialling(void)
{
	struct rdma_event_channel *channel = rdma_create_event_channel();

	report_the_end(channel, dial(channel));
}
