/*
 * Registers and deregisters a buffer again and again, and prints the mean time of a turn. With "send", the buffer
 * is sent in between, to a region that stays registered.
 */
#include "connection.h"

enum { WORDS_IN_PAGE = 512 };

/* A write to each page shows a stale send, and pays for any fault that deregistration left for later. */
static void stamp(uint64_t *words, size_t count, uint64_t turn)
{
	for (size_t i = 0; i < count; i += WORDS_IN_PAGE)
		words[i] = turn;
}

int main(int argc, char **argv)
{
	if (argc != 4 || (strcmp(argv[1], "send") && strcmp(argv[1], "bare")))
		errx(2, "usage: register send|bare BYTES SECONDS");
	bool sends = !strcmp(argv[1], "send");
	size_t count = words_in(argv[2]);
	double duration = positive(argv[3]), took;
	uint64_t *source = new_buffer(count, 1), *target = new_buffer(count, 2), turns = 0;
	struct ibv_pd *pd = open_domain();
	struct ibv_mr *target_region = sends ? register_words(pd, target, count) : NULL;
	struct ibv_qp *sender = new_qp(pd, NULL), *receiver = new_qp(pd, NULL);

	connect_qp(sender, receiver->qp_num);
	connect_qp(receiver, sender->qp_num);
	double began = seconds_now();
	do {
		struct ibv_mr *region = register_words(pd, source, count);

		if (sends) {
			post_receive(receiver, target_region);
			post_send(sender, region, (struct ibv_send_wr){ .opcode = IBV_WR_SEND });
			next_completion(sender->send_cq);
			next_completion(receiver->recv_cq);
			REQUIRE(target[0] == source[0]);
		}
		REQUIRE(!ibv_dereg_mr(region));
		stamp(source, count, ++turns);
		took = seconds_now() - began;
	} while (took < duration);
	stamp(target, count, turns);
	REQUIRE(!sends || !memcmp(source, target, count * sizeof(*source)));
	printf("%f us\n", took * 1e6 / turns);
}
