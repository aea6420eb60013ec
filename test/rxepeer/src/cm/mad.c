/* The MAD layer, for one agent on rxe's QP 1. It repeats a message until its sender cancels it. */
#include "core.h"
#include "host/host.h"

#define QUEUE_DEPTH 512

struct outgoing {
	struct ib_mad_send_buf buffer;
	struct ib_mad mad;
	u32 remote_qpn;
	int retries_left;
	enum { IDLE, IN_QP, AWAITING_ANSWER } state;
	enum ib_wc_status status;
	struct delayed_work timeout;
};

struct incoming {
	struct ib_mad_recv_wc delivered;
	struct ib_wc wc;
	struct { struct ib_grh grh; struct ib_mad mad; } packet;
};

static struct ib_mad_agent agent;
static struct ib_mad_reg_req wanted;
static struct workqueue_struct *queue;
static u32 lkey;

static int post_send(struct outgoing *out)
{
	struct ib_sge sge = { (uintptr_t)&out->mad, sizeof(out->mad), lkey };
	struct ib_ud_wr request = {
		{ .wr_id = (uintptr_t)out, .sg_list = &sge, .num_sge = 1, .opcode = IB_WR_SEND },
		.ah = out->buffer.ah, .remote_qpn = out->remote_qpn, .remote_qkey = IB_QP1_QKEY, .port_num = 1,
	};
	int err = ib_post_send(agent.qp, &request.wr, NULL);

	out->state = err ? IDLE : IN_QP;
	return err;
}

static void finish(struct outgoing *out)
{
	out->state = IDLE;
	agent.send_handler(&agent, &(struct ib_mad_send_wc){ &out->buffer, out->status });
}

static void time_out(struct work_struct *work)
{
	struct outgoing *out = container_of(work, struct outgoing, timeout.work);

	if (out->status == IB_WC_SUCCESS && out->retries_left > 0) {
		out->retries_left--;
		out->buffer.retries++;
		if (!post_send(out))
			return;
	}
	out->status = out->status ?: IB_WC_RESP_TIMEOUT_ERR;
	finish(out);
}

static void take_sent(const struct ib_wc *wc)
{
	struct outgoing *out = (struct outgoing *)(uintptr_t)wc->wr_id;

	out->status = out->status ?: wc->status;
	if (out->status != IB_WC_SUCCESS || !out->buffer.timeout_ms) {
		finish(out);
		return;
	}
	out->state = AWAITING_ANSWER;
	queue_delayed_work(queue, &out->timeout, out->buffer.timeout_ms);
}

struct ib_mad_send_buf *ib_create_send_mad(struct ib_mad_agent *sender, u32 remote_qpn, u16 pkey_index, int rmpp,
					   int header_length, int data_length, gfp_t flags, u8 base_version)
{
	struct outgoing *out = calloc(1, sizeof(*out));

	if (!out)
		return ERR_PTR(-ENOMEM);
	out->buffer = (struct ib_mad_send_buf){ .mad = &out->mad, .mad_agent = sender };
	out->remote_qpn = remote_qpn;
	INIT_DELAYED_WORK(&out->timeout, time_out);
	return &out->buffer;
}

int ib_post_send_mad(struct ib_mad_send_buf *buffer, struct ib_mad_send_buf **bad)
{
	struct outgoing *out = container_of(buffer, struct outgoing, buffer);

	/* From here on the field counts the repeats that were made. */
	out->retries_left = buffer->retries;
	buffer->retries = 0;
	return post_send(out);
}

/* A time of 0 cancels. */
int ib_modify_mad(struct ib_mad_send_buf *buffer, u32 timeout_ms)
{
	struct outgoing *out = container_of(buffer, struct outgoing, buffer);

	if (!buffer || out->state == IDLE || out->status != IB_WC_SUCCESS)
		return -EINVAL;
	buffer->timeout_ms = timeout_ms;
	if (!timeout_ms)
		out->status = IB_WC_WR_FLUSH_ERR;
	if (out->state == AWAITING_ANSWER) {
		cancel_delayed_work(&out->timeout);
		queue_delayed_work(queue, &out->timeout, timeout_ms);
	}
	return 0;
}

void ib_free_send_mad(struct ib_mad_send_buf *buffer)
{
	free(container_of(buffer, struct outgoing, buffer));
}

static int post_receive(void)
{
	struct incoming *in = calloc(1, sizeof(*in));

	if (!in)
		return -ENOMEM;

	struct ib_sge sge = { (uintptr_t)&in->packet, sizeof(in->packet), lkey };

	return ib_post_recv(agent.qp, &(struct ib_recv_wr){ .wr_id = (uintptr_t)in, .sg_list = &sge, .num_sge = 1 }, NULL);
}

static bool is_wanted(const struct ib_mad_hdr *header)
{
	return header->base_version == IB_MGMT_BASE_VERSION && header->mgmt_class == wanted.mgmt_class &&
	       header->class_version == wanted.mgmt_class_version && header->method < IB_MGMT_MAX_METHODS &&
	       test_bit(header->method, wanted.method_mask);
}

static void take_received(const struct ib_wc *wc)
{
	struct incoming *in = (struct incoming *)(uintptr_t)wc->wr_id;

	if (wc->status != IB_WC_SUCCESS) {
		pr_err("QP 1 failed with status %d\n", wc->status);
		free(in);
		return;
	}
	WARN_ON(post_receive());
	in->wc = *wc;
	in->delivered = (struct ib_mad_recv_wc){
		&in->wc, { .grh = &in->packet.grh, .mad = &in->packet.mad }, .mad_len = sizeof(in->packet.mad),
	};
	if (is_wanted(&in->packet.mad.mad_hdr))
		agent.recv_handler(&agent, NULL, &in->delivered);
	else
		free(in);
}

void ib_free_recv_mad(struct ib_mad_recv_wc *delivered)
{
	free(container_of(delivered, struct incoming, delivered));
}

static void drain(struct ib_cq *cq, void (*take)(const struct ib_wc *))
{
	struct ib_wc wc;

	ib_req_notify_cq(cq, IB_CQ_NEXT_COMP);
	while (ib_poll_cq(cq, 1, &wc) == 1)
		take(&wc);
}

static void drain_both(struct work_struct *work)
{
	drain(agent.qp->send_cq, take_sent);
	drain(agent.qp->recv_cq, take_received);
}

static void announce(struct ib_cq *cq, void *context)
{
	static struct work_struct work = { .function = drain_both };

	queue_work(queue, &work);
}

static int make_cq(struct ib_device *device, struct ib_cq **cq)
{
	*cq = rdma_zalloc_drv_obj(device, ib_cq);
	if (!*cq)
		return -ENOMEM;
	**cq = (struct ib_cq){ .device = device, .comp_handler = announce };
	return device->ops.create_cq(*cq, &(struct ib_cq_init_attr){ .cqe = QUEUE_DEPTH }, NULL) ?:
	       ib_req_notify_cq(*cq, IB_CQ_NEXT_COMP);
}

static int make_qp(struct ib_device *device)
{
	struct ib_pd *pd = rdma_zalloc_drv_obj(device, ib_pd);
	struct ib_qp *qp = calloc(1, device->ops.size_ib_qp);
	struct ib_qp_init_attr init = {
		.qp_type = IB_QPT_GSI, .port_num = 1, .sq_sig_type = IB_SIGNAL_ALL_WR,
		.cap = { .max_send_wr = QUEUE_DEPTH, .max_recv_wr = QUEUE_DEPTH, .max_send_sge = 1, .max_recv_sge = 1 },
	};

	if (!pd || !qp)
		return -ENOMEM;
	pd->device = device;
	int err = device->ops.alloc_pd(pd, NULL) ?: make_cq(device, &init.send_cq) ?: make_cq(device, &init.recv_cq);

	if (err)
		return err;

	struct ib_mr *all_memory = device->ops.get_dma_mr(pd, IB_ACCESS_LOCAL_WRITE);

	if (IS_ERR(all_memory))
		return PTR_ERR(all_memory);
	lkey = all_memory->lkey;
	*qp = (struct ib_qp){
		.device = device, .pd = pd, .qp_type = IB_QPT_GSI, .port = 1, .send_cq = init.send_cq, .recv_cq = init.recv_cq,
	};
	agent.qp = qp;
	return device->ops.create_qp(qp, &init, NULL);
}

static int move_qp(enum ib_qp_state state, int mask)
{
	struct ib_qp_attr attr = { .qp_state = state, .qkey = IB_QP1_QKEY };

	return agent.device->ops.modify_qp(agent.qp, &attr, IB_QP_STATE | mask, NULL);
}

struct ib_mad_agent *ib_register_mad_agent(struct ib_device *device, u32 port, enum ib_qp_type type,
					   struct ib_mad_reg_req *request, u8 rmpp_version, ib_mad_send_handler sent,
					   ib_mad_recv_handler received, void *context, u32 flags)
{
	agent = (struct ib_mad_agent){
		.device = device, .port_num = port, .send_handler = sent, .recv_handler = received, .context = context,
		.hi_tid = arc4random(),
	};
	wanted = *request;
	queue = make_workqueue("ib_mad");
	if (!queue)
		return ERR_PTR(-ENOMEM);

	int err = wire_open() ?: make_qp(device) ?: move_qp(IB_QPS_INIT, IB_QP_PKEY_INDEX | IB_QP_QKEY) ?:
		  move_qp(IB_QPS_RTR, 0) ?: move_qp(IB_QPS_RTS, IB_QP_SQ_PSN);

	for (int i = 0; !err && i < QUEUE_DEPTH; i++)
		err = post_receive();
	return err ? ERR_PTR(err) : &agent;
}

void ib_unregister_mad_agent(struct ib_mad_agent *unused) { }
