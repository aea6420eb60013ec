/*
 * Preloaded by roced run. It sends the C library's lookups under /sys/class/infiniband* and
 * /dev/infiniband to the same paths under $ROCED_TREE, which needs no mount and so no rights.
 */
#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <glob.h>
#include <limits.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "live.h"
#include "other_library.h"

/* Small, since this runs on every caller's stack. */
#define MAX_MOVED 512

static bool is_under(const char *path, const char *directory)
{
	size_t length = strlen(directory);

	return !strncmp(path, directory, length) && (path[length] == '/' || !path[length]);
}

/* Volatile, because the headers promise a path where the kernel answers EFAULT to NULL. */
static const char *moved(const char *volatile path, char buffer[MAX_MOVED])
{
	if (!path || !(is_under(path, "/sys/class/infiniband") || is_under(path, "/sys/class/infiniband_verbs") || is_under(path, "/dev/infiniband")))
		return path;
	if (is_under(path, "/sys/class/infiniband_verbs")) /* where the stock library looks for devices */
		report_other_library();
	const char *tree = secure_getenv("ROCED_TREE");
	if (!tree || strlen(tree) + strlen(path) >= MAX_MOVED)
		return path;
	strcpy(stpcpy(buffer, tree), path);
	return buffer;
}

/* A third argument names a macro that the result goes through. */
#define FORWARD(name, arguments, ...)                                       \
	static __typeof__(name) *_Atomic next;                              \
	char buffer[MAX_MOVED];                                             \
	if (!next)                                                          \
		next = (__typeof__(name) *)dlsym(RTLD_NEXT, #name);         \
	path = moved(path, buffer);                                         \
	return __VA_ARGS__(next arguments)

#define LIVE(fd) enliven(path, fd)
#define LIVE_STREAM(stream) enliven_stream(path, stream)

#define WRAP(type, name, parameters, arguments, ...) \
	type name parameters { FORWARD(name, arguments, __VA_ARGS__); }

#define WRAP_OPEN(name, parameters, arguments)                              \
	int name parameters                                                 \
	{                                                                   \
		va_list rest;                                               \
		va_start(rest, flags);                                      \
		mode_t mode = __OPEN_NEEDS_MODE(flags) ? va_arg(rest, mode_t) : 0; \
		va_end(rest);                                               \
		FORWARD(name, arguments, LIVE);                             \
	}

WRAP_OPEN(open, (const char *path, int flags, ...), (path, flags, mode))
WRAP_OPEN(open64, (const char *path, int flags, ...), (path, flags, mode))
WRAP_OPEN(openat, (int at, const char *path, int flags, ...), (at, path, flags, mode))
WRAP_OPEN(openat64, (int at, const char *path, int flags, ...), (at, path, flags, mode))
WRAP(FILE *, fopen, (const char *path, const char *mode), (path, mode), LIVE_STREAM)
WRAP(FILE *, fopen64, (const char *path, const char *mode), (path, mode), LIVE_STREAM)
WRAP(DIR *, opendir, (const char *path), (path))
WRAP(int, scandir,
     (const char *path, struct dirent ***list, int (*keep)(const struct dirent *), int (*order)(const struct dirent **, const struct dirent **)),
     (path, list, keep, order))
WRAP(int, scandir64,
     (const char *path, struct dirent64 ***list, int (*keep)(const struct dirent64 *), int (*order)(const struct dirent64 **, const struct dirent64 **)),
     (path, list, keep, order))
WRAP(int, glob, (const char *path, int flags, int (*failed)(const char *, int), glob_t *found), (path, flags, failed, found))
WRAP(int, glob64, (const char *path, int flags, int (*failed)(const char *, int), glob64_t *found), (path, flags, failed, found))
WRAP(int, stat, (const char *path, struct stat *into), (path, into))
WRAP(int, stat64, (const char *path, struct stat64 *into), (path, into))
WRAP(int, lstat, (const char *path, struct stat *into), (path, into))
WRAP(int, lstat64, (const char *path, struct stat64 *into), (path, into))
WRAP(int, fstatat, (int at, const char *path, struct stat *into, int flags), (at, path, into, flags))
WRAP(int, fstatat64, (int at, const char *path, struct stat64 *into, int flags), (at, path, into, flags))
WRAP(int, statx, (int at, const char *path, int flags, unsigned mask, struct statx *into), (at, path, flags, mask, into))
WRAP(int, access, (const char *path, int mode), (path, mode))
WRAP(int, eaccess, (const char *path, int mode), (path, mode))
WRAP(int, euidaccess, (const char *path, int mode), (path, mode))
WRAP(int, faccessat, (int at, const char *path, int mode, int flags), (at, path, mode, flags))
WRAP(int, chdir, (const char *path), (path))
WRAP(ssize_t, readlink, (const char *path, char *into, size_t size), (path, into, size))
WRAP(ssize_t, readlinkat, (int at, const char *path, char *into, size_t size), (at, path, into, size))
WRAP(char *, realpath, (const char *path, char *into), (path, into))
WRAP(ssize_t, getxattr, (const char *path, const char *name, void *into, size_t size), (path, name, into, size))
WRAP(ssize_t, lgetxattr, (const char *path, const char *name, void *into, size_t size), (path, name, into, size))

/* What _FORTIFY_SOURCE makes of some of those. */
WRAP(int, __open_2, (const char *path, int flags), (path, flags), LIVE)
WRAP(int, __open64_2, (const char *path, int flags), (path, flags), LIVE)
WRAP(int, __openat_2, (int at, const char *path, int flags), (at, path, flags), LIVE)
WRAP(int, __openat64_2, (int at, const char *path, int flags), (at, path, flags), LIVE)
WRAP(char *, __realpath_chk, (const char *path, char *into, size_t room), (path, into, room))
WRAP(ssize_t, __readlink_chk, (const char *path, char *into, size_t size, size_t room), (path, into, size, room))

/* A program built for glibc before 2.33 calls these. On 64-bit Linux the structure has only one version. */
int __xstat(int, const char *path, struct stat *into) { return stat(path, into); }
int __xstat64(int, const char *path, struct stat64 *into) { return stat64(path, into); }
int __lxstat(int, const char *path, struct stat *into) { return lstat(path, into); }
int __lxstat64(int, const char *path, struct stat64 *into) { return lstat64(path, into); }
int __fxstatat(int, int at, const char *path, struct stat *into, int flags) { return fstatat(at, path, into, flags); }
int __fxstatat64(int, int at, const char *path, struct stat64 *into, int flags) { return fstatat64(at, path, into, flags); }
