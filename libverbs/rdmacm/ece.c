/* Enhanced connection establishment: vendors' options, which two ends use only if both offer them. roced offers none. */
#include "objects.h"

int rdma_set_local_ece(struct rdma_cm_id *id, struct ibv_ece *ece)
{
	return result(!id || id->qp || !ece || !ece->vendor_id || ece->comp_mask ? EINVAL : 0);
}

int rdma_get_remote_ece(struct rdma_cm_id *id, struct ibv_ece *ece)
{
	if (!id || id->qp || !ece)
		return result(EINVAL);
	*ece = (struct ibv_ece){ 0 };
	return 0;
}

int rdma_reject_ece(struct rdma_cm_id *id, const void *data, uint8_t size)
{
	return rdma_reject(id, data, size);
}
