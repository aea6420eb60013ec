/*
 * The port's state and counters. In the tree their files are placeholders, marked by the sticky bit. Opening one gives a
 * memory file with the daemon's present value instead. As in sysfs, a read from the start fetches it anew: perftest
 * keeps its counters open.
 */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "live.h"
#include "protocol.h"

#define PORT_DIRECTORY "/sys/class/infiniband/roced0/ports/1/"
#define MEMORY_FILE "roced-port:"

enum { MAX_LINK = 512, MAX_VALUE = 64, TRACKED = 1 << 16 };

/* The descriptors that may be live, so that no other read costs a system call more. A bit outlasts its file. */
static _Atomic uint64_t maybe_live[TRACKED / 64];

/* Returns what follows a marker in the name of a descriptor's file, or NULL. */
static const char *name_after(int fd, const char *marker, char name[MAX_LINK])
{
	char link[32];

	snprintf(link, sizeof(link), "/proc/self/fd/%d", fd);
	ssize_t length = readlink(link, name, MAX_LINK - 1);

	name[length < 0 ? 0 : length] = 0;
	char *found = strstr(name, marker);

	if (!found)
		return NULL;
	*strchrnul(found, ' ') = 0; /* before "(deleted)" */
	return found + strlen(marker);
}

/* Returns the value's length, or -1. */
static ssize_t ask_daemon(const char *name, char value[MAX_VALUE])
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	struct roced_header header = { ROCED_MARK, ROCED_VERSION, ROCED_CALL_PORT_FILE, strlen(name) };
	struct iovec parts[] = { { &header, sizeof(header) }, { (char *)name, header.length } };
	const char *path = secure_getenv("ROCED_SOCKET");

	if (!path || strlen(path) >= sizeof(address.sun_path))
		return -1;
	strcpy(address.sun_path, path);
	int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);

	if (fd < 0)
		return -1;
	bool answered = !TEMP_FAILURE_RETRY(connect(fd, (struct sockaddr *)&address, sizeof(address))) &&
			TEMP_FAILURE_RETRY(sendmsg(fd, &(struct msghdr){ .msg_iov = parts, .msg_iovlen = 2 }, MSG_NOSIGNAL)) > 0 &&
			TEMP_FAILURE_RETRY(recv(fd, &header, sizeof(header), MSG_WAITALL)) == sizeof(header) &&
			header.mark == ROCED_MARK && !header.code && header.length <= MAX_VALUE &&
			TEMP_FAILURE_RETRY(recv(fd, value, header.length, MSG_WAITALL)) == header.length;

	close(fd);
	return answered ? (ssize_t)header.length : -1;
}

static bool fetch(int fd, const char *name)
{
	char value[MAX_VALUE];
	ssize_t length = ask_daemon(name, value);

	if (length < 0)
		errno = ENODEV;
	return length >= 0 && pwrite(fd, value, length, 0) == length && !ftruncate(fd, length);
}

static bool replace(int fd, const char *name)
{
	char label[NAME_MAX];

	snprintf(label, sizeof(label), MEMORY_FILE "%s", name);
	int file = memfd_create(label, MFD_CLOEXEC);

	if (file < 0)
		return false;
	bool replaced = fetch(file, name) && dup3(file, fd, fcntl(fd, F_GETFD) & FD_CLOEXEC ? O_CLOEXEC : 0) >= 0;

	close(file);
	if (replaced && fd < TRACKED)
		maybe_live[fd / 64] |= UINT64_C(1) << fd % 64;
	return replaced;
}

/* Apart from its callers, so that only a live file needs its room on the stack. */
__attribute__((noinline)) static bool replace_placeholder(int fd)
{
	char path[MAX_LINK];
	const char *name = name_after(fd, PORT_DIRECTORY, path);

	return !name || replace(fd, name);
}

static bool make_live(const char *path, int fd)
{
	struct stat status;

	if ((*path == '/' && !strstr(path, "/infiniband/")) || fstat(fd, &status) || !S_ISREG(status.st_mode) || !(status.st_mode & S_ISVTX))
		return true;
	return replace_placeholder(fd);
}

int enliven(const char *path, int fd)
{
	if (fd < 0 || make_live(path, fd))
		return fd;
	close(fd);
	return -1;
}

FILE *enliven_stream(const char *path, FILE *stream)
{
	if (!stream || make_live(path, fileno(stream)))
		return stream;
	fclose(stream);
	return NULL;
}

__attribute__((noinline)) static bool fetch_again(int fd)
{
	char path[MAX_LINK];
	const char *name = name_after(fd, "/memfd:" MEMORY_FILE, path);

	if (!name)
		maybe_live[fd / 64] &= ~(UINT64_C(1) << fd % 64);
	return !name || fetch(fd, name);
}

static bool may_be_live(int fd)
{
	return (unsigned)fd < TRACKED && atomic_load_explicit(&maybe_live[fd / 64], memory_order_relaxed) >> fd % 64 & 1;
}

/* The constructor finds the next definition early, since a signal handler may read and must not call dlsym. */
#define WRAP_READ(name, parameters, arguments, position)                        \
	static ssize_t(*_Atomic next_##name) parameters;                        \
	__attribute__((constructor)) static void find_##name(void)              \
	{                                                                       \
		next_##name = dlsym(RTLD_NEXT, #name);                          \
	}                                                                       \
	ssize_t name parameters                                                 \
	{                                                                       \
		if (!next_##name)                                               \
			find_##name();                                          \
		if (may_be_live(fd) && (position) <= 0 && !fetch_again(fd))     \
			return -1;                                              \
		return next_##name arguments;                                   \
	}

WRAP_READ(read, (int fd, void *into, size_t size), (fd, into, size), lseek(fd, 0, SEEK_CUR))
WRAP_READ(__read_chk, (int fd, void *into, size_t size, size_t room), (fd, into, size, room), lseek(fd, 0, SEEK_CUR))
WRAP_READ(pread, (int fd, void *into, size_t size, off_t at), (fd, into, size, at), at)
WRAP_READ(pread64, (int fd, void *into, size_t size, off64_t at), (fd, into, size, at), at)
