#include <poll.h>

#include "rig.h"

const char *host = "127.0.0.1";
int repeats;
struct ibv_cq *shared_cq;

struct sockaddr *address(const char *text, uint16_t port)
{
	static __thread union { struct sockaddr any; struct sockaddr_in ipv4; struct sockaddr_in6 ipv6; } a;

	a.ipv6 = (struct sockaddr_in6){ .sin6_family = strchr(text, ':') ? AF_INET6 : AF_INET, .sin6_port = htons(port) };
	CHECK(inet_pton(a.any.sa_family, text, a.any.sa_family == AF_INET ? (void *)&a.ipv4.sin_addr : &a.ipv6.sin6_addr));
	return &a.any;
}

struct rdma_cm_id *listen_on(struct rdma_event_channel *channel, enum rdma_port_space space)
{
	struct rdma_cm_id *id;

	CHECK(!rdma_create_id(channel, &id, channel, space) && !rdma_bind_addr(id, address("::", SERVICE)) && !rdma_listen(id, 0));
	CHECK(!id->verbs && rdma_get_src_port(id) == htons(SERVICE));
	return id;
}

void open_rig(struct rig *rig, enum rdma_port_space space)
{
	CHECK((rig->serving = rdma_create_event_channel()) && (rig->dialling = rdma_create_event_channel()));
	rig->listener = listen_on(rig->serving, space);
}

void close_rig(struct rig *rig)
{
	CHECK(!rdma_destroy_id(rig->listener));
	rdma_destroy_event_channel(rig->serving);
	rdma_destroy_event_channel(rig->dialling);
}

struct rdma_cm_event *next(struct rdma_event_channel *channel, enum rdma_cm_event_type type)
{
	struct rdma_cm_event *event;

	for (;; rdma_ack_cm_event(event)) {
		CHECK(!rdma_get_cm_event(channel, &event));
		if (event->event == type)
			return event;
		if (event->event != RDMA_CM_EVENT_TIMEWAIT_EXIT) {
			fprintf(stderr, "got %s with status %d, want %s\n", rdma_event_str(event->event), event->status, rdma_event_str(type));
			exit(1);
		}
	}
}

struct rdma_cm_id *expect(struct rdma_event_channel *channel, enum rdma_cm_event_type type)
{
	struct rdma_cm_event *event = next(channel, type);
	struct rdma_cm_id *id = event->id;

	CHECK(!rdma_ack_cm_event(event));
	return id;
}

struct rdma_cm_id *resolve(struct rdma_event_channel *channel, enum rdma_port_space space, uint16_t port)
{
	struct rdma_cm_id *id;

	CHECK(!rdma_create_id(channel, &id, NULL, space) && !rdma_resolve_addr(id, NULL, address(host, port), 1000));
	CHECK(expect(channel, RDMA_CM_EVENT_ADDR_RESOLVED) == id && id->verbs && id->port_num == 1 && !rdma_resolve_route(id, 1000));
	CHECK(expect(channel, RDMA_CM_EVENT_ROUTE_RESOLVED) == id && id->route.num_paths == 1);
	return id;
}

struct rdma_cm_id *with_qp(struct rdma_cm_id *id)
{
	struct ibv_qp_init_attr init = {
		.qp_type = id->qp_type, .send_cq = shared_cq, .recv_cq = shared_cq, .cap = { 2, 2, 1, 1, 0 }, .sq_sig_all = 1,
	};

	CHECK(!rdma_create_qp(id, NULL, &init));
	return id;
}

struct rdma_cm_id *dial(struct rdma_event_channel *channel)
{
	struct rdma_cm_id *id = with_qp(resolve(channel, RDMA_PS_TCP, SERVICE));

	CHECK(!rdma_connect(id, NULL));
	return id;
}

struct rdma_cm_id *answer(struct rdma_event_channel *channel)
{
	struct rdma_cm_id *id = with_qp(expect(channel, RDMA_CM_EVENT_CONNECT_REQUEST));

	CHECK(!rdma_accept(id, NULL));
	return id;
}

void transfer(struct rdma_cm_id *from, struct rdma_cm_id *to, unsigned seed)
{
	char sent[SIZE], received[SIZE] = { 0 };
	struct ibv_mr *source = rdma_reg_msgs(from, sent, SIZE), *sink = rdma_reg_msgs(to, received, SIZE);
	struct ibv_wc wc;

	for (int i = 0; i < SIZE; i++)
		sent[i] = rand_r(&seed);
	CHECK(source && sink && !rdma_post_recv(to, NULL, received, SIZE, sink) && !rdma_post_send(from, NULL, sent, SIZE, source, 0));
	CHECK(rdma_get_send_comp(from, &wc) == 1 && !wc.status && rdma_get_recv_comp(to, &wc) == 1 && !wc.status);
	CHECK(wc.byte_len == SIZE && !memcmp(sent, received, SIZE) && !rdma_dereg_mr(source) && !rdma_dereg_mr(sink));
}

bool readable(int fd, int milliseconds)
{
	return poll(&(struct pollfd){ .fd = fd, .events = POLLIN }, 1, milliseconds) == 1;
}

#define ALONE(name) { #name, name, true }
#define DIRECTED(name) { #name, name, false }

static const struct {
	const char *name;
	void (*run)(void);
	bool alone; /* it needs nothing from its caller */
} scenarios[] = {
	ALONE(failed_accepts),
	ALONE(offers), ALONE(refusals), ALONE(endpoints), ALONE(own_qps), ALONE(datagrams), ALONE(groups), ALONE(shared_receives),
	ALONE(bad_calls), ALONE(descriptors), ALONE(migration), ALONE(waiters), ALONE(forks),
	ALONE(vendor_options), ALONE(destroy_after_a_poll), DIRECTED(many_endpoints), DIRECTED(other_interfaces),
	DIRECTED(cycles), DIRECTED(serving), DIRECTED(dialling),
};

int main(int count, char **arguments)
{
	CHECK(count >= 2);
	setlinebuf(stdout);
	host = count > 2 ? arguments[2] : host;
	repeats = count > 3 ? atoi(arguments[3]) : 0;
	for (size_t i = 0; i < sizeof(scenarios) / sizeof(*scenarios); i++) {
		if (!strcmp(arguments[1], "list") && scenarios[i].alone)
			puts(scenarios[i].name);
		if (!strcmp(arguments[1], scenarios[i].name)) {
			scenarios[i].run();
			puts("passed");
		}
	}
}
