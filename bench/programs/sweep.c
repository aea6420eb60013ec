/* Polls empty completion queues in turn, and prints the mean time of a sweep over all of them. */
#include "connection.h"

int main(int argc, char **argv)
{
	if (argc != 3)
		errx(2, "usage: sweep QUEUES SECONDS");
	size_t count = positive(argv[1]), sweeps = 0;
	double duration = positive(argv[2]), took;
	struct ibv_context *context = open_domain()->context;
	struct ibv_cq **queues = calloc(count, sizeof(*queues));
	struct ibv_wc wc;

	REQUIRE(queues);
	for (size_t i = 0; i < count; i++) {
		queues[i] = ibv_create_cq(context, DEPTH, NULL, NULL, 0);
		REQUIRE(queues[i]);
	}
	double began = seconds_now();
	do {
		for (size_t i = 0; i < count; i++)
			REQUIRE(!poll_one(queues[i], &wc));
		sweeps++;
		took = seconds_now() - began;
	} while (took < duration);
	printf("%f us\n", took * 1e6 / sweeps);
}
