/*
 * Runs pairs of processes, half of which stream WRITEs and half SENDs, and prints their total rate. Every process
 * waits for its completions in the same way: by polling, or asleep on events.
 */
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "connection.h"

/* Process 2n sends to process 2n+1. */
static struct shared {
	pthread_barrier_t barrier;
	double ends_at;
	atomic_ulong messages;
	struct end {
		uint32_t qpn, key;
		uint64_t address;
	} ends[];
} *shared;

static bool on_events;
static size_t count;
static double duration;

/* A SEND with immediate data ends the stream. */
static void send_stream(struct ibv_qp *qp, const struct ibv_mr *mr, const struct end *peer, enum ibv_wr_opcode opcode)
{
	struct ibv_send_wr request = { .opcode = opcode, .wr.rdma = { peer->address, peer->key } };
	unsigned long messages = 0;

	for (int i = 0; i < DEPTH; i++)
		post_send(qp, mr, request);
	for (next_completion(qp->send_cq); seconds_now() < shared->ends_at; next_completion(qp->send_cq)) {
		messages++;
		post_send(qp, mr, request);
	}
	shared->messages += messages;
	post_send(qp, mr, (struct ibv_send_wr){ .opcode = IBV_WR_SEND_WITH_IMM });
	for (int i = 0; i < DEPTH; i++)
		next_completion(qp->send_cq);
}

static void receive_stream(struct ibv_qp *qp, const struct ibv_mr *mr)
{
	while (!(next_completion(qp->recv_cq).wc_flags & IBV_WC_WITH_IMM))
		post_receive(qp, mr);
}

static void take_part(unsigned self)
{
	bool receives = self % 2;
	struct ibv_pd *pd = open_domain();
	struct ibv_comp_channel *channel = on_events ? ibv_create_comp_channel(pd->context) : NULL;
	REQUIRE(channel || !on_events);
	struct ibv_mr *mr = register_words(pd, new_buffer(count, self), count);
	struct ibv_qp *qp = new_qp(pd, channel);
	const struct end *peer = &shared->ends[self ^ 1];

	shared->ends[self] = (struct end){ qp->qp_num, mr->rkey, (uintptr_t)mr->addr };
	pthread_barrier_wait(&shared->barrier);
	connect_qp(qp, peer->qpn);
	for (int i = 0; receives && i < 2 * DEPTH; i++)
		post_receive(qp, mr);
	pthread_barrier_wait(&shared->barrier);
	if (self == 0)
		shared->ends_at = seconds_now() + duration;
	pthread_barrier_wait(&shared->barrier);
	if (receives) {
		receive_stream(qp, mr);
		check(mr->addr, count, self ^ 1);
	} else {
		send_stream(qp, mr, peer, self / 2 % 2 ? IBV_WR_SEND : IBV_WR_RDMA_WRITE);
	}
	pthread_barrier_wait(&shared->barrier); /* a peer may still need an ACK */
}

int main(int argc, char **argv)
{
	if (argc != 5 || (strcmp(argv[1], "poll") && strcmp(argv[1], "events")))
		errx(2, "usage: streams poll|events PAIRS BYTES SECONDS");
	unsigned processes = 2 * (unsigned)positive(argv[2]);
	pthread_barrierattr_t between_processes;
	int status;

	on_events = !strcmp(argv[1], "events");
	count = words_in(argv[3]);
	duration = positive(argv[4]);
	shared = mmap(NULL, sizeof(*shared) + processes * sizeof(struct end), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	REQUIRE(shared != MAP_FAILED);
	pthread_barrierattr_init(&between_processes);
	pthread_barrierattr_setpshared(&between_processes, PTHREAD_PROCESS_SHARED);
	REQUIRE(!pthread_barrier_init(&shared->barrier, &between_processes, processes));
	for (unsigned i = 0; i < processes; i++) {
		pid_t child = fork();

		REQUIRE(child >= 0);
		if (!child) {
			REQUIRE(!prctl(PR_SET_PDEATHSIG, SIGKILL));
			/* The scheduler may share the cores by session. In one, all these would weigh no more than the daemon. */
			REQUIRE(setsid() > 0);
			take_part(i);
			return 0;
		}
	}
	while (wait(&status) > 0)
		if (status)
			errx(1, "a process failed, with wait status %#x", status);
	printf("%f Gbit/s\n", shared->messages * count * 64 / duration / 1e9);
}
