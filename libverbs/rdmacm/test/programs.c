/* What ordinary programs do, and a kernel's connection manager lets them. */
#include <net/if.h>
#include <pthread.h>
#include <sys/resource.h>

#include "rig.h"

enum { PATIENCE = 30000 };

static struct rdma_cm_id *new_endpoint(int flags)
{
	struct ibv_qp_init_attr init = { .cap = { 2, 2, 1, 1, 0 }, .sq_sig_all = 1 };
	struct rdma_addrinfo *info;
	struct rdma_cm_id *id;

	CHECK(!rdma_getaddrinfo(host, "7471", &(struct rdma_addrinfo){ .ai_flags = flags, .ai_port_space = RDMA_PS_TCP }, &info));
	CHECK(!rdma_create_ep(&id, info, NULL, &init));
	rdma_freeaddrinfo(info);
	return id;
}

static void *dial_all(void *ids)
{
	for (int i = 0; i < repeats; i++)
		CHECK(!rdma_connect(((struct rdma_cm_id **)ids)[i] = new_endpoint(0), NULL));
	return NULL;
}

/* Each end of each connection has three channels. */
void many_endpoints(void)
{
	struct rdma_cm_id *listener = new_endpoint(RAI_PASSIVE), *active[repeats], *passive[repeats];
	struct rlimit files;
	pthread_t dialler;

	CHECK(!getrlimit(RLIMIT_NOFILE, &files) && !setrlimit(RLIMIT_NOFILE, &(struct rlimit){ files.rlim_max, files.rlim_max }));
	CHECK(!rdma_listen(listener, 0) && !pthread_create(&dialler, NULL, dial_all, active));
	for (int i = 0; i < repeats; i++)
		CHECK(!rdma_get_request(listener, &passive[i]) && !rdma_accept(passive[i], NULL));
	CHECK(!pthread_join(dialler, NULL));
	for (int i = 0; i < repeats; i++) {
		transfer(active[i], passive[i], i);
		rdma_destroy_ep(active[i]);
		rdma_destroy_ep(passive[i]);
	}
	rdma_destroy_ep(listener);
}

/* UCX offers options whatever the device, and turns a request down with rdma_reject_ece. */
void vendor_options(void)
{
	struct rig rig;
	struct ibv_ece ece = { .vendor_id = 0x15b3, .options = 1 };

	open_rig(&rig, RDMA_PS_TCP);
	struct rdma_cm_id *active = resolve(rig.dialling, RDMA_PS_TCP, SERVICE);

	CHECK(!rdma_set_local_ece(active, &ece) && !rdma_connect(with_qp(active), NULL));
	struct rdma_cm_id *passive = expect(rig.serving, RDMA_CM_EVENT_CONNECT_REQUEST);

	CHECK(!rdma_get_remote_ece(passive, &ece) && !ece.vendor_id && !ece.options && !rdma_reject_ece(passive, "no", 3));
	struct rdma_cm_event *event = next(rig.dialling, RDMA_CM_EVENT_REJECTED);

	CHECK(!strcmp(event->param.conn.private_data, "no") && !rdma_ack_cm_event(event) && !rdma_destroy_id(passive));
	rdma_destroy_ep(active);
	close_rig(&rig);
}

/* The host is an address of another interface, and the device's, "wire", has fe80::7. */
void other_interfaces(void)
{
	struct rdma_cm_id *id;

	CHECK(!rdma_create_id(NULL, &id, NULL, RDMA_PS_TCP));
	FAILS(rdma_bind_addr(id, address(host, 0)), ENODEV);
	struct sockaddr_in source = *(struct sockaddr_in *)address(host, 0);

	FAILS(rdma_resolve_addr(id, (struct sockaddr *)&source, address("192.0.2.2", SERVICE), 1000), ENODEV);
	CHECK(!rdma_resolve_addr(id, address("fe80::7", 0), address("fe80::7", 0), 1000));
	unsigned scope = if_nametoindex("wire");

	CHECK(scope && id->route.addr.src_sin6.sin6_scope_id == scope && id->route.addr.dst_sin6.sin6_scope_id == scope);
	CHECK(!rdma_destroy_id(id));
}

static pthread_barrier_t polled;

/* As rping does, but slowly. Returns NULL where rping would wait for ever. */
static void *poll_then_read(void *argument)
{
	struct rdma_event_channel *channel = argument;

	expect(channel, RDMA_CM_EVENT_ROUTE_RESOLVED);
	CHECK(readable(channel->fd, PATIENCE));
	pthread_barrier_wait(&polled);
	usleep(10000);
	return readable(channel->fd, 0) ? expect(channel, RDMA_CM_EVENT_ROUTE_RESOLVED) : NULL;
}

/* The library's wait for the reader is bounded, and a busy machine can outlast it: hence several tries. */
void destroy_after_a_poll(void)
{
	struct rdma_event_channel *channel = rdma_create_event_channel();
	void *taken = NULL;
	pthread_t reader;

	CHECK(!pthread_barrier_init(&polled, NULL, 2));
	for (int try = 0; try < 10 && !taken; try++) {
		struct rdma_cm_id *id = resolve(channel, RDMA_PS_TCP, SERVICE);

		CHECK(!rdma_resolve_route(id, 1) && !rdma_resolve_route(id, 1) && !pthread_create(&reader, NULL, poll_then_read, channel));
		pthread_barrier_wait(&polled);
		CHECK(!rdma_destroy_id(id) && !pthread_join(reader, &taken));
	}
	CHECK(taken);
	rdma_destroy_event_channel(channel);
}
