/*
 * What rdma-core keeps for its providers. libmlx5 and libefa bind to all of it when a program loads, and use none of it
 * without their card. Its version is renamed now and then, so each name is exported in every one.
 */
#include "objects.h"

#define EXPORT(definition, versioned) __asm__(".symver " #definition ", " versioned);
#define SINCE_57(definition, name)                      \
	EXPORT(definition, #name "@IBVERBS_PRIVATE_57") \
	EXPORT(definition, #name "@IBVERBS_PRIVATE_59") \
	EXPORT(definition, #name "@IBVERBS_PRIVATE_64") \
	EXPORT(definition, #name "@IBVERBS_PRIVATE_65")
#define PRIVATE(definition, name) EXPORT(definition, #name "@@IBVERBS_PRIVATE_34") SINCE_57(definition, name)
#define COMMAND(name) PRIVATE(provider_refusal, ibv_cmd_##name)

int provider_refusal(void) { return fail(EOPNOTSUPP); }
void *provider_null(void) { return fail_null(EOPNOTSUPP); }
void provider_ignored(void) {}
bool provider_flag;

COMMAND(advise_mr) COMMAND(alloc_dm) COMMAND(alloc_dmah) COMMAND(alloc_mw) COMMAND(alloc_pd) COMMAND(attach_mcast)
COMMAND(close_xrcd) COMMAND(create_ah) COMMAND(create_comp_cntr) COMMAND(create_counters) COMMAND(create_cq)
COMMAND(create_cq_ex) COMMAND(create_cq_ex2) COMMAND(create_flow) COMMAND(create_flow_action_esp) COMMAND(create_qp)
COMMAND(create_qp_ex) COMMAND(create_qp_ex2) COMMAND(create_rwq_ind_table) COMMAND(create_srq) COMMAND(create_srq_ex)
COMMAND(create_wq) COMMAND(dealloc_mw) COMMAND(dealloc_pd) COMMAND(dereg_mr) COMMAND(destroy_ah)
COMMAND(destroy_comp_cntr) COMMAND(destroy_counters) COMMAND(destroy_cq) COMMAND(destroy_flow)
COMMAND(destroy_flow_action) COMMAND(destroy_qp) COMMAND(destroy_rwq_ind_table) COMMAND(destroy_srq) COMMAND(destroy_wq)
COMMAND(detach_mcast) COMMAND(export_dmabuf_fd) COMMAND(free_dm) COMMAND(free_dmah) COMMAND(get_context)
COMMAND(inc_comp_cntr) COMMAND(inc_err_comp_cntr) COMMAND(modify_cq) COMMAND(modify_flow_action_esp) COMMAND(modify_qp)
COMMAND(modify_qp_ex) COMMAND(modify_srq) COMMAND(modify_wq) COMMAND(open_qp) COMMAND(open_xrcd) COMMAND(poll_cq)
COMMAND(post_recv) COMMAND(post_send) COMMAND(post_srq_recv) COMMAND(qp_attach_comp_cntr) COMMAND(query_comp_cntr_caps)
COMMAND(query_context) COMMAND(query_device_any) COMMAND(query_mr) COMMAND(query_port) COMMAND(query_port_speed)
COMMAND(query_qp) COMMAND(query_srq) COMMAND(read_comp_cntr) COMMAND(read_counters) COMMAND(read_err_comp_cntr)
COMMAND(reg_dm_mr) COMMAND(reg_dmabuf_mr) COMMAND(reg_mr) COMMAND(reg_mr_ex) COMMAND(req_notify_cq) COMMAND(rereg_mr)
COMMAND(resize_cq) COMMAND(set_comp_cntr) COMMAND(set_err_comp_cntr)

PRIVATE(provider_refusal, __ioctl_final_num_attrs)
PRIVATE(provider_refusal, __verbs_log)
PRIVATE(provider_refusal, execute_ioctl)
PRIVATE(provider_refusal, ibv_dmabuf_heap_destroy)
PRIVATE(provider_refusal, ibv_dmabuf_heap_free)
PRIVATE(provider_refusal, ibv_read_ibdev_sysfs_file)
PRIVATE(provider_refusal, verbs_init_cq)
PRIVATE(provider_refusal, verbs_set_ops)
PRIVATE(provider_refusal, verbs_uninit_context)
PRIVATE(provider_null, _verbs_init_and_alloc_context)
PRIVATE(provider_null, ibv_dmabuf_heap_alloc)
PRIVATE(provider_null, ibv_dmabuf_heap_cc_shared_init)
PRIVATE(provider_null, verbs_open_device)
PRIVATE(provider_flag, verbs_allow_disassociate_destroy)

EXPORT(provider_ignored, "verbs_register_driver_34@@IBVERBS_PRIVATE_34")
EXPORT(provider_ignored, "verbs_register_driver_57@@IBVERBS_PRIVATE_57")
EXPORT(provider_ignored, "verbs_register_driver_59@@IBVERBS_PRIVATE_59")
EXPORT(provider_ignored, "verbs_register_driver_64@@IBVERBS_PRIVATE_64")
EXPORT(provider_ignored, "verbs_register_driver_65@@IBVERBS_PRIVATE_65")

/* These convert the kernel's structures, which no program on roced meets. */
EXPORT(provider_ignored, "ibv_copy_path_rec_from_kern@@IBVERBS_1.0")
EXPORT(provider_ignored, "ibv_copy_path_rec_to_kern@@IBVERBS_1.0")
EXPORT(provider_ignored, "ibv_copy_qp_attr_from_kern@@IBVERBS_1.0")
EXPORT(provider_ignored, "ibv_copy_ah_attr_from_kern@@IBVERBS_1.1")

/* Programs call the last two, private though they are. */

int ibv_query_gid_type(struct ibv_context *context, uint8_t port, unsigned index, int *type);

int query_gid_type(struct ibv_context *context, uint8_t port, unsigned index, int *type)
{
	return ibv_query_gid_type(context, port, index, type);
}
SINCE_57(query_gid_type, ibv_query_gid_type)

const char *wr_opcode_str(enum ibv_wr_opcode opcode)
{
	static const char *const names[] = {
		"rdma-write", "rdma-write-with-imm", "send", "send-with-imm", "rdma-read", "atomic-cmp-and-swp",
		"atomic-fetch-and-add", "local-inv", "bind-mw", "send-with-inv", "tso", "driver1", [14] = "flush", "atomic-write",
	};

	return opcode < sizeof(names) / sizeof(*names) && names[opcode] ? names[opcode] : "unknown";
}
PRIVATE(wr_opcode_str, ibv_wr_opcode_str)
