/* Moves data with each kind of MPI operation, and checks every byte. Rank 0 prints each part that all ranks passed. */
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifndef ONE_SIDED
#define ONE_SIDED 1
#endif

enum { LARGEST = 1 << 20, ADDS = 20 };

static const int sizes[] = { 1, 100, 4097, 70001, LARGEST };
static int rank, ranks, left, right;
static uint8_t *out, *in;

#define FOR_EACH_SIZE(size) for (int i_ = 0, size; i_ < (int)(sizeof(sizes) / sizeof(*sizes)) && (size = sizes[i_]); i_++)

static void require(int holds, const char *what)
{
	if (!holds) {
		fprintf(stderr, "rank %d: wrong data after %s\n", rank, what);
		MPI_Abort(MPI_COMM_WORLD, 1);
	}
}

static uint8_t pattern(int owner, int size, uint32_t offset)
{
	return ((offset + size) * 2654435761u >> 24) + owner * 37 + 1;
}

static void fill(uint8_t *data, int owner, int size)
{
	for (int i = 0; i < size; i++)
		data[i] = pattern(owner, size, i);
}

static void check(const uint8_t *data, int owner, int size, const char *what)
{
	for (int i = 0; i < size; i++)
		require(data[i] == pattern(owner, size, i), what);
}

static void two_sided(void)
{
	FOR_EACH_SIZE(size) {
		fill(out, rank, size);
		MPI_Sendrecv(out, size, MPI_BYTE, right, 0, in, size, MPI_BYTE, left, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
		check(in, left, size, "MPI_Sendrecv");
	}
}

static void collectives(void)
{
	int sum;

	FOR_EACH_SIZE(size) {
		fill(in, rank, size);
		MPI_Bcast(in, size, MPI_BYTE, 0, MPI_COMM_WORLD);
		check(in, 0, size, "MPI_Bcast");
		for (int peer = 0; peer < ranks; peer++)
			fill(out + peer * size, rank * ranks + peer, size);
		MPI_Alltoall(out, size, MPI_BYTE, in, size, MPI_BYTE, MPI_COMM_WORLD);
		for (int peer = 0; peer < ranks; peer++)
			check(in + peer * size, peer * ranks + rank, size, "MPI_Alltoall");
	}
	MPI_Allreduce(&(int){ rank + 1 }, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
	require(sum == ranks * (ranks + 1) / 2, "MPI_Allreduce");
}

static void one_sided(void)
{
	int64_t *counter = calloc(1, sizeof(*counter) + LARGEST), before, last = -1;
	uint8_t *exposed = (uint8_t *)(counter + 1);
	MPI_Win window;

	MPI_Win_create(counter, sizeof(*counter) + LARGEST, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
	FOR_EACH_SIZE(size) {
		fill(out, rank, size);
		memset(in, 0, size);
		MPI_Win_fence(0, window);
		MPI_Put(out, size, MPI_BYTE, right, sizeof(*counter), size, MPI_BYTE, window);
		MPI_Win_fence(0, window);
		check(exposed, left, size, "MPI_Put");
		MPI_Get(in, size, MPI_BYTE, right, sizeof(*counter), size, MPI_BYTE, window);
		MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
		check(in, rank, size, "MPI_Get");
	}
	MPI_Win_lock_all(0, window);
	for (int i = 0; i < ADDS; i++) {
		MPI_Fetch_and_op(&(int64_t){ 1 }, &before, MPI_INT64_T, 0, 0, MPI_SUM, window);
		MPI_Win_flush(0, window);
		require(before > last, "MPI_Fetch_and_op");
		last = before;
	}
	MPI_Win_unlock_all(window);
	MPI_Win_free(&window);
	require(*counter == (rank ? 0 : ADDS * ranks), "all ranks' MPI_Fetch_and_op");
	free(counter);
}

static void run(void (*part)(void), const char *name)
{
	part();
	MPI_Barrier(MPI_COMM_WORLD);
	if (!rank)
		printf("%s passed on %d ranks\n", name, ranks);
	fflush(stdout);
}

int main(int count, char **arguments)
{
	MPI_Init(&count, &arguments);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	left = (rank + ranks - 1) % ranks;
	right = (rank + 1) % ranks;
	out = calloc(ranks, LARGEST);
	in = calloc(ranks, LARGEST);
	require(out && in, "calloc");
	run(two_sided, "two-sided");
	run(collectives, "collectives");
	if (ONE_SIDED)
		run(one_sided, "one-sided");
	return MPI_Finalize();
}
