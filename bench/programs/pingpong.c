/*
 * Two MPI ranks answer each other's messages. Rank 0 prints the mean half round trip, and how many messages were timed.
 * Each timed message is checked at both of its ends, and a message before and one after them in every word.
 */
#include <mpi.h>

#include "common.h"

enum { TRIPS_IN_BATCH = 32 };
/* Rank 0 tags each message with what follows its answer. */
enum { TAG_MORE, TAG_LAST };

#define WARM_UP_SECONDS 0.1

static int rank, count;
static uint64_t *out, *in, serial;

/* Returns rank 0's tag. */
static int round_trip(int tag)
{
	MPI_Status status;

	if (rank == 0)
		MPI_Send(out, count, MPI_UINT64_T, 1, tag, MPI_COMM_WORLD);
	MPI_Recv(in, count, MPI_UINT64_T, !rank, MPI_ANY_TAG, MPI_COMM_WORLD, &status);
	if (rank == 1)
		MPI_Send(out, count, MPI_UINT64_T, 0, status.MPI_TAG, MPI_COMM_WORLD);
	return status.MPI_TAG;
}

static void check_whole_messages(void)
{
	serial += 2;
	fill(out, count, serial + rank);
	round_trip(TAG_MORE);
	check(in, count, serial + !rank);
}

/* Returns the number of round trips. */
static uint64_t play_for(double duration)
{
	double ends_at = seconds_now() + duration;

	for (uint64_t trips = 1;; trips++) {
		bool last = trips % TRIPS_IN_BATCH == 0 && seconds_now() > ends_at;

		out[0] = out[count - 1] = ++serial;
		int tag = round_trip(last ? TAG_LAST : TAG_MORE);
		REQUIRE(in[0] == serial && in[count - 1] == serial);
		if (tag == TAG_LAST)
			return trips;
	}
}

int main(int argc, char **argv)
{
	int ranks;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	if (argc != 3 || ranks != 2)
		errx(2, "usage: mpirun -n 2 pingpong BYTES SECONDS");
	count = words_in(argv[1]);
	out = new_buffer(count, 0);
	in = new_buffer(count, 0);
	check_whole_messages();
	play_for(WARM_UP_SECONDS);
	double began = seconds_now();
	uint64_t messages = 2 * play_for(positive(argv[2]));
	double took = seconds_now() - began;
	check_whole_messages();
	if (rank == 0)
		printf("%f us, %lu messages\n", took * 1e6 / messages, messages);
	return MPI_Finalize();
}
