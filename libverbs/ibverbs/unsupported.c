/* The exported calls for features that roced lacks. */
#include "compat.h"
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

NEWER(void *, ibv_alloc_dmah, (struct ibv_context *context, void *attr)) { return fail_null(EOPNOTSUPP); }
NEWER(int, ibv_dealloc_dmah, (void *dmah)) { return fail(EOPNOTSUPP); }
NEWER(int, ibv_dm_export_dmabuf_fd, (struct ibv_dm *dm)) { return result(EOPNOTSUPP); }

NEWER(int, _ibv_query_comp_cntr_caps, (struct ibv_context *context, void *caps, size_t size)) { return fail(EOPNOTSUPP); }
NEWER(void *, ibv_create_comp_cntr, (struct ibv_context *context, void *attr)) { return fail_null(EOPNOTSUPP); }
NEWER(int, ibv_destroy_comp_cntr, (void *counter)) { return fail(EOPNOTSUPP); }
NEWER(int, ibv_set_comp_cntr, (void *counter, uint64_t value)) { return fail(EOPNOTSUPP); }
NEWER(int, ibv_set_err_comp_cntr, (void *counter, uint64_t value)) { return fail(EOPNOTSUPP); }
NEWER(int, ibv_inc_comp_cntr, (void *counter, uint64_t amount)) { return fail(EOPNOTSUPP); }
NEWER(int, ibv_inc_err_comp_cntr, (void *counter, uint64_t amount)) { return fail(EOPNOTSUPP); }
NEWER(int, ibv_read_comp_cntr, (void *counter, uint64_t *value)) { return fail(EOPNOTSUPP); }
NEWER(int, ibv_read_err_comp_cntr, (void *counter, uint64_t *value)) { return fail(EOPNOTSUPP); }
NEWER(int, ibv_qp_attach_comp_cntr, (struct ibv_qp *qp, void *counter, void *attr)) { return fail(EOPNOTSUPP); }

void *refuse_xrc(void)
{
	SAY_ONCE(NO_XRC);
	return fail_null(EOPNOTSUPP);
}

struct ibv_xrcd *open_xrcd(struct ibv_context *context, struct ibv_xrcd_init_attr *attr) { return refuse_xrc(); }
