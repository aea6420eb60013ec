/* What other threads and signal handlers see while pages move. */
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <semaphore.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <sys/time.h>

#include "ways.h"

enum { PAGES = 16, ROUNDS = 100 };

static char *pages;
static atomic_bool done;

static volatile uint64_t *word(size_t page, size_t index)
{
	return (uint64_t *)(pages + page % PAGES * PAGE) + index;
}

static void move_pages(struct rig *rig)
{
	for (int round = 0; round < ROUNDS; round++) {
		CHECK(!ibv_dereg_mr(register_as(SHARED, rig->pd, pages + 100, PAGES * PAGE - 200, ALL_ACCESS)));
		CHECK(!bytes_shared(pages, PAGES * PAGE));
	}
}

static void *store(void *unused)
{
	for (uint64_t count = 0; !done; count++)
		for (size_t page = 0; page < PAGES; page++)
			CHECK((*word(page, 0))++ == count);
	return unused;
}

static void *store_by_system_call(void *unused)
{
	int file = memfd_create("counter", 0);

	for (uint64_t count = 1; !done; count++) {
		CHECK(pwrite(file, &count, 8, 0) == 8);
		for (size_t page = 0; page < PAGES; page++)
			CHECK(*word(page, 1) == count - 1 && pread(file, (void *)word(page, 1), 8, 0) == 8);
	}
	return unused;
}

static void *store_once(void *count)
{
	CHECK((*word(0, 2))++ == (uintptr_t)count);
	return NULL;
}

static void *store_from_new_threads(void *unused)
{
	for (uintptr_t count = 0; !done; count++)
		CHECK(!pthread_join(start_thread(store_once, (void *)count), NULL));
	return unused;
}

void shared_while_threads_write(struct rig *rig)
{
	pages = new_pages(PAGES * PAGE);
	pthread_t threads[] = { start_thread(store, NULL), start_thread(store_by_system_call, NULL), start_thread(store_from_new_threads, NULL) };

	while (!*word(0, 0) || !*word(0, 1) || !*word(0, 2))
		sched_yield();
	move_pages(rig);
	done = true;
	for (size_t i = 0; i < 3; i++)
		CHECK(!pthread_join(threads[i], NULL));
}

/* Threads that start later cannot be stopped, but their pages still become private with nothing lost. */
void unstoppable_threads(struct rig *rig)
{
	struct ibv_mr *regions[PAGES];

	pages = new_pages(PAGES * PAGE);
	for (size_t i = 0; i < PAGES; i++)
		regions[i] = register_as(SHARED, rig->pd, pages + i * PAGE, PAGE, ALL_ACCESS);
	forbid_call(SYS_ptrace, EPERM);
	pthread_t threads[] = { start_thread(store, NULL), start_thread(store_by_system_call, NULL) };

	while (!*word(0, 0) || !*word(0, 1))
		sched_yield();
	for (size_t i = 0; i < PAGES; i++)
		CHECK(!ibv_dereg_mr(regions[i]));
	CHECK(!bytes_shared(pages, PAGES * PAGE) && !bytes_in_pool());
	CHECK(!ibv_dereg_mr(register_as("ptrace is forbidden", rig->pd, pages, PAGE, ALL_ACCESS)));
	done = true;
	CHECK(!pthread_join(threads[0], NULL) && !pthread_join(threads[1], NULL));
	CHECK(!madvise(pages, PAGES * PAGE, MADV_DONTNEED) && all_are(pages, PAGES * PAGE, 0));
}

static int channel[2];
static _Atomic pid_t waiter;

static void *wait_in_epoll(void *unused)
{
	struct epoll_event event = { .events = EPOLLIN };
	int epoll = epoll_create1(0);

	CHECK(!epoll_ctl(epoll, EPOLL_CTL_ADD, channel[0], &event));
	waiter = gettid();
	CHECK(epoll_wait(epoll, &event, 1, -1) == 1);
	return unused;
}

static void *wait_for_semaphore(void *semaphore)
{
	waiter = gettid();
	CHECK(!sem_wait(semaphore));
	return NULL;
}

static void *write_much(void *bytes)
{
	waiter = gettid();
	CHECK(write(channel[1], bytes, 1 << 20) == 1 << 20);
	return NULL;
}

static pthread_t start_waiter(void *(*run)(void *), void *argument)
{
	char path[64], text[128] = "";

	waiter = 0;
	pthread_t thread = start_thread(run, argument);

	while (!waiter)
		sched_yield();
	snprintf(path, sizeof(path), "/proc/self/task/%d/stat", waiter);
	while (!strstr(text, ") S ")) {
		int fd = open(path, O_RDONLY);

		CHECK(read(fd, text, sizeof(text) - 1) > 0 && !close(fd));
	}
	return thread;
}

/* No call fails or returns early. The kernel knows a process-shared semaphore by its page, which changes. */
void shared_while_threads_wait(struct rig *rig)
{
	sem_t *semaphore = (sem_t *)(pages = new_pages(PAGES * PAGE));
	char *much = new_pages(1 << 20), byte;

	CHECK(!pipe(channel) && !sem_init(semaphore, true, 0));
	pthread_t polling = start_waiter(wait_in_epoll, NULL), waiting = start_waiter(wait_for_semaphore, semaphore);

	move_pages(rig);
	struct ibv_mr *mr = register_as(SHARED, rig->pd, pages, PAGE, ALL_ACCESS);

	CHECK(!sem_post(semaphore) && !pthread_join(waiting, NULL) && !ibv_dereg_mr(mr));
	CHECK(write(channel[1], "", 1) == 1 && !pthread_join(polling, NULL) && read(channel[0], &byte, 1) == 1);

	pthread_t writing = start_waiter(write_much, much);

	CHECK(!ibv_dereg_mr(register_as("cut short", rig->pd, pages, PAGE, ALL_ACCESS)));
	for (ssize_t left = 1 << 20; left > 0;)
		left -= read(channel[0], pages, PAGE);
	CHECK(!pthread_join(writing, NULL));
}

static atomic_ulong handled, faults, children;

static void count_signal(int signal)
{
	if (signal == SIGCHLD)
		children++;
	else if (signal == SIGSEGV)
		faults += !mprotect(pages, PAGE, PROT_READ | PROT_WRITE);
	else
		(*word(handled++, 3))++;
}

static void *signal_self(void *sent)
{
	for (; !done; ++*(unsigned long *)sent)
		CHECK(!raise(SIGRTMIN));
	return NULL;
}

static uint64_t counted_in_pages(void)
{
	uint64_t total = 0;

	for (size_t page = 0; page < PAGES; page++)
		total += *word(page, 3);
	return total;
}

void shared_under_signals(struct rig *rig)
{
	const int signals[] = { SIGALRM, SIGRTMIN, SIGSEGV, SIGCHLD };
	unsigned long sent = 0;

	pages = new_pages(PAGES * PAGE);
	for (size_t i = 0; i < 4; i++)
		CHECK(!sigaction(signals[i], &(struct sigaction){ .sa_handler = count_signal, .sa_flags = SA_RESTART }, NULL));
	CHECK(!setitimer(ITIMER_REAL, &(struct itimerval){ { 0, 200 }, { 0, 200 } }, NULL));
	while (handled < 100)
		move_pages(rig);
	CHECK(!setitimer(ITIMER_REAL, &(struct itimerval){ 0 }, NULL) && counted_in_pages() == handled);

	unsigned long before = handled;
	pthread_t thread = start_thread(signal_self, &sent);

	move_pages(rig);
	done = true;
	CHECK(!pthread_join(thread, NULL) && handled == before + sent && counted_in_pages() == handled);
	CHECK(!children && wait(NULL) < 0 && errno == ECHILD);

	/* A guard page faults while it is registered, and afterwards. */
	struct ibv_mr *mr = register_as(SHARED, rig->pd, pages, PAGE, ALL_ACCESS);

	CHECK(!mprotect(pages, PAGE, PROT_READ));
	*word(0, 0) = 1;
	CHECK(faults == 1 && !mprotect(pages, PAGE, PROT_NONE) && !ibv_dereg_mr(mr));
	CHECK(*word(0, 0) == 1 && faults == 2);
}

static void *register_own_stack(void *rig)
{
	static __thread char own[8];
	char bytes[8];
	struct ibv_mr *stack = register_as("a stack", ((struct rig *)rig)->pd, bytes, 8, ALL_ACCESS);
	struct ibv_mr *local = ibv_reg_mr(((struct rig *)rig)->pd, own, 8, ALL_ACCESS);

	write_remotely(rig, bytes, stack->rkey, 1, 8);
	write_remotely(rig, own, local->rkey, 2, 8);
	CHECK(all_are(bytes, 8, 1) && all_are(own, 8, 2) && !ibv_dereg_mr(stack) && !ibv_dereg_mr(local));
	return NULL;
}

static char *_Atomic offered;
static struct ibv_mr *_Atomic registered;

static void *deregister_own_stack(void *unused)
{
	char bytes[8] = "";

	offered = bytes;
	while (!registered)
		sched_yield();
	CHECK(!ibv_dereg_mr(registered) && all_are(bytes, 8, 3) && !bytes_shared(bytes, 8));
	return unused;
}

void shared_stacks_of_threads(struct rig *rig)
{
	CHECK(!pthread_join(start_thread(register_own_stack, rig), NULL));
	pthread_t thread = start_thread(deregister_own_stack, NULL);

	while (!offered)
		sched_yield();
	struct ibv_mr *mr = register_as(SHARED, rig->pd, offered, 8, ALL_ACCESS);

	write_remotely(rig, offered, mr->rkey, 3, 8);
	registered = mr;
	CHECK(!pthread_join(thread, NULL));
}

static int watcher;

static void *read_events(void *unused)
{
	for (struct uffd_msg event; !done;)
		if (read(watcher, &event, sizeof(event)) < 0)
			usleep(100);
	return unused;
}

static void watch(char *page)
{
	CHECK(!ioctl(watcher, UFFDIO_REGISTER, &(struct uffdio_register){ { (uintptr_t)page, PAGE }, UFFDIO_REGISTER_MODE_MISSING, 0 }));
}

/* As under a registration cache's monitor, each change of a mapping waits until another thread has heard of it. */
void shared_and_watched(struct rig *rig)
{
	pages = memset(new_pages(3 * PAGE), 1, 3 * PAGE);
	watcher = syscall(SYS_userfaultfd, O_NONBLOCK | UFFD_USER_MODE_ONLY);
	if (watcher < 0) {
		puts("the machine has no userfaultfd to try");
		return;
	}
	CHECK(!ioctl(watcher, UFFDIO_API, &(struct uffdio_api){ UFFD_API, UFFD_FEATURE_EVENT_UNMAP, 0 }));
	pthread_t thread = start_thread(read_events, NULL);

	watch(pages);
	CHECK(!ibv_dereg_mr(register_as("userfaultfd", rig->pd, pages, PAGE, ALL_ACCESS)));
	for (int forks = 0; forks < 2; forks++) {
		char *page = pages + (1 + forks) * PAGE;
		struct ibv_mr *mr = register_as(SHARED, rig->pd, page, PAGE, ALL_ACCESS);

		watch(page);
		if (forks) {
			pid_t child = fork();

			if (!child)
				_exit(!all_are(page, PAGE, 1));
			await_child(child);
		}
		write_remotely(rig, page, mr->rkey, 2, 8);
		CHECK(!ibv_dereg_mr(mr) && all_are(page, 8, 2) && all_are(page + 8, PAGE - 8, 1) && !bytes_in_pool());
	}
	done = true;
	CHECK(!pthread_join(thread, NULL) && !close(watcher));
}
