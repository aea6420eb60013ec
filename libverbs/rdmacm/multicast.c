/* Multicast groups. On RoCE a join only attaches the ID's queue pair, if it has one. */
#include "objects.h"

struct membership *find_membership(struct id *id, const void *group)
{
	struct membership *membership;

	LIST_FOREACH(membership, &id->groups, siblings)
		if (!memcmp(&membership->group, group, sizeof(membership->group)))
			break;
	return membership;
}

int attach_membership(struct id *id, struct membership *membership)
{
	if (!id->public.qp || membership->send_only)
		return 0;
	int error = ibv_attach_mcast(id->public.qp, &membership->group, 0);

	membership->attached = !error;
	return error;
}

static void detach(struct id *id, struct membership *membership)
{
	if (membership->attached && id->public.qp)
		ibv_detach_mcast(id->public.qp, &membership->group, 0);
	membership->attached = false;
}

void detach_memberships(struct id *id)
{
	struct membership *membership;

	lock();
	LIST_FOREACH(membership, &id->groups, siblings)
		detach(id, membership);
	unlock();
}

/* The program may have destroyed the queue pair by itself, so it is left alone. */
void forget_memberships(struct id *id)
{
	for (struct membership *next, *membership = LIST_FIRST(&id->groups); membership; membership = next) {
		next = LIST_NEXT(membership, siblings);
		free(membership);
	}
}

static int add(struct id *id, const uint8_t *group, bool send_only, void *context)
{
	struct roced_membership request = { .number = id->name.number };

	if (find_membership(id, group))
		return EADDRINUSE;
	struct membership *membership = calloc(1, sizeof(*membership));

	memcpy(request.group, group, sizeof(request.group));
	int error = membership ? TELL(id->device, ROCED_CALL_CM_JOIN, &request) : ENOMEM;

	if (error) {
		free(membership);
		return error;
	}
	*membership = (struct membership){ .context = context, .send_only = send_only };
	memcpy(&membership->group, group, sizeof(membership->group));
	LIST_INSERT_HEAD(&id->groups, membership, siblings);
	return 0;
}

static int join(struct id *id, struct sockaddr *address, bool send_only, void *context)
{
	struct roced_cm_port group;
	bool synchronous = id->synchronous;

	lock();
	int error = port_from(address, &group) ?: add(id, group.address, send_only, context);

	unlock();
	return result(error ?: synchronous ? await_outcome(id) : 0);
}

int rdma_join_multicast(struct rdma_cm_id *id, struct sockaddr *address, void *context)
{
	return join(id_of(id), address, false, context);
}

int rdma_join_multicast_ex(struct rdma_cm_id *id, struct rdma_cm_join_mc_attr_ex *attr, void *context)
{
	uint32_t flags = attr->comp_mask & RDMA_CM_JOIN_MC_ATTR_JOIN_FLAGS ? attr->join_flags : RDMA_MC_JOIN_FLAG_FULLMEMBER;

	if (attr->comp_mask >= RDMA_CM_JOIN_MC_ATTR_RESERVED)
		return result(EOPNOTSUPP);
	if (!(attr->comp_mask & RDMA_CM_JOIN_MC_ATTR_ADDRESS) || flags >= RDMA_MC_JOIN_FLAG_RESERVED)
		return result(EINVAL);
	return join(id_of(id), attr->addr, flags == RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER, context);
}

int rdma_leave_multicast(struct rdma_cm_id *public, struct sockaddr *address)
{
	struct id *id = id_of(public);
	struct roced_cm_port group;

	if (result(port_from(address, &group)))
		return -1;
	lock();
	struct membership *membership = find_membership(id, group.address);
	int error = membership ? 0 : EADDRNOTAVAIL;

	if (membership) {
		detach(id, membership);
		LIST_REMOVE(membership, siblings);
	}
	unlock();
	free(membership);
	return result(error);
}
