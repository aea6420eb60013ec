/* Names and numbers for libibverbs' enumerations. */
#include "objects.h"

#define COUNT(table) (sizeof(table) / sizeof(*(table)))
#define NAME(table, index) ((size_t)(index) < COUNT(table) && (table)[index] ? (table)[index] : "unknown")

const char *ibv_node_type_str(enum ibv_node_type type)
{
	static const char *const names[] = {
		[IBV_NODE_CA] = "InfiniBand channel adapter",
		[IBV_NODE_SWITCH] = "InfiniBand switch",
		[IBV_NODE_ROUTER] = "InfiniBand router",
		[IBV_NODE_RNIC] = "iWARP NIC",
		[IBV_NODE_USNIC] = "usNIC",
		[IBV_NODE_USNIC_UDP] = "usNIC UDP",
		[IBV_NODE_UNSPECIFIED] = "unspecified",
	};

	return NAME(names, type);
}

const char *ibv_port_state_str(enum ibv_port_state state)
{
	static const char *const names[] = {
		[IBV_PORT_NOP] = "no state change (NOP)",
		[IBV_PORT_DOWN] = "down",
		[IBV_PORT_INIT] = "init",
		[IBV_PORT_ARMED] = "armed",
		[IBV_PORT_ACTIVE] = "active",
		[IBV_PORT_ACTIVE_DEFER] = "active defer",
	};

	return NAME(names, state);
}

const char *ibv_event_type_str(enum ibv_event_type type)
{
	static const char *const names[] = {
		[IBV_EVENT_CQ_ERR] = "completion queue overflow",
		[IBV_EVENT_QP_FATAL] = "queue pair failed",
		[IBV_EVENT_QP_REQ_ERR] = "invalid request from the peer",
		[IBV_EVENT_QP_ACCESS_ERR] = "access violation by the peer",
		[IBV_EVENT_COMM_EST] = "communication established",
		[IBV_EVENT_SQ_DRAINED] = "send queue drained",
		[IBV_EVENT_DEVICE_FATAL] = "device failed",
		[IBV_EVENT_PORT_ACTIVE] = "port active",
		[IBV_EVENT_PORT_ERR] = "port down",
		[IBV_EVENT_SRQ_LIMIT_REACHED] = "shared receive queue below its limit",
		[IBV_EVENT_QP_LAST_WQE_REACHED] = "last receive reached",
		[IBV_EVENT_GID_CHANGE] = "addresses changed",
	};

	return NAME(names, type);
}

const char *ibv_wc_status_str(enum ibv_wc_status status)
{
	static const char *const names[] = {
		[IBV_WC_SUCCESS] = "success",
		[IBV_WC_LOC_LEN_ERR] = "local length error",
		[IBV_WC_LOC_QP_OP_ERR] = "local QP operation error",
		[IBV_WC_LOC_PROT_ERR] = "local protection error",
		[IBV_WC_WR_FLUSH_ERR] = "Work Request Flushed Error",
		[IBV_WC_MW_BIND_ERR] = "memory window bind error",
		[IBV_WC_BAD_RESP_ERR] = "bad response error",
		[IBV_WC_LOC_ACCESS_ERR] = "local access error",
		[IBV_WC_REM_INV_REQ_ERR] = "remote invalid request error",
		[IBV_WC_REM_ACCESS_ERR] = "remote access error",
		[IBV_WC_REM_OP_ERR] = "remote operation error",
		[IBV_WC_RETRY_EXC_ERR] = "transport retry counter exceeded",
		[IBV_WC_RNR_RETRY_EXC_ERR] = "RNR retry counter exceeded",
		[IBV_WC_FATAL_ERR] = "fatal error",
		[IBV_WC_GENERAL_ERR] = "general error",
	};

	return NAME(names, status);
}

/* Each rate's signalling speed in Mbit/s, and its nominal multiple of 2.5 Gbit/s if it is given one. */
static const struct {
	int mbit, multiple;
} rates[] = {
	[IBV_RATE_2_5_GBPS] = { 2500, 1 },	[IBV_RATE_5_GBPS] = { 5000, 2 },	[IBV_RATE_10_GBPS] = { 10000, 4 },
	[IBV_RATE_14_GBPS] = { 14062, 0 },	[IBV_RATE_20_GBPS] = { 20000, 8 },	[IBV_RATE_25_GBPS] = { 25781, 0 },
	[IBV_RATE_28_GBPS] = { 28125, 11 },	[IBV_RATE_30_GBPS] = { 30000, 12 },	[IBV_RATE_40_GBPS] = { 40000, 16 },
	[IBV_RATE_50_GBPS] = { 53125, 20 },	[IBV_RATE_56_GBPS] = { 56250, 0 },	[IBV_RATE_60_GBPS] = { 60000, 24 },
	[IBV_RATE_80_GBPS] = { 80000, 32 },	[IBV_RATE_100_GBPS] = { 103125, 0 },	[IBV_RATE_112_GBPS] = { 112500, 0 },
	[IBV_RATE_120_GBPS] = { 120000, 48 },	[IBV_RATE_168_GBPS] = { 168750, 0 },	[IBV_RATE_200_GBPS] = { 206250, 0 },
	[IBV_RATE_300_GBPS] = { 309375, 0 },	[IBV_RATE_400_GBPS] = { 425000, 160 },	[IBV_RATE_600_GBPS] = { 637500, 240 },
	[IBV_RATE_800_GBPS] = { 850000, 320 },	[IBV_RATE_1200_GBPS] = { 1275000, 480 },
};

int ibv_rate_to_mbps(enum ibv_rate rate)
{
	return rate < COUNT(rates) && rates[rate].mbit ? rates[rate].mbit : -1;
}

int ibv_rate_to_mult(enum ibv_rate rate)
{
	return rate < COUNT(rates) && rates[rate].multiple ? rates[rate].multiple : -1;
}

enum ibv_rate mbps_to_ibv_rate(int mbit)
{
	for (size_t rate = 0; rate < COUNT(rates); rate++)
		if (rates[rate].mbit == mbit)
			return rate;
	return IBV_RATE_MAX;
}

enum ibv_rate mult_to_ibv_rate(int multiple)
{
	for (size_t rate = 0; rate < COUNT(rates); rate++)
		if (rates[rate].multiple == multiple)
			return rate;
	return IBV_RATE_MAX;
}
