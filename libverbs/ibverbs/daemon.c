/* Finds the daemon, and decides whether it may have this program's memory. */
#include <glob.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "objects.h"

#define RUN_DIRECTORY "/run/roced/"

void complain(const char *format, ...)
{
	int saved = errno;
	char text[1024];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	fprintf(stderr, "roced: %s\n", text);
	errno = saved;
}

static int find_socket(struct sockaddr_un *address)
{
	const char *path = secure_getenv("ROCED_SOCKET");
	glob_t found = { 0 };
	int error = 0;

	if ((!path || !*path) && !glob(RUN_DIRECTORY "*/roced.sock", 0, NULL, &found) && found.gl_pathc == 1)
		path = found.gl_pathv[0];
	if (!path || !*path) {
		complain("%zu daemons have a socket under " RUN_DIRECTORY ": use roced run, or set ROCED_SOCKET", found.gl_pathc);
		error = ENODEV;
	} else if (strlen(path) >= sizeof(address->sun_path)) {
		complain("%s is too long a path for a socket", path);
		error = ENAMETOOLONG;
	} else {
		strcpy(address->sun_path, path);
	}
	globfree(&found);
	return error;
}

/* Trusts a daemon of root or of this user, or one that root has let into its run directory. */
static bool trusts(uid_t user, const char *socket_path)
{
	const char *named = secure_getenv("ROCED_TRUST_UID");
	char path[PATH_MAX], number[16];

	snprintf(number, sizeof(number), "%u", user);
	return user == 0 || user == geteuid() || (named && !strcmp(named, number)) ||
	       (realpath(socket_path, path) && !strncmp(path, RUN_DIRECTORY, strlen(RUN_DIRECTORY)));
}

int connect_to_daemon(int *distrusted_user)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	struct ucred daemon;
	socklen_t size = sizeof(daemon);
	int error = find_socket(&address);

	if (error)
		return -fail(error);
	int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
	if (fd < 0)
		return -1;
	if (TEMP_FAILURE_RETRY(connect(fd, (struct sockaddr *)&address, sizeof(address))) ||
	    getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &daemon, &size)) {
		error = errno;
		complain("reach the daemon on %s: %m (%s)", address.sun_path,
			 error == EACCES ? "join the socket's group" : "is it running?");
		close(fd);
		return -fail(error);
	}
	*distrusted_user = trusts(daemon.uid, address.sun_path) ? -1 : (int)daemon.uid;
	return fd;
}
