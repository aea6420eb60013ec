/* Calls what is newer or older than the build's headers, and asks twice for what roced refuses. */
#define _GNU_SOURCE
#include <assert.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <rdma/rsocket.h>
#include <stdio.h>
#include <sys/stat.h>

#define CALL(type, name, version, parameters) ((type(*) parameters)dlvsym(RTLD_DEFAULT, name, version))

static void buffers(struct ibv_pd *pd)
{
	struct ibv_mr *(*register_buffer)(void *, void *, void *, size_t, int) = dlvsym(RTLD_DEFAULT, "ibv_reg_buf_mr", "IBVERBS_1.17");
	void *buffer;
	char *data = CALL(void *, "ibv_alloc_buf", "IBVERBS_1.17", (void *, size_t, void **))(pd, 8192, &buffer);
	struct ibv_mr *mr = register_buffer(pd, buffer, data + 100, 8092, IBV_ACCESS_LOCAL_WRITE);

	assert(mr && mr->addr == data + 100 && mr->length == 8092 && !ibv_dereg_mr(mr));
	assert(!register_buffer(pd, buffer, data + 100, 8093, 0) && errno == EINVAL);
	assert(!register_buffer(pd, buffer, data - 1, 1, 0) && errno == EINVAL);
	CALL(void, "ibv_free_buf", "IBVERBS_1.17", (void *))(buffer);
}

static void old_stat(void)
{
	int (*xstat)(int, const char *, struct stat *) = dlsym(RTLD_DEFAULT, "__xstat");
	int (*fxstatat)(int, int, const char *, struct stat *, int) = dlsym(RTLD_DEFAULT, "__fxstatat64");
	struct stat found;

	assert(!xstat(1, "/sys/class/infiniband/roced0", &found) && S_ISDIR(found.st_mode));
	assert(!fxstatat(1, AT_FDCWD, "/dev/infiniband/uverbs0", &found, 0));
	assert(xstat(1, "/dev/infiniband/uverbs1", &found) && errno == ENOENT);
}

int main(void)
{
	struct ibv_context *context = ibv_open_device(*ibv_get_device_list(NULL));
	struct ibv_pd *pd = ibv_alloc_pd(context);
	int (*port_speed)(void *, uint32_t, uint64_t *) = dlvsym(RTLD_DEFAULT, "ibv_query_port_speed", "IBVERBS_1.16");
	uint64_t speed;

	buffers(pd);
	old_stat();
	assert(!port_speed(context, 1, &speed) && speed == 250 && port_speed(context, 2, &speed) == EINVAL);
	assert(!strcmp(CALL(char *, "ibv_wr_opcode_str", "IBVERBS_PRIVATE_59", (int))(IBV_WR_RDMA_READ), "rdma-read"));
	assert(!strcmp(CALL(char *, "ibv_wr_opcode_str", "IBVERBS_PRIVATE_34", (int))(12), "unknown"));
	assert(ibv_get_device_index(context->device) == -1);
	for (int i = 0; i < 2; i++) {
		assert(!ibv_open_xrcd(context, &(struct ibv_xrcd_init_attr){ 0 }) && errno == EOPNOTSUPP);
		assert(!ibv_create_qp(pd, &(struct ibv_qp_init_attr){ .qp_type = IBV_QPT_XRC_SEND }) && errno == EOPNOTSUPP);
		assert(rsocket(AF_INET, SOCK_STREAM, 0) == -1 && errno == EOPNOTSUPP);
	}
	puts("passed");
	return 0;
}
