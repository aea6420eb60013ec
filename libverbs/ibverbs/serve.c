/*
 * Serves the daemon's accesses from a thread, for a program that cannot open /proc/self/mem: one that is not dumpable,
 * or has no /proc. To make it dumpable, however briefly, would let every process of its user in.
 */
#include <signal.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <unistd.h>

#include "objects.h"

struct server {
	pthread_t thread;
	bool running;
	int fd;
	struct roced_memory_access request;
	char bytes[ROCED_MAX_MEMORY_ACCESS];
};

/* The kernel makes the copies, so that a bad page is an error and no signal. */
bool write_own_memory(uint64_t address, void *bytes, size_t length)
{
	struct iovec from = { bytes, length }, to = { (void *)(uintptr_t)address, length };

	return process_vm_writev(gettid(), &from, 1, &to, 1, 0) == (ssize_t)length;
}

/* Returns the length of the reply. */
static size_t perform(struct server *server)
{
	const struct roced_memory_access *request = &server->request;
	size_t head = request->length - request->last_word;

	if (request->length > sizeof(server->bytes) || request->last_word > request->length)
		return 0;
	if (request->writes)
		return write_own_memory(request->address, server->bytes, head) &&
		       write_own_memory(request->address + head, server->bytes + head, request->last_word);

	struct iovec to = { server->bytes, request->length }, from = { (void *)(uintptr_t)request->address, request->length };
	ssize_t moved = process_vm_readv(gettid(), &to, 1, &from, 1, 0);

	return moved < 0 ? 0 : moved;
}

static void *serve(void *argument)
{
	struct server *server = argument;
	struct iovec parts[] = { { &server->request, sizeof(server->request) }, { server->bytes, sizeof(server->bytes) } };

	while (TEMP_FAILURE_RETRY(readv(server->fd, parts, 2)) > 0) {
		size_t length = perform(server);

		if (TEMP_FAILURE_RETRY(send(server->fd, server->bytes, length, MSG_NOSIGNAL)) < 0)
			break;
	}
	shutdown(server->fd, SHUT_RDWR);
	return NULL;
}

/* Gives the daemon's end of the socket. */
struct server *server_open(int *fd)
{
	struct server *server = calloc(1, sizeof(*server));
	int ends[2];

	if (!server || socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends))
		return abandon(server, errno);
	server->fd = ends[0];
	*fd = ends[1];
	return server;
}

/* Waits for the first region that needs it, since a second thread keeps such a program from sharing more pages. */
int server_run(struct server *server)
{
	sigset_t all, before;

	if (!server || server->running)
		return 0;
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	int error = pthread_create(&server->thread, NULL, serve, server);

	pthread_sigmask(SIG_SETMASK, &before, NULL);
	server->running = !error;
	if (error) /* so that the daemon's accesses fail, and do not wait */
		shutdown(server->fd, SHUT_RDWR);
	return error;
}

/* A forked child has the socket, and not the thread. */
void server_close(struct server *server, bool inherited)
{
	if (!server)
		return;
	if (server->running && !inherited) {
		shutdown(server->fd, SHUT_RDWR);
		pthread_join(server->thread, NULL);
	}
	close(server->fd);
	free(server);
}
