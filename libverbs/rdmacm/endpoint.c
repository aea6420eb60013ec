/* The socket-like calls: rdma_getaddrinfo, endpoints and rdma_get_request. */
#include <netdb.h>

#include "objects.h"

static int copy_address(struct sockaddr **to, socklen_t *to_size, const struct sockaddr *from, socklen_t size)
{
	if (!from || !size || *to)
		return 0;
	if (!(*to = malloc(size)))
		return ENOMEM;
	memcpy(*to, from, *to_size = size);
	return 0;
}

static int look_up(const char *node, const char *service, const struct rdma_addrinfo *hints, struct rdma_addrinfo *info)
{
	bool passive = hints->ai_flags & RAI_PASSIVE;
	struct addrinfo *found, question = {
		.ai_flags = (passive ? AI_PASSIVE : 0) | (hints->ai_flags & RAI_NUMERICHOST ? AI_NUMERICHOST : 0),
		.ai_family = hints->ai_family,
		.ai_socktype = info->ai_qp_type == IBV_QPT_UD ? SOCK_DGRAM : SOCK_STREAM,
	};
	int error = getaddrinfo(node, service, &question, &found);

	if (error)
		return error;
	info->ai_family = found->ai_family;
	error = passive ? copy_address(&info->ai_src_addr, &info->ai_src_len, found->ai_addr, found->ai_addrlen) :
			  copy_address(&info->ai_dst_addr, &info->ai_dst_len, found->ai_addr, found->ai_addrlen);
	freeaddrinfo(found);
	return error ? EAI_MEMORY : 0;
}

/* A failed look-up returns getaddrinfo's own code. */
int rdma_getaddrinfo(const char *node, const char *service, const struct rdma_addrinfo *hints, struct rdma_addrinfo **made)
{
	static const struct rdma_addrinfo no_hints;

	if (!node && !service && !hints)
		return result(EINVAL);
	if (!hints)
		hints = &no_hints;
	if (hints->ai_family == AF_IB)
		return result(EOPNOTSUPP);
	struct rdma_addrinfo *info = malloc(sizeof(*info));

	if (!info)
		return -1;
	*info = (struct rdma_addrinfo){
		.ai_flags = hints->ai_flags,
		.ai_family = hints->ai_family,
		.ai_qp_type = hints->ai_qp_type ?: hints->ai_port_space == RDMA_PS_UDP ? IBV_QPT_UD : IBV_QPT_RC,
		.ai_port_space = hints->ai_port_space ?: hints->ai_qp_type == IBV_QPT_UD ? RDMA_PS_UDP : RDMA_PS_TCP,
	};
	int failed = node || service ? look_up(node, service, hints, info) : 0;

	if (!failed)
		failed = result(copy_address(&info->ai_src_addr, &info->ai_src_len, hints->ai_src_addr, hints->ai_src_len) ?:
				copy_address(&info->ai_dst_addr, &info->ai_dst_len, hints->ai_dst_addr, hints->ai_dst_len));
	if (failed)
		rdma_freeaddrinfo(info);
	else
		*made = info;
	return failed;
}

void rdma_freeaddrinfo(struct rdma_addrinfo *info)
{
	for (struct rdma_addrinfo *next; info; info = next) {
		next = info->ai_next;
		free(info->ai_src_addr);
		free(info->ai_dst_addr);
		free(info->ai_src_canonname);
		free(info->ai_dst_canonname);
		free(info->ai_route);
		free(info->ai_connect);
		free(info);
	}
}

static int make_passive(struct rdma_cm_id *id, struct rdma_addrinfo *info, struct ibv_pd *pd, const struct ibv_qp_init_attr *init)
{
	struct ibv_qp_init_attr **pattern = &id_of(id)->qp_pattern;

	if (rdma_bind_addr(id, info->ai_src_addr) || (init && !(*pattern = malloc(sizeof(*init)))))
		return -1;
	if (pd)
		id->pd = pd;
	if (init) {
		**pattern = *init;
		(*pattern)->qp_type = id->qp_type;
	}
	return 0;
}

static int make_active(struct rdma_cm_id *id, struct rdma_addrinfo *info, struct ibv_pd *pd, struct ibv_qp_init_attr *init)
{
	if (rdma_resolve_addr(id, info->ai_src_addr, info->ai_dst_addr, 0) || rdma_resolve_route(id, 0))
		return -1;
	if (!init)
		return 0;
	init->qp_type = id->qp_type;
	return rdma_create_qp(id, pd, init);
}

static int discard(struct rdma_cm_id *id)
{
	int error = errno;

	rdma_destroy_ep(id);
	return result(error);
}

int rdma_create_ep(struct rdma_cm_id **made, struct rdma_addrinfo *info, struct ibv_pd *pd, struct ibv_qp_init_attr *init)
{
	struct rdma_cm_id *id;
	enum ibv_qp_type type = info->ai_qp_type ?: info->ai_port_space == RDMA_PS_UDP ? IBV_QPT_UD : IBV_QPT_RC;

	if (result(id_create(NULL, &id, NULL, info->ai_port_space, type)))
		return -1;
	if (info->ai_flags & RAI_PASSIVE ? make_passive(id, info, pd, init) : make_active(id, info, pd, init))
		return discard(id);
	*made = id;
	return 0;
}

void rdma_destroy_ep(struct rdma_cm_id *id)
{
	rdma_destroy_qp(id);
	rdma_destroy_srq(id);
	rdma_destroy_id(id);
}

/* The request's event passes to the new ID, so that the program can read its private data. */
int rdma_get_request(struct rdma_cm_id *public, struct rdma_cm_id **made)
{
	struct id *listener = id_of(public);

	if (result(listener->synchronous ? await_outcome(listener) : EINVAL))
		return -1;
	if (public->event->event != RDMA_CM_EVENT_CONNECT_REQUEST)
		return result(EINVAL);
	struct rdma_cm_id *id = public->event->id;

	id->event = public->event;
	public->event = NULL;
	hand_over(id->event);
	if (listener->qp_pattern) {
		struct ibv_qp_init_attr init = *listener->qp_pattern;

		if (rdma_create_qp(id, public->pd, &init))
			return discard(id);
	}
	*made = id;
	return 0;
}
