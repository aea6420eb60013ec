/*
 * librdmacm for roced. The daemon holds every ID's state and speaks the protocol; this side turns calls
 * and events into their structures, and moves queue pairs through their states.
 */
#pragma once

#include <pthread.h>
#include <rdma/rdma_verbs.h>
#include <stdlib.h>
#include <sys/queue.h>

#include "session.h"

#pragma GCC visibility push(hidden)

/* The process's session for connections: every ID's verbs context. It lasts as long as the process. */
struct device {
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct device *former;
};

struct channel {
	struct rdma_event_channel public;
	struct device *device;
	uint32_t number;
	struct roced_cm_number queue;
	void *ids; /* a search tree, by number */
	unsigned holders;
	pid_t reader; /* the thread that took the latest event, or zero */
	bool destroyed;
};

struct membership {
	union ibv_gid group;
	void *context;
	bool send_only, attached;
	LIST_ENTRY(membership) siblings;
};

struct id {
	struct roced_cm_number name; /* first, as the key of the search tree */
	struct rdma_cm_id public;
	struct device *device;
	struct channel *channel; /* NULL once the daemon has forgotten the ID */
	bool synchronous;
	bool passive; /* it came with a request */
	bool ended; /* the program has seen the connection's last event */
	bool failed; /* the program is to see no more */
	unsigned unacknowledged;
	struct roced_cm_settings settings;
	struct ibv_sa_path_rec path;
	/* What a request offers, for an accept that gives no depths. */
	uint8_t max_rd_atomic, max_dest_rd_atomic;
	/* A passive endpoint's pattern for its requests' queue pairs. */
	struct ibv_qp_init_attr *qp_pattern;
	LIST_HEAD(, membership) groups;
};

static inline struct id *id_of(struct rdma_cm_id *id)
{
	return (struct id *)((char *)id - offsetof(struct id, public));
}

#define ASK(device, call, request, reply) roced_call((device)->context, call, request, sizeof(*(request)), reply, sizeof(*(reply)), NULL)
#define TELL(device, call, request) roced_call((device)->context, call, request, sizeof(*(request)), NULL, 0, NULL)

/* Functions that return an int return zero or an errno. */

/* device.c. The one lock guards the device, every channel's tree and holders, and every ID's counts and groups. */
void lock(void);
void unlock(void);
void await_change(void);
bool await_change_until(const struct timespec *deadline);
void announce_change(void);
struct device *current_device(void);

/* channel.c, under the lock */
int channel_add(struct channel *channel, struct id *id);
void channel_remove(struct id *id, struct roced_cm_settled settled);
struct id *channel_find(struct channel *channel, uint32_t number);
void channel_settle(struct channel *channel, struct roced_cm_settled settled);
void channel_release(struct channel *channel);

/* id.c */
struct id *id_new(struct channel *channel, uint32_t number, enum rdma_port_space space, enum ibv_qp_type type, void *context);
int id_create(struct rdma_event_channel *channel, struct rdma_cm_id **id, void *context, enum rdma_port_space space, enum ibv_qp_type type);
void drop_held_event(struct rdma_cm_id *id);
int id_describe(struct id *id, struct roced_cm_description *description);

/* events.c */
int await_outcome(struct id *id);
/* Makes a call that an event answers, and on a synchronous ID waits for that. */
int call_and_await(struct id *id, uint16_t call, const void *request, size_t size);
/* Lets a request's listener be destroyed while the request's own ID keeps the event. */
void hand_over(struct rdma_cm_event *event);

/* address.c */
int port_from(const struct sockaddr *address, struct roced_cm_port *port);
void adopt_description(struct id *id, const struct roced_cm_description *description);
void adopt_path(struct id *id, const struct roced_attributes *attributes);
int describe_address(struct id *id, const struct roced_address *address, struct ibv_ah_attr *attr);

/* qp.c */
int qp_make_ready(struct id *id, const struct roced_attributes *attributes);
int qp_stop(struct id *id);

/* multicast.c, the first two under the lock */
struct membership *find_membership(struct id *id, const void *group);
int attach_membership(struct id *id, struct membership *membership);
void detach_memberships(struct id *id);
void forget_memberships(struct id *id);

#pragma GCC visibility pop
