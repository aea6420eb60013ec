/* One rdma_cm connection, taken step by step through stdin. It runs on any librdmacm. See ../README.md. */
#include <errno.h>
#include <netdb.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <rdma/rdma_cma.h>
#include <rdma/rdma_verbs.h>

#define RESOLVE_MS 5000
#define MESSAGE_SIZE 4096

static struct rdma_event_channel *channel;
static enum rdma_port_space space = RDMA_PS_TCP;
static struct rdma_cm_id *id; /* the latest that connected or was asked to */
static struct ibv_mr *region;
static struct { char out[MESSAGE_SIZE], in[MESSAGE_SIZE]; } messages;
static int ack_timeout = -1;

static void check(bool failed, const char *call)
{
	if (failed) {
		perror(call);
		exit(1);
	}
}
#define MUST(call) check(call, #call)

static struct sockaddr *address(const char *ip, const char *port)
{
	struct addrinfo *found, hints = { .ai_flags = AI_NUMERICHOST | AI_NUMERICSERV };

	errno = EINVAL;
	MUST(getaddrinfo(ip, port, &hints, &found));
	return found->ai_addr;
}

static void expect(enum rdma_cm_event_type type)
{
	struct rdma_cm_event *event;

	MUST(rdma_get_cm_event(channel, &event));
	errno = -event->status;
	check(event->event != type, rdma_event_str(event->event));
	rdma_ack_cm_event(event);
}

static int prepare_qp(void)
{
	struct ibv_qp_init_attr attr = {
		.cap = { .max_send_wr = 1, .max_recv_wr = 1, .max_send_sge = 1, .max_recv_sge = 1 },
		.qp_type = id->qp_type, .sq_sig_all = 1,
	};

	if (rdma_create_qp(id, NULL, &attr))
		return -1;
	region = rdma_reg_msgs(id, &messages, sizeof(messages));
	check(!region, "rdma_reg_msgs");
	return rdma_post_recv(id, NULL, messages.in, MESSAGE_SIZE, region);
}

static struct rdma_conn_param *parameters(const char *private_data)
{
	static struct rdma_conn_param offer;

	offer = (struct rdma_conn_param){
		.private_data = private_data, .private_data_len = strlen(private_data),
		.responder_resources = 2, .initiator_depth = 2, .retry_count = 6, .rnr_retry_count = 7,
		.qp_num = id->qp->qp_num,
	};
	return &offer;
}

static void start_listening(const char *ip, const char *port)
{
	struct rdma_cm_id *listener;

	MUST(rdma_create_id(channel, &listener, NULL, space));
	MUST(rdma_bind_addr(listener, address(ip, port)));
	MUST(rdma_listen(listener, 4));
}

static void start_connecting(const char *ip, const char *port, const char *private_data)
{
	MUST(rdma_create_id(channel, &id, NULL, space));
	if (ack_timeout >= 0)
		MUST(rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &(uint8_t){ ack_timeout }, 1));
	MUST(rdma_resolve_addr(id, NULL, address(ip, port), RESOLVE_MS));
	expect(RDMA_CM_EVENT_ADDR_RESOLVED);
	MUST(rdma_resolve_route(id, RESOLVE_MS));
	expect(RDMA_CM_EVENT_ROUTE_RESOLVED);
	MUST(prepare_qp());
	MUST(rdma_connect(id, parameters(private_data)));
}

static void accept_request(const char *private_data)
{
	if (prepare_qp() || rdma_accept(id, parameters(private_data)))
		printf("%m");
}

static void destroy(void)
{
	if (id->qp)
		rdma_destroy_qp(id);
	MUST(rdma_destroy_id(id));
	id = NULL;
}

static void print_event(void)
{
	struct rdma_cm_event *event;

	MUST(rdma_get_cm_event(channel, &event));
	while (event->event == RDMA_CM_EVENT_TIMEWAIT_EXIT) {
		rdma_ack_cm_event(event);
		MUST(rdma_get_cm_event(channel, &event));
	}
	if (event->event == RDMA_CM_EVENT_CONNECT_REQUEST)
		id = event->id;
	/* A datagram event keeps its private data in the same place. */
	printf("%s %d %.*s", rdma_event_str(event->event) + strlen("RDMA_CM_EVENT_"), event->status,
	       event->param.conn.private_data_len, (const char *)event->param.conn.private_data ?: "");
	rdma_ack_cm_event(event);
}

static void send_text(const char *text)
{
	struct ibv_wc wc;

	MUST(rdma_post_send(id, NULL, messages.out, snprintf(messages.out, MESSAGE_SIZE, "%.4095s", text), region, 0));
	MUST(rdma_get_send_comp(id, &wc) != 1);
	printf("%s", ibv_wc_status_str(wc.status));
}

static void print_received(void)
{
	struct ibv_wc wc;

	MUST(rdma_get_recv_comp(id, &wc) != 1);
	printf("%s %.*s", ibv_wc_status_str(wc.status), wc.status ? 0 : wc.byte_len, messages.in);
}

static void print_qp(void)
{
	struct ibv_qp_attr attr;
	struct ibv_qp_init_attr init;

	errno = ibv_query_qp(id->qp, &attr, IBV_QP_PATH_MTU | IBV_QP_TIMEOUT, &init);
	check(errno, "ibv_query_qp");
	printf("mtu=%d timeout=%d", 128 << attr.path_mtu, attr.timeout);
}

static void refuse(const char *command, const char *reason)
{
	fprintf(stderr, "%s: %s\n", command, reason);
	exit(2);
}

static const char *next_word(void)
{
	return strtok(NULL, " \n") ?: "";
}

static void obey(const char *command, const char *first, const char *second, const char *third)
{
	if (!strcmp(command, "datagram"))
		space = RDMA_PS_UDP;
	else if (!strcmp(command, "ack_timeout"))
		ack_timeout = atoi(first);
	else if (!strcmp(command, "listen"))
		start_listening(first, second);
	else if (!strcmp(command, "connect"))
		start_connecting(first, second, third);
	else if (!strcmp(command, "event"))
		print_event();
	else if (!id)
		refuse(command, "there is no connection");
	else if (!strcmp(command, "accept"))
		accept_request(first);
	else if (!strcmp(command, "reject"))
		MUST(rdma_reject(id, first, strlen(first)));
	else if (!strcmp(command, "disconnect"))
		MUST(rdma_disconnect(id));
	else if (!strcmp(command, "destroy"))
		destroy();
	else if (!strcmp(command, "send"))
		send_text(first);
	else if (!strcmp(command, "recv"))
		print_received();
	else if (!strcmp(command, "qp"))
		print_qp();
	else
		refuse(command, "no such command");
}

int main(void)
{
	char line[2 * MESSAGE_SIZE];

	channel = rdma_create_event_channel();
	check(!channel, "rdma_create_event_channel");
	while (fgets(line, sizeof(line), stdin)) {
		const char *command = strtok(line, " \n") ?: "", *first = next_word(), *second = next_word();

		obey(command, first, second, next_word());
		putchar('\n');
		fflush(stdout);
	}
	return 0;
}
