/* Posting to the rings. Only waking a sleeping engine takes a system call. */
#include <endian.h>
#include <sys/socket.h>

#include "objects.h"

/* The extended queue pair's flags are these opcodes' bits, but for the last. */
#define FLAG_OF(op) ((op) == IBV_WR_ATOMIC_WRITE ? (uint64_t)IBV_QP_EX_WITH_ATOMIC_WRITE : (op) < IBV_WR_TSO ? UINT64_C(1) << (op) : 0)

uint64_t operations_of(enum ibv_qp_type type)
{
	const uint64_t ud = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM;
	const uint64_t uc = ud | IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM | IBV_QP_EX_WITH_LOCAL_INV | IBV_QP_EX_WITH_BIND_MW;
	const uint64_t rc = uc | IBV_QP_EX_WITH_RDMA_READ | IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP | IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD |
			    IBV_QP_EX_WITH_SEND_WITH_INV | IBV_QP_EX_WITH_ATOMIC_WRITE;

	return type == IBV_QPT_RC ? rc : type == IBV_QPT_UC ? uc : type == IBV_QPT_UD ? ud : 0;
}

static enum ibv_qp_state state_of(const struct qp *qp)
{
	return atomic_load(&qp->sends.control->signal);
}

static void ring_doorbell(const struct qp *qp)
{
	struct context *context = context_of(qp->verbs.context);

	if (doorbell_ring(context->doorbell, qp->slot) && send(context->events.fd, "", 1, MSG_DONTWAIT | MSG_NOSIGNAL) < 0)
		session_ended(context);
}

int begin_send(struct qp *qp, uint32_t index, enum ibv_wr_opcode op, uint64_t id, unsigned flags, struct send_entry **entry)
{
	*entry = NULL;
	if (context_of(qp->verbs.context)->gone)
		return EIO;
	if (state_of(qp) < IBV_QPS_RTS || !(FLAG_OF(op) & operations_of(qp->verbs.qp_type)))
		return EINVAL;
	if (index - qp->oldest_held >= qp->sends.depth)
		free_send_slots(qp);
	if (index - qp->oldest_held >= qp->sends.depth)
		return ENOMEM;
	*entry = ring_entry(&qp->sends, index);
	if (op >= IBV_WR_RDMA_READ && op <= IBV_WR_ATOMIC_FETCH_AND_ADD)
		qp->after_reads = index + 1;
	**entry = (struct send_entry){ .id = id, .op = op, .flags = flags & (IBV_SEND_FENCE | IBV_SEND_SIGNALED | IBV_SEND_SOLICITED) };
	return 0;
}

int set_segments(struct qp *qp, struct send_entry *entry, const struct ibv_sge *segments, size_t count)
{
	if (count > qp->cap.max_send_sge)
		return EINVAL;
	for (size_t i = 0; i < count; i++)
		entry->segments[i] = segments[i];
	entry->count = count;
	return 0;
}

int append_inline(struct qp *qp, struct send_entry *entry, const void *data, size_t length)
{
	if (!carries_data(entry->op) || length > qp->cap.max_inline_data - entry->count)
		return EINVAL;
	if (length)
		memcpy((char *)entry->segments + entry->count, data, length);
	entry->count += length;
	entry->flags |= IBV_SEND_INLINE;
	return 0;
}

int set_binding(struct send_entry *entry, struct ibv_mw *mw, uint32_t key, const struct ibv_mw_bind_info *info)
{
	if (info->length > UINT32_MAX)
		return EINVAL;
	entry->rkey = mw->rkey;
	entry->immediate = (mw->rkey & ~0xffu) | (key & 0xff);
	entry->access = info->mw_access_flags;
	entry->segments[0] = (struct ibv_sge){ info->addr, info->length, info->mr ? info->mr->lkey : 0 };
	entry->count = 1;
	return 0;
}

void publish_sends(struct qp *qp, uint32_t end)
{
	if (end == ring_produced(&qp->sends))
		return;
	uint32_t outstanding = end - atomic_load_explicit(&qp->sends.control->consumed, memory_order_relaxed);

	note_sends(context_of(qp->verbs.context)->doorbell, outstanding, ring_entry(&qp->sends, end - 1));
	if (context_of(qp->verbs.context)->payloads.region_count)
		copy_payloads(qp, end);
	ring_publish(&qp->sends, end);
	ring_doorbell(qp);
}

static int set_data(struct qp *qp, struct send_entry *entry, const struct ibv_send_wr *wr)
{
	int error = 0;

	if (!(wr->send_flags & IBV_SEND_INLINE) || !carries_data(wr->opcode))
		return set_segments(qp, entry, wr->sg_list, wr->num_sge);
	for (int i = 0; i < wr->num_sge && !error; i++)
		error = append_inline(qp, entry, (void *)(uintptr_t)wr->sg_list[i].addr, wr->sg_list[i].length);
	return error;
}

static int fill(struct qp *qp, struct send_entry *entry, const struct ibv_send_wr *wr)
{
	bool invalidates = wr->opcode == IBV_WR_LOCAL_INV || wr->opcode == IBV_WR_SEND_WITH_INV;

	entry->immediate = invalidates ? wr->invalidate_rkey : be32toh(wr->imm_data);
	if (qp->verbs.qp_type == IBV_QPT_UD) {
		if (!wr->wr.ud.ah)
			return EINVAL;
		entry->address_handle = wr->wr.ud.ah->handle;
		entry->remote_qpn = wr->wr.ud.remote_qpn;
		entry->qkey = wr->wr.ud.remote_qkey;
		return set_data(qp, entry, wr);
	}
	entry->remote_addr = wr->wr.rdma.remote_addr;
	entry->rkey = wr->wr.rdma.rkey;
	switch (wr->opcode) {
	case IBV_WR_LOCAL_INV:
		return 0;
	case IBV_WR_BIND_MW:
		return set_binding(entry, wr->bind_mw.mw, wr->bind_mw.rkey, &wr->bind_mw.bind_info);
	case IBV_WR_ATOMIC_WRITE:
		if (wr->num_sge != 1 || wr->sg_list[0].length != sizeof(entry->swap_or_add))
			return EINVAL;
		memcpy(&entry->swap_or_add, (void *)(uintptr_t)wr->sg_list[0].addr, sizeof(entry->swap_or_add));
		return 0;
	case IBV_WR_ATOMIC_CMP_AND_SWP:
		entry->rkey = wr->wr.atomic.rkey;
		entry->compare = wr->wr.atomic.compare_add;
		entry->swap_or_add = wr->wr.atomic.swap;
		break;
	case IBV_WR_ATOMIC_FETCH_AND_ADD:
		entry->rkey = wr->wr.atomic.rkey;
		entry->swap_or_add = wr->wr.atomic.compare_add;
		break;
	default:
		break;
	}
	return set_data(qp, entry, wr);
}

int post_send(struct ibv_qp *verbs, struct ibv_send_wr *wr, struct ibv_send_wr **bad)
{
	struct qp *qp = (struct qp *)verbs;
	struct send_entry *entry;
	int error = 0;

	pthread_mutex_lock(&qp->sends.lock);
	uint32_t index = ring_produced(&qp->sends);
	for (; wr; wr = wr->next, index++)
		if ((error = begin_send(qp, index, wr->opcode, wr->wr_id, wr->send_flags, &entry)) || (error = fill(qp, entry, wr)))
			break;
	publish_sends(qp, index);
	pthread_mutex_unlock(&qp->sends.lock);
	if (error && bad)
		*bad = wr;
	return error ? fail(error) : 0;
}

int bind_mw(struct ibv_qp *qp, struct ibv_mw *mw, struct ibv_mw_bind *bind)
{
	struct ibv_send_wr wr = {
		.wr_id = bind->wr_id, .opcode = IBV_WR_BIND_MW, .send_flags = bind->send_flags,
		.bind_mw = { mw, ibv_inc_rkey(mw->rkey), bind->bind_info },
	};
	int error = bind->bind_info.mw_access_flags & IBV_ACCESS_ZERO_BASED ? fail(EINVAL) : post_send(qp, &wr, NULL);

	if (!error)
		mw->rkey = wr.bind_mw.rkey;
	return error;
}

static int add_receive(struct ring *ring, const _Atomic uint32_t *freed, uint32_t index, const struct ibv_recv_wr *wr)
{
	struct receive_entry *entry = ring_vacancy(ring, index);

	if ((size_t)wr->num_sge > (ring->stride - sizeof(*entry)) / sizeof(*wr->sg_list))
		return EINVAL;
	if (!entry || (int32_t)(index - *freed) >= (int32_t)ring->depth)
		return ENOMEM;
	*entry = (struct receive_entry){ .id = wr->wr_id, .count = wr->num_sge };
	for (int i = 0; i < wr->num_sge; i++)
		entry->segments[i] = wr->sg_list[i];
	return 0;
}

static int post_receives(struct ibv_context *context, struct ring *ring, const _Atomic uint32_t *freed, int error,
			 struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
	if (context_of(context)->gone)
		error = EIO;
	if (!error) {
		pthread_mutex_lock(&ring->lock);
		uint32_t index = ring_produced(ring);
		for (; wr && !(error = add_receive(ring, freed, index, wr)); wr = wr->next)
			index++;
		ring_publish(ring, index);
		pthread_mutex_unlock(&ring->lock);
	}
	if (error && bad)
		*bad = wr;
	return error ? fail(error) : 0;
}

int post_recv(struct ibv_qp *verbs, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
	struct qp *qp = (struct qp *)verbs;
	int error = post_receives(verbs->context, &qp->receives, &qp->polled_receives.count,
				  verbs->srq || state_of(qp) == IBV_QPS_RESET ? EINVAL : 0, wr, bad);

	if (error != EIO && state_of(qp) == IBV_QPS_ERR) /* only a flush needs the engine's attention */
		ring_doorbell(qp);
	return error;
}

int post_srq_recv(struct ibv_srq *verbs, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
	struct srq *srq = (struct srq *)verbs;

	return post_receives(verbs->context, &srq->ring, &srq->freed, 0, wr, bad);
}
