/* What roced leaves out: rsockets. */
#include <rdma/rsocket.h>

#include "compat.h"
#include "objects.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"

#define UNSUPPORTED(declaration) declaration { return result(EOPNOTSUPP); }

UNSUPPORTED(NEWER(int, rdma_resolve_addrinfo, (struct rdma_cm_id *id, const char *node, const char *service, const struct rdma_addrinfo *hints)))
UNSUPPORTED(NEWER(int, rdma_query_addrinfo, (struct rdma_cm_id *id, struct rdma_addrinfo **info)))
UNSUPPORTED(NEWER(int, rdma_write_cm_event, (struct rdma_cm_id *id, enum rdma_cm_event_type event, int status, uint64_t argument)))

int rsocket(int domain, int type, int protocol)
{
	SAY_ONCE("rsockets are not supported: use ordinary sockets, or verbs with rdma_connect");
	return result(EOPNOTSUPP);
}

UNSUPPORTED(NEWER(int, repoll_create, (int flags)))
UNSUPPORTED(NEWER(int, repoll_ctl, (int set, int operation, int fd, void *event)))
UNSUPPORTED(NEWER(int, repoll_wait, (int set, void *events, int count, int timeout)))
UNSUPPORTED(int rbind(int fd, const struct sockaddr *address, socklen_t size))
UNSUPPORTED(int rlisten(int fd, int backlog))
UNSUPPORTED(int raccept(int fd, struct sockaddr *address, socklen_t *size))
UNSUPPORTED(int rconnect(int fd, const struct sockaddr *address, socklen_t size))
UNSUPPORTED(int rshutdown(int fd, int how))
UNSUPPORTED(int rclose(int fd))
UNSUPPORTED(ssize_t rrecv(int fd, void *data, size_t size, int flags))
UNSUPPORTED(ssize_t rrecvfrom(int fd, void *data, size_t size, int flags, struct sockaddr *from, socklen_t *from_size))
UNSUPPORTED(ssize_t rrecvmsg(int fd, struct msghdr *message, int flags))
UNSUPPORTED(ssize_t rsend(int fd, const void *data, size_t size, int flags))
UNSUPPORTED(ssize_t rsendto(int fd, const void *data, size_t size, int flags, const struct sockaddr *to, socklen_t to_size))
UNSUPPORTED(ssize_t rsendmsg(int fd, const struct msghdr *message, int flags))
UNSUPPORTED(ssize_t rread(int fd, void *data, size_t size))
UNSUPPORTED(ssize_t rreadv(int fd, const struct iovec *parts, int count))
UNSUPPORTED(ssize_t rwrite(int fd, const void *data, size_t size))
UNSUPPORTED(ssize_t rwritev(int fd, const struct iovec *parts, int count))
UNSUPPORTED(int rgetpeername(int fd, struct sockaddr *address, socklen_t *size))
UNSUPPORTED(int rgetsockname(int fd, struct sockaddr *address, socklen_t *size))
UNSUPPORTED(int rsetsockopt(int fd, int level, int name, const void *value, socklen_t size))
UNSUPPORTED(int rgetsockopt(int fd, int level, int name, void *value, socklen_t *size))
UNSUPPORTED(int rfcntl(int fd, int command, ...))
UNSUPPORTED(off_t riomap(int fd, void *data, size_t size, int protection, int flags, off_t offset))
UNSUPPORTED(int riounmap(int fd, void *data, size_t size))
UNSUPPORTED(size_t riowrite(int fd, const void *data, size_t size, off_t offset, int flags))

/* These two also take ordinary descriptors, and rping uses them so. */
int rpoll(struct pollfd *fds, nfds_t count, int timeout)
{
	return poll(fds, count, timeout);
}

int rselect(int count, fd_set *readable, fd_set *writable, fd_set *exceptional, struct timeval *timeout)
{
	return select(count, readable, writable, exceptional, timeout);
}
