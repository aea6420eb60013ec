/* What the scenarios share. test/verbs builds them with the sanitizers, and runs each under roced run. */
#pragma once

#include <arpa/inet.h>
#include <errno.h>
#include <rdma/rdma_verbs.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CHECK(condition) \
	((condition) ? (void)0 : (fprintf(stderr, "%s:%d: %s (errno %d)\n", __FILE__, __LINE__, #condition, errno), exit(1)))
#define FAILS(call, error) CHECK((errno = 0, (call) == -1 && errno == (error)))

enum { SERVICE = 7471, SIZE = 3000 };

/* A listener and its clients, on a channel each. */
struct rig {
	struct rdma_event_channel *serving, *dialling;
	struct rdma_cm_id *listener;
};

/* The address to listen on and to dial: the second argument, or 127.0.0.1. */
extern const char *host;
/* The third argument. */
extern int repeats;
/* If set, new queue pairs use it instead of getting their own. */
extern struct ibv_cq *shared_cq;

struct sockaddr *address(const char *text, uint16_t port);
void open_rig(struct rig *rig, enum rdma_port_space space);
void close_rig(struct rig *rig);
struct rdma_cm_id *listen_on(struct rdma_event_channel *channel, enum rdma_port_space space);
struct rdma_cm_id *resolve(struct rdma_event_channel *channel, enum rdma_port_space space, uint16_t port);
struct rdma_cm_id *with_qp(struct rdma_cm_id *id);
struct rdma_cm_id *dial(struct rdma_event_channel *channel);
struct rdma_cm_id *answer(struct rdma_event_channel *channel);
/* Both pass over the end of a time-wait, which may come at any moment. */
struct rdma_cm_event *next(struct rdma_event_channel *channel, enum rdma_cm_event_type type);
struct rdma_cm_id *expect(struct rdma_event_channel *channel, enum rdma_cm_event_type type);
/* Sends bytes that depend on the seed, and compares them. */
void transfer(struct rdma_cm_id *from, struct rdma_cm_id *to, unsigned seed);
bool readable(int fd, int milliseconds);

void offers(void), refusals(void), endpoints(void), own_qps(void), datagrams(void), groups(void), shared_receives(void), bad_calls(void);
void failed_accepts(void), many_endpoints(void), vendor_options(void), other_interfaces(void), destroy_after_a_poll(void);
void descriptors(void), migration(void), waiters(void), forks(void), cycles(void), serving(void), dialling(void);
