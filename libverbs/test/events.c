#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "rig.h"

/* Raises a completion event, and returns once it has been sent. */
static void raise_event(struct ibv_qp *failed)
{
	CHECK(!ibv_req_notify_cq(failed->recv_cq, 0));
	post_buffer(failed, 0, NULL, 0, 0);
	expect(failed->recv_cq, IBV_WC_WR_FLUSH_ERR);
	move_to(failed, IBV_QPS_ERR);
}

static struct ibv_cq *take_event(struct ibv_comp_channel *channel)
{
	struct ibv_cq *cq;
	void *cq_context;

	if (ibv_get_cq_event(channel, &cq, &cq_context))
		return NULL;
	CHECK(cq_context == cq->cq_context);
	ibv_ack_cq_events(cq, 1);
	return cq;
}

/* More events than a socket holds all arrive, and O_NONBLOCK is honoured. */
void completion_events(struct rig *rig)
{
	move_to(rig->a, IBV_QPS_ERR);
	for (int i = 0; i < 1000; i++)
		raise_event(rig->a);
	for (int i = 0; i < 1000; i++)
		CHECK(take_event(rig->channel) == rig->cq);
	CHECK(!readable(rig->channel->fd) && !fcntl(rig->channel->fd, F_SETFL, O_NONBLOCK));
	CHECK(!take_event(rig->channel) && errno == EAGAIN);
}

/* A destroyed queue's events are never handed out, and never make the channel readable. */
void stale_events(struct rig *rig)
{
	struct ibv_cq *doomed = ibv_create_cq(rig->context, 8, NULL, rig->channel, 0);
	struct ibv_qp *qp = new_qp(rig, IBV_QPT_RC, doomed, NULL);

	move_to(qp, IBV_QPS_ERR);
	move_to(rig->a, IBV_QPS_ERR);
	raise_event(qp);
	raise_event(rig->a);
	raise_event(qp);
	CHECK(!ibv_destroy_qp(qp) && !ibv_destroy_cq(doomed));
	CHECK(readable(rig->channel->fd) && take_event(rig->channel) == rig->cq && !readable(rig->channel->fd));
}

static void expect_async(struct rig *rig, enum ibv_event_type type, void *element)
{
	struct ibv_async_event event;

	CHECK(!ibv_get_async_event(rig->context, &event) && event.event_type == type && event.element.qp == element);
	ibv_ack_async_event(&event);
}

void async_events(struct rig *rig)
{
	struct ibv_srq *srq = ibv_create_srq(rig->pd, &(struct ibv_srq_init_attr){ .attr = { 4, 1, 0 } });
	struct ibv_cq *tiny = ibv_create_cq(rig->context, 1, NULL, NULL, 0);
	struct ibv_qp *sender = new_qp(rig, IBV_QPT_RC, rig->cq, NULL), *receiver = new_qp(rig, IBV_QPT_RC, tiny, srq);
	struct ibv_srq_attr attr = { .srq_limit = 2 };

	connect_qps(sender, receiver);
	post_buffer(receiver, 0, NULL, 0, 0);
	post_buffer(receiver, 0, NULL, 0, 0);
	CHECK(!ibv_modify_srq(srq, &attr, IBV_SRQ_LIMIT) && !readable(rig->context->async_fd));
	CHECK(!post(sender, IBV_WR_SEND, NULL, 0, 0, NULL, 0));
	expect_async(rig, IBV_EVENT_SRQ_LIMIT_REACHED, srq);
	CHECK(!ibv_query_srq(srq, &attr) && attr.srq_limit == 0 && attr.max_wr == 4);
	CHECK(!post(sender, IBV_WR_SEND, NULL, 0, 0, NULL, 0));
	expect_async(rig, IBV_EVENT_CQ_ERR, tiny);
	expect_async(rig, IBV_EVENT_QP_FATAL, receiver);
	expect_async(rig, IBV_EVENT_QP_LAST_WQE_REACHED, receiver);
	CHECK(!ibv_destroy_qp(sender) && !ibv_destroy_qp(receiver) && !ibv_destroy_cq(tiny) && !ibv_destroy_srq(srq));
}

static void copy_a_byte(struct rig *rig, char value)
{
	rig->bytes[0] = value;
	CHECK(!post(rig->a, IBV_WR_RDMA_WRITE, rig->bytes, 1, rig->mr->lkey, rig->bytes + 1, rig->mr->rkey));
	expect(rig->cq, IBV_WC_SUCCESS);
	CHECK(rig->bytes[1] == value);
}

/* A child cannot use or harm its parent's objects, and can open its own. */
void forks(struct rig *rig)
{
	int status;

	copy_a_byte(rig, 1);
	if (!fork()) {
		CHECK(post(rig->a, IBV_WR_SEND, NULL, 0, 0, NULL, 0) == EIO && ibv_poll_cq(rig->cq, 1, &(struct ibv_wc){ 0 }) < 0);
		CHECK(!ibv_alloc_pd(rig->context) && errno == EIO);
		close_rig(rig);
		open_rig(rig);
		copy_a_byte(rig, 2);
		_exit(0);
	}
	CHECK(wait(&status) > 0 && status == 0 && rig->bytes[1] == 1);
	copy_a_byte(rig, 3);
}

/* The test kills the daemon. */
void outliving(struct rig *rig)
{
	puts("connected");
	expect_async(rig, IBV_EVENT_DEVICE_FATAL, NULL);
	CHECK(ibv_get_async_event(rig->context, &(struct ibv_async_event){ 0 }) && errno == EIO);
	CHECK(!take_event(rig->channel) && errno == EIO);
	CHECK(ibv_poll_cq(rig->cq, 1, &(struct ibv_wc){ 0 }) < 0);
	CHECK(post(rig->a, IBV_WR_SEND, NULL, 0, 0, NULL, 0) == EIO && !ibv_alloc_pd(rig->context));
}
