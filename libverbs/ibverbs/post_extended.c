/* The ibv_wr_* calls. They fill the ring in place, and publish all of it or nothing. */
#include <endian.h>

#include "objects.h"

static void note(struct qp *qp, int error)
{
	if (error) {
		qp->error = error;
		qp->building = NULL;
	}
}

static void wr_start(struct ibv_qp_ex *extended)
{
	struct qp *qp = (struct qp *)extended;

	pthread_mutex_lock(&qp->sends.lock);
	qp->next = ring_produced(&qp->sends);
	qp->building = NULL;
	qp->error = 0;
}

static void wr_abort(struct ibv_qp_ex *extended)
{
	pthread_mutex_unlock(&((struct qp *)extended)->sends.lock);
}

static int wr_complete(struct ibv_qp_ex *extended)
{
	struct qp *qp = (struct qp *)extended;
	int error = qp->error;

	if (!error)
		publish_sends(qp, qp->next);
	pthread_mutex_unlock(&qp->sends.lock);
	return error ? fail(error) : 0;
}

/* Returns the new entry, or NULL after an error. */
static struct send_entry *begin(struct ibv_qp_ex *extended, enum ibv_wr_opcode op, uint32_t rkey, uint64_t address, uint32_t immediate)
{
	struct qp *qp = (struct qp *)extended;

	if (!qp->error)
		note(qp, begin_send(qp, qp->next++, op, extended->wr_id, extended->wr_flags, &qp->building));
	if (qp->building) {
		qp->building->rkey = rkey;
		qp->building->remote_addr = address;
		qp->building->immediate = immediate;
	}
	return qp->building;
}

static void wr_send(struct ibv_qp_ex *qp)
{
	begin(qp, IBV_WR_SEND, 0, 0, 0);
}

static void wr_send_imm(struct ibv_qp_ex *qp, __be32 immediate)
{
	begin(qp, IBV_WR_SEND_WITH_IMM, 0, 0, be32toh(immediate));
}

static void wr_send_inv(struct ibv_qp_ex *qp, uint32_t key)
{
	begin(qp, IBV_WR_SEND_WITH_INV, 0, 0, key);
}

static void wr_local_inv(struct ibv_qp_ex *qp, uint32_t key)
{
	begin(qp, IBV_WR_LOCAL_INV, 0, 0, key);
}

static void wr_rdma_read(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t address)
{
	begin(qp, IBV_WR_RDMA_READ, rkey, address, 0);
}

static void wr_rdma_write(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t address)
{
	begin(qp, IBV_WR_RDMA_WRITE, rkey, address, 0);
}

static void wr_rdma_write_imm(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t address, __be32 immediate)
{
	begin(qp, IBV_WR_RDMA_WRITE_WITH_IMM, rkey, address, be32toh(immediate));
}

static void wr_atomic_cmp_swp(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t address, uint64_t compare, uint64_t swap)
{
	struct send_entry *entry = begin(qp, IBV_WR_ATOMIC_CMP_AND_SWP, rkey, address, 0);

	if (entry) {
		entry->compare = compare;
		entry->swap_or_add = swap;
	}
}

static void wr_atomic_fetch_add(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t address, uint64_t add)
{
	struct send_entry *entry = begin(qp, IBV_WR_ATOMIC_FETCH_AND_ADD, rkey, address, 0);

	if (entry)
		entry->swap_or_add = add;
}

static void wr_atomic_write(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t address, const void *value)
{
	struct send_entry *entry = begin(qp, IBV_WR_ATOMIC_WRITE, rkey, address, 0);

	if (entry)
		memcpy(&entry->swap_or_add, value, sizeof(entry->swap_or_add));
}

static void wr_bind_mw(struct ibv_qp_ex *qp, struct ibv_mw *mw, uint32_t key, const struct ibv_mw_bind_info *info)
{
	struct send_entry *entry = begin(qp, IBV_WR_BIND_MW, 0, 0, 0);

	if (entry)
		note((struct qp *)qp, set_binding(entry, mw, key, info));
}

static void wr_send_tso(struct ibv_qp_ex *qp, UNUSED void *header, UNUSED uint16_t size, UNUSED uint16_t mss)
{
	note((struct qp *)qp, EOPNOTSUPP);
}

static void wr_set_xrc_srqn(struct ibv_qp_ex *qp, UNUSED uint32_t number)
{
	note((struct qp *)qp, EOPNOTSUPP);
}

static void wr_set_ud_addr(struct ibv_qp_ex *qp, struct ibv_ah *ah, uint32_t qpn, uint32_t qkey)
{
	struct send_entry *entry = ((struct qp *)qp)->building;

	if (entry) {
		entry->address_handle = ah->handle;
		entry->remote_qpn = qpn;
		entry->qkey = qkey;
	}
}

static void wr_set_sge_list(struct ibv_qp_ex *extended, size_t count, const struct ibv_sge *segments)
{
	struct qp *qp = (struct qp *)extended;

	if (qp->building)
		note(qp, set_segments(qp, qp->building, segments, count));
}

static void wr_set_sge(struct ibv_qp_ex *qp, uint32_t lkey, uint64_t address, uint32_t length)
{
	wr_set_sge_list(qp, 1, &(struct ibv_sge){ address, length, lkey });
}

static void wr_set_inline_data_list(struct ibv_qp_ex *extended, size_t count, const struct ibv_data_buf *parts)
{
	struct qp *qp = (struct qp *)extended;

	for (size_t i = 0; i < count && qp->building; i++)
		note(qp, append_inline(qp, qp->building, parts[i].addr, parts[i].length));
}

static void wr_set_inline_data(struct ibv_qp_ex *qp, void *data, size_t length)
{
	wr_set_inline_data_list(qp, 1, &(struct ibv_data_buf){ data, length });
}

void offer_extended_posts(struct ibv_qp_ex *qp)
{
	qp->wr_start = wr_start;
	qp->wr_complete = wr_complete;
	qp->wr_abort = wr_abort;
	qp->wr_send = wr_send;
	qp->wr_send_imm = wr_send_imm;
	qp->wr_send_inv = wr_send_inv;
	qp->wr_send_tso = wr_send_tso;
	qp->wr_local_inv = wr_local_inv;
	qp->wr_rdma_read = wr_rdma_read;
	qp->wr_rdma_write = wr_rdma_write;
	qp->wr_rdma_write_imm = wr_rdma_write_imm;
	qp->wr_atomic_cmp_swp = wr_atomic_cmp_swp;
	qp->wr_atomic_fetch_add = wr_atomic_fetch_add;
	qp->wr_atomic_write = wr_atomic_write;
	qp->wr_bind_mw = wr_bind_mw;
	qp->wr_set_ud_addr = wr_set_ud_addr;
	qp->wr_set_xrc_srqn = wr_set_xrc_srqn;
	qp->wr_set_sge = wr_set_sge;
	qp->wr_set_sge_list = wr_set_sge_list;
	qp->wr_set_inline_data = wr_set_inline_data;
	qp->wr_set_inline_data_list = wr_set_inline_data_list;
}
