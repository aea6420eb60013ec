/* Addresses and address handles. */
#include <endian.h>
#include <netinet/in.h>
#include <netinet/ip.h>

#include "objects.h"

int address_from(struct ibv_context *context, const struct ibv_ah_attr *attr, struct roced_address *address)
{
	const struct ibv_global_route *route = &attr->grh;
	struct roced_port port;

	if (!attr->is_global) {
		complain("a RoCE address needs a GID: set is_global, or give the program a GID index such as 0");
		return fail(EINVAL);
	}
	if (attr->port_num > PORT || route->sgid_index >= ROCED_MAX_GIDS)
		return fail(EINVAL);
	if (query_port_state(context, &port))
		return errno;
	if (!port.prefix_bits[route->sgid_index] && !memcmp(port.gids[route->sgid_index], &in6addr_any, sizeof(in6addr_any)))
		return fail(ENODATA);
	*address = (struct roced_address){ .flow_label = route->flow_label, .traffic_class = route->traffic_class, .hop_limit = route->hop_limit };
	memcpy(address->destination, &route->dgid, sizeof(address->destination));
	memcpy(address->source, port.gids[route->sgid_index], sizeof(address->source));
	return 0;
}

int address_to(struct ibv_context *context, const struct roced_address *address, struct ibv_ah_attr *attr)
{
	struct roced_port port;

	if (query_port_state(context, &port))
		return errno;
	int index = -1;
	for (int i = 0; index < 0 && i < ROCED_MAX_GIDS; i++)
		if (!memcmp(port.gids[i], address->source, sizeof(address->source)))
			index = i;
	/* Where the address is a group's, or has gone, the first of its family stands in. */
	for (int i = 0; index < 0 && i < ROCED_MAX_GIDS; i++)
		if (port.prefix_bits[i] && is_ipv4(port.gids[i]) == is_ipv4(address->source))
			index = i;
	*attr = (struct ibv_ah_attr){
		.grh = {
			.flow_label = address->flow_label, .sgid_index = index < 0 ? 0 : index,
			.hop_limit = address->hop_limit, .traffic_class = address->traffic_class,
		},
		.is_global = 1,
		.port_num = PORT,
	};
	memcpy(&attr->grh.dgid, address->destination, sizeof(attr->grh.dgid));
	return 0;
}

struct ibv_ah *ibv_create_ah(struct ibv_pd *pd, struct ibv_ah_attr *attr)
{
	struct roced_create_handle request = { .domain = pd->handle };
	struct roced_object name;
	struct ibv_ah *ah = malloc(sizeof(*ah));

	if (!ah || address_from(pd->context, attr, &request.address) ||
	    call_towards(pd->context, &request.address, ROCED_CALL_CREATE_HANDLE, &request, sizeof(request), &name, sizeof(name)))
		return abandon(ah, errno);
	*ah = (struct ibv_ah){ pd->context, pd, name.number };
	return ah;
}

int ibv_destroy_ah(struct ibv_ah *ah)
{
	return close_and_free(ah->context, ROCED_KIND_HANDLE, ah->handle, ah);
}

static void map_ipv4(uint8_t *gid, uint32_t address)
{
	gid[10] = gid[11] = 0xff;
	memcpy(gid + 12, &address, sizeof(address));
}

/* An IPv4 header takes the second half of the GRH's room, after zeros. */
int ibv_init_ah_from_wc(struct ibv_context *context, uint8_t port, struct ibv_wc *wc, struct ibv_grh *grh, struct ibv_ah_attr *attr)
{
	struct roced_address back = { .hop_limit = 0xff };
	struct ibv_grh ipv6;
	struct iphdr ipv4;

	if (port != PORT || !(wc->wc_flags & IBV_WC_GRH))
		return result(EINVAL);
	memcpy(&ipv6, (char *)grh, sizeof(ipv6));
	memcpy(&ipv4, (char *)grh + sizeof(ipv6) - sizeof(ipv4), sizeof(ipv4));
	uint32_t first = be32toh(ipv6.version_tclass_flow);
	if (first >> 28 == 6) {
		back.traffic_class = first >> 20;
		back.flow_label = first & 0xfffff;
		memcpy(back.destination, &ipv6.sgid, sizeof(back.destination));
		memcpy(back.source, &ipv6.dgid, sizeof(back.source));
	} else {
		back.traffic_class = ipv4.tos;
		map_ipv4(back.destination, ipv4.saddr);
		map_ipv4(back.source, ipv4.daddr);
	}
	back.traffic_class &= ~IPTOS_ECN_MASK; /* a congestion mark is not to be echoed */
	return address_to(context, &back, attr) ? -1 : 0;
}

struct ibv_ah *ibv_create_ah_from_wc(struct ibv_pd *pd, struct ibv_wc *wc, struct ibv_grh *grh, uint8_t port)
{
	struct ibv_ah_attr attr;

	return ibv_init_ah_from_wc(pd->context, port, wc, grh, &attr) ? NULL : ibv_create_ah(pd, &attr);
}

int ibv_resolve_eth_l2_from_gid(struct ibv_context *context, struct ibv_ah_attr *attr, uint8_t mac[ETHERNET_LL_SIZE], uint16_t *vlan)
{
	struct roced_address address;
	struct roced_hop hop;

	if (address_from(context, attr, &address) || resolve(context, &address, &hop))
		return -errno;
	memcpy(mac, hop.next_mac, sizeof(hop.next_mac));
	if (vlan)
		*vlan = hop.vlan ? hop.vlan : 0xffff;
	return 0;
}
