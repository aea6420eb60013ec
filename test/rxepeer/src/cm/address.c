/* The RDMA core's address resolution, on the host's routes and neighbours. */
#include "core.h"
#include "host/host.h"

struct request {
	struct list_head link;
	struct work_struct work;
	struct sockaddr_storage source, destination;
	struct rdma_dev_addr *result;
	void (*callback)(int, struct sockaddr *, struct rdma_dev_addr *, void *);
	void *context;
};

static LIST_HEAD(requests);

static bool is_ours(const union ib_gid *gid)
{
	return !IS_ERR(rdma_find_gid(rxe0(), gid, IB_GID_TYPE_ROCE_UDP_ENCAP, NULL));
}

int rdma_translate_ip(const struct sockaddr *address, struct rdma_dev_addr *result)
{
	union ib_gid gid;

	if (rdma_ip2gid((struct sockaddr *)address, &gid) || !is_ours(&gid))
		return -EADDRNOTAVAIL;
	rdma_copy_src_l2_addr(result, &netdev);
	return 0;
}

int rdma_addr_find_l2_eth_by_grh(const union ib_gid *source, const union ib_gid *destination, u8 *mac,
				 const struct ib_gid_attr *attr, int *hop_limit)
{
	const struct in6_addr *to = (const struct in6_addr *)destination;

	*hop_limit = default_hop_limit(ipv6_addr_v4mapped(to) ? AF_INET : AF_INET6);
	if (!is_ours(destination)) {
		eth_zero_addr(mac);
		return UNLOCKED(resolve_neighbour(to));
	}
	/* rxe needs the destination MAC address only to notice that it talks to itself. */
	memcpy(mac, netdev.dev_addr, ETH_ALEN);
	return 0;
}

int roce_resolve_route_from_path(struct sa_path_rec *path, const struct ib_gid_attr *attr)
{
	const struct in6_addr *from = (struct in6_addr *)&path->sgid, *to = (struct in6_addr *)&path->dgid;
	struct in6_addr source;

	if (path->roce.route_resolved)
		return 0;
	if (!attr || ipv6_addr_v4mapped(from) != ipv6_addr_v4mapped(to))
		return -EINVAL;

	int err = is_ours(&path->sgid) ? find_source(to, &source) : -ENETUNREACH;

	path->roce.route_resolved = !err;
	return err;
}

static void resolve(struct work_struct *work)
{
	struct request *r = container_of(work, struct request, work);
	union ib_gid from, to;

	rdma_ip2gid((struct sockaddr *)&r->source, &from);
	rdma_ip2gid((struct sockaddr *)&r->destination, &to);
	int err = rdma_addr_find_l2_eth_by_grh(&from, &to, r->result->dst_dev_addr, NULL, &r->result->hoplimit);

	r->callback(err, (struct sockaddr *)&r->source, r->result, r->context);
	/* Otherwise rdma_addr_cancel has taken it. */
	if (!list_empty(&r->link)) {
		list_del(&r->link);
		free(r);
	}
}

int rdma_resolve_ip(struct sockaddr *source, const struct sockaddr *destination, struct rdma_dev_addr *result,
		    unsigned long timeout_ms, void (*callback)(int, struct sockaddr *, struct rdma_dev_addr *, void *),
		    bool by_gid, void *context)
{
	static struct workqueue_struct *queue;
	struct request request = { .result = result, .callback = callback, .context = context }, *r;
	union ib_gid from, to, routed;

	if (source->sa_family != destination->sa_family || rdma_ip2gid((struct sockaddr *)destination, &to))
		return -EINVAL;

	int err = find_source((struct in6_addr *)&to, (struct in6_addr *)&routed);

	if (err)
		return err;
	rdma_ip2gid(source, &from);
	rdma_gid2ip((struct sockaddr *)&request.source, is_ours(&from) ? &from : &routed);
	/* Both families keep the port in the same place. */
	((struct sockaddr_in *)&request.source)->sin_port = ((struct sockaddr_in *)source)->sin_port;
	memcpy(&request.destination, destination, rdma_addr_size(destination));
	rdma_copy_src_l2_addr(result, &netdev);

	queue = queue ?: make_workqueue("ib_addr");
	r = queue ? kmemdup(&request, sizeof(request), GFP_KERNEL) : NULL;
	if (!r)
		return -ENOMEM;
	list_add_tail(&r->link, &requests);
	INIT_WORK(&r->work, resolve);
	queue_work(queue, &r->work);
	return 0;
}

void rdma_addr_cancel(struct rdma_dev_addr *result)
{
	struct request *r;

	list_for_each_entry(r, &requests, link) {
		if (r->result == result) {
			list_del_init(&r->link);
			cancel_work_sync(&r->work);
			free(r);
			return;
		}
	}
}
