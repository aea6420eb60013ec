/* The objects behind libibverbs' pointers, and what the library's files share. */
#pragma once

#include <stdlib.h>
#include <sys/queue.h>

#include "ring.h"
#include "session.h"

#define OUTER(pointer, type, member) ((type *)((char *)(pointer) - offsetof(type, member)))

/* A descriptor that events arrive on. */
struct inbox {
	int fd;
	bool may_be_stale; /* it may hold events about destroyed objects */
};

/* What payloads.c keeps for a context. Its lock comes after any ring's. */
struct payloads {
	pthread_mutex_t lock;
	void *regions; /* a tsearch tree of those that are not shared */
	atomic_uint region_count;
	LIST_HEAD(, cq) cqs;
};

enum { RING_WINDOW = 2 << 20, RING_WINDOWS = 512 };

struct context {
	struct roced_welcome welcome;
	pthread_mutex_t calling;
	int ring_fd;
	char *_Atomic windows[RING_WINDOWS];
	struct doorbell *doorbell;
	int distrusted_user; /* the daemon's, or -1 if it may have our memory */
	bool memory_granted;    /* under verbs.context.mutex */
	uint64_t granted_pool;  /* its inode; under the lock of ways.c, as is the next */
	uint32_t memory_state;
	struct server *server;  /* of the memory, if it could not be granted as a file */
	bool inherited;	     /* over fork: the session is the parent's */
	atomic_bool gone;    /* the session has ended, or is inherited */
	LIST_ENTRY(context) siblings;
	struct payloads payloads;

	pthread_mutex_t events_lock;
	void *subjects; /* a tsearch tree */
	struct inbox events;
	bool told_fatal;

	struct verbs_context verbs;
};

/* What an event can be about. */
struct subject {
	struct roced_object name;
	uint32_t async_events, completion_events; /* handed out so far */
};

struct channel {
	struct ibv_comp_channel verbs;
	uint32_t number;
	struct inbox inbox;
};

/* How many of a work queue's completions have been polled. */
struct tally {
	uint32_t key; /* zero until it is in a table */
	_Atomic uint32_t count;
	struct srq *shared; /* which counts in its place */
	struct tally *next;
};

/* A hash table of a completion queue's tallies, under its ring's lock. */
struct tallies {
	struct tally **buckets;
	uint32_t size, count;
};

struct cq {
	union {
		struct ibv_cq verbs;
		struct ibv_cq_ex extended;
	};
	struct subject subject;
	struct ring ring;
	struct tallies tallies;
	LIST_ENTRY(cq) siblings;
	struct ibv_wc current; /* of an extended poll */
	uint32_t taken;	       /* by that poll so far */
	struct completion_time time; /* of the latest completion taken, if the ring has timestamps */
};

struct srq {
	struct ibv_srq verbs;
	struct subject subject;
	struct ring ring;
	_Atomic uint32_t freed; /* slots so far */
};

struct qp {
	union {
		struct ibv_qp verbs;
		struct ibv_qp_ex extended;
	};
	struct subject subject;
	struct ring sends, receives;
	struct tally polled_sends, polled_receives;
	uint32_t oldest_held, freed_signalled; /* of the send queue's slots */
	uint32_t slot;
	uint32_t after_reads; /* the index after the latest READ or atomic */
	struct ibv_qp_cap cap;
	bool signal_all, is_extended;
	uint8_t service_level, static_rate;
	uint32_t rate_limit;

	/* Between ibv_wr_start and its end. */
	uint32_t next;
	struct send_entry *building; /* NULL after an error */
	int error;
};

static inline struct context *context_of(struct ibv_context *context)
{
	return OUTER(context, struct context, verbs.context);
}

static inline bool carries_data(enum ibv_wr_opcode op)
{
	return op <= IBV_WR_SEND_WITH_IMM || op == IBV_WR_SEND_WITH_INV;
}

static inline int fail(int error)
{
	return errno = error;
}

static inline void *fail_null(int error)
{
	errno = error;
	return NULL;
}

/* Frees an object that could not be made. */
static inline void *abandon(void *object, int error)
{
	free(object);
	return fail_null(error);
}

/* session.c */
#define ASK(context, call, request, reply) \
	roced_call(context, call, request, sizeof(*(request)), reply, sizeof(*(reply)), NULL)
#define TELL(context, call, request) roced_call(context, call, request, sizeof(*(request)), NULL, 0, NULL)
int session_open(struct context *context);
void session_close(struct context *context);
int session_grant_memory(struct context *context);
int session_pass(struct context *context, uint16_t call, int fd);
int resolve(struct ibv_context *context, const struct roced_address *address, struct roced_hop *hop);
int call_towards(struct ibv_context *context, const struct roced_address *address, uint16_t call,
		 const void *request, size_t request_size, void *reply, size_t reply_size);
bool session_ended(struct context *context);
int close_object(struct ibv_context *context, uint32_t kind, uint32_t number);
int close_and_free(struct ibv_context *context, uint32_t kind, uint32_t number, void *object);

/* ring.c */
void *map_ring_memory(struct context *context, uint64_t offset, size_t size);
void unmap_windows(struct context *context);
int ring_map(struct ibv_context *context, struct ring *ring, struct roced_ring place);
void ring_unmap(struct ring *ring);

/* slots.c */
int watch_slots(struct qp *qp);
void unwatch_slots(struct qp *qp);
void count_polled(struct cq *cq, const struct completion_entry *entry);
void free_send_slots(struct qp *qp);
void free_all_slots(struct qp *qp);
void free_abandoned_slot(struct qp *qp, enum ibv_qp_state last);

/* payloads.c */
void add_unshared_region(const struct ibv_mr *mr, uint64_t start, unsigned access);
int locate_on_demand(struct ibv_pd *pd, const struct ibv_sge *segment, unsigned need, const char **address);
void forget_region(struct context *context, uint32_t key);
void copy_payloads(struct qp *qp, uint32_t end);
void deliver_payload(struct cq *cq, uint32_t index, bool polling);
void watch_payloads(struct cq *cq);
void unwatch_payloads(struct cq *cq);
void free_payloads(struct context *context);

/* serve.c */
struct server *server_open(int *fd);
int server_run(struct server *server);
void server_close(struct server *server, bool inherited);
bool write_own_memory(uint64_t address, void *bytes, size_t length);

/* daemon.c */
__attribute__((format(printf, 1, 2))) void complain(const char *format, ...);
int connect_to_daemon(int *distrusted_user);

/* unsupported.c */
void *refuse_xrc(void);
struct ibv_xrcd *open_xrcd(struct ibv_context *context, struct ibv_xrcd_init_attr *attr);

/* port.c */
int query_port(struct ibv_context *context, uint8_t port, struct ibv_port_attr *attr, size_t size);
int query_device_ex(struct ibv_context *context, const struct ibv_query_device_ex_input *input,
		    struct ibv_device_attr_ex *attr, size_t size);
int query_rt_values(struct ibv_context *context, struct ibv_values_ex *values);

/* events.c */
int subject_add(struct ibv_context *context, struct subject *subject, uint32_t kind, uint32_t number);
void subject_remove(struct ibv_context *context, struct subject *subject, struct ibv_comp_channel *channel);
void await_acks(pthread_mutex_t *mutex, pthread_cond_t *cond, const uint32_t *acked, uint32_t handed_out);

/* idle.c */
void note_progress(void);
void note_sends(const struct doorbell *doorbell, uint32_t outstanding, const struct send_entry *last);
void note_completions(const struct cq *cq, uint32_t count);
int note_empty_poll(const struct cq *cq);

/* address.c */
int address_from(struct ibv_context *context, const struct ibv_ah_attr *attr, struct roced_address *address);
int address_to(struct ibv_context *context, const struct roced_address *address, struct ibv_ah_attr *attr);

/* memory.c */
struct ibv_mw *alloc_mw(struct ibv_pd *pd, enum ibv_mw_type type);
int dealloc_mw(struct ibv_mw *mw);
int advise_mr(struct ibv_pd *pd, enum ibv_advise_mr_advice advice, uint32_t flags, struct ibv_sge *segments, uint32_t count);

/* ways.c */
struct placement;
int place_region(struct context *context, const struct roced_register *request, struct roced_region *reply, struct placement **made);
bool prefetch(const char *address, size_t length, bool writable);
bool is_shared(const struct placement *place);
void release_placement(struct placement *place);
void release_placements(const struct context *context);

/* cq.c and poll.c */
struct ibv_cq_ex *create_cq_ex(struct ibv_context *context, struct ibv_cq_init_attr_ex *attr);
int modify_cq(struct ibv_cq *cq, struct ibv_modify_cq_attr *attr);
int poll_cq(struct ibv_cq *cq, int most, struct ibv_wc *wc);
int req_notify_cq(struct ibv_cq *cq, int solicited_only);
void discard_completions(struct ibv_qp *qp);
void offer_extended_polls(struct ibv_cq_ex *cq);

/* qp.c and qp_state.c */
struct ibv_qp *create_qp_ex(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr);
int modify_qp_rate_limit(struct ibv_qp *qp, struct ibv_qp_rate_limit_attr *attr);

/* post.c and post_extended.c */
uint64_t operations_of(enum ibv_qp_type type);
int begin_send(struct qp *qp, uint32_t index, enum ibv_wr_opcode op, uint64_t id, unsigned flags, struct send_entry **entry);
int set_segments(struct qp *qp, struct send_entry *entry, const struct ibv_sge *segments, size_t count);
int append_inline(struct qp *qp, struct send_entry *entry, const void *data, size_t length);
int set_binding(struct send_entry *entry, struct ibv_mw *mw, uint32_t key, const struct ibv_mw_bind_info *info);
void publish_sends(struct qp *qp, uint32_t end);
int post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad);
int post_recv(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad);
int post_srq_recv(struct ibv_srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad);
int bind_mw(struct ibv_qp *qp, struct ibv_mw *mw, struct ibv_mw_bind *bind);
void offer_extended_posts(struct ibv_qp_ex *qp);
