/*
 * Prints the longest time that one client's small WRITE takes, while another client registers and deregisters a large
 * buffer. With "idle" the other client only waits, which shows the machine's own pauses.
 */
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "connection.h"

static void disturb(bool registers, size_t count, int ready)
{
	struct ibv_pd *pd = open_domain();
	uint64_t *words = new_buffer(count, 1);

	REQUIRE(write(ready, "", 1) == 1);
	if (registers)
		REQUIRE(!ibv_dereg_mr(register_words(pd, words, count)));
	else
		sleep(1);
	check(words, count, 1);
}

int main(int argc, char **argv)
{
	if (argc != 3 || (strcmp(argv[1], "register") && strcmp(argv[1], "idle")))
		errx(2, "usage: pause register|idle BYTES");
	int ready[2], status;
	char byte;

	REQUIRE(!pipe(ready));
	pid_t other = fork();

	REQUIRE(other >= 0);
	if (!other) {
		REQUIRE(!prctl(PR_SET_PDEATHSIG, SIGKILL));
		disturb(!strcmp(argv[1], "register"), words_in(argv[2]), ready[1]);
		return 0;
	}
	close(ready[1]);
	struct ibv_pd *pd = open_domain();
	struct ibv_mr *source = register_words(pd, new_buffer(1, 1), 1), *target = register_words(pd, new_buffer(1, 2), 1);
	struct ibv_qp *sender = new_qp(pd, NULL), *receiver = new_qp(pd, NULL);
	double longest = 0;

	connect_qp(sender, receiver->qp_num);
	connect_qp(receiver, sender->qp_num);
	REQUIRE(read(ready[0], &byte, 1) == 1);
	do {
		double began = seconds_now();

		post_send(sender, source, (struct ibv_send_wr){ .opcode = IBV_WR_RDMA_WRITE, .wr.rdma = { (uintptr_t)target->addr, target->rkey } });
		next_completion(sender->send_cq);
		double took = seconds_now() - began;

		longest = took > longest ? took : longest;
		usleep(200);
	} while (!waitpid(other, &status, WNOHANG));
	REQUIRE(status == 0);
	check(target->addr, 1, 1);
	printf("%f us\n", longest * 1e6);
}
