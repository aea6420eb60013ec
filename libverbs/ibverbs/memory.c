/* Protection domains, regions and windows. */
#include "objects.h"

#undef ibv_reg_mr
#undef ibv_reg_mr_iova

struct region {
	struct ibv_mr verbs;
	unsigned access;
	uint64_t start;
	struct placement *placement;
};

struct ibv_pd *ibv_alloc_pd(struct ibv_context *context)
{
	struct ibv_pd *pd = calloc(1, sizeof(*pd));
	struct roced_object name;

	if (!pd || roced_call(context, ROCED_CALL_NEW_DOMAIN, NULL, 0, &name, sizeof(name), NULL))
		return abandon(pd, errno);
	*pd = (struct ibv_pd){ context, name.number };
	return pd;
}

int ibv_dealloc_pd(struct ibv_pd *pd)
{
	return close_and_free(pd->context, ROCED_KIND_DOMAIN, pd->handle, pd);
}

static int register_region(struct ibv_pd *pd, void *address, size_t length, uint64_t start, unsigned access, struct region *region)
{
	struct roced_register request = {
		.domain = pd->handle, .source = ROCED_SOURCE_PROCESS, .access = access & ~(IBV_ACCESS_OPTIONAL_RANGE | IBV_ACCESS_HUGETLB),
		.address = (uintptr_t)address, .length = length, .start = start,
	};
	struct roced_region reply;
	struct placement *placement;

	if (access & IBV_ACCESS_ON_DEMAND) {
		request.source = ROCED_SOURCE_ON_DEMAND;
		request.access &= ~(IBV_ACCESS_ON_DEMAND | IBV_ACCESS_HUGETLB);
		if (!address && length == SIZE_MAX) { /* an implicit region */
			if (start || access & IBV_ACCESS_HUGETLB)
				return EINVAL;
			request.length = INT64_MAX; /* no program has an address above that */
		}
	}
	if (length > UINTPTR_MAX - (uintptr_t)address)
		return EINVAL;
	int error = place_region(context_of(pd->context), &request, &reply, &placement);

	if (error)
		return error;
	*region = (struct region){ { pd->context, pd, address, length, reply.object.number, reply.key, reply.key }, access, start, placement };
	return 0;
}

static void offer_payloads(const struct region *region)
{
	if (!is_shared(region->placement))
		add_unshared_region(&region->verbs, region->access & IBV_ACCESS_ZERO_BASED ? 0 : region->start, region->access);
}

/* Follows the daemon's closing of the region. */
static void release_region(const struct region *region)
{
	if (!is_shared(region->placement))
		forget_region(context_of(region->verbs.context), region->verbs.lkey);
	release_placement(region->placement);
}

struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *address, size_t length, uint64_t start, unsigned access)
{
	struct region *region = malloc(sizeof(*region));
	int error = region ? register_region(pd, address, length, start, access, region) : ENOMEM;

	if (error)
		return abandon(region, error);
	offer_payloads(region);
	return &region->verbs;
}

struct ibv_mr *ibv_reg_mr_iova(struct ibv_pd *pd, void *address, size_t length, uint64_t start, int access)
{
	return ibv_reg_mr_iova2(pd, address, length, start, access);
}

struct ibv_mr *ibv_reg_mr(struct ibv_pd *pd, void *address, size_t length, int access)
{
	return ibv_reg_mr_iova2(pd, address, length, (uintptr_t)address, access);
}

/* The region keeps its keys. After any failure it stands as it was. */
int ibv_rereg_mr(struct ibv_mr *mr, int flags, struct ibv_pd *pd, void *address, size_t length, int access)
{
	struct region *old = (struct region *)mr, new;
	bool moves = flags & IBV_REREG_MR_CHANGE_TRANSLATION;

	if (flags & ~IBV_REREG_MR_FLAGS_SUPPORTED || (moves && (!address || !length)) ||
	    (access && !(flags & IBV_REREG_MR_CHANGE_ACCESS)) || (flags & IBV_REREG_MR_CHANGE_PD && (!pd || pd->context != mr->context))) {
		errno = EINVAL;
		return IBV_REREG_MR_ERR_INPUT;
	}
	int error = register_region(flags & IBV_REREG_MR_CHANGE_PD ? pd : mr->pd, moves ? address : mr->addr,
				    moves ? length : mr->length, moves ? (uintptr_t)address : old->start,
				    flags & IBV_REREG_MR_CHANGE_ACCESS ? (unsigned)access : old->access, &new);
	if (!error) {
		struct roced_reregister request = { mr->handle, new.verbs.handle };

		error = TELL(mr->context, ROCED_CALL_REREGISTER, &request);
		if (error)
			close_object(mr->context, ROCED_KIND_REGION, new.verbs.handle);
		release_region(error ? &new : old);
	}
	if (error) {
		errno = error;
		return IBV_REREG_MR_ERR_CMD;
	}
	new.verbs.lkey = new.verbs.rkey = mr->lkey;
	*old = new;
	offer_payloads(old);
	return 0;
}

int ibv_dereg_mr(struct ibv_mr *mr)
{
	struct region region = *(struct region *)mr;
	int error = close_and_free(mr->context, ROCED_KIND_REGION, mr->handle, mr);

	if (!error)
		release_region(&region);
	return error;
}

/* The daemon keeps no translations, so to prefetch is to bring the pages into the program. */
int advise_mr(struct ibv_pd *pd, enum ibv_advise_mr_advice advice, uint32_t flags, struct ibv_sge *segments, uint32_t count)
{
	bool writes = advice == IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE, faults = writes || advice == IBV_ADVISE_MR_ADVICE_PREFETCH;

	if (!faults && advice != IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT)
		return fail(EOPNOTSUPP);
	if (flags & ~IBV_ADVISE_MR_FLAG_FLUSH || !count)
		return fail(EINVAL);
	if (context_of(pd->context)->inherited)
		return fail(EIO);
	for (const struct ibv_sge *segment = segments; segment < segments + count; segment++) {
		const char *address = NULL;
		int error = locate_on_demand(pd, segment, writes ? IBV_ACCESS_LOCAL_WRITE : 0, &address);

		if (error)
			return fail(error);
		if (faults && !prefetch(address, segment->length, writes) && flags & IBV_ADVISE_MR_FLAG_FLUSH)
			return fail(EFAULT);
	}
	return 0;
}

struct ibv_mw *alloc_mw(struct ibv_pd *pd, enum ibv_mw_type type)
{
	struct roced_register request = {
		.domain = pd->handle, .source = type == IBV_MW_TYPE_1 ? ROCED_SOURCE_WINDOW1 : ROCED_SOURCE_WINDOW2,
	};
	struct roced_region reply;

	if (type != IBV_MW_TYPE_1 && type != IBV_MW_TYPE_2)
		return fail_null(EINVAL);
	struct ibv_mw *mw = malloc(sizeof(*mw));
	if (!mw || ASK(pd->context, ROCED_CALL_REGISTER, &request, &reply))
		return abandon(mw, errno);
	*mw = (struct ibv_mw){ pd->context, pd, reply.key, reply.object.number, type };
	return mw;
}

int dealloc_mw(struct ibv_mw *mw)
{
	return close_and_free(mw->context, ROCED_KIND_WINDOW, mw->handle, mw);
}
