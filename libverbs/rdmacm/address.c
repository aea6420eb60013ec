/* Binding and resolving, and the addresses that an ID shows. */
#include <endian.h>
#include <ifaddrs.h>
#include <net/if.h>

#include "objects.h"

enum { DEFAULT_PKEY = 0xffff, HOP_LIMIT = 64, SELECT_EXACTLY = 2 };

static bool is_unspecified(const uint8_t *gid)
{
	return is_ipv4(gid) ? !memcmp(gid + 12, &in6addr_any, 4) : !memcmp(gid, &in6addr_any, 16);
}

int port_from(const struct sockaddr *address, struct roced_cm_port *port)
{
	const struct sockaddr_in *ipv4 = (const void *)address;
	const struct sockaddr_in6 *ipv6 = (const void *)address;

	*port = (struct roced_cm_port){ 0 };
	switch (address ? address->sa_family : AF_UNSPEC) {
	case AF_INET:
		memcpy(port->address, ipv4_prefix, sizeof(ipv4_prefix));
		memcpy(port->address + sizeof(ipv4_prefix), &ipv4->sin_addr, sizeof(ipv4->sin_addr));
		port->port = be16toh(ipv4->sin_port);
		return 0;
	case AF_INET6:
		memcpy(port->address, &ipv6->sin6_addr, sizeof(port->address));
		port->port = be16toh(ipv6->sin6_port);
		return 0;
	case AF_IB:
		return EOPNOTSUPP;
	default:
		return EINVAL;
	}
}

/* Returns the index of the host's interface that has an address, or zero. */
static unsigned interface_with(const uint8_t *gid)
{
	struct ifaddrs *all;
	struct roced_cm_port port;
	unsigned index = 0;

	if (getifaddrs(&all))
		return 0;
	for (struct ifaddrs *a = all; a && !index; a = a->ifa_next)
		if (!port_from(a->ifa_addr, &port) && !memcmp(port.address, gid, sizeof(port.address)))
			index = if_nametoindex(a->ifa_name);
	freeifaddrs(all);
	return index;
}

/* Linux tells an address that the host lacks from one that is on an interface without RDMA, and UCX goes by that. */
static int explain_source(struct id *id, const uint8_t *source, int error)
{
	struct roced_port port;

	if (error != EADDRNOTAVAIL || !interface_with(source) || query_port_state(id->device->context, &port))
		return error;
	for (int i = 0; i < ROCED_MAX_GIDS; i++)
		if (!memcmp(port.gids[i], source, sizeof(port.gids[i])))
			return error;
	return ENODEV;
}

/* A socket takes a link-local address only with its interface. */
static void add_scope(struct sockaddr_in6 *address, const uint8_t *local)
{
	if (address->sin6_family == AF_INET6 && IN6_IS_ADDR_LINKLOCAL(&address->sin6_addr))
		address->sin6_scope_id = interface_with(local);
}

static void port_to(const struct roced_cm_port *port, struct sockaddr_storage *address)
{
	struct sockaddr_in ipv4 = { .sin_family = AF_INET, .sin_port = htobe16(port->port) };
	struct sockaddr_in6 ipv6 = { .sin6_family = AF_INET6, .sin6_port = htobe16(port->port) };

	memcpy(&ipv4.sin_addr, port->address + sizeof(ipv4_prefix), sizeof(ipv4.sin_addr));
	memcpy(&ipv6.sin6_addr, port->address, sizeof(ipv6.sin6_addr));
	memset(address, 0, sizeof(*address));
	if (is_ipv4(port->address))
		memcpy(address, &ipv4, sizeof(ipv4));
	else
		memcpy(address, &ipv6, sizeof(ipv6));
}

/* As on Linux, an ID has no device while it is bound to every address, or to a loopback that is not the device's. */
void adopt_description(struct id *id, const struct roced_cm_description *description)
{
	struct rdma_cm_id *public = &id->public;
	struct rdma_addr *ends = &public->route.addr;

	port_to(&description->local, &ends->src_storage);
	add_scope(&ends->src_sin6, description->local.address);
	if (is_unspecified(description->attributes.address.source))
		return;
	public->verbs = id->device->context;
	public->port_num = PORT;
	if (!public->pd)
		public->pd = id->device->pd;
	memcpy(&ends->addr.ibaddr.sgid, description->local.address, sizeof(union ibv_gid));
	ends->addr.ibaddr.pkey = htobe16(DEFAULT_PKEY);
	if (is_unspecified(description->remote.address))
		return;
	port_to(&description->remote, &ends->dst_storage);
	add_scope(&ends->dst_sin6, description->local.address);
	memcpy(&ends->addr.ibaddr.dgid, description->remote.address, sizeof(union ibv_gid));
}

void adopt_path(struct id *id, const struct roced_attributes *attributes)
{
	struct rdma_route *route = &id->public.route;

	id->path = (struct ibv_sa_path_rec){
		.dgid = route->addr.addr.ibaddr.dgid, .sgid = route->addr.addr.ibaddr.sgid,
		.flow_label = htobe32(attributes->address.flow_label), .traffic_class = attributes->address.traffic_class,
		.hop_limit = HOP_LIMIT, .reversible = 1, .numb_path = 1, .pkey = htobe16(DEFAULT_PKEY),
		.mtu_selector = SELECT_EXACTLY, .mtu = mtu_code(attributes->mtu),
	};
	route->path_rec = &id->path;
	route->num_paths = 1;
}

int describe_address(struct id *id, const struct roced_address *address, struct ibv_ah_attr *attr)
{
	struct roced_port port;

	if (query_port_state(id->device->context, &port))
		return errno;
	*attr = (struct ibv_ah_attr){
		.grh = { .flow_label = address->flow_label, .hop_limit = HOP_LIMIT, .traffic_class = address->traffic_class },
		.is_global = 1,
		.port_num = PORT,
	};
	memcpy(&attr->grh.dgid, address->destination, sizeof(attr->grh.dgid));
	for (; attr->grh.sgid_index < ROCED_MAX_GIDS; attr->grh.sgid_index++)
		if (!memcmp(port.gids[attr->grh.sgid_index], address->source, sizeof(address->source)))
			return 0;
	return EADDRNOTAVAIL;
}

static int refresh(struct id *id)
{
	struct roced_cm_description description;
	int error = id_describe(id, &description);

	if (!error) {
		lock();
		adopt_description(id, &description);
		unlock();
	}
	return error;
}

int rdma_bind_addr(struct rdma_cm_id *public, struct sockaddr *address)
{
	struct id *id = id_of(public);
	struct roced_cm_addresses request = { .number = id->name.number };
	int error = port_from(address, &request.source) ?: TELL(id->device, ROCED_CALL_CM_BIND, &request) ?: refresh(id);

	return result(explain_source(id, request.source.address, error));
}

int rdma_listen(struct rdma_cm_id *public, int backlog)
{
	struct id *id = id_of(public);
	struct roced_cm_listen request = { id->name.number, backlog };

	return result(TELL(id->device, ROCED_CALL_CM_LISTEN, &request) ?: refresh(id));
}

/* The wait for the neighbour is the daemon's to bound. */
int rdma_resolve_addr(struct rdma_cm_id *public, struct sockaddr *source, struct sockaddr *destination, UNUSED int timeout)
{
	struct id *id = id_of(public);
	struct roced_cm_addresses request = { .number = id->name.number };
	int error = port_from(destination, &request.destination);

	if (!error && source && source->sa_family != AF_UNSPEC)
		error = port_from(source, &request.source);
	if (error)
		return result(error);
	port_to(&request.destination, &public->route.addr.dst_storage);
	error = call_and_await(id, ROCED_CALL_CM_RESOLVE, &request, sizeof(request));
	return result(explain_source(id, request.source.address, error));
}

int rdma_resolve_route(struct rdma_cm_id *public, UNUSED int timeout)
{
	struct id *id = id_of(public);

	return result(call_and_await(id, ROCED_CALL_CM_ROUTE, &id->name, sizeof(id->name)));
}

/* The port lies at the same place in both families. */
__be16 rdma_get_src_port(struct rdma_cm_id *id)
{
	return id->route.addr.src_sin.sin_port;
}

__be16 rdma_get_dst_port(struct rdma_cm_id *id)
{
	return id->route.addr.dst_sin.sin_port;
}
