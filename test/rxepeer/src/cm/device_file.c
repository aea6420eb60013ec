/*
 * /dev/infiniband/rdma_cm, for the stock librdmacm. The descriptor is an eventfd that is readable while an
 * event waits, and the calls on it that libc would pass to the kernel go to ucma.c instead.
 */
#include <dlfcn.h>
#include <poll.h>
#include <semaphore.h>
#include <signal.h>
#include <stdarg.h>
#include <sys/eventfd.h>
#include <sys/stat.h>

#include <rdma/rdma_cm.h>

#include "host/host.h"

#define DEVICE_PATH "/dev/infiniband/rdma_cm"
#define MAX_DESCRIPTORS 1024

/* libc's function of that name. */
#define NEXT(name) ({ static typeof(name) *next_; next_ ?: (next_ = dlsym(RTLD_NEXT, #name)); })

struct open_file {
	struct file file;
	struct list_head link;
	struct kref users;
	int fd;
};

static const struct file_operations *operations;
static struct open_file *by_descriptor[MAX_DESCRIPTORS];
static LIST_HEAD(open_files);
static pid_t owner;
static sem_t terminated;

int misc_register(struct miscdevice *device)
{
	operations = device->fops;
	return 0;
}

/* Needs no lock, so that the program's other descriptors never wait for one. */
static struct open_file *find(int fd)
{
	return fd >= 0 && fd < MAX_DESCRIPTORS ? READ_ONCE(by_descriptor[fd]) : NULL;
}

struct fd fdget(int fd)
{
	return (struct fd){ find(fd) ? &find(fd)->file : NULL };
}

void update_readiness(void)
{
	struct open_file *f;

	list_for_each_entry(f, &open_files, link) {
		eventfd_t count;

		if (operations->poll(&f->file, NULL))
			eventfd_write(f->fd, 1);
		else if (poll(&(struct pollfd){ f->fd, POLLIN }, 1, 0) == 1)
			eventfd_read(f->fd, &count);
	}
}

static void release(struct kref *users)
{
	struct open_file *f = container_of(users, struct open_file, users);

	operations->release(NULL, &f->file);
	free(f);
}

/* The kernel closes a dead process's files, and that is what tells its peers. */
static void close_all(void)
{
	if (getpid() != owner)
		return;
	big_lock();
	begin_exit();
	while (!list_empty(&open_files)) {
		struct open_file *f = list_first_entry(&open_files, struct open_file, link);

		list_del(&f->link);
		operations->release(NULL, &f->file);
		f->file.f_op = NULL;
	}
	big_unlock();
}

static void note_termination(int signal)
{
	sem_post(&terminated);
}

static void *terminate(void *unused)
{
	sem_wait(&terminated);
	close_all();
	signal(SIGTERM, SIG_DFL);
	kill(owner, SIGTERM);
	return NULL;
}

static int close_all_at_the_end(void)
{
	struct sigaction old;

	owner = getpid();
	atexit(close_all);
	sigaction(SIGTERM, NULL, &old);
	if (old.sa_handler != SIG_DFL)
		return 0;
	sem_init(&terminated, 0, 0);
	signal(SIGTERM, note_termination);
	return start_thread(terminate, NULL);
}

static int load_modules(void)
{
	static DEFINE_MUTEX(loading);
	static int result = 1;

	mutex_lock(&loading);
	if (result > 0)
		result = load_ib_cm_init() ?: load_cma_init() ?: load_ucma_init() ?: close_all_at_the_end();
	mutex_unlock(&loading);
	return result;
}

static int open_device(void)
{
	struct open_file *f = calloc(1, sizeof(*f));

	if (!f)
		return -ENOMEM;
	f->fd = eventfd(0, EFD_CLOEXEC);
	int err = f->fd < 0 || f->fd >= MAX_DESCRIPTORS ? -EMFILE : load_modules() ?: operations->open(NULL, &f->file);

	if (err) {
		close(f->fd);
		free(f);
		return err;
	}
	f->file.f_op = operations;
	kref_init(&f->users);
	list_add(&f->link, &open_files);
	WRITE_ONCE(by_descriptor[f->fd], f);
	return f->fd;
}

static ssize_t write_device(int fd, const void *command, size_t size)
{
	struct open_file *f = find(fd);

	if (!f || !f->file.f_op)
		return -EBADF;
	f->file.f_flags = fcntl(fd, F_GETFL);
	kref_get(&f->users);
	ssize_t result = operations->write(&f->file, command, size, NULL);

	kref_put(&f->users, release);
	update_readiness();
	return result;
}

static int close_device(int fd)
{
	struct open_file *f = find(fd);

	if (!f || !f->file.f_op)
		return -EBADF;
	WRITE_ONCE(by_descriptor[fd], NULL);
	list_del(&f->link);
	kref_put(&f->users, release);
	return 0;
}

static ssize_t with_errno(ssize_t result)
{
	if (result >= 0)
		return result;
	errno = -result;
	return -1;
}

int open(const char *path, int flags, ...)
{
	va_list arguments;

	if (!strcmp(path, DEVICE_PATH))
		return with_errno(rxe0() ? SYSTEM_CALL(open_device()) : -ENODEV);
	va_start(arguments, flags);
	mode_t mode = flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(arguments, mode_t) : 0;

	va_end(arguments);
	return NEXT(open)(path, flags, mode);
}

int fstat(int fd, struct stat *status)
{
	int result = NEXT(fstat)(fd, status);

	if (!result && find(fd))
		status->st_mode = S_IFCHR | 0666;
	return result;
}

ssize_t write(int fd, const void *data, size_t size)
{
	return find(fd) ? with_errno(SYSTEM_CALL(write_device(fd, data, size))) : NEXT(write)(fd, data, size);
}

int close(int fd)
{
	if (find(fd) && getpid() == owner)
		SYSTEM_CALL(close_device(fd));
	return NEXT(close)(fd);
}

/* No system call shows a listener, so a test waits for this line. */
int __real_rdma_listen(struct rdma_cm_id *id, int backlog);
int __wrap_rdma_listen(struct rdma_cm_id *id, int backlog)
{
	int err = __real_rdma_listen(id, backlog);

	if (!err)
		log_line("listening on CM port %d\n", ntohs(((struct sockaddr_in *)&id->route.addr.src_addr)->sin_port));
	return err;
}
