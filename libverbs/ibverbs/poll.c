/* Polling and arming completion queues, in the classic and the extended way. */
#include <endian.h>

#include "objects.h"

/* A queue is lost to a forked child, and when its resized ring could not be mapped. */
static bool lock_ring(struct cq *cq)
{
	if (context_of(cq->verbs.context)->inherited)
		return false;
	pthread_mutex_lock(&cq->ring.lock);
	if (!cq->ring.control)
		pthread_mutex_unlock(&cq->ring.lock);
	return cq->ring.control;
}

/* A ConnectX gives a datagram's packet type as its service level, and UCX drops one that comes without. */
static uint8_t packet_type(const struct completion_entry *entry)
{
	enum { OVER_IPV6 = 1, OVER_IPV4 = 2, OVER_UDP = 8 };

	return entry->flags & IBV_WC_GRH ? OVER_UDP | (entry->over_ipv6 ? OVER_IPV6 : OVER_IPV4) : 0;
}

static int take(struct ring *ring, int most, struct ibv_wc *wc)
{
	uint32_t first = atomic_load_explicit(&ring->control->consumed, memory_order_relaxed);
	uint32_t held = atomic_load(&ring->control->produced) - first;
	int count = 0;

	for (; count < most && (uint32_t)count < held; count++) {
		const struct completion_entry *entry = ring_entry(ring, first + count);

		count_polled(OUTER(ring, struct cq, ring), entry);
		if (has_payload(entry))
			deliver_payload(OUTER(ring, struct cq, ring), first + count, true);
		if (ring->stride > sizeof(*entry))
			OUTER(ring, struct cq, ring)->time = *(const struct completion_time *)(entry + 1);
		wc[count] = (struct ibv_wc){
			.wr_id = entry->id, .status = entry->status, .opcode = entry->kind, .byte_len = entry->length,
			.imm_data = entry->flags & IBV_WC_WITH_IMM ? htobe32(entry->immediate) : entry->immediate,
			.qp_num = entry->qpn, .src_qp = entry->source_qpn, .wc_flags = entry->flags, .sl = packet_type(entry),
		};
	}
	if (count)
		atomic_store_explicit(&ring->control->consumed, first + count, memory_order_release);
	return count;
}

int poll_cq(struct ibv_cq *verbs, int most, struct ibv_wc *wc)
{
	struct cq *cq = (struct cq *)verbs;

	if (!lock_ring(cq))
		return -fail(EIO);
	int count = take(&cq->ring, most, wc);
	pthread_mutex_unlock(&cq->ring.lock);
	if (!count)
		return -note_empty_poll(cq);
	note_completions(cq, count);
	return count;
}

/* Only the consumer touches published entries, so the older ones can move up over the gaps. */
static void discard_from(struct ibv_cq *verbs, uint32_t qpn)
{
	struct cq *cq = (struct cq *)verbs;

	if (!lock_ring(cq))
		return;
	uint32_t first = atomic_load(&cq->ring.control->consumed), index = atomic_load(&cq->ring.control->produced), kept = index;
	while (index != first) {
		const struct completion_entry *entry = ring_entry(&cq->ring, --index);

		if (entry->qpn == qpn) {
			count_polled(cq, entry);
			continue;
		}
		kept--;
		if (kept == index)
			continue;
		if (has_payload(entry)) /* which does not move with it */
			deliver_payload(cq, index, false);
		memcpy(ring_entry(&cq->ring, kept), entry, cq->ring.stride);
	}
	atomic_store(&cq->ring.control->consumed, kept);
	pthread_mutex_unlock(&cq->ring.lock);
}

/* Programs expect no completion of a queue pair that they have reset or destroyed. */
void discard_completions(struct ibv_qp *qp)
{
	discard_from(qp->send_cq, qp->qp_num);
	if (qp->recv_cq != qp->send_cq)
		discard_from(qp->recv_cq, qp->qp_num);
}

int req_notify_cq(struct ibv_cq *verbs, int solicited_only)
{
	struct cq *cq = (struct cq *)verbs;
	uint32_t interest = solicited_only ? ROCED_NEXT_SOLICITED : ROCED_NEXT_COMPLETION;

	if (!lock_ring(cq))
		return fail(EIO);
	if (interest > atomic_load(&cq->ring.control->signal))
		atomic_store(&cq->ring.control->signal, interest);
	pthread_mutex_unlock(&cq->ring.lock);
	note_progress(); /* the thread is about to sleep on its channel */
	return 0;
}

static int next_poll(struct ibv_cq_ex *extended)
{
	struct cq *cq = (struct cq *)extended;

	if (!take(&cq->ring, 1, &cq->current))
		return ENOENT;
	cq->taken++;
	extended->wr_id = cq->current.wr_id;
	extended->status = cq->current.status;
	return 0;
}

static void end_poll(struct ibv_cq_ex *extended)
{
	struct cq *cq = (struct cq *)extended;
	uint32_t taken = cq->taken;

	cq->taken = 0;
	pthread_mutex_unlock(&cq->ring.lock);
	if (taken)
		note_completions(cq, taken);
}

static int start_poll(struct ibv_cq_ex *extended, struct ibv_poll_cq_attr *attr)
{
	if (attr && attr->comp_mask)
		return EINVAL;
	if (!lock_ring((struct cq *)extended))
		return EIO;
	if (!next_poll(extended))
		return 0;
	end_poll(extended);
	return note_empty_poll((struct cq *)extended) ? EIO : ENOENT;
}

#define READER(type, field) \
	static type read_##field(struct ibv_cq_ex *extended) { return ((struct cq *)extended)->current.field; }

READER(enum ibv_wc_opcode, opcode)
READER(uint32_t, vendor_err)
READER(uint32_t, byte_len)
READER(__be32, imm_data)
READER(uint32_t, qp_num)
READER(uint32_t, src_qp)
READER(unsigned, wc_flags)
READER(uint32_t, slid)
READER(uint8_t, sl)
READER(uint8_t, dlid_path_bits)

static uint64_t read_completion_ts(struct ibv_cq_ex *extended) { return ((struct cq *)extended)->time.monotonic; }
static uint64_t read_completion_wallclock_ns(struct ibv_cq_ex *extended) { return ((struct cq *)extended)->time.wall_clock; }

void offer_extended_polls(struct ibv_cq_ex *cq)
{
	cq->start_poll = start_poll;
	cq->next_poll = next_poll;
	cq->end_poll = end_poll;
	cq->read_opcode = read_opcode;
	cq->read_vendor_err = read_vendor_err;
	cq->read_byte_len = read_byte_len;
	cq->read_imm_data = read_imm_data;
	cq->read_qp_num = read_qp_num;
	cq->read_src_qp = read_src_qp;
	cq->read_wc_flags = read_wc_flags;
	cq->read_slid = read_slid;
	cq->read_sl = read_sl;
	cq->read_dlid_path_bits = read_dlid_path_bits;
	cq->read_completion_ts = read_completion_ts;
	cq->read_completion_wallclock_ns = read_completion_wallclock_ns;
}
