/* A context's session with the daemon: calls, shared rings, and what fork does to them. */
#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "objects.h"

#define MAX_FILES 2
#define MAX_REASON 512

struct exchange {
	uint16_t call;
	const void *request;
	size_t request_size;
	const int *passed;
	unsigned passed_count;
	void *reply;
	size_t reply_size;
	int files[MAX_FILES];
	unsigned expected, arrived;
	char reason[MAX_REASON];
};

union control {
	char bytes[CMSG_SPACE(MAX_FILES * sizeof(int))];
	struct cmsghdr header;
};

/* A request is shorter than any socket's buffer, and the only one in it, so it goes whole or not at all. */
static void send_request(int fd, const struct exchange *x)
{
	struct roced_header header = { ROCED_MARK, ROCED_VERSION, x->call, x->request_size };
	struct iovec parts[] = { { &header, sizeof(header) }, { (void *)x->request, x->request_size } };
	struct msghdr message = { .msg_iov = parts, .msg_iovlen = 2 };
	union control control = { 0 };

	if (x->passed) {
		size_t size = (x->passed_count ?: 1) * sizeof(int);

		control.header = (struct cmsghdr){ .cmsg_len = CMSG_LEN(size), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS };
		memcpy(CMSG_DATA(&control.header), x->passed, size);
		message.msg_control = &control;
		message.msg_controllen = CMSG_SPACE(size);
	}
	/* A daemon that refuses a session closes early, and its reply says why. */
	if (TEMP_FAILURE_RETRY(sendmsg(fd, &message, MSG_NOSIGNAL)) < 0)
		shutdown(fd, SHUT_WR);
}

static bool receive_all(int fd, void *into, size_t size, struct exchange *x)
{
	for (struct iovec rest = { into, size }; rest.iov_len > 0;) {
		union control control;
		struct msghdr message = { .msg_iov = &rest, .msg_iovlen = 1, .msg_control = &control, .msg_controllen = sizeof(control) };
		ssize_t n = TEMP_FAILURE_RETRY(recvmsg(fd, &message, MSG_CMSG_CLOEXEC));

		if (n <= 0)
			return false;
		if (CMSG_FIRSTHDR(&message) && control.header.cmsg_type == SCM_RIGHTS) {
			x->arrived = (control.header.cmsg_len - CMSG_LEN(0)) / sizeof(int);
			memcpy(x->files, CMSG_DATA(&control.header), x->arrived * sizeof(int));
		}
		rest = (struct iovec){ (char *)rest.iov_base + n, rest.iov_len - n };
	}
	return true;
}

/* Returns the daemon's errno, or -1 if the stream can no longer be followed. */
static int receive_reply(int fd, struct exchange *x)
{
	struct roced_header header;

	if (!receive_all(fd, &header, sizeof(header), x) || header.mark != ROCED_MARK)
		return -1;
	if (!header.code)
		return header.length == x->reply_size && receive_all(fd, x->reply, x->reply_size, x) ? 0 : -1;
	for (size_t left = header.length, part; left > 0; left -= part) {
		part = left < MAX_REASON ? left : MAX_REASON - 1;
		if (!receive_all(fd, x->reason, part, x))
			return -1;
		x->reason[part] = 0;
	}
	return header.code;
}

static int exchange(struct context *context, struct exchange *x)
{
	int fd = context->verbs.context.cmd_fd, error, cancel_state;

	if (context->gone)
		return fail(EIO);
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	pthread_mutex_lock(&context->calling);
	send_request(fd, x);
	if ((error = receive_reply(fd, x)) < 0) {
		context->gone = true;
		shutdown(fd, SHUT_RDWR);
		error = EIO;
	}
	pthread_mutex_unlock(&context->calling);
	if (!error && x->arrived != x->expected)
		error = EMFILE;
	for (unsigned i = 0; error && i < x->arrived; i++)
		close(x->files[i]);
	if (*x->reason && (x->call == ROCED_CALL_HELLO || secure_getenv("ROCED_DEBUG")))
		complain("%s", x->reason);
	pthread_setcancelstate(cancel_state, NULL);
	return error ? fail(error) : 0;
}

int roced_call(struct ibv_context *context, uint16_t call, const void *request, size_t request_size, void *reply,
	       size_t reply_size, int *fd)
{
	struct exchange x = {
		.call = call, .request = request, .request_size = request_size,
		.reply = reply, .reply_size = reply_size, .expected = fd != NULL,
	};
	int error = exchange(context_of(context), &x);

	if (!error && fd)
		*fd = x.files[0];
	return error;
}

/* Makes a call whose request is a descriptor. */
int session_pass(struct context *context, uint16_t call, int fd)
{
	return exchange(context, &(struct exchange){ .call = call, .passed = &fd });
}

/* The lookup's reply comes on a socket of its own, so that other threads' calls go on meanwhile. */
int resolve(struct ibv_context *context, const struct roced_address *address, struct roced_hop *hop)
{
	struct exchange x = { .reply = hop, .reply_size = sizeof(*hop) };
	int fd, cancel_state;

	if (roced_call(context, ROCED_CALL_RESOLVE, address, sizeof(*address), NULL, 0, &fd))
		return errno;
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	int error = receive_reply(fd, &x);

	close(fd);
	if (*x.reason && secure_getenv("ROCED_DEBUG"))
		complain("%s", x.reason);
	pthread_setcancelstate(cancel_state, NULL);
	return error ? fail(error < 0 ? EIO : error) : 0;
}

/* Makes a call that needs a neighbour's address, and waits for that if the daemon lacks it. */
int call_towards(struct ibv_context *context, const struct roced_address *address, uint16_t call,
		 const void *request, size_t request_size, void *reply, size_t reply_size)
{
	for (struct roced_hop hop;;) {
		int error = roced_call(context, call, request, request_size, reply, reply_size, NULL);

		if (error != EINPROGRESS)
			return error;
		if (resolve(context, address, &hop))
			return errno;
	}
}

/* An object whose daemon has gone counts as closed, so that a program can clean up. */
int close_object(struct ibv_context *context, uint32_t kind, uint32_t number)
{
	struct roced_object name = { kind, number };
	int error = TELL(context, ROCED_CALL_CLOSE, &name);

	return error == EIO || error == ENODEV ? 0 : error;
}

int close_and_free(struct ibv_context *context, uint32_t kind, uint32_t number, void *object)
{
	int error = close_object(context, kind, number);

	if (!error)
		free(object);
	return error;
}

/* Opens mem and maps. Those of a thread that has exited cannot be opened, or are empty. */
static bool open_memory(const char *mem, const char *maps, int fds[2])
{
	char byte;

	fds[0] = open(mem, O_RDWR | O_CLOEXEC);
	if (fds[0] < 0)
		return false;
	fds[1] = open(maps, O_RDONLY | O_CLOEXEC);
	if (fds[1] >= 0 && pread(fds[1], &byte, 1, 0) == 1)
		return true;
	close(fds[0]);
	if (fds[1] >= 0)
		close(fds[1]);
	return false;
}

static int grant_memory(struct context *context)
{
	if (context->distrusted_user != -1) {
		complain("the daemon belongs to user %u, who could read and write all of this program's memory: "
			 "set ROCED_TRUST_UID=%u to allow that", context->distrusted_user, context->distrusted_user);
		return EPERM;
	}
	int fds[2];
	struct exchange x = { .call = ROCED_CALL_GRANT_MEMORY, .passed = fds, .passed_count = 2 };
	struct server *server = NULL;

	if (!open_memory("/proc/self/mem", "/proc/self/maps", fds) && !open_memory("/proc/thread-self/mem", "/proc/thread-self/maps", fds)) {
		server = server_open(&fds[0]);
		x.passed_count = 1;
		if (!server)
			return errno;
	}
	int error = exchange(context, &x);

	for (unsigned i = 0; i < x.passed_count; i++)
		close(fds[i]);
	if (error)
		server_close(server, false);
	else
		context->server = server;
	return error;
}

int session_grant_memory(struct context *context)
{
	int error = 0;

	if (context->gone)
		return EIO;
	pthread_mutex_lock(&context->verbs.context.mutex);
	if (!context->memory_granted)
		context->memory_granted = !(error = grant_memory(context));
	pthread_mutex_unlock(&context->verbs.context.mutex);
	return error;
}

bool session_ended(struct context *context)
{
	struct pollfd socket = { .fd = context->verbs.context.cmd_fd, .events = POLLRDHUP };

	if (!context->gone && poll(&socket, 1, 0) > 0)
		context->gone = true;
	return context->gone;
}

static LIST_HEAD(, context) contexts;
static pthread_mutex_t contexts_lock = PTHREAD_MUTEX_INITIALIZER;

static void lock_contexts(void)
{
	pthread_mutex_lock(&contexts_lock);
}

static void unlock_contexts(void)
{
	pthread_mutex_unlock(&contexts_lock);
}

static void close_descriptors(struct context *context)
{
	struct ibv_context *verbs = &context->verbs.context;

	close(verbs->cmd_fd);
	close(verbs->async_fd);
	close(context->ring_fd);
	verbs->cmd_fd = verbs->async_fd = context->events.fd = context->ring_fd = -1;
}

/* A child that kept the socket would keep a dead parent's queue pairs, and could destroy a live one's. */
static void disinherit(void)
{
	struct context *context;

	LIST_FOREACH(context, &contexts, siblings) {
		context->gone = context->inherited = true;
		context->events_lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
		close_descriptors(context);
		server_close(context->server, true);
		context->server = NULL;
	}
	unlock_contexts();
}

__attribute__((constructor)) static void watch_forks(void)
{
	pthread_atfork(lock_contexts, unlock_contexts, disinherit);
}

static int greet(struct context *context)
{
	struct roced_hello hello = { .payloads = true };
	struct exchange x = {
		.call = ROCED_CALL_HELLO, .request = &hello, .request_size = sizeof(hello),
		.reply = &context->welcome, .reply_size = sizeof(context->welcome), .expected = 2,
	};
	int error = exchange(context, &x);

	if (error == EIO)
		complain("the daemon takes no session now: it is busy, or older than this library");
	if (error)
		return error;
	context->ring_fd = x.files[0];
	context->verbs.context.async_fd = context->events.fd = x.files[1];
	context->doorbell = map_ring_memory(context, context->welcome.doorbell, sizeof(*context->doorbell));
	return context->doorbell ? 0 : errno;
}

int session_open(struct context *context)
{
	context->verbs.context.async_fd = context->ring_fd = -1;
	lock_contexts();
	int fd = context->verbs.context.cmd_fd = connect_to_daemon(&context->distrusted_user);
	int error = fd < 0 ? errno : greet(context);

	if (error)
		close_descriptors(context);
	else
		LIST_INSERT_HEAD(&contexts, context, siblings);
	unlock_contexts();
	return error;
}

void session_close(struct context *context)
{
	int fd = context->verbs.context.cmd_fd;
	char byte;

	/* The daemon closes its end once it touches this program's memory no more. */
	if (!shutdown(fd, SHUT_WR))
		while (TEMP_FAILURE_RETRY(read(fd, &byte, 1)) > 0) {}
	release_placements(context);
	lock_contexts();
	LIST_REMOVE(context, siblings);
	server_close(context->server, false);
	free_payloads(context);
	close_descriptors(context);
	unlock_contexts();
	unmap_windows(context);
	munmap(context->doorbell, sizeof(*context->doorbell));
}
