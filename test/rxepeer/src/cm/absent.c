/* What the connection manager can do without: resource tracking, sysfs, and all that is not RoCE unicast. */
#include "core.h"

void rdma_restrack_new(struct rdma_restrack_entry *entry, enum rdma_restrack_type type) { }
void rdma_restrack_add(struct rdma_restrack_entry *entry) { }
void rdma_restrack_del(struct rdma_restrack_entry *entry) { }
void rdma_restrack_set_name(struct rdma_restrack_entry *entry, const char *caller) { }
void rdma_restrack_parent_name(struct rdma_restrack_entry *entry, const struct rdma_restrack_entry *parent) { }

int ib_port_register_client_groups(struct ib_device *device, u32 port, const struct attribute_group **groups) { return 0; }
void ib_port_unregister_client_groups(struct ib_device *device, u32 port, const struct attribute_group **groups) { }
void ib_sa_register_client(struct ib_sa_client *client) { }
void ib_sa_unregister_client(struct ib_sa_client *client) { }

bool rdma_dev_access_netns(const struct ib_device *device, const struct net *net) { return true; }
struct net_device *rdma_lag_get_ah_roce_slave(struct ib_device *device, struct rdma_ah_attr *attr, gfp_t flags) { return NULL; }
void rdma_lag_put_ah_roce_slave(struct net_device *slave) { }

/* Only InfiniBand, iWARP, multicast and the kernel's own QPs lead to these. */
#define NEVER_CALLED(name) \
	void never_##name(void) __asm__(#name); \
	void never_##name(void) { pr_err(#name " is not part of rxepeer\n"); abort(); }

NEVER_CALLED(ib_get_net_dev_by_params)
NEVER_CALLED(ib_init_ah_from_mcmember)
NEVER_CALLED(ib_modify_qp)
NEVER_CALLED(ib_sa_cancel_query)
NEVER_CALLED(ib_sa_free_multicast)
NEVER_CALLED(ib_sa_get_mcmember_rec)
NEVER_CALLED(ib_sa_join_multicast)
NEVER_CALLED(ib_sa_path_rec_get)
NEVER_CALLED(iw_cm_accept)
NEVER_CALLED(iw_cm_connect)
NEVER_CALLED(iw_cm_disconnect)
NEVER_CALLED(iw_cm_init_qp_attr)
NEVER_CALLED(iw_cm_listen)
NEVER_CALLED(iw_cm_reject)
NEVER_CALLED(iw_create_cm_id)
NEVER_CALLED(iw_destroy_cm_id)
NEVER_CALLED(iwcm_reject_msg)
