/* What two ends tell each other, and what becomes of their queue pairs. */
#include <pthread.h>
#include <rdma/rsocket.h>

#include "rig.h"

static struct ibv_qp_attr query(struct ibv_qp *qp)
{
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;

	CHECK(!ibv_query_qp(qp, &attr, IBV_QP_STATE | IBV_QP_AV, &init));
	return attr;
}

void offers(void)
{
	struct rig rig;
	char full[196];
	uint8_t class = 104, timeout = 12;

	open_rig(&rig, RDMA_PS_TCP);
	for (size_t i = 0; i < sizeof(full); i++)
		full[i] = i + 1;
	struct rdma_cm_id *active = with_qp(resolve(rig.dialling, RDMA_PS_TCP, SERVICE));
	struct rdma_conn_param offer = { full, 57, .responder_resources = 2, .initiator_depth = 8, .retry_count = 5, .rnr_retry_count = 3 };

	CHECK(!rdma_set_option(active, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &class, 1));
	CHECK(!rdma_set_option(active, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &timeout, 1));
	FAILS(rdma_connect(active, &offer), EINVAL);
	offer.private_data_len = 56;
	CHECK(!rdma_connect(active, &offer));

	struct rdma_cm_event *event = next(rig.serving, RDMA_CM_EVENT_CONNECT_REQUEST);
	struct rdma_cm_id *passive = with_qp(event->id);
	struct rdma_conn_param *got = &event->param.conn;

	CHECK(event->listen_id == rig.listener && passive->context == rig.serving && got->qp_num == active->qp->qp_num);
	CHECK(got->private_data_len == 56 && !memcmp(got->private_data, full, 56));
	CHECK(got->responder_resources == 8 && got->initiator_depth == 2 && got->retry_count == 5 && got->rnr_retry_count == 3);
	CHECK(!memcmp(rdma_get_peer_addr(passive), rdma_get_local_addr(active), sizeof(struct sockaddr_in6)));
	CHECK(!memcmp(rdma_get_local_addr(passive), rdma_get_peer_addr(active), sizeof(struct sockaddr_in6)));
	offer = (struct rdma_conn_param){ full, 196, .responder_resources = 17, .initiator_depth = 1, .rnr_retry_count = 6 };
	FAILS(rdma_accept(passive, &offer), EINVAL);
	offer.responder_resources = 4;
	CHECK(!rdma_accept(passive, &offer) && !rdma_ack_cm_event(event));

	event = next(rig.dialling, RDMA_CM_EVENT_ESTABLISHED);
	CHECK(event->param.conn.private_data_len == 196 && !memcmp(event->param.conn.private_data, full, 196) && !rdma_ack_cm_event(event));
	expect(rig.serving, RDMA_CM_EVENT_ESTABLISHED);
	FAILS(rdma_notify(passive, IBV_EVENT_COMM_EST), EISCONN);
	struct ibv_qp_attr a = query(active->qp), p = query(passive->qp);

	CHECK(a.max_rd_atomic == 4 && a.max_dest_rd_atomic == 1 && a.retry_cnt == 5 && a.rnr_retry == 6 && a.timeout == 12);
	/* The REQ's time-out adds the active end's ACK delay of 15 to the option. */
	CHECK(p.max_rd_atomic == 1 && p.max_dest_rd_atomic == 4 && p.retry_cnt == 5 && p.rnr_retry == 3 && p.timeout == 15);
	CHECK((a.ah_attr.grh.traffic_class & ~3) == class && (p.ah_attr.grh.traffic_class & ~3) == class);
	CHECK(a.path_mtu == active->route.path_rec->mtu && p.path_mtu == passive->route.path_rec->mtu);
	transfer(active, passive, 1);
	transfer(passive, active, 2);

	CHECK(!rdma_disconnect(passive) && query(passive->qp).qp_state == IBV_QPS_ERR);
	expect(rig.dialling, RDMA_CM_EVENT_DISCONNECTED);
	CHECK(query(active->qp).qp_state == IBV_QPS_RTS && !rdma_disconnect(active) && !rdma_disconnect(active));
	expect(rig.serving, RDMA_CM_EVENT_DISCONNECTED);
	expect(rig.serving, RDMA_CM_EVENT_TIMEWAIT_EXIT);
	rdma_destroy_ep(active);
	rdma_destroy_ep(passive);
	close_rig(&rig);
}

static void wants_rejection(struct rig *rig, struct rdma_cm_id *id, int reason, const char *text)
{
	struct rdma_cm_event *event = next(rig->dialling, RDMA_CM_EVENT_REJECTED);

	CHECK(event->id == id && event->status == reason && query(id->qp).qp_state == IBV_QPS_ERR);
	CHECK(event->param.conn.private_data_len == 148 && !strcmp(event->param.conn.private_data, text) && !rdma_ack_cm_event(event));
	rdma_destroy_ep(id);
}

void refusals(void)
{
	struct rig rig;

	open_rig(&rig, RDMA_PS_TCP);
	struct rdma_cm_id *id = with_qp(resolve(rig.dialling, RDMA_PS_TCP, SERVICE + 1));

	CHECK(!rdma_connect(id, NULL));
	wants_rejection(&rig, id, 8, "");

	/* The request's ID may go before its event is acknowledged. */
	id = dial(rig.dialling);
	struct rdma_cm_event *event = next(rig.serving, RDMA_CM_EVENT_CONNECT_REQUEST);

	CHECK(!rdma_reject(event->id, "busy", 4) && !rdma_destroy_id(event->id) && !rdma_ack_cm_event(event));
	wants_rejection(&rig, id, 28, "busy");

	/* A queue pair that cannot be made ready ends the connection at both ends. */
	id = dial(rig.dialling);
	CHECK(!ibv_modify_qp(id->qp, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_ERR }, IBV_QP_STATE));
	struct rdma_cm_id *passive = answer(rig.serving);

	expect(rig.dialling, RDMA_CM_EVENT_CONNECT_ERROR);
	expect(rig.serving, RDMA_CM_EVENT_REJECTED);
	rdma_destroy_ep(passive);
	rdma_destroy_ep(id);

	CHECK(!rdma_create_id(rig.dialling, &id, NULL, RDMA_PS_TCP) && !rdma_resolve_addr(id, NULL, address("255.255.255.255", 1), 1));
	event = next(rig.dialling, RDMA_CM_EVENT_ADDR_ERROR);
	CHECK(event->status == -ENETUNREACH && !event->param.conn.private_data && !rdma_ack_cm_event(event) && !rdma_destroy_id(id));
	close_rig(&rig);
}

/* The peer hears of it while the ID still exists. */
void failed_accepts(void)
{
	static const char excess[197];
	struct rig rig;

	open_rig(&rig, RDMA_PS_TCP);
	struct rdma_cm_id *active = dial(rig.dialling), *passive = with_qp(expect(rig.serving, RDMA_CM_EVENT_CONNECT_REQUEST));

	FAILS(rdma_accept(passive, &(struct rdma_conn_param){ .private_data = excess, .private_data_len = 197 }), EINVAL);
	wants_rejection(&rig, active, 28, "");
	CHECK(query(passive->qp).qp_state == IBV_QPS_ERR);
	FAILS(rdma_accept(passive, NULL), EINVAL);
	rdma_destroy_ep(passive);

	/* What the library itself finds wrong leaves the answer to the program. */
	active = dial(rig.dialling);
	passive = expect(rig.serving, RDMA_CM_EVENT_CONNECT_REQUEST);
	FAILS(rdma_accept(passive, &(struct rdma_conn_param){ .qp_num = active->qp->qp_num, .initiator_depth = 17 }), EINVAL);
	CHECK(!ibv_modify_qp(with_qp(passive)->qp, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_ERR }, IBV_QP_STATE));
	FAILS(rdma_accept(passive, NULL), EINVAL);
	CHECK(!rdma_reject(passive, "sorry", 5));
	wants_rejection(&rig, active, 28, "sorry");
	rdma_destroy_ep(passive);
	close_rig(&rig);

	open_rig(&rig, RDMA_PS_UDP);
	active = with_qp(resolve(rig.dialling, RDMA_PS_UDP, SERVICE));
	CHECK(!rdma_connect(active, NULL));
	passive = with_qp(expect(rig.serving, RDMA_CM_EVENT_CONNECT_REQUEST));
	FAILS(rdma_accept(passive, &(struct rdma_conn_param){ .private_data = excess, .private_data_len = 137 }), EINVAL);
	struct rdma_cm_event *event = next(rig.dialling, RDMA_CM_EVENT_UNREACHABLE);

	CHECK(event->status == 2 && !rdma_ack_cm_event(event));
	rdma_destroy_ep(active);
	rdma_destroy_ep(passive);
	close_rig(&rig);
}

static struct rdma_cm_id *endpoint(int flags, const char *service)
{
	struct ibv_qp_init_attr init = { .cap = { 1, 1, 1, 1, 0 }, .sq_sig_all = 1 };
	struct rdma_addrinfo *info;
	struct rdma_cm_id *id;

	CHECK(!rdma_getaddrinfo(host, service, &(struct rdma_addrinfo){ .ai_flags = flags }, &info) && !rdma_create_ep(&id, info, NULL, &init));
	rdma_freeaddrinfo(info);
	return id;
}

static void *connect_endpoint(void *id)
{
	CHECK(!rdma_connect(id, &(struct rdma_conn_param){ .private_data = "hello", .private_data_len = 6, .rnr_retry_count = 7 }));
	return NULL;
}

static void *disconnect_endpoint(void *id)
{
	CHECK(!rdma_disconnect(id) && !rdma_disconnect(id));
	return NULL;
}

void endpoints(void)
{
	struct rdma_cm_id *listener = endpoint(RAI_PASSIVE, "7471"), *active = endpoint(0, "7472"), *passive;
	pthread_t thread;

	FAILS(rdma_connect(active, NULL), ECONNREFUSED);
	rdma_destroy_ep(active);
	active = endpoint(0, "7471");
	CHECK(!rdma_listen(listener, 1) && !pthread_create(&thread, NULL, connect_endpoint, active) && !rdma_get_request(listener, &passive));
	rdma_destroy_ep(listener);
	CHECK(!strcmp(passive->event->param.conn.private_data, "hello") && !rdma_accept(passive, NULL) && !pthread_join(thread, NULL));
	transfer(active, passive, 3);
	CHECK(!pthread_create(&thread, NULL, disconnect_endpoint, active) && !rdma_disconnect(passive) && !pthread_join(thread, NULL));
	rdma_destroy_ep(active);
	rdma_destroy_ep(passive);
}

static void make_ready(struct rdma_cm_id *id, struct ibv_qp *qp)
{
	for (enum ibv_qp_state state = IBV_QPS_INIT; state <= IBV_QPS_RTS; state++) {
		struct ibv_qp_attr attr = { .qp_state = state };
		int mask;

		CHECK(!rdma_init_qp_attr(id, &attr, &mask) && !ibv_modify_qp(qp, &attr, mask));
	}
}

/* The program's queue pair is in a context of its own. */
void own_qps(void)
{
	struct rig rig;
	struct ibv_wc wc;
	int mask, count;

	open_rig(&rig, RDMA_PS_TCP);
	struct ibv_context **devices = rdma_get_devices(&count), *context = ibv_open_device(devices[0]->device);
	struct ibv_pd *pd = ibv_alloc_pd(context);
	struct ibv_cq *cq = ibv_create_cq(context, 2, NULL, NULL, 0);
	struct ibv_qp_init_attr init = { .qp_type = IBV_QPT_RC, .send_cq = cq, .recv_cq = cq, .cap = { 1, 1, 1, 1, 0 } };
	struct ibv_qp *qp = ibv_create_qp(pd, &init);
	struct rdma_cm_id *active = resolve(rig.dialling, RDMA_PS_TCP, SERVICE);

	CHECK(count == 1 && !devices[1] && active->verbs == devices[0]);
	FAILS(rdma_create_qp(active, pd, &init), EINVAL);
	FAILS(rdma_init_qp_attr(active, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_RTR }, &mask), EINVAL);
	CHECK(!rdma_connect(active, &(struct rdma_conn_param){ .qp_num = qp->qp_num, .retry_count = 7 }));
	struct rdma_cm_id *passive = answer(rig.serving);

	make_ready(expect(rig.dialling, RDMA_CM_EVENT_CONNECT_RESPONSE), qp);

	/* Data that overtakes the confirmation stands for it. */
	struct ibv_send_wr send = { .opcode = IBV_WR_SEND }, *bad_send;
	struct ibv_recv_wr receive = { .wr_id = 5 }, *bad_receive;

	CHECK(!ibv_post_recv(passive->qp, &receive, &bad_receive) && !ibv_post_send(qp, &send, &bad_send));
	CHECK(rdma_get_recv_comp(passive, &wc) == 1 && !wc.status && wc.wr_id == 5);
	expect(rig.serving, RDMA_CM_EVENT_ESTABLISHED);
	CHECK(!rdma_establish(active) && !rdma_destroy_id(active));
	rdma_destroy_ep(expect(rig.serving, RDMA_CM_EVENT_DISCONNECTED));
	CHECK(!ibv_destroy_qp(qp) && !ibv_destroy_cq(cq) && !ibv_dealloc_pd(pd) && !ibv_close_device(context));
	rdma_free_devices(devices);
	close_rig(&rig);
}

static void send_datagram(struct rdma_cm_id *from, struct rdma_ud_param *to, struct rdma_cm_id *receiver)
{
	char sent[] = "a datagram", received[sizeof(struct ibv_grh) + sizeof(sent)];
	struct ibv_mr *source = rdma_reg_msgs(from, sent, sizeof(sent)), *sink = rdma_reg_msgs(receiver, received, sizeof(received));
	struct ibv_ah *ah = ibv_create_ah(from->pd, &to->ah_attr);
	struct ibv_wc wc;

	CHECK(ah && to->qkey == RDMA_UDP_QKEY && !rdma_post_recv(receiver, NULL, received, sizeof(received), sink));
	CHECK(!rdma_post_ud_send(from, NULL, sent, sizeof(sent), source, 0, ah, to->qp_num) && rdma_get_recv_comp(receiver, &wc) == 1);
	CHECK(!wc.status && !strcmp(received + sizeof(struct ibv_grh), sent));
	CHECK(wc.sl == (rdma_get_local_addr(from)->sa_family == AF_INET ? 10 : 9)); /* a ConnectX's packet types */
	CHECK(rdma_get_send_comp(from, &wc) == 1 && !ibv_destroy_ah(ah) && !rdma_dereg_mr(source) && !rdma_dereg_mr(sink));
}

void datagrams(void)
{
	struct rig rig;

	open_rig(&rig, RDMA_PS_UDP);
	struct rdma_cm_id *active = with_qp(resolve(rig.dialling, RDMA_PS_UDP, SERVICE));

	CHECK(!rdma_connect(active, &(struct rdma_conn_param){ .private_data = "who", .private_data_len = 4 }));
	struct rdma_cm_event *event = next(rig.serving, RDMA_CM_EVENT_CONNECT_REQUEST);
	struct rdma_cm_id *passive = with_qp(event->id);

	CHECK(event->param.ud.private_data_len == 180 && !strcmp(event->param.ud.private_data, "who") && !rdma_ack_cm_event(event));
	CHECK(!rdma_accept(passive, &(struct rdma_conn_param){ .private_data = "me", .private_data_len = 3 }));
	event = next(rig.dialling, RDMA_CM_EVENT_ESTABLISHED);
	CHECK(event->param.ud.private_data_len == 136 && !strcmp(event->param.ud.private_data, "me"));
	send_datagram(active, &event->param.ud, passive);
	CHECK(!rdma_ack_cm_event(event));
	FAILS(rdma_disconnect(active), EINVAL);
	rdma_destroy_ep(active);
	rdma_destroy_ep(passive);

	active = resolve(rig.dialling, RDMA_PS_UDP, SERVICE + 1);
	CHECK(!rdma_connect(active, NULL) && (event = next(rig.dialling, RDMA_CM_EVENT_UNREACHABLE))->status == 1);
	CHECK(!rdma_ack_cm_event(event) && !rdma_destroy_id(active));
	close_rig(&rig);
}

void groups(void)
{
	const char *group = strchr(host, ':') ? "ff0e::1:2" : "239.1.1.2";
	struct rdma_event_channel *channel = rdma_create_event_channel();
	struct rdma_cm_id *sender, *member;

	CHECK(!rdma_create_id(NULL, &sender, NULL, RDMA_PS_UDP) && !rdma_create_id(channel, &member, NULL, RDMA_PS_UDP));
	FAILS(rdma_join_multicast(member, address(group, 0), NULL), EINVAL);
	CHECK(!rdma_bind_addr(sender, address(host, 0)) && !rdma_bind_addr(member, address(host, 0)));
	FAILS(rdma_join_multicast(member, address(host, 0), NULL), EINVAL);

	/* A group that is left before its event is taken raises none. */
	CHECK(!rdma_join_multicast(with_qp(member), address("239.9.9.9", 0), NULL) && !rdma_leave_multicast(member, address("239.9.9.9", 0)));
	CHECK(!rdma_join_multicast(member, address(group, 0), &member));
	FAILS(rdma_join_multicast(member, address(group, 0), NULL), EADDRINUSE);
	struct rdma_cm_event *event = next(channel, RDMA_CM_EVENT_MULTICAST_JOIN);
	struct rdma_cm_join_mc_attr_ex join = {
		RDMA_CM_JOIN_MC_ATTR_ADDRESS | RDMA_CM_JOIN_MC_ATTR_JOIN_FLAGS, RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER, address(group, 0),
	};

	CHECK(event->param.ud.private_data == &member && !rdma_ack_cm_event(event) && !rdma_join_multicast_ex(with_qp(sender), &join, NULL));
	send_datagram(sender, &sender->event->param.ud, member);
	CHECK(ibv_detach_mcast(sender->qp, &sender->event->param.ud.ah_attr.grh.dgid, 0));
	FAILS(rdma_leave_multicast(member, address("239.9.9.9", 0)), EADDRNOTAVAIL);
	rdma_destroy_ep(member);
	rdma_destroy_ep(sender);
	rdma_destroy_event_channel(channel);
}

void shared_receives(void)
{
	struct rig rig;

	open_rig(&rig, RDMA_PS_TCP);
	struct rdma_cm_id *active = dial(rig.dialling), *passive = expect(rig.serving, RDMA_CM_EVENT_CONNECT_REQUEST);

	CHECK(!rdma_create_srq(passive, NULL, &(struct ibv_srq_init_attr){ .attr = { 8, 1, 0 } }) && !rdma_accept(with_qp(passive), NULL));
	struct rdma_cm_event *event = next(rig.dialling, RDMA_CM_EVENT_ESTABLISHED);

	CHECK(passive->qp->srq == passive->srq && event->param.conn.srq && !rdma_ack_cm_event(event));
	transfer(active, passive, 4);
	rdma_destroy_ep(active);
	rdma_destroy_ep(passive);
	close_rig(&rig);
}

void bad_calls(void)
{
	struct rig rig;
	struct rdma_cm_id *id;
	struct rdma_addrinfo *info;
	struct ibv_ece ece = { 0 };
	int one = 1;

	open_rig(&rig, RDMA_PS_TCP);
	FAILS(rdma_create_id(rig.dialling, &id, NULL, RDMA_PS_IPOIB), EOPNOTSUPP);
	FAILS(rdma_create_ep(&id, &(struct rdma_addrinfo){ .ai_port_space = RDMA_PS_IB, .ai_qp_type = IBV_QPT_XRC_SEND }, NULL, NULL), EOPNOTSUPP);
	FAILS(rdma_create_ep(&id, &(struct rdma_addrinfo){ .ai_port_space = RDMA_PS_TCP }, NULL, NULL), EINVAL);
	FAILS(rdma_getaddrinfo(host, "1", &(struct rdma_addrinfo){ .ai_family = AF_IB }, &info), EOPNOTSUPP);
	CHECK(rdma_getaddrinfo("no address", "1", &(struct rdma_addrinfo){ .ai_flags = RAI_NUMERICHOST }, &info));
	FAILS(rsocket(AF_INET, SOCK_STREAM, 0), EOPNOTSUPP);

	CHECK(!rdma_create_id(rig.dialling, &id, NULL, RDMA_PS_TCP));
	FAILS(rdma_set_local_ece(id, &ece), EINVAL);
	FAILS(rdma_set_option(id, RDMA_OPTION_ID, 99, &one, sizeof(one)), ENOSYS);
	FAILS(rdma_set_option(id, RDMA_OPTION_IB, RDMA_OPTION_IB_PATH, &one, sizeof(one)), EOPNOTSUPP);
	FAILS(rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &one, sizeof(one)), EINVAL);
	FAILS(rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &(uint8_t){ 32 }, 1), EINVAL);
	FAILS(rdma_bind_addr(id, &(struct sockaddr){ .sa_family = AF_IB }), EOPNOTSUPP);
	FAILS(rdma_bind_addr(id, address("203.0.113.1", 0)), EADDRNOTAVAIL);
	FAILS(rdma_bind_addr(id, address(host, SERVICE)), EADDRINUSE);
	FAILS(rdma_create_qp(id, NULL, &(struct ibv_qp_init_attr){ .qp_type = IBV_QPT_RC }), EINVAL);
	FAILS(rdma_resolve_route(id, 1), EINVAL);
	FAILS(rdma_connect(id, NULL), EINVAL);
	FAILS(rdma_accept(id, NULL), EINVAL);
	FAILS(rdma_reject(id, NULL, 0), EINVAL);
	FAILS(rdma_disconnect(id), EINVAL);
	FAILS(rdma_get_request(id, &id), EINVAL);
	CHECK(!rdma_bind_addr(id, address(host, 0)) && id->verbs && ntohs(rdma_get_src_port(id)) >= 32768);
	FAILS(rdma_create_qp(id, NULL, &(struct ibv_qp_init_attr){ .qp_type = IBV_QPT_RC, .cap.max_send_sge = 1000 }), EINVAL);
	CHECK(!id->send_cq && !rdma_destroy_id(id) && !strcmp(rdma_event_str(99), "UNKNOWN EVENT"));
	close_rig(&rig);
}
