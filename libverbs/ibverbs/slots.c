/*
 * As on a card, a request keeps its slot until its completion has been polled, so that a program which posts until its
 * queue is full cannot overflow a completion queue of the same depth. The engine has no part in this: polling counts
 * each work queue's completions, and posting looks at the count.
 */
#include "objects.h"

/* Queue pair numbers are random, so their low bits are the hash. */
static struct tally **bucket_of(const struct tallies *table, uint32_t key)
{
	return &table->buckets[key & (table->size - 1)];
}

static uint32_t key_of(uint32_t qpn, bool receives)
{
	return qpn | (uint32_t)receives << 31;
}

static void link_tally(struct tallies *table, struct tally *tally)
{
	struct tally **bucket = bucket_of(table, tally->key);

	tally->next = *bucket;
	*bucket = tally;
}

static int grow(struct tallies *table)
{
	struct tallies grown = { .size = table->size ? 2 * table->size : 2, .count = table->count };

	if (!(grown.buckets = calloc(grown.size, sizeof(*grown.buckets))))
		return ENOMEM;
	for (uint32_t i = 0; i < table->size; i++) {
		for (struct tally *tally = table->buckets[i], *next; tally; tally = next) {
			next = tally->next;
			link_tally(&grown, tally);
		}
	}
	free(table->buckets);
	*table = grown;
	return 0;
}

static int add_tally(struct ibv_cq *verbs, struct tally *tally, uint32_t key)
{
	struct cq *cq = (struct cq *)verbs;

	pthread_mutex_lock(&cq->ring.lock);
	int error = cq->tallies.count < cq->tallies.size ? 0 : grow(&cq->tallies);

	if (!error) {
		tally->key = key;
		link_tally(&cq->tallies, tally);
		cq->tallies.count++;
	}
	pthread_mutex_unlock(&cq->ring.lock);
	return error;
}

static void remove_tally(struct ibv_cq *verbs, struct tally *tally)
{
	struct cq *cq = (struct cq *)verbs;
	struct tallies *table = &cq->tallies;

	if (!tally->key)
		return;
	if (context_of(verbs->context)->inherited) /* a thread of the parent may have held it */
		cq->ring.lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
	pthread_mutex_lock(&cq->ring.lock);
	struct tally **link = bucket_of(table, tally->key);

	while (*link != tally)
		link = &(*link)->next;
	*link = tally->next;
	if (!--table->count) {
		free(table->buckets);
		*table = (struct tallies){ 0 };
	}
	pthread_mutex_unlock(&cq->ring.lock);
}

int watch_slots(struct qp *qp)
{
	const struct ibv_qp *verbs = &qp->verbs;

	qp->polled_receives.shared = (struct srq *)verbs->srq;
	return add_tally(verbs->send_cq, &qp->polled_sends, key_of(verbs->qp_num, false)) ?:
	       add_tally(verbs->recv_cq, &qp->polled_receives, key_of(verbs->qp_num, true));
}

void unwatch_slots(struct qp *qp)
{
	remove_tally(qp->verbs.send_cq, &qp->polled_sends);
	remove_tally(qp->verbs.recv_cq, &qp->polled_receives);
}

/*
 * Several completion queues may do this at once. It frees no more than the engine has taken, which in time takes back a
 * wrong guess of free_abandoned_slot.
 */
static void free_shared_slot(struct ibv_context *context, struct srq *srq)
{
	if (context_of(context)->gone) /* and the queue may have been destroyed before its users */
		return;
	uint32_t freed = srq->freed;

	while (freed != srq->ring.control->consumed && !atomic_compare_exchange_weak(&srq->freed, &freed, freed + 1))
		;
}

/* A queue pair that is reset or destroyed in mid-message completes nothing for its buffer. One in ERR has flushed it. */
void free_abandoned_slot(struct qp *qp, enum ibv_qp_state last)
{
	if (qp->verbs.srq && last >= IBV_QPS_RTR && last != IBV_QPS_ERR)
		free_shared_slot(qp->verbs.context, (struct srq *)qp->verbs.srq);
}

/* The caller holds the queue's lock, so the count has one writer. */
void count_polled(struct cq *cq, const struct completion_entry *entry)
{
	uint32_t key = key_of(entry->qpn, entry->kind & IBV_WC_RECV);
	struct tally *tally = cq->tallies.size ? *bucket_of(&cq->tallies, key) : NULL;

	while (tally && tally->key != key)
		tally = tally->next;
	if (tally && tally->shared)
		free_shared_slot(cq->verbs.context, tally->shared);
	else if (tally)
		atomic_store_explicit(&tally->count, atomic_load_explicit(&tally->count, memory_order_relaxed) + 1, memory_order_release);
}

/* Frees the slots of finished requests, up to the first whose completion still waits. The caller holds the send lock. */
void free_send_slots(struct qp *qp)
{
	uint32_t polled = atomic_load_explicit(&qp->polled_sends.count, memory_order_acquire);
	uint32_t finished = atomic_load_explicit(&qp->sends.control->consumed, memory_order_acquire);

	for (; qp->oldest_held != finished; qp->oldest_held++) {
		const struct send_entry *entry = ring_entry(&qp->sends, qp->oldest_held);

		if (!qp->signal_all && !(entry->flags & IBV_SEND_SIGNALED))
			continue;
		if (qp->freed_signalled == polled)
			return;
		qp->freed_signalled++;
	}
}

/* Follows a reset, which has emptied the queues and discarded their completions. */
void free_all_slots(struct qp *qp)
{
	pthread_mutex_lock(&qp->sends.lock);
	qp->oldest_held = atomic_load(&qp->sends.control->consumed);
	qp->freed_signalled = qp->polled_sends.count;
	pthread_mutex_unlock(&qp->sends.lock);
	if (!qp->verbs.srq)
		qp->polled_receives.count = atomic_load(&qp->receives.control->consumed);
}
