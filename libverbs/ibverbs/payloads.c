/*
 * Small messages in regions that the daemon reaches only by system calls. The library copies them itself, between the
 * buffer and a ring's payloads. The daemon checks the keys all the same, so a request fails just as it would otherwise.
 */
#include <search.h>

#include "objects.h"

struct unshared {
	uint32_t key;
	unsigned access;
	struct ibv_pd *pd;
	uint64_t start, length;
	const char *address;
};

static int by_key(const void *a, const void *b)
{
	uint32_t left = *(const uint32_t *)a, right = *(const uint32_t *)b;

	return (left > right) - (left < right);
}

static struct unshared *find(struct payloads *payloads, uint32_t key)
{
	struct unshared **node = tfind(&key, &payloads->regions, by_key);

	return node ? *node : NULL;
}

static struct payload *payload_at(const struct ring *ring, uint32_t index)
{
	struct payload *first = (struct payload *)(ring->control->entries + (size_t)ring->depth * ring->stride);

	return &first[index & (ring->payloads - 1)];
}

/* Reports false if the program has forbidden itself the system call. */
static bool land_if_mapped(struct payload *payload)
{
	errno = EFAULT; /* for a write that ends early */
	return write_own_memory(payload->address, payload->bytes, payload->length) || errno == EFAULT;
}

/* Needs the payloads' lock. Outside a poll the program may have unmapped the buffer already. */
static void deliver(struct ring *ring, uint32_t index, bool polling)
{
	struct completion_entry *entry = ring_entry(ring, index);

	if (!has_payload(entry))
		return;
	struct payload *payload = payload_at(ring, index);

	if (polling || !land_if_mapped(payload))
		memcpy((void *)(uintptr_t)payload->address, payload->bytes, payload->length);
	__atomic_store_n(&entry->has_payload, 0, __ATOMIC_RELEASE);
}

void deliver_payload(struct cq *cq, uint32_t index, bool polling)
{
	struct payloads *payloads = &context_of(cq->verbs.context)->payloads;

	pthread_mutex_lock(&payloads->lock);
	deliver(&cq->ring, index, polling);
	pthread_mutex_unlock(&payloads->lock);
}

/* Without memory for the record, the daemon reads the region's small messages as it does large ones. */
void add_unshared_region(const struct ibv_mr *mr, uint64_t start, unsigned access)
{
	struct payloads *payloads = &context_of(mr->context)->payloads;
	struct unshared *region = malloc(sizeof(*region));

	if (!region)
		return;
	*region = (struct unshared){ mr->lkey, access, mr->pd, start, mr->length, mr->addr };
	pthread_mutex_lock(&payloads->lock);
	struct unshared **node = tsearch(region, &payloads->regions, by_key);

	if (node && *node == region)
		payloads->region_count++;
	else
		free(region);
	pthread_mutex_unlock(&payloads->lock);
}

/* Follows an unshared region's end. What has arrived must be in its buffer before the program may use that for something else. */
void forget_region(struct context *context, uint32_t key)
{
	struct payloads *payloads = &context->payloads;
	struct cq *cq;

	if (context->inherited)
		return;
	pthread_mutex_lock(&payloads->lock);
	struct unshared *region = find(payloads, key);

	if (region) {
		tdelete(region, &payloads->regions, by_key);
		payloads->region_count--;
		free(region);
	}
	LIST_FOREACH(cq, &payloads->cqs, siblings) {
		if (!cq->ring.control)
			continue;
		uint32_t first = atomic_load(&cq->ring.control->consumed), held = atomic_load(&cq->ring.control->produced) - first;

		for (uint32_t i = 0; i < held && i < cq->ring.payloads; i++)
			deliver(&cq->ring, first + i, false);
	}
	pthread_mutex_unlock(&payloads->lock);
}

void watch_payloads(struct cq *cq)
{
	struct payloads *payloads = &context_of(cq->verbs.context)->payloads;

	if (!cq->ring.payloads)
		return;
	pthread_mutex_lock(&payloads->lock);
	LIST_INSERT_HEAD(&payloads->cqs, cq, siblings);
	pthread_mutex_unlock(&payloads->lock);
}

void unwatch_payloads(struct cq *cq)
{
	struct context *context = context_of(cq->verbs.context);

	if (!cq->siblings.le_prev || context->inherited)
		return;
	pthread_mutex_lock(&context->payloads.lock);
	LIST_REMOVE(cq, siblings);
	pthread_mutex_unlock(&context->payloads.lock);
}

void free_payloads(struct context *context)
{
	if (!context->inherited)
		tdestroy(context->payloads.regions, free);
}

static bool covers(const struct unshared *region, const struct ibv_sge *segment)
{
	uint64_t offset = segment->addr - region->start;

	return segment->addr >= region->start && offset <= region->length && segment->length <= region->length - offset;
}

static const char *address_of(const struct unshared *region, const struct ibv_sge *segment)
{
	return (const char *)((uintptr_t)region->address + (segment->addr - region->start));
}

/* Finds a segment in an on-demand region that has the access rights, or fails as ibv_advise_mr does. */
int locate_on_demand(struct ibv_pd *pd, const struct ibv_sge *segment, unsigned need, const char **address)
{
	struct payloads *payloads = &context_of(pd->context)->payloads;
	int error = 0;

	pthread_mutex_lock(&payloads->lock);
	const struct unshared *region = find(payloads, segment->lkey);

	if (!region || !(region->access & IBV_ACCESS_ON_DEMAND))
		error = ENOENT;
	else if (region->pd != pd || need & ~region->access)
		error = EPERM;
	else if (!covers(region, segment))
		error = EFAULT;
	else
		*address = address_of(region, segment);
	pthread_mutex_unlock(&payloads->lock);
	return error;
}

/* Returns where a segment's bytes are, if it is valid and in an unshared region whose pages should all be there. */
static const char *locate(struct qp *qp, const struct ibv_sge *segment)
{
	const struct unshared *region = find(&context_of(qp->verbs.context)->payloads, segment->lkey);

	if (!region || region->pd != qp->verbs.pd || region->access & IBV_ACCESS_ON_DEMAND || !covers(region, segment))
		return NULL;
	return address_of(region, segment);
}

static bool copy_request(struct qp *qp, const struct send_entry *entry, struct payload *payload)
{
	uint64_t length = 0;

	for (unsigned i = 0; i < entry->count; i++)
		length += entry->segments[i].length;
	if (!length || length > sizeof(payload->bytes))
		return false;
	uint8_t *to = payload->bytes;

	for (const struct ibv_sge *segment = entry->segments; segment < entry->segments + entry->count; segment++) {
		const char *from = locate(qp, segment);

		if (!from)
			return false;
		to = mempcpy(to, from, segment->length);
	}
	return true;
}

/* Copies the small messages among the requests that are about to be published. */
void copy_payloads(struct qp *qp, uint32_t end)
{
	struct payloads *payloads = &context_of(qp->verbs.context)->payloads;
	struct ring *ring = &qp->sends;
	uint32_t oldest = atomic_load_explicit(&ring->control->consumed, memory_order_acquire);

	/* A READ or an atomic that has yet to complete may change the bytes of any request after it. */
	if (qp->after_reads - oldest - 1 < ring->depth)
		return;
	pthread_mutex_lock(&payloads->lock);
	for (uint32_t index = ring_produced(ring); index != end && index - oldest < ring->payloads; index++) {
		struct send_entry *entry = ring_entry(ring, index);

		if (carries_data(entry->op) && !(entry->flags & (IBV_SEND_INLINE | IBV_SEND_FENCE)))
			entry->has_payload = copy_request(qp, entry, payload_at(ring, index));
	}
	pthread_mutex_unlock(&payloads->lock);
}
