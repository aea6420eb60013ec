/* The one device, and its contexts. */
#include <fcntl.h>
#include <limits.h>
#include <search.h>
#include <stdio.h>
#include <unistd.h>

#include "objects.h"

static struct {
	struct ibv_device verbs;
	char provider[256]; /* libmlx5 and libefa look here to recognise their own devices */
} device = { .verbs = {
	.node_type = IBV_NODE_CA,
	.transport_type = IBV_TRANSPORT_IB,
	.name = "roced0",
	.dev_name = "uverbs0",
	.dev_path = "/sys/class/infiniband_verbs/uverbs0",
	.ibdev_path = "/sys/class/infiniband/roced0",
} };

struct ibv_device **ibv_get_device_list(int *count)
{
	struct ibv_device **list = calloc(2, sizeof(*list));

	if (list)
		list[0] = &device.verbs;
	if (count)
		*count = list != NULL;
	return list;
}

void ibv_free_device_list(struct ibv_device **list)
{
	free(list);
}

const char *ibv_get_device_name(struct ibv_device *verbs)
{
	return verbs->name;
}

/* The kernel has no index for it, and given one UCX would ask RDMA netlink about another device. */
int ibv_get_device_index(UNUSED struct ibv_device *verbs)
{
	return -1;
}

__be64 ibv_get_device_guid(struct ibv_device *verbs)
{
	struct ibv_context *context = ibv_open_device(verbs);
	struct ibv_device_attr attr = { 0 };

	if (context) {
		ibv_query_device(context, &attr);
		ibv_close_device(context);
	}
	return attr.node_guid;
}

struct ibv_context *ibv_open_device(struct ibv_device *verbs)
{
	struct context *context = calloc(1, sizeof(*context));

	if (!context)
		return NULL;
	/* The header's inline calls answer EOPNOTSUPP for each slot left empty. */
	context->verbs = (struct verbs_context){
		.sz = sizeof(struct verbs_context),
		.query_port = query_port,
		.query_device_ex = query_device_ex,
		.query_rt_values = query_rt_values,
		.advise_mr = advise_mr,
		.create_cq_ex = create_cq_ex,
		.modify_cq = modify_cq,
		.create_qp_ex = create_qp_ex,
		.open_xrcd = open_xrcd,
		.modify_qp_rate_limit = modify_qp_rate_limit,
		.context = {
			.device = verbs,
			.num_comp_vectors = 1,
			.abi_compat = __VERBS_ABI_IS_EXTENDED,
			.ops = {
				.alloc_mw = alloc_mw,
				.bind_mw = bind_mw,
				.dealloc_mw = dealloc_mw,
				.poll_cq = poll_cq,
				.req_notify_cq = req_notify_cq,
				.post_send = post_send,
				.post_recv = post_recv,
				.post_srq_recv = post_srq_recv,
			},
		},
	};
	int error = session_open(context);
	return error ? abandon(context, error) : &context->verbs.context;
}

static void leave_alone(UNUSED void *subject)
{
}

int ibv_close_device(struct ibv_context *verbs)
{
	struct context *context = context_of(verbs);

	session_close(context);
	tdestroy(context->subjects, leave_alone);
	free(context);
	return 0;
}

const char *ibv_get_sysfs_path(void)
{
	return "/sys";
}

int ibv_read_sysfs_file(const char *directory, const char *file, char *into, size_t size)
{
	char path[PATH_MAX];

	if (!size || snprintf(path, sizeof(path), "%s/%s", directory, file) >= (int)sizeof(path))
		return -1;
	int fd = open(path, O_RDONLY | O_CLOEXEC);
	if (fd < 0)
		return -1;
	ssize_t length = read(fd, into, size);
	close(fd);
	if (length > 0 && into[length - 1] == '\n')
		length--;
	if (length < 0 || (size_t)length == size)
		return -1;
	into[length] = 0;
	return length;
}

/* The library's own handlers give a child its snapshot, so fork needs no care. */

int ibv_fork_init(void)
{
	return 0;
}

enum ibv_fork_status ibv_is_fork_initialized(void)
{
	return IBV_FORK_UNNEEDED;
}

int ibv_dontfork_range(UNUSED void *start, UNUSED size_t size)
{
	return 0;
}

int ibv_dofork_range(UNUSED void *start, UNUSED size_t size)
{
	return 0;
}
