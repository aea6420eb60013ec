/* What the scenarios share. test/verbs builds them with the sanitizers, and runs each under roced run. */
#pragma once

#include <errno.h>
#include <infiniband/verbs.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

#define CHECK(condition) \
	((condition) ? (void)0 : (fprintf(stderr, "%s:%d: %s (errno %d)\n", __FILE__, __LINE__, #condition, errno), exit(1)))

#define ALL_ACCESS \
	(IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC | IBV_ACCESS_MW_BIND)
#define DEPTH 1024

/* Two connected RC queue pairs with one completion queue, and a region over bytes. */
struct rig {
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_comp_channel *channel;
	struct ibv_cq *cq;
	struct ibv_qp *a, *b;
	struct ibv_mr *mr;
	_Alignas(8) char bytes[256];
};

void open_rig(struct rig *rig);
void close_rig(struct rig *rig);
struct ibv_qp *new_qp(struct rig *rig, enum ibv_qp_type type, struct ibv_cq *cq, struct ibv_srq *srq);
void connect_to(struct ibv_qp *qp, struct ibv_qp *peer);
void connect_qps(struct ibv_qp *a, struct ibv_qp *b);
void move_to(struct ibv_qp *qp, enum ibv_qp_state state);
struct ibv_wc expect(struct ibv_cq *cq, enum ibv_wc_status status);
/* Posts a signalled request. */
int post(struct ibv_qp *qp, enum ibv_wr_opcode op, const void *local, uint32_t length, uint32_t lkey, const void *remote, uint32_t rkey);
void post_buffer(struct ibv_qp *qp, uint64_t id, void *buffer, uint32_t length, uint32_t lkey);
bool readable(int fd);

void any_memory(struct rig *), bad_memory(struct rig *), lost_memory(struct rig *), windows(struct rig *);
void extended_posts(struct rig *), refused_posts(struct rig *), datagrams(struct rig *), threads(struct rig *), traced(struct rig *);
void full_queues(struct rig *), full_shared_queue(struct rig *), abandoned_buffers(struct rig *), many_queues(struct rig *), card_habits(struct rig *);
void completion_events(struct rig *), stale_events(struct rig *), async_events(struct rig *), forks(struct rig *), outliving(struct rig *);
void guarded_memory(struct rig *), protected_memory(struct rig *), main_thread_exits(struct rig *);
void unanswered_faults(struct rig *), late_fault(struct rig *);
void small_sends(struct rig *), larger_sends(struct rig *), unpolled_payloads(struct rig *), copied_requests(struct rig *);
void on_demand_remapped(struct rig *), on_demand_guarded(struct rig *), on_demand_sparse(struct rig *), on_demand_implicit(struct rig *);
void on_demand_beside_shared_pages(struct rig *), on_demand_advice(struct rig *), on_demand_unreliable(struct rig *);
void timestamps(struct rig *);
void silent_neighbour(struct rig *);
void shared_while_threads_write(struct rig *), shared_while_threads_wait(struct rig *), shared_under_signals(struct rig *);
void shared_stacks_of_threads(struct rig *), unstoppable_threads(struct rig *), unstoppable_fork(struct rig *);
void shared_over_fork(struct rig *), shared_over_fork_in_traffic(struct rig *), shared_kinds(struct rig *), shared_overlaps(struct rig *);
void shared_beside_the_slower_way(struct rig *), shared_and_remapped(struct rig *), shared_and_remapped_without_queries(struct rig *);
void shared_and_reallocated(struct rig *), shared_and_reregistered(struct rig *), shared_words(struct rig *);
void shared_unless_io_is_asynchronous(struct rig *), shared_after_closing_descriptors(struct rig *);
void shared_with_the_dead(struct rig *), shared_large_region(struct rig *), shared_and_watched(struct rig *);
