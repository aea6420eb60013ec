/* The exported calls for features that roced lacks. */
#include "objects.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"

struct ibv_context *ibv_import_device(int fd) { return fail_null(EOPNOTSUPP); }
struct ibv_pd *ibv_import_pd(struct ibv_context *context, uint32_t handle) { return fail_null(EOPNOTSUPP); }
struct ibv_mr *ibv_import_mr(struct ibv_pd *pd, uint32_t handle) { return fail_null(EOPNOTSUPP); }
struct ibv_dm *ibv_import_dm(struct ibv_context *context, uint32_t handle) { return fail_null(EOPNOTSUPP); }
void ibv_unimport_pd(struct ibv_pd *pd) {}
void ibv_unimport_mr(struct ibv_mr *mr) {}
void ibv_unimport_dm(struct ibv_dm *dm) {}
int ibv_query_ece(struct ibv_qp *qp, struct ibv_ece *ece) { return fail(EOPNOTSUPP); }
int ibv_set_ece(struct ibv_qp *qp, struct ibv_ece *ece) { return fail(EOPNOTSUPP); }

struct ibv_mr *ibv_reg_dmabuf_mr(struct ibv_pd *pd, uint64_t offset, size_t length, uint64_t start, int fd, int access)
{
	return fail_null(EOPNOTSUPP);
}
