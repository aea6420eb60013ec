/* The calls that came with rdma-core 59 and later, made of the older ones. */
#include <sys/mman.h>

#include "compat.h"
#include "objects.h"

enum { HAS_IOVA = 1 << 0, HAS_ADDRESS = 1 << 1, HAS_FD = 1 << 2, HAS_FD_OFFSET = 1 << 3, HAS_DMAH = 1 << 4, HAS_BUFFER = 1 << 5 };

/* Programs hold it as the opaque struct ibv_buf. */
struct buffer {
	struct ibv_pd *pd;
	void *address;
	size_t size;
};

/* Laid out as struct ibv_mr_init_attr. An older caller's ends before the buffer. */
struct registration {
	size_t length;
	int access;
	uint64_t mask, iova;
	void *address;
	int fd;
	uint64_t fd_offset;
	void *dmah;
	struct buffer *buffer;
};

static bool holds(const struct buffer *buffer, const struct ibv_pd *pd, const void *address, size_t length)
{
	uintptr_t offset = (uintptr_t)address - (uintptr_t)buffer->address;

	return pd == buffer->pd && offset <= buffer->size && length <= buffer->size - offset;
}

NEWER(struct ibv_mr *, ibv_reg_mr_ex, (struct ibv_pd *pd, const struct registration *r))
{
	if (r->mask & ~(HAS_IOVA | HAS_ADDRESS | HAS_FD_OFFSET | HAS_BUFFER))
		return fail_null(EOPNOTSUPP);
	if (!(r->mask & HAS_ADDRESS) || r->mask & HAS_FD_OFFSET || (r->mask & HAS_BUFFER && !holds(r->buffer, pd, r->address, r->length)))
		return fail_null(EINVAL);
	return ibv_reg_mr_iova2(pd, r->address, r->length, r->mask & HAS_IOVA ? r->iova : (uintptr_t)r->address, r->access);
}

NEWER(void *, ibv_alloc_buf, (struct ibv_pd *pd, size_t size, struct buffer **made))
{
	struct buffer *buffer = malloc(sizeof(*buffer));

	if (!buffer)
		return NULL;
	*buffer = (struct buffer){ pd, mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), size };
	if (buffer->address == MAP_FAILED)
		return abandon(buffer, errno);
	*made = buffer;
	return buffer->address;
}

NEWER(void, ibv_free_buf, (struct buffer *buffer))
{
	munmap(buffer->address, buffer->size);
	free(buffer);
}

NEWER(struct ibv_mr *, ibv_reg_buf_mr, (struct ibv_pd *pd, struct buffer *buffer, void *address, size_t length, int access))
{
	struct registration r = { .length = length, .access = access, .mask = HAS_ADDRESS | HAS_BUFFER, .address = address, .buffer = buffer };

	return newer_ibv_reg_mr_ex(pd, &r);
}

/* ENODATA says that the buffer is ordinary memory. */
NEWER(int, ibv_export_buf_dmabuf_fd, (UNUSED struct buffer *buffer))
{
	return result(ENODATA);
}

/* In units of 100 Mbit/s: the one lane of 25 Gbit/s that ibv_query_port reports. */
NEWER(int, ibv_query_port_speed, (UNUSED struct ibv_context *context, uint32_t port, uint64_t *speed))
{
	if (port != PORT)
		return fail(EINVAL);
	*speed = 250;
	return 0;
}
