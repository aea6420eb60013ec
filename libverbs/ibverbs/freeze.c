/*
 * Keeps the program from touching its memory, so that pages can move. Signals are blocked, and a short-lived process in
 * the same address space stops the other threads as a debugger would. Unlike write protection, that needs no privilege
 * and no signal handler, and fails no system call.
 */
#include <dirent.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <linux/userfaultfd.h>
#include <sched.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/socket.h>
#include <sys/user.h>
#include <sys/wait.h>

#include "sharing.h"

#define MAX_THREADS 4096
/* A thread that waits in the kernel for a stopped one would never stop. */
#define PATIENCE_SECONDS 2
/* The kernel's own errno for a call that starts again unless a handler runs. */
#define ERESTARTNOHAND 514

/* The kernel stores ENDED when the tracer exits, which also lets the threads go. */
enum state { ENDED, STOPPING, DENIED, STOPPED, RELEASED };

/* In a mapping of its own, so never among the pages that move. */
static struct tracer {
	_Atomic uint32_t state;
	pid_t process, caller;
	int tasks; /* the process's directory of threads */
	obstacle failure;
	size_t count;
	pid_t threads[MAX_THREADS];
	_Alignas(16) char stack[64 << 10];
} *tracer;

static void set_state(enum state state)
{
	tracer->state = state;
	syscall(SYS_futex, &tracer->state, FUTEX_WAKE, 1, NULL);
}

/* Returns the old state if the time runs out. */
static enum state await_change(enum state from, const struct timespec *patience)
{
	while (tracer->state == from)
		if (syscall(SYS_futex, &tracer->state, FUTEX_WAIT, from, patience) && errno == ETIMEDOUT)
			break;
	return tracer->state;
}

static bool read_text(int directory, const char *path, char *text, size_t size)
{
	int fd = openat(directory, path, O_RDONLY | O_CLOEXEC);

	if (fd < 0)
		return false;
	ssize_t length = read(fd, text, size - 1);

	close(fd);
	text[length > 0 ? length : 0] = 0;
	return length > 0;
}

static bool read_about(pid_t thread, const char *file, char *text, size_t size)
{
	char path[32];

	snprintf(path, sizeof(path), "%d/%s", thread, file);
	return read_text(tracer->tasks, path, text, size);
}

static bool has_exited(pid_t thread)
{
	char text[128];

	if (!read_about(thread, "stat", text, sizeof(text)))
		return errno == ENOENT || errno == ESRCH;
	const char *name_end = strrchr(text, ')');

	return name_end && (name_end[2] == 'Z' || name_end[2] == 'X');
}

/* A stop would make such a call return early, with the count so far. */
static bool waits_in_transfer(pid_t thread)
{
	char text[160];
	unsigned long third, fourth;
	long call;

	if (!read_about(thread, "syscall", text, sizeof(text)) || sscanf(text, "%ld %*x %*x %lx %lx", &call, &third, &fourth) != 3)
		return false;
	return call == SYS_write || call == SYS_writev || call == SYS_sendto || call == SYS_sendmsg || call == SYS_sendfile ||
	       (call == SYS_recvfrom && fourth & MSG_WAITALL) || (call == SYS_recvmsg && third & MSG_WAITALL);
}

/* Most calls start again by themselves after a stop. epoll_wait and a few more would fail with EINTR. */
static void restart_call(UNUSED pid_t thread)
{
#ifdef __x86_64__
	struct user_regs_struct registers;

	if (syscall(SYS_ptrace, PTRACE_GETREGS, thread, 0, &registers) || (long)registers.rax != -EINTR)
		return;
	switch (registers.orig_rax) {
	case SYS_epoll_wait: case SYS_epoll_pwait: case SYS_epoll_pwait2: case SYS_rt_sigtimedwait: case SYS_semop: case SYS_semtimedop:
	case SYS_io_getevents: case SYS_io_uring_enter: case SYS_accept: case SYS_accept4: case SYS_connect:
	case SYS_read: case SYS_readv: case SYS_recvfrom: case SYS_recvmsg: case SYS_recvmmsg:
	case SYS_write: case SYS_writev: case SYS_sendto: case SYS_sendmsg: case SYS_sendmmsg:
		registers.rax = -ERESTARTNOHAND;
		syscall(SYS_ptrace, PTRACE_SETREGS, thread, 0, &registers);
	}
#endif
}

static bool is_known(pid_t thread)
{
	for (size_t i = 0; i < tracer->count; i++)
		if (tracer->threads[i] == thread)
			return true;
	return thread == tracer->caller;
}

static bool seize(pid_t thread)
{
	return !syscall(SYS_ptrace, PTRACE_SEIZE, thread, 0, 0) || has_exited(thread);
}

static obstacle interrupt(pid_t thread)
{
	if (tracer->count == MAX_THREADS)
		return "the program has too many threads to stop";
	if (waits_in_transfer(thread))
		return "another thread waits in a transfer that a stop would cut short";
	if (!seize(thread)) {
		set_state(DENIED);
		await_change(DENIED, NULL);
		if (!seize(thread))
			return "the other threads cannot be stopped: ptrace is forbidden, or a debugger is attached";
	}
	tracer->threads[tracer->count++] = thread;
	syscall(SYS_ptrace, PTRACE_INTERRUPT, thread, 0, 0);
	return NULL;
}

static obstacle interrupt_new_threads(void)
{
	_Alignas(struct dirent64) char entries[4096];
	long size;

	lseek(tracer->tasks, 0, SEEK_SET);
	while ((size = getdents64(tracer->tasks, entries, sizeof(entries))) > 0) {
		for (long at = 0; at < size; at += ((struct dirent64 *)(entries + at))->d_reclen) {
			pid_t thread = atoi(entries + at + offsetof(struct dirent64, d_name));
			obstacle failure = thread && !is_known(thread) ? interrupt(thread) : NULL;

			if (failure)
				return failure;
		}
	}
	return size ? "the program's threads cannot be listed" : NULL;
}

/* WNOWAIT leaves a signal that the thread was about to take for it to take afterwards. */
static void await_stop(pid_t thread)
{
	siginfo_t info;

	if (!syscall(SYS_waitid, P_PID, thread, &info, WSTOPPED | WEXITED | WNOWAIT | __WALL, NULL))
		restart_call(thread);
}

static int trace(UNUSED void *argument)
{
	size_t stopped;

	if (prctl(PR_SET_PDEATHSIG, SIGKILL) || getppid() != tracer->process)
		return 0;
	/* A thread may start another until it has stopped. */
	do {
		stopped = tracer->count;
		tracer->failure = interrupt_new_threads();
		for (size_t i = stopped; i < tracer->count; i++)
			await_stop(tracer->threads[i]);
	} while (!tracer->failure && tracer->count > stopped);
	if (!tracer->failure) {
		set_state(STOPPED);
		await_change(STOPPED, NULL);
	}
	return 0;
}

static obstacle await_tracer(pid_t pid)
{
	for (;;) {
		switch (await_change(STOPPING, &(struct timespec){ PATIENCE_SECONDS, 0 })) {
		case STOPPED:
			return NULL;
		case DENIED: /* Yama wants the tracer named. That replaces the program's own choice, so it is a last resort. */
			prctl(PR_SET_PTRACER, pid);
			set_state(STOPPING);
			break;
		case ENDED:
			return tracer->failure ? tracer->failure : "the process that stops the other threads was killed";
		default:
			return "another thread did not stop in time";
		}
	}
}

static obstacle stop_threads(struct freeze *freeze)
{
	/* With no exit signal, the program's own wait and SIGCHLD never see it. */
	const int flags = CLONE_VM | CLONE_FS | CLONE_FILES | CLONE_UNTRACED | CLONE_CHILD_CLEARTID;

	if (!tracer) {
		long memory = syscall(SYS_mmap, NULL, sizeof(*tracer), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0L);

		if (memory == -1)
			return "there is no memory to stop the other threads with";
		tracer = (struct tracer *)memory;
	}
	tracer->state = STOPPING;
	tracer->process = getpid();
	tracer->caller = gettid();
	tracer->failure = NULL;
	tracer->count = 0;
	tracer->tasks = open("/proc/self/task", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	freeze->tracer = clone(trace, tracer->stack + sizeof(tracer->stack), flags, NULL, NULL, NULL, &tracer->state);
	obstacle failure = freeze->tracer < 0 ? "no process can be started to stop the other threads" : await_tracer(freeze->tracer);

	if (failure && freeze->tracer > 0)
		kill(freeze->tracer, SIGKILL);
	return failure;
}

static long number_after(const char *status, const char *label)
{
	const char *found = strstr(status, label);

	return found ? atol(found + strlen(label)) : -1;
}

static obstacle stop_program(struct freeze *freeze)
{
	char status[4096];

	if (!read_text(AT_FDCWD, "/proc/thread-self/status", status, sizeof(status)))
		return "/proc/thread-self/status cannot be read";
	if (number_after(status, "\nVmPin:") > 0)
		return "the program has pinned pages, as io_uring's fixed buffers are";
	if (number_after(status, "\nThreads:") == 1)
		return NULL;
	if (number_after(status, "\nPid:") != gettid())
		return "/proc belongs to another PID namespace";
	return stop_threads(freeze);
}

/* Until thaw_program, which follows even a failure, the caller must take no lock: not malloc's, nor stdio's. */
void freeze_program(struct freeze *freeze)
{
	const uint64_t all = UINT64_MAX;

	*freeze = (struct freeze){ 0 };
	syscall(SYS_rt_sigprocmask, SIG_SETMASK, &all, &freeze->signals, sizeof(all));
	freeze->failure = stop_program(freeze);
}

static void release_threads(struct freeze *freeze)
{
	if (freeze->tracer > 0) {
		set_state(RELEASED);
		syscall(SYS_wait4, freeze->tracer, NULL, __WALL, NULL);
	}
	if (freeze->tracer)
		close(tracer->tasks);
	freeze->tracer = 0;
}

/* Pages can have only one userfaultfd, so the kernel refuses a second. */
static bool has_userfaultfd(struct range pages)
{
	struct uffdio_register request = { .range = { pages.start, length_of(pages) }, .mode = UFFDIO_REGISTER_MODE_MISSING };
	int fd = syscall(SYS_userfaultfd, O_CLOEXEC | UFFD_USER_MODE_ONLY);

	if (fd < 0)
		return false;
	bool taken = !ioctl(fd, UFFDIO_API, &(struct uffdio_api){ .api = UFFD_API }) && ioctl(fd, UFFDIO_REGISTER, &request) && errno == EBUSY;

	close(fd);
	return taken;
}

/* Replacing pages may wait for the thread that reads their userfaultfd. Then the freeze fails, and the threads go on. */
bool stays_frozen_for(struct freeze *freeze, struct range pages)
{
	if (!freeze->failure && freeze->tracer && has_userfaultfd(pages)) {
		freeze->failure = "a userfaultfd watches the pages";
		release_threads(freeze);
	}
	return !freeze->failure;
}

void thaw_program(struct freeze *freeze)
{
	release_threads(freeze);
	syscall(SYS_rt_sigprocmask, SIG_SETMASK, &freeze->signals, NULL, sizeof(freeze->signals));
}
