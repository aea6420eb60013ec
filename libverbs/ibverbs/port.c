/* Queries about the device, its port and its tables. */
#include <net/if.h>
#include <stdio.h>
#include <sys/param.h>
#include <time.h>

#include "objects.h"

#undef ibv_query_port

enum {
	VENDOR = 0x020000, /* locally administered */
	DEFAULT_PKEY = 0xffff,
	WIDTH_1X = 1,
	SPEED_25_GBIT = 32,
	PHYSICALLY_DISABLED = 3,
	PHYSICALLY_UP = 5,
	SYSFS_ROCE_V2 = 1,
	CLOCK_KHZ = 1000000, /* the device's clock is CLOCK_MONOTONIC, in nanoseconds */
	ODP_UD = IBV_ODP_SUPPORT_SEND | IBV_ODP_SUPPORT_RECV | IBV_ODP_SUPPORT_SRQ_RECV,
	ODP_UC = ODP_UD | IBV_ODP_SUPPORT_WRITE,
	ODP_RC = ODP_UC | IBV_ODP_SUPPORT_READ | IBV_ODP_SUPPORT_ATOMIC,
};

static const union ibv_gid no_gid;

/* The caller's structure may be older and shorter than ours, or newer and longer. */
static void copy_sized(void *to, size_t to_size, const void *from, size_t from_size)
{
	memset(to, 0, to_size);
	memcpy(to, from, MIN(to_size, from_size));
}

int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *attr)
{
	const struct roced_welcome *welcome = &context_of(context)->welcome;
	const uint32_t *limits = welcome->limits;
	struct roced_port port;

	if (query_port_state(context, &port))
		return errno;
	*attr = (struct ibv_device_attr){
		.max_mr_size = INT64_MAX,
		.page_size_cap = ~UINT64_C(0xfff),
		.vendor_id = VENDOR,
		.device_cap_flags = IBV_DEVICE_CURR_QP_STATE_MOD | IBV_DEVICE_PORT_ACTIVE_EVENT | IBV_DEVICE_SYS_IMAGE_GUID |
				    IBV_DEVICE_RC_RNR_NAK_GEN | IBV_DEVICE_MEM_WINDOW | IBV_DEVICE_MEM_WINDOW_TYPE_2B |
				    IBV_DEVICE_MEM_MGT_EXTENSIONS,
		.max_qp = limits[ROCED_KIND_QP],
		.max_qp_wr = ROCED_MAX_DEPTH,
		.max_sge = ROCED_MAX_SEGMENTS,
		.max_sge_rd = ROCED_MAX_SEGMENTS,
		.max_cq = limits[ROCED_KIND_CQ],
		.max_cqe = ROCED_MAX_COMPLETIONS,
		.max_mr = limits[ROCED_KIND_REGION],
		.max_pd = limits[ROCED_KIND_DOMAIN],
		.max_qp_rd_atom = ROCED_MAX_RD_ATOMIC,
		.max_qp_init_rd_atom = ROCED_MAX_RD_ATOMIC,
		.max_res_rd_atom = ROCED_MAX_RD_ATOMIC * limits[ROCED_KIND_QP],
		.atomic_cap = IBV_ATOMIC_HCA,
		.max_mw = limits[ROCED_KIND_WINDOW],
		.max_mcast_grp = welcome->groups,
		.max_mcast_qp_attach = welcome->groups,
		.max_total_mcast_qp_attach = welcome->groups,
		.max_ah = limits[ROCED_KIND_HANDLE],
		.max_srq = limits[ROCED_KIND_SRQ],
		.max_srq_wr = ROCED_MAX_DEPTH,
		.max_srq_sge = ROCED_MAX_SEGMENTS,
		.max_pkeys = 1,
		.local_ca_ack_delay = 15,
		.phys_port_cnt = 1,
	};
	snprintf(attr->fw_ver, sizeof(attr->fw_ver), "%d.0.0", ROCED_VERSION);
	const uint8_t *mac = port.mac, eui64[] = { mac[0] ^ 2, mac[1], mac[2], 0xff, 0xfe, mac[3], mac[4], mac[5] };
	memcpy(&attr->node_guid, eui64, sizeof(eui64));
	attr->sys_image_guid = attr->node_guid;
	return 0;
}

int query_device_ex(struct ibv_context *context, UNUSED const struct ibv_query_device_ex_input *input,
		    struct ibv_device_attr_ex *attr, size_t size)
{
	struct ibv_device_attr_ex ours = {
		.odp_caps = { IBV_ODP_SUPPORT | IBV_ODP_SUPPORT_IMPLICIT, { ODP_RC, ODP_UC, ODP_UD } },
		.completion_timestamp_mask = UINT64_MAX,
		.hca_core_clock = CLOCK_KHZ,
		.cq_mod_caps = { UINT16_MAX, UINT16_MAX },
		.packet_pacing_caps = { 1, UINT32_MAX, 1 << IBV_QPT_RC | 1 << IBV_QPT_UC | 1 << IBV_QPT_UD },
		.phys_port_cnt_ex = 1,
	};

	if (ibv_query_device(context, &ours.orig_attr))
		return errno;
	ours.device_cap_flags_ex = ours.orig_attr.device_cap_flags;
	copy_sized(attr, size, &ours, sizeof(ours));
	return 0;
}

/* As on a ConnectX, all the ticks are in tv_nsec, so a program may read that field alone. */
int query_rt_values(UNUSED struct ibv_context *context, struct ibv_values_ex *values)
{
	struct timespec now;

	if (values->comp_mask & ~IBV_VALUES_MASK_RAW_CLOCK)
		return fail(EINVAL);
	if (values->comp_mask) {
		clock_gettime(CLOCK_MONOTONIC, &now);
		values->raw_clock = (struct timespec){ .tv_nsec = now.tv_sec * 1000000000 + now.tv_nsec };
	}
	return 0;
}

static int query_numbered_port(struct ibv_context *context, uint32_t number, struct roced_port *port)
{
	return number == PORT ? query_port_state(context, port) : fail(EINVAL);
}

int query_port(struct ibv_context *context, uint8_t number, struct ibv_port_attr *attr, size_t size)
{
	struct roced_port port;

	if (query_numbered_port(context, number, &port))
		return errno;
	struct ibv_port_attr ours = {
		.state = port.up ? IBV_PORT_ACTIVE : IBV_PORT_DOWN,
		.max_mtu = IBV_MTU_4096,
		.active_mtu = mtu_code(port.path_mtu),
		.gid_tbl_len = ROCED_MAX_GIDS,
		.port_cap_flags = IBV_PORT_CM_SUP | IBV_PORT_IP_BASED_GIDS,
		.max_msg_sz = ROCED_MAX_MESSAGE,
		.pkey_tbl_len = 1,
		.max_vl_num = 1,
		.active_width = WIDTH_1X,
		.active_speed = SPEED_25_GBIT,
		.phys_state = port.up ? PHYSICALLY_UP : PHYSICALLY_DISABLED,
		.link_layer = IBV_LINK_LAYER_ETHERNET,
		.flags = IBV_QPF_GRH_REQUIRED,
	};
	copy_sized(attr, size, &ours, sizeof(ours));
	return 0;
}

int ibv_query_port(struct ibv_context *context, uint8_t number, struct _compat_ibv_port_attr *attr)
{
	return query_port(context, number, (struct ibv_port_attr *)attr, offsetof(struct ibv_port_attr, port_cap_flags2));
}

static int describe_gid(const struct roced_port *port, uint32_t index, struct ibv_gid_entry *entry)
{
	if (index >= ROCED_MAX_GIDS)
		return EINVAL;
	if (!memcmp(port->gids[index], &no_gid, sizeof(no_gid)))
		return ENODATA;
	*entry = (struct ibv_gid_entry){ .gid_index = index, .port_num = PORT, .gid_type = IBV_GID_TYPE_ROCE_V2 };
	memcpy(&entry->gid, port->gids[index], sizeof(entry->gid));
	entry->ndev_ifindex = if_nametoindex((const char *)port->name);
	return 0;
}

int _ibv_query_gid_ex(struct ibv_context *context, uint32_t number, uint32_t index, struct ibv_gid_entry *entry,
		      uint32_t flags, size_t size)
{
	struct roced_port port;

	if (flags || size < sizeof(*entry))
		return fail(EINVAL);
	if (query_numbered_port(context, number, &port))
		return errno;
	int error = describe_gid(&port, index, entry);
	return error ? fail(error) : 0;
}

ssize_t _ibv_query_gid_table(struct ibv_context *context, struct ibv_gid_entry *entries, size_t most, uint32_t flags, size_t size)
{
	struct roced_port port;
	struct ibv_gid_entry entry;
	size_t count = 0;

	if (flags || size < sizeof(entry))
		return -fail(EINVAL);
	if (query_port_state(context, &port))
		return -errno;
	for (uint32_t i = 0; i < ROCED_MAX_GIDS; i++) {
		if (describe_gid(&port, i, &entry))
			continue;
		if (count == most)
			return -fail(EINVAL);
		copy_sized((char *)entries + size * count++, size, &entry, sizeof(entry));
	}
	return count;
}

int ibv_query_gid(struct ibv_context *context, uint8_t number, int index, union ibv_gid *gid)
{
	struct ibv_gid_entry entry = { 0 };
	int error = ibv_query_gid_ex(context, number, index, &entry, 0);

	*gid = entry.gid;
	return error && error != ENODATA ? -1 : 0;
}

/* Private to rdma-core, whose own tools use it. */
int ibv_query_gid_type(UNUSED struct ibv_context *context, uint8_t number, unsigned index, int *type)
{
	if (number != PORT || index >= ROCED_MAX_GIDS)
		return result(EINVAL);
	*type = SYSFS_ROCE_V2;
	return 0;
}

int ibv_query_pkey(UNUSED struct ibv_context *context, uint8_t number, int index, __be16 *pkey)
{
	if (number != PORT || index != 0)
		return result(EINVAL);
	*pkey = DEFAULT_PKEY;
	return 0;
}

int ibv_get_pkey_index(UNUSED struct ibv_context *context, uint8_t number, __be16 pkey)
{
	return number == PORT && pkey == DEFAULT_PKEY ? 0 : result(ENOENT);
}
